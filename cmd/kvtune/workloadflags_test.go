package main

import (
	"strings"
	"testing"
	"time"

	"github.com/spf13/pflag"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

func parseWorkloadFlags(t *testing.T, line string) *workloadFlags {
	t.Helper()
	var f workloadFlags
	flags := pflag.NewFlagSet("test", pflag.ContinueOnError)
	flags.Bool("other", false, "")
	f.register(flags)
	require.NoError(t, flags.Parse(strings.Fields(line)))
	return &f
}

func TestNoWorkloadFlagsMeanTheDefaultWorkload(t *testing.T) {
	f := parseWorkloadFlags(t, "--other")
	assert.False(t, f.given())
	j, err := f.resolve()
	require.NoError(t, err)
	assert.Equal(t, profiles.DefaultWorkload(), *j.Workload)
	assert.Equal(t, 2, j.Transfer.Inflight)
}

func TestEveryWorkloadFlagReachesTheWorkload(t *testing.T) {
	f := parseWorkloadFlags(t, "--model qwen3-32b --engine SGLang --engine-version 0.5.9 --kv-dtype fp8 --prefill-tp 2 --decode-tp 4 "+
		"--block-size 64 --chunked-prefill-size 2048 --input-tokens 0900 --output-tokens 7 --shared-prefix-tokens 100 "+
		"--concurrency 3 --max-ttft 675ms --inflight 5")
	assert.True(t, f.given())
	j, err := f.resolve()
	require.NoError(t, err)
	assert.Equal(t, "Qwen3-32B", j.Workload.Model.Name)
	assert.Equal(t, profiles.Workload{
		Model: j.Workload.Model, Engine: profiles.SGLang, EngineVersion: "0.5.9", KVDType: profiles.KV8, PrefillTP: 2, DecodeTP: 4,
		BlockSize: 64, ChunkedPrefillSize: 2048, InputTokens: 900, OutputTokens: 7, SharedPrefixTokens: 100,
		Concurrency: 3, MaxTTFT: unit.Duration(675 * time.Millisecond),
	}, *j.Workload)
	assert.Equal(t, 5, j.Transfer.Inflight)
}

func TestABareShapeTakesItsEngineFromItsOp(t *testing.T) {
	for flags, engine := range map[string]profiles.Engine{
		"": profiles.VLLM, "--op write": profiles.VLLMPush, "--engine sglang": profiles.SGLang, "--op write --engine sglang": profiles.SGLang,
	} {
		j, err := parseWorkloadFlags(t, "--descriptors 4 --descriptor-size 64KiB --inflight 1 --max-ttft 1s "+flags).resolve()
		require.NoError(t, err)
		want, err := profiles.Shape(engine, 4, 64*unit.KiB)
		require.NoError(t, err)
		want.Inflight = 1
		assert.Equal(t, tune.Job{Transfer: want, Engine: engine, MaxTTFT: unit.Duration(time.Second), Concurrency: 16}, j)
	}
}

func TestWorkloadFlagsThatDisagreeAreUsageErrors(t *testing.T) {
	for line, want := range map[string]string{
		"--descriptors 4 --model qwen3-8b":       "--model would have no effect",
		"--engine vllm --op write":               "posts a read",
		"--chunked-prefill-size 512":             "no effect on vllm",
		"--descriptor-size 0":                    "descriptor size must be",
		"--descriptors 2000000":                  "descriptors must be",
		"--descriptors 4 --concurrency 99999999": "concurrency must be",
		"--inflight 1000":                        "--inflight must be",
		"--shared-prefix-tokens 10000":           "part of the input",
		"--model nonesuch":                       "unknown model",
		"--max-ttft 2h":                          "TTFT cap",
	} {
		_, err := parseWorkloadFlags(t, line).resolve()
		assert.ErrorContains(t, err, want)
		assert.ErrorAs(t, err, &usageError{}, line)
	}
}
