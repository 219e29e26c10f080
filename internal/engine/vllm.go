package engine

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
)

// vLLM, by its connector.
const (
	VLLM     Name = "vllm"      // NixlConnector: decode reads once prefill has ended
	VLLMPush Name = "vllm-push" // NixlPushConnector: prefill writes once it has ended
)

// The variables that tell a peer where NixlConnector's handshake is.
const (
	SideChannelHost = "VLLM_NIXL_SIDE_CHANNEL_HOST"
	SideChannelPort = "VLLM_NIXL_SIDE_CHANNEL_PORT"
)

// VLLMExtraConfig is the key of --kv-transfer-config under which vLLM takes NIXL's settings.
const VLLMExtraConfig = "kv_connector_extra_config"

var vllm = Engine{
	Name: VLLM, Title: "vLLM", Server: VLLM,
	launchers:     `vllm\s+serve|vllm\.entrypoints[\w.]*|dynamo\.vllm`,
	images:        `vllm`,
	releaseImages: `vllm[/+]vllm-openai[\w-]*`,
	Variables:     "VLLM_NIXL_",
	flags: map[string]Option{
		"kv_transfer_config": ConnectorConfig, "kv_connector": Connector, "connector": Connector, "kv_role": KVRole,
		"kv_buffer_device": BufferDevice, "backends": Plugins, "block_size": BlockSize,
		// It spreads one model's experts over the data-parallel ranks, which then are one worker.
		"enable_expert_parallel": DPAttention, "ep": DPAttention,
	},
	Defaults:  map[Option]string{KVDType: "auto"},
	RoleWords: map[string]unit.Role{"kv_producer": unit.Prefill, "kv_consumer": unit.Decode},
	backend:   vllmBackend,
	ToNIXL:    `set "kv_connector":"NixlConnector" in --kv-transfer-config on both roles, with a router that supports it`,
	Transfer:  vllmTransfer(unit.Decode),
	Port:      8000,
	Metrics: map[string]Series{
		"vllm_num_requests_running":               {Running, 1},
		"vllm_num_requests_waiting":               {Waiting, 1},
		"vllm_kv_cache_usage_perc":                {KVUsage, 1},
		"vllm_gpu_cache_usage_perc":               {KVUsage, 1},
		"vllm_num_preemptions_total":              {Preemptions, 1},
		"vllm_nixl_xfer_time_seconds_sum":         {TransferSeconds, 1},
		"vllm_nixl_xfer_time_seconds_count":       {TransferCount, 1},
		"vllm_nixl_bytes_transferred_sum":         {TransferBytes, 1},
		"vllm_nixl_post_time_seconds_sum":         {PostSeconds, 1},
		"vllm_nixl_num_descriptors_sum":           {Descriptors, 1},
		"vllm_nixl_num_failed_transfers_total":    {Failures, 1},
		"vllm_nixl_num_failed_transfers":          {Failures, 1},
		"vllm_nixl_num_kv_expired_reqs_total":     {Expiries, 1},
		"vllm_nixl_num_kv_expired_reqs":           {Expiries, 1},
		"vllm_request_success_total":              {Requests, 1},
		"vllm_prompt_tokens_total":                {PromptTokens, 1},
		"vllm_generation_tokens_total":            {GeneratedTokens, 1},
		"vllm_request_queue_time_seconds_sum":     {QueueSeconds, 1},
		"vllm_request_queue_time_seconds_count":   {QueueCount, 1},
		"vllm_request_prefill_time_seconds_sum":   {PrefillSeconds, 1},
		"vllm_request_prefill_time_seconds_count": {PrefillCount, 1},
		"vllm_time_to_first_token_seconds_sum":    {TTFTSeconds, 1},
		"vllm_time_to_first_token_seconds_count":  {TTFTCount, 1},
		"vllm_external_prefix_cache_hits_total":   {ExternalHits, 1},

		"vllm_num_requests_waiting_by_reason/deferred":            {Deferred, 1},
		"vllm_prompt_tokens_by_source_total/external_kv_transfer": {ReceivedTokens, 1},
	},
	Messages: []Message{
		NewMessage(EngineIDMismatch, "Remote NIXL agent engine ID mismatch", ""),
		NewMessage(LocalRemoteHost, "remote_host", `remote_host['"]?[:=] ?['"]?(?:localhost|127\.0\.0\.1|0\.0\.0\.0)\b['"]?`),
		NewMessage(SideChannelQuiet, "zmq.error.Again", ""),
		NewMessage(SideChannelQuiet, "zmq.Again", ""),
		NewMessage(SideChannelBind, "ZMQError: ", `ZMQError: (Address already in use|Cannot assign requested address|No such device)(?: \(addr='tcp[^)]*\))?`),
		// The message goes on to say how to switch the check off, which is no cure and is not quoted.
		NewMessage(HashMismatch, "NIXL compatibility hash mismatch", `NIXL compatibility hash mismatch`),
		NewMessage(LayoutMismatch, "Not pairing remote", ""),
		NewMessage(LayoutMismatch, "is not divisible by remote block size", `Local block size \d+ is not divisible by remote block size \d+`),
		NewMessage(UnequalTP, "TransferTopology(", `local_tp=(\d+), remote_tp=(\d+)`),
		NewMessage(TransferFailed, "NIXL transfer failure: ", `NIXL transfer failure: \w+`),
		NewMessage(TransferFailed, "Handshake failed for request", `Handshake failed for request`),
		NewMessage(TransferFailed, "due to KV load failure", `(?:Failing \d+ request\(s\) )?due to KV load failure`),
		NewMessage(TransferFailed, "pulling kv_caches for", `pulling kv_caches for .* failed.*`),
		NewMessage(BackendFailed, "RuntimeError: NIXL is not available", ""),
		NewMessage(LeaseExpired, "Releasing expired KV blocks", ""),
		NewMessage(LeaseExpired, "Potentially invalid KV blocks", ""),
		NewMessage(UsesMooncake, "mooncake_connector.py", `mooncake_connector\.py`),
		NewMessage(Preemption, "because there is not enough KV cache space", `is preempted by \S+ mode because there is not enough KV cache space`),
		NewMessage(NothingReceived, "External prefix cache hit rate: 0.0%", `Avg prompt throughput: [1-9].*External prefix cache hit rate: 0\.0%`),
		NewMessage(NothingReceived, "Got invalid KVTransferParams", `Got invalid KVTransferParams`),
		NewMessage(NothingReceived, "but no KVConnector found", `Got kv_transfer_params, but no KVConnector found`),
		NewMessage(KVReceived, "External prefix cache hit rate: ", `External prefix cache hit rate: (?:[1-9]|0\.[1-9])[\d.]*%`),
		NewMessage(Crash, "EngineCore failed to start", ""),
		NewMessage(Crash, "EngineCore encountered a fatal error", ""),
		NewMessage(Crash, "Engine core initialization failed", `Engine core initialization failed`),
		NewMessage(Crash, "WorkerProc failed to start", ""),
		NewMessage(Crash, "WorkerProc hit an exception", ""),
		NewMessage(Crash, " died unexpectedly", `(?:Worker|Engine core) proc \S+ died unexpectedly.*`),
		NewMessage(Crash, " is already dead, terminating", `\w+ is already dead, terminating.*`),
		NewMessage(Shutdown, "Shutting down FastAPI", ""),
		NewMessage(Shutdown, "Shutdown initiated", ""),
		NewMessage(Shutdown, "[shutdown]", ""),
	},
	Sources: []string{"_connector.", "base_worker.", "pull_worker.", "push_worker.", "base_scheduler.", "p2p_nccl_engine."},
}

