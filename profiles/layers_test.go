package profiles

import (
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

// TestMain fixes the seed of the property tests. -rapid.seed still sets another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		log.Fatal(err)
	}
	os.Exit(m.Run())
}

// list writes a JSON list from runs such as `"mamba"*23`.
func list(runs ...string) string {
	var entries []string
	for _, run := range runs {
		entry, count, _ := strings.Cut(run, "*")
		n, _ := strconv.Atoi(count)
		entries = append(entries, slices.Repeat([]string{entry}, n)...)
	}
	return "[" + strings.Join(entries, ", ") + "]"
}

// kimiLayers has full attention in every fourth layer and in the last.
func kimiLayers(layers int) string {
	var full, linear []string
	for number := 1; number <= layers; number++ {
		if number%4 == 0 || number == layers {
			full = append(full, strconv.Itoa(number))
		} else {
			linear = append(linear, strconv.Itoa(number))
		}
	}
	return fmt.Sprintf(`"full_attn_layers": [%s], "kda_layers": [%s]`, strings.Join(full, ","), strings.Join(linear, ","))
}

const (
	latentKeys = `"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128`
	glmKeys    = `"num_hidden_layers": 78, "num_attention_heads": 64, "num_key_value_heads": 64, "kv_lora_rank": 512,
		"qk_rope_head_dim": 64, "qk_nope_head_dim": 192, "v_head_dim": 256, "index_head_dim": 128`
)

