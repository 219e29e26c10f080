package testlab

import (
	"runtime"

	"github.com/vishvananda/netns"
)

// Do calls f on the host. Sockets that f opens stay there and can be used from anywhere afterwards.
// Goroutines that f starts are not on the host: run such code through Command.
func (h *Host) Do(f func() error) error {
	done := make(chan error)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			done <- err
			return
		}
		defer func() { _ = home.Close() }()
		err = h.enter()
		if err == nil {
			err = f()
		}
		// A thread that cannot go home stays locked, and so ends with this goroutine.
		if netns.Set(home) == nil {
			runtime.UnlockOSThread()
		}
		done <- err
	}()
	return <-done
}

func (h *Host) enter() error {
	handle, err := netns.GetFromName(h.namespace)
	if err != nil {
		return err
	}
	defer func() { _ = handle.Close() }()
	return netns.Set(handle)
}
