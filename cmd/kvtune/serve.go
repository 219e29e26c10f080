package main

import (
	"cmp"
	"strconv"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/trial"
)

type serveCommand struct {
	control controlFlags
	local   localFlags
	listen  string
	once    bool
	maxRun  time.Duration
}

func newServeCommand() *cobra.Command {
	var c serveCommand
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Run the agent on the prefill node, and print the line to run on the decode node",
		Example: `  kvtune serve
  kvtune serve --once --ports 40000-40031     # behind a firewall, for one run
  KVTUNE_TOKEN=$SECRET kvtune serve --listen 10.0.0.5:7611`,
		Args: cobra.NoArgs,
		RunE: c.run,
	}
	flags := cmd.Flags()
	c.control.register(flags)
	c.local.register(flags)
	flags.StringVar(&c.listen, "listen", ":"+strconv.Itoa(agent.DefaultPort), "the `address` to listen on")
	flags.BoolVar(&c.once, "once", false, "exit after one run")
	flags.DurationVar(&c.maxRun, "max-run", agent.DefaultMaxRun, "end any run that lasts longer")
	return cmd
}

func (c *serveCommand) run(cmd *cobra.Command, _ []string) error {
	address, err := agent.WithPort(c.listen)
	if err != nil {
		return usageError{err}
	}
	if c.maxRun <= 0 {
		return usagef("--max-run must be above zero")
	}
	given, err := c.control.token()
	if err != nil {
		return err
	}
	const shortestSafeToken = 16
	if given != "" && len(given) < shortestSafeToken {
		logrus.Warnf("a token of under %d characters can be guessed; leave it out to have one generated", shortestSafeToken)
	}
	local, err := c.local.Resolve(cmd.Context(), trial.Libraries{})
	if err != nil {
		return err
	}
	token := cmp.Or(given, agent.NewToken())
	config, err := c.control.config(token, local)
	if err != nil {
		return err
	}
	server, err := agent.Listen(cmd.Context(), address,
		agent.ServerConfig{Config: config, MaxRun: c.maxRun, Once: c.once, Events: func(event string) { logrus.Info(event) }})
	if err != nil {
		return err
	}
	hosts := server.Hosts()
	invitation := report.Invitation{Header: result.HeaderOf("serve"), Listen: server.Address(), Hosts: hosts, Line: "kvtune tune " + shell.Quote(hosts[0])}
	if local.Multipath.Wanted {
		invitation.Line += " --multipath"
	}
	// A token that the user gave may be long-lived, so it stays out of logs.
	if given == "" {
		invitation.Token = token
		invitation.Line = tokenVariable + "=" + token + " " + invitation.Line
	}
	if err := emit(cmd, invitation, report.Serve); err != nil {
		return err
	}
	server.Serve(cmd.Context())
	return nil
}
