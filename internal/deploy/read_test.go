package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/profiles"
)

func TestRolesInEachLayout(t *testing.T) {
	want := map[string]string{
		"groups.dstack.yml":   "1=prefill 2=decode router=0",
		"replicas.dstack.yml": "0=prefill 1=decode",
		"task.dstack.yml":     "prefill=prefill decode=decode router=0",
		"objects.yaml":        "first=prefill second=decode second=decode",
		"set.yaml":            "prefill=prefill decode=decode",
		"graphs.yaml":         "Reader=prefill Writer=decode reader=prefill writer=decode router=Front",
		"values.yaml":         "prefill=prefill decode=decode",
		"kustomization.yaml":  "prefill=prefill decode=decode",
		"compose.yaml":        "prefill-0=prefill gpu1=decode",
	}
	for name := range fixtures(t) {
		f, err := Read("testdata/layouts/" + name)
		require.NoError(t, err)
		var got []string
		for _, w := range f.Workers {
			got = append(got, fmt.Sprintf("%s=%s", w.Name, w.Role))
		}
		for _, router := range f.Routers {
			got = append(got, "router="+router.Name)
		}
		assert.Equal(t, want[name], strings.Join(got, " "), name)
	}
}

func TestWhatADstackWorkerShows(t *testing.T) {
	const path = "testdata/layouts/groups.dstack.yml"
	f, err := Read(path)
	require.NoError(t, err)
	assert.Equal(t, []string{"gpus", "spare"}, f.Fleets)
	assert.Contains(t, f.Routers[0].Words, "round_robin")
	prefill, decode := f.Workers[0], f.Workers[1]
	assert.Equal(t, profiles.SGLang, prefill.Engine)
	assert.Equal(t, NIXL, prefill.Backend)
	assert.Equal(t, "example/sglang:1", prefill.Image)
	assert.Equal(t, `{gpu: "L40S:1"}`, prefill.Resources)
	assert.Equal(t, []string{"python", "-m", "sglang.launch_server", "--model-path", "example/small"}, prefill.Words[:5])
	assert.Equal(t, []Variable{
		{Name: "HF_TOKEN", File: path, Line: 6, Unknown: true},
		{Name: "MODE", Value: "decode", File: path, Line: 23},
		{Name: "MODEL", Value: "example/small", File: path, Line: 7},
	}, decode.Env())
}

func TestBackends(t *testing.T) {
	const sglang, vllm = "python -m sglang.launch_server --disaggregation-mode decode", "vllm serve --kv-transfer-config "
	for command, want := range map[string]Backend{
		sglang: "mooncake",
		sglang + " --disaggregation-transfer-backend mori":                                              "mori",
		sglang + " --disaggregation-transfer-backend $LATER":                                            "",
		"SGLANG_DISAGGREGATION_NIXL_BACKEND=UCCL " + sglang + " --disaggregation-transfer-backend nixl": "nixl/uccl",
		vllm + `'{"kv_connector": "MooncakeConnector"}'`:                                                "mooncake",
		vllm + `"{\"kv_connector\":\"NixlConnector\"}"`:                                                 NIXL,
		vllm + `'{"kv_connector":"NixlConnector","kv_connector_extra_config":{"backends":["UCCL"]}}'`:   "nixl/uccl",
		vllm + `'{"kv_connector":"NixlConnector","kv_connector_extra_config":{"backends":["UCX"]}}'`:    NIXL,
		vllm + `'{"kv_connector":"MultiConnector","connectors":[{"kv_connector":"NixlConnector"}]}'`:    NIXL,
	} {
		f, err := parse("f.yml", "type: task\ncommands:\n- |\n  "+command, Names{})
		require.NoError(t, err)
		assert.Equal(t, want, f.Workers[0].Backend, command)
	}
}

func TestOneLongEnvForManyWorkersIsRefused(t *testing.T) {
	text := "type: task\nenv: [" + strings.Repeat("A=1,", 20_000) + "]\ngroups: [" + strings.Repeat("{},", 101) + "]"
	_, err := parse("f.yml", text, Names{})
	assert.ErrorContains(t, err, "limit of 150000 variables")
}
