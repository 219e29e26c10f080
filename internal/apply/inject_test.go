package apply

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// jargon is in the sentences that the first release saved, and in the prompts that it wrote.
const jargon = `\baged\b|\bfresh\b|basis|modelled|not verified|did not help|not tried`

func save(t *testing.T, name, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func load(t *testing.T, path string) string {
	t.Helper()
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func TestAPromptOfTheFirstReleaseIsReplacedAndRemoved(t *testing.T) {
	old := load(t, "testdata/schema1-preset.dstack.yml")
	require.Regexp(t, jargon, old)
	own, _, _ := strings.Cut(old, "\n  [kvtune]")
	gpu, err := profiles.FindGPU("L40S")
	require.NoError(t, err)
	none := save(t, "none.env", "# nothing\n")
	removal := Source{EnvFiles: unit.PerRole[string]{Prefill: none, Decode: none}}
	inject := func(source Source, path string) string {
		document, err := Inject(t.Context(), InjectRequest{Source: source, Paths: []string{path}, Write: true})
		require.NoError(t, err)
		assert.True(t, document.Written)
		assert.NotRegexp(t, jargon, strings.Join(document.Warnings, "\n"))
		return load(t, path)
	}

	assert.Equal(t, own, inject(removal, save(t, "preset.yml", old)))

	path := save(t, "preset.yml", old)
	replaced := inject(Source{Result: "../../testdata/schema1/tune.json", GPU: gpu, GPUs: 4}, path)
	assert.True(t, strings.HasPrefix(replaced, own))
	assert.Equal(t, 1, strings.Count(replaced, "[kvtune]"))
	assert.NotRegexp(t, jargon, replaced)
	for _, text := range []string{
		"- UCX_TCP_PORT_RANGE (keeps UCX within", `put {"num_threads":8,`, "needs vLLM 0.34.0 or later", "crosses in 6.24 s",
		"without the NIXL thread setting, with which it reached at most 1.88 Gbit/s", "start with 2P+2D", "round_robin",
	} {
		assert.Contains(t, replaced, text)
	}
	assert.Equal(t, own, inject(removal, path))
}

func TestReasonsThatWereSavedAsSentencesAreWordedAnew(t *testing.T) {
	saved := save(t, "kv.json", `{"schema": 1, "command": "tune", "basis": "ucx-gpu", "gbps": 9, "candidates": [{"marks": ["pick"]}],
	 "env": {"prefill": {"UCX_TCP_TX_SEG_SIZE": "8k", "UCX_RNDV_SCHEME": "put_zcopy", "SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS": "{\"num_threads\":\"8\"}"}},
	 "nixl": {"num_threads": 8, "role": "prefill", "in_env": true, "needs": "release not verified"},
	 "reasons": [
	  {"names": ["UCX_TCP_TX_SEG_SIZE"], "why": "2.10x the rate without, fresh and aged averaged"},
	  {"names": ["UCX_RNDV_SCHEME"], "why": "1.20x the rate without, fresh and aged averaged"},
	  {"names": ["SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS"], "why": "1.50x the rate without, fresh and aged averaged"}]}`)
	document, err := Env(Source{Result: saved}, deploy.Block{Format: deploy.DstackPrompt}, "")
	require.NoError(t, err)
	assert.NotRegexp(t, jargon, document.Text)
	assert.Regexp(t, `- UCX_TCP_TX_SEG_SIZE \(fewer, larger.*\n- UCX_RNDV_SCHEME \(part of.*\n- SGLANG\w+ \(more connections.*needs SGLang \d`, document.Text)
}

func TestAnUncertainResultWithNoVariablesStillGivesTheSplit(t *testing.T) {
	gpu, err := profiles.FindGPU("L40S")
	require.NoError(t, err)
	document, err := Env(Source{Result: "../../testdata/schema1/fleet.json", GPU: gpu, GPUs: 4}, deploy.Block{Format: deploy.DstackPrompt}, "")
	require.NoError(t, err)
	assert.Regexp(t, `(?s)Keep any that you were given.*crosses in 963 ms.*start with 2P\+2D.*round_robin`, document.Text)
	assert.NotContains(t, document.Text, "slower case", "this file does not show on which server its KV time was taken")
}

func TestMultipathMayHaveANIXLSettingWherePlainTCPHasNone(t *testing.T) {
	r, err := result.Load("../../testdata/schema1/tune.json")
	require.NoError(t, err)
	r.NIXL, r.Multipath = nil, &result.Multipath{
		Env: r.Env, NIXL: &result.NIXL{Role: unit.Decode, Setting: `{"num_threads":0}`, Rates: result.Rates{Rate: 3}, RateWithout: 2},
	}
	path := filepath.Join(t.TempDir(), "kv.json")
	require.NoError(t, result.Save(path, r))
	loaded, err := Source{Result: path, Multipath: true}.load("")
	require.NoError(t, err)
	assert.JSONEq(t, `{"num_threads":0}`, loaded.Connector.Value)
}
