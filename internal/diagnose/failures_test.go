package diagnose_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

func glog(level, file, text string) string {
	return level + "0304 05:06:07.000001    77 " + file + ":100] " + text + "\n"
}

// traceback is Python's, through one file, with prefix before each line.
func traceback(prefix, file, exception string) string {
	lines := []string{"Traceback (most recent call last):", `  File "/site/` + file + `", line 9, in run`, "    raise failure", exception}
	return prefix + strings.Join(lines, "\n"+prefix) + "\n"
}

func externalHits(percent float64) string {
	return fmt.Sprintf("Engine 000: Avg prompt throughput: 900.0 tokens/s, Running: 3 reqs, Waiting: 0 reqs, GPU KV cache usage: 5.0%%, "+
		"External prefix cache hit rate: %.1f%%\n", percent)
}

func lmcacheHits(tokens int) string {
	return strings.Repeat(fmt.Sprintf("LMCache INFO: Reqid: r, Total tokens 4096, LMCache hit tokens: %d, need to load: 0\n", tokens), 2)
}

func meanOf(histogram string, seconds float64) string {
	return fmt.Sprintf("%s_seconds_sum %g\n%[1]s_seconds_count 100\n", histogram, 100*seconds)
}

func connector(name, extra string) string {
	return `vllm serve m --kv-transfer-config '{"kv_connector":"` + name + `","kv_connector_extra_config":{` + extra + `}}'` + "\n"
}

func waitingFor(reason string) []string {
	return []string{gauges(2, 30, 0.95)[0] + `vllm:num_requests_waiting_by_reason{reason="` + reason + `"} 30`}
}

func asksFor(resource string) map[engine.Option]worker.Setting {
	return map[engine.Option]worker.Setting{engine.RDMAResource: {Value: resource}}
}

const (
	errorPrefix  = "(EngineCore pid=77) ERROR 03-04 05:06:07 [core.py:1] "
	answered     = `INFO:     192.0.2.9:50000 - "POST /v1/completions HTTP/1.1" 200 OK` + "\n"
	segfault     = "Fatal Python error: Segmentation fault\n"
	disconnect   = "nixl._bindings.nixlRemoteDisconnectError: NIXL_ERR_REMOTE_DISCONNECT\n"
	expandable   = "PYTORCH_CUDA_ALLOC_CONF=max_split_size_mb:64,expandable_segments:True\n"
	reachable    = "export VLLM_NIXL_SIDE_CHANNEL_HOST=192.0.2.1\n"
	ttftSeries   = "vllm:time_to_first_token"
	sglangFirst  = "python -m sglang.launch_server --disaggregation-mode prefill --disaggregation-transfer-backend nixl"
	noBootstrap  = "Error fetching prefill server info from bootstrap: HTTPConnectionPool(host='192.0.2.1', port=8998): Max retries exceeded\n"
	childDied    = "Subprocess scheduler_0 (pid=7) crashed with exit code -9. Triggering SIGQUIT for cleanup...\n"
	senderFailed = "Prefill transfer failed for request rank=0 with exception NIXL KVSender Exception\n"
	notAdmitted  = "Request 7 timed out after 300.0s in KVPoll.Bootstrapping\n"
	prefillBatch = "Prefill batch, #new-seq: 2, token usage: 0.10, #running-req: 0, #queue-req: 0, #prealloc-req: 0, #inflight-req: 2, \n"
	cutTraceback = errorPrefix + "Traceback (most recent call last):\n" + errorPrefix + `  File "/site/nixl/_api.py", line 9, in run` + "\n"
	bigSegments  = `"ucx_backend_params":{"engine_config":"TCP_TX_SEG_SIZE=1m,TCP_RX_SEG_SIZE=1m"}`
)

var (
	capOf1s   = &diagnose.Workload{MaxTTFT: unit.Duration(time.Second)}
	oddError  = ucxLine("ERROR", "mm_ep failed to attach segment 0x77")
	localLane = lane("intra-node", "tcp/eth0")
)

