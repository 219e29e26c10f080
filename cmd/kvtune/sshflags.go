package main

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"regexp"
	"strings"
	"syscall"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"mvdan.cc/sh/v3/shell"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/trial"
)

// sshFlags say where and how to start an agent through ssh.
type sshFlags struct {
	destination string
	command     string
	binary      string
	nixl, ucx   string
	env         []string
}

func (f *sshFlags) register(flags *pflag.FlagSet) {
	flags.StringVar(&f.destination, "ssh", "", "start the agent on this `host` through ssh, and remove it afterwards")
	flags.StringVar(&f.command, "ssh-command", "", "the ssh `command` with its options, such as \"ssh -i key.pem\"")
	flags.StringVar(&f.binary, "ssh-binary", "", "copy this kvtune `file` to that host (default this one)")
	flags.StringVar(&f.nixl, "ssh-nixl-lib", "", "`path` of that host's libnixl_capi.so (default the same path as here, then a search)")
	flags.StringVar(&f.ucx, "ssh-ucx-lib", "", "`path` of that host's libucp (default the same path as here, then a search)")
	flags.StringArrayVar(&f.env, "ssh-env", nil, "set `NAME=VALUE` for that agent, such as CUDA_VISIBLE_DEVICES=1; may be repeated")
}

var envAssignment = regexp.MustCompile(`^[A-Za-z_]\w*=`)

// check refuses flags that would have no effect, or another than was meant.
func (f *sshFlags) check(flags *pflag.FlagSet) error {
	if !flags.Changed("ssh") {
		if cmp.Or(f.command, f.binary, f.nixl, f.ucx) != "" || len(f.env) > 0 {
			return usagef("the --ssh-... flags need --ssh HOST")
		}
		return nil
	}
	if f.destination == "" || strings.HasPrefix(f.destination, "-") || strings.ContainsAny(f.destination, " \t\n") {
		return usagef("--ssh takes a host as ssh does, not %q; options go in --ssh-command", f.destination)
	}
	if host, port, err := net.SplitHostPort(f.destination); err == nil && !strings.Contains(f.destination, "/") {
		return usagef("ssh takes a port in this form: --ssh ssh://%s", net.JoinHostPort(host, port))
	}
	if flags.Changed("token-file") {
		return usagef("--ssh makes a token of its own, so it takes no --token-file")
	}
	for _, assignment := range f.env {
		if !envAssignment.MatchString(assignment) {
			return usagef("--ssh-env takes NAME=VALUE, not %q", assignment)
		}
	}
	return nil
}

// connectBySSH starts an agent with a token of its own, and a run with it. It dials address, if that is not "".
func (f *peerFlags) connectBySSH(cmd *cobra.Command, address string, local trial.Local) (*agent.Client, error) {
	command, err := shell.Fields(cmp.Or(f.ssh.command, "ssh"), nil)
	if err != nil || len(command) == 0 {
		return nil, usagef("--ssh-command takes a program and its options, not %q", f.ssh.command)
	}
	if address, err = agent.WithPort(address); err != nil {
		return nil, usageError{err}
	}
	host, port, _ := net.SplitHostPort(address) // WithPort has joined them
	token := agent.NewToken()
	config, err := f.config(token, local)
	if err != nil {
		return nil, err
	}
	// A whole line, since ssh may ask for a password below it.
	logrus.Infof("starting an agent on %s", f.ssh.destination)
	started, err := remote.Start(cmd.Context(), remote.Options{
		Command: command, Destination: f.ssh.destination, Binary: f.ssh.binary, Env: f.ssh.env,
		Args: f.agentArgs(port, local), Handover: remote.Handover{Token: token, Libraries: local.Libraries},
	})
	if err != nil {
		return nil, err
	}
	client, err := started.Dial(cmd.Context(), host, f.role, config)
	if err != nil {
		started.Stop()
		return nil, err
	}
	client.AfterClose(started.Stop)
	return client, nil
}

func (f *peerFlags) agentArgs(port string, local trial.Local) []string {
	// The agent is this user's own, so it puts no limit of its own on the run.
	args := []string{"serve", "--attached", "--json", "--once", "--max-run=24h", "--listen=:" + port}
	if !f.ports.IsZero() {
		args = append(args, "--ports="+f.ports.String())
	}
	if local.MaxMemory > 0 {
		args = append(args, fmt.Sprintf("--max-memory=%d", int64(local.MaxMemory)))
	}
	if f.ssh.nixl != "" {
		args = append(args, "--nixl-lib="+f.ssh.nixl)
	}
	if f.ssh.ucx != "" {
		args = append(args, "--ucx-lib="+f.ssh.ucx)
	}
	return args
}

// offerAttached gives serve the hidden flag with which --ssh starts it.
func (c *serveCommand) offerAttached(serve *cobra.Command) {
	attached := serve.Flags().Bool("attached", false, "take the token from stdin, and end when stdin does")
	serve.Flags().Lookup("attached").Hidden = true
	serve.RunE = func(cmd *cobra.Command, args []string) error {
		if *attached {
			return c.runAttached(cmd, args)
		}
		return c.run(cmd, args)
	}
}

func (c *serveCommand) runAttached(cmd *cobra.Command, args []string) error {
	ctx, handover, err := remote.Attach(cmd.Context(), cmd.InOrStdin())
	if err != nil {
		return err
	}
	cmd.SetContext(ctx)
	c.control.handed, c.local.handed = handover.Token, handover.Libraries
	// The usual port comes first, since firewalls were opened for it. The client learns which one it got.
	if err := c.run(cmd, args); !errors.Is(err, syscall.EADDRINUSE) {
		return err
	}
	c.listen = ":0"
	return c.run(cmd, args)
}
