package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"strconv"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

type planFlags struct {
	workload workloadFlags
	config   configFlags
	request  plan.Request // the fields that flags fill directly

	gpu                   profiles.GPU // the name, and the figures that replace the built-in ones
	from                  string
	linkRate, defaultRate unit.Rate
	billions, weightBits  float64
}

func newPlanCommand() *cobra.Command {
	var f planFlags
	cmd := &cobra.Command{
		Use:   "plan --gpu NAME --gpus N (--from FILE | --link-gbps N)",
		Short: "Say whether a link can meet the TTFT cap, and with which P:D ratio",
		Long: `Say how to split the GPUs between prefill and decode, and which router policy to use.
The figures are estimates from the GPU's spec sheet and the link's rate, so this needs no GPU and no network.
It exits with 3 if no split fits or meets the TTFT cap.`,
		Example: `  kvtune plan --preset preset.dstack.yml --gpu L40S --gpus 4 --link-gbps 25
  kvtune plan --from kv.json --gpu H100 --gpus 16 --gpus-per-node 8 --prefill-tokens-per-second 41000
  kvtune plan --gpu MyGPU --gpu-tflops 400 --gpu-memory-gb 64 --gpu-bandwidth-gbs 1600 --gpus 4 --link-gbps 50`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if _, err := f.config.resolve(cmd, args, 0, &f.workload, false); err != nil {
				return err
			}
			request, err := f.resolve(cmd.Flags())
			if err != nil {
				return err
			}
			made, err := plan.Make(request)
			if err != nil {
				return usageError{err}
			}
			document := report.DescribePlan(made)
			return cmp.Or(emit(cmd, document, (*report.Printer).Plan), verdictOf(document.Findings))
		},
	}
	f.register(cmd.Flags())
	_ = cmd.MarkFlagRequired("gpus") // fails only for a flag that does not exist
	cmd.MarkFlagsOneRequired("from", "link-gbps")
	cmd.MarkFlagsMutuallyExclusive("from", "link-gbps")
	return cmd
}

func (f *planFlags) register(flags *pflag.FlagSet) {
	flags.SortFlags = false
	r := &f.request
	r.Assumptions = plan.DefaultAssumptions()
	flags.StringVar(&f.gpu.Name, "gpu", "", "the GPU's `name`; kvtune models lists the built-in ones")
	flags.Var(countFlag(&r.GPUs, 2), "gpus", "GPUs for prefill and decode together")
	flags.StringVar(&f.from, "from", "", "take the link, and the workload if it has one, from a saved result `file`")
	flags.Var(rateFlag(&f.linkRate), "link-gbps", "the KV rate between two nodes, with a tuned env")
	flags.Var(rateFlag(&f.defaultRate), "default-gbps",
		fmt.Sprintf("the KV rate with UCX's defaults (default: as measured, or else %v)", float64(plan.AssumedDefaultRate)))
	flags.Var(countFlag(&r.GPUsPerNode, 1), "gpus-per-node", "GPUs that share one link (default: a node for each worker)")
	registerDetails(flags)
	f.config.register(flags)
	f.workload.register(flags)
	f.workload.shapeHasModel = true
	flags.Lookup("inflight").Hidden = true // a plan works out how many transfers are under way
	flags.Var(countFlag(&r.Workload.MinContextLength, 1), "min-context-length", "tokens of the longest request that a worker must hold")
	flags.Var(countFlag(&r.PrefixGroups, 1), "prefix-groups", "distinct shared prefixes (default 1)")

	flags.Var(positiveFlag(&r.Measured.PrefillTokensPerSecond), "prefill-tokens-per-second", "measured: prompt tokens that one prefill worker computes")
	flags.Var(positiveFlag(&r.Measured.DecodeTokensPerSecond), "decode-tokens-per-second", "measured: output tokens of one decode worker, all requests together")
	flags.Var(countFlag(&r.Measured.DecodeBatch, 1), "decode-batch", "requests running at that rate (default: the concurrency, or as many as fit)")
	flags.Var(countFlag(&r.Measured.DecodeKVTokens, 1), "decode-kv-tokens", "measured: tokens in one decode worker's KV cache")

	flags.Var(positiveFlag(&f.gpu.TFLOPS), "gpu-tflops", "the GPU's dense bf16 TFLOPS")
	flags.Var(positiveFlag(&f.gpu.FP8TFLOPS), "gpu-fp8-tflops", "the GPU's dense fp8 TFLOPS")
	flags.Var(positiveFlag(&f.gpu.MemoryGB), "gpu-memory-gb", "the GPU's memory in GB")
	flags.Var(positiveFlag(&f.gpu.MemoryGBs), "gpu-bandwidth-gbs", "the GPU's memory bandwidth in GB/s")
	flags.Var(positiveFlag(&f.billions), "billion-parameters", "the model's parameters, in billions")
	flags.Var(positiveFlag(&f.weightBits), "weight-bits", "bits in one parameter (default: as the checkpoint has them)")
	flags.Var(positiveFlag(&r.Assumptions.ComputeEfficiency), "compute-efficiency", "share of the TFLOPS that is reached")
	flags.Var(positiveFlag(&r.Assumptions.BandwidthEfficiency), "bandwidth-efficiency", "share of the memory bandwidth that is reached")
	flags.Var(positiveFlag(&r.Assumptions.TPEfficiency), "tp-efficiency", "share of the speed that each doubling of TP keeps")
	flags.Var(positiveFlag(&r.Assumptions.MemoryUtilization), "memory-utilization", "share of the GPU's memory that the engine takes")
	flags.Float64Var(&r.Assumptions.ReservedGB, "reserved-gb", r.Assumptions.ReservedGB, "GB of that share, on each GPU, that hold neither weights nor KV")
}