var failurePairs = []rulePair{
	{"signal", finding.WorkerCrashed, failure, "fatal line", scene{log: fastReport + segfault}, scene{log: fastReport + "SIGTERM received. Draining\n" + segfault}},
	{"exception", finding.WorkerCrashed, failure, "decode",
		scene{log: fastReport + traceback("", "torch/a.py", "torch.OutOfMemoryError: CUDA out of memory")},
		scene{log: traceback("", "torch/a.py", "RuntimeError: no kernel") + fastReport}},
	{"a scrape is no work", finding.WorkerCrashed, failure, "decode",
		scene{log: traceback("", "vllm/core.py", "KeyError: 7") + `"GET /metrics HTTP/1.1" 200 OK`}, scene{log: fastReport + traceback("", "vllm/core.py", "KeyError: 7") + answered}},
	{"not a test's", finding.WorkerCrashed, failure, "decode",
		scene{log: fastReport + traceback("", "vllm/core.py", "AssertionError")}, scene{log: fastReport + traceback("", "unittest/case.py", "AssertionError")}},
	{"not a request's", finding.WorkerCrashed, failure, "decode",
		scene{log: fastReport + traceback("", "dynamo/vllm/main.py", "ValueError: a")}, scene{log: fastReport + traceback("", "dynamo/vllm/handlers.py", "ValueError: a")}},
	{"a child", finding.WorkerCrashed, failure, "decode", scene{log: childDied}, scene{log: fastReport + "SIGTERM received.\n" + childDied}},
	{"killed", finding.WorkerCrashed, failure, "decode", scene{log: "run.sh: line 2:  42 Killed                  vllm serve m"}, scene{log: fastReport + "0 Killed    2 left"}},
	{"by mpirun", finding.WorkerCrashed, failure, "decode",
		scene{log: "process rank 0 with PID 0 on node a exited on signal 9 (Killed)."}, scene{log: fastReport + "process rank 0 with PID 0 on node a exited on signal 15 (Terminated)."}},
	{"panic", finding.WorkerCrashed, failure, "decode", scene{log: fastReport + "thread 'a' panicked at a.rs:1:5:"}, scene{log: "thread 'a' panicked at a.rs:1:5:\n" + fastReport}},
	{"a thread", finding.WorkerCrashed, failure, "decode",
		scene{log: "Exception in thread A:\n" + traceback("", "a.py", "torch.OutOfMemoryError: CUDA")}, scene{log: fastReport + "Exception in thread A:\n" + traceback("", "a.py", "KeyError: 7")}},
	{"under a test", finding.WorkerCrashed, failure, "decode",
		scene{log: traceback("", "unittest/case.py", "Exception: Server process exited with code -9.")}, scene{log: fastReport + "Server process exited with code 0"}},
	{"Slurm", finding.OutOfMemory, failure, "killed", scene{log: "slurmstepd: error: Detected 1 oom_kill event in StepId=1.0."}, scene{log: fastReport + "no oom_kill event"}},
	{"Dynamo's form", finding.UnreadError, failure, "no rule",
		scene{log: "2026-03-04T05:06:07Z ERROR nixl_connector.pop: odd"}, scene{log: fastReport + "2026-03-04T05:06:07Z  INFO nixl_connector.pop: odd"}},
	{"a cut traceback", finding.UnreadError, failure, "no rule",
		scene{log: cutTraceback}, scene{log: errorPrefix + "NIXL transfer failure: handshake_failed\n" + cutTraceback}},
	{"prefill goes on", finding.TransfersFailing, failure, "fail",
		scene{prefillLog: strings.Repeat(senderFailed+prefillBatch, 300)}, scene{prefillLog: senderFailed + strings.Repeat(prefillBatch, 300)}},
	{"decode goes on", finding.TransfersFailing, failure, "fail", scene{log: sglangDecode(4, 0, 0.1) + senderFailed}, scene{log: senderFailed + sglangDecode(4, 0, 0.1)}},
	{"before the transfer", finding.KVTimeouts, warning, "no room", scene{prefillLog: notAdmitted}, scene{prefillLog: notAdmitted + strings.Repeat(prefillBatch, 300)}},
	{"TensorRT-LLM", finding.KVTimeouts, warning, "time out",
		scene{prefillLog: "Timed out waiting for context KV cache transfer after 1000 milliseconds."}, scene{prefillLog: fastReport + "Timed out waiting for a lock"}},
	{"Mooncake at work", finding.BackendNotUCX, warning, "Mooncake", scene{log: sglangServe}, scene{log: sglangServe + "\n" + sglangDecode(4, 0, 0.1)}},
	{"progress thread", finding.WorkerCrashed, failure, "known fault in NIXL",
		scene{prefillLog: segfault + `File "<unknown>", line 0, in uct_cuda_base_iface_event_fd_arm`}, scene{prefillLog: "uct_cuda_base_iface_event_fd_arm\n" + fastReport}},
	{"UCX", finding.UnreadError, failure, "no rule", scene{log: oddError}, scene{log: strings.Replace(oddError, "ERROR", "DIAG ", 1) + fastReport}},
	{"among transfers", finding.UnreadError, warning, "no rule", scene{log: glog("E", "ucx_backend.cpp", "odd") + fastReport}, scene{log: glog("W", "ucx_backend.cpp", "odd") + fastReport}},
	{"Mooncake", finding.UnreadError, failure, "no rule", scene{log: glog("E", "rdma_endpoint.cpp", "odd")}, scene{log: glog("E", "TCPStore.cpp", "odd") + fastReport}},
	{"SGLang", finding.UnreadError, failure, "no rule",
		scene{log: "Decode handshake failed for request rank=0 with exception odd"}, scene{log: "Decode handshake failed for request rank=0 with exception Aborted by AbortReq.\n" + fastReport}},

	{"by log", finding.NoKVTransfer, failure, "recomputes", scene{log: externalHits(0) + externalHits(0)}, scene{log: externalHits(0) + externalHits(80)}},
	{"only on decode", finding.NoKVTransfer, warning, "recomputes", scene{log: externalHits(0)}, scene{prefillLog: externalHits(0)}},
	{"LMCache", finding.NoKVTransfer, failure, "PYTHONHASHSEED", scene{log: lmcacheHits(0)}, scene{log: lmcacheHits(0) + lmcacheHits(4096)}},
	{"by metrics", finding.NoKVTransfer, failure, "200 requests",
		scene{decodeMetrics: []string{transferTotals(0, 0, 0) + `vllm:request_success_total{engine="0"} 200`}},
		scene{decodeMetrics: []string{transferTotals(0, 0, 0) + `vllm:request_success_total{engine="0"} 2`}}},
	{"pushed", finding.NoKVTransfer, failure, "200 requests",
		scene{decodeMetrics: []string{`vllm:prompt_tokens_by_source_total{source="external_kv_transfer"} 0` + "\nvllm:request_success_total 200"}},
		scene{decodeMetrics: []string{`vllm:prompt_tokens_by_source_total{source="external_kv_transfer"} 9` + "\nvllm:request_success_total 200\nvllm:nixl_xfer_time_seconds_count 0"}}},
	{"killed", finding.PeerLost, failure, "died or restarted", scene{log: disconnect}, scene{log: disconnect + fastReport}},
	{"restarted", finding.PeerLost, failure, "has restarted",
		scene{log: segfault + `  File "nixl/_api.py", line 5 in add_remote_agent`}, scene{log: segfault + `  File "torch/a.py", line 5 in forward`}},
	{"ports differ", finding.BootstrapUnreachable, failure, "dials port 8998, and prefill listens on 9100",
		scene{prefillEnv: sglangFirst + " --disaggregation-bootstrap-port 9100", log: noBootstrap}, scene{log: noBootstrap + sglangDecode(4, 0, 0.1)}},
	{"its own", finding.BootstrapUnreachable, failure, "its own bootstrap server",
		scene{prefillLog: "Prefill instance failed to register to bootstrap server: refused"}, scene{prefillLog: "Prefill register attempt 1/5 failed: refused\n" + fastReport}},
	{"Mooncake", finding.RDMAUnreachable, failure, "no answer",
		scene{log: glog("E", "worker_pool.cpp", "Process failed for slice (local_nic: mlx5_1): transport retry counter exceeded")},
		scene{log: glog("E", "worker_pool.cpp", "Process failed for slice (local_nic: mlx5_1): local protection error")}},
	{"locked memory", finding.RegistrationFailed, failure, "ulimit -l",
		scene{log: ucxLine("ERROR", "ibv_create_cq(cqe=256) failed: Cannot allocate memory")}, scene{log: ucxLine("DEBUG", "ibv_create_cq(cqe=256) failed: Cannot allocate memory") + fastReport}},
	{"LMCache's buffer", finding.TransfersFailing, failure, "buffer",
		scene{log: "Failed to allocate memory object, retrying..."}, scene{log: "Failed to allocate memory object, retrying...\n" + lmcacheHits(4096)}},
	{"block sizes", finding.EngineMismatch, failure, "differently", scene{log: "Local block size 16 is not divisible by remote block size 48"}, scene{log: "Local block size 16\n" + fastReport}},
	{"an excerpt", finding.WorkerCrashed, failure, "exception",
		scene{log: `  File "/site/a.py", line 1, in run` + "\nKeyError: 7"}, scene{log: fastReport + `  File "/site/a.py", line 1, in run` + "\n    warn()"}},
	{"Mooncake", finding.RegistrationFailed, failure, "could not register",
		scene{env: expandable, log: glog("E", "rdma_context.cpp", "Failed to register memory 0x7: Bad address")}, scene{env: expandable, log: ucxLine("DIAG", "failed to register address 0x7") + fastReport}},
	{"gga", finding.RegistrationFailed, failure, "^gga",
		scene{log: ucxLine("ERROR", "mlx5_1: ibv_modify_qp(UMR QP 0x1) failed to modify to RTR: No such device")}, scene{log: ucxLine("ERROR", "ibv_modify_qp(RC QP 0x1) failed")}},
	{"TensorRT-LLM", finding.RegistrationFailed, warning, "transfer buffer",
		scene{log: "bufferCoverTargetNum:0 < targetNum:2, may use dynamic buffer."}, scene{log: "bufferCoverTargetNum:2\n" + fastReport}},
	{"too old", finding.UCXVersion, failure, "UCX 1.15.0",
		scene{log: ucxLine("WARN", "UCP API version is incompatible: required >= 1.20, actual 1.15.0") + "NIXL_ERR_BACKEND"},
		scene{log: ucxLine("WARN", "UCP API version is incompatible: required >= 1.20, actual 1.19.0") + fastReport}},
	{"page size by log", finding.EngineMismatch, failure, "--page-size",
		scene{log: "RuntimeError: Page size mismatch: 16 and 1. Both servers must use the same --page-size value."}, scene{log: "Page size mismatch in a cache\n" + fastReport}},
	{"default page size", finding.EngineMismatch, warning, "1 and 64",
		scene{prefillEnv: sglangFirst, decodeEnv: sglangNIXL + " --page-size 64"}, scene{prefillEnv: sglangFirst + " $MORE", decodeEnv: sglangNIXL + " --page-size 64"}},
	{"default KV dtype", finding.EngineMismatch, warning, "auto and fp8_e5m2",
		scene{prefillEnv: sglangFirst, decodeEnv: sglangNIXL + " --kv-cache-dtype fp8_e5m2"}, scene{prefillEnv: sglangFirst, decodeEnv: sglangNIXL + " --kv-cache-dtype bfloat16"}},

	{"ports", finding.MooncakeTCP, failure, "MC_TCP_ENABLE_CONNECTION_POOL=1",
		scene{log: glog("E", "tcp_transport.cpp", "TcpTransport::getConnection failed. Error: Cannot assign requested address")}, scene{log: "OSError: Cannot assign requested address\n" + fastReport}},
	{"lanes", finding.MooncakeTCP, failure, "MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER", scene{log: "TCP lane failure totals: queue_full=9"}, scene{log: "TCP lane failure totals: queue_full=0\n" + fastReport}},
	{"GPU memory", finding.MooncakeTCP, failure, "GPU memory",
		scene{log: "ClientSession::writeBody failed. Error: Bad address"}, scene{log: glog("E", "tcp_transport.cpp", "ClientSession::writeBody failed. Error: Broken pipe")}},
	{"loopback", finding.MooncakeTCP, warning, "loopback",
		scene{log: "Transfer Engine RPC using P2P handshake, listening on 127.0.1.1:15001\ntimed out after 300.0s in KVPoll.WaitingForInput"},
		scene{log: "Transfer Engine RPC using P2P handshake, listening on 127.0.1.1:15001"}},
	{"Mooncake's start", finding.BackendNotUCX, warning, "Mooncake", scene{log: "TcpTransport: listen on port 15001"}, scene{log: "Topology discovery complete. Found 4 HCAs."}},
	{"arguments as a dict", finding.BackendNotUCX, warning, "Mooncake",
		scene{log: "server_args={'disaggregation_mode': 'decode', 'disaggregation_transfer_backend': 'mooncake'}"},
		scene{log: "server_args={'disaggregation_mode': 'decode', 'disaggregation_transfer_backend': 'nixl'}"}},

	{"EFA by log", finding.RDMAUnavailable, warning, "EFA",
		scene{log: "4 Amazon EFA(s) were detected, but the UCX backend was configured.\n" + slowReport},
		scene{log: "4 Amazon EFA(s) were detected, but the UCX backend was configured.\n" + report(5, 800, 20, 1, 36)}},
	{"by resource", finding.RDMAUnavailable, warning, "as slow as over TCP", scene{env: defaults, options: asksFor("rdma/ib"), log: slowReport}, scene{env: defaults, options: asksFor("rdma/ib")}},
	{"asks for RDMA", finding.SmallSegments, warning, "8 KiB", scene{env: defaults}, scene{env: defaults, options: asksFor("vpc.amazonaws.com/efa")}},
	{"not to itself", finding.SameNodeTCP, warning, "share a host",
		scene{log: strings.Replace(lane("self", "tcp/eth0"), "cfg#1", "cfg#0", 1) + localLane + slowReport}, scene{log: lane("self", "tcp/eth0") + localLane + slowReport}},
	{"no signal line", finding.SegmentMismatch, failure, "RX segment",
		scene{log: ucxLine("ERROR", "recv(9) failed: Input/output error")}, scene{log: ucxLine("ERROR", "recv(9) failed: Input/output error") + fastReport}},
	{"engine_config", finding.SegmentMismatch, failure, "crashes decode",
		scene{prefillEnv: reachable + connector("NixlConnector", bigSegments), decodeEnv: defaults},
		scene{prefillEnv: "export UCX_TCP_TX_SEG_SIZE=64k\n" + connector("NixlConnector", bigSegments), decodeEnv: defaults}},
	{"engine_config", finding.SmallSegments, warning, "8 KiB", scene{env: reachable + connector("NixlConnector", "")}, scene{env: reachable + connector("NixlConnector", bigSegments)}},
	{"parameter by log", finding.InvalidValue, failure, "num_threads",
		scene{log: glog("E", "backend_plugin.h", "Failed to create engine: bad integer converting backend parameter num_threads")}, scene{log: glog("E", "backend_plugin.h", "Failed to create engine: odd")}},
	{"parameter", finding.InvalidValue, failure, "split_batch_size",
		scene{env: connector("NixlConnector", `"ucx_backend_params":{"split_batch_size":"1k"}`)}, scene{env: connector("NixlConnector", `"ucx_backend_params":{"split_batch_size":"1024"}`)}},
	{"telemetry by log", finding.InvalidValue, failure, "unset NIXL_TELEMETRY_ENABLE",
		scene{log: "nixlNoTelemetryError: NIXL_ERR_NO_TELEMETRY"}, scene{log: "NIXL telemetry is disabled; ignoring telemetry requested\n" + fastReport}},
	{"telemetry", finding.InvalidValue, warning, "telemetry",
		scene{env: "export NIXL_TELEMETRY_ENABLE=n\n" + connector("NixlConnector", "")}, scene{decodeEnv: "export NIXL_TELEMETRY_ENABLE=n\n" + sglangNIXL}},
	{"for its threads", finding.PortsBlocked, warning, "9 ports",
		scene{env: "export UCX_TCP_PORT_RANGE=40000-40007\n" + connector("NixlConnector", `"num_threads":8`)}, scene{env: "export UCX_TCP_PORT_RANGE=40000-40001\n" + connector("NixlConnector", `"num_threads":1`)}},
	{"spinning", finding.PortsBlocked, failure, "free port", scene{process: running(func(p *snapshot, _ *socket) { p.Sockets, p.OutOfPorts = nil, true })}, scene{process: soundWorker}},

	{"LMCache", finding.SideChannelHost, warning, "unset", scene{env: "#!/bin/sh\n" + connector("NixlConnector", "")}, scene{env: "#!/bin/sh\n" + connector("LMCacheConnectorV1", "")}},
	{"P2pNccl", finding.SideChannelHost, failure, "localhost",
		scene{env: "#!/bin/sh\n" + connector("NixlConnector", ""), log: "zmq.error.Again"}, scene{env: "#!/bin/sh\n" + connector("P2pNcclConnector", ""), log: "zmq.error.Again"}},
	{"AIBrix", finding.SideChannelHost, warning, "local", scene{env: "VLLM_NIXL_SIDE_CHANNEL_HOST=0.0.0.0"},
		scene{env: "VLLM_NIXL_SIDE_CHANNEL_HOST=0.0.0.0", options: map[engine.Option]worker.Setting{engine.ObjectKind: {Value: "StormService"}}}},

	{"deferred", finding.TransfersQueue, warning, "30 of 32", scene{decodeMetrics: waitingFor("deferred")}, scene{decodeMetrics: waitingFor("capacity")}},
	{"deferred", finding.DecodeBound, warning, "95% full", scene{decodeMetrics: waitingFor("capacity")}, scene{decodeMetrics: waitingFor("deferred")}},
	{"at TP 8", finding.SlowTransfers, warning, "2.35 Gbit/s",
		scene{env: tunedEnv + "vllm serve m -tp 8", log: report(40, 70, 2000, 1, 56)}, scene{env: tunedEnv + "vllm serve m -tp 8", log: report(40, 560, 2000, 1, 56)}},
	{"on decode", finding.TTFTOverCap, warning, "9000 ms against a cap of 1000 ms. That is 750 ms in the transfer, 8250 ms not accounted for",
		scene{decodeMetrics: []string{meanOf(ttftSeries, 9) + transferTotals(100, 75, 1e11)}, workload: capOf1s}, scene{decodeMetrics: []string{meanOf(ttftSeries, 0.9)}, workload: capOf1s}},
	{"both roles add up", finding.TTFTOverCap, warning, "1200 ms against a cap of 1000 ms. That is 200 ms in prefill's queue, 500 ms in prefill, 100 ms in the transfer, 300 ms more in decode's queue, 100 ms not accounted for",
		scene{
			prefillMetrics: []string{meanOf(ttftSeries, 0.7) + meanOf("vllm:request_queue_time", 0.2) + meanOf("vllm:request_prefill_time", 0.5)},
			decodeMetrics:  []string{meanOf(ttftSeries, 0.5) + meanOf("vllm:request_queue_time", 0.4) + transferTotals(100, 10, 2e10)}, workload: capOf1s,
		},
		scene{prefillMetrics: []string{meanOf("sglang:time_to_first_token", 0.7)}, decodeMetrics: []string{meanOf("sglang:time_to_first_token", 0.8)}, workload: capOf1s}},
}

