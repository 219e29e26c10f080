package logs

import (
	"regexp"
	"slices"

	"github.com/kvtune/kvtune/internal/engine"
)

// The messages of UCX, NIXL, Mooncake and the kernel that rules read. Saved diagnoses hold these names. Comments give what Event.Values holds.
const (
	UCXVersion       engine.Event = "ucx-version" // version, library
	Lanes            engine.Event = "lanes"       // scope, such as inter-node; the lanes that carry gets and puts
	Emulation        engine.Event = "emulation"   // the lane
	NoNVLink         engine.Event = "no-nvlink"
	RXBelowTX        engine.Event = "rx-below-tx"
	OversizeMessage  engine.Event = "oversize-message"
	RecvFailed       engine.Event = "recv-failed"
	NoRecvDescriptor engine.Event = "no-recv-descriptor"
	TLSWithoutCUDA   engine.Event = "tls-without-cuda" // UCX_TLS
	VRAMAsHost       engine.Event = "vram-as-host"
	NoCUDASupport    engine.Event = "no-cuda-support"
	MissingTransport engine.Event = "missing-transport" // those asked for, those on offer
	MissingDevice    engine.Event = "missing-device"    // those asked for, those on offer
	NoAMTransport    engine.Event = "no-am-transport"
	ConnectFailed    engine.Event = "connect-failed" // host, reason
	Unreachable      engine.Event = "unreachable"
	BindFailed       engine.Event = "bind-failed"
	RDMATimeout      engine.Event = "rdma-timeout"
	RDMAError        engine.Event = "rdma-error"
	UnusedVariables  engine.Event = "unused-variables" // the list
	InvalidValue     engine.Event = "invalid-value"    // the option without its prefixes
	OutOfMemory      engine.Event = "out-of-memory"
	OutOfFiles       engine.Event = "out-of-files"

	UCXTooOld     engine.Event = "ucx-too-old"   // the version asked for and the one loaded, where the line has them
	BadParameter  engine.Event = "bad-parameter" // its name
	TelemetryOff  engine.Event = "telemetry-off"
	NoTelemetry   engine.Event = "no-telemetry"
	EFAUnused     engine.Event = "efa-unused"
	IPCRefused    engine.Event = "ipc-refused"
	UMRFailed     engine.Event = "umr-failed"
	StaleEndpoint engine.Event = "stale-endpoint"
	// Frames of a stack.
	AddingPeer engine.Event = "adding-peer"
	ArmingCUDA engine.Event = "arming-cuda"

	MooncakeTCP        engine.Event = "mooncake-tcp"
	MooncakeRDMA       engine.Event = "mooncake-rdma"
	MooncakeNoRoute    engine.Event = "mooncake-no-route"
	MooncakeLoopback   engine.Event = "mooncake-loopback"
	MooncakeNoPorts    engine.Event = "mooncake-no-ports"
	MooncakeQueueFull  engine.Event = "mooncake-queue-full"
	MooncakeBadAddress engine.Event = "mooncake-bad-address"
)

var re = regexp.MustCompile

const (
	quotedNames = `((?:'[^' ]+',?)+) (?:is|are) not available, please use one or more of: `
	lane        = `[\w-]+/[\w.:@-]+`
)

// knownMessages are the messages below, and then each engine's.
var knownMessages = func() []engine.Message {
	forms := slices.Concat(libraryMessages, mooncakeMessages, processMessages)
	for _, e := range engine.All() {
		forms = append(forms, e.Messages...)
	}
	return forms
}()