func (f *planFlags) resolve(flags *pflag.FlagSet) (plan.Request, error) {
	r := f.request
	if r.Measured.DecodeBatch > 0 && r.Measured.DecodeTokensPerSecond == 0 {
		return r, usagef("--decode-batch says at which batch --decode-tokens-per-second was measured, and needs that flag")
	}
	var err error
	if r.GPU, err = plan.FindGPU(f.gpu); err != nil {
		return r, usageError{err}
	}
	base := profiles.DefaultWorkload()
	r.Network = plan.GivenNetwork(f.linkRate)
	if f.linkRate == 0 {
		if r.Network, base, err = plan.Load(f.from); err != nil {
			return r, err
		}
	}
	if f.defaultRate > 0 {
		r.Network.AssumeDefault(f.defaultRate)
	}
	if r.Workload, r.Shape, err = f.workload.resolveOver(base); err != nil {
		return r, err
	}
	r.Stated = f.workload.stated
	r.Workload.MinContextLength = cmp.Or(f.request.Workload.MinContextLength, r.Workload.MinContextLength)
	for name, tp := range map[string]*int{"prefill-tp": &r.Workload.PrefillTP, "decode-tp": &r.Workload.DecodeTP} {
		if !flags.Changed(name) {
			*tp = plan.UnstatedTP(*tp)
		}
	}
	if r.PrefixGroups > 0 && r.Workload.SharedPrefixTokens == 0 {
		return r, usagef("--prefix-groups counts shared prefixes, and needs --shared-prefix-tokens")
	}
	r.Workload.Model.Weights = plan.Resized(r.Workload.Model.Weights, f.billions, f.weightBits)
	return r, nil
}

// positiveFlag takes a number above zero, so that zero can stand for a flag that was left out.
func positiveFlag(target *float64) pflag.Value {
	return parsedFlag[float64]{target, "number", func(text string) (float64, error) {
		number, err := strconv.ParseFloat(text, 64)
		if valid := number > 0 && !math.IsInf(number, 1); err != nil || !valid {
			return 0, errors.New("want a number above zero")
		}
		return number, nil
	}}
}