func TestTheEarlierQuestionLeads(t *testing.T) {
	for name, c := range map[string]struct {
		scene
		leads   finding.ID
		verdict string
	}{
		"a crash, over slow transfers":  {scene{env: defaults, log: slowReport + segfault}, finding.WorkerCrashed, "A decode worker crashed"},
		"an error, over slow transfers": {scene{env: defaults, log: oddError + slowReport}, finding.UnreadError, "also found: small-segments"},
		"an error, over a slow link":    {scene{log: oddError + fastReport, link: 12, workload: &diagnose.Workload{Bytes: 1e10, MaxTTFT: capOf1s.MaxTTFT}}, finding.UnreadError, "link-too-slow"},
		"no transfer, over segments":    {scene{env: defaults, decodeMetrics: []string{"vllm:nixl_xfer_time_seconds_count 0\n" + meanOf(ttftSeries, 1)}}, finding.NoKVTransfer, "again."},
		"a crash, over a doubt":         {scene{env: "VLLM_NIXL_SIDE_CHANNEL_HOST=localhost", log: segfault}, finding.WorkerCrashed, "side-channel-host"},
		"the peer's crash":              {scene{prefillLog: segfault, log: disconnect}, finding.WorkerCrashed, "A prefill worker crashed."},
		"the peer's loss":               {scene{log: traceback("", "nixl/_api.py", disconnect)}, finding.PeerLost, "its peer."},
		"EFA":                           {scene{env: defaults, options: asksFor("vpc.amazonaws.com/efa"), log: slowReport}, finding.RDMAUnavailable, "LIBFABRIC"},
		"expandable segments":           {scene{env: expandable, log: localLane + slowReport}, finding.SameNodeTCP, "expandable_segments"},
		"PID namespaces":                {scene{env: defaults, log: "cuIpcOpenMemHandle() failed: invalid device context\n" + localLane}, finding.SameNodeTCP, "PID namespaces"},
		"TTFT, mostly elsewhere":        {scene{env: defaults, decodeMetrics: []string{meanOf(ttftSeries, 9) + transferTotals(100, 75, 2e10)}, workload: capOf1s}, finding.TTFTOverCap, "smaller part"},
		"TTFT, mostly the transfer":     {scene{env: defaults, decodeMetrics: []string{meanOf(ttftSeries, 4) + transferTotals(100, 350, 1e11)}, workload: capOf1s}, finding.SmallSegments, "TX_SEG_SIZE."},
	} {
		d := c.judge(t)
		require.NotEmpty(t, d.Findings, name)
		assert.Equal(t, c.leads, d.Findings[0].ID, name)
		assert.Contains(t, d.Verdict, c.verdict, name)
	}
}

