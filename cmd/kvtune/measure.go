package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/live"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
)

// A measurement is a run before its task is known, which may depend on the workers at its ends. It must be closed.
type measurement struct {
	cmd  *cobra.Command
	peer *peerFlags
	host string
	pair *live.Pair // nil unless kvtune starts an end itself
}

func announce(line string) { logrus.Info(line) }

// prepare finds the ends, and looks at the workers there.
func (f *peerFlags) prepare(cmd *cobra.Command, host string) (*measurement, error) {
	m := &measurement{cmd: cmd, peer: f, host: host}
	target, err := f.ends.resolve(cmd.Flags(), f.role)
	if err != nil || !target.Given() {
		return m, err
	}
	if m.host, err = agent.WithPort(host); err != nil {
		return nil, usageError{err}
	}
	deployment, err := live.Find(cmd.Context(), target, new(redact.Redactor))
	if err != nil {
		return nil, err
	}
	if m.pair, err = deployment.Pair(); err != nil {
		return nil, err
	}
	if err := m.pair.Look(cmd.Context(), announce); err != nil {
		m.close()
		return nil, err
	}
	return m, nil
}

func (m *measurement) close() {
	if m.pair != nil {
		m.pair.Close()
	}
}

// run does the task. Local is as the user gave it.
func (m *measurement) run(task tune.Task, local trial.Local) (*result.Result, error) {
	ctx := m.cmd.Context()
	if m.pair != nil {
		risks, err := m.pair.Check(task)
		if err == nil && len(risks) > 0 && !m.peer.ends.yes {
			err = confirm(ctx, m.cmd, risks)
		}
		if err != nil {
			return nil, err
		}
	}
	progress := report.NewProgress(m.cmd.ErrOrStderr())
	defer progress.Done()
	if m.pair != nil {
		host, portText, _ := net.SplitHostPort(m.host) // WithPort has checked and joined them
		port, _ := strconv.ParseUint(portText, 10, 16)
		return m.pair.Run(ctx, live.Run{
			Task: task, Host: host, Port: uint16(port), Ports: m.peer.ports, Local: local, Version: version(), Announce: announce, Progress: progress.Step,
		})
	}
	var err error
	if task.Job != nil {
		local, err = local.Resolve(ctx, trial.Libraries{})
	} else {
		local, err = local.ResolveMultipath()
	}
	if err != nil {
		return nil, err
	}
	client, err := m.peer.connect(m.cmd, m.host, local)
	if err != nil {
		return nil, err
	}
	defer client.Close()
	return task.Run(client, progress.Step)
}

// confirm asks at a terminal, and refuses elsewhere.
func confirm(ctx context.Context, cmd *cobra.Command, risks []string) error {
	const effect = "fills the link and takes CPU until it ends, which slows the workers' own transfers"
	if stdin, isFile := cmd.InOrStdin().(*os.File); !isFile || !term.IsTerminal(int(stdin.Fd())) {
		return finding.WithHint(errors.New(strings.Join(risks, "; ")), "the run %s; add --yes to go on", effect)
	}
	for _, risk := range risks {
		logrus.Warn(risk)
	}
	fmt.Fprintf(cmd.ErrOrStderr(), "The run %s. Go on? [y/N] ", effect)
	answer := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n') // no line is no
		answer <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case <-ctx.Done():
		return ctx.Err()
	case line := <-answer:
		if line != "y" && line != "yes" {
			return errors.New("nothing was measured, as you did not say yes")
		}
		return nil
	}
}

// newAttendCommand is what runs at an end that kvtune has started.
func newAttendCommand() *cobra.Command {
	return &cobra.Command{
		Use: remote.Command, Hidden: true, Args: cobra.NoArgs,
		Run: func(cmd *cobra.Command, _ []string) { remote.ServeRequests(cmd.Context(), version()) },
	}
}