var libraryMessages = []engine.Message{
	engine.NewMessage(UCXVersion, " (loaded from ", `Version (\d+\.\d+\.\d+) \(loaded from ([^\s,)]+)`),
	engine.NewMessage(Lanes, "-node cfg#", `(int(?:er|ra)-node) cfg#\d+.*? rma(?:_am)?\(((?:`+lane+` ?)+)\)`),
	engine.NewMessage(Lanes, "-node cfg#", `(int(?:er|ra)-node) cfg#\d+ +(?:tag|am)\(((?:`+lane+` ?)+)\)`),
	engine.NewMessage(Emulation, "software emulation", `software emulation *\| *(`+lane+`)`),
	engine.NewMessage(NoNVLink, "get zcopy disabled as no nvlinks", `cuda.ipc get zcopy disabled as no nvlinks detected`),
	engine.NewMessage(RXBelowTX, "RX segment size ", `RX segment size .{0,24}must be >= TX segment size(?: \(\d+\))?`),
	engine.NewMessage(OversizeMessage, "hdr->length <=", "(?:Assertion .)?hdr->length <= .*rx_seg_size.*"),
	engine.NewMessage(RecvFailed, "failed: Input/output error", `recv\(\d+\) failed: Input/output error`),
	engine.NewMessage(engine.TransferFailed, "failed: Input/output error", `send\(\d+\) failed: Input/output error`),
	engine.NewMessage(NoRecvDescriptor, "ucp recv descriptor is not allocated", ""),
	engine.NewMessage(TLSWithoutCUDA, "Invalid UCX_TLS=", `Invalid UCX_TLS=(\S*) for NIXL UCX backend[^.]*`),
	engine.NewMessage(VRAMAsHost, "VRAM memory is detected as host by UCX", `VRAM memory is detected as host by UCX`),
	engine.NewMessage(VRAMAsHost, "memory is detected as host, check", ""),
	engine.NewMessage(NoCUDASupport, "UCX CUDA support was not found", ""),
	engine.NewMessage(MissingTransport, "not available, please use", `transports? `+quotedNames+`((?:\w+(?:, )?)*)`),
	engine.NewMessage(MissingDevice, "not available, please use", `network devices? `+quotedNames+`((?:'[^']+'\([\w, ]+\)(?:, )?)*)`),
	engine.NewMessage(NoAMTransport, "no active messages transport", ""),
	engine.NewMessage(ConnectFailed, "connect(fd=", `connect\(fd=\d+, dest_addr=\[?(\S+?)\]?:\d+\) failed: (Connection refused|Connection timed out|No route to host|Network is unreachable)`),
	engine.NewMessage(Unreachable, "Destination is unreachable", ""),
	engine.NewMessage(BindFailed, "failed: Address already in use", `bind\(fd=\d+,? addr=\S+\) failed: Address already in use`),
	engine.NewMessage(RDMATimeout, "ibv_create_ah(", `ibv_create_ah\(.*failed: (?:Connection timed out|No route to host|No such device)`),
	engine.NewMessage(RDMAError, "send completion", `send completion\S* with error.*`),
	engine.NewMessage(UnusedVariables, "unused env", `unused env(?:ironment)? variables?: ((?:UCX_\w+(?: \(maybe: [\w, ]+\?\))?(?:[;,] ?)?)+)`),
	engine.NewMessage(InvalidValue, "Invalid value for ", `Invalid value for ([A-Z0-9_]+): '.*`),

	engine.NewMessage(UCXTooOld, "API version is incompatible", `UCP API version is incompatible: required >= ([\d.]+), actual ([\d.]+).*`),
	engine.NewMessage(UCXTooOld, "is less than 1.19", `UCX version.{0,30}is less than 1\.19.*`),
	engine.NewMessage(BadParameter, " backend parameter ", `Failed to create engine: .* backend parameter (\w+)`),
	engine.NewMessage(TelemetryOff, "NIXL telemetry is disabled; ignoring", ""),
	engine.NewMessage(NoTelemetry, "NIXL_ERR_NO_TELEMETRY", ""),
	engine.NewMessage(NoTelemetry, "cannot return values when telemetry", ""),
	engine.NewMessage(EFAUnused, "Amazon EFA(s) were detected", `\d+ Amazon EFA\(s\) were detected, but the UCX backend was configured`),
	engine.NewMessage(IPCRefused, "cuIpcOpenMemHandle", `cuIpcOpenMemHandle.{0,120}failed: (?:invalid (?:device context|resource handle|argument))`),
	engine.NewMessage(UMRFailed, "ibv_modify_qp(UMR QP", `(?:\w+: )?ibv_modify_qp\(UMR QP.* failed.*`),
	engine.NewMessage(StaleEndpoint, "mlx5dv_devx_obj_modify(opcode=0x503)", `mlx5dv_devx_obj_modify.* failed.*Remote I/O error`),
	engine.NewMessage(AddingPeer, "in add_remote_agent", `line \d+ in add_remote_agent`),
	engine.NewMessage(AddingPeer, "loadRemoteMD", `nixlAgent(?:::|\d+)loadRemoteMD`),
	engine.NewMessage(ArmingCUDA, "uct_cuda_base_iface_event_fd_arm", `uct_cuda_base_iface_event_fd_arm`),
	engine.NewMessage(engine.RegistrationFailed, "registration failed for the specified", ""),
	engine.NewMessage(engine.RegistrationFailed, "Failed to ucp_mem_map", ""),
	engine.NewMessage(engine.RegistrationFailed, "failed to register ", `ERROR +failed to register (?:address|buffer|\(?0x).*`),
	engine.NewMessage(engine.RegistrationFailed, "ibv_reg_mr(", `ERROR +ibv_reg_mr\(.*failed.*`),
	engine.NewMessage(engine.RegistrationFailed, "ibv_reg_dmabuf_mr(", `ERROR +ibv_reg_dmabuf_mr\(.*failed.*`),
	engine.NewMessage(engine.RegistrationFailed, "failed: Cannot allocate memory", `ERROR +(?:\S+ )?(?:ibv|mlx5dv)_create_\w+\(.*failed: Cannot allocate memory`),
	engine.NewMessage(engine.RegistrationFailed, "Failed to register memory", ""),
	engine.NewMessage(engine.RegistrationFailed, "memory registration failed", `(?:Mooncake )?(?:batch )?memory registration failed`),
	engine.NewMessage(engine.PeerLost, "NIXL_ERR_REMOTE_DISCONNECT", ""),
	engine.NewMessage(engine.PeerLost, "' was invalidated ", `remote agent '[^']*' was invalidated.*`),
	engine.NewMessage(engine.UnreadError, "UCX  ERROR", ""),
	engine.NewMessage(engine.UnreadError, "UCX ERROR", ""),
	engine.NewMessage(engine.UnreadError, "NIXL ERROR", ""),
	engine.NewMessage(engine.UnreadError, "NIXL_ERR_", `(?:\w+Error: )NIXL_ERR_\w+`),
	// NIXL tries every plugin that it finds, and most hosts lack the libraries of some.
	engine.NewMessage(engine.Harmless, "Failed to load plugin from", `Failed to load plugin from \S*libplugin_(?:[^U]|U[^C]|UC[^X]|UCX_)`),
	engine.NewMessage(engine.Harmless, "Error accessing directory(", ""),
	engine.NewMessage(engine.TransferFailed, "Unexpected UCX error: ", ""),
	engine.NewMessage(engine.TransferFailed, "UCX endpoint create failed", ""),
	engine.NewMessage(engine.TransferFailed, "error loading connection info for backend", ""),
	engine.NewMessage(engine.BackendFailed, "NIXL_ERR_BACKEND", ""),
	engine.NewMessage(engine.BackendFailed, "backend creation failed", ""),
	engine.NewMessage(engine.UCXBackend, "Backend UCX was instantiated", ""),
	engine.NewMessage(engine.OtherBackend, " was instantiated", `Backend (LIBFABRIC|UCCL\w*|Mooncake|GPUNETIO) was instantiated`),
}