func TestWorkersWithoutCUDAAreNotToldToUseIt(t *testing.T) {
	env := reachable + "export UCX_TLS=tcp\n" + strings.Replace(vllmServe, "%", "cpu", 1)
	inHost := scene{env: env}.facts(t)
	inHost.HostMemory = true
	on := func(hardware string) *diagnose.Facts {
		return scene{env: env, options: map[engine.Option]worker.Setting{engine.Accelerator: {Value: hardware}}}.facts(t)
	}
	for _, facts := range []*diagnose.Facts{inHost, on("cpu"), on("intel-gaudi")} {
		d := diagnose.Judge(facts)
		assert.Equal(t, []finding.ID{finding.SmallSegments}, faults(d))
		assert.NotRegexp(t, "cuda|GPU", fmt.Sprint(d.Findings))
	}
	assert.Contains(t, fmt.Sprint(diagnose.Judge(on("nvidia")).Findings), "cuda")
}

func TestAPublishedGainGivesWayToAMeasuredOne(t *testing.T) {
	for _, env := range []ucxenv.Pair{{}, ucxenv.Both(ucxenv.SegmentsOf(unit.MiB))} {
		for _, s := range []scene{{env: defaults}, {log: slowReport}} {
			s.tuned = &diagnose.Tuned{Source: "kv.json", Env: env, Default: 2.9, Rate: 3}
			d := s.judge(t)
			assert.Equal(t, note, find(d.Findings, finding.SmallSegments).Severity)
			assert.NotContains(t, fmt.Sprint(d.Findings), "2 to 5 times")
		}
	}
}

