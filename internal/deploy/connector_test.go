package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

func withConnector(threads, split int) Request {
	r := request(ucxenv.Both(ucxenv.Set{rx: "1m"}), Together)
	r.Connector = Connector{Setting: engine.Of(engine.VLLM).Setting(threads, split), Role: unit.Decode}
	return r
}

// configSeen runs a script in a real shell, and gives the JSON that its decode server got.
func configSeen(t *testing.T, script string) string {
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "vllm"), []byte(`#!/bin/sh
while [ $# -gt 0 ]; do
	case $1 in --kv-transfer-config) printf %s "$2" > seen;; --kv-transfer-config=*) printf %s "${1#*=}" > seen;; esac
	shift
done
`), 0o755))
	sh := exec.Command(testenv.Program(t, "bash"), "-ec", script)
	sh.Dir, sh.Env = folder, []string{"PATH=" + folder + ":" + os.Getenv("PATH"), "ID=e7", "PORT=9"}
	output, err := sh.CombinedOutput()
	require.NoError(t, err, "%s\n%s", output, script)
	return load(t, filepath.Join(folder, "seen"))
}

func TestARealShellGivesTheServerTheConnectorSetting(t *testing.T) {
	const plain = `{"kv_connector":"NixlConnector","kv_role":"kv_consumer"}`
	escaped := strings.ReplaceAll(plain, `"`, `\"`)
	for name, script := range map[string]string{
		"single quotes":   `vllm serve m --kv-transfer-config '` + plain + `'`,
		"equals sign":     `vllm serve m --kv-transfer-config='` + plain + `'`,
		"double quotes":   `vllm serve m --kv-transfer-config "` + escaped + `"`,
		"inner shell":     `bash -c "vllm serve m --kv-transfer-config '` + escaped + `'"`,
		"twice escaped":   `bash -c "vllm serve m --kv-transfer-config \"` + strings.ReplaceAll(plain, `"`, `\\\"`) + `\""`,
		"a variable":      "KV='{}'\nKV='" + plain + "'\nvllm serve m --kv-transfer-config \"$KV\"",
		"two variables":   "KV='" + plain + "'\nARGS=\"--kv-transfer-config $KV\"\nvllm serve m $ARGS",
		"an array":        "args=(serve m)\nargs+=(--kv-transfer-config '" + plain + "')\nvllm serve m \"${args[@]}\"",
		"eval":            `CMD="vllm serve m --kv-transfer-config '` + escaped + `'"` + "\neval \"$CMD\"",
		"other keys":      `vllm serve m --kv-transfer-config '{"kv_connector": "NixlConnector", "kv_connector_extra_config": {"z": [1, "}"], "a": true}, "kv_role": "kv_consumer"}'`,
		"own values":      `vllm serve m --kv-transfer-config '{"kv_connector_extra_config":{"num_threads":16,"ucx_backend_params":{"x":"y"}},"kv_connector":"NixlConnector"}'`,
		"an empty one":    `vllm serve m --kv-transfer-config '{"kv_connector":"NixlConnector","kv_connector_extra_config":{ }}'`,
		"several lines":   "vllm serve m --kv-transfer-config '{\n  \"kv_connector\": \"NixlConnector\",\n  \"kv_connector_extra_config\": {\n    \"a\": 1\n  }\n}'",
		"expansions":      `vllm serve m --kv-transfer-config "{\"kv_connector\":\"NixlConnector\",\"engine_id\":\"$ID\",\"kv_connector_extra_config\":{\"p\":${PORT}}}"`,
		"pieced together": `vllm serve m --kv-transfer-config '{"engine_id":"'"$ID"'","kv_connector":"NixlConnector","kv_port":'$PORT'}'`,
		"continued":       "vllm serve m --kv-transfer-config \"{\\\"kv_connector\\\":\\\"NixlConnector\\\", \\\n  \\\"kv_role\\\":\\\"kv_both\\\"}\"",
		"multi-connector": `vllm serve m --kv-transfer-config '{"kv_connector":"MultiConnector","kv_connector_extra_config":{"connectors":[{"kv_connector":"Other"},` + plain + `]}}'`,
	} {
		block := "type: task\nname: decode\ncommands:\n- |\n  " + strings.ReplaceAll(script, "\n", "\n  ") + "\n"
		for file, before := range map[string]string{"decode.sh": script + "\n", "block.yml": block, "quoted.yml": "type: task\nname: decode\ncommands: [" + strconv.Quote(script) + "]\n"} {
			t.Run(name+"/"+file, func(t *testing.T) {
				path, own := save(t, t.TempDir(), file, before), leaves(configSeen(t, script))
				for _, r := range []Request{withConnector(8, 4), withConnector(0, engine.SplitBatchSize)} {
					inject(t, r, path)
					edited := load(t, path)
					var task struct{ Commands []string }
					if file != "decode.sh" {
						require.NoError(t, yaml.Unmarshal([]byte(edited), &task))
						edited = strings.Join(task.Commands, " && ")
					}
					seen := configSeen(t, edited)
					require.True(t, json.Valid([]byte(seen)), seen)
					want := maps.Clone(own)
					for path, value := range leaves(r.Connector.Value) {
						want[extraConfig+"."+path] = value
					}
					if name == "multi-connector" {
						assert.Contains(t, seen, `{"kv_connector":"Other"},`+strings.TrimSuffix(plain, "}")+`,"`+extraConfig+`":`+r.Connector.Value+"}]")
					} else {
						assert.Equal(t, want, leaves(seen), seen)
					}
				}
				inject(t, request(ucxenv.Pair{}, Together), path)
				assert.Equal(t, before, load(t, path))
			})
		}
	}
}

