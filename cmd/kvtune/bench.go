package main

import (
	"cmp"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

type benchCommand struct {
	trials      trialFlags
	bench       tune.Bench
	assignments []string
	files       unit.PerRole[string]
}

func newBenchCommand() *cobra.Command {
	var c benchCommand
	cmd := &cobra.Command{
		Use:   "bench [HOST[:PORT]]",
		Short: "Measure one UCX env",
		Example: `  kvtune bench 10.0.0.5                        # UCX's defaults
  kvtune bench 10.0.0.5 --env UCX_TCP_TX_SEG_SIZE=1m --env UCX_TCP_RX_SEG_SIZE=1m
  kvtune bench 10.0.0.5 --prefill-env prefill.env --decode-env decode.env --min-gbps 10`,
		RunE: c.run,
	}
	flags := cmd.Flags()
	c.trials.register(flags)
	registerDetails(flags)
	flags.StringArrayVar(&c.assignments, "env", nil, "set `NAME=VALUE` at both ends; may be repeated")
	for _, role := range unit.Roles() {
		flags.StringVar(c.files.Of(role), string(role)+"-env", "", "read "+string(role)+"'s env from this `file`")
	}
	flags.IntVar(&c.bench.Threads.NumThreads, "num-threads", 0, "NIXL's num_threads (default the engine's)")
	flags.IntVar(&c.bench.Threads.SplitBatchSize, "split-batch-size", 0, "NIXL's split_batch_size (default the engine's)")
	flags.IntVar(&c.bench.Rounds, "rounds", 5, "how many trials to run")
	flags.DurationVar(&c.bench.Duration, "duration", 500*time.Millisecond, "how long each trial measures")
	return cmd
}

func (c *benchCommand) run(cmd *cobra.Command, args []string) error {
	const mostRounds = 1000
	if c.bench.Rounds < 1 || c.bench.Rounds > mostRounds {
		return usagef("--rounds must be from 1 to %d", mostRounds)
	}
	return c.trials.run(cmd, args, func(job tune.Job) (tune.Task, error) {
		return tune.Task{Job: &job, Bench: &c.bench}, c.plan(cmd, job)
	}, report.Bench)
}

func (c *benchCommand) plan(cmd *cobra.Command, job tune.Job) (err error) {
	if c.bench.Env, err = c.env(); err != nil {
		return err
	}
	if !cmd.Flags().Changed("num-threads") {
		c.bench.Threads.NumThreads = job.Transfer.Threads.NumThreads
	}
	if !cmd.Flags().Changed("split-batch-size") {
		c.bench.Threads.SplitBatchSize = job.Transfer.Threads.SplitBatchSize
	}
	if err := c.bench.Validate(job); err != nil {
		return usageError{err}
	}
	return nil
}

// env is the deployment's variables, or a role's file in their place, under those of --env.
func (c *benchCommand) env() (ucxenv.Pair, error) {
	present, err := c.trials.job.config.env()
	if err != nil {
		return present, err
	}
	fromFiles := unit.PerRole[ucxenv.Set](present)
	for _, role := range unit.Roles() {
		if path := *c.files.Of(role); path != "" {
			if *fromFiles.Of(role), err = readTrialEnv(path, role); err != nil {
				return ucxenv.Pair{}, err
			}
		}
	}
	given := ucxenv.Set{}
	for _, assignment := range c.assignments {
		name, value, found := strings.Cut(assignment, "=")
		switch {
		case !found:
			return ucxenv.Pair{}, usagef("--env takes NAME=VALUE, not %q", assignment)
		case name == ucxenv.TLS || name == ucxenv.PortRange || (name == ucxenv.NetDevices && value == "all"):
			logrus.Warnf("%s is left out: trials are held to TCP, to the device in use and to --ports", name)
		default:
			given[name] = value
		}
	}
	env := ucxenv.Pair(fromFiles).With(ucxenv.Both(given))
	if err := cmp.Or(trial.CheckEnv(given), env.Check()); err != nil {
		return env, usageError{err}
	}
	return env, nil
}
