//go:build linux && !noucx

package native

import (
	"unsafe"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/window"
)

// A Window is the memory that a backend registers, on the host or on a GPU.
type Window struct {
	storage
	Base uintptr
	gpu  *gpu // nil for host memory
}

type storage interface {
	Store(offset transport.Bytes, data []byte) error
	Load(offset transport.Bytes, data []byte) error
	Free()
}

// NewWindow allocates a window, on the GPU of that index if onGPU is set.
func NewWindow(onGPU bool, index int) (*Window, error) {
	if onGPU {
		g, err := openGPU(index)
		if err != nil {
			return nil, err
		}
		return &Window{storage: g, Base: g.window, gpu: g}, nil
	}
	host, err := window.New()
	if err != nil {
		return nil, err
	}
	return &Window{storage: host, Base: uintptr(unsafe.Pointer(&host[0]))}, nil
}

// OnGPU reports whether the window is in CUDA memory.
func (w *Window) OnGPU() bool { return w.gpu != nil }

// GPU is the name that the CUDA driver gives the device, or "" for host memory.
func (w *Window) GPU() string {
	if w.gpu == nil {
		return ""
	}
	return w.gpu.name
}

// Enter holds the goroutine to its thread until leave, with the GPU's context current there, if there is a GPU.
// The context belongs to the thread, and UCX 1.18 needs it wherever it maps, posts or progresses.
func (w *Window) Enter() (leave func()) {
	if w.gpu == nil {
		return func() {}
	}
	return w.gpu.enter()
}
