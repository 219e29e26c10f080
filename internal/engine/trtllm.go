package engine

import "github.com/kvtune/kvtune/internal/unit"

// TensorRT is TensorRT-LLM.
const TensorRT Name = "trtllm"

// transceiver is cache_transceiver_config.backend. It is usually set in the engine's own config file, which kvtune does
// not read.
const transceiver Option = "cache_transceiver_backend"

// aboutTransfers matches those of its errors that concern KV transfers.
const aboutTransfers = `\[E(?:RROR)?\].*(?i:nixl|ucx|transceiver|transfer|cacheSender|cacheReceiver).*`

var tensorRT = Engine{
	Name: TensorRT, Title: "TensorRT-LLM", Server: TensorRT,
	launchers: `trtllm-serve(?:\s+serve)?|dynamo\.trtllm`,
	images:    `trtllm|tensorrt-?llm`,
	Variables: "TRTLLM_NIXL_",
	flags: map[string]Option{
		"cache_transceiver_config.backend": transceiver, "server_role": Mode, "kv_cache_config.dtype": KVDType,
		"tokens_per_block": BlockSize, "kv_block_size": BlockSize, "enable_attention_dp": DPAttention,
	},
	RoleWords: map[string]unit.Role{"context": unit.Prefill, "ctx": unit.Prefill, "generation": unit.Decode, "gen": unit.Decode},
	backend:   tensorRTBackend,
	ToNIXL:    "set cache_transceiver_config.backend to NIXL on both roles",
	Transfer: Transfer{
		Initiator: unit.Prefill, BlockSize: 32, Staging: ByRequest, DataParallel: EveryRank,
		Caveat: "TensorRT-LLM's transfer is taken from the source of its C++ transceiver on NIXL, and was not checked against a running one: " +
			"each rank writes one buffer.",
	},
	Messages: []Message{
		NewMessage(TransferFailed, "wait returned non-SUCCESS state", ""),
		NewMessage(WaitTimedOut, "Timed out waiting for ", `Timed out waiting for \w+ KV cache transfer.*`),
		NewMessage(WaitTimedOut, "due to KV cache transfer timeout", ""),
		NewMessage(BufferTooSmall, "may use dynamic buffer", `bufferCoverTargetNum.*?may use dynamic buffer[^.]*`),
		NewMessage(UnreadError, "[TensorRT-LLM][ERROR]", aboutTransfers),
		NewMessage(UnreadError, "[TRT-LLM] [E]", aboutTransfers),
		NewMessage(UnreadError, "[RANK 0] [E]", aboutTransfers),
	},
}

func tensorRTBackend(s Setup) Choice {
	backend := map[string]Backend{"default": NIXL, "nixl": NIXL, "ucx": UCX, "mooncake": Mooncake}[s.Option(transceiver)]
	if backend == UCX || backend == Mooncake {
		return Choice{Backend: backend, Option: transceiver}
	}
	return withPlugins(Choice{Backend: backend, Option: transceiver}, pluginIn(s, "TRTLLM_NIXL_KVCACHE_BACKEND"))
}
