package plan

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/profiles"
)

// FindGPU lays the figures that were given over those of the built-in GPU of that name.
// A GPU that is not built in needs its TFLOPS, its memory and its bandwidth.
func FindGPU(given profiles.GPU) (profiles.GPU, error) {
	gpu, err := profiles.FindGPU(given.Name)
	if err != nil {
		if given.TFLOPS > 0 && given.MemoryGB > 0 && given.MemoryGBs > 0 {
			given.Name = cmp.Or(given.Name, "GPU")
			return given, nil
		}
		hint := finding.Hint(err)
		if given.Name == "" {
			err, hint = errors.New("--gpu is missing"), "kvtune models lists the built-in GPUs"
		}
		return gpu, finding.WithHint(err, "%s; give another by all of --gpu-tflops, --gpu-memory-gb and --gpu-bandwidth-gbs", hint)
	}
	gpu.TFLOPS, gpu.FP8TFLOPS = cmp.Or(given.TFLOPS, gpu.TFLOPS), cmp.Or(given.FP8TFLOPS, gpu.FP8TFLOPS)
	gpu.MemoryGB, gpu.MemoryGBs = cmp.Or(given.MemoryGB, gpu.MemoryGB), cmp.Or(given.MemoryGBs, gpu.MemoryGBs)
	return gpu, nil
}

// Resized is weights with so many billion parameters of so many bits. Zero keeps either as it is.
// The share of the parameters that is active stays. A model with no count is taken to be dense.
func Resized(weights profiles.Weights, billions, bits float64) profiles.Weights {
	if billions > 0 {
		active := 1.0
		if weights.Total > 0 {
			active = float64(weights.Active) / float64(weights.Total)
		}
		total := math.Ceil(min(billions*1e9, math.MaxInt64/2))
		weights.Total, weights.Active, weights.Bits = int64(total), int64(total*active), cmp.Or(weights.Bits, 16)
	}
	weights.Bits = cmp.Or(bits, weights.Bits)
	return weights
}

// UnstatedTP is what a Request takes for a tensor parallelism that the user did not state. Every other command
// assumes 1 for that, so 1 is no choice of the user's, and the plan takes the least that fits.
func UnstatedTP(tp int) int {
	if tp == 1 {
		return 0
	}
	return tp
}

// Load reads the link from a saved result, and its workload, or the default one if it has none.
func Load(path string) (Network, profiles.Workload, error) {
	load := profiles.DefaultWorkload()
	saved, err := result.Load(path)
	if err != nil {
		return Network{}, load, err
	}
	network, err := NetworkOf(saved)
	network.File = path
	if err == nil && saved.Workload != nil {
		load = *saved.Workload
		_, err = load.Transfer()
	}
	if err != nil {
		return network, load, fmt.Errorf("%s: %w", path, err)
	}
	return network, load, nil
}

// ForResult plans the workload of a result on its link, with the default assumptions.
func ForResult(saved *result.Result, gpu profiles.GPU, gpus int) (*Plan, error) {
	if saved.Workload == nil {
		return nil, finding.WithHint(errors.New("the result names no model, and a P:D split depends on the model"),
			"tune with --preset, --config or --model, or leave out --gpu and --gpus")
	}
	network, err := NetworkOf(saved)
	if err != nil {
		return nil, finding.WithHint(err, "tune again, or leave out --gpu and --gpus")
	}
	load := *saved.Workload
	load.PrefillTP, load.DecodeTP = UnstatedTP(load.PrefillTP), UnstatedTP(load.DecodeTP)
	p, err := Make(Request{Workload: load, GPU: gpu, GPUs: gpus, Network: network, Assumptions: DefaultAssumptions()})
	if err != nil {
		return nil, finding.WithHint(err, "leave out --gpu and --gpus, and get the split from kvtune plan, which takes more figures")
	}
	return p, nil
}