var vllmPush = Engine{
	Name: VLLMPush, Title: "vLLM's NixlPushConnector", Server: VLLM, connector: "nixlpush",
	Transfer: vllmTransfer(unit.Prefill), Metrics: vllm.Metrics,
}

func vllmTransfer(initiator unit.Role) Transfer {
	return Transfer{
		Initiator: initiator, Threads: 4, PassiveThreads: 4, HoldsEngine: initiator == unit.Decode,
		BlockSize: 16, BlockSizeFlag: "--block-size", PrefixCache: true, EqualPages: true,
		layouts: []layoutFrom{{release{}, Separate}, {release{0, 23}, Interleaved}, {release{0, 26}, Packed}}, // FlashAttention's
		setting: vllmSetting,
	}
}

// vllmSetting has a key of its own for the threads. NIXL's other parameters go under a newer key, which is used only where needed.
func vllmSetting(threads, split int) Setting {
	if split == SplitBatchSize {
		return Setting{Value: fmt.Sprintf(`{"num_threads":%d}`, threads), from: release{0, 11, 1}}
	}
	return Setting{Value: fmt.Sprintf(`{"num_threads":%d,"ucx_backend_params":{"split_batch_size":"%d"}}`, threads, split), from: release{0, 34}}
}

func vllmBackend(s Setup) Choice {
	connector := s.Option(Connector)
	// Without a role, LMCache is a cache for one worker.
	if strings.HasPrefix(connector, "nixl") || (strings.HasPrefix(connector, lmcache.connector) && strings.HasSuffix(s.Option(KVRole), "er")) {
		return withPlugins(Choice{Backend: NIXL, Option: Connector}, Choice{Backend: Backend(s.Option(Plugins)), Option: Plugins})
	}
	for _, other := range []Backend{Mooncake, "P2pNcclConnector", "MoRIIOConnector", "SharedStorageConnector"} {
		if strings.HasPrefix(connector, strings.ToLower(string(other))) {
			return Choice{Backend: other, Option: Connector}
		}
	}
	return Choice{}
}
