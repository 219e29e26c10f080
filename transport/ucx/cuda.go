//go:build linux && !noucx

package ucx

import (
	"errors"
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/transport"
)

// A cudaResult is CUresult; zero is success.
type cudaResult int32

// A gpu holds a window in CUDA memory. The CPU cannot read that, so its address stays an integer.
type gpu struct {
	name    string
	device  int32
	context uintptr
	window  uintptr

	errorText      func(result cudaResult, text **byte) cudaResult
	setContext     func(context uintptr) cudaResult
	releaseContext func(device int32) cudaResult
	synchronize    func() cudaResult
	copyIn         func(to uintptr, from []byte, length int) cudaResult
	copyOut        func(to []byte, from uintptr, length int) cudaResult
	free           func(address uintptr) cudaResult
}

func openGPU(index int) (*gpu, error) {
	var (
		g             gpu
		initDriver    func(flags uint32) cudaResult
		getDevice     func(device *int32, index int32) cudaResult
		getName       func(name []byte, length, device int32) cudaResult
		retainContext func(context *uintptr, device int32) cudaResult
		allocate      func(address *uintptr, size transport.Bytes) cudaResult
	)
	o := openSharedObject("libcuda.so.1")
	if o.err != nil {
		return nil, errors.New("there is no CUDA driver (libcuda.so.1 does not load)")
	}
	bind(o, "cuInit", &initDriver)
	bind(o, "cuDeviceGet", &getDevice)
	bind(o, "cuDeviceGetName", &getName)
	bind(o, "cuDevicePrimaryCtxRetain", &retainContext)
	bind(o, "cuDevicePrimaryCtxRelease_v2", &g.releaseContext)
	bind(o, "cuGetErrorString", &g.errorText)
	bind(o, "cuCtxSetCurrent", &g.setContext)
	bind(o, "cuCtxSynchronize", &g.synchronize)
	bind(o, "cuMemAlloc_v2", &allocate)
	bind(o, "cuMemFree_v2", &g.free)
	bind(o, "cuMemcpyHtoD_v2", &g.copyIn)
	bind(o, "cuMemcpyDtoH_v2", &g.copyOut)
	if o.err != nil {
		return nil, o.err
	}
	if err := g.check("starting the CUDA driver", initDriver(0)); err != nil {
		return nil, err
	}
	opening := fmt.Sprintf("opening GPU %d", index)
	if err := g.check(opening, getDevice(&g.device, int32(index))); err != nil {
		return nil, err
	}
	name := make([]byte, 256)
	if err := g.check(opening, getName(name, int32(len(name)), g.device)); err != nil {
		return nil, err
	}
	g.name = unix.ByteSliceToString(name)
	if err := g.check(opening, retainContext(&g.context, g.device)); err != nil {
		return nil, err
	}
	defer g.enter()()
	allocating := fmt.Sprintf("allocating %s on GPU %d", transport.WindowSize, index)
	if err := g.check(allocating, allocate(&g.window, transport.WindowSize)); err != nil {
		g.releaseContext(g.device)
		return nil, err
	}
	return &g, nil
}

func (g *gpu) check(doing string, result cudaResult) error {
	if result == 0 {
		return nil
	}
	var text *byte
	g.errorText(result, &text)
	return fmt.Errorf("%s: %s (CUDA error %d)", doing, unix.BytePtrToString(text), result)
}

// enter holds the goroutine to its thread until leave, with the GPU's context current there, if there is a GPU.
// The context belongs to the thread, and UCX 1.18 needs it wherever it maps, posts or progresses.
func (g *gpu) enter() (leave func()) {
	if g == nil {
		return func() {}
	}
	runtime.LockOSThread()
	g.setContext(g.context) // if this fails, so does the next call, with a message
	return runtime.UnlockOSThread
}

func (g *gpu) Store(offset transport.Bytes, data []byte) error {
	defer g.enter()()
	if err := g.check("copying to the GPU", g.copyIn(g.window+uintptr(offset), data, len(data))); err != nil {
		return err
	}
	// A copy from unpinned memory may return before the data is on the device.
	return g.check("waiting for the GPU", g.synchronize())
}

func (g *gpu) Load(offset transport.Bytes, data []byte) error {
	defer g.enter()()
	return g.check("copying from the GPU", g.copyOut(data, g.window+uintptr(offset), len(data)))
}

func (g *gpu) Free() {
	defer g.enter()()
	g.free(g.window)
	g.releaseContext(g.device)
}