var mooncakeMessages = []engine.Message{
	engine.NewMessage(engine.UsesMooncake, "Transfer Engine Throughput:", ""),
	engine.NewMessage(engine.UsesMooncake, "Transfer Engine Stats", ""),
	engine.NewMessage(engine.UsesMooncake, "Transfer Engine RPC using", ""),
	engine.NewMessage(MooncakeLoopback, "listening on 127.", `Transfer Engine RPC using .*listening on 127\.\S+`),
	engine.NewMessage(MooncakeRDMA, "Topology discovery complete", `Topology discovery complete\. Found [1-9]\d* HCAs`),
	engine.NewMessage(MooncakeRDMA, "Process failed for slice", `Process failed for slice`),
	engine.NewMessage(MooncakeNoRoute, "transport retry counter exceeded", `local_nic: .*transport retry counter exceeded`),
	engine.NewMessage(MooncakeTCP, "Topology discovery complete. Found 0 HCAs", ""),
	engine.NewMessage(MooncakeTCP, "TcpTransport:", ""),
	engine.NewMessage(MooncakeTCP, "MC_FORCE_TCP is set", ""),
	engine.NewMessage(MooncakeTCP, "Using TCP transport (no HCA", ""),
	engine.NewMessage(MooncakeNoPorts, "Cannot assign requested address", `(?:TcpTransport::|TCP lane connection).*Cannot assign requested address`),
	engine.NewMessage(MooncakeQueueFull, "TCP lane ", `TCP lane (?:queue-full rejection count: |failure totals: queue_full=)[1-9].*`),
	engine.NewMessage(MooncakeBadAddress, "Bad address", `\w*Session::(?:write|read)Body failed.*?Bad address`),
	engine.NewMessage(engine.TransferFailed, "TcpTransport::getConnection failed", ""),
	engine.NewMessage(engine.TransferFailed, "Sync batch data transfer timeout", ""),
}

