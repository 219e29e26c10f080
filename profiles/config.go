package profiles

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
)

// The names that model families give to one number.
var (
	layerKeys  = []string{"num_hidden_layers", "n_layer", "n_layers", "num_layers"}
	headKeys   = []string{"num_attention_heads", "n_head", "n_heads"}
	hiddenKeys = []string{"hidden_size", "n_embd", "d_model"}
)

// unsizedKeys change the cache in ways that Model cannot hold. A size that ignored them would be wrong.
var unsizedKeys = []struct{ key, what string }{
	{"compress_ratios", "compressed attention"},
	{"num_kv_shared_layers", "layers that share their KV"},
	{"use_cla", "layers that share their KV"},
	{"global_head_dim", "heads whose size differs by layer"},
	{"num_global_key_value_heads", "heads whose number differs by layer"},
	{"swa_num_key_value_heads", "heads whose number differs by layer"},
	{"block_configs", "heads whose number differs by layer"},
	{"cross_attention_layers", "cross-attention"},
	{"is_encoder_decoder", "cross-attention"},
	{"attn_config", "attention settings of its own"},
	{"linear_attn_config", "a kind of linear attention"},
	{"layer_group_size", "a kind of linear attention"},
	{"full_attn_idxs", "convolution layers"},
	{"mamba_d_state", "a kind of Mamba layer"},
}

// parseConfig sizes a model from the text of its Hugging Face config.json.
func parseConfig(text string) (Model, error) {
	root, err := decodeConfig(text)
	if err != nil {
		return Model{}, err
	}
	c := root.languageModel()
	for _, unsized := range unsizedKeys {
		if c.has(unsized.key) && !slices.Contains([]string{"0", "false", "[]"}, string(c.keys[unsized.key])) {
			c.unmodelled(unsized.key, "stands for "+unsized.what)
		}
	}
	// MiniMax marks full attention with 1, and its later models have no other kind.
	if slices.ContainsFunc(read[[]int](c, "attn_type_list", "a list of whole numbers"), func(kind int) bool { return kind != 1 }) {
		c.unmodelled("attn_type_list", "stands for a kind of linear attention")
	}
	layers := c.required(layerKeys...)
	if c.isLongCat() {
		layers = 2 * c.required("num_layers")
	}
	if layers > maxLayers {
		c.fail("%s%s must be at most %d, not %d", c.prefix, layerKeys[0], maxLayers, layers)
		return Model{}, c.err
	}
	model := Model{Heads: c.required(headKeys...), MaxContext: c.optional("max_position_embeddings", "n_positions", "seq_length")}
	c.readHeads(&model)
	c.readLayers(&model, layers)
	if err := cmp.Or(c.err, model.check()); err != nil {
		return Model{}, err
	}
	model.Weights = countWeights(root, c, model, layers)
	return model, nil
}

// languageModel is the object that describes the text decoder. A multimodal config nests it.
func (c *config) languageModel() *config {
	for _, key := range []string{"text_config", "llm_config", "language_config", "thinker_config"} {
		if inner := c.object(key); inner != nil {
			return inner.languageModel()
		}
	}
	return c
}

// isLongCat reports a model that has two attention blocks in each of its layers. Some of its configs name no family.
func (c *config) isLongCat() bool {
	return strings.HasPrefix(c.family(), "longcat_flash") || c.has("zero_expert_num")
}

func (c *config) family() string { return strings.TrimSuffix(c.text("model_type"), "_text") }

// For these families transformers fills an absent head_dim or num_key_value_heads with a constant, so the usual rule
// for an absent key could give a wrong size. A head size is taken only where the rule and the constant agree.
var (
	familyHeadDim = map[string]int{
		"gemma": 256, "gemma2": 256, "gemma3": 256, "gpt_oss": 64, "glm": 128, "glm4": 128,
		"qwen3": 128, "qwen3_next": 256, "qwen3_5": 256, "qwen3_5_moe": 256,
	}
	familiesWithOwnKVHeads = []string{"mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3_moe", "glm4_moe", "llama4"}
)

func (c *config) readHeads(m *Model) {
	if c.has("kv_lora_rank") {
		// With MLA, num_key_value_heads says nothing about the cache.
		rope := c.required("qk_rope_head_dim")
		m.LatentDim = c.required("kv_lora_rank") + rope
		m.HeadDim = (c.required("qk_nope_head_dim") + rope + c.required("v_head_dim")) / 2
		m.IndexDim = c.optional("index_head_dim")
		return
	}
	if strings.HasPrefix(c.family(), "deepseek_v") {
		c.required("kv_lora_rank")
	}
	ownHeadDim := familyHeadDim[c.family()]

	switch {
	case c.flag("multi_query", false) && !c.flag("new_decoder_architecture", false):
		m.KVHeads = 1
	case c.flag("multi_query_attention", false):
		m.KVHeads = c.required("multi_query_group_num")
	case ownHeadDim > 0 || slices.Contains(familiesWithOwnKVHeads, c.family()) || c.has("num_key_value_heads"):
		m.KVHeads = c.required("num_key_value_heads")
	default:
		m.KVHeads = cmp.Or(c.optional("num_kv_heads", "n_head_kv", "n_kv_heads"), m.Heads)
	}

	m.HeadDim = c.optional("head_dim", "attention_head_dim", "kv_channels")
	if m.HeadDim == 0 {
		hidden := c.optional(hiddenKeys...)
		if c.has("head_dim") || hidden%m.Heads != 0 || ownHeadDim > 0 && hidden/m.Heads != ownHeadDim {
			c.required("head_dim")
		}
		m.HeadDim = c.required(hiddenKeys...) / m.Heads
	}
	if valueDim := c.optional("v_head_dim"); valueDim != 0 && valueDim != m.HeadDim {
		c.unmodelled("v_head_dim", "makes V another size than K")
	}
}

