package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
)

// jobFlags say what trials replay, and with what.
type jobFlags struct {
	workload  workloadFlags
	config    configFlags
	local     localFlags
	memory    tune.Memory
	transport trial.Transport
}

func (f *jobFlags) register(flags *pflag.FlagSet) {
	f.config.register(flags)
	f.workload.register(flags)
	f.local.register(flags)
	f.memory, f.transport = tune.CUDA, trial.Auto
	flags.Var(choiceFlag(&f.memory, tune.CUDA, tune.Host), "memory", "where the workers keep KV")
	flags.Var(choiceFlag(&f.transport, trial.Auto, trial.NIXL, trial.UCX, trial.Builtin), "transport",
		"auto takes the first that both hosts have")
}

// configure reads --config, and gives the other arguments, of which the command takes so many.
func (f *jobFlags) configure(cmd *cobra.Command, args []string, most int) ([]string, error) {
	return f.config.resolve(cmd, args, most, &f.workload, true)
}

// resolve gives the job, whose Progress is still to be set.
func (f *jobFlags) resolve() (tune.Job, error) {
	job, err := f.workload.resolve()
	if err != nil {
		return job, err
	}
	job.Memory, job.Transport = f.memory, f.transport
	if err := job.Validate(); err != nil {
		return job, usageError{err}
	}
	return job, nil
}

// trialFlags are what the commands that run trials against one agent share.
type trialFlags struct {
	job     jobFlags
	peer    peerFlags
	outcome outcomeFlags
}

func (f *trialFlags) register(flags *pflag.FlagSet) {
	f.job.register(flags)
	f.peer.register(flags)
	f.peer.ssh.register(flags)
	f.outcome.register(flags)
}

// run connects, measures, and delivers the result once the agent is free again.
func (f *trialFlags) run(cmd *cobra.Command, args []string, job tune.Job,
	measure func(*agent.Client, tune.Job) (*result.Result, error), asText func(*report.Printer, *result.Result),
) error {
	if err := f.outcome.check(cmd, f.job.config.paths...); err != nil {
		return err
	}
	local, err := f.job.local.resolve(cmd.Context())
	if err != nil {
		return err
	}
	client, err := f.peer.connect(cmd, optionalHost(args), local)
	if err != nil {
		return err
	}
	progress := report.NewProgress(cmd.ErrOrStderr())
	job.Progress = progress.Step
	r, err := measure(client, job)
	client.Close()
	progress.Done()
	if err != nil {
		return err
	}
	return f.outcome.deliver(cmd, r, r.Rate, asText)
}
