package profiles

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
)

// maxParameters is far above any model, and within an int64.
const maxParameters = 1e15

// countWeights counts the matrices of the language model; norms, biases and a vision tower are left out. The
// transfer does not need the count, so a config that lacks a key for it gives zero Weights and no error.
func countWeights(root, c *config, m Model, layers int) Weights {
	if c.has("hybrid_override_pattern") || c.isLongCat() {
		return Weights{}
	}
	hidden := float64(c.required(hiddenKeys...))
	embedding := hidden * float64(cmp.Or(c.optional("vocab_size", "padded_vocab_size"), familyVocabulary[c.family()]))
	shared := embedding +
		float64(m.FullLayers+m.SlidingLayers)*c.attentionWeights(m, hidden) +
		float64(m.LinearLayers)*c.linearWeights(hidden)
	unused := 0.0 // the input embedding is looked up, not multiplied
	if !c.flag("tie_word_embeddings", root.flag("tie_word_embeddings", familyVocabulary[c.family()] > 0)) {
		unused = embedding
	}

	weights := Weights{Experts: c.optional("n_routed_experts", "num_local_experts", "num_experts")}
	denseLayers, routed := layers, 0.0
	if weights.Experts > 1 {
		weights.ActiveExperts = min(c.required("num_experts_per_tok", "experts_per_token", "moe_topk"), weights.Experts)
		width := float64(c.required("moe_intermediate_size", "intermediate_size"))
		sparse := (layers - min(layers, c.optional("first_k_dense_replace"))) /
			max(1, c.optional("decoder_sparse_step", "interleave_moe_layer_step"))
		sharedWidth := float64(c.optional("shared_expert_intermediate_size")) + width*float64(c.sharedExperts())
		routed = float64(sparse) * gatedMatrices * hidden * width * float64(weights.Experts)
		shared += float64(sparse) * hidden * (gatedMatrices*sharedWidth + float64(weights.Experts))
		denseLayers -= sparse
	} else {
		weights.Experts = 0
	}
	if denseLayers > 0 {
		shared += float64(denseLayers) * gatedMatrices * hidden *
			float64(c.required("intermediate_size_mlp", "intermediate_size", "ffn_hidden_size"))
	}

	total := shared + unused + routed
	if c.err != nil || embedding == 0 || total > maxParameters {
		return Weights{}
	}
	weights.Total, weights.Active = int64(total), int64(total)
	quantised := total - embedding - unused
	if weights.Experts > 0 {
		weights.Active = int64(shared + routed*float64(weights.ActiveExperts)/float64(weights.Experts))
	}
	quantisation := cmp.Or(root.object("quantization_config"), c.object("quantization_config"))
	if quantisation != nil && quantisation.text("quant_method") == "mxfp4" && routed > 0 {
		quantised = routed
	}
	weights.Bits = (quantised*quantisedBits(quantisation) + (total-quantised)*16) / total
	return weights
}

// gatedMatrices is the gate, up and down projections of a feed-forward block.
const gatedMatrices = 3

// familyVocabulary is for Gemma, whose configs leave out the vocabulary and that its embeddings are tied.
var familyVocabulary = map[string]int{"gemma": 256_000, "gemma2": 256_000, "gemma3": 262_208}

func (c *config) sharedExperts() int {
	if c.family() == "llama4" {
		return 1
	}
	return c.optional("n_shared_experts", "num_shared_experts")
}

func (c *config) attentionWeights(m Model, hidden float64) float64 {
	heads := float64(m.Heads)
	if !m.latent() {
		return 2 * hidden * float64(m.HeadDim) * (heads + float64(m.KVHeads))
	}
	plain, value := float64(c.required("qk_nope_head_dim")), float64(c.required("v_head_dim"))
	queries := heads * (plain + float64(c.required("qk_rope_head_dim")))
	toQueries := hidden * queries
	if rank := float64(c.optional("q_lora_rank")); rank > 0 {
		toQueries = rank * (hidden + queries)
	}
	return toQueries + hidden*float64(m.LatentDim) + float64(c.required("kv_lora_rank"))*heads*(plain+value) + heads*value*hidden
}

// linearWeights is the query and key projections, and those of the value, the gate and the output.
func (c *config) linearWeights(hidden float64) float64 {
	keys := float64(c.optional("linear_num_key_heads") * c.optional("linear_key_head_dim"))
	values := float64(c.optional("linear_num_value_heads") * c.optional("linear_value_head_dim"))
	return hidden * (2*keys + 3*values)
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
		if _, bits := modelKey(q.text(key)); bits > 0 {
			return bits
		}
	}
	return 16
}
