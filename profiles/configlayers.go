package profiles

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// readLayers gives what each layer caches. A layer that caches nothing has a count of zero.
func (c *config) readLayers(roles []role, heads int) []LayerKind {
	layers := make([]LayerKind, len(roles))
	if c.isSet("block_configs") {
		c.readBlocks(layers, heads)
		return layers
	}
	attention := c.readAttention(heads)
	for i, role := range roles {
		switch role {
		case fullAttention:
			layers[i] = c.withOwnHeads(attention, "num_global_key_value_heads", "global_head_dim", "global_head_dim")
		case slidingAttention:
			layers[i] = c.withOwnHeads(attention, "swa_num_key_value_heads", "swa_head_dim", "swa_v_head_dim")
			layers[i].Window = c.required("sliding_window", "sliding_window_size")
		case linearAttention:
			layers[i] = LayerKind{Count: 1, State: c.readState().state()}
		}
	}
	c.readCompression(layers)
	c.readIndexers(layers)
	c.readSparseAttention(layers)
	// The last layers may read the KV of earlier ones, and then keep none.
	clear(layers[max(0, len(layers)-c.optional("num_kv_shared_layers")):])
	return layers
}

// For these families transformers fills an absent head_dim or num_key_value_heads with a constant, so the usual rule
// for an absent key could give a wrong size. A head size is taken only where the rule and the constant agree.
var (
	familyHeadDim = map[string]int{
		"gemma": 256, "gemma2": 256, "gemma3": 256, "gemma4": 256, "gpt_oss": 64, "glm": 128, "glm4": 128,
		"qwen3": 128, "qwen3_next": 256, "qwen3_5": 256, "qwen3_5_moe": 256,
	}
	familiesWithOwnKVHeads = []string{"mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3_moe", "glm4_moe", "llama4"}
)

// readAttention reads the heads that an attention layer has unless its kind has its own.
func (c *config) readAttention(heads int) LayerKind {
	layer := LayerKind{Count: 1}
	switch {
	case c.isSet(compressionKey):
		// One head serves as both key and value, with the rotary part within it.
		c.understand("qk_rope_head_dim")
		if c.optional("num_key_value_heads") > 1 || c.has("kv_lora_rank") {
			c.unmodelled(compressionKey, "stands for compressed attention with more than one shared head")
		}
		layer.LatentDim = c.required("head_dim")
		layer.KeyDim, layer.ValueDim = layer.LatentDim, layer.LatentDim
		return layer
	case c.has("kv_lora_rank"):
		// With MLA, these say nothing about the cache. A model without rotary embeddings has a rotary size of zero.
		c.understand("num_key_value_heads", "head_dim", "qk_head_dim")
		rope := c.optional("qk_rope_head_dim")
		if !c.has("qk_rope_head_dim") {
			c.required("qk_rope_head_dim")
		}
		layer.LatentDim = c.required("kv_lora_rank") + rope
		layer.KeyDim, layer.ValueDim = c.required("qk_nope_head_dim")+rope, c.required("v_head_dim")
		return layer
	case strings.HasPrefix(c.family(), "deepseek_v4"):
		c.required(compressionKey)
	case strings.HasPrefix(c.family(), "deepseek_v"):
		c.required("kv_lora_rank")
	case c.family() == "gemma4":
		c.required("global_head_dim")
	}
	layer.KVHeads, layer.KeyDim = c.readKVHeads(heads), c.readHeadDim(heads)
	layer.ValueDim = cmp.Or(c.optional("v_head_dim"), layer.KeyDim)
	return layer
}

func (c *config) readKVHeads(heads int) int {
	stated := c.optional("num_key_value_heads", "num_kv_heads", "n_head_kv", "n_kv_heads", "num_attention_groups")
	switch {
	case c.flag("multi_query", false) && !c.flag("new_decoder_architecture", false):
		return 1
	case c.flag("multi_query_attention", false):
		return c.required("multi_query_group_num")
	case familyHeadDim[c.family()] > 0 || slices.Contains(familiesWithOwnKVHeads, c.family()) || c.has("num_key_value_heads"):
		return c.required("num_key_value_heads")
	}
	return cmp.Or(stated, heads)
}

func (c *config) readHeadDim(heads int) int {
	if stated := c.optional("head_dim", "attention_head_dim", "kv_channels"); stated > 0 {
		return stated
	}
	hidden, usual := c.optional(hiddenKeys...), familyHeadDim[c.family()]
	if c.has("head_dim") || hidden%heads != 0 || usual > 0 && hidden/heads != usual {
		c.required("head_dim")
	}
	return c.required(hiddenKeys...) / heads
}

// withOwnHeads applies the keys by which one kind of layer differs from the others.
func (c *config) withOwnHeads(layer LayerKind, headsKey, keyDimKey, valueDimKey string) LayerKind {
	if layer.latent() {
		return layer
	}
	keyDim := cmp.Or(c.optional(keyDimKey), layer.KeyDim)
	if layer.ValueDim == layer.KeyDim {
		layer.ValueDim = keyDim
	}
	layer.KVHeads = cmp.Or(c.optional(headsKey), layer.KVHeads)
	layer.KeyDim, layer.ValueDim = keyDim, cmp.Or(c.optional(valueDimKey), layer.ValueDim)
	return layer
}