// mixedModels have layers of several kinds. The sizes are worked out by hand.
var mixedModels = []struct {
	builtin, keys               string
	perToken, pastWindow, state Bytes
	parameters                  float64 // as published, where the keys are enough to count them
}{
	{"Nemotron-3.5-Lightning-30B-A3B", `"layers_block_type": ` + list(`"mamba"*23`, `"moe"*23`, `"attention"*6`) + `,
		"num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 128, "mamba_num_heads": 64, "mamba_head_dim": 64,
		"n_groups": 8, "ssm_state_size": 128, "conv_kernel": 4, "mamba_ssm_cache_dtype": "float32", "hidden_size": 2688,
		"vocab_size": 131072, "mlp_hidden_act": "relu2", "n_routed_experts": 128, "num_experts_per_tok": 6,
		"moe_intermediate_size": 1856, "moe_shared_expert_intermediate_size": 3712`,
		6144, 6144, 23 * (64*64*128*4 + (64*64+2*8*128)*3*2), 31.6e9},
	{"GLM-5.2", glmKeys + `, "indexer_types": ` + list(`"full"*21`, `"shared"*57`), 92628, 92628, 0, 0},
	{"GLM-5.2", glmKeys + `, "index_topk_freq": 4, "index_skip_topk_offset": 3`, 92628, 92628, 0, 0},
	{"GLM-5.2", glmKeys + `, "index_topk_pattern": "FF` + strings.Repeat("FSSS", 19) + `"`, 92628, 92628, 0, 0},
	{"GLM-5", glmKeys, 100152, 100152, 0, 0},
	{"MiniMax-M3", `"num_hidden_layers": 60, "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 128,
		"sparse_attention_config": {"sparse_index_dim": 128, "sparse_num_index_heads": 4,
		"sparse_attention_freq": ` + list("0*3", "1*57") + `, "sparse_disable_index_value": ` + list("0*3", "1*57") + `}`,
		137472, 137472, 0, 0},
	{"Qwen3.5-397B-A17B", `"num_hidden_layers": 60, "num_attention_heads": 32, "num_key_value_heads": 2, "head_dim": 256,
		"full_attention_interval": 4, "linear_num_key_heads": 16, "linear_key_head_dim": 128, "linear_num_value_heads": 64,
		"linear_value_head_dim": 128, "linear_conv_kernel_dim": 4, "mamba_ssm_dtype": "float32"`,
		30720, 30720, 45 * (64*128*128*4 + (64+2*16)*128*3*2), 0},
	{"Gemma-4-26B-A4B", `"model_type": "gemma4_text", "num_hidden_layers": 30, "num_attention_heads": 16, "num_key_value_heads": 8,
		"head_dim": 256, "global_head_dim": 512, "num_global_key_value_heads": 2, "attention_k_eq_v": true, "sliding_window": 1024,
		"layer_types": ` + list(`"sliding_attention"*25`, `"full_attention"*5`) + `, "hidden_size": 2816, "vocab_size": 262144,
		"tie_word_embeddings": true, "enable_moe_block": true, "intermediate_size": 2112, "num_experts": 128, "top_k_experts": 8,
		"moe_intermediate_size": 704`,
		225280, 20480, 0, 25.2e9},
	{"MiMo-V2-Flash", `"num_hidden_layers": 48, "num_attention_heads": 64, "num_key_value_heads": 4, "head_dim": 192, "v_head_dim": 128,
		"swa_num_key_value_heads": 8, "swa_head_dim": 192, "swa_v_head_dim": 128, "sliding_window": 128,
		"hybrid_layer_pattern": ` + list("1*39", "0*9") + `, "hidden_size": 4096, "vocab_size": 152576, "intermediate_size": 16384,
		"moe_layer_freq": ` + list("0*1", "1*47") + `, "n_routed_experts": 256, "num_experts_per_tok": 8, "moe_intermediate_size": 2048`,
		222720, 23040, 0, 309e9},
	{"Llama-3.3-Nemotron-Super-49B-v1", `"num_hidden_layers": 80, "num_attention_heads": 64, "hidden_size": 8192,
		"block_configs": ` + list(`{"attention": {"n_heads_in_group": 8}}*49`, `{"attention": {"no_op": true}}*31`),
		200704, 200704, 0, 0},
	{"Kimi-K3", `"num_hidden_layers": 93, "num_attention_heads": 96, ` + latentKeys + `,
		"linear_attn_config": {"num_heads": 96, "head_dim": 128, "short_conv_kernel_size": 4, ` + kimiLayers(93) + `}`,
		27648, 27648, 69 * (96*128*128*4 + 3*96*128*3*2), 0},
	{"Kimi-Linear-48B-A3B", `"num_hidden_layers": 27, "num_attention_heads": 32, "head_dim": 72, ` + latentKeys + `,
		"linear_attn_config": {"num_heads": 32, "head_dim": 128, "short_conv_kernel_size": 4, ` + kimiLayers(27) + `}`,
		8064, 8064, 20 * (32*128*128*4 + 3*32*128*3*2), 0},
	{"DeepSeek-V4-Flash", `"num_hidden_layers": 43, "num_attention_heads": 64, "num_key_value_heads": 1, "head_dim": 512,
		"index_head_dim": 128, "sliding_window": 128, "compress_ratios": ` + list("0*2", "4*21", "128*20", "0*1") + `,
		"hidden_size": 4096, "vocab_size": 129280, "q_lora_rank": 1024, "o_lora_rank": 1024, "o_groups": 8,
		"n_routed_experts": 256, "n_shared_experts": 1, "num_experts_per_tok": 6, "moe_intermediate_size": 2048`,
		43*1024 + 6229, 21*(1024+132)/4 + 20*1024/128, 0, 284e9},
}

func TestModelsWithLayersOfSeveralKinds(t *testing.T) {
	for _, c := range mixedModels {
		t.Run(c.builtin, func(t *testing.T) {
			model, err := parseConfig(`{` + c.keys + `}`)
			require.NoError(t, err)
			assert.Equal(t, [3]Bytes{c.perToken, c.pastWindow, c.state},
				[3]Bytes{model.BytesPerToken(KV16), model.BytesPerTokenPastWindow(KV16), model.StateBytes()})
			assert.Empty(t, model.UnknownKeys)
			assert.InDelta(t, c.parameters, model.Weights.Total, 0.01*c.parameters)
			builtin, _ := builtinModel(c.builtin)
			assert.Equal(t, builtin.Layers, model.Layers)
		})
	}
}

