package deploy

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// runScript gives the env that each server of a script saw in a real shell.
func runScript(t *testing.T, text string) ucxenv.Pair {
	return runAsDstack(t, "commands: ["+strconv.Quote("bash -c "+shell.Quote(text))+"]")
}

func TestARealShellSeesTheValuesInAScript(t *testing.T) {
	const prefill, decode = "sh server.sh --disaggregation-mode prefill", "sh server.sh --disaggregation-mode decode"
	hostile := tuned.With(ucxenv.Both(ucxenv.Set{"UCX_A": "it's \"q\" $(touch x) `y` # z: \\ é"}))
	for name, script := range map[string]string{
		"in the background": prefill + " &\n" + decode + " &\nwait",
		"own values":        "export UCX_TCP_RX_SEG_SIZE=128k\nUCX_A=old \\\n  " + prefill + "\n" + decode + " 2>&1 | cat",
		"functions":         "p() {\n  " + prefill + "\n}\nd() { " + decode + "; }\np\nd",
		"branches":          "for role in p d; do\n  case $role in\n    p) " + prefill + " ;;\n    d) " + decode + " ;;\n  esac\ndone",
		"a here-document":   "cat >note <<END\nnot a command\nEND\n" + prefill + "; " + decode,
		"after a test":      "[ -e none ] && export UCX_TCP_RX_SEG_SIZE=128k\n" + prefill + "\n" + decode,
		"built up": "for i in 1; do\nBASE='" + prefill + "'\nif false; then CMD=\"$BASE -x\"; else CMD=$BASE; fi\neval \"$CMD\"\ndone\n" +
			"for i in 1; do\nBASE='" + decode + "'\nif false; then CMD=\"$BASE -x\"; else CMD=$BASE; fi\neval \"$CMD\"\ndone",
		"a message": "say() { echo \"$*\"; }\nsay 'starting vllm serve for decode'\n" + prefill + "\n" + decode,
		"wrappers":  "timeout 60 " + prefill + "\nnohup bash -c '" + decode + "' >/dev/null",
	} {
		t.Run(name, func(t *testing.T) {
			before := "#!/bin/bash\n" + script + "\n"
			path, own := save(t, t.TempDir(), "launch", before), runScript(t, before)
			for _, env := range []ucxenv.Pair{hostile, tuned, ucxenv.Both(nil)} {
				inject(t, request(env, Together), path)
				require.Equal(t, own.With(env), runScript(t, load(t, path)), load(t, path))
			}
			assert.Equal(t, before, load(t, path))
		})
	}
}

func TestAScriptForEitherRoleTakesWhatBothGet(t *testing.T) {
	const before = "#!/bin/sh\nfor ROLE in prefill decode; do\n  sh server.sh --disaggregation-mode $ROLE\ndone\n"
	path, both := save(t, t.TempDir(), "worker.sh", before), ucxenv.Both(ucxenv.SegmentsOf(unit.MiB))
	_, err := Inject([]string{path}, request(tuned, Together))
	assert.ErrorContains(t, err, "needs a different")
	inject(t, request(both, Together), path)
	assert.Equal(t, both, runScript(t, load(t, path)))
}

func TestWhatCannotBeEditedComesWithTheLinesToPaste(t *testing.T) {
	const server = "vllm serve m --kv-transfer-config $KV"
	for want, file := range map[string][2]string{
		"f.sh:2: the server starts through ssh":                          {"f.sh", server + " &\nssh $HOST \"nohup bash -c '" + server + "'\"\n"},
		"f.sh:1: the server starts through docker":                       {"f.sh", "srun docker run vllm/vllm-openai --kv-transfer-config $KV\n"},
		"f.sh:1: the server starts through srun --export":                {"f.sh", "srun --export=NONE " + server + "\n"},
		"f.sh:2: the server starts through podman":                       {"f.sh", "RUN='podman run x'\n$RUN " + server + "\n"},
		"f.sh:2: the server starts through sudo":                         {"f.sh", "as_root() { sudo \"$@\"; }\nas_root " + server + "\n"},
		"f.sh:3: the server starts through ssh":                          {"f.sh", server + " &\nssh $HOST <<END\n" + server + "\nEND\n"},
		"f.sh:2: the server starts through a here-document or $( )":      {"f.sh", server + " &\nPID=$(" + server + " & echo $!)\n"},
		"f.sh:1: the server starts through env -i":                       {"f.sh", "timeout 5 env - " + server + "\n"},
		"f.sh:2: the server starts through srun under":                   {"f.sh", "#SBATCH --export=NONE\nsrun " + server + "\n"},
		"f.sh:1: the server starts through apptainer -e":                 {"f.sh", "apptainer exec -e x.sif " + server + "\n"},
		"f.slurm:2: this is a shell script for sbatch":                   {"f.slurm", "true\nsrun bash serve.sh\n#SBATCH -N 2\n"},
		"f.yaml:4: UCX_A cannot be set for one role here: it has no env": {"f.yaml", "kind: X\nspec:\n  parts:\n  - type: decode\n    image: vllm\n"},
	} {
		_, err := Inject([]string{save(t, t.TempDir(), file[0], file[1])}, request(ucxenv.Both(ucxenv.Set{"UCX_A": "a b"}), Together))
		assert.ErrorContains(t, err, want)
		assert.Contains(t, finding.Hint(err), "on both roles, UCX_A='a b'", want)
	}
}

