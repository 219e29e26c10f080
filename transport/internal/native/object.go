//go:build linux && !noucx

// Package native is what the backends that load C libraries share: binding functions, and a window in host or CUDA memory.
package native

import (
	"fmt"
	"path/filepath"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// An Object is a shared library. Err is why it did not load, or names the first function that it lacks.
type Object struct {
	Err    error
	name   string
	handle uintptr
}

// Load opens a shared library, by path or by a name for the dynamic loader.
func Load(name string) *Object {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	return &Object{name: name, handle: handle, Err: err}
}

// Address is that of a symbol, or zero after an error.
func (o *Object) Address(symbol string) uintptr {
	if o.Err != nil {
		return 0
	}
	address, err := purego.Dlsym(o.handle, symbol)
	if err != nil {
		o.Err = fmt.Errorf("%s lacks the function %s", o.name, symbol)
	}
	return address
}

// Bind makes function call the symbol.
func Bind[Function any](o *Object, symbol string, function *Function) {
	if address := o.Address(symbol); address != 0 {
		purego.RegisterFunc(function, address)
	}
}

// FileOf asks the loader which file holds a symbol.
func (o *Object) FileOf(symbol string) string {
	var (
		dladdr func(address uintptr, found unsafe.Pointer) int32
		found  struct {
			file *byte
			_    [3]uintptr
		}
	)
	Bind(&Object{handle: purego.RTLD_DEFAULT}, "dladdr", &dladdr)
	if dladdr == nil || dladdr(o.Address(symbol), unsafe.Pointer(&found)) == 0 {
		return o.name
	}
	return filepath.Clean(unix.BytePtrToString(found.file))
}
