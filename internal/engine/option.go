package engine

import (
	"maps"
	"slices"
	"strings"
)

// An Option is a setting of an engine or a router. One name stands for its flags, its keys in JSON or YAML, and its
// logged field. Saved diagnoses hold these.
type Option string

// The options that kvtune reads.
const (
	Model            Option = "model"
	ServedName       Option = "served_model_name"
	TP               Option = "tensor_parallel_size"
	DP               Option = "data_parallel_size"
	DPAttention      Option = "enable_dp_attention"
	DType            Option = "dtype"
	KVDType          Option = "kv_cache_dtype"
	BlockSize        Option = "block_size"
	PageSize         Option = "page_size"
	ChunkSize        Option = "chunked_prefill_size"
	DecodeCache      Option = "decode_prefix_cache"
	AttentionBackend Option = "attention_backend"
	Mode             Option = "disaggregation_mode"
	Connector        Option = "kv_connector"
	ConnectorConfig  Option = "kv_transfer_config" // it is given; its keys are options of their own
	KVRole           Option = "kv_role"
	BufferDevice     Option = "kv_buffer_device"
	Plugins          Option = "backends" // NIXL's, with commas between them
	TransferBackend  Option = "disaggregation_transfer_backend"
	IBDevice         Option = "disaggregation_ib_device"
	Threads          Option = "num_threads" // of NIXL's pool
	Split            Option = "split_batch_size"
	EngineConfig     Option = "engine_config" // NIXL's parameter for UCX's options, as NAME=VALUE with commas between them
	BootstrapPort    Option = "disaggregation_bootstrap_port"
	Policy           Option = "policy"
	PrefillPolicy    Option = "prefill_policy"

	// Launcher is the program on the command line. Only a worker that has it shows its whole command.
	Launcher Option = "launcher"
	// Version is the release that the engine logged, and ImageRelease the one that its image's tag gives.
	Version      Option = "version"
	ImageRelease Option = "image_release"
	// What a manifest says around the engine: its kind, the hardware, and a device for RDMA that the container asks for.
	ObjectKind   Option = "object_kind"
	Accelerator  Option = "accelerator"
	RDMAResource Option = "rdma_resource"
)

// IsSwitch reports whether the option's flag takes no value.
func (o Option) IsSwitch() bool { return o == DPAttention || o == DecodeCache }

// SizesKV reports whether the option decides how much KV a request has, or in which pieces.
func (o Option) SizesKV() bool {
	return slices.Contains([]Option{Model, ServedName, TP, DP, DPAttention, DType, KVDType, BlockSize, PageSize, ChunkSize, DecodeCache}, o)
}

// IsNIXLParameter reports whether the option counts only among the parameters that an engine hands to NIXL.
func (o Option) IsNIXLParameter() bool { return o == Threads || o == Split || o == EngineConfig }

// spellings are the names of the options, in lower case with underscores. A nested key has its parent's name and a dot before it.
var spellings = func() map[string]Option {
	names := map[string]Option{
		"tp": TP, "tp_size": TP, "tensor_parallel": TP, "dp": DP, "dp_size": DP, "model_path": Model,
		// The keys of operators and charts.
		"model_uri": Model, "model_url": Model, "model.uri": Model, "model.path": Model, "model_artifacts.uri": Model, "model_loading_config.model_source": Model,
		"model.name": ServedName, "model_artifacts.name": ServedName, "model_loading_config.model_id": ServedName,
		"parallelism.tensor": TP, "parallelism.data": DP, "parallelism.expert": DPAttention, "accelerator.type": Accelerator,
	}
	for _, option := range []Option{Model, ServedName, TP, DP, DType, KVDType, AttentionBackend, Mode, Threads, Split, EngineConfig, Policy, PrefillPolicy, ObjectKind, RDMAResource} {
		names[string(option)] = option
	}
	for _, e := range All() {
		maps.Copy(names, e.flags)
	}
	return names
}()

// OptionNamed gives the option that a flag or a key stands for, or "".
func OptionNamed(name string) Option { return spellings[strings.ReplaceAll(name, "-", "_")] }

// Server is the one server that has the option, or "".
func (o Option) Server() Name {
	switch o {
	case Connector, ConnectorConfig, BufferDevice:
		return VLLM
	case TransferBackend:
		return SGLang
	}
	return ""
}

// A Setup is what is known of a worker's options and variables.
type Setup interface {
	// Option is in lower case, and "" where it is not given or not known.
	Option(Option) string
	// Lacks reports whether the option is known not to be given.
	Lacks(Option) bool
	Value(variable string) (string, bool)
}

// A Backend is what moves KV. It is "" where nothing shows which.
type Backend string

// The backends that kvtune tells apart. Any other goes by the name that its user gave it.
const (
	NIXL     Backend = "NIXL" // with its UCX plugin
	UCX      Backend = "UCX"  // without NIXL
	Mooncake Backend = "Mooncake"
)

// IgnoresUCX reports whether b is known to read no UCX variable.
func (b Backend) IgnoresUCX() bool { return b != "" && b != NIXL && b != UCX }

// A Choice is a backend, and the option or variable that selects it. If the backend is the default, the worker lacks that
// option.
type Choice struct {
	Backend  Backend
	Option   Option
	Variable string
}

// Backend gives what moves the KV of a worker of this server.
func (e *Engine) Backend(s Setup) Choice {
	if e.backend == nil {
		return Choice{}
	}
	return e.backend(s)
}

// withPlugins gives nixl, unless NIXL is restricted to plugins that do not include UCX. Given several, NIXL may pick any.
func withPlugins(nixl Choice, plugins Choice) Choice {
	if plugins.Backend == "" || strings.Contains(strings.ToLower(string(plugins.Backend)), "ucx") {
		return nixl
	}
	plugins.Backend = Backend(strings.ToUpper(string(plugins.Backend)))
	return plugins
}

func pluginIn(s Setup, variable string) Choice {
	if plugin, known := s.Value(variable); known {
		return Choice{Backend: Backend(plugin), Variable: variable}
	}
	return Choice{}
}
