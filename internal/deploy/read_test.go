package deploy

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/worker"
)

func TestRolesInEachLayout(t *testing.T) {
	want := map[string]string{
		"groups.dstack.yml":   "1=prefill 2=decode router=0",
		"replicas.dstack.yml": "0=prefill 1=decode",
		"task.dstack.yml":     "prefill=prefill decode=decode router=0",
		"objects.yaml":        "first=prefill second=decode second=decode",
		"set.yaml":            "prefill=prefill decode=decode",
		"graphs.yaml":         "Reader=prefill Writer=decode reader=prefill writer=decode",
		"values.yaml":         "prefill=prefill decode=decode",
		"kustomization.yaml":  "prefill=prefill decode=decode",
		"launch.sh":           "server-1=prefill server-2=decode router=server-3",
		"operators.yaml":      "served=decode prefill=prefill runtime=prefill decoderConfig=decode prefill=prefill prefill=prefill decode=decode start-decode.sh=decode router=routerConfig",
		"stack.yaml":          "first=prefill second=decode",
		"ray.yaml":            "prefill_config=prefill decode_config=decode",
		"recipe.yaml":         "prefill=prefill decode=decode",
		"compose.yaml":        "prefill-0=prefill gpu1=decode",
	}
	for name := range fixtures(t) {
		f, err := readFile("testdata/layouts/" + name)
		require.NoError(t, err)
		var got []string
		for _, w := range f.Servers {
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
	f, err := readFile(path)
	require.NoError(t, err)
	secrets := new(redact.Redactor)
	router, prefill := f.Routers[0].Worker(secrets), f.Servers[0].Worker(secrets)
	assert.Equal(t, "round_robin", router.Option(engine.PrefillPolicy))
	assert.Equal(t, engine.SGLang, prefill.Engine)
	assert.Equal(t, engine.NIXL, prefill.Backend())
	assert.Equal(t, "example/small", prefill.Option(engine.Model))
	assert.Equal(t, "example/sglang:1", f.Servers[0].Image)
	assert.Equal(t, []worker.Variable{
		variable("HF_TOKEN", "", path, 6, true), variable("MODE", "decode", path, 23, false), variable("MODEL", "example/small", path, 7, false),
	}, f.Servers[1].Env().List())
}

func TestBackends(t *testing.T) {
	const sglang, vllm = "python -m sglang.launch_server --disaggregation-mode decode", "vllm serve --kv-transfer-config "
	for command, want := range map[string]engine.Backend{
		sglang: engine.Mooncake,
		sglang + " --disaggregation-transfer-backend mori":                                              "mori",
		sglang + " --disaggregation-transfer-backend $LATER":                                            "",
		"SGLANG_DISAGGREGATION_NIXL_BACKEND=UCCL " + sglang + " --disaggregation-transfer-backend nixl": "UCCL",
		vllm + `'{"kv_connector": "MooncakeConnector"}'`:                                                engine.Mooncake,
		vllm + `"{\"kv_connector\":\"NixlConnector\"}"`:                                                 engine.NIXL,
		vllm + `'{"kv_connector":"NixlConnector","kv_connector_extra_config":{"backends":["UCCL"]}}'`:   "UCCL",
		vllm + `'{"kv_connector":"NixlConnector","kv_connector_extra_config":{"backends":["UCX"]}}'`:    engine.NIXL,
		vllm + `'{"kv_connector":"MultiConnector","connectors":[{"kv_connector":"NixlConnector"}]}'`:    engine.NIXL,
	} {
		f, err := parse("f.yml", "type: task\ncommands:\n- |\n  "+command, Names{})
		require.NoError(t, err)
		assert.Equal(t, want, f.Servers[0].backend, command)
	}
}

func TestOneLongEnvForManyWorkersIsRefused(t *testing.T) {
	text := "type: task\nenv: [" + strings.Repeat("A=1,", 20_000) + "]\ngroups: [" + strings.Repeat("{},", 101) + "]"
	_, err := parse("f.yml", text, Names{})
	assert.ErrorContains(t, err, "limit of 150000 variables")
}
