package live

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
)

// The tests on a real cluster and a real sshd are in cmd/kvtune.

// podOf is a ready pod on a node of its own, whose owner's name is its own up to the last dash.
func podOf(name, labels, command string, more ...string) string {
	return fmt.Sprintf(`{"kind":"Pod","metadata":{"name":%q,"namespace":"llm","labels":{%s},"ownerReferences":[{"name":%q}]%s},
		"spec":{"nodeName":%[1]q,"containers":[{"name":"main","image":"corp/llm:1","command":["sh","-c",%[5]q],"resources":{"limits":{"memory":"9Gi"}}}]},
		"status":{"phase":"Running","containerStatuses":[{"name":"main","ready":true,"state":{"running":{}}}]}}`,
		name, labels, name[:strings.LastIndex(name, "-")], strings.Join(more, ""), command)
}

const serve = `UCX_TCP_RX_SEG_SIZE=1m vllm serve Qwen/Qwen3-8B --kv-transfer-config '{"kv_connector":"NixlConnector"}'`

var sound = []string{podOf("prefill-a", `"app":"chat"`, serve), podOf("decode-a", `"app":"chat"`, serve)}

func find(t *testing.T, selector string, pods ...string) (*Deployment, error) {
	dir := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(dir, "pods"), []byte(`{"items":[`+strings.Join(pods, ",")+`]}`), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "kubectl"), []byte("#!/bin/sh\nexec cat \"${0%/*}/pods\"\n"), 0o700))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	return Find(t.Context(), Target{Kube: true, Kubectl: Kubectl{Selector: selector}}, new(redact.Redactor))
}

func TestWhichPodsAreWorkers(t *testing.T) {
	const dynamo = "UCX_TCP_RX_SEG_SIZE=1m python3 -m dynamo.vllm --model Qwen/Qwen3-8B"
	for name, c := range map[string]struct {
		pod, decode string
		whole       bool
		smallestRX  unit.Bytes
	}{
		"a node that joins a worker":    {podOf("decode-0-1", "", "ray start --block"), "pod/decode-a, pod/decode-0-1", true, 64 * unit.KiB},
		"a tool with a role's name":     {podOf("decode-debug-x", "", "sleep inf"), "pod/decode-a", false, 64 * unit.KiB},
		"a server without a role":       {podOf("w-x", "", strings.Replace(serve, "1m", "256k", 1)), "pod/decode-a", false, 256 * unit.KiB},
		"an old pod that still drains":  {podOf("decode-old", "", strings.Replace(serve, "1m", "128k", 1), `,"deletionTimestamp":"2026-01-01T00:00:00Z"`), "pod/decode-a", false, 128 * unit.KiB},
		"Dynamo's worker with no role":  {strings.Replace(podOf("w-x", "", dynamo), `[{"name":"w"}]`, `[{"name":"decode"}]`, 1), "pod/decode-a, pod/w-x", true, unit.MiB},
		"Dynamo's encoder":              {podOf("w-x", "", dynamo+" --multimodal-encode-worker"), "pod/decode-a", true, unit.MiB},
		"a server that is not split up": {podOf("embed-x", "", "vllm serve Qwen/Qwen3-0.6B"), "pod/decode-a", true, unit.MiB},
	} {
		d, err := find(t, "", append(sound[:2:2], c.pod)...)
		require.NoError(t, err, name)
		assert.Equal(t, "prefill: pod/prefill-a; decode: "+c.decode, d.Describe(), name)
		assert.Equal(t, c.whole, d.IsWhole(), name)
		pair, err := d.Pair()
		require.NoError(t, err, name)
		var r result.Result
		pair.record(&r)
		assert.Equal(t, c.smallestRX, r.Running.SmallestRX, name)
	}
}

func TestPodsThatOnlyTheirNamesMarkNeedASelector(t *testing.T) {
	pods := []string{podOf("cache-prefill-a", "", "python warm.py"), podOf("video-decode-a", "", "ffmpeg")}
	d, err := find(t, "", pods...)
	require.NoError(t, err)
	assert.Contains(t, finding.Hint(d.Missing(unit.Decode)), "--selector")
	d, err = find(t, "team=llm", pods...)
	require.NoError(t, err)
	assert.NoError(t, d.Missing(unit.Decode))
}

func TestSeveralDeployments(t *testing.T) {
	other := strings.Replace(serve, "8B", "32B", 1)
	numbered := []string{
		podOf("llama-3-prefill-a", `"app":"3"`, serve), podOf("llama-3-decode-a", `"app":"3"`, serve),
		podOf("llama-4-prefill-a", `"app":"4"`, other), podOf("llama-4-decode-a", `"app":"4"`, other),
	}
	_, err := find(t, "app", numbered...)
	assert.ErrorContains(t, err, "\n--selector app,app=3: llama-3-decode (decode), llama-3-prefill (prefill)\n--selector app,app=4: ")

	twoKinds := []string{sound[0], sound[1], podOf("l40-prefill-a", `"app":"chat","gpu":"l40"`, serve)}
	_, err = find(t, "", twoKinds...)
	assert.ErrorContains(t, err, "\nl40-prefill (prefill): app=chat gpu=l40")
	assert.Contains(t, finding.Hint(err), "if all these are one, say so with --selector app=chat")
	_, err = find(t, "app=chat", twoKinds...)
	assert.NoError(t, err)
}

func TestAMemoryLimitThatCannotBeReadIsARisk(t *testing.T) {
	d, err := find(t, "", sound...)
	require.NoError(t, err)
	pair, err := d.Pair()
	require.NoError(t, err)
	pair.ends.Prefill.visit, pair.ends.Decode.visit = &remote.End{FreeMemory: 8 * unit.GiB, Limited: true}, &remote.End{FreeMemory: 500 * unit.GiB}
	risks, err := pair.Check(tune.Task{})
	require.NoError(t, err)
	assert.Contains(t, risks, "the free memory of pod/decode-a could not be read")
	assert.NotContains(t, risks, "the free memory of pod/prefill-a could not be read")
}
