// Package remote starts an agent on another host through the system's ssh.
//
// One ssh connection does it all, so a password or a hardware key is asked for once. Over its stdin go a script,
// the binary, the token, and then a heartbeat. When stdin ends, the agent ends and the script removes the binary.
package remote

import (
	"context"
	_ "embed"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
)

//go:embed start.sh
var startScript string

// Options say where and how an agent is started.
type Options struct {
	Command     []string // ssh and the user's options
	Destination string   // as ssh takes it
	Binary      string   // the kvtune to copy, or "" for this one
	Env         []string // NAME=VALUE, for the agent
	Args        []string // make the binary call Attach, listen, and print its invitation as JSON
	Handover    Handover
}

// An Agent is a running agent. It must be stopped.
type Agent struct {
	session    *session
	sshAddress netip.Addr // on which the ssh connection arrived there
	invitation invitation
}

// An invitation is the part of what `kvtune serve --json` prints that says where it listens.
type invitation struct {
	Listen netip.AddrPort `json:"listen"`
	Hosts  []string       `json:"hosts"`
}

// Start copies the binary and returns once the agent listens. On failure nothing is left on the other host.
func Start(ctx context.Context, options Options) (*Agent, error) {
	program, err := readBinary(options.Binary)
	if err != nil {
		return nil, err
	}
	s, err := openSession(ctx, options.Command, options.Destination)
	if err != nil {
		return nil, err
	}
	a := &Agent{session: s}
	if err := a.start(options, program); err != nil {
		s.close()
		if errors.Is(err, errEnded) {
			err = s.explainEnd()
		}
		return nil, fmt.Errorf("ssh %s: %w", options.Destination, err)
	}
	go keepAttached(s.stdin, s.ended)
	return a, nil
}

func (a *Agent) start(options Options, program binary) error {
	s := a.session
	s.send([]byte(script(options)))
	greeting, err := s.await("kvtune:host")
	if err != nil {
		return err
	}
	// The words are the system, the machine, and SSH_CONNECTION's two addresses with their ports.
	words := append(strings.Fields(greeting), make([]string, 6)...)
	if there := platformOf(words[0], words[1]); there != program.platform {
		return finding.WithHint(fmt.Errorf("that host is %s, and %s is built for %s", there, program.name, program.platform),
			"give a kvtune built for %s with --ssh-binary, or run kvtune serve there yourself", there)
	}
	a.sshAddress, _ = netip.ParseAddr(words[4]) // the agent's own list of addresses stands in for it

	s.send(fmt.Appendln(nil, len(program.content)))
	s.send(program.content)
	if _, err := s.await("kvtune:copied"); err != nil {
		return err
	}
	handover, err := json.Marshal(options.Handover)
	if err != nil {
		return err
	}
	s.send(append(handover, '\n'))
	err = json.NewDecoder(io.LimitReader(s.stdout, mostOutput)).Decode(&a.invitation)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errEnded
	}
	if err != nil || !a.invitation.Listen.IsValid() {
		return fmt.Errorf("%s did not say where it listens", program.name)
	}
	return nil
}

// script is one compound command, which sh reads whole before it runs any of it.
func script(options Options) string {
	lines := []string{"{", "set -- " + quoted(options.Args)}
	// The variables are the agent's: a PATH of the user's must not take the script's tools away.
	exports := ""
	for _, assignment := range options.Env {
		export := "export " + shell.Quote(assignment) + "; "
		exports += export
		if strings.HasPrefix(assignment, "TMPDIR=") { // also says where the binary goes
			lines = append(lines, export)
		}
	}
	lines = append(lines, "agent() ("+exports+`exec "$@")`)
	return strings.Join(append(lines, startScript, "}\n"), "\n")
}

func quoted(words []string) string {
	words = slices.Clone(words)
	for i, word := range words {
		words[i] = shell.Quote(word)
	}
	return strings.Join(words, " ")
}

// Stop ends the agent, and waits until its binary is removed or the connection is given up.
func (a *Agent) Stop() { a.session.close() }
