package engine

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
)

// SGLang has its nixl backend: prefill writes each chunk as it is computed.
const SGLang Name = "sglang"

// SGLangBackendParams is the variable in which SGLang takes NIXL's backend parameters, as JSON.
const SGLangBackendParams = "SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS"

var sglang = Engine{
	Name: SGLang, Title: "SGLang", Server: SGLang,
	launchers:     `sglang\.launch_server|sglang\s+serve|dynamo\.sglang`,
	images:        `sglang`,
	releaseImages: `lmsysorg[/+]sglang`,
	Variables:     "SGLANG_DISAGG",
	flags: map[string]Option{
		"disaggregation_transfer_backend": TransferBackend, "disaggregation_ib_device": IBDevice, "page_size": PageSize,
		"chunked_prefill_size": ChunkSize, "enable_dp_attention": DPAttention, "disaggregation_decode_enable_radix_cache": DecodeCache,
		"disaggregation_bootstrap_port": BootstrapPort,
	},
	Defaults: map[Option]string{PageSize: "1", KVDType: "auto", BootstrapPort: "8998"},
	backend:  sglangBackend,
	ToNIXL:   "give both roles --disaggregation-transfer-backend nixl",
	Transfer: Transfer{
		Initiator: unit.Prefill, Threads: 8, StrictSync: true, ByToken: true, DataParallel: WithinTP,
		BlockSize: 1, BlockSizeFlag: "--page-size", ChunkSize: 8192, // on a GPU of 80 GB
		layouts: []layoutFrom{{release{}, Separate}},
		setting: sglangSetting,
	},
	RoleLabel: "engine_type",
	Port:      30000,
	Metrics: map[string]Series{
		"sglang_num_running_reqs":                {Running, 1},
		"sglang_num_queue_reqs":                  {Waiting, 1},
		"sglang_num_decode_prealloc_queue_reqs":  {Preallocating, 1},
		"sglang_num_decode_transfer_queue_reqs":  {Transferring, 1},
		"sglang_num_prefill_inflight_queue_reqs": {Transferring, 1},
		"sglang_num_retracted_reqs":              {Retracted, 1},
		"sglang_token_usage":                     {KVUsage, 1},
		"sglang_kv_transfer_latency_ms":          {LastSeconds, 1e-3},
		"sglang_kv_transfer_total_mb":            {LastBytes, float64(unit.MiB)},
		"sglang_kv_transfer_latency_ms_sum":      {TransferSeconds, 1e-3},
		"sglang_kv_transfer_latency_ms_count":    {TransferCount, 1},
		"sglang_kv_transfer_total_mb_sum":        {TransferBytes, float64(unit.MiB)},
		"sglang_num_transfer_failed_reqs_total":  {Failures, 1},
		"sglang_num_bootstrap_failed_reqs_total": {Failures, 1},
		"sglang_num_requests_total":              {Requests, 1},
		"sglang_prompt_tokens_total":             {PromptTokens, 1},
		"sglang_queue_time_seconds_sum":          {QueueSeconds, 1},
		"sglang_queue_time_seconds_count":        {QueueCount, 1},

		"sglang_time_to_first_token_seconds_sum":   {TTFTSeconds, 1},
		"sglang_time_to_first_token_seconds_count": {TTFTCount, 1},
	},
	Messages: []Message{
		NewMessage(LayoutMismatch, "does NOT support PD different TP sizes", `(?:PD Disaggregation )?does NOT support PD different TP sizes.*`),
		// A request that its client gave up is no failure of the transfer, and a timeout has a kind of its own.
		NewMessage(TransferFailed, " transfer failed for request", `(?:Prefill|Decode) transfer failed for request.*(?:be dead|not alive|NIXL|KV(?:Sender|Receiver) Exception|Failed to send|NOT support).*`),
		NewMessage(PeerLost, " connection with prefill instance", `Lo(?:st|sing) connection with prefill instance`),
		NewMessage(TransferFailed, "NIXL transport error for room", ""),
		NewMessage(TransferFailed, "NIXL transfer encountered ERR", ""),
		NewMessage(TransferFailed, "NIXL KVReceiver Exception", ""),
		NewMessage(TransferFailed, "NIXL KVSender Exception", ""),
		NewMessage(WaitTimedOut, "in KVPoll.", `timed out after [\d.]+s in KVPoll\.(\w+)`),
		NewMessage(WaitTimedOut, " waiting_timeout", `Request \d+ waiting_timeout`),
		NewMessage(UCXBackend, "initialized with backend: UCX", ""),
		NewMessage(OtherBackend, "initialized with backend: ", `NIXL KVManager initialized with backend: (LIBFABRIC|UCCL\w*|Mooncake|GPUNETIO)`),
		NewMessage(UsesMooncake, "remote mooncake session", ""),
		NewMessage(UsesMooncake, "Failed to get kvcache from prefill instance", ""),
		NewMessage(Preemption, "KV cache pool is full. Retract", ""),
		NewMessage(OptionMismatch, "Both servers must use the same", `(?:Page size|KV cache dtype) mismatch: .*Both servers must use the same (--[\w-]+)`),
		NewMessage(BootstrapFailed, "info from bootstrap", `(?:Error fetching|Could not fetch) prefill [\w ]*info from bootstrap(?:(?:.*?host='|_addr: )([^'\s]+)(?:', port=|:)(\d+)\)?)?`),
		NewMessage(BootstrapFailed, "Could not fetch bootstrap info", ""),
		NewMessage(BootstrapLate, "failed to register to bootstrap server", `failed to register to bootstrap server`),
		NewMessage(BootstrapLate, "Prefill server not fully registered", ""),
		NewMessage(Shutdown, "Gracefully exiting", ""),
		NewMessage(UnreadError, " failed for request", `(?:Prefill|Decode) (?:transfer|bootstrap|handshake) failed for request.*`),
		NewMessage(UnreadError, "Transfer thread failed", ""),
		NewMessage(Harmless, "Aborted by ", ""),
		NewMessage(Crash, " hit an exception", `(?:Scheduler|TpModelWorkerClient|DataParallelController|DetokenizerManager) hit an exception`),
		NewMessage(Crash, "Received sigquit from a child process", ""),
		NewMessage(Crash, " crashed with exit code", `Subprocess \S+ \(pid=\d+\) crashed with exit code -?\d+`),
		NewMessage(Crash, "It usually means one child failed", `SIGQUIT received.*one child failed`),
		NewMessage(Crash, " scheduler is dead", `Rank \d+ scheduler is dead`),
		// What its test harness says of a server that it launched.
		NewMessage(Crash, "Server process exited with code", `Server process exited with code -?[1-9]\d*`),
		NewMessage(Crash, "Server failed to start within", `Server failed to start within the timeout`),
		NewMessage(Crash, "atchdog timeout", `(?:Scheduler w|W)atchdog timeout.*`),
	},
}

// sglangSetting has only strings, since SGLang refuses other values.
func sglangSetting(threads, split int) Setting {
	value := fmt.Sprintf(`{"num_threads":"%d"}`, threads)
	if split != SplitBatchSize {
		value = fmt.Sprintf(`{"num_threads":"%d","split_batch_size":"%d"}`, threads, split)
	}
	return Setting{Variable: SGLangBackendParams, Value: value, from: release{0, 5, 12}}
}

func sglangBackend(s Setup) Choice {
	switch backend := s.Option(TransferBackend); {
	case s.Option(Mode) == "null": // it logs its default backend even when it does not disaggregate
		return Choice{}
	case backend == "nixl":
		return withPlugins(Choice{Backend: NIXL, Option: TransferBackend}, pluginIn(s, "SGLANG_DISAGGREGATION_NIXL_BACKEND"))
	case strings.HasPrefix(backend, "mooncake"), s.Option(Mode) != "" && s.Lacks(TransferBackend):
		return Choice{Backend: Mooncake, Option: TransferBackend}
	default:
		return Choice{Backend: Backend(backend), Option: TransferBackend}
	}
}