func TestTheOrderOfLayersDoesNotMatter(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		types := rapid.SliceOfN(rapid.SampledFrom([]string{"full_attention", "sliding_attention", "mlp"}), 1, 30).Draw(t, "types")
		types = append(types, "full_attention")
		sized := func(types []string) Model {
			written, err := json.Marshal(types)
			require.NoError(t, err)
			model, err := parseConfig(fmt.Sprintf(`{"num_hidden_layers": %d, "layer_types": %s, "num_attention_heads": 8,
				"head_dim": 16, "sliding_window": 100, "swa_num_key_value_heads": 2}`, len(types), written))
			require.NoError(t, err)
			return model
		}
		model, tokens := sized(types), rapid.IntRange(0, 300).Draw(t, "tokens")
		require.Equal(t, model.Layers, sized(rapid.Permutation(types).Draw(t, "shuffled")).Layers)
		want := occurrences(types, "full_attention")*8*tokens + occurrences(types, "sliding_attention")*2*min(tokens, 100)
		require.Equal(t, Bytes(want*2*16*2), model.CacheBytes(tokens, 1, KV16))
	})
}

func TestAnUnknownKeyThatMayChangeTheCacheIsNamed(t *testing.T) {
	for keys, want := range map[string][]string{
		`"kv_reuse_factor": 2, "attn_layer_period": 8`: {"attn_layer_period", "kv_reuse_factor"},
		`"kv_norm_layers": [1]`:                        {"kv_norm_layers"},
		`"index_head_dim": 128`:                        {"index_head_dim"}, // known, but only beside a latent
		`"swa_head_dim": 32`:                           {"swa_head_dim"},   // known, but no layer is known to have a window
		`"model_type": "novel", "sliding_window": 64`:  {"sliding_window"}, // which layers have it?
		`"total_ut_steps": 4`:                          {"total_ut_steps"},
		`"novelty": [0, 1, 0, 1]`:                      {"novelty"},
		`"novelty": {"window": 64}`:                    {"novelty"},

		`"block_configs": ` + list(`{"attention": {"n_heads_in_group": 2, "window_length": 64}}*4`): {"block_configs.attention.window_length"},

		`"kv_reuse_factor": 0, "local_layers": [], "use_kv_trick": false, "state_size": null`:     nil,
		`"attention_bias": true, "attention_dropout": 0.1, "layer_norm_eps": 1e-5, "top_k": 50`:   nil,
		`"use_cache": true, "rope_scaling": {"dim": 4}, "num_nextn_predict_layers": 1, "note": 3`: nil,
		`"eos_token_id": [1, 2, 3, 4], "vision_config": {"window_size": 8}`:                       nil,
	} {
		model, err := parseConfig(`{` + smallKeys + `, ` + keys + `}`)
		require.NoError(t, err, keys)
		assert.Equal(t, want, model.UnknownKeys, keys)
		assert.Contains(t, strings.Join(model.Notes(KV16), ""), strings.Join(want, ", "), keys)
	}
	model, err := parseConfig(`{"merge_window": 2, "text_config": {` + smallKeys + `, "kv_\u001b": 1}}`)
	require.NoError(t, err)
	assert.Contains(t, model.Notes(KV16)[0], "cache: text_config.kv_\ufffd. To be sure")
}

func TestNotesSayWhatIsUncertain(t *testing.T) {
	for name, want := range map[string]string{
		"DeepSeek-V4-Pro": "not checked against an engine", "MiniMax-M3": "index keys", "Llama-3.1-8B-FP8-KV": "--kv-dtype fp8",
	} {
		model, _ := builtinModel(name)
		require.Len(t, model.Notes(KV16), 1, name)
		assert.Contains(t, model.Notes(KV16)[0], want)
	}
	assert.Empty(t, DefaultWorkload().Model.Notes(KV16))

	model, err := parseConfig(`{` + smallKeys + `, "quantization_config": {"kv_cache_scheme": {"num_bits": 8}}}`)
	require.NoError(t, err)
	assert.Len(t, model.Notes(KV16), 1)
	assert.Empty(t, model.Notes(KV8))
}
