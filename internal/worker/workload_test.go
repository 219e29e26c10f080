package worker

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
)

func TestWhatACommandSaysOfTheWorkload(t *testing.T) {
	const sglang = "python -m sglang.launch_server --model-path Qwen/Qwen3-8B "
	for command, want := range map[string]map[string]string{
		"vllm serve Qwen/Qwen3-8B --speculative-config '{\"model\":\"Qwen/Qwen3-0.6B\"}'":      {"model": "Qwen/Qwen3-8B", "decode-tp": "1", "engine": "vllm"},
		"vllm serve /models/x --served-model-name Qwen/Qwen3-8B --kv-cache-dtype=fp8":          {"model": "Qwen/Qwen3-8B", "kv-dtype": "fp8"},
		"vllm serve org/Unheard-Of --served-model-name Qwen/Qwen3-8B":                          {"model": ""},
		"M=${M:-Qwen/Qwen3-8B}\nvllm serve $M -tp 2 -dp 4":                                     {"model": "Qwen/Qwen3-8B", "decode-tp": "2", "decode-dp-attention": ""},
		"vllm serve m -tp 2 -dp 4 --enable-expert-parallel":                                    {"decode-tp": "8", "decode-dp-attention": "4"},
		"vllm serve m -tp 4 -dp 2 -ep --speculative-config '{\"tensor_parallel_size\":1}'":     {"decode-tp": "8", "decode-dp-attention": "2"},
		`vllm serve m --kv-transfer-config '{"kv_connector_extra_config":{"block_size":256}}'`: {"block-size": ""},
		"vllm serve --port 80 Qwen/Qwen3-8B --served-model-name Qwen/Qwen3-32B":                {"model": "Qwen/Qwen3-8B"},
		"docker run -v /a:/b vllm/vllm-openai Qwen/Qwen3-8B --tensor-parallel 4":               {"model": "Qwen/Qwen3-8B", "decode-tp": "4"},
		"M=${M:-\"Qwen/Qwen3-8B\"}\nvllm serve $M":                                             {"model": "Qwen/Qwen3-8B"},
		"M=Qwen/Qwen3-8B\n[ -n \"$SMALL\" ] && M=Qwen/Qwen3-0.6B\nvllm serve $M":               {"model": ""},
		"vllm serve m $EXTRA_ARGS": {"decode-tp": ""},
		`vllm serve m --kv-transfer-config '{"kv_connector":"NixlPushConnector","kv_buffer_device":"cpu","kv_connector_extra_config":{"num_threads":0}}'`: {
			"engine": "vllm-push", "memory": "host", "num-threads": "0",
		},
		`vllm serve m --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1"}'`: {"engine": "lmcache"},
		sglang + "--tp 8 --dp 8 --enable-dp-attention --page-size 64":               {"decode-tp": "8", "decode-dp-attention": "8", "block-size": "64"},
		sglang + "--tp 2 --dp 4 --disaggregation-decode-enable-radix-cache":         {"decode-tp": "2", "decode-dp-attention": "", "decode-prefix-cache": "true"},
		sglang + "--chunked-prefill-size -1":                                        {"chunked-prefill-size": "16777216"},
		engine.SGLangBackendParams + `='{"num_threads":"2"}' ` + sglang:             {"num-threads": "2"},
		"trtllm-serve Qwen/Qwen3-8B --tp_size 4 --enable_attention_dp":              {"engine": "trtllm", "model": "Qwen/Qwen3-8B", "decode-dp-attention": "4"},
	} {
		w := []Worker{parse(t, command)}
		load, err := WorkloadOf(unit.PerRole[[]Worker]{Prefill: w, Decode: w})
		require.NoError(t, err)
		got := map[string]string{}
		for _, s := range load.Stated {
			got[s.Flag] = s.Value
		}
		for flag, value := range want {
			assert.Equal(t, value, got[flag], "--%s of %s", flag, command)
		}
	}
}

func TestWorkersOfTwoDeploymentsAreNotTakenForOne(t *testing.T) {
	pair := func(prefill, decode string) (Workload, error) {
		return WorkloadOf(unit.PerRole[[]Worker]{Prefill: []Worker{parse(t, prefill)}, Decode: []Worker{parse(t, decode)}})
	}
	_, err := pair("vllm serve m", "sglang serve --model-path m")
	assert.ErrorContains(t, err, "runs SGLang, and an earlier one vLLM")
	load, err := pair("vllm serve Qwen/Qwen3-8B", "vllm serve Qwen/Qwen3-32B")
	require.NoError(t, err)
	assert.Nil(t, load.Model)
	assert.ErrorContains(t, load.ModelError, "serves Qwen3-32B, and an earlier one Qwen3-8B")
}

func TestRolesInAnEnginesOwnWords(t *testing.T) {
	for command, want := range map[string]unit.Role{
		"trtllm-serve m --server_role CONTEXT":     unit.Prefill,
		"python -m dynamo.vllm --is-decode-worker": unit.Decode,
		"vllm serve m --enable-chunked-prefill":    "",
		"vllm serve m --kv-role=kv_consumer":       unit.Decode,
	} {
		w := parse(t, command)
		assert.Equal(t, want, w.Role(), command)
	}
}

func TestAStatedValueHasItsPlaceAsFields(t *testing.T) {
	workers, _, err := Read("a:b.sh", []byte("export A=1\nvllm serve ${M:-Qwen/Qwen3-8B} --block-size 32 -tp $(nproc)\n"), unit.Decode, new(redact.Redactor))
	require.NoError(t, err)
	load, err := WorkloadOf(unit.PerRole[[]Worker]{Decode: workers})
	require.NoError(t, err)
	assert.Contains(t, load.Stated, Stated{Flag: "block-size", Value: "32", From: "a:b.sh:2", File: "a:b.sh", Line: 2})
	assert.Contains(t, load.Stated, Stated{Flag: "model", Value: "Qwen/Qwen3-8B", From: "a:b.sh:2" + MayChangeNote, File: "a:b.sh", Line: 2, MayChange: true})
	require.Len(t, load.Warnings, 1)
	assert.Equal(t, "decode-tp", load.Warnings[0].Flag)
}
