package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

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
	f.peer.ends.registerToMeasure(flags)
	f.outcome.register(flags)
}

// run measures the task that plan makes of the job, and delivers the result once both ends are free again.
func (f *trialFlags) run(cmd *cobra.Command, args []string, plan func(tune.Job) (tune.Task, error), asText func(*report.Printer, *result.Result)) error {
	args, err := f.job.configure(cmd, args, 1)
	if err != nil {
		return err
	}
	if err := f.outcome.check(cmd, f.job.config.files...); err != nil {
		return err
	}
	m, err := f.peer.prepare(cmd, optionalHost(args))
	if err != nil {
		return err
	}
	r, err := f.measure(m, plan)
	m.close()
	if err != nil {
		return err
	}
	f.outcome.describe(cmd, r, f.job.config.paths)
	return f.outcome.deliver(cmd, r, r.Rate, asText)
}

func (f *trialFlags) measure(m *measurement, plan func(tune.Job) (tune.Task, error)) (*result.Result, error) {
	if err := f.job.config.takeRunning(m, &f.job.workload); err != nil {
		return nil, err
	}
	job, err := f.job.resolve()
	if err != nil {
		return nil, err
	}
	task, err := plan(job)
	if err != nil {
		return nil, err
	}
	return m.run(task, f.job.local.Local)
}