func TestTheConnectorIsEditedInEveryKindOfFile(t *testing.T) {
	const config = `{"kv_connector":"NixlConnector"}`
	texts := fixtures(t)
	for name, before := range map[string]string{
		"launch.sh": texts["launch.sh"], "ray.yaml": texts["ray.yaml"],
		"own.yaml":     strings.Replace(texts["ray.yaml"], "            kv_role", "            "+extraConfig+":\n              num_threads: 2 # mine\n              a: b\n            kv_role", 1),
		"kserve.yaml":  strings.Split(texts["operators.yaml"], "---")[0],
		"args.yaml":    deployment("decode", "image: x\nargs: [--kv-transfer-config, '"+config+"']"),
		"plain.yaml":   deployment("decode", "image: x\nargs:\n- --kv-transfer-config="+config),
		"env.yaml":     deployment("decode", "image: x\nargs: [--kv-transfer-config, $(KV)]\nenv: [{name: KV, value: '"+config+"'}]"),
		"compose.yaml": "services:\n  decode:\n    command: >\n      --model m --kv-transfer-config\n      '" + config + "'\n",
		"decode.env":   "KV_CONFIG='" + config + "'\n",
		"shared.yml":   "type: service\nenv:\n- KV=" + config + "\ngroups:\n- {name: prefill, commands: [vllm serve m --kv-transfer-config $KV]}\n- {name: decode, commands: [vllm serve m --kv-transfer-config $KV]}\n",
	} {
		t.Run(name, func(t *testing.T) {
			path := save(t, t.TempDir(), name, before)
			for _, pool := range [][2]int{{8, 4}, {0, engine.SplitBatchSize}} {
				warnings := inject(t, withConnector(pool[0], pool[1]), path)
				assert.Equal(t, name == "shared.yml", strings.Contains(warnings, "measured on decode alone"))
				found, err := Describe([]string{path}, strings.NewReader(""), new(redact.Redactor))
				require.NoError(t, err)
				decode := found.Workers.Decode[0]
				assert.Equal(t, strconv.Itoa(pool[0]), decode.Option(engine.Threads), load(t, path))
				assert.Equal(t, pool[1] == 4, decode.Has(engine.Split))
				for _, prefill := range found.Workers.Prefill {
					assert.Equal(t, name == "shared.yml", prefill.Has(engine.Threads))
				}
			}
			inject(t, request(ucxenv.Pair{}, Together), path)
			assert.Equal(t, before, load(t, path))
		})
	}
}

func TestAConnectorThatCannotBeEditedIsUnappliedUntilItIsSetByHand(t *testing.T) {
	const dotted = "vllm serve m --kv-transfer-config.kv_connector NixlConnector --model-loader-extra-config '{\"num_threads\":8}'"
	for script, unapplied := range map[string]int{
		dotted: 1, dotted + " --kv-transfer-config.kv_connector_extra_config.num_threads 8": 0,
		`vllm serve m --kv-transfer-config '{"kv_connector":"NixlConnector","kv_connector_extra_config":'$MORE'}'`: 1,
		`vllm serve m --kv-transfer-config "$(cat kv.json)"`:                                                       1,
		`vllm serve m --kv-transfer-config '{"kv_connector":"LMCacheConnectorV1"}'`:                                0,
	} {
		path := save(t, t.TempDir(), "decode.sh", "#!/bin/sh\n"+script+"\n")
		plan, err := Inject([]string{path}, withConnector(8, engine.SplitBatchSize))
		require.NoError(t, err)
		assert.Len(t, plan.Unapplied, unapplied, script)
		assert.Contains(t, plan.Changes[0].after, rx+"=1m\n"+script+"\n")
	}
}

func TestAResultInDoubtAddsToTheConnectorAndLowersNothing(t *testing.T) {
	for extra, want := range map[string]string{`{"a":1}`: `{"a":1,"num_threads":2}`, `{"num_threads":8}`: `{"num_threads":8}`} {
		path := save(t, t.TempDir(), "decode.sh", `vllm serve m --kv-transfer-config '{"kv_connector":"NixlConnector","`+extraConfig+`":`+extra+"}'\n")
		r := withConnector(2, engine.SplitBatchSize)
		r.Uncertainty = "inconclusive"
		inject(t, r, path)
		assert.Contains(t, load(t, path), want+"}'")
	}
}

func TestASecretInTheConnectorIsNotCopied(t *testing.T) {
	for extra, isSecret := range map[string]bool{`{"auth_token":"abc"}`: true, `{"bidirectional_kv_xfer":true}`: false} {
		path := save(t, t.TempDir(), "decode.sh", `vllm serve m --kv-transfer-config '{"kv_connector":"NixlConnector","`+extraConfig+`":`+extra+"}'\n")
		plan, err := Inject([]string{path}, withConnector(2, engine.SplitBatchSize))
		if assert.Equal(t, isSecret, err != nil, "%s: %v", extra, err); !isSecret {
			assert.NotContains(t, plan.Changes[0].Diff(), redact.Mask)
		}
	}
}

func TestAResultForAnotherEngineIsRefused(t *testing.T) {
	r := request(tuned, Together)
	r.Engine = engine.VLLM
	for name, refused := range map[string]bool{"groups.dstack.yml": true, "recipe.yaml": true, "stack.yaml": false, "launch.sh": false} {
		_, err := Inject([]string{"testdata/layouts/" + name}, r)
		assert.Equal(t, refused, strings.Contains(fmt.Sprint(err), "runs SGLang, and the result was tuned for vLLM"), "%s: %v", name, err)
	}
}