// fullLayerEvery gives the period of full-attention layers for the families whose configs may leave it out.
var fullLayerEvery = map[string]int{"gemma2": 2, "gpt_oss": 2, "gemma3": 6, "cohere2": 4}

func (c *config) readLayers(m *Model, layers int) {
	windowed := c.has("sliding_window") && c.flag("use_sliding_window", true)
	switch {
	case c.has("layer_types"):
		c.readLayerTypes(m, layers)
	case c.has("hybrid_override_pattern"):
		c.readMambaPattern(m, layers)
		return
	case c.has("full_attention_interval") || c.has("linear_num_value_heads"):
		m.FullLayers = layers / c.required("full_attention_interval")
		m.LinearLayers = layers - m.FullLayers
	case c.has("sliding_window_pattern") && windowed || fullLayerEvery[c.family()] > 0:
		m.FullLayers = layers / cmp.Or(c.slidingPeriod(), fullLayerEvery[c.family()], 1)
		m.SlidingLayers = layers - m.FullLayers
	case windowed && c.optional("sliding_window") > 0:
		// Qwen keeps full attention in its first layers; the others that have a window use it throughout.
		m.FullLayers = min(layers, c.optional("max_window_layers"))
		m.SlidingLayers = layers - m.FullLayers
	default:
		m.FullLayers = layers
	}
	if m.SlidingLayers > 0 {
		m.Window = c.required("sliding_window")
	}
	if m.LinearLayers > 0 {
		m.State = gatedDeltaState(c.dimension("linear_num_key_heads"), c.dimension("linear_key_head_dim"),
			c.dimension("linear_num_value_heads"), c.dimension("linear_value_head_dim"), c.dimension("linear_conv_kernel_dim"))
		m.State.Float32 = c.text("mamba_ssm_dtype") == "float32"
	}
}

// slidingPeriod reads the pattern as a number, or as letters such as LLLG.
func (c *config) slidingPeriod() int {
	if raw := c.keys["sliding_window_pattern"]; len(raw) > 0 && raw[0] == '"' {
		return len(c.text("sliding_window_pattern"))
	}
	return c.optional("sliding_window_pattern", "_sliding_window_pattern")
}

// dimension is a required number that is small enough to be multiplied with others.
func (c *config) dimension(key string) int {
	number := c.required(key)
	if number > maxDim {
		c.fail("%s%s must be at most %d, not %d", c.prefix, key, maxDim, number)
		return 1
	}
	return number
}

func (c *config) readLayerTypes(m *Model, layers int) {
	types := read[[]string](c, "layer_types", "a list of strings")
	if len(types) < layers {
		c.fail("%slayer_types lists %d layers of %d", c.prefix, len(types), layers)
		return
	}
	// Entries past the last layer belong to a draft head.
	for _, kind := range types[:layers] {
		switch kind {
		case "full_attention", "attention", "chunked_attention": // engines keep every block of a chunked layer
			m.FullLayers++
		case "sliding_attention":
			m.SlidingLayers++
		case "linear_attention":
			m.LinearLayers++
		default:
			c.unmodelled("layer_types", fmt.Sprintf("has %.100q", kind))
		}
	}
}

// readMambaPattern reads Nemotron-H's layers: * is attention, M is Mamba2, and - and E are feed-forward, with no cache.
func (c *config) readMambaPattern(m *Model, layers int) {
	pattern := c.text("hybrid_override_pattern")
	if len(pattern) != layers || strings.Trim(pattern, "*M-E") != "" {
		c.fail("%shybrid_override_pattern must have one of *, M, - and E for each of the %d layers", c.prefix, layers)
	}
	m.FullLayers, m.LinearLayers = strings.Count(pattern, "*"), strings.Count(pattern, "M")
	m.State = gatedDeltaState(c.dimension("n_groups"), c.dimension("ssm_state_size"),
		c.dimension("mamba_num_heads"), c.dimension("mamba_head_dim"), c.dimension("conv_kernel"))
	m.State.Float32 = c.text("mamba_ssm_cache_dtype") == "float32"
}
