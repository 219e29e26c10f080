package deploy

import (
	"cmp"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/ucxenv"
)

// service has a prefill and a decode group with the same commands, in which SERVE starts the server.
func service(commands string) string {
	text := "type: service\ngroups:\n"
	for _, role := range []string{"prefill", "decode"} {
		text += "- commands:\n  " + strings.NewReplacer("SERVE", "sh server.sh --disaggregation-mode "+role, "\n", "\n  ").Replace(commands) + "\n"
	}
	return text
}

func TestARealShellSeesTheValues(t *testing.T) {
	hostile := ucxenv.Pair{
		Prefill: tuned.Prefill.With(ucxenv.Set{"UCX_A": "it's \"q\" $(touch x) `y` # z: \\ é", "UCX_B": "a; b &"}),
		Decode:  tuned.Decode.With(ucxenv.Set{"UCX_A": "", "UCX_B": "a; b &", tx: "128k"}),
	}
	for name, commands := range map[string]string{
		"plain":                    "- true\n- SERVE",
		"first line in background": "- |\n  true &\n  SERVE",
		"server in background":     "- |\n  SERVE &\n  wait",
		"item in background":       "- SERVE &\n- wait",
		"comment hides a line":     "- 'true # note'\n- |\n  true\n  SERVE",
		"failure ahead":            "- 'false'\n- |\n  true\n  SERVE",
		"one line":                 "- true & SERVE",
		"export item":              "- export UCX_TCP_TX_SEG_SIZE=8k KEEP=1\n- SERVE",
		"export lost to a &":       "- export UCX_TCP_TX_SEG_SIZE=8k\n- |\n  true &\n  SERVE",
		"quoted exports":           "- \"export 'UCX_TCP_TX_SEG_SIZE=8k' UCX_A=\\\"x\\\"; SERVE\"",
		"export in a block":        "- |\n  export UCX_TCP_TX_SEG_SIZE=\"8k\" \\\n    UCX_A=old # why\n  SERVE",
		"export in a chain":        "- >\n  export UCX_TCP_TX_SEG_SIZE=8k &&\n  SERVE",
		"prefix":                   "- UCX_TCP_TX_SEG_SIZE=8k UCX_A=old SERVE",
		"env":                      "- exec env UCX_TCP_TX_SEG_SIZE=8k SERVE",
		"assigned, then exported":  "- UCX_TCP_TX_SEG_SIZE=8k\n- export UCX_TCP_TX_SEG_SIZE\n- SERVE",
		"assigned only":            "- UCX_TCP_TX_SEG_SIZE=8k\n- SERVE",
		"branch not taken":         "- |\n  if false; then\n    export UCX_TCP_TX_SEG_SIZE=8k\n  fi\n  SERVE",
		"function":                 "- |\n  start() { SERVE; }\n  export UCX_TCP_TX_SEG_SIZE=8k\n  start",
		"pipe":                     "- SERVE 2>&1 | cat",
		"inner shell":              "- sh -c 'SERVE'",
	} {
		t.Run(name, func(t *testing.T) {
			path := save(t, t.TempDir(), "s.dstack.yml", service(commands))
			own := runAsDstack(t, service(commands))
			for _, env := range []ucxenv.Pair{hostile, tuned, hostile, ucxenv.Both(nil)} {
				inject(t, request(env, Together), path)
				require.Equal(t, own.With(env), runAsDstack(t, load(t, path)), load(t, path))
			}
			assert.NotContains(t, load(t, path), "kvtune")
		})
	}
}

func TestBothRolesInOneScript(t *testing.T) {
	path := save(t, t.TempDir(), "t.dstack.yml", `type: task
commands:
  - |
    for rank in 0 1; do
      if [ $rank = 0 ]; then
        sh server.sh --disaggregation-mode prefill
      else
        sh server.sh --disaggregation-mode decode
      fi
    done
`)
	before := load(t, path)
	inject(t, request(tuned, Rolling), path)
	assert.Equal(t, tuned, runAsDstack(t, load(t, path)))
	inject(t, request(ucxenv.Pair{}, Together), path)
	assert.Equal(t, before, load(t, path))
}

func TestTheUsersValueStandsAgainWhenOursIsTakenBack(t *testing.T) {
	before := "env: [UCX_TCP_SNDBUF=8m]\n" + service("- SERVE")
	path := save(t, t.TempDir(), "s.yml", before)
	inject(t, request(ucxenv.Pair{Prefill: ucxenv.Set{ucxenv.SendBuffer: "4m"}}, Rolling), path)
	assert.Equal(t, ucxenv.Pair{Prefill: ucxenv.Set{ucxenv.SendBuffer: "4m"}, Decode: ucxenv.Set{ucxenv.SendBuffer: "8m"}}, runAsDstack(t, load(t, path)))
	inject(t, request(ucxenv.Pair{}, Rolling), path)
	assert.Equal(t, before, load(t, path))
}

