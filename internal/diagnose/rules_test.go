package diagnose_test

import (
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

const (
	failure = finding.Error
	warning = finding.Warning
	note    = finding.Note
)

type (
	snapshot = process.Snapshot
	socket   = process.Socket
)

// A rulePair is a scene in which a finding stands, and one much like it in which the finding is absent or milder.
type rulePair struct {
	name     string
	id       finding.ID
	severity finding.Severity
	says     string // in the summary or the commands
	fires    scene
	nearMiss scene
}

const (
	vllmServe   = `vllm serve m --kv-transfer-config '{"kv_connector":"NixlConnector","kv_buffer_device":"%"}'` + "\n"
	sglangServe = "python -m sglang.launch_server --model-path m --disaggregation-mode decode"
	sglangNIXL  = sglangServe + " --disaggregation-transfer-backend nixl"
	onlyTCP     = "is not available, please use one or more of: 'eth0'(tcp), 'lo'(tcp)"
)

func rdmaLink(active bool) *probe.Link {
	return &probe.Link{Prefill: probe.Host{RDMA: []probe.RDMADevice{{Name: "mlx5_0:1", Active: active}}}}
}

func buffersCappedAt(limit unit.Bytes) *probe.Link {
	return &probe.Link{Decode: probe.Host{MaxSendBuffer: limit, MaxRecvBuffer: limit}}
}

var settingPairs = []rulePair{
	{"default size", finding.SmallSegments, warning, "export UCX_TCP_TX_SEG_SIZE=1m", scene{env: defaults}, scene{env: segments("64k", "64k")}},
	{"only the sender counts", finding.SmallSegments, warning, "8 KiB",
		scene{prefillEnv: segments("8k", "1m"), decodeEnv: tunedEnv}, scene{prefillEnv: tunedEnv, decodeEnv: segments("8k", "1m")}},
	{"by the rate alone", finding.SmallSegments, warning, "probably", scene{log: slowReport}, scene{log: fastReport}},
	{"on a full link", finding.SmallSegments, warning, "8 KiB", scene{env: defaults, log: slowReport, link: 25}, scene{env: defaults, log: slowReport, link: 3}},
	{"on RDMA", finding.SmallSegments, warning, "8 KiB",
		scene{env: defaults, log: lane("inter-node", "tcp/eth0")}, scene{env: defaults, log: lane("inter-node", "rc_mlx5/mlx5_0:1")}},
	{"set up for RDMA", finding.SmallSegments, warning, "8 KiB", scene{env: "UCX_IB_GID_INDEX=3", log: slowReport}, scene{env: "UCX_IB_GID_INDEX=3"}},
	{"a cut list is not the defaults", finding.SmallSegments, warning, "8 KiB",
		scene{log: ucxLine("INFO", "UCX_* env variables: UCX_LOG_LEVEL=info UCX_TLS=all")},
		scene{log: ucxLine("INFO", "UCX_* env variables: UCX_LOG_LEVEL=info UCX_TCP_T(APIServer pid=7) INFO: started")}},
	{"a reference is not the defaults", finding.SmallSegments, warning, "only 16 KiB", scene{env: segments("16k", "1m")}, scene{env: segments("$SEG", "$SEG")}},

	{"by env", finding.SegmentTXOverRX, failure, "export UCX_TCP_RX_SEG_SIZE=256k", scene{env: "UCX_TCP_TX_SEG_SIZE=256k"}, scene{env: "UCX_TCP_TX_SEG_SIZE=64k"}},
	{"by log", finding.SegmentTXOverRX, failure, "cannot start",
		scene{log: ucxLine("ERROR", "RX segment size (65541) must be >= TX segment size (262149)")}, scene{log: ucxLine("DEBUG", "RX segment size is 65541")}},
	{"by env", finding.SegmentMismatch, failure, "crashes decode",
		scene{prefillEnv: tunedEnv, decodeEnv: defaults}, scene{prefillEnv: tunedEnv, decodeEnv: "UCX_TCP_RX_SEG_SIZE=1024K"}},
	{"by assertion", finding.SegmentMismatch, failure, "rolling update",
		scene{log: "tcp_ep.c:739  Assertion `hdr->length <= (iface->config.rx_seg_size - 5)' failed"}, scene{log: "mm_ep.c:1  Assertion `hdr->length <= 64' failed"}},
	{"by crash", finding.SegmentMismatch, failure, "RX segment",
		scene{log: "recv(21) failed: Input/output error\nCaught signal 11 (Segmentation fault)"},
		scene{env: tunedEnv, log: "recv(21) failed: Input/output error\nCaught signal 11 (Segmentation fault)"}},
	{"by env", finding.SegmentsTooLarge, warning, "32m", scene{env: segments("32M", "32M")}, scene{env: segments("16m", "16m")}},
	{"memory", finding.SegmentsTooLarge, note, "128 MiB", scene{env: segments("8m", "8m")}, scene{env: segments("4m", "4m")}},
	{"by log", finding.SegmentsTooLarge, failure, "16m", scene{log: ucxLine("ERROR", "ucp recv descriptor is not allocated")}, scene{log: fastReport}},
	{"set", finding.SocketBuffersPinned, note, "may be clamped", scene{env: "UCX_TCP_SNDBUF=8m"}, scene{env: "UCX_TCP_SNDBUF=auto"}},
	{"clamped", finding.SocketBuffersPinned, warning, "unset",
		scene{env: "UCX_TCP_RCVBUF=8m", probe: buffersCappedAt(212992)}, scene{env: "UCX_TCP_RCVBUF=8m", probe: buffersCappedAt(64 * unit.MiB)}},

	{"misspelt", finding.UnknownVariable, warning, "export UCX_TCP_TX_SEG_SIZE=1m", scene{env: "UCX_TCP_TX_SEGSIZE=1m"}, scene{env: "UCX_MAX_RNDV_LANES=4"}},
	{"lower case", finding.UnknownVariable, warning, "UCX_TLS", scene{env: "ucx_tls=all"}, scene{env: "UCX_TLS=all"}},
	{"invented", finding.UnknownVariable, warning, "UCX_TCP_IFACE", scene{env: "UCX_TCP_IFACE=eth0"}, scene{env: "UCX_ROCM_COPY_D2H_THRESH=0"}},
	{"by log", finding.UnknownVariable, warning, "UCX_ZCOPY_THRESH is the nearest",
		scene{log: ucxLine("WARN", "unused environment variables: UCX_HOME; UCX_ZCOPY_THRSH (maybe: UCX_BCOPY_THRESH, UCX_ZCOPY_THRESH?)")},
		scene{env: "UCX_HOME=/opt/ucx", log: ucxLine("WARN", "unused environment variable: UCX_HOME")}},
	{"size", finding.InvalidValue, failure, "export UCX_TCP_RX_SEG_SIZE=1m", scene{env: segments("1MiB", "1MiB")}, scene{env: segments("1MB", "1MB")}},
	{"auto", finding.InvalidValue, failure, "needs a size", scene{env: "UCX_TCP_TX_SEG_SIZE=auto"}, scene{env: "UCX_TCP_RCVBUF=auto"}},
	{"transport", finding.InvalidValue, warning, "cuda_icp", scene{env: "UCX_TLS=tcp,cuda_copy,cuda_icp"}, scene{env: `UCX_TLS=\tcp,cuda,ud:aux`}},
	{"by log", finding.InvalidValue, failure, "BW", scene{log: ucxLine("ERROR", "Invalid value for BW: '10G'. Expected: bandwidth")}, scene{log: "Invalid value for '--port': x\n" + fastReport}},
	{"rendezvous", finding.InertVariable, note, "unset UCX_RNDV_SCHEME",
		scene{env: "UCX_RNDV_SCHEME=put_zcopy"}, scene{env: "UCX_RMA_PPLN_ENABLE=y\nUCX_RNDV_SCHEME=put_ppln"}},
	{"NIXL_BACKEND", finding.InertVariable, note, "NIXL_BACKEND", scene{env: "NIXL_BACKEND=UCX"}, scene{env: "NIXL_LOG_LEVEL=INFO"}},
	{"IB device", finding.InertVariable, note, "--disaggregation-ib-device",
		scene{decodeEnv: sglangNIXL + " --disaggregation-ib-device mlx5_0"},
		scene{decodeEnv: "export UCX_NET_DEVICES=mlx5_0:1\n" + sglangNIXL + " --disaggregation-ib-device mlx5_0"}},
	{"file against log", finding.EnvNotApplied, warning, "decode worker does not run",
		scene{env: tunedEnv, log: ucxLine("INFO", "UCX_* env variable: UCX_LOG_LEVEL=info")},
		scene{env: tunedEnv, log: ucxLine("INFO", "UCX_* env variables: UCX_TCP_TX_SEG_SIZE=1024k UCX_TCP_RX_SEG_SIZE=1M")}},
	{"tuned", finding.EnvNotApplied, warning, "has not picked up", scene{env: defaults, tuned: tuneResult}, scene{env: tunedEnv, tuned: tuneResult}},
	{"running", finding.TunedEnvActive, note, "in force on prefill", scene{process: soundWorker, tuned: tuneResult}, scene{decodeEnv: defaults, process: soundWorker, tuned: tuneResult}},
	{"hang", finding.UCXVersion, note, "1.20.0",
		scene{log: ucxLine("INFO", "Version 1.20.0 (loaded from /l/libucp.so.0)")}, scene{log: ucxLine("INFO", "Version 1.20.1 (loaded from /l/libucp.so.0)")}},
}

var transportPairs = []rulePair{
	{"by env", finding.TLSLacksCUDA, failure, "export UCX_TLS=tcp,cuda_copy", scene{env: "UCX_TLS=tcp"}, scene{env: "UCX_TLS=tcp,cuda"}},
	{"negated", finding.TLSLacksCUDA, failure, "export UCX_TLS=^ib", scene{env: "UCX_TLS=^cuda,ib"}, scene{env: "UCX_TLS=^cuda_ipc"}},
	{"by log", finding.TLSLacksCUDA, failure, "export UCX_TLS=rc,tcp,cuda_copy",
		scene{log: "E0304 config.cpp:1] Invalid UCX_TLS=rc,tcp for NIXL UCX backend: no CUDA."}, scene{log: "E0304 NIXL_ERR_BACKEND"}},
	{"older NIXL", finding.TLSLacksCUDA, failure, "cuda_copy",
		scene{log: "VRAM memory is detected as host by UCX."}, scene{env: defaults, log: "VRAM memory is detected as host by UCX."}},
	{"older NIXL", finding.UCXLacksCUDA, failure, "no working CUDA",
		scene{env: defaults, log: "VRAM memory is detected as host by UCX."}, scene{env: "UCX_TLS=tcp", log: "VRAM memory is detected as host by UCX."}},
	{"by log", finding.UCXLacksCUDA, failure, "no working CUDA",
		scene{log: ucxLine("WARN", "transports 'cuda_ipc','cuda_copy' are not available, please use one or more of: self, tcp")},
		scene{log: ucxLine("WARN", "transport 'gdr_copy' is not available, please use one or more of: cuda, cuda_copy, tcp")}},
	{"by process", finding.UCXLacksCUDA, warning, "no working CUDA",
		scene{process: running(func(p *snapshot, _ *socket) { p.CUDAModule = false })}, scene{process: soundWorker}},
	{"by env", finding.TLSLacksTCP, failure, "export UCX_TLS=sm,cuda,tcp", scene{env: "UCX_TLS=sm,cuda"}, scene{env: "UCX_TLS=rc,cuda"}},
	{"by log", finding.TLSLacksTCP, failure, "no transport",
		scene{log: ucxLine("ERROR", "no active messages transport to <no debug data>: posix/memory - no peer failure handler")}, scene{log: fastReport}},
	{"by env", finding.TLSExcludesFastPath, note, "unset UCX_TLS", scene{env: "UCX_TLS=cuda_copy,tcp,self"}, scene{env: "UCX_TLS=cuda_copy,cuda_ipc,tcp"}},
	{"with RDMA", finding.TLSExcludesFastPath, warning, "RDMA hardware",
		scene{env: "UCX_TLS=cuda_copy,tcp", probe: rdmaLink(true)}, scene{env: "UCX_TLS=cuda_copy,tcp", probe: rdmaLink(false)}},
	{"on one host", finding.TLSExcludesFastPath, warning, "share a host",
		scene{env: "UCX_TLS=cuda_copy,tcp", log: lane("intra-node", "tcp/eth0")}, scene{env: "UCX_TLS=cuda_copy,tcp", log: lane("inter-node", "tcp/eth0")}},
	{"device", finding.RDMAUnavailable, warning, "lacks verbs",
		scene{log: ucxLine("WARN", "network device 'mlx5_2:1' "+onlyTCP)}, scene{log: ucxLine("WARN", "network device 'eth9' "+onlyTCP)}},
	{"silent fallback", finding.RDMAUnavailable, warning, "chose TCP",
		scene{log: lane("inter-node", "tcp/eth0"), probe: rdmaLink(true)}, scene{log: lane("inter-node", "rc_mlx5/mlx5_0:1"), probe: rdmaLink(true)}},
	{"by log", finding.RDMAUnreachable, failure, "^ib",
		scene{log: ucxLine("ERROR", "ibv_create_ah(dlid=1 sl=0) for UD on mlx5_0 failed: Connection timed out")}, scene{log: ucxLine("DEBUG", "ibv_create_ah(dlid=1) ok") + fastReport}},
	{"overlay", finding.WrongDevice, warning, "flannel.1", scene{log: lane("inter-node", "tcp/flannel.1")},
		scene{log: ucxLine("DIAG", "net.ipv4.conf.flannel.1.rp_filter is set to strict mode (1), connections may fail") + lane("inter-node", "tcp/ens5")}},
	{"chosen tunnel", finding.WrongDevice, warning, "wg0", scene{log: lane("inter-node", "tcp/wg0")}, scene{env: "UCX_NET_DEVICES=wg0", log: lane("inter-node", "tcp/wg0")}},
	{"bridge", finding.WrongDevice, failure, "172.17.0.1",
		scene{log: ucxLine("ERROR", "connect(fd=9, dest_addr=172.17.0.1:50000) failed: Connection refused")},
		scene{log: fastReport + ucxLine("ERROR", "connect(fd=9, dest_addr=192.0.2.1:50000) failed: Connection refused")}},
	{"missing", finding.WrongDevice, warning, "eth9", scene{log: ucxLine("WARN", "network device 'eth9' "+onlyTCP)}, scene{log: ucxLine("WARN", "network device 'mlx5_2:1' "+onlyTCP)}},
	{"loopback", finding.WrongDevice, warning, "lo,", scene{env: "UCX_NET_DEVICES=lo"}, scene{env: "UCX_NET_DEVICES=lo,eth0"}},
	{"by socket", finding.WrongDevice, warning, "docker0", scene{process: running(func(_ *snapshot, s *socket) { s.Device = "docker0" })}, scene{process: soundWorker}},
	{"by lane", finding.SameNodeTCP, warning, "share a host",
		scene{log: lane("intra-node", "tcp/eth0") + slowReport}, scene{log: lane("intra-node", "tcp/eth0") + report(5, 800, 6, 1, 36)}},
	{"by socket", finding.SameNodeTCP, warning, "share a host",
		scene{process: running(func(_ *snapshot, s *socket) { s.Remote = netip.MustParseAddrPort("192.0.2.1:5") })}, scene{process: soundWorker}},
	{"by lane", finding.OneNICUsed, note, "only eth1",
		scene{env: "UCX_NET_DEVICES=eth1,eth2", log: lane("inter-node", "tcp/eth1")}, scene{env: "UCX_NET_DEVICES=eth1,eth2", log: lane("inter-node", "tcp/eth1 tcp/eth2")}},
	{"timeout", finding.PortsBlocked, failure, "UCX_TCP_PORT_RANGE",
		scene{env: "UCX_NET_DEVICES=eth0", log: "connect(fd=9, dest_addr=192.0.2.1:50000) failed: Connection timed out"},
		scene{env: "UCX_NET_DEVICES=eth0", log: "connect(fd=9, dest_addr=192.0.2.1:50000) failed: Connection refused"}},
	{"narrow range", finding.PortsBlocked, warning, "5 ports",
		scene{env: "VLLM_NIXL_SIDE_CHANNEL_HOST=192.0.2.1\nUCX_TCP_PORT_RANGE=40000-40003"}, scene{env: "VLLM_NIXL_SIDE_CHANNEL_HOST=192.0.2.1\nUCX_TCP_PORT_RANGE=40000-40004"}},
	{"by socket", finding.PortsBlocked, warning, "no answer", scene{process: running(func(_ *snapshot, s *socket) { s.Sent, s.Unanswered = 0, true })}, scene{process: soundWorker}},
	{"by socket", finding.MTUBlackHole, warning, "9000 bytes", scene{process: running(func(_ *snapshot, s *socket) { s.Sent, s.Stalled = 0, true })}, scene{process: soundWorker}},
	{"by socket", finding.PacketLoss, warning, "lose packets",
		scene{process: running(func(_ *snapshot, s *socket) { s.Resent = 0.02 })}, scene{process: running(func(_ *snapshot, s *socket) { s.Resent = 0.002 })}},
	{"by socket", finding.WindowTooSmall, warning, "socket buffer",
		scene{process: running(func(_ *snapshot, s *socket) { s.WindowLimited, s.RTT = 0.4, unit.Duration(5*time.Millisecond) })},
		scene{process: running(func(_ *snapshot, s *socket) { s.WindowLimited = 0.4 })}},
	{"by threads", finding.CPUStarved, warning, "wait for a CPU",
		scene{process: running(func(p *snapshot, _ *socket) { p.Threads[0].Running, p.Threads[0].Waiting = 0.4, 0.6 })}, scene{process: soundWorker}},
	{"by quota", finding.CPUStarved, warning, "CPU limit",
		scene{process: running(func(p *snapshot, _ *socket) { p.Throttled = 0.9 })}, scene{process: running(func(p *snapshot, _ *socket) { p.Throttled = 0.05 })}},
}

var (
	gigabyteIn1s = &diagnose.Workload{Bytes: 1e9, MaxTTFT: unit.Duration(time.Second)}
	cacheAware   = "python -m sglang_router.launch_router --pd-disaggregation --prefill-policy cache_aware"
)

var enginePairs = []rulePair{
	{"by log", finding.SideChannelHost, failure, "advertises localhost",
		scene{env: defaults, log: vllmLine("RuntimeError: Remote NIXL agent engine ID mismatch. Expected a,received b.")}, scene{env: defaults, log: fastReport}},
	{"by env", finding.SideChannelHost, warning, "unset or local", scene{env: "VLLM_NIXL_SIDE_CHANNEL_PORT=5600"}, scene{env: tunedEnv}},
	{"one host", finding.SideChannelHost, warning, "unset or local",
		scene{env: "VLLM_NIXL_SIDE_CHANNEL_HOST=localhost"}, scene{prefillEnv: "VLLM_NIXL_SIDE_CHANNEL_PORT=5600", decodeEnv: "VLLM_NIXL_SIDE_CHANNEL_PORT=5601"}},
	{"bind", finding.SideChannelHost, failure, "already in use",
		scene{log: "zmq.error.ZMQError: Address already in use (addr='tcp://localhost:5557')"}, scene{log: "OSError: Address already in use\n" + fastReport}},
	{"hash", finding.EngineMismatch, failure, "configured differently",
		scene{log: vllmLine("NIXL compatibility hash mismatch. Local: a, Remote: b")}, scene{log: vllmLine("NIXL compatibility check passed (hash: a)") + fastReport}},
	{"attention", finding.EngineMismatch, warning, "FLASHINFER and FLASH_ATTN",
		scene{prefillLog: "Detected attention backend(s) ['FLASHINFER']", log: "Detected attention backend(s) ['FLASH_ATTN']"},
		scene{prefillLog: "Detected attention backend(s) ['FLASHINFER']", log: "Detected attention backend FLASHINFER"}},
	{"blocks", finding.EngineMismatch, failure, "tensor parallelism", scene{log: vllmLine("Not pairing remote 768-token blocks with local 512-token blocks")}, scene{log: fastReport}},
	{"by command", finding.HostKVBuffer, warning, "pinned host memory",
		scene{env: strings.Replace(vllmServe, "%", "cpu", 1)}, scene{env: strings.Replace(vllmServe, "%", "cuda", 1)}},
	{"killed", finding.HostKVBuffer, failure, "pinned host memory",
		scene{log: "Registering KV_Caches. use_mla: False, kv_buffer_device: cpu\nOut of memory: Killed process 77 (VLLM::EngineCor)"},
		scene{log: "Registering KV_Caches. use_mla: False, kv_buffer_device: cuda\nOut of memory: Killed process 77 (VLLM::EngineCor)"}},
	{"SGLang's default", finding.BackendNotUCX, warning, "Mooncake", scene{decodeEnv: sglangServe}, scene{decodeEnv: sglangNIXL}},
	{"with UCX variables", finding.BackendNotUCX, warning, "MC_TCP_ENABLE_CONNECTION_POOL",
		scene{env: tunedEnv, log: "server_args=ServerArgs(page_size=1, disaggregation_mode='decode', disaggregation_transfer_backend='mooncake_tcp')"},
		scene{env: tunedEnv, log: "server_args=ServerArgs(page_size=1, disaggregation_mode='null', disaggregation_transfer_backend='mooncake')"}},
	{"another plugin", finding.BackendNotUCX, note, "LIBFABRIC",
		scene{log: "Backend LIBFABRIC was instantiated"}, scene{log: "Backend UCX was instantiated\nTransfer Engine Throughput: 5 MB/s"}},
	{"small pieces", finding.FragmentedTransfers, warning, "8 KiB", scene{log: report(5, 256, 200, 5, 32768)}, scene{log: report(5, 256, 200, 5, 4096)}},
	{"posting", finding.FragmentedTransfers, warning, "stalls", scene{log: report(5, 800, 200, 150, 12800)}, scene{log: report(5, 800, 90, 50, 12800)}},
	{"page size", finding.FragmentedTransfers, note, "page size of 1", scene{decodeEnv: sglangNIXL + " --page-size 1"}, scene{decodeEnv: sglangNIXL + " --page-size=16"}},

	{"at the flow's rate", finding.SingleFlowCeiling, warning, "one TCP connection",
		scene{env: tunedEnv, log: report(5, 200, 350, 1, 56), flow: 5, link: 40}, scene{env: tunedEnv, log: report(5, 200, 350, 1, 56), flow: 5, link: 5.5}},
	{"plateau", finding.SingleFlowCeiling, warning, "one receiving thread", scene{env: tunedEnv, log: queuedReport}, scene{env: tunedEnv, log: report(80, 200, 2500, 1, 4000)}},
	{"rates alone", finding.SingleFlowCeiling, note, "One connection gets 5.00", scene{flow: 5, link: 40}, scene{flow: 20, link: 24}},
	{"full", finding.LinkTooSlow, warning, "The link is the limit", scene{env: tunedEnv, log: slowReport, link: 3}, scene{env: tunedEnv, log: fastReport, link: 15}},
	{"against the cap", finding.LinkTooSlow, failure, "needs 8.00 Gbit/s", scene{link: 5, workload: gigabyteIn1s}, scene{link: 25, workload: gigabyteIn1s}},

	{"by metrics", finding.DecodeBound, warning, "98% full", scene{decodeMetrics: gauges(90, 9, 0.98)}, scene{decodeMetrics: gauges(90, 9, 0.5)}},
	{"full, and nobody waits", finding.DecodeBound, warning, "wait for space", scene{decodeMetrics: gauges(90, 2, 0.95)}, scene{decodeMetrics: gauges(90, 0, 0.95)}},
	{"by log", finding.DecodeBound, warning, "99% full",
		scene{log: "Engine 000: Running: 60 reqs, Waiting: 12 reqs, GPU KV cache usage: 99.2%"},
		scene{log: "Engine 000: Running: 2 reqs, Waiting: 12 reqs, Deferred: 40 reqs, GPU KV cache usage: 99.2%"}},
	{"queue", finding.PrefillBound, warning, "30 requests", scene{prefillMetrics: gauges(2, 30, 0.1)}, scene{prefillMetrics: gauges(2, 1, 0.1)}},
	{"compute", finding.PrefillBound, warning, "7000 ms",
		scene{prefillMetrics: []string{"vllm:request_prefill_time_seconds_sum 70\nvllm:request_prefill_time_seconds_count 10"}},
		scene{prefillMetrics: []string{"vllm:request_prefill_time_seconds_sum 7\nvllm:request_prefill_time_seconds_count 10"}}},
	{"lopsided", finding.RouterPolicy, warning, "one of 2",
		scene{prefillMetrics: append(gauges(2, 30, 0.1), gauges(0, 0, 0)...)}, scene{prefillMetrics: append(gauges(2, 30, 0.1), gauges(2, 20, 0.1)...)}},
	{"lopsided totals", finding.RouterPolicy, warning, "99%",
		scene{prefillMetrics: []string{"sglang:prompt_tokens_total 990000", "sglang:prompt_tokens_total 10000"}},
		scene{prefillMetrics: []string{"sglang:prompt_tokens_total 600000", "sglang:prompt_tokens_total 400000"}}},
	{"no shared prefix", finding.RouterPolicy, warning, "round_robin",
		scene{prefillLog: cacheAware, workload: &diagnose.Workload{SharedPrefix: new(0)}}, scene{prefillLog: cacheAware}},
	{"files", finding.ProxyLimit, warning, "ulimit", scene{log: "OSError: [Errno 24] Too many open files"}, scene{log: fastReport}},
	{"pool", finding.ProxyLimit, note, "pool",
		scene{decodeMetrics: gauges(100, 0, 0.5), workload: &diagnose.Workload{Concurrency: 256}}, scene{decodeMetrics: gauges(100, 0, 0.5), workload: &diagnose.Workload{Concurrency: 100}}},

	{"by log", finding.TransfersQueue, warning, "about 20 share the path and together move 13.4 Gbit/s", scene{log: queuedReport}, scene{log: report(80, 200, 120, 1, 56)}},
	{"SGLang", finding.TransfersQueue, warning, "14 of 16", scene{log: sglangDecode(2, 14, 0.1)}, scene{log: sglangDecode(60, 6, 0.5)}},
	{"though tuned", finding.SlowTransfers, warning, "2.80 Gbit/s", scene{env: tunedEnv, log: slowReport}, scene{env: tunedEnv, log: fastReport}},
	{"one scrape", finding.SlowTransfers, warning, "one scrape",
		scene{env: tunedEnv, decodeMetrics: []string{transferTotals(10, 20, 1e9)}}, scene{env: tunedEnv, decodeMetrics: []string{transferTotals(10, 0.6, 1e9)}}},
	{"despite 200 OK", finding.TransfersFailing, failure, "fail",
		scene{log: vllmLine("NIXL transfer failure: transfer_failed | Context: {}") + `"POST /v1/completions HTTP/1.1" 200 OK`},
		scene{log: fastReport + vllmLine("EngineDeadError") + "Decode transfer failed for request rank=0 with exception KVTransferError: Aborted by AbortReq."}},
	{"in a prompt", finding.TransfersFailing, failure, "backend", scene{log: "nixlBackendError: NIXL_ERR_BACKEND"},
		scene{log: "Received request cmpl-1: prompt: 'what does NIXL_ERR_BACKEND mean?'\nBackend UCX was instantiated"}},
	{"by metrics", finding.TransfersFailing, failure, "fail",
		scene{decodeMetrics: []string{transferTotals(100, 6, 1e10) + "vllm:nixl_num_failed_transfers_total 50"}},
		scene{decodeMetrics: []string{transferTotals(100, 6, 1e10) + "vllm:nixl_num_failed_transfers_total 1"}}},
	{"leases", finding.KVTimeouts, warning, "leases expire",
		scene{prefillLog: strings.Repeat("Releasing expired KV blocks for request r\n", 9), log: fastReport}, scene{prefillLog: "Releasing expired KV blocks for request r", log: fastReport}},
	{"SGLang", finding.KVTimeouts, warning, "prefill is overloaded", scene{log: "Request 5 timed out after 300.0s in KVPoll.WaitingForInput"}, scene{log: sglangDecode(1, 0, 0.1)}},
	{"kernel", finding.OutOfMemory, failure, "host memory",
		scene{log: "Memory cgroup out of memory: Killed process 9 (python3)"}, scene{log: "Out of memory: Killed process 9 (chrome)\n" + fastReport}},
}

func allPairs() []rulePair {
	return slices.Concat(settingPairs, transportPairs, enginePairs, failurePairs, instancePairs, multipathPairs)
}

func TestEachRuleFiresAndMissesNarrowly(t *testing.T) {
	for _, pair := range allPairs() {
		t.Run(string(pair.id)+"/"+pair.name, func(t *testing.T) {
			found := find(pair.fires.judge(t).Findings, pair.id)
			require.NotNil(t, found)
			assert.Equal(t, pair.severity, found.Severity)
			assert.Contains(t, found.Summary+strings.Join(found.Commands, "\n"), pair.says)

			if missed := find(pair.nearMiss.judge(t).Findings, pair.id); missed != nil {
				assert.True(t, missed.Severity == note && pair.severity != note, "the near miss gives %s: %s", missed.Severity, missed.Summary)
			}
		})
	}
}
