package profiles

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The keys that decide the sizes of some built-in models, as their publishers spell them.
const (
	llamaKeys = `"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "hidden_size": 4096,
		"intermediate_size": 14336, "vocab_size": 128256`
	deepSeekKeys = `"model_type": "deepseek_v3", "num_hidden_layers": 61, "num_attention_heads": 128, "num_key_value_heads": 128,
		"kv_lora_rank": 512, "q_lora_rank": 1536, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128,
		"hidden_size": 7168, "intermediate_size": 18432, "vocab_size": 129280, "first_k_dense_replace": 3,
		"n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 8, "moe_intermediate_size": 2048`
	qwenNextKeys = `"num_hidden_layers": 48, "num_attention_heads": 16, "num_key_value_heads": 2, "head_dim": 256,
		"full_attention_interval": 4, "linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_num_value_heads": 32,
		"linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "hidden_size": 2048, "vocab_size": 151936,
		"num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512, "shared_expert_intermediate_size": 512`
	smallKeys = `"num_hidden_layers": 4, "num_attention_heads": 8, "hidden_size": 512`
)

func TestConfigsGiveTheBuiltInModels(t *testing.T) {
	for name, text := range map[string]string{
		"Llama-3.1-8B":       `{` + llamaKeys + `}`,
		"DeepSeek-V3":        `{` + deepSeekKeys + `, "quantization_config": {"quant_method": "fp8"}}`,
		"Qwen3-Next-80B-A3B": `{` + qwenNextKeys + `}`,
		"Gemma-3-27B": `{"vision_config": {"num_hidden_layers": 27}, "text_config": {"model_type": "gemma3_text", "num_hidden_layers": 62,
			"num_attention_heads": 32, "num_key_value_heads": 16, "head_dim": 128, "sliding_window": 1024,
			"hidden_size": 5376, "intermediate_size": 21504}}`,
		"gpt-oss-20b": `{"model_type": "gpt_oss", "num_hidden_layers": 24, "num_attention_heads": 64, "num_key_value_heads": 8,
			"head_dim": 64, "sliding_window": 128, "hidden_size": 2880, "intermediate_size": 2880, "vocab_size": 201088,
			"num_local_experts": 32, "num_experts_per_tok": 4, "quantization_config": {"quant_method": "mxfp4"}}`,
	} {
		t.Run(name, func(t *testing.T) {
			want, _ := builtinModel(name)
			got, err := parseConfig(text)
			require.NoError(t, err)
			assert.InEpsilon(t, want.Weights.Total, got.Weights.Total, 0.01)
			assert.InEpsilon(t, want.Weights.Active, got.Weights.Active, 0.16) // nominal counts are rounded hard
			assert.InEpsilon(t, want.Weights.Bits, got.Weights.Bits, 0.01)
			assert.Equal(t, [2]int{want.Weights.ActiveExperts, want.Weights.Experts}, [2]int{got.Weights.ActiveExperts, got.Weights.Experts})
			got.Name, got.Weights, got.MaxContext = want.Name, want.Weights, want.MaxContext
			assert.Equal(t, want, got)
		})
	}
}

