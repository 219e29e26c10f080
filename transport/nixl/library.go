//go:build linux && !noucx

package nixl

import (
	"fmt"

	"github.com/kvtune/kvtune/transport/internal/native"
)

// A status is nixl_capi_status_t. It tells little: NIXL logs the cause of a failure.
type status int32

const statusInProgress status = 1

func (s status) check(doing string) error {
	if s < 0 {
		return fmt.Errorf("NIXL failed at %s", doing)
	}
	return nil
}

// The numbers of NIXL's C interface.
const (
	memoryHost, memoryGPU = 0, 1
	opRead, opWrite       = 0, 1
	syncStrict, syncRW    = 1, 2
)

// agentConfig is nixl_capi_agent_config_t. The progress thread's delay stays 0, as in NIXL's Python API, so it spins.
type agentConfig struct {
	progressThread bool
	_              bool  // a thread that listens for metadata
	_              int32 // its port
	syncMode       int32
	_              [28]byte
}

// library is libnixl_capi.so. Handles are integers, since they point into C's memory.
type library struct {
	file string

	createAgent    func(name string, config *agentConfig, agent *uintptr) status
	destroyAgent   func(agent uintptr) status
	pluginParams   func(agent uintptr, plugin string, memories, params *uintptr) status
	destroyMemList func(memories uintptr) status
	createParams   func(params *uintptr) status
	addParam       func(params uintptr, name, value string) status
	destroyParams  func(params uintptr) status
	createBackend  func(agent uintptr, plugin string, params uintptr, backend *uintptr) status
	destroyBackend func(backend uintptr) status
	localMetadata  func(agent uintptr, data **byte, length *uintptr) status
	loadMetadata   func(agent uintptr, data []byte, length int, name **byte) status
	free           func(*byte)

	createRegList  func(memory int32, list *uintptr) status
	addRegion      func(list, address, length uintptr, device uint64, metadata, metadataLength uintptr) status
	destroyRegList func(list uintptr) status
	register       func(agent, list, options uintptr) status

	createList      func(memory int32, list *uintptr) status
	destroyList     func(list uintptr) status
	prepareList     func(agent uintptr, owner string, list uintptr, prepared *uintptr, options uintptr) status
	releasePrepared func(agent, prepared uintptr) status
	addDescriptor   uintptr // called through SyscallN, which costs a third of a bound function

	createOptions   func(options *uintptr) status
	setNotification func(options uintptr, message string, length int) status
	wantNotifying   func(options uintptr, wanted bool) status
	destroyOptions  func(options uintptr) status
	createInbox     func(inbox *uintptr) status
	fetchInbox      func(agent, inbox, options uintptr) status
	clearInbox      func(inbox uintptr) status
	destroyInbox    func(inbox uintptr) status

	makeRequest func(agent uintptr, op int32, local uintptr, localIndices []int32, localCount int,
		remote uintptr, remoteIndices []int32, remoteCount int, request *uintptr, options uintptr) status
	postRequest    func(agent, request, options uintptr) status
	requestStatus  func(agent, request uintptr) status
	releaseRequest func(agent, request uintptr) status
	destroyRequest func(request uintptr) status
}

func loadLibrary(name string) (*library, error) {
	o, l := native.Load(name), &library{}
	native.Bind(o, "nixl_capi_create_configured_agent", &l.createAgent)
	native.Bind(o, "nixl_capi_destroy_agent", &l.destroyAgent)
	native.Bind(o, "nixl_capi_get_plugin_params", &l.pluginParams)
	native.Bind(o, "nixl_capi_destroy_mem_list", &l.destroyMemList)
	native.Bind(o, "nixl_capi_create_params", &l.createParams)
	native.Bind(o, "nixl_capi_params_add", &l.addParam)
	native.Bind(o, "nixl_capi_destroy_params", &l.destroyParams)
	native.Bind(o, "nixl_capi_create_backend", &l.createBackend)
	native.Bind(o, "nixl_capi_destroy_backend", &l.destroyBackend)
	native.Bind(o, "nixl_capi_get_local_md", &l.localMetadata)
	native.Bind(o, "nixl_capi_load_remote_md", &l.loadMetadata)
	native.Bind(o, "free", &l.free)
	native.Bind(o, "nixl_capi_create_reg_dlist", &l.createRegList)
	native.Bind(o, "nixl_capi_reg_dlist_add_desc", &l.addRegion)
	native.Bind(o, "nixl_capi_destroy_reg_dlist", &l.destroyRegList)
	native.Bind(o, "nixl_capi_register_mem", &l.register)
	native.Bind(o, "nixl_capi_create_xfer_dlist", &l.createList)
	native.Bind(o, "nixl_capi_destroy_xfer_dlist", &l.destroyList)
	native.Bind(o, "nixl_capi_prep_xfer_dlist", &l.prepareList)
	native.Bind(o, "nixl_capi_release_xfer_dlist_handle", &l.releasePrepared)
	native.Bind(o, "nixl_capi_create_opt_args", &l.createOptions)
	native.Bind(o, "nixl_capi_opt_args_set_notif_msg", &l.setNotification)
	native.Bind(o, "nixl_capi_opt_args_set_has_notif", &l.wantNotifying)
	native.Bind(o, "nixl_capi_destroy_opt_args", &l.destroyOptions)
	native.Bind(o, "nixl_capi_create_notif_map", &l.createInbox)
	native.Bind(o, "nixl_capi_get_notifs", &l.fetchInbox)
	native.Bind(o, "nixl_capi_notif_map_clear", &l.clearInbox)
	native.Bind(o, "nixl_capi_destroy_notif_map", &l.destroyInbox)
	native.Bind(o, "nixl_capi_make_xfer_req", &l.makeRequest)
	native.Bind(o, "nixl_capi_post_xfer_req", &l.postRequest)
	native.Bind(o, "nixl_capi_get_xfer_status", &l.requestStatus)
	native.Bind(o, "nixl_capi_release_xfer_req", &l.releaseRequest)
	native.Bind(o, "nixl_capi_destroy_xfer_req", &l.destroyRequest)
	l.addDescriptor, l.file = o.Address("nixl_capi_xfer_dlist_add_desc"), o.FileOf("nixl_capi_create_configured_agent")
	return l, o.Err
}
