package multipath

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/vishvananda/netlink"
)

// Each change is recorded before it is made, as an alternative name of the loopback device. That record lives in the
// network namespace, exactly as long as the change does. A file would vanish with a killed container, and leave its host's
// network changed.
const (
	notePrefix   = "kvtune."
	endpointNote = notePrefix + "endpoint.%d.%d"     // its id and port
	limitsNote   = notePrefix + "limits.%d.%d.%d.%d" // the two limits before, and after
	bufferNote   = notePrefix + "rmem.%d.%d"         // the receive buffer before, and after
)

// A journal holds the lock for changing this network namespace, and undoes the recorded changes when it is closed.
type journal struct {
	pathManager
	lock net.PacketConn
}

// openJournal first takes back what a killed run has left.
func openJournal() (*journal, error) {
	manager, err := openPathManager()
	if err != nil {
		return nil, fmt.Errorf("reaching the kernel's MPTCP path manager: %w", err)
	}
	lock, err := takeLock()
	if err != nil {
		return nil, err
	}
	j := &journal{manager, lock}
	if err := j.undoAll(); err != nil {
		return nil, errors.Join(err, lock.Close())
	}
	return j, nil
}

// takeLock binds an abstract socket. That belongs to the network namespace, and is released however its holder ends.
func takeLock() (net.PacketConn, error) {
	const patience, pause = time.Second, 20 * time.Millisecond // for another kvtune that is only starting
	for start := time.Now(); time.Since(start) < patience; time.Sleep(pause) {
		if lock, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: "@kvtune-multipath"}); !errors.Is(err, syscall.EADDRINUSE) {
			return lock, err
		}
	}
	return nil, errors.New("another kvtune is trying multipath on this host")
}

func (j *journal) close() error { return errors.Join(j.undoAll(), j.lock.Close()) }

// change records a note, and then makes the change.
func (*journal) change(note string, do func() error) error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	if err := netlink.LinkAddAltName(loopback, note); err != nil {
		return err
	}
	if err := do(); err != nil {
		return errors.Join(err, netlink.LinkDelAltName(loopback, note))
	}
	return nil
}

func (j *journal) undoAll() error {
	loopback, err := netlink.LinkByName("lo")
	if err != nil {
		return err
	}
	var failures error
	for _, note := range loopback.Attrs().AltNames {
		if !strings.HasPrefix(note, notePrefix) {
			continue
		}
		err := j.undo(note)
		if err == nil {
			err = netlink.LinkDelAltName(loopback, note)
		}
		if err != nil {
			failures = errors.Join(failures, fmt.Errorf("taking back %s: %w", note, err))
		}
	}
	return failures
}

// undo leaves alone what someone else has changed since.
func (j *journal) undo(note string) error {
	var (
		id            uint8
		port          uint16
		was, set      limits
		small, raised int64
	)
	if _, err := fmt.Sscanf(note, endpointNote, &id, &port); err == nil {
		all, err := j.endpoints()
		if err != nil || !slices.ContainsFunc(all, func(e endpoint) bool { return e.id == id && e.Port() == port }) {
			return err
		}
		return j.remove(id)
	}
	if _, err := fmt.Sscanf(note, limitsNote, &was.subflows, &was.accepted, &set.subflows, &set.accepted); err == nil {
		if now, err := j.limits(); err != nil || now != set {
			return err
		}
		return j.setLimits(was)
	}
	if _, err := fmt.Sscanf(note, bufferNote, &small, &raised); err == nil {
		buffers, err := readReceiveBuffers()
		if err != nil || buffers.initial != raised {
			return err
		}
		return buffers.setInitial(small)
	}
	return nil
}
