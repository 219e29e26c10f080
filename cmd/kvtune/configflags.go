package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/workload"
	"github.com/kvtune/kvtune/ucxenv"
)

const configUsage = "read the workload and the present env from deployment files or folders; - is standard input; other flags override it"

// configFlags fill in the flags that were left out from what deployment files say.
type configFlags struct {
	fileFlags
	paths []string // as the user named them
	files []string // those, and the workers' files in the folders among them
	read  worker.Workload
}

func (f *configFlags) register(flags *pflag.FlagSet) { f.add(flags, &f.paths, "config", configUsage) }

// resolve reads the --config files, and returns the arguments that are not files, of which the command takes at most most.
// With tunes set, workers that do not use UCX are an error, since there is nothing to tune for them.
func (f *configFlags) resolve(cmd *cobra.Command, args []string, most int, load *workloadFlags, tunes bool) ([]string, error) {
	if args = f.assign(args); len(args) > most {
		return nil, usagef("%q is neither a file for --config nor an argument that %s takes", args[most], cmd.CommandPath())
	} else if len(f.paths) == 0 {
		return args, nil
	}
	found, err := deploy.Describe(f.paths, cmd.InOrStdin(), new(redact.Redactor))
	if err != nil {
		return nil, err
	}
	for _, gap := range found.Unchecked {
		logrus.Warnf("%s was not read, as %s", gap.What, gap.Why)
	}
	f.files = slices.Clone(f.paths)
	for _, w := range slices.Concat(found.Workers.Prefill, found.Workers.Decode, found.Routers) {
		f.files = append(f.files, w.Source)
	}
	return args, f.take(cmd, strings.Join(f.paths, ", "), found.Workers, load, tunes)
}

// takeRunning takes the workload from the running workers that are being measured, unless --config was given.
func (f *configFlags) takeRunning(m *measurement, load *workloadFlags) error {
	if m.pair == nil || len(f.paths) > 0 {
		return nil
	}
	workers := m.pair.Accounts()
	all := slices.Concat(workers.Prefill, workers.Decode)
	if len(all) == 0 {
		return nil
	} else if load.set.Changed("preset") {
		return f.take(m.cmd, all[0].Source, workers, load, true)
	}
	return f.take(m.cmd, all[0].Source, workers, load, true, m.pair.Prompts())
}

func (f *configFlags) take(cmd *cobra.Command, named string, workers unit.PerRole[[]worker.Worker], load *workloadFlags, tunes bool, more ...worker.Stated) (err error) {
	if err := worker.CheckBackend(workers); err != nil && tunes {
		return err
	} else if err != nil {
		logrus.Warnf("%v; %s", err, finding.Hint(err))
	}
	if f.read, err = worker.WorkloadOf(workers); err != nil {
		return err
	}
	if f.read.Model == nil && load.needsModel() {
		return workload.ModelMissing(cmp.Or(f.read.ModelError, fmt.Errorf("%s: the workers name no model", named)))
	}
	f.read.Stated = append(f.read.Stated, more...)
	return load.fill(cmd.Flags(), f.read)
}

// fill sets those of flags that the command line lacks, and records where each value is from.
func (f *workloadFlags) fill(flags *pflag.FlagSet, read worker.Workload) error {
	overruled, overridden := f.request().Overrules(read), map[string]bool{}
	for _, s := range read.Stated {
		switch flag := flags.Lookup(s.Flag); {
		case flag == nil:
			continue
		case flag.Changed:
			s, overridden[s.Flag] = worker.Stated{Flag: s.Flag, Value: flag.Value.String(), From: worker.FromFlag}, true
		case slices.Contains(overruled, s.Flag):
			continue
		case s.Value == "" && s.Flag == "model" && f.set.Changed("preset"):
			s = worker.Stated{Flag: s.Flag, From: f.preset}
		case s.Value != "":
			if err := flags.Set(s.Flag, s.Value); err != nil {
				return finding.WithHint(fmt.Errorf("%s: %w", s.From, err), "override it with --%s", s.Flag)
			} else if s.Flag == "model" {
				f.served = read.Model
			}
		}
		f.stated = append(f.stated, s)
	}
	for _, warning := range read.Warnings {
		if !overridden[warning.Flag] {
			logrus.Warn(warning.Text)
		}
	}
	return nil
}

// env is the part of the files' env that a trial can be given.
func (f *configFlags) env() (ucxenv.Pair, error) {
	prefill, err := trialEnv("prefill's env", f.read.Env.Prefill)
	decode, decodeErr := trialEnv("decode's env", f.read.Env.Decode)
	return ucxenv.Pair{Prefill: prefill, Decode: decode}, cmp.Or(err, decodeErr)
}

// base is the one env that a search compares with, or nil.
func (f *configFlags) base() (ucxenv.Set, error) {
	env, err := f.env()
	if err != nil {
		return nil, err
	}
	base, warnings := workload.BaseEnv(f.read, env)
	for _, warning := range warnings {
		logrus.Warn(warning)
	}
	return base, nil
}
