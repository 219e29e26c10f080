// Command kvtune tunes UCX for KV cache transfers between prefill and decode workers over plain TCP.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/trial"
)

// The exit codes are part of the interface.
const (
	exitDone    = 0
	exitFailed  = 1
	exitUsage   = 2
	exitVerdict = 3
)

// errVerdict ends a command that did its job and has printed an error finding or a failed gate.
var errVerdict = errors.New("an error finding stands, or a gate failed")

// A usageError is a mistake in the command line.
type usageError struct{ error }

func (e usageError) Unwrap() error { return e.error }

func usagef(format string, args ...any) error { return usageError{fmt.Errorf(format, args...)} }

// verdictOf is errVerdict if an error finding stands.
func verdictOf(findings []finding.Finding) error {
	if finding.HasError(findings) {
		return errVerdict
	}
	return nil
}

func main() {
	trial.RunIfChild()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	// After the first signal, a second one kills at once.
	context.AfterFunc(ctx, stop)
	os.Exit(run(ctx, os.Args[1:], os.Stdout, os.Stderr))
}

func run(ctx context.Context, args []string, stdout, stderr io.Writer) int {
	root := newRootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	// Whatever fails before a command starts is a mistake in the command line.
	started := false
	root.PersistentPreRunE = func(cmd *cobra.Command, _ []string) error {
		err := errors.Join(cmd.ValidateRequiredFlags(), cmd.ValidateFlagGroups())
		started = err == nil
		configureLog(cmd)
		return err
	}
	cmd, err := root.ExecuteContextC(ctx)
	_, misused := errors.AsType[usageError](err)
	code := exitFailed
	switch {
	case err == nil:
		return exitDone
	case errors.Is(err, errVerdict):
		return exitVerdict
	case ctx.Err() != nil:
		err = errors.New("interrupted")
	case misused || !started:
		if code = exitUsage; finding.Hint(err) == "" {
			err = finding.WithHint(err, "see %s --help", cmd.CommandPath())
		}
	}
	printError(stderr, err)
	if wantsJSON(cmd) || (!started && namesJSON(args)) {
		emitFailure(cmd, err)
	}
	return code
}
