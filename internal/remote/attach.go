package remote

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"io"
	"time"

	"github.com/kvtune/kvtune/internal/trial"
)

// sshd can take hours to notice that a network is gone, so the agent does not wait for it to close stdin.
const (
	heartbeat      = 5 * time.Second
	longestSilence = time.Minute
)

// A Handover is what the agent reads from stdin, where no other process can see it.
type Handover struct {
	Token string `json:"token"`
	// Libraries are the client's. An ssh login activates no Python environment, so on hosts
	// that are set up alike the same paths are a better guess than a search.
	Libraries trial.Libraries `json:"libraries"`
}

// Attach is the agent's side of Start. The context that it gives ends when stdin does, or falls silent.
func Attach(ctx context.Context, stdin io.Reader) (context.Context, Handover, error) {
	ctx, cancel := context.WithCancel(ctx)
	watchdog := time.AfterFunc(longestSilence, cancel)
	first := make(chan []byte, 1)
	go func() {
		defer cancel()
		defer close(first)
		lines := bufio.NewScanner(stdin)
		if lines.Scan() {
			first <- []byte(lines.Text())
		}
		for lines.Scan() {
			watchdog.Reset(longestSilence)
		}
	}()
	var handover Handover
	select {
	case line := <-first:
		_ = json.Unmarshal(line, &handover) // anything else has no token
	case <-ctx.Done():
	}
	if handover.Token == "" {
		cancel()
		return ctx, handover, errors.New("no token came on stdin")
	}
	return ctx, handover, nil
}

// keepAttached writes the heartbeat until ended closes.
func keepAttached(stdin io.Writer, ended <-chan struct{}) {
	for {
		select {
		case <-ended:
			return
		case <-time.After(heartbeat):
			_, _ = io.WriteString(stdin, "\n") // fails only when ssh is ending
		}
	}
}