// librarySources are how the logs of NIXL and Mooncake name their files.
var librarySources = []string{
	"nixl_agent.cpp:", "nixl_listener.cpp:", "nixl_plugin_manager.cpp:", "backend_plugin.h:", "metadata_stream.cpp:", "serdes.cpp:",
	"ucx_utils.cpp:", "ucx_backend.cpp:", " libfabric_", " rkey.cpp:", " config.cpp:",
	" transfer_engine", " transfer_metadata", "_transport.cpp:", " tcp_transport_", "rdma_context.cpp:", "rdma_endpoint.cpp:", "worker_pool.cpp:",
}

// processMessages are of any program, and of what runs it.
var processMessages = []engine.Message{
	engine.NewMessage(engine.Crash, "Caught signal ", `Caught signal (?:4|6|7|8|11) .*`),
	engine.NewMessage(engine.Crash, "Fatal Python error: ", ""),
	engine.NewMessage(engine.Crash, "Segfault encountered", `Segfault encountered`),
	engine.NewMessage(engine.Crash, "Segmentation fault", `Segmentation fault`),
	engine.NewMessage(engine.Crash, "(core dumped)", `(?:\w+ +){0,2}\(core dumped\)`),
	engine.NewMessage(engine.Crash, " received at time=", `SIG(?:SEGV|ABRT|BUS|ILL|FPE) received`),
	engine.NewMessage(engine.Crash, "terminate called ", ""),
	engine.NewMessage(engine.Crash, "  what():  ", ""),
	engine.NewMessage(engine.Crash, "double free or corruption", ""),
	engine.NewMessage(engine.Crash, "Assertion `", "Assertion `.*' failed.*"),
	engine.NewMessage(engine.Crash, "UCX  FATAL", ""),
	engine.NewMessage(engine.Crash, "  Fatal: ", `\.(?:c|inl):\d+ +Fatal: .*`),
	engine.NewMessage(engine.Crash, "CUDA error: ", `CUDA error: (?:an illegal|device-side|unspecified launch|uncorrectable|misaligned).*`),
	engine.NewMessage(engine.Crash, "Watchdog caught collective operation timeout", ""),
	engine.NewMessage(engine.Crash, "CrashLoopBackOff", `CrashLoopBackOff`),
	engine.NewMessage(engine.Crash, " Killed    ", `line \d+: +\d+ Killed`),
	engine.NewMessage(engine.Crash, " exited on signal ", `process rank \d+ .*exited on signal (?:4|6|7|8|9|11)\b`),
	engine.NewMessage(engine.Crash, "MPI_ABORT was invoked", ""),
	engine.NewMessage(engine.Stall, " panicked at ", `panicked at \S+\.rs:\d+`),
	engine.NewMessage(engine.Shutdown, "SIGTERM received", ""),
	engine.NewMessage(engine.Shutdown, "eceived SIGTERM", ""),
	engine.NewMessage(engine.Shutdown, "eceived signal 15", ""),
	engine.NewMessage(engine.Shutdown, "eceived shutdown signal", ""),
	engine.NewMessage(engine.Shutdown, "KeyboardInterrupt", `KeyboardInterrupt(?:$|: )`),
	engine.NewMessage(engine.Shutdown, "INFO:     Shutting down", ""),
	engine.NewMessage(OutOfMemory, "of memory: Killed process", `[Oo]ut of memory: Killed process \d+ \((?:VLLM|vllm|sglang|python|pt_main|ray::)[^)]*\)?`),
	engine.NewMessage(OutOfMemory, "OOMKilled", `(?:Reason: +|"reason": ?"|OOMKilled": ?true|\d/\d +)OOMKilled|OOMKilled": ?true`),
	engine.NewMessage(OutOfMemory, "kill event", `Detected \d+ oom[_-]kill event.*`),
	engine.NewMessage(OutOfFiles, "Too many open files", ""),
}
