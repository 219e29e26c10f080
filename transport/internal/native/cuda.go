//go:build linux && !noucx

package native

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
	o := Load("libcuda.so.1")
	if o.Err != nil {
		return nil, errors.New("there is no CUDA driver (libcuda.so.1 does not load)")
	}
	Bind(o, "cuInit", &initDriver)
	Bind(o, "cuDeviceGet", &getDevice)
	Bind(o, "cuDeviceGetName", &getName)
	Bind(o, "cuDevicePrimaryCtxRetain", &retainContext)
	Bind(o, "cuDevicePrimaryCtxRelease_v2", &g.releaseContext)
	Bind(o, "cuGetErrorString", &g.errorText)
	Bind(o, "cuCtxSetCurrent", &g.setContext)
	Bind(o, "cuCtxSynchronize", &g.synchronize)
	Bind(o, "cuMemAlloc_v2", &allocate)
	Bind(o, "cuMemFree_v2", &g.free)
	Bind(o, "cuMemcpyHtoD_v2", &g.copyIn)
	Bind(o, "cuMemcpyDtoH_v2", &g.copyOut)
	if o.Err != nil {
		return nil, o.Err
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

func (g *gpu) enter() (leave func()) {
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
