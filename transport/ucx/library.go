//go:build linux && !noucx

package ucx

import (
	"fmt"

	"github.com/kvtune/kvtune/transport/internal/native"
)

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
	o, l := native.Load(name), &library{}
	var version func() string
	native.Bind(o, "ucp_get_version_string", &version)
	if o.Err != nil {
		return nil, o.Err
	}
	l.info = Info{Library: o.FileOf("ucp_get_version_string"), Version: version()}
	if err := l.info.supported(); err != nil {
		return nil, err
	}
	native.Bind(o, "ucs_status_string", &l.statusText)
	native.Bind(o, "ucp_config_read", &l.readConfig)
	native.Bind(o, "ucp_config_modify", &l.modifyConfig)
	native.Bind(o, "ucp_config_release", &l.releaseConfig)
	native.Bind(o, "ucp_init_version", &l.initContext)
	native.Bind(o, "ucp_cleanup", &l.cleanup)
	native.Bind(o, "ucp_mem_map", &l.mapMemory)
	native.Bind(o, "ucp_mem_unmap", &l.unmapMemory)
	native.Bind(o, "ucp_mem_query", &l.queryMemory)
	native.Bind(o, "ucp_rkey_pack", &l.packKey)
	native.Bind(o, "ucp_rkey_buffer_release", &l.releaseKey)
	native.Bind(o, "ucp_worker_create", &l.createWorker)
	native.Bind(o, "ucp_worker_destroy", &l.destroyWorker)
	native.Bind(o, "ucp_worker_get_address", &l.workerAddress)
	native.Bind(o, "ucp_worker_release_address", &l.releaseAddr)
	native.Bind(o, "ucp_worker_set_am_recv_handler", &l.setHandler)
	native.Bind(o, "ucp_ep_create", &l.createEP)
	native.Bind(o, "ucp_ep_rkey_unpack", &l.unpackKey)
	native.Bind(o, "ucp_rkey_destroy", &l.destroyKey)
	l.get, l.put = o.Address("ucp_get_nbx"), o.Address("ucp_put_nbx")
	l.flush, l.sendMessage = o.Address("ucp_ep_flush_nbx"), o.Address("ucp_am_send_nbx")
	l.progress = o.Address("ucp_worker_progress")
	l.checkRequest, l.freeRequest = o.Address("ucp_request_check_status"), o.Address("ucp_request_free")
	return l, o.Err
}

func (l *library) check(call string, s status) error {
	if s != statusOK {
		return fmt.Errorf("%s: %s", call, l.statusText(s))
	}
	return nil
}
