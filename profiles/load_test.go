package profiles

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/finding"
)

func write(t *testing.T, path, text string) string {
	t.Helper()
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
	require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func emptyCache(t *testing.T) string {
	t.Helper()
	cache := t.TempDir()
	t.Setenv("HF_HUB_CACHE", cache)
	return cache
}

func TestBuiltInNames(t *testing.T) {
	emptyCache(t)
	for name, want := range map[string]struct {
		bytesPerToken Bytes
		bits          float64
	}{
		"meta-llama/Llama-3.2-3B-Instruct":             {114688, 16},
		"llama3.2-3b":                                  {114688, 16},
		"meta-llama/Meta-Llama-3.1-8B-Instruct":        {131072, 16},
		"RedHatAI/Llama-3.3-70B-Instruct-FP8-dynamic":  {327680, 8},
		"Llama-3.1-405B-Instruct-quantized.w4a16":      {516096, fourBits},
		"QWEN/QWEN3-32B-AWQ":                           {262144, fourBits},
		"Qwen/Qwen3-235B-A22B-Thinking-2507":           {192512, 16},
		"mistralai/Mistral-7B-Instruct-v0.3":           {131072, 16},
		"mistralai/Mixtral-8x7B-Instruct-v0.1":         {131072, 16},
		"openai/gpt-oss-120b":                          {73728, 4.46},
		"deepseek-ai/DeepSeek-R1-0528":                 {70272, 8},
		"moonshotai/Kimi-K2-Instruct-0905":             {70272, 8},
		"zai-org/GLM-4.5":                              {376832, 16},
		"google/gemma-3-27b-it":                        {507904, 16},
		"Qwen/Qwen3-0.6B":                              {114688, 16},
		"zai-org/GLM-4.5-Air-FP8":                      {188416, 8},
		"amd/Llama-3.1-405B-Instruct-FP8-KV":           {516096, 8},
		"nvidia/DeepSeek-R1-0528-NVFP4-v2":             {70272, fourBits},
		"nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8": {8192, 8},
		"nvidia/Llama-3_3-Nemotron-Super-49B-v1":       {200704, 16},
		"deepseek-ai/deepseek-r1-distill-llama-8b":     {131072, 16},
		"gptoss20b":         {49152, 5.25},
		"Qwen3.5-397B-A17B": {30720, 16},
	} {
		model, err := LoadModel(name)
		require.NoError(t, err, name)
		assert.Equal(t, want.bytesPerToken, model.BytesPerToken(KV16), name)
		assert.Equal(t, want.bits, model.Weights.Bits, name)
	}
	for _, model := range Models() {
		found, err := LoadModel(model.Name)
		require.NoError(t, err)
		assert.Equal(t, model, found)
	}
}

func TestOnlyAMisspellingGetsASuggestion(t *testing.T) {
	emptyCache(t)
	for name, meant := range map[string]string{
		"lama-3.1-8b": "Llama-3.1-8B", "Llamma-3.1-8B": "Llama-3.1-8B", "Qwne3-32B": "Qwen3-32B", "qwen3-8": "Qwen3-8B",
		"Llama-3.3-70B-Instrct": "Llama-3.3-70B", "Qwen3-235B": "Qwen3-235B-A22B",

		"Qwen3-14B": "", "Qwen-38B": "", "GLM-4.5V": "", "GLM-4.6": "", "DeepSeek-R1-0528-Qwen3-8B": "", "DeepSeek-V4.1-Flash": "",
		"DeepSeek-R3": "", "Llava-3.1-8B": "", "Mistral-8x7B": "", "Llama-3.3-Nemotron-Super-49B-v1.5": "", "gemma-3n-27b": "",
		"": "", strings.Repeat("x", 1<<20): "",
	} {
		_, err := LoadModel(name)
		require.ErrorIs(t, err, ErrUnknownModel, "%.50s", name)
		if meant == "" {
			assert.NotContains(t, finding.Hint(err), "meant", "%.50s", name)
		} else {
			assert.Contains(t, finding.Hint(err), "if you meant "+meant+",", name)
		}
	}
}

func TestANameWithAnotherNumberIsNeverTakenForTheOriginal(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		original := rapid.SampledFrom(Models()).Draw(t, "model").Name
		at := rapid.SampledFrom(regexp.MustCompile(`\d`).FindAllStringIndex(original, -1)).Draw(t, "digit")[0]
		other := (int(original[at]-'0') + rapid.IntRange(1, 9).Draw(t, "step")) % 10
		name := original[:at] + strconv.Itoa(other) + original[at+1:]
		if model, ok := builtinModel(name); ok {
			require.Equal(t, name, model.Name)
		} else {
			meant, _ := suggestModel(name)
			require.Empty(t, meant, name)
		}
	})
}

