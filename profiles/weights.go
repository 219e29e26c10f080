package profiles

import (
	"bytes"
	"cmp"
	"encoding/json"
	"maps"
	"slices"
)

// maxParameters is far above any model, and within an int64.
const maxParameters = 1e15

// countWeights counts the matrices of the language model; norms, biases and a vision tower are left out. The
// transfer does not need the count, so a config that lacks a key for it gives zero Weights and no error.
func countWeights(root, c, quantisation *config, m Model, roles []role) Weights {
	// These have matrices that the count below would miss.
	if c.isLongCat() || c.isSet("num_kv_shared_layers") || c.isSet("hidden_size_per_layer_input") {
		return Weights{}
	}
	hidden := float64(c.required(hiddenKeys...))
	embedding := hidden * float64(cmp.Or(c.optional("vocab_size", "padded_vocab_size"), familyVocabulary[c.family()]))
	unused := 0.0 // the input embedding is looked up, not multiplied
	if !c.flag("tie_word_embeddings", root.flag("tie_word_embeddings", familyVocabulary[c.family()] > 0)) {
		unused = embedding
	}
	var weights Weights
	if experts := c.optional("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"); experts > 1 {
		weights.Experts = experts
		weights.ActiveExperts = min(experts, c.required(
			"num_experts_per_tok", "num_experts_per_token", "experts_per_token", "top_k_experts", "moe_topk", "moe_top_k"))
	}
	shared, routed := c.feedForwardWeights(roles, hidden, weights.Experts)
	shared += embedding
	for _, kind := range m.Layers {
		shared += float64(kind.Count) * c.mixerWeights(kind, float64(m.Heads), hidden)
	}

	total := shared + unused + routed
	if c.err != nil || embedding == 0 || total > maxParameters {
		return Weights{}
	}
	weights.Total, weights.Active = int64(total), int64(total)
	if weights.Experts > 0 {
		weights.Active = int64(shared + routed*float64(weights.ActiveExperts)/float64(weights.Experts))
	}
	expertBits := quantisedBits(quantisation)
	otherBits := expertBits
	if quantisation != nil && quantisation.text("quant_method") == "mxfp4" && routed > 0 {
		otherBits = 16
	}
	if c.text("expert_dtype") == "fp4" {
		expertBits = fourBits
	}
	weights.Bits = (routed*expertBits + (shared-embedding)*otherBits + (embedding+unused)*16) / total
	return weights
}

// familyVocabulary is for Gemma, whose configs leave out the vocabulary and that its embeddings are tied.
var familyVocabulary = map[string]int{"gemma": 256_000, "gemma2": 256_000, "gemma3": 262_208}

// feedForwardWeights counts the feed-forward blocks: the part that every token uses, and the routed experts.
func (c *config) feedForwardWeights(roles []role, hidden float64, experts int) (shared, routed float64) {
	matrices := 3.0 // the gate, up and down projections
	if c.text("mlp_hidden_act") == "relu2" {
		matrices = 2
	}
	denseLayers, sparseLayers := c.feedForwardLayers(roles, experts)
	if c.isSet("block_configs") {
		shared = matrices * hidden * c.searchedWidths(len(roles), hidden)
	} else if denseLayers > 0 {
		width := c.required("dense_intermediate_size", "intermediate_size_mlp", "intermediate_size", "ffn_hidden_size")
		shared = float64(denseLayers) * matrices * hidden * float64(width)
	}
	if sparseLayers == 0 {
		return shared, 0
	}
	width := float64(c.required("moe_intermediate_size", "expert_intermediate_size", "intermediate_size"))
	sharedWidth := cmp.Or(float64(c.optional("shared_expert_intermediate_size", "moe_shared_expert_intermediate_size")),
		width*float64(c.sharedExperts()))
	// Experts may work in a narrower space, with a projection into it and one out of it.
	narrow := float64(c.optional("moe_latent_size", "routed_expert_hidden_size"))
	shared += float64(sparseLayers) * hidden * (matrices*sharedWidth + float64(experts) + 2*narrow)
	return shared, float64(sparseLayers) * matrices * cmp.Or(narrow, hidden) * width * float64(experts)
}

