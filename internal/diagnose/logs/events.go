package logs

import "regexp"

// A Kind is a sort of message. Saved diagnoses hold these names.
type Kind string

// The messages that rules read. Comments give what Event.Values holds.
const (
	UCXVersion       Kind = "ucx-version" // version, library
	Lanes            Kind = "lanes"       // scope, such as inter-node; the lanes that carry gets and puts
	Emulation        Kind = "emulation"   // the lane
	NoNVLink         Kind = "no-nvlink"
	RXBelowTX        Kind = "rx-below-tx"
	OversizeMessage  Kind = "oversize-message"
	RecvFailed       Kind = "recv-failed"
	Crash            Kind = "crash"
	NoRecvDescriptor Kind = "no-recv-descriptor"
	TLSWithoutCUDA   Kind = "tls-without-cuda" // UCX_TLS
	VRAMAsHost       Kind = "vram-as-host"
	NoCUDASupport    Kind = "no-cuda-support"
	MissingTransport Kind = "missing-transport" // those asked for, those on offer
	MissingDevice    Kind = "missing-device"    // those asked for, those on offer
	NoAMTransport    Kind = "no-am-transport"
	ConnectFailed    Kind = "connect-failed" // host, reason
	Unreachable      Kind = "unreachable"
	BindFailed       Kind = "bind-failed"
	RDMATimeout      Kind = "rdma-timeout"
	RDMAError        Kind = "rdma-error"
	UnusedVariables  Kind = "unused-variables" // the list
	InvalidValue     Kind = "invalid-value"    // the option without its prefixes

	EngineIDMismatch Kind = "engine-id-mismatch"
	LocalRemoteHost  Kind = "local-remote-host"
	SideChannelQuiet Kind = "side-channel-quiet"
	SideChannelBind  Kind = "side-channel-bind" // reason
	HashMismatch     Kind = "hash-mismatch"
	LayoutMismatch   Kind = "layout-mismatch"
	UnequalTP        Kind = "unequal-tp" // local, remote
	TransferFailed   Kind = "transfer-failed"
	BackendFailed    Kind = "backend-failed"
	WaitTimedOut     Kind = "wait-timed-out"
	LeaseExpired     Kind = "lease-expired"
	UCXBackend       Kind = "ucx-backend"
	OtherBackend     Kind = "other-backend" // its name
	Mooncake         Kind = "mooncake"
	Preemption       Kind = "preemption"
	OutOfMemory      Kind = "out-of-memory"
	OutOfFiles       Kind = "out-of-files"
)

// An eventForm is one wording of a Kind.
type eventForm struct {
	kind   Kind
	needle string
	// The part of the line to quote, with the values as groups. The line is skipped if it does not match.
	// Without a pattern, the quote starts at the needle.
	pattern *regexp.Regexp
}

var re = regexp.MustCompile

const (
	quotedNames = `((?:'[^' ]+',?)+) (?:is|are) not available, please use one or more of: `
	lane        = `[\w-]+/[\w.:@-]+`
)

