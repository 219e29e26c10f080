package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// longestCall allows for a login in a browser.
	longestCall = 2 * time.Minute
	// largestListing holds tens of thousands of pods.
	largestListing = 256 * unit.MiB
)

// stream runs a platform's program, and hands what it prints to read. Its failure is a *remote.Exit.
func stream(ctx context.Context, command []string, read func(io.Reader) error) error {
	ctx, cancel := context.WithTimeout(ctx, longestCall)
	defer cancel()
	var complaint, last remote.LastLines
	last.Quiet = true
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stderr, cmd.WaitDelay = &complaint, time.Second
	output, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { _ = output.Close() })()
	readErr := read(io.TeeReader(output, &last))
	if more, _ := output.Read(make([]byte, 1)); more > 0 { // read has given up
		cancel()
		_ = cmd.Wait()
		return readErr
	}
	switch err := cmd.Wait(); {
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return fmt.Errorf("%s did not end within %s\n%s", command[0], longestCall, &complaint)
	case err != nil: // dstack prints its errors on stdout
		return &remote.Exit{Output: cmp.Or(complaint.String(), lastLine(&last), err.Error()), Code: cmd.ProcessState.ExitCode()}
	}
	return readErr
}

// output is all that a platform's program prints.
func output(ctx context.Context, command []string) (printed []byte, err error) {
	err = stream(ctx, command, func(r io.Reader) error {
		if printed, err = io.ReadAll(io.LimitReader(r, int64(largestListing))); len(printed) == int(largestListing) {
			return fmt.Errorf("%s printed more than the limit of %s", command[0], largestListing)
		}
		return err
	})
	return printed, err
}

// lastLine leaves out the notices that come before an error.
func lastLine(printed *remote.LastLines) string {
	text := printed.String()
	return text[strings.LastIndexByte(text, '\n')+1:]
}
