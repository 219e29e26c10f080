//go:build linux && !noucx

package ucx

import (
	"fmt"
	"path/filepath"
	"unsafe"

	"github.com/ebitengine/purego"
	"golang.org/x/sys/unix"
)

// A sharedObject binds functions, and remembers the first that is missing.
type sharedObject struct {
	name   string
	handle uintptr
	err    error
}

func openSharedObject(name string) *sharedObject {
	handle, err := purego.Dlopen(name, purego.RTLD_NOW|purego.RTLD_GLOBAL)
	return &sharedObject{name: name, handle: handle, err: err}
}

func (o *sharedObject) address(symbol string) uintptr {
	if o.err != nil {
		return 0
	}
	address, err := purego.Dlsym(o.handle, symbol)
	if err != nil {
		o.err = fmt.Errorf("%s lacks the function %s", o.name, symbol)
	}
	return address
}

func bind[Function any](o *sharedObject, symbol string, function *Function) {
	if address := o.address(symbol); address != 0 {
		purego.RegisterFunc(function, address)
	}
}

// library is libucp. Handles are integers, since they point into C's memory.
type library struct {
	info Info

	statusText    func(status) string
	readConfig    func(prefix, file uintptr, config *uintptr) status
	modifyConfig  func(config uintptr, name, value string) status
	releaseConfig func(config uintptr)
	initContext   func(major, minor uint32, params *contextParams, config uintptr, context *uintptr) status
	cleanup       func(context uintptr)
	mapMemory     func(context uintptr, params *mapParams, memory *uintptr) status
	unmapMemory   func(context, memory uintptr) status
	queryMemory   func(memory uintptr, attributes *memoryAttributes) status
	packKey       func(context, memory uintptr, key **byte, length *uintptr) status
	releaseKey    func(key *byte)
	createWorker  func(context uintptr, params *workerParams, worker *uintptr) status
	destroyWorker func(worker uintptr)
	workerAddress func(worker uintptr, address **byte, length *uintptr) status
	releaseAddr   func(worker uintptr, address *byte)
	setHandler    func(worker uintptr, params *handlerParams) status
	createEP      func(worker uintptr, params *endpointParams, endpoint *uintptr) status
	unpackKey     func(endpoint uintptr, packed *byte, key *uintptr) status
	destroyKey    func(key uintptr)

	// The calls of the timed part go through SyscallN, which costs a third of a bound function.
	get, put, flush, sendMessage, progress, checkRequest, freeRequest uintptr
}

func loadLibrary(name string) (*library, error) {
	o, l := openSharedObject(name), &library{}
	var version func() string
	bind(o, "ucp_get_version_string", &version)
	if o.err != nil {
		return nil, o.err
	}
	l.info = Info{Library: fileOf(o.address("ucp_get_version_string"), name), Version: version()}
	if err := l.info.supported(); err != nil {
		return nil, err
	}
	bind(o, "ucs_status_string", &l.statusText)
	bind(o, "ucp_config_read", &l.readConfig)
	bind(o, "ucp_config_modify", &l.modifyConfig)
	bind(o, "ucp_config_release", &l.releaseConfig)
	bind(o, "ucp_init_version", &l.initContext)
	bind(o, "ucp_cleanup", &l.cleanup)
	bind(o, "ucp_mem_map", &l.mapMemory)
	bind(o, "ucp_mem_unmap", &l.unmapMemory)
	bind(o, "ucp_mem_query", &l.queryMemory)
	bind(o, "ucp_rkey_pack", &l.packKey)
	bind(o, "ucp_rkey_buffer_release", &l.releaseKey)
	bind(o, "ucp_worker_create", &l.createWorker)
	bind(o, "ucp_worker_destroy", &l.destroyWorker)
	bind(o, "ucp_worker_get_address", &l.workerAddress)
	bind(o, "ucp_worker_release_address", &l.releaseAddr)
	bind(o, "ucp_worker_set_am_recv_handler", &l.setHandler)
	bind(o, "ucp_ep_create", &l.createEP)
	bind(o, "ucp_ep_rkey_unpack", &l.unpackKey)
	bind(o, "ucp_rkey_destroy", &l.destroyKey)
	l.get, l.put = o.address("ucp_get_nbx"), o.address("ucp_put_nbx")
	l.flush, l.sendMessage = o.address("ucp_ep_flush_nbx"), o.address("ucp_am_send_nbx")
	l.progress = o.address("ucp_worker_progress")
	l.checkRequest, l.freeRequest = o.address("ucp_request_check_status"), o.address("ucp_request_free")
	return l, o.err
}

func (l *library) check(call string, s status) error {
	if s != statusOK {
		return fmt.Errorf("%s: %s", call, l.statusText(s))
	}
	return nil
}

// fileOf asks the loader which file holds an address.
func fileOf(address uintptr, fallback string) string {
	var (
		dladdr func(address uintptr, found unsafe.Pointer) int32
		found  struct {
			file *byte
			_    [3]uintptr
		}
	)
	bind(&sharedObject{handle: purego.RTLD_DEFAULT}, "dladdr", &dladdr)
	if dladdr == nil || dladdr(address, unsafe.Pointer(&found)) == 0 {
		return fallback
	}
	return filepath.Clean(unix.BytePtrToString(found.file))
}