func TestMooncakesFaultsGetNoUCXAdvice(t *testing.T) {
	for _, pair := range failurePairs {
		if pair.id == finding.MooncakeTCP {
			pair.fires.env = "#!/bin/sh\n" + sglangServe
			d := pair.fires.judge(t)
			assert.Contains(t, d.Findings[0].Fix, "--disaggregation-transfer-backend nixl", pair.name)
			assert.NotContains(t, fmt.Sprint(d), "export UCX_", pair.name)
		}
	}
}

// harmless is what healthy workers log.
var harmless = []string{
	answered, fastReport, externalHits(97),
	traceback("", "starlette/requests.py", "starlette.requests.ClientDisconnect"),
	traceback("", "asyncio/tasks.py", "asyncio.exceptions.CancelledError"),
	traceback(errorPrefix, "vllm/entrypoints/openai/serving_chat.py", "ValueError: the prompt is too long"),
	traceback("WARNING 03-04 05:06:07 [a.py:1] ", "mooncake/engine.py", "ImportError: libibverbs.so.1"),
	traceback("", "deep_ep/a.py", "ModuleNotFoundError: No module named 'deep_ep'") + "INFO loading weights\n",
	traceback("", "torch/_inductor/a.py", "RuntimeError: no such kernel") + answered,
	traceback("", "a/b.py", "a.b.Unnamed") + answered,
	traceback("", "jinja2/a.py", "TemplateError: roles") + "\nThe above exception was the direct cause of the following exception:\n\n" +
		traceback("", "nixl-env/site-packages/fastapi/a.py", "ValueError: roles"),
	"Exception ignored in: <function A.__del__>\n" + traceback("", "nixl-env/site-packages/zmq/a.py", "AttributeError: closed"),
	"Exception in thread Thread-2:\n" + traceback("", "usage/usage_lib.py", "OSError: read-only file system"),
	"Received request r: prompt: 'why Segmentation fault, NIXL_ERR_BACKEND, Traceback (most recent call last): UCX  ERROR?'\n",
	`body={"messages": [{"role": "user", "content": "Fatal Python error: Aborted"}]}` + "\n",
	"Prefill transfer failed for request rank=0 with exception KVTransferError: Aborted by AbortReq.\n",
	glog("E", "nixl_plugin_manager.cpp", "Failed to load plugin from /p/libplugin_GDS.so: libcufile.so.0"),
	glog("W", "rdma_context.cpp", "no GID"), ucxLine("DIAG", "rdma_create_event_channel failed: No such device"),
	ucxLine("WARN", "object 0x7 was not returned to mpool ucp_requests"),
}

