package profiles

import (
	"encoding/json"
	"maps"
	"regexp"
	"slices"
	"strings"
)

// unsizedKeys are known to change the cache in ways that Model cannot hold. A size that ignored them would be wrong.
var unsizedKeys = []struct{ key, what string }{
	{"use_cla", "layers that share their KV"},
	{"kv_source_layer_ids", "layers that share their KV"},
	{"kv_source_layers", "layers that share their KV"},
	{"cross_attention_layers", "cross-attention"},
	{"is_encoder_decoder", "cross-attention"},
	{"attn_config", "attention settings of its own"},
	{"layer_group_size", "a kind of linear attention"},
	{"full_attn_idxs", "convolution layers"},
	{"mamba_d_state", "a kind of Mamba layer"},
}

func (c *config) refuseUnsized() {
	for _, unsized := range unsizedKeys {
		if c.isSet(unsized.key) {
			c.unmodelled(unsized.key, "stands for "+unsized.what)
		}
	}
	// MiniMax marks full attention with 1, and its later models have no other kind.
	if slices.ContainsFunc(read[[]int](c, "attn_type_list", "a list of whole numbers"), func(kind int) bool { return kind != 1 }) {
		c.unmodelled("attn_type_list", "stands for a kind of linear attention")
	}
}

// anyWord matches a key that has one of the words, each a regular expression, between its underscores.
func anyWord(words string) *regexp.Regexp {
	return regexp.MustCompile(`(?i)(^|_)(` + strings.Join(strings.Fields(words), "|") + `)(_|$)`)
}

// A key that nothing read is judged by the words of its name.
var (
	// kvWords name the cache itself, whatever else the key says.
	kvWords = anyWord(`kv kvcache key_value qk_\w*dim`)
	// cacheWords name something that can decide what a layer keeps.
	cacheWords = anyWord(`cache[ds]? attn attention heads? layers? blocks? dims? rank keys? values? [kv] windows? sliding swa local
		global sparse index\w* mamba\d? ssm s?conv\w* linear states? latent mla kda gdn dsa nsa gqa mqa cla delta lightning compress\w*
		shar(e|ed|ing) reuse hybrid recurr\w* chunk\w* pattern interval period sinks? memory loops? steps repeats? cross query groups?`)
	// otherWords name a part of the model that caches nothing, or a draft head, which is left out.
	otherWords = anyWord(`m?rope rotary nope alibi position\w* \w*norm\w* ln eps epsilon \w*drop dropout bias act activation scal\w+
		multiplier softcapping softmax temperature gate gated gating init\w* token_ids? vocab moe experts? router mlp ffn
		intermediate topk mtp nextn dspark vision visual image video audio mm projector loss implementation plan quantization
		lm_head time_step hash output summary`)
	// otherKeys have a cache word in their name, and leave the cache alone.
	otherKeys = strings.Fields(`use_cache attention_chunk_size chunk_size attention_k_eq_v use_bidirectional_attention
		q_lora_rank o_lora_rank o_groups n_group decoder_sparse_step index_n_heads swa_num_attention_heads
		num_attention_heads_per_layer use_mamba_kernels attn_res_block_size hidden_size_per_layer_input num_beam_groups
		sparse_block_size sparse_local_block sparse_num_index_heads sparse_score_type use_flash_attn parallel_attn
		keys_to_ignore_at_inference ignore_index compression_config top_k first_k_dense_replace num_dense_layers
		for_llm_compressor use_parallel_block use_embedding_sharing attention_projection_layout`)
)

// unknownKeys lists, with their paths, the keys that were not understood and that may change the cache.
func (c *config) unknownKeys(layers int) []string {
	unknown := map[string]bool{}
	for _, path := range c.guessed {
		unknown[path] = true
	}
	for _, object := range c.opened {
		for key, value := range object.keys {
			if object.isSet(key) && !c.understood[object.prefix+key] && mayChangeCache(key, value, layers) {
				unknown[object.prefix+key] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(unknown))
}

// mayChangeCache goes by the key's name. Where that says nothing, it suspects a list with an entry for each layer,
// and an object with a suspect key of its own.
func mayChangeCache(key string, value json.RawMessage, layers int) bool {
	switch {
	case kvWords.MatchString(key):
		return true
	case otherWords.MatchString(key) || slices.Contains(otherKeys, key):
		return false
	case cacheWords.MatchString(key):
		return true
	}
	var list []json.RawMessage
	if json.Unmarshal(value, &list) == nil {
		return len(list) >= layers
	}
	var object map[string]json.RawMessage
	return json.Unmarshal(value, &object) == nil && slices.ContainsFunc(slices.Collect(maps.Keys(object)), func(inner string) bool {
		return mayChangeCache(inner, nil, layers)
	})
}