func TestServedModel(t *testing.T) {
	cache := emptyCache(t)
	write(t, filepath.Join(cache, "models--Acme--Tiny", "snapshots", "a", "config.json"), `{`+smallKeys+`}`)
	local := filepath.Dir(write(t, filepath.Join(t.TempDir(), "Qwen3-8B", "config.json"), `{`+smallKeys+`}`))
	model, err := ServedModel(local)
	require.NoError(t, err)
	assert.Equal(t, []LayerKind{gqa(4, 8, 64)}, model.Layers, "a config counts for more than its folder's name")

	absent := filepath.Join(t.TempDir(), "absent")
	for name, want := range map[string]string{
		"openai/gpt-oss-120b":                                "gpt-oss-120b",
		"Qwen/Qwen2.5-7B-Instruct@a09a354":                   "Qwen2.5-7B",
		absent + "/Llama-3.1-8B-Instruct":                    "Llama-3.1-8B",
		absent + "/Qwen/Qwen3-32B/":                          "Qwen3-32B",
		absent + "/Qwen--Qwen3-32B/1/config.json":            "Qwen3-32B",
		absent + "/hub/models--Qwen--Qwen3-8B/snapshots/abc": "Qwen3-8B",
		absent + "/hub/models--Acme--Tiny/snapshots/abc":     "Acme/Tiny",
		absent + "/tiny":                                     "Acme/Tiny",
		"Acme/Tiny":                                          "Acme/Tiny",
		absent + "/Qwen3-8B/my-draft":                        "",
		absent + "/model":                                    "",
		"/":                                                  "",
		"":                                                   "",
	} {
		model, err := ServedModel(name)
		assert.Equal(t, want, model.Name, name)
		assert.Equal(t, want == "", errors.Is(err, ErrUnknownModel), name)
	}
}

func TestBuiltinLike(t *testing.T) {
	model, err := parseConfig(`{` + llamaKeys + `}`)
	require.NoError(t, err)
	for name, want := range map[string]string{"Acme/Tuned": "Llama-3.1-8B", "mistralai/Mixtral-8x7B-v0.1": "Mixtral-8x7B", "Acme/Qwen3-8B": "Llama-3.1-8B"} {
		model.Name = name
		like, _ := BuiltinLike(model)
		assert.Equal(t, want, like.Name)
	}
	model.UnknownKeys = []string{"kv_trick"}
	_, ok := BuiltinLike(model)
	assert.False(t, ok, "the warning would be lost")
}

func TestFilesAndFolders(t *testing.T) {
	dir := t.TempDir()
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String("{\r\n" + smallKeys + "}\r\n")
	require.NoError(t, err)
	config := write(t, filepath.Join(dir, "mine", "config.json"), utf16)
	for path, name := range map[string]string{
		config:               "mine",
		filepath.Dir(config): "mine",
		write(t, filepath.Join(dir, "other.json"), "\ufeff{"+smallKeys+"}"): "other",
	} {
		model, err := LoadModel(path)
		require.NoError(t, err)
		assert.Equal(t, name, model.Name)
		assert.Equal(t, Bytes(8192), model.BytesPerToken(KV16))
	}
	_, err = LoadModel(dir)
	assert.ErrorContains(t, err, "has no config.json")
	_, err = LoadModel(filepath.Join(dir, "Qwen3-8B"))
	assert.ErrorIs(t, err, fs.ErrNotExist, "a wrong path is not a built-in name")
}

func TestTheHuggingFaceCache(t *testing.T) {
	cache := emptyCache(t)
	repo := filepath.Join(cache, "models--Acme--Qwen3-8B")
	write(t, filepath.Join(repo, "snapshots", "aaa", "config.json"), `{`+smallKeys+`}`)
	old := write(t, filepath.Join(repo, "snapshots", "bbb", "config.json"), `{`+llamaKeys+`}`)
	require.NoError(t, os.Chtimes(old, time.Time{}, time.Unix(1e9, 0)))
	layersOf := func(name string) int {
		model, err := LoadModel(name)
		require.NoError(t, err)
		return model.Layers[0].Count
	}
	assert.Equal(t, 4, layersOf("acme/qwen3-8b"), "the newest snapshot")
	write(t, filepath.Join(repo, "refs", "main"), "bbb\n")
	assert.Equal(t, 32, layersOf("Acme/Qwen3-8B"), "the main branch")
	assert.Equal(t, 32, layersOf(repo))
	assert.Equal(t, 36, layersOf("Qwen3-8B"), "a bare built-in name")

	write(t, filepath.Join(cache, "models--Acme--Tiny", "snapshots", "a", "config.json"), `{`+smallKeys+`}`)
	model, err := LoadModel("tiny")
	require.NoError(t, err)
	assert.Equal(t, "Acme/Tiny", model.Name)
	write(t, filepath.Join(cache, "models--Other--Tiny", "snapshots", "a", "config.json"), `{`+llamaKeys+`}`)
	_, err = LoadModel("tiny")
	assert.ErrorContains(t, err, "Acme/Tiny, Other/Tiny")
}

