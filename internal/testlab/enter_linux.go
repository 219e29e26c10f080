package testlab

import (
	"os"
	"runtime"

	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/testenv"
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

// openTunnel adds a device whose packets are read from, and written to, the file that it gives.
func (h *Host) openTunnel(name string, unsegmented bool) *os.File {
	h.lab.tb.Helper()
	device := &netlink.Tuntap{
		LinkAttrs: netlink.LinkAttrs{Name: name}, Mode: netlink.TUNTAP_MODE_TUN, Flags: netlink.TUNTAP_NO_PI, Queues: 1, NonPersist: true,
	}
	if unsegmented {
		device.Flags |= netlink.TUNTAP_VNET_HDR
	}
	if err := h.Do(func() error { return netlink.LinkAdd(device) }); err != nil {
		testenv.Missing(h.lab.tb, "a TUN device ("+err.Error()+")")
	}
	h.lab.tb.Cleanup(func() { _ = device.Fds[0].Close() })
	if unsegmented {
		socket, err := device.Fds[0].SyscallConn()
		require.NoError(h.lab.tb, err)
		require.NoError(h.lab.tb, socket.Control(func(fd uintptr) {
			require.NoError(h.lab.tb, unix.IoctlSetInt(int(fd), unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4))
		}))
	}
	return device.Fds[0]
}
