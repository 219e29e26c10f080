package deploy

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

func throughShell(t *testing.T, lines string) string {
	shell := exec.Command(testenv.Program(t, "sh"), "-c", lines+"\nprintf %s \"$UCX_A\"")
	shell.Dir = t.TempDir()
	output, err := shell.CombinedOutput()
	require.NoError(t, err, lines)
	return string(output)
}

func TestAValueStaysTextOrIsRefused(t *testing.T) {
	var parsed struct {
		Env      []struct{ Value string }
		Commands []string
		Services map[string]struct{ Environment map[string]string }
	}
	fromYAML := func(text string) { require.NoError(t, yaml.Unmarshal([]byte(text), &parsed), text) }
	readers := map[Format]func(text string) string{
		Shell:      func(text string) string { return throughShell(t, text) },
		Dotenv:     func(text string) string { return throughShell(t, text) },
		Dstack:     func(text string) string { fromYAML(text); return throughShell(t, parsed.Commands[0]) },
		Kubernetes: func(text string) string { fromYAML(text); return parsed.Env[0].Value },
		Compose:    func(text string) string { fromYAML(text); return parsed.Services["decode"].Environment["UCX_A"] },
		DstackPrompt: func(text string) string {
			return throughShell(t, text[strings.Index(text, "export "):strings.Index(text, promptClose)])
		},
		JSON: func(text string) string {
			var env ucxenv.Set
			require.NoError(t, json.Unmarshal([]byte(text), &env))
			return env["UCX_A"]
		},
	}
	for value, refusedBy := range map[string][]Format{
		`{"a": "b"}`: nil, "a # b: c": nil, "y": nil, "": nil, "~": nil, " *é ": nil, "`id`": nil,
		`it's "q" \n`:     {Dotenv},
		"one\nB=2 \n  x":  {Dotenv},
		"$(id)":           {Kubernetes, Compose},
		"${{ secrets.X}}": {Dotenv, Dstack, DstackPrompt, Kubernetes, Compose},
		"\x1b[2J":         Formats(),
	} {
		for format, read := range readers {
			text, err := Block{Tuning: Tuning{Env: ucxenv.Pair{Decode: ucxenv.Set{"UCX_A": value}}}, Format: format, Role: unit.Decode}.Text()
			if err != nil {
				assert.Contains(t, refusedBy, format, "%q: %v", value, err)
				continue
			}
			assert.NotContains(t, refusedBy, format, value)
			assert.Equal(t, value, read(text), text)
		}
	}
}

func TestBadNamesAndBrokenPairsGetNoBlock(t *testing.T) {
	for want, env := range map[string]ucxenv.Set{"not a variable name": {"A;id": "1"}, "crashes decode": {tx: "1m", rx: "1m"}} {
		_, err := Block{Tuning: Tuning{Env: ucxenv.Pair{Prefill: env}}, Format: Shell}.Text()
		assert.ErrorContains(t, err, want)
	}
}

// overlay makes a base with llm-d's two Deployments, and an empty folder beside it.
func overlay(t *testing.T) string {
	root := t.TempDir()
	base, folder := filepath.Join(root, "base"), filepath.Join(root, "overlay")
	require.NoError(t, os.Mkdir(base, 0o755))
	require.NoError(t, os.Mkdir(folder, 0o755))
	save(t, base, "kustomization.yaml", "resources: [all.yaml]\n")
	save(t, base, "all.yaml", deployment("prefill", "image: example/llm\nenv: [{name: OWN, value: x}]")+"---\n"+deployment("decode", "image: example/llm\nenv: []"))
	return folder
}

// built runs the real kustomize, and checks that each Deployment still has its one whole container.
func built(t *testing.T, folder string) ucxenv.Pair {
	output, err := exec.Command(testenv.Program(t, "kustomize"), "build", folder).CombinedOutput()
	require.NoError(t, err, string(output))
	require.Equal(t, 2, strings.Count(string(output), "image: "))
	require.Equal(t, 2, strings.Count(string(output), "name: modelserver"))
	require.NotContains(t, string(output), "value: n\n", "the API server would read a boolean")
	return envOf(t, save(t, t.TempDir(), "built.yaml", string(output))).Without("OWN", "ZONE")
}

