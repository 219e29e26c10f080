// Package remote runs kvtune elsewhere, through any command that yields a shell there.
//
// Everything goes through that command's stdin and stdout, so a password or a hardware key is asked for only once: first a
// script, then the binary, and then requests. The remote kvtune ends when stdin is closed or falls silent. Its binary is
// unlinked before it starts, so no file is left behind.
package remote

import (
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
)

//go:embed start.sh
var startScript string

// A Shell is the way to another host or container.
type Shell struct {
	Command []string // runs sh there, on this command's stdin and stdout
	Prelude string   // shell text that runs first
	Env     []string // NAME=VALUE, for the kvtune there
	Folders []string // that may hold a program, besides the usual ones
}

// SSH is the command for a Shell on a host, given ssh with the user's options.
func SSH(ssh []string, destination string) []string {
	// These options override an ssh config that is meant for interactive logins: a terminal would garble the binary, and
	// forwarded ports may be taken already. Every login shell understands the one word sh, fish and csh included.
	return slices.Concat(ssh, []string{"-T", "-a", "-x", "-o", "RemoteCommand=none", "-o", "ClearAllForwardings=yes", "--", destination, "sh"})
}

// OwnMemory is more than a kvtune takes, its file included, while it runs no trial.
const OwnMemory = 128 * unit.MiB

// An End is a kvtune that runs elsewhere. It must be stopped.
type End struct {
	// FreeMemory is what could be taken there before kvtune came, or zero if that is not known.
	FreeMemory unit.Bytes
	// Limited says that a cgroup's limit was seen, and so is part of FreeMemory.
	Limited bool

	command    *command
	conn       *wire.Conn
	sshAddress netip.Addr // on which an ssh connection arrived there
}

// Start copies a build and returns once it runs. It lasts until Stop, or the end of ctx.
func Start(ctx context.Context, sh Shell, builds *Builds) (*End, error) {
	if err := builds.check(); err != nil {
		return nil, err
	}
	p, err := startCommand(ctx, sh.Command)
	if err != nil {
		return nil, err
	}
	e := &End{command: p}
	if err := e.start(ctx, sh, builds); err != nil {
		e.Stop()
		return nil, e.explain(err)
	}
	return e, nil
}

func (e *End) start(ctx context.Context, sh Shell, builds *Builds) error {
	p := e.command
	p.send([]byte(script(sh)))
	greeting, err := p.await("kvtune:host", func(mark string, words []string) {
		if free, known := freeMemory(words); known {
			e.FreeMemory, e.Limited = min(cmp.Or(e.FreeMemory, free), free), e.Limited || mark == "kvtune:cgroup"
		}
	})
	if err != nil {
		return err
	}
	if e.FreeMemory > 0 && e.FreeMemory < OwnMemory {
		return finding.WithHint(fmt.Errorf("only %s of memory is free there, so kvtune could get another process killed", e.FreeMemory),
			"raise the memory limit; kvtune takes up to %s, and trials take more", OwnMemory)
	}
	// After the first four come SSH_CONNECTION's two addresses with their ports.
	words := slices.Concat(greeting, make([]string, 8))
	program, err := builds.forHost(platformOf(words[0], words[1]), words[3] == "glibc")
	if err != nil {
		return err
	}
	e.sshAddress, _ = netip.ParseAddr(words[6]) // the agent's own list of addresses stands in for it
	content := program.content
	if words[2] == "gzip" {
		content = program.packed()
	}
	p.send(fmt.Appendln(nil, len(content), len(program.content)), content)
	if _, err := p.await("kvtune:copied", nil); err != nil {
		return err
	}
	e.conn = limits.NewConn(ctx, p)
	h, err := wire.Receive[hello](ctx, e.conn)
	if err == nil && h.Protocol != protocolVersion {
		err = fmt.Errorf("%s is of another release (%s)", program.name, h.Version)
	}
	return finding.WithHint(err, "the kvtune that is copied must be of this release, and needs glibc unless it is the static build; --ssh-binary names another")
}

// script is one compound command, which sh reads whole before it runs any of it.
func script(sh Shell) string {
	lines := []string{"{", sh.Prelude, "set -- " + shell.Join(sh.Folders...)}
	// The user's variables are exported only for kvtune itself, so that a PATH among them cannot hide the script's tools.
	exports := ""
	for _, assignment := range sh.Env {
		export := "export " + shell.Quote(assignment) + "; "
		exports += export
		if strings.HasPrefix(assignment, "TMPDIR=") { // also says where the binary goes
			lines = append(lines, export)
		}
	}
	lines = append(lines, fmt.Sprintf(`run_kvtune() { %sexec "$1" %s --verbose=%t; }`, exports, Command, logrus.IsLevelEnabled(logrus.DebugLevel)))
	return strings.Join(append(lines, startScript, "}\n"), "\n")
}

// explain replaces the bare news that the connection ended with what the command said.
func (e *End) explain(err error) error {
	if errors.Is(err, wire.ErrClosed) {
		e.Stop()
		return finding.WithHint(e.command.exit(), "%s", finding.Hint(err))
	}
	return err
}

// Stop ends the kvtune there, and waits until it has ended or the connection is given up.
func (e *End) Stop() {
	if e.conn != nil {
		e.conn.Close()
	}
	e.command.stop()
}
