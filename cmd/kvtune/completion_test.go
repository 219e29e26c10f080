package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"mvdan.cc/sh/v3/syntax"

	"github.com/kvtune/kvtune/internal/testenv"
)

func TestBashCompletesAValue(t *testing.T) {
	const library = "/usr/share/bash-completion/bash_completion"
	if _, err := os.Stat(library); err != nil {
		testenv.Missing(t, "bash-completion (.ci/install-tools installs it)")
	}
	const script = `source ` + library + `; source <(kvtune completion bash)
		COMP_LINE='kvtune tune --engine sg' COMP_POINT=23 COMP_WORDS=(kvtune tune --engine sg) COMP_CWORD=3
		__start_kvtune; echo "${COMPREPLY[@]}"`
	output, err := exec.Command(testenv.Program(t, "bash"), "-c", script).Output()
	require.NoError(t, err)
	assert.Equal(t, "sglang\n", string(output))
}

// TestHelpExamplesAreValid parses each example as its command would, and runs none.
func TestHelpExamplesAreValid(t *testing.T) {
	for commands := []*cobra.Command{newRootCommand()}; len(commands) > 0; commands = append(commands[1:], commands[0].Commands()...) {
		if commands[0].Hidden {
			continue
		}
		t.Run(commands[0].CommandPath(), func(t *testing.T) {
			calls := kvtuneCalls(t, commands[0].Example)
			require.NotEmpty(t, calls, "every command has an example")
			assertValid(t, calls)
		})
	}
}

func assertValid(t *testing.T, calls [][]string) {
	for _, args := range calls {
		cmd, rest, err := newRootCommand().Find(args)
		require.NoError(t, err, args)
		require.NoError(t, cmd.ParseFlags(rest), args)
		assert.NoError(t, cmd.ValidateArgs(cmd.Flags().Args()), args)
		assert.NoError(t, cmd.ValidateRequiredFlags(), args)
		assert.NoError(t, cmd.ValidateFlagGroups(), args)
	}
}

// kvtuneCalls gives the arguments of each kvtune in a shell script, as they are written.
func kvtuneCalls(t *testing.T, script string) (calls [][]string) {
	file, err := syntax.NewParser().Parse(strings.NewReader(script), "example")
	require.NoError(t, err)
	for node := range syntax.Preorder(file) {
		if call, ok := node.(*syntax.CallExpr); ok && len(call.Args) > 0 && call.Args[0].Lit() == "kvtune" {
			var args []string
			for _, word := range call.Args[1:] {
				args = append(args, script[word.Pos().Offset():word.End().Offset()])
			}
			calls = append(calls, args)
		}
	}
	return calls
}