func writePatches(t *testing.T, block Block, folder string) {
	plan, err := block.Patches(folder)
	require.NoError(t, err)
	require.NoError(t, plan.Write())
}

func TestPatchesTakeTheStepsOfARollingUpdate(t *testing.T) {
	folder := t.TempDir()
	own := "image: example/llm\nenv: [{name: " + tx + ", value: 512k}, {name: " + rx + ", value: 1m}]"
	save(t, folder, "base.yaml", deployment("prefill", own)+"---\n"+deployment("decode", own))
	save(t, folder, "kustomization.yaml", "resources: [base.yaml]\n"+Block{}.patchList())
	for _, step := range []struct {
		size    unit.Bytes
		doubt   string
		rollout Rollout
		tx, rx  string
	}{
		{256 * unit.KiB, "modelled", Rolling, "512k", "1m"},
		{256 * unit.KiB, "", Rolling, "256k", "1m"},
		{2 * unit.MiB, "", Rolling, "1m", "2m"},
		{2 * unit.MiB, "", Rolling, "1m", "2m"},
		{2 * unit.MiB, "", StageTX, "2m", "2m"},
		{unit.MiB, "inconclusive", Together, "2m", "2m"},
	} {
		writePatches(t, Block{Tuning: Tuning{Env: ucxenv.Both(ucxenv.SegmentsOf(step.size)), Uncertainty: step.doubt}, Rollout: step.rollout}, folder)
		assert.Equal(t, ucxenv.Both(ucxenv.Set{tx: step.tx, rx: step.rx}), built(t, folder), "%+v", step)
	}
}

func TestABlockForARollingTargetIsSafeBesideTheDefaults(t *testing.T) {
	for format, want := range map[Format]string{Dstack: "64k", Kubernetes: "64k", Compose: "64k", Shell: "256k", DstackPrompt: "256k"} {
		for rollout, want := range map[Rollout]string{Rolling: want, StageTX: "256k", Together: "256k", StageRX: ""} {
			step, pending, err := Block{Tuning: Tuning{Env: tuned}, Format: format, Rollout: rollout}.Step()
			require.NoError(t, err)
			assert.Equal(t, [2]string{want, "256k"}, [2]string{step.Env.Decode[tx], step.Env.Decode[rx]}, format)
			assert.Equal(t, want == "64k", pending != "")
		}
	}
}

func TestKustomizeBuildsThePatches(t *testing.T) {
	folder := overlay(t)
	for _, env := range []ucxenv.Pair{tuned, ucxenv.Both(nil)} {
		block := Block{Tuning: Tuning{Env: env}, Format: Kustomize, Rollout: Together}
		writePatches(t, block, folder)
		list, err := block.Text()
		require.NoError(t, err)
		save(t, folder, "kustomization.yaml", "resources: [../base]\n"+list)
		assert.Equal(t, env, built(t, folder))
	}
}

func TestKustomizeBuildsWhatInjectEdited(t *testing.T) {
	inline, files := overlay(t), overlay(t)
	save(t, inline, "kustomization.yaml", fixtures(t)["kustomization.yaml"])
	save(t, files, "kustomization.yaml", "resources: [../base]\npatches: [{path: p.yaml}, {path: d.yaml}]\n")
	save(t, files, "p.yaml", deployment("prefill", "args: [--kv-role=kv_producer]"))
	save(t, files, "d.yaml", deployment("decode", "args: [--kv-role=kv_consumer]"))
	for _, folder := range []string{inline, files} {
		inject(t, request(tuned, Together), folder)
		assert.Equal(t, tuned, built(t, folder))
	}
}

func TestPatchesThatWouldDoHarmAreNotWritten(t *testing.T) {
	for hint, file := range map[string][2]string{
		"move it":       {"kvtune-decode.yaml", "mine: true\n"},
		"kvtune inject": {"set.yaml", fixtures(t)["set.yaml"]},
		"--container":   {"d.yaml", strings.ReplaceAll(deployment("decode", "image: x"), "modelserver", "vllm")},
	} {
		folder := t.TempDir()
		save(t, folder, file[0], file[1])
		_, err := Block{Tuning: Tuning{Env: tuned}, Format: Kustomize}.Patches(folder)
		assert.Contains(t, finding.Hint(err), hint)
		assert.NoFileExists(t, filepath.Join(folder, "kvtune-prefill.yaml"))
	}
}