func TestConfigGeometry(t *testing.T) {
	plain := func(layers int) LayerKind { return gqa(layers, 8, 64) }
	for keys, want := range map[string][]LayerKind{
		`"num_key_value_heads": null, "head_dim": null`:                                     {plain(4)},
		`"num_key_value_heads": 2.0, "head_dim": 128`:                                       {gqa(4, 2, 128)},
		`"multi_query": true, "num_kv_heads": 8`:                                            {gqa(4, 1, 64)},
		`"multi_query_attention": true, "multi_query_group_num": 2`:                         {gqa(4, 2, 64)},
		`"limit": [0.0, Infinity], "name": "NaN \" Infinity"`:                               {plain(4)},
		`"is_encoder_decoder": false, "num_kv_shared_layers": 0`:                            {plain(4)},
		`"sliding_window": 4096, "use_sliding_window": false`:                               {plain(4)},
		`"model_type": "qwen2", "num_key_value_heads": 8, "sliding_window": 64`:             {plain(4)},
		`"attn_type_list": [1, 1, 1, 1]`:                                                    {plain(4)},
		`"sparse_attention_config": {"use_sparse_attention": false, "sparse_index_dim": 8}`: {plain(4)},
		`"model_type": "longcat_flash", "num_layers": 3`:                                    {plain(6)},
		`"v_head_dim": 32`:                                                        {{Count: 4, KVHeads: 8, KeyDim: 64, ValueDim: 32}},
		`"sliding_window": 4096`:                                                  {windowed(4096, plain(4))},
		`"sliding_window": 64, "max_window_layers": 3`:                            {plain(3), windowed(64, plain(1))},
		`"sliding_window": 64, "sliding_window_pattern": 2`:                       {plain(2), windowed(64, plain(2))},
		`"sliding_window": 64, "sliding_window_pattern": "LLLG"`:                  {plain(1), windowed(64, plain(3))},
		`"sliding_window": 64, "layer_types": ` + layerTypes("sliding_attention"): {plain(3), windowed(64, plain(1))},

		`"sliding_window": 64, "sliding_window_pattern": 2, "num_kv_shared_layers": 1`: {plain(1), windowed(64, plain(2))},
		`"sparse_attention_config": {"sparse_index_dim": 8, "sparse_attention_freq": [0, 0, 0, 1], "sparse_disable_index_value": [0, 0, 0, 0]}`: {
			plain(3), {Count: 1, KVHeads: 8, KeyDim: 64, ValueDim: 64, Index: Index{Dim: 16}},
		},
		`"hybrid_override_pattern": "M-*M", "n_groups": 2, "ssm_state_size": 16, "mamba_num_heads": 4, "mamba_head_dim": 8, "conv_kernel": 4`: {
			plain(1), {Count: 2, State: LinearState{KeyConv: 96, ValueConv: 96, Recurrent: 512, Float32: true}},
		},
	} {
		got, err := parseConfig(`{` + smallKeys + `, ` + keys + `}`)
		require.NoError(t, err, keys)
		assert.Equal(t, Model{Heads: 8, Layers: want}, got, keys)
	}
}

func layerTypes(last string) string {
	return fmt.Sprintf(`["full_attention", "full_attention", "full_attention", %q]`, last)
}

func TestSparseAttentionAddsItsIndex(t *testing.T) {
	model, err := parseConfig(`{` + deepSeekKeys + `, "index_head_dim": 128}`)
	require.NoError(t, err)
	assert.Equal(t, Bytes(61*(656+132)), model.BytesPerToken(KVDeepSeek))
}

func TestQuantisationChangesTheWeightsAndNotTheCache(t *testing.T) {
	for quantisation, bits := range map[string]float64{
		`{"quant_method": "awq", "bits": 4}`:                     fourBits,
		`{"quant_method": "modelopt", "quant_algo": "NVFP4"}`:    fourBits,
		`{"load_in_8bit": true}`:                                 8,
		`{"config_groups": {"g": {"weights": {"num_bits": 8}}}}`: 8,
		`{"quant_method": "novel"}`:                              16,
	} {
		model, err := parseConfig(`{` + llamaKeys + `, "quantization_config": ` + quantisation + `}`)
		require.NoError(t, err)
		const embeddings = 2 * 128256 * 4096 / 8.03e9
		assert.InDelta(t, bits*(1-embeddings)+16*embeddings, model.Weights.Bits, 0.01, quantisation)
		assert.Equal(t, Bytes(131072), model.BytesPerToken(KV16))
	}
}