// feedForwardLayers counts the layers with a dense feed-forward block, and those with experts.
func (c *config) feedForwardLayers(roles []role, experts int) (dense, sparse int) {
	layers := len(roles)
	switch {
	case c.firstKey(mambaPatternKey, blockTypesKey) != "":
		return occurrences(roles, feedForward), occurrences(roles, mixtureOfExperts)
	case experts == 0:
		return layers, 0
	case c.flag("enable_moe_block", false):
		return layers, layers
	case c.has("mlp_layer_types"):
		sparse = occurrences(perLayer[string](c, "mlp_layer_types", layers), "sparse")
	case bytes.HasPrefix(c.keys["moe_layer_freq"], []byte("[")):
		sparse = occurrences(perLayer[int](c, "moe_layer_freq", layers), 1)
	default:
		sparse = (layers - min(layers, c.optional("first_k_dense_replace"))) /
			max(1, c.optional("decoder_sparse_step", "interleave_moe_layer_step"))
	}
	return layers - sparse, sparse
}

func occurrences[T comparable](list []T, wanted T) int {
	return len(slices.DeleteFunc(slices.Clone(list), func(item T) bool { return item != wanted }))
}

// searchedWidths adds up the feed-forward widths of block_configs. A block's ffn_mult is the multiple of the hidden
// size that two matrices would have, and three share it.
func (c *config) searchedWidths(layers int, hidden float64) float64 {
	sum := 0.0
	for _, raw := range perLayer[json.RawMessage](c, "block_configs", layers) {
		block := c.section("block_configs", raw)
		if ffn := block.section("ffn", block.keys["ffn"]); !ffn.flag("no_op", false) {
			sum += cmp.Or(float64(ffn.optional("intermediate_size")), max(0, read[float64](ffn, "ffn_mult", "a number"))*hidden*2/3)
		}
	}
	return sum
}

func (c *config) sharedExperts() int {
	if c.family() == "llama4" {
		return 1
	}
	return c.optional("n_shared_experts", "num_shared_experts")
}

// mixerWeights counts the projections of one attention, linear-attention or Mamba layer.
func (c *config) mixerWeights(kind LayerKind, heads, hidden float64) float64 {
	key, value, latent := float64(kind.KeyDim), float64(kind.ValueDim), float64(kind.LatentDim)
	// A projection with a rank goes through a narrow middle.
	projection := func(rank, width float64) float64 { return cmp.Or(rank*(hidden+width), hidden*width) }
	queries := projection(float64(c.optional("q_lora_rank")), heads*key)
	switch {
	case !kind.Attends():
		// The query and the key, and the value, the gate and the output.
		s := c.readState()
		return hidden * float64(2*s.keyHeads*s.keyDim+3*s.valueHeads*s.valueDim)
	case !kind.latent():
		return queries + hidden*(float64(kind.KVHeads)*(key+value)+heads*value)
	case c.isSet(compressionKey):
		rank := float64(c.required("o_lora_rank"))
		return queries + hidden*latent + rank*(heads*value+float64(c.required("o_groups"))*hidden)
	}
	toHeads := float64(c.required("kv_lora_rank")) * heads * (float64(c.required("qk_nope_head_dim")) + value)
	return queries + hidden*latent + toHeads + heads*value*hidden
}

// quantisedBits reads a quantization_config, which may be nil. An unknown method counts as 16 bits, which errs
// towards a model that does not fit.
func quantisedBits(q *config) float64 {
	if q == nil {
		return 16
	}
	bits := q.optional("bits", "w_bit")
	if groups := q.object("config_groups"); groups != nil {
		for _, name := range slices.Sorted(maps.Keys(groups.keys)) {
			var group struct {
				Weights struct {
					Bits int `json:"num_bits"`
				}
			}
			if json.Unmarshal(groups.keys[name], &group) == nil {
				bits = max(bits, group.Weights.Bits)
			}
		}
	}
	switch {
	case bits == 4 || q.flag("load_in_4bit", false):
		return fourBits
	case bits > 0 && bits <= 16:
		return float64(bits)
	case q.flag("load_in_8bit", false):
		return 8
	}
	for _, key := range []string{"quant_algo", "quant_method"} {
		if bits := parseName(q.text(key)).weightBits; bits > 0 {
			return bits
		}
	}
	return 16
}
