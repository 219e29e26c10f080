package deploy

import (
	"flag"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// TestMain fixes the seed of the property tests. -rapid.seed still sets another.
func TestMain(m *testing.M) {
	if err := flag.Set("rapid.seed", "1"); err != nil {
		panic(err)
	}
	m.Run()
}

const (
	tx, rx = ucxenv.TXSegSize, ucxenv.RXSegSize
	params = "SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS"
)

// tuned has shared values, a JSON value, and one that YAML 1.1 would take for a boolean.
var tuned = ucxenv.Pair{
	Prefill: ucxenv.Set{tx: "256k", rx: "256k", params: `{"num_threads": "4"}`},
	Decode:  ucxenv.Set{tx: "256k", rx: "256k", ucxenv.PutEnable: "n"},
}

func request(env ucxenv.Pair, rollout Rollout) Request {
	return Request{Tuning: Tuning{Env: env}, Rollout: rollout}
}

func save(t require.TestingT, folder, name, text string) string {
	path := filepath.Join(folder, name)
	require.NoError(t, os.WriteFile(path, []byte(text), 0o644))
	return path
}

func load(t require.TestingT, path string) string {
	data, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(data)
}

func fixtures(t testing.TB) map[string]string {
	paths, err := filepath.Glob("testdata/layouts/*")
	require.NoError(t, err)
	require.NotEmpty(t, paths)
	texts := map[string]string{}
	for _, path := range paths {
		texts[filepath.Base(path)] = load(t, path)
	}
	return texts
}

// inject writes the edit, checks that a second run has nothing to do, and gives the warnings.
func inject(t require.TestingT, r Request, paths ...string) string {
	plan, err := Inject(paths, r)
	require.NoError(t, err)
	require.NoError(t, plan.Write())
	again, err := Inject(paths, r)
	require.NoError(t, err)
	for _, change := range again.Changes {
		require.Empty(t, change.Diff(), "the second run")
	}
	return strings.Join(plan.Warnings, "\n")
}

// envOf is what the file gives each role's last worker.
func envOf(t require.TestingT, path string) ucxenv.Pair {
	f, err := readFile(path)
	require.NoError(t, err)
	var env unit.PerRole[ucxenv.Set]
	for _, w := range f.Servers {
		if w.Role != "" {
			*env.Of(w.Role) = w.Env().Set().Without(extraConfig)
		}
	}
	return ucxenv.Pair(env)
}

// A stand-in server, which records its env under the name of its role.
const recorder = `#!/bin/sh
case "$*" in *prefill*|*producer*) env -0 > prefill.seen;; *decode*|*consumer*) env -0 > decode.seen;; esac
`

// runAsDstack runs each group's commands in a real shell, joined as dstack joins them, and gives the env that each
// server saw. It shares no code with the editor.
func runAsDstack(t *testing.T, text string) ucxenv.Pair {
	t.Helper()
	seen := wholeEnvAsDstack(t, text)
	for _, role := range unit.Roles() {
		maps.DeleteFunc(*seen.Of(role), func(name, _ string) bool { return !transferVariable.MatchString(name) })
	}
	return ucxenv.Pair(seen)
}

func wholeEnvAsDstack(t *testing.T, text string) unit.PerRole[ucxenv.Set] {
	t.Helper()
	type group struct{ Commands []string }
	var run struct {
		Env      []string
		Commands []string
		Groups   []group
	}
	require.NoError(t, yaml.Unmarshal([]byte(text), &run))
	folder := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(folder, "server.sh"), []byte(recorder), 0o644))
	for _, g := range append(run.Groups, group{run.Commands}) {
		for i, command := range g.Commands {
			if g.Commands[i] = strings.TrimSpace(command); strings.HasSuffix(g.Commands[i], "&") {
				g.Commands[i] = "{ " + g.Commands[i] + " }"
			}
		}
		shell := exec.Command(testenv.Program(t, "sh"), "-c", strings.Join(g.Commands, " && "))
		shell.Dir, shell.Env = folder, append([]string{"PATH=" + os.Getenv("PATH")}, run.Env...)
		output, err := shell.CombinedOutput()
		require.NoError(t, err, "%s\n%s", output, text)
	}
	var seen unit.PerRole[ucxenv.Set]
	for _, role := range unit.Roles() {
		*seen.Of(role) = ucxenv.Set{}
		for field := range strings.SplitSeq(load(t, filepath.Join(folder, string(role)+".seen")), "\x00") {
			name, value, _ := strings.Cut(field, "=")
			(*seen.Of(role))[name] = value
		}
	}
	return seen
}

func readFile(path string) (*File, error) {
	in, err := newLoader(Names{}, nil).open(path)
	if err != nil {
		return nil, err
	}
	return in.File, nil
}
