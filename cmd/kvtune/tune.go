package main

import (
	"fmt"
	"strings"
	"time"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

func newTuneCommand() *cobra.Command {
	var (
		trials trialFlags
		search searchFlags
	)
	cmd := &cobra.Command{
		Use:   "tune [HOST[:PORT]]",
		Short: "Find the fastest UCX and NIXL settings for a link and a workload",
		Long: `Probes the link to the agent on HOST, replays the KV transfer through your NIXL under many settings,
and prints the fewest that measurably pay, for prefill and for decode. With no HOST both ends run here,
and no network is measured.`,
		Example: `  kvtune tune 10.0.0.5 --config deploy/ --input-tokens 6000 --out kv.json
  kvtune tune 10.0.0.5 --model Qwen3-8B --input-tokens 6000 --out kv.json
  kvtune tune 10.0.0.5 --preset preset.dstack.yml --engine sglang
  kvtune tune 10.0.0.5 --base-env worker.env
  kvtune tune --kube --out kv.json             # in a running prefill and a decode pod
  kvtune tune --ssh gpu-1                      # starts the agent there itself
  kvtune tune                                  # on this host alone`,
		RunE: func(cmd *cobra.Command, args []string) error {
			return trials.run(cmd, args, func(job tune.Job) (tune.Task, error) {
				options, err := search.resolve(&trials.job)
				return tune.Task{Job: &job, Search: &options}, err
			}, report.Tune)
		},
	}
	trials.register(cmd.Flags())
	search.register(cmd.Flags())
	registerDetails(cmd.Flags())
	return cmd
}

const longerWithMultipath = "; --multipath makes the default 8/3 as long"

// searchFlags shape the search for an env.
type searchFlags struct {
	options tune.Options
	baseEnv string
	budget  *pflag.Flag
}

func (f *searchFlags) register(flags *pflag.FlagSet) {
	f.options.MaxPinned = tune.DefaultMaxPinned
	flags.DurationVar(&f.options.Budget, "budget", tune.DefaultBudget, "the time that the whole run may take"+longerWithMultipath)
	f.budget = flags.Lookup("budget")
	flags.Var(sizeFlag(&f.options.MaxPinned), "max-pinned", "emit no env that could pin more host memory than this for each rank")
	flags.StringVar(&f.baseEnv, "base-env", "", "compare with the present env in this `file`, and test each of its variables")
}

func (f *searchFlags) resolve(job *jobFlags) (options tune.Options, err error) {
	options = f.options
	if job.local.Multipath.Wanted && !f.budget.Changed {
		options.Budget = tune.MultipathBudget(options.Budget)
	}
	if options.Budget < time.Second {
		return options, usagef("--budget must be at least 1s")
	}
	if f.baseEnv == "" {
		options.Base, err = job.config.base()
		return options, err
	}
	if options.Base, err = readTrialEnv(f.baseEnv, unit.Prefill); err != nil {
		return options, err
	}
	if err := ucxenv.Both(options.Base).Check(); err != nil {
		return options, fmt.Errorf("%s: %w", f.baseEnv, err)
	}
	return options, nil
}

// readTrialEnv reads the part of a role's env file or launch script that a trial can be given, and warns of the rest.
func readTrialEnv(path string, role unit.Role) (ucxenv.Set, error) {
	data, err := textfile.ReadBytes(path, envfile.MaxSize)
	if err != nil {
		return nil, err
	}
	workers, _, err := worker.Read(path, data, role, new(redact.Redactor))
	if err != nil {
		return nil, err
	}
	env, warnings := worker.KnownEnv(workers)
	warnAll(warnings)
	return trialEnv(path, env)
}

func trialEnv(path string, whole ucxenv.Set) (ucxenv.Set, error) {
	env, left := tune.Replayable(whole)
	if len(left) > 0 {
		logrus.Warnf("%s: trials cannot replay %s; kvtune diagnose checks them", path, strings.Join(left, ", "))
	}
	if err := trial.CheckEnv(env); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return env, nil
}
