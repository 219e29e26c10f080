package deploy

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// withOwnValues is a file in which some workers have values of their own, written in any of the usual ways.
func withOwnValues(t *rapid.T) (name, text string) {
	some := func(forms ...string) string {
		var parts []string
		for _, variable := range []string{"UCX_A", "UCX_B"} {
			for range rapid.IntRange(0, 2).Draw(t, "definitions") {
				value := rapid.SampledFrom([]string{"1m", "65536", "n", "010"}).Draw(t, "value")
				parts = append(parts, fmt.Sprintf(rapid.SampledFrom(forms).Draw(t, "form"), variable, value))
			}
		}
		return strings.Join(parts, "")
	}
	switch rapid.IntRange(0, 2).Draw(t, "layout") {
	case 0:
		return "decode.env", "A=1\n" + some("%s=%s\n", "export %s='%s' # why\n", "%s=\"%s\"\n", "%s=${X:-%s}\n")
	case 1:
		for _, worker := range []string{"prefill", "prefill-b", "decode", "decode"} {
			text += "---\n" + deployment(worker, "image: vllm\nenv:\n- {name: A, value: a}"+
				some("\n- name: %s\n  value: %s", "\n- {name: %s, value: \"%s\"}", "\n- name: %s\n  value: '%s' # why", "\n- name: %.5s%.0s"))
		}
		return "f.yaml", text
	}
	return "f.yml", "env:\n- A=1\n" + some("- %s=%s\n", "- \"%s=%s\"\n", "- %s%.0s\n") + service("- |\n  true\n"+
		some("  export %s=%s\n", "  export '%s=%s'\n", "  export %s=\"%s\" B=2\n", "  if false; then export %s=%s; fi\n", "  export %s=$X%s\n")+"  SERVE")
}

func TestTakingBackRestoresTheUsersValuesByteForByte(t *testing.T) {
	folder := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		name, before := withOwnValues(t)
		path := save(t, folder, name, before)
		values := rapid.MapOf(rapid.SampledFrom([]string{"UCX_A", "UCX_B"}), rapid.SampledFrom([]string{"1m", "2m", "y", "16", "a b", `{"a":"b"}`}))
		for range 3 {
			env := ucxenv.Both(values.Draw(t, "both")).With(ucxenv.Pair{Prefill: values.Draw(t, "prefill")})
			inject(t, request(env, Rolling), path)
			require.Subset(t, envOf(t, path).Decode, env.Decode, load(t, path))
		}
		edited := load(t, path)
		inject(t, request(ucxenv.Pair{}, Rolling), path)
		require.Equal(t, before, load(t, path), edited)
	})
}

func TestTheUsersSegmentsComeBack(t *testing.T) {
	before := "env:\n  - UCX_TCP_TX_SEG_SIZE=1m\n  - UCX_TCP_RX_SEG_SIZE=1m\n" + service("- SERVE")
	for _, rollout := range []Rollout{Rolling, Together} {
		for _, size := range []unit.Bytes{256 * unit.KiB, 2 * unit.MiB} {
			path := save(t, t.TempDir(), "s.yml", before)
			inject(t, request(ucxenv.Both(ucxenv.SegmentsOf(size)), rollout), path)
			require.NotEqual(t, before, load(t, path))
			inject(t, request(ucxenv.Pair{}, rollout), path)
			assert.Equal(t, before, load(t, path))
		}
	}
}

func TestARenamedWorkersValueIsNotForgotten(t *testing.T) {
	path := save(t, t.TempDir(), "f.yaml", deployment("decode", "image: x\nenv: [{name: UCX_A, value: mine}]"))
	inject(t, request(ucxenv.Both(ucxenv.Set{"UCX_A": "ours"}), Rolling), path)
	save(t, filepath.Dir(path), "f.yaml", strings.Replace(load(t, path), "name: decode", "name: decode-b", 1))
	_, err := Inject([]string{path}, request(ucxenv.Pair{}, Rolling))
	assert.ErrorContains(t, err, `your earlier UCX_A for "decode"`)
}

func TestTheMarksOfSchema1AreUnderstood(t *testing.T) {
	const marks = "# kvtune manages for both roles: hf_token ucx_tcp_rx_seg_size ucx_tcp_tx_seg_size\n"
	const env = "env:\n  - HF_TOKEN=x\n"
	path := save(t, t.TempDir(), "s.yml", marks+env+"  - UCX_TCP_RX_SEG_SIZE=2m\n  - UCX_TCP_TX_SEG_SIZE=2m\n"+service("- SERVE"))
	inject(t, request(ucxenv.Both(ucxenv.SegmentsOf(2*unit.MiB)), StageRX), path)
	assert.Equal(t, ucxenv.Both(ucxenv.Set{tx: "64k", rx: "2m"}), runAsDstack(t, load(t, path)), "a TX that is too far ahead goes back")
	inject(t, request(ucxenv.Pair{}, Together), path)
	assert.Equal(t, env+service("- SERVE"), load(t, path))
}

func TestAnEmptyEnvComesBack(t *testing.T) {
	for _, env := range []string{"env: []", "env:", "env: null", "env: [] # none yet", "env: ~"} {
		for _, before := range []string{
			env + "\n" + service("- SERVE"), strings.Replace(env, "[]", "{}", 1) + "\n" + service("- SERVE"),
			deployment("decode", env+"\nimage: x"), strings.TrimSpace(deployment("decode", "image: x\n"+env)),
		} {
			path := save(t, t.TempDir(), "f.yml", before)
			inject(t, request(tuned, Together), path)
			inject(t, request(ucxenv.Pair{}, Together), path)
			assert.Equal(t, before, load(t, path))
		}
	}
}