var shutdown = "INFO:     Shutting down\n" + externalHits(97) + traceback(errorPrefix, "vllm/v1/engine/async_llm.py", "vllm.v1.engine.exceptions.EngineDeadError: see above") +
	oddError + disconnect + "terminate called without an active exception\n"

func TestHarmlessLinesNeitherRaiseNorHideAFault(t *testing.T) {
	fatal := []string{
		segfault, errorPrefix + "EngineCore encountered a fatal error.\n", glog("F", "ucx_utils.cpp", "Check failed"), oddError,
		"Scheduler hit an exception: " + traceback("", "sglang/scheduler.py", "KeyError: 7"), traceback(errorPrefix, "kv_transfer/a.py", "KeyError: 7"),
	}
	rapid.Check(t, func(r *rapid.T) {
		noise := func(label string) string {
			return strings.Join(rapid.SliceOfN(rapid.SampledFrom(harmless), 0, 6).Draw(r, label), "")
		}
		before, after := fastReport+noise("before"), noise("after")+rapid.SampledFrom([]string{"", shutdown}).Draw(r, "end")
		assert.Empty(r, faults(scene{env: tunedEnv, log: before + after}.judge(t)))

		found := faults(scene{env: defaults, log: before + rapid.SampledFrom(fatal).Draw(r, "fault") + after}.judge(t))
		require.NotEmpty(r, found)
		assert.Contains(r, []finding.ID{finding.WorkerCrashed, finding.UnreadError}, found[0])
	})
}