func TestAConfigThatCannotBeSizedNamesItsKey(t *testing.T) {
	small := func(keys string) string { return `{` + smallKeys + `, ` + keys + `}` }
	for text, want := range map[string]string{
		``:                            "the file is empty",
		"{\n\"a\": 1,\n}":             "not valid JSON at line 3",
		`[1]`:                         "one JSON object",
		`null`:                        "num_hidden_layers is missing",
		`{"text_config": {}}`:         "text_config.num_hidden_layers is missing",
		`{"num_hidden_layers": 2}`:    "num_attention_heads is missing",
		`{"num_hidden_layers": 0}`:    "num_hidden_layers must be above zero",
		`{"num_hidden_layers": -1}`:   "num_hidden_layers must be a whole number",
		`{"num_hidden_layers": 5000}`: "num_hidden_layers must be at most 1024",
		`{"num_hidden_layers": "2"}`:  "num_hidden_layers must be a whole number",
		`{"num_hidden_layers": 2, "num_attention_heads": 2}`:       "hidden_size is missing",
		small(`"head_dim": 0`):                                     "head_dim must be above zero",
		small(`"num_key_value_heads": [2, 4]`):                     "num_key_value_heads must be a whole number",
		small(`"num_key_value_heads": 16`):                         "16 KV heads are more than",
		small(`"model_type": "gemma3_text"`):                       "num_key_value_heads is missing",
		small(`"model_type": "qwen3", "num_key_value_heads": 2`):   "head_dim is missing",
		small(`"model_type": "deepseek_v3"`):                       "kv_lora_rank is missing",
		small(`"kv_lora_rank": 512`):                               "qk_rope_head_dim is missing",
		small(`"full_attention_interval": 2`):                      "linear_num_key_heads is missing",
		small(`"layer_types": ` + layerTypes("sliding_attention")): "sliding_window is missing",
		small(`"layer_types": ` + layerTypes("conv")):              `layer_types has "conv"`,
		small(`"layer_types": ["full_attention"]`):                 "layer_types lists 1 layers of 4",
		small(`"attn_type_list": [0, 0, 0, 1]`):                    "attn_type_list stands for",
		small(`"kv_source_layer_ids": [2]`):                        "kv_source_layer_ids stands for layers that share their KV",
		small(`"layers_block_type": ` + layerTypes("hybrid")):      `layers_block_type has "hybrid"`,
		small(`"hybrid_override_pattern": "**"`):                   "a letter for each of the 4 layers",
		small(`"hybrid_layer_pattern": [0, 0, 0, 2]`):              `hybrid_layer_pattern has "2"`,
		small(`"hybrid_layer_pattern": [0, 0, 0, "a"]`):            `hybrid_layer_pattern cannot have the entry "a"`,
		small(`"block_configs": [{}, {}, {}, {}]`):                 "block_configs.attention must be an object",
		small(`"linear_attn_config": {"kda_layers": [1, 2]}`):      "must have layer 3 in either",
		small(`"sparse_attention_config": {"kind": "new"}`):        "sparse_attention_config.sparse_index_dim is missing",
		small(`"model_type": "deepseek_v4"`):                       "compress_ratios is missing",

		small(`"sliding_window": 64, "sliding_window_pattern": "LGLG"`):               `sliding_window_pattern is "LGLG"`,
		small(`"head_dim": 64, "sliding_window": 8, "compress_ratios": [0, 0, 2, 1]`): "compress_ratios has the ratio 2",
	} {
		_, err := parseConfig(text)
		assert.ErrorContains(t, err, want, text)
	}
}

func FuzzConfig(f *testing.F) {
	for _, keys := range []string{llamaKeys, deepSeekKeys, qwenNextKeys, smallKeys} {
		f.Add(`{` + keys + `}`)
	}
	for _, c := range mixedModels {
		f.Add(`{` + c.keys + `}`)
	}
	f.Fuzz(func(t *testing.T, text string) {
		model, err := parseConfig(text)
		if err != nil {
			return
		}
		require.Positive(t, model.BytesPerToken(KV8))
		require.LessOrEqual(t, model.Weights.Active, model.Weights.Total)
		w := DefaultWorkload()
		w.Model = model
		if transfer, err := w.Transfer(); err == nil {
			require.Positive(t, transfer.Bytes)
		}
	})
}
