package main

import (
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/apply"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/profiles"
)

// gpuFlags ask for the P:D split and the router policy in a dstack preset's prompt.
type gpuFlags struct {
	name  string
	count int
	flags *pflag.FlagSet
}

func (f *gpuFlags) register(flags *pflag.FlagSet) {
	f.flags = flags
	flags.StringVar(&f.name, "gpu", "", "with --gpus, add the P:D split and the router policy for the GPU of this `name` to a preset's prompt")
	flags.Var(countFlag(&f.count, 2), "gpus", "GPUs for prefill and decode together; goes with --gpu")
}

func (f *gpuFlags) resolve(source *apply.Source) error {
	switch {
	case !f.flags.Changed("gpu") && f.count == 0:
		return nil
	case f.name == "" || f.count == 0:
		return usagef("--gpu and --gpus go together, as in --gpu L40S --gpus 4")
	case f.count > plan.MaxGPUs:
		return usagef("--gpus must be from 2 to %d, not %d", plan.MaxGPUs, f.count)
	case source.Result == "":
		return usagef("--gpu and --gpus need --from, since the split depends on a result's workload and rate")
	}
	gpu, err := profiles.FindGPU(f.name)
	if err != nil {
		return usageError{err}
	}
	source.GPU, source.GPUs = gpu, f.count
	return nil
}
