package main

import (
	"errors"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
)

// peerFlags say how to reach an agent.
type peerFlags struct {
	controlFlags
	ends endFlags // registered by the commands that offer it
	role unit.Role
}

func (f *peerFlags) register(flags *pflag.FlagSet) {
	f.controlFlags.register(flags)
	f.role = unit.Decode
	flags.Var(roleFlag(&f.role), "role", "what this host is; the agent's is the other")
}

// connect starts a run with the agent on host, or without a host, with one in this process.
func (f *peerFlags) connect(cmd *cobra.Command, host string, local trial.Local) (*agent.Client, error) {
	if host == "" {
		return agent.DialSelf(cmd.Context(), f.role, agent.Config{Version: version(), Ports: f.ports, Local: local})
	}
	address, err := agent.WithPort(host)
	if err != nil {
		return nil, usageError{err}
	}
	token, err := f.token()
	if err != nil {
		return nil, err
	}
	if token == "" {
		return nil, usageError{finding.WithHint(errors.New("no token was given"),
			"set %s or --token-file; kvtune serve prints the line to paste", tokenVariable)}
	}
	config, err := f.config(token, local)
	if err != nil {
		return nil, err
	}
	return agent.Dial(cmd.Context(), address, f.role, config)
}

func optionalHost(args []string) string {
	if len(args) == 0 {
		return ""
	}
	return args[0]
}
