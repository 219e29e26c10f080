package deploy

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestOnlySettingsAreCopied(t *testing.T) {
	secrets := ucxenv.Set{"HF_TOKEN": "a", "INNOCENT": "b", "VLLM_API_KEY": "c", "VLLM_API_KEYS": "e", "SGLANG_ADMIN_PW": "f", "NIXL_ETCD_ENDPOINTS": "http://me:d@etcd:2379"}
	settings, leftOut := Settings(tuned.With(ucxenv.Both(secrets)))
	assert.Equal(t, tuned, settings)
	assert.Equal(t, strings.Join(secrets.Names(), ", "), leftOut)
}

func TestNoOutputShowsASecret(t *testing.T) {
	const secret = "hunter2"
	for _, text := range []string{
		"env:\n  - ANY=%\n  - UCX_TCP_TX_SEG_SIZE=8k\n  - OTHER=%\n" + service("- SERVE"),
		"env: [ANY=%, 'OTHER=a %', UCX_TCP_TX_SEG_SIZE=8k]\n" + service("- SERVE"),
		"env: {ANY: %}\n" + service("- SERVE"),
		"env: {any: %}\n" + service("- SERVE"),
		service("- SERVE") + "env:\n  - ANY=%", // the last line gets a line break
		service("- SERVE") + "env:\n  any: %",
		"env:\n  - UCX_TCP_TX_SEG_SIZE=8k # the password is %\n" + service("- SERVE"),
		service("- export ANY=% UCX_TCP_TX_SEG_SIZE=8k\n- SERVE"),
		service("- UCX_TCP_TX_SEG_SIZE=8k SERVE --api-key %"),
		service("- echo % | docker login -u me; UCX_TCP_TX_SEG_SIZE=8k SERVE"),
		service("- curl https://me:%@host/m; UCX_TCP_TX_SEG_SIZE=8k SERVE"),
		service("- export " + params + `='{"secret_key":"%"}'` + "\n- SERVE"),
		deployment("decode", "env: [{name: ANY, value: %}]"),
		deployment("decode", "env:\n- name: ANY\n  value: %") + "---\n" + deployment("prefill", "env: [{value: \"%\", name: ANY}]"),
		strings.TrimSpace(deployment("decode", "env:\n- name: ANY\n  value: %")),
		"UCX_TLS=tcp\nUCX_A: %\n",
		"UCX_TLS=tcp\nANY=\"first line\n%\"",
		service("- export " + params + `='{"pw":"%"}'` + "\n- SERVE"),
		"type: preset\nprompt: Use the token %.\n",
	} {
		path := save(t, t.TempDir(), "decode", strings.ReplaceAll(text, "%", secret))
		for _, env := range []ucxenv.Pair{tuned, {}} {
			plan, err := Inject([]string{path}, request(env, Together))
			if err != nil {
				assert.NotContains(t, err.Error(), secret)
				break
			}
			workers, err := json.Marshal(plan.Changes[0].Workers)
			require.NoError(t, err)
			assert.NotContains(t, plan.Changes[0].Diff()+string(workers)+strings.Join(plan.Warnings, ""), secret, text)
			assert.Contains(t, plan.Changes[0].Diff(), rx+map[bool]string{true: "=256k"}[strings.HasPrefix(text, "env: [")], text)
			require.NoError(t, plan.Write())
		}
		assert.Equal(t, strings.Count(text, "%"), strings.Count(load(t, path), secret), text)
	}
}

func TestAPassThroughIsNeverTouched(t *testing.T) {
	const mark, env = "# kvtune manages for both roles: ucx_tcp_put_enable\n", "env:\n  - HF_TOKEN\n  - UCX_TCP_PUT_ENABLE\n"
	path := save(t, t.TempDir(), "s.yml", mark+env+service("- SERVE"))
	wanted := ucxenv.Both(ucxenv.Set{ucxenv.PutEnable: "n"})
	inject(t, request(wanted, Together), path)
	assert.Equal(t, wanted, runAsDstack(t, load(t, path)))
	inject(t, request(ucxenv.Pair{}, Together), path)
	assert.Equal(t, env+service("- SERVE"), load(t, path))
}

func TestPatchAppliesTheDiff(t *testing.T) {
	texts := fixtures(t)
	texts["many.yaml"] = strings.Repeat(deployment("prefill", "image: x")+"---\n"+deployment("decode", "image: x")+"---\n", 100)
	for name, text := range texts {
		path := save(t, t.TempDir(), name, text)
		plan, err := Inject([]string{path}, request(tuned, Together))
		require.NoError(t, err)
		diff := plan.Changes[0].Diff()
		if strings.Contains(diff, "[redacted]") {
			assert.NotEqual(t, "many.yaml", name)
			continue
		}
		patch := exec.Command(testenv.Program(t, "patch"), path)
		patch.Stdin = strings.NewReader(diff)
		output, err := patch.CombinedOutput()
		require.NoError(t, err, "%s%s", output, diff)
		assert.Equal(t, plan.Changes[0].after, load(t, path), name)
	}
}
