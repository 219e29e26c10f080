// Package window is host memory outside Go's heap, which C code and the kernel may hold on to.
package window

import (
	"fmt"

	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/transport"
)

// Host is a transport's window in host memory.
type Host []byte

// New maps a window.
func New() (Host, error) {
	memory, err := unix.Mmap(-1, 0, int(transport.WindowSize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON)
	if err != nil {
		return nil, fmt.Errorf("mapping %s of memory: %w", transport.WindowSize, err)
	}
	preferHugePages(memory)
	return memory, nil
}

// Store copies data in.
func (h Host) Store(offset transport.Bytes, data []byte) error {
	copy(h[offset:], data)
	return nil
}

// Load copies data out.
func (h Host) Load(offset transport.Bytes, data []byte) error {
	copy(data, h[offset:])
	return nil
}

// Free unmaps the window.
func (h Host) Free() { _ = unix.Munmap(h) }