// readBlocks reads a model found by architecture search, in which each block has its own attention, or none.
func (c *config) readBlocks(layers []LayerKind, heads int) {
	dim := c.readHeadDim(heads)
	for i, raw := range perLayer[json.RawMessage](c, "block_configs", len(layers)) {
		block := c.section("block_configs", raw)
		attention := block.section("attention", block.keys["attention"])
		attention.understand("n_heads_in_group", "num_key_value_heads")
		if removed, linear := attention.flag("no_op", false), attention.flag("replace_with_linear", false); removed || linear {
			continue
		}
		kvHeads := attention.optional("num_key_value_heads")
		if kvHeads == 0 {
			kvHeads = heads / attention.required("n_heads_in_group")
		}
		layers[i] = LayerKind{Count: 1, KVHeads: kvHeads, KeyDim: dim, ValueDim: dim}
	}
}

func (c *config) readState() stateShape {
	switch {
	case c.has(kimiLinearKey):
		kda := c.section(kimiLinearKey, c.keys[kimiLinearKey])
		kda.understand("full_attn_layers", "kda_layers")
		heads, dim := kda.dimension("num_heads"), kda.dimension("head_dim")
		return stateShape{heads, dim, heads, dim, kda.dimension("short_conv_kernel_size"), true}
	case c.firstKey("mamba_num_heads", mambaPatternKey, blockTypesKey) != "":
		// Unless the config says otherwise, vLLM keeps Nemotron-H's recurrent state in float32.
		return stateShape{
			c.dimension("n_groups"), c.dimension("ssm_state_size"), c.dimension("mamba_num_heads"), c.dimension("mamba_head_dim"),
			c.dimension("conv_kernel"), cmp.Or(c.text("mamba_ssm_cache_dtype"), "float32") == "float32",
		}
	}
	return stateShape{
		c.dimension("linear_num_key_heads"), c.dimension("linear_key_head_dim"), c.dimension("linear_num_value_heads"),
		c.dimension("linear_value_head_dim"), c.dimension("linear_conv_kernel_dim"), c.text("mamba_ssm_dtype") == "float32",
	}
}

const compressionKey = "compress_ratios"

// DeepSeek V4's two ratios. Only the lightly compressed layers pick their entries by an index.
const lightCompression, heavyCompression = 4, 128

func (c *config) readCompression(layers []LayerKind) {
	if !c.isSet(compressionKey) {
		return
	}
	for i, ratio := range perLayer[int](c, compressionKey, len(layers)) {
		layers[i].Compression = ratio
		switch ratio {
		case lightCompression:
			layers[i].Index = Index{Dim: c.required("index_head_dim"), FP8: true}
		case 0, heavyCompression:
		default:
			c.unmodelled(compressionKey, fmt.Sprintf("has the ratio %d", ratio))
		}
	}
}

// readIndexers reads DeepSeek's sparse attention. A layer that reuses an earlier layer's choice of tokens keeps no key.
func (c *config) readIndexers(layers []LayerKind) {
	if !c.has("kv_lora_rank") || c.firstKey("index_head_dim", "index_topk", "indexer_types") == "" {
		return
	}
	index := Index{Dim: c.required("index_head_dim"), FP8: true}
	for i, kind := range c.indexerTypes(len(layers)) {
		switch {
		case kind == "shared" || kind == "S" || !layers[i].latent():
		case kind == "full" || kind == "F":
			layers[i].Index = index
		default:
			c.unmodelled(c.firstKey("indexer_types", "index_topk_pattern"), fmt.Sprintf("has %.100q", kind))
		}
	}
}

// indexerTypes reads whichever form the config has: a list, letters, or a period after some first layers.
func (c *config) indexerTypes(layers int) []string {
	c.understand("index_topk_pattern")
	period, first := max(1, c.optional("index_topk_freq")), cmp.Or(c.optional("index_skip_topk_offset"), 2)
	switch {
	case c.has("indexer_types"):
		return perLayer[string](c, "indexer_types", layers)
	case c.has("index_topk_pattern"):
		return c.letters("index_topk_pattern", layers)
	}
	types := slices.Repeat([]string{"full"}, layers)
	for i := range types {
		if max(0, i-first+1)%period != 0 {
			types[i] = "shared"
		}
	}
	return types
}

// readSparseAttention reads MiniMax's sparse attention, whose index has one key for all heads, and may have a value too.
func (c *config) readSparseAttention(layers []LayerKind) {
	const key = "sparse_attention_config"
	if !c.isSet(key) {
		return
	}
	sparse := c.section(key, c.keys[key])
	if !sparse.flag("use_sparse_attention", true) {
		clear(sparse.keys)
		return
	}
	dim, keyOnly := sparse.dimension("sparse_index_dim"), perLayer[int](sparse, "sparse_disable_index_value", len(layers))
	for i, isSparse := range perLayer[int](sparse, "sparse_attention_freq", len(layers)) {
		switch {
		case isSparse == 0:
		case keyOnly[i] == 0:
			layers[i].Index.Dim = 2 * dim
		default:
			layers[i].Index.Dim = dim
		}
	}
}
