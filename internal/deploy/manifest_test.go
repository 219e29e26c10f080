package deploy

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestAnAnchorIsEditedWhereOnlyWorkersWithEqualValuesShareIt(t *testing.T) {
	graph := "kind: DynamoGraphDeployment\nspec:\n  services:\n    prefill:\n      envs: &e %s\n      extraPodSpec: {mainContainer: {image: x}}\n" +
		"    decode:\n      envs: *e\n      extraPodSpec: {mainContainer: {image: x}}\n"
	const compose = "x-common: &c\n  image: vllm\n  environment: {UCX_TCP_RX_SEG_SIZE: 128k}\nservices:\n  prefill: {<<: *c}\n  decode: {<<: *c}\n"
	equal := ucxenv.Both(ucxenv.SegmentsOf(unit.MiB))
	for _, before := range []string{fmt.Sprintf(graph, "[{name: A, value: a}]"), fmt.Sprintf(graph, "[]"), compose} {
		path := save(t, t.TempDir(), "f.yaml", before)
		_, err := Inject([]string{path}, request(tuned, Together))
		assert.ErrorContains(t, err, "shares its env with another worker")
		inject(t, request(equal, Together), path)
		assert.Equal(t, equal, envOf(t, path).Without("A"))
		assert.Equal(t, 1, strings.Count(load(t, path), tx))
		inject(t, request(ucxenv.Pair{}, Together), path)
		assert.Equal(t, before, load(t, path))
	}
	for _, text := range []string{
		compose + "  redis: {<<: *c}\n", compose + "  other: {<<: *c, command: sglang serve --disaggregation-mode decode}\n",
		fmt.Sprintf(graph, "[]") + "    Frontend: {envs: *e}\n",
	} {
		_, err := Inject([]string{save(t, t.TempDir(), "f.yaml", text)}, request(equal, Together))
		assert.ErrorIs(t, err, yamldoc.ErrShared, text)
	}
}

func TestWorkersWithoutAnEnvOfTheirOwnShareTheirBackends(t *testing.T) {
	const before = "kind: ModelBooster\nspec:\n  backend:\n    modelURI: hf://a/b\n    workers:\n    - type: prefill\n    - type: decode\n"
	path, equal := save(t, t.TempDir(), "f.yaml", before), ucxenv.Both(ucxenv.SegmentsOf(unit.MiB))
	_, err := Inject([]string{path}, request(tuned, Together))
	assert.ErrorContains(t, err, "cannot be set for one role")
	inject(t, request(equal, Together), path)
	assert.Equal(t, equal, envOf(t, path))
	assert.Contains(t, load(t, path), "\n    env:\n")
}

// srt-slurm passes each value through str.format_map, which fails on a single brace.
func TestARecipeHasItsBracesDoubled(t *testing.T) {
	path := save(t, t.TempDir(), "f.yaml", fixtures(t)["recipe.yaml"])
	inject(t, request(tuned, Together), path)
	assert.Contains(t, load(t, path), `'{{"num_threads": "4"}}'`)
	assert.Equal(t, tuned, envOf(t, path).Without("A"))
}

func TestAnOverlayIsEditedInItsTopmostLayerThatHoldsEachWorker(t *testing.T) {
	root := t.TempDir()
	layer := func(name, kustomization, file string) string {
		require.NoError(t, os.Mkdir(filepath.Join(root, name), 0o755))
		save(t, filepath.Join(root, name), "kustomization.yaml", kustomization)
		return save(t, filepath.Join(root, name), "workers.yaml", file)
	}
	whole := deployment("prefill", "image: vllm/vllm-openai:v0.21.0") + "---\n" + deployment("decode", "image: vllm/vllm-openai:v0.21.0")
	base := layer("base", "resources: [workers.yaml]\n", whole)
	layer("guide", "resources: [../base]\npatches: [{path: workers.yaml}]\n",
		deployment("prefill", "args: [m]")+"---\n"+deployment("decode", `args: [--kv-transfer-config, '{"kv_connector":"NixlConnector"}']`))
	mine := filepath.Dir(layer("mine", "resources: [../guide]\nimages: [{name: vllm/vllm-openai, newTag: v0.34.1}]\n", ""))

	r := withConnector(8, 4)
	r.Env = tuned
	warnings := inject(t, r, mine)
	assert.Contains(t, warnings, "guide/workers.yaml is a base of the overlay")
	assert.NotContains(t, warnings, "release")
	assert.Equal(t, whole, load(t, base))
	assert.Equal(t, tuned, built(t, mine))

	found, err := Describe([]string{mine}, strings.NewReader(""), new(redact.Redactor))
	require.NoError(t, err)
	require.Len(t, found.Workers.Decode, 1)
	decode := found.Workers.Decode[0]
	assert.Equal(t, []string{"0.34.1", "8", "256k"}, []string{decode.Option(engine.ImageRelease), decode.Option(engine.Threads), decode.Variables[tx].Value})
}