func TestTheCacheFollowsHuggingFacesVariables(t *testing.T) {
	for _, name := range []string{"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HOME", "XDG_CACHE_HOME"} {
		t.Setenv(name, "")
	}
	for _, c := range [][3]string{
		{"HOME", "/me", "/me/.cache/huggingface/hub"},
		{"XDG_CACHE_HOME", "/xdg", "/xdg/huggingface/hub"},
		{"HF_HOME", "~/hf", "/me/hf/hub"},
		{"HF_HUB_CACHE", "/models", "/models"},
	} {
		t.Setenv(c[0], c[1])
		assert.Equal(t, c[2], hubCache())
	}
}

func TestFindGPU(t *testing.T) {
	for name, want := range map[string]string{
		"l40s": "L40S", "NVIDIA L4": "L4", "L40S:48GB": "L40S", "A10G": "A10G", "a10": "A10",
		"H100": "H100-SXM", "h100_pcie": "H100-PCIe", "NVIDIA H100 80GB HBM3": "H100-SXM", "H200": "H200-SXM",
		"A100": "A100-80GB-SXM", "A100:40GB": "A100-40GB", "NVIDIA A100-SXM4-40GB": "A100-40GB", "NVIDIA A100 80GB PCIe": "A100-80GB-PCIe",
		"RTXPRO6000": "RTX-PRO-6000-Server", "NVIDIA RTX PRO 6000 Blackwell Server Edition": "RTX-PRO-6000-Server",
		"NVIDIA RTX PRO 6000 Blackwell Workstation Edition": "RTX-PRO-6000-Workstation", "RTX PRO 6000 Max-Q": "",
		"H20": "H20-96GB", "H20:141GB": "H20-141GB", "NVIDIA B300 SXM6 AC": "B300", "gb200": "GB200", "MI325X": "MI325X",
		"AMD Instinct MI355X": "MI355X", "MI350X": "", "AMD Instinct MI300X": "MI300X",
		"L40": "", "H100 NVL": "", "H100:94GB": "", "GH200": "", "": "", "nvidia": "",
	} {
		gpu, err := FindGPU(name)
		assert.Equal(t, want, gpu.Name, name)
		assert.Equal(t, want == "", err != nil, name)
	}
	for _, gpu := range GPUs() {
		found, _ := FindGPU(gpu.Name)
		assert.Equal(t, gpu, found)
	}
}

func TestTheServerEditionHasItsOwnBandwidth(t *testing.T) {
	gpu, err := FindGPU("RTX PRO 6000 Server Edition")
	require.NoError(t, err)
	assert.Equal(t, 1597.0, gpu.MemoryGBs)
}

func TestPresets(t *testing.T) {
	load := func(text string) (Preset, error) {
		return LoadPreset(write(t, filepath.Join(t.TempDir(), "p.yml"), text))
	}
	for text, want := range map[string]Preset{
		"repo: a/b\nmax_ttft: 675\nconcurrency: '4'\ninput_tokens: 10_000\noutput_tokens: 2\nshared_prefix_tokens: 9\nmin_context_length: 32768\n": {
			Model: "a/b", InputTokens: 10000, OutputTokens: 2, SharedPrefixTokens: 9, Concurrency: 4, MinContextLength: 32768,
			MaxTTFT: Duration(675 * time.Millisecond),
		},
		"base: a/b\n":                           {Model: "a/b", InputTokens: 1024, OutputTokens: 1024},
		"model: a/b\ndataset: random\n":         {Model: "a/b", InputTokens: 1024, OutputTokens: 1024},
		"model: {repo: a/b, name: served}\n":    {Model: "a/b", InputTokens: 1024, OutputTokens: 1024},
		"model: {base: a/b}\ndataset: sharegpt": {Model: "a/b", Dataset: "sharegpt"},
	} {
		got, err := load("type: preset\n" + text)
		require.NoError(t, err, text)
		assert.Equal(t, want, got)
	}
	for text, want := range map[string]string{
		"type: service\nmodel: a/b":                  "p.yml:1: this is not a dstack preset",
		"- 1":                                        "this is not a dstack preset",
		"type: preset":                               "names no model",
		"type: preset\nrepo: a\nbase: b":             "p.yml:3: a preset names its model once",
		"type: preset\nrepo: a\nmax_ttft: 1s":        `p.yml:3: max_ttft must be a whole number from 1 to 3600000, not "1s"`,
		"type: preset\nrepo: a\nconcurrency: [1]":    "concurrency must be a whole number",
		"type: preset\nrepo: a\ninput_tokens: NaN":   "input_tokens must be a whole number",
		"type: preset\nrepo: a\ninput_token: 10000":  "p.yml:3: unknown key input_token",
		"type: preset\nrepo: a\nInput_Tokens: 10000": "unknown key Input_Tokens",
		"type: preset\nrepo: a\n---\ntype: preset\n": "document",
	} {
		_, err := load(text)
		assert.ErrorContains(t, err, want)
	}
}