var eventForms = []eventForm{
	{UCXVersion, " (loaded from ", re(`Version (\d+\.\d+\.\d+) \(loaded from ([^\s,)]+)`)},
	{Lanes, "-node cfg#", re(`(int(?:er|ra)-node) cfg#\d+.*? rma(?:_am)?\(((?:` + lane + ` ?)+)\)`)},
	{Lanes, "-node cfg#", re(`(int(?:er|ra)-node) cfg#\d+ +(?:tag|am)\(((?:` + lane + ` ?)+)\)`)},
	{Emulation, "software emulation", re(`software emulation *\| *(` + lane + `)`)},
	{NoNVLink, "get zcopy disabled as no nvlinks", re(`cuda.ipc get zcopy disabled as no nvlinks detected`)},
	{RXBelowTX, "RX segment size ", re(`RX segment size .{0,24}must be >= TX segment size(?: \(\d+\))?`)},
	{OversizeMessage, "hdr->length <=", re("(?:Assertion .)?hdr->length <= .*rx_seg_size.*")},
	{RecvFailed, "failed: Input/output error", re(`recv\(\d+\) failed: Input/output error`)},
	{TransferFailed, "failed: Input/output error", re(`send\(\d+\) failed: Input/output error`)},
	{Crash, "Caught signal ", re(`Caught signal (?:11|6|7) .*`)},
	{NoRecvDescriptor, "ucp recv descriptor is not allocated", nil},
	{TLSWithoutCUDA, "Invalid UCX_TLS=", re(`Invalid UCX_TLS=(\S*) for NIXL UCX backend[^.]*`)},
	{VRAMAsHost, "VRAM memory is detected as host by UCX", re(`VRAM memory is detected as host by UCX`)},
	{NoCUDASupport, "UCX CUDA support was not found", nil},
	{MissingTransport, "not available, please use", re(`transports? ` + quotedNames + `((?:\w+(?:, )?)*)`)},
	{MissingDevice, "not available, please use", re(`network devices? ` + quotedNames + `((?:'[^']+'\([\w, ]+\)(?:, )?)*)`)},
	{NoAMTransport, "no active messages transport", nil},
	{ConnectFailed, "connect(fd=", re(`connect\(fd=\d+, dest_addr=\[?(\S+?)\]?:\d+\) failed: (Connection refused|Connection timed out|No route to host|Network is unreachable)`)},
	{Unreachable, "Destination is unreachable", nil},
	{BindFailed, "failed: Address already in use", re(`bind\(fd=\d+,? addr=\S+\) failed: Address already in use`)},
	{RDMATimeout, "ibv_create_ah(", re(`ibv_create_ah\(.*failed: (?:Connection timed out|No route to host|No such device)`)},
	{RDMAError, "send completion", re(`send completion\S* with error.*`)},
	{UnusedVariables, "unused env", re(`unused env(?:ironment)? variables?: ((?:UCX_\w+(?: \(maybe: [\w, ]+\?\))?(?:[;,] ?)?)+)`)},
	{InvalidValue, "Invalid value for ", re(`Invalid value for ([A-Z0-9_]+): '.*`)},

	{EngineIDMismatch, "Remote NIXL agent engine ID mismatch", nil},
	{LocalRemoteHost, "remote_host", re(`remote_host['"]?[:=] ?['"]?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b['"]?`)},
	{SideChannelQuiet, "zmq.error.Again", nil},
	{SideChannelQuiet, "zmq.Again", nil},
	{SideChannelBind, "ZMQError: ", re(`ZMQError: (Address already in use|Cannot assign requested address|No such device)(?: \(addr='tcp[^)]*\))?`)},
	// The message goes on to say how to switch the check off, which is no cure and is not quoted.
	{HashMismatch, "NIXL compatibility hash mismatch", re(`NIXL compatibility hash mismatch`)},
	{LayoutMismatch, "Not pairing remote", nil},
	{LayoutMismatch, "does NOT support PD different TP sizes", re(`(?:PD Disaggregation )?does NOT support PD different TP sizes.*`)},
	{UnequalTP, "TransferTopology(", re(`local_tp=(\d+), remote_tp=(\d+)`)},
	{TransferFailed, "NIXL transfer failure: ", re(`NIXL transfer failure: \w+`)},
	{TransferFailed, "Handshake failed for request", re(`Handshake failed for request`)},
	{TransferFailed, "due to KV load failure", re(`(?:Failing \d+ request\(s\) )?due to KV load failure`)},
	// A request that its client gave up is no failure of the transfer, and a timeout has a kind of its own.
	{TransferFailed, " transfer failed for request", re(`(?:Prefill|Decode) transfer failed for request.*(?:be dead|not alive|NIXL|KV(?:Sender|Receiver) Exception|Failed to send|Lo(?:st|sing) connection|NOT support).*`)},
	{TransferFailed, " connection with prefill instance", re(`Lo(?:st|sing) connection with prefill instance`)},
	{TransferFailed, "NIXL transport error for room", nil},
	{TransferFailed, "NIXL transfer encountered ERR", nil},
	{TransferFailed, "NIXL KVReceiver Exception", nil},
	{TransferFailed, "NIXL KVSender Exception", nil},
	{TransferFailed, "NIXL_ERR_REMOTE_DISCONNECT", nil},
	{TransferFailed, "Unexpected UCX error: ", nil},
	{TransferFailed, "UCX endpoint create failed", nil},
	{TransferFailed, "error loading connection info for backend", nil},
	{TransferFailed, "pulling kv_caches for", re(`pulling kv_caches for .* failed.*`)},
	{TransferFailed, "TcpTransport::getConnection failed", nil},
	{BackendFailed, "NIXL_ERR_BACKEND", nil},
	{BackendFailed, "backend creation failed", nil},
	{BackendFailed, "RuntimeError: NIXL is not available", nil},
	{WaitTimedOut, "in KVPoll.", re(`timed out after [\d.]+s in KVPoll\.\w+`)},
	{WaitTimedOut, " waiting_timeout", re(`Request \d+ waiting_timeout`)},
	{LeaseExpired, "Releasing expired KV blocks", nil},
	{LeaseExpired, "Potentially invalid KV blocks", nil},
	{UCXBackend, "Backend UCX was instantiated", nil},
	{UCXBackend, "initialized with backend: UCX", nil},
	{OtherBackend, " was instantiated", re(`Backend (LIBFABRIC|UCCL\w*|Mooncake|GPUNETIO) was instantiated`)},
	{OtherBackend, "initialized with backend: ", re(`NIXL KVManager initialized with backend: (LIBFABRIC|UCCL\w*|Mooncake|GPUNETIO)`)},
	{Mooncake, "remote mooncake session", nil},
	{Mooncake, "Failed to get kvcache from prefill instance", nil},
	{Mooncake, "TcpTransport::", nil},
	{Mooncake, "Transfer Engine Throughput:", nil},
	{Mooncake, "mooncake_connector.py", re(`mooncake_connector\.py`)},
	{Preemption, "KV cache pool is full. Retract", nil},
	{Preemption, "because there is not enough KV cache space", re(`is preempted by \S+ mode because there is not enough KV cache space`)},
	{OutOfMemory, "of memory: Killed process", re(`[Oo]ut of memory: Killed process \d+ \((?:VLLM|vllm|sglang|python|pt_main|ray::)[^)]*\)?`)},
	{OutOfMemory, "OOMKilled", re(`(?:Reason: +|"reason": ?"|OOMKilled": ?true|\d/\d +)OOMKilled|OOMKilled": ?true`)},
	{OutOfFiles, "Too many open files", nil},
}
