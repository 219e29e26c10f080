package main

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/testlab"
)

func TestMain(m *testing.M) {
	// At a far end, the program has no name for testscript to go by.
	if len(os.Args) > 1 && os.Args[1] == remote.Command {
		main()
	}
	testlab.WidenParallel()
	testscript.Main(m, map[string]func(){"kvtune": main})
}

// TestScripts runs each file in testdata/script/COMMAND/ against the real main.
func TestScripts(t *testing.T) {
	testlab.Parallel(t)
	dirs, err := filepath.Glob("testdata/script/*")
	require.NoError(t, err)
	for _, dir := range dirs {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			t.Parallel()
			testscript.Run(t, testscript.Params{
				Dir:                 dir,
				RequireExplicitExec: true,
				Cmds:                map[string]func(*testscript.TestScript, bool, []string){"exits": exits},
			})
		})
	}
}

// exits is the script command "exits CODE PROGRAM ARG...": exec, with the exit code checked.
func exits(ts *testscript.TestScript, _ bool, args []string) {
	want, err := strconv.Atoi(args[0])
	ts.Check(err)
	got := 0
	err = ts.Exec(args[1], args[2:]...)
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got, err = exit.ExitCode(), nil
	}
	ts.Check(err)
	if got != want {
		ts.Fatalf("exit code %d, want %d", got, want)
	}
}