func TestAValueOnTheServersCommandLineIsNotPassedOver(t *testing.T) {
	for _, start := range []string{`E=(A=1 UCX_TCP_RX_SEG_SIZE=8k); env "${E[@]}"`, `E="A=1 UCX_TCP_RX_SEG_SIZE=8k"; env $E`, "srun --export=ALL,UCX_TCP_RX_SEG_SIZE=8k"} {
		_, err := Inject([]string{save(t, t.TempDir(), "decode.sh", start+" vllm serve m\n")}, request(tuned, Together))
		assert.ErrorContains(t, err, "the command sets or unsets "+rx, start)
	}
}

func TestRolesInAScript(t *testing.T) {
	const server = `vllm serve m --kv-transfer-config '{"kv_connector":"NixlConnector"}' &` + "\n"
	for script, want := range map[string]string{
		"echo Starting prefill\n" + server + "echo launching the decoder\n" + server:     "prefill decode",
		"# prefill\n" + server + "echo prefill started\n" + server:                       "prefill prefill decode",
		"python -m dynamo.vllm --model m &\npython -m dynamo.vllm --is-prefill-worker\n": "decode prefill",
	} {
		f, err := parse("run.sh", script, Names{})
		require.NoError(t, err)
		var roles []string
		for _, w := range f.Servers {
			roles = append(roles, string(w.Role))
		}
		assert.Equal(t, want, strings.Join(roles, " "), script)
	}
}

// The routes are a script given for one role, the same script as a deployment, and a dstack task that holds it.
func TestAWorkerIsTheSameByEveryRoute(t *testing.T) {
	folder := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		lines := []string{"export A=1"}
		for _, role := range []string{"producer", "consumer"} {
			lines = append(lines, rapid.SliceOfN(rapid.SampledFrom([]string{
				"export UCX_A=1", "UCX_A=2", "export UCX_B=$X", "if true; then export UCX_A=3; else export UCX_B=4; fi", "unset UCX_A",
				"(export UCX_B=5)", "source ./more.sh", "TP=4", "echo UCX_A=6",
			}), 0, 4).Draw(t, "lines")...)
			lines = append(lines, fmt.Sprintf(`%svllm serve m -tp ${TP:-2} --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_%s"%s}' &`,
				rapid.SampledFrom([]string{"", "UCX_A=7 ", "env UCX_B=8 ", "docker run -e UCX_A=9 -e UCX_B image ", "timeout 5 env UCX_A=10 "}).Draw(t, "prefix"), role,
				rapid.SampledFrom([]string{"", `,"backends":["LIBFABRIC","UCX"]`, `,"backends":["UCCL"]`}).Draw(t, "plugins")))
		}
		script := strings.Join(append(lines, "wait"), "\n")
		summary := func(workers []worker.Worker) string {
			require.Len(t, workers, 1)
			w := workers[0]
			a, b := w.Variables["UCX_A"], w.Variables["UCX_B"]
			return fmt.Sprint(w.Complete, w.Variant(), w.Backend(), w.Role(), w.Options[engine.TP].Value, a.Value, a.Unknown, b.Value, b.Unknown)
		}
		for _, path := range []string{save(t, folder, "f.sh", script), save(t, folder, "f.yml", "type: task\ncommands:\n- |\n  "+strings.ReplaceAll(script, "\n", "\n  "))} {
			found, err := Describe([]string{path}, strings.NewReader(""), new(redact.Redactor))
			require.NoError(t, err)
			for _, role := range unit.Roles() {
				alone, _, err := worker.Read("f.sh", []byte(script), role, new(redact.Redactor))
				require.NoError(t, err)
				require.Equal(t, summary(alone), summary(*found.Workers.Of(role)), script)
			}
		}
	})
}
