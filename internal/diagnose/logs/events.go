package logs

import (
	"regexp"

	"github.com/kvtune/kvtune/internal/engine"
)

// The messages of UCX, NIXL and the kernel that rules read. Saved diagnoses hold these names. Comments give what Event.Values holds.
const (
	UCXVersion       engine.Event = "ucx-version" // version, library
	Lanes            engine.Event = "lanes"       // scope, such as inter-node; the lanes that carry gets and puts
	Emulation        engine.Event = "emulation"   // the lane
	NoNVLink         engine.Event = "no-nvlink"
	RXBelowTX        engine.Event = "rx-below-tx"
	OversizeMessage  engine.Event = "oversize-message"
	RecvFailed       engine.Event = "recv-failed"
	Crash            engine.Event = "crash"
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
)

var re = regexp.MustCompile

const (
	quotedNames = `((?:'[^' ]+',?)+) (?:is|are) not available, please use one or more of: `
	lane        = `[\w-]+/[\w.:@-]+`
)

// eventForms are the messages below, and then each engine's.
var eventForms = func() []engine.Message {
	forms := libraryMessages
	for _, e := range engine.All() {
		forms = append(forms, e.Messages...)
	}
	return forms
}()

var libraryMessages = []engine.Message{
	engine.Says(UCXVersion, " (loaded from ", `Version (\d+\.\d+\.\d+) \(loaded from ([^\s,)]+)`),
	engine.Says(Lanes, "-node cfg#", `(int(?:er|ra)-node) cfg#\d+.*? rma(?:_am)?\(((?:`+lane+` ?)+)\)`),
	engine.Says(Lanes, "-node cfg#", `(int(?:er|ra)-node) cfg#\d+ +(?:tag|am)\(((?:`+lane+` ?)+)\)`),
	engine.Says(Emulation, "software emulation", `software emulation *\| *(`+lane+`)`),
	engine.Says(NoNVLink, "get zcopy disabled as no nvlinks", `cuda.ipc get zcopy disabled as no nvlinks detected`),
	engine.Says(RXBelowTX, "RX segment size ", `RX segment size .{0,24}must be >= TX segment size(?: \(\d+\))?`),
	engine.Says(OversizeMessage, "hdr->length <=", "(?:Assertion .)?hdr->length <= .*rx_seg_size.*"),
	engine.Says(RecvFailed, "failed: Input/output error", `recv\(\d+\) failed: Input/output error`),
	engine.Says(engine.TransferFailed, "failed: Input/output error", `send\(\d+\) failed: Input/output error`),
	engine.Says(Crash, "Caught signal ", `Caught signal (?:11|6|7) .*`),
	engine.Says(NoRecvDescriptor, "ucp recv descriptor is not allocated", ""),
	engine.Says(TLSWithoutCUDA, "Invalid UCX_TLS=", `Invalid UCX_TLS=(\S*) for NIXL UCX backend[^.]*`),
	engine.Says(VRAMAsHost, "VRAM memory is detected as host by UCX", `VRAM memory is detected as host by UCX`),
	engine.Says(NoCUDASupport, "UCX CUDA support was not found", ""),
	engine.Says(MissingTransport, "not available, please use", `transports? `+quotedNames+`((?:\w+(?:, )?)*)`),
	engine.Says(MissingDevice, "not available, please use", `network devices? `+quotedNames+`((?:'[^']+'\([\w, ]+\)(?:, )?)*)`),
	engine.Says(NoAMTransport, "no active messages transport", ""),
	engine.Says(ConnectFailed, "connect(fd=", `connect\(fd=\d+, dest_addr=\[?(\S+?)\]?:\d+\) failed: (Connection refused|Connection timed out|No route to host|Network is unreachable)`),
	engine.Says(Unreachable, "Destination is unreachable", ""),
	engine.Says(BindFailed, "failed: Address already in use", `bind\(fd=\d+,? addr=\S+\) failed: Address already in use`),
	engine.Says(RDMATimeout, "ibv_create_ah(", `ibv_create_ah\(.*failed: (?:Connection timed out|No route to host|No such device)`),
	engine.Says(RDMAError, "send completion", `send completion\S* with error.*`),
	engine.Says(UnusedVariables, "unused env", `unused env(?:ironment)? variables?: ((?:UCX_\w+(?: \(maybe: [\w, ]+\?\))?(?:[;,] ?)?)+)`),
	engine.Says(InvalidValue, "Invalid value for ", `Invalid value for ([A-Z0-9_]+): '.*`),

	engine.Says(engine.TransferFailed, "NIXL_ERR_REMOTE_DISCONNECT", ""),
	engine.Says(engine.TransferFailed, "Unexpected UCX error: ", ""),
	engine.Says(engine.TransferFailed, "UCX endpoint create failed", ""),
	engine.Says(engine.TransferFailed, "error loading connection info for backend", ""),
	engine.Says(engine.TransferFailed, "TcpTransport::getConnection failed", ""),
	engine.Says(engine.BackendFailed, "NIXL_ERR_BACKEND", ""),
	engine.Says(engine.BackendFailed, "backend creation failed", ""),
	engine.Says(engine.UCXBackend, "Backend UCX was instantiated", ""),
	engine.Says(engine.OtherBackend, " was instantiated", `Backend (LIBFABRIC|UCCL\w*|Mooncake|GPUNETIO) was instantiated`),
	engine.Says(engine.UsesMooncake, "TcpTransport::", ""),
	engine.Says(engine.UsesMooncake, "Transfer Engine Throughput:", ""),
	engine.Says(OutOfMemory, "of memory: Killed process", `[Oo]ut of memory: Killed process \d+ \((?:VLLM|vllm|sglang|python|pt_main|ray::)[^)]*\)?`),
	engine.Says(OutOfMemory, "OOMKilled", `(?:Reason: +|"reason": ?"|OOMKilled": ?true|\d/\d +)OOMKilled|OOMKilled": ?true`),
	engine.Says(OutOfFiles, "Too many open files", ""),
}