func TestTheUsersBackendParametersSurvive(t *testing.T) {
	path := save(t, t.TempDir(), "s.yml", service("- export "+params+`='{"mine":"1","num_threads":"8"}'`+"\n- SERVE"))
	for _, env := range []ucxenv.Pair{tuned, {}} {
		inject(t, request(env, Together), path)
		assert.JSONEq(t, cmp.Or(strings.Replace(env.Prefill[params], "{", `{"mine":"1",`, 1), `{"mine":"1","num_threads":"8"}`), envOf(t, path).Prefill[params])
	}

	// A key that is added to kvtune's value later is the user's too.
	path = save(t, t.TempDir(), "s.yml", service("- SERVE"))
	inject(t, request(tuned, Together), path)
	save(t, filepath.Dir(path), "s.yml", strings.Replace(load(t, path), `\"4\"`, `\"4\", \"mine\": 1`, 1))
	for _, env := range []ucxenv.Pair{tuned, {}} {
		inject(t, request(env, Together), path)
		assert.JSONEq(t, `{"mine":1,"num_threads":"4"}`, envOf(t, path).Prefill[params])
	}
}

func TestPresetPrompts(t *testing.T) {
	for prompt, own := range map[string]string{
		"":                                 "",
		"prompt:\n":                        "",
		"prompt: \"\"\n":                   "",
		"prompt: Use PD.\n":                "Use PD.",
		"prompt: Use PD. # why\n":          "Use PD.",
		"prompt: 'Use PD.'\n":              "Use PD.",
		"prompt: \"Use\\nPD.\"\n":          "Use\nPD.",
		"prompt: >\n  Use\n  PD.\n":        "Use PD.",
		"prompt: |\n    Use\n      PD.\n":  "Use\n  PD.",
		"prompt: |+\n  Use PD.\n\nz: 1\n":  "Use PD.",
		"prompt: >-\n  Use\n    - PD.\n":   "Use\n  - PD.",
		"prompt: |\r\n  Use PD.\r\nz: 1\r": "Use PD.",
	} {
		t.Run(prompt, func(t *testing.T) {
			path := save(t, t.TempDir(), "p.yml", "type: preset\nenv: [HF_TOKEN]\n"+prompt)
			inject(t, request(ucxenv.Both(ucxenv.SegmentsOf(1<<20)), Rolling), path)
			inject(t, request(tuned, Rolling), path)
			var preset struct {
				Env    []string
				Prompt string
			}
			require.NoError(t, yaml.Unmarshal([]byte(load(t, path)), &preset))
			part, err := Block{Tuning: Tuning{Env: tuned}, Format: DstackPrompt}.Text()
			require.NoError(t, err)
			assert.Equal(t, strings.TrimSpace(own+"\n\n"+part), strings.TrimSpace(preset.Prompt))
			assert.Equal(t, []string{"HF_TOKEN"}, preset.Env)

			inject(t, request(ucxenv.Pair{}, Rolling), path)
			preset.Prompt = ""
			require.NoError(t, yaml.Unmarshal([]byte(load(t, path)), &preset))
			assert.Equal(t, own, strings.TrimSpace(preset.Prompt))
			if prompt == "" || strings.HasPrefix(prompt, "prompt: |\n") {
				assert.Equal(t, "type: preset\nenv: [HF_TOKEN]\n"+prompt, load(t, path))
			}
		})
	}
}

func TestTheDiffOfAPromptMasksTheOldTextAndNotTheNew(t *testing.T) {
	path := save(t, t.TempDir(), "p.yml", "type: preset\nprompt: |\n  [kvtune]\n  For the workers in every trial, MY_KEY=hunter2\n  [/kvtune]\n")
	plan, err := Inject([]string{path}, request(tuned, Rolling))
	require.NoError(t, err)
	diff := plan.Changes[0].Diff()
	assert.NotContains(t, diff, "hunter2")
	assert.NotRegexp(t, `(?m)^\+.*redacted`, diff)
	assert.Contains(t, diff, "+  Prefill workers:")
}

func TestThePromptLimitCountsCharacters(t *testing.T) {
	part, err := Block{Tuning: Tuning{Env: tuned}, Format: DstackPrompt}.Text()
	require.NoError(t, err)
	folder := t.TempDir()
	preset := save(t, folder, "p.yml", "type: preset\nprompt: {path: prompt.md}\n")
	fits := strings.Repeat("é", maxPrompt-len("\n\n"+part)) + "\n"

	save(t, folder, "prompt.md", "é"+fits)
	_, err = Inject([]string{preset}, request(tuned, Rolling))
	assert.ErrorContains(t, err, "10001 characters")

	prompt := save(t, folder, "prompt.md", fits)
	inject(t, request(tuned, Rolling), preset)
	assert.Equal(t, fits+"\n"+part, load(t, prompt))
}
