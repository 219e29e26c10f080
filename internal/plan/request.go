package plan

import (
	"cmp"
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
	model "github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/profiles"
)

// A Request is what to plan for.
type Request struct {
	// Workload may have a PrefillTP or a DecodeTP of zero, for the least that fits.
	Workload profiles.Workload `json:"workload"`
	// Stated says where the parts of Workload came from, if any did from a file.
	Stated []model.Stated `json:"workload_from,omitempty"`
	// Shape, if not nil, replaces the transfer that Workload implies.
	Shape *profiles.Transfer `json:"-"`
	GPU   profiles.GPU       `json:"gpu"`
	GPUs  int                `json:"gpus"`
	// GPUsPerNode share one network link. Zero gives each worker a node of its own.
	GPUsPerNode  int         `json:"gpus_per_node,omitzero"`
	PrefixGroups int         `json:"prefix_groups,omitzero"` // distinct shared prefixes; zero is one
	Network      Network     `json:"link"`
	Assumptions  Assumptions `json:"assumptions"`
	Measured     Measured    `json:"measured,omitzero"`
}

// Assumptions are how much of its spec sheet a GPU delivers.
type Assumptions struct {
	ComputeEfficiency   float64 `json:"compute_efficiency"`
	BandwidthEfficiency float64 `json:"bandwidth_efficiency"`
	TPEfficiency        float64 `json:"tp_efficiency"` // what each doubling of the ranks keeps
	MemoryUtilization   float64 `json:"memory_utilization"`
	ReservedGB          float64 `json:"reserved_gb"` // on each GPU, for activations and graphs
}

// DefaultAssumptions are round rules of thumb, fitted to no run. The memory share is vLLM's long-standing default.
func DefaultAssumptions() Assumptions {
	return Assumptions{ComputeEfficiency: 0.5, BandwidthEfficiency: 0.7, TPEfficiency: 0.9, MemoryUtilization: 0.9, ReservedGB: 2}
}

// Measured are figures of one real worker, which replace the roofline's. Zero is not measured.
type Measured struct {
	PrefillTokensPerSecond float64 `json:"prefill_tokens_per_second,omitzero"`
	DecodeTokensPerSecond  float64 `json:"decode_tokens_per_second,omitzero"`
	// DecodeBatch is how many requests were running at that rate. Zero is all the clients, or as many as fit.
	DecodeBatch    int `json:"decode_batch,omitzero"`
	DecodeKVTokens int `json:"decode_kv_tokens,omitzero"`
}

// MaxGPUs is the most GPUs that are planned for.
const MaxGPUs = 4096

// The range of link rates that are taken seriously, in Gbit/s.
const minRate, maxRate = 0.001, 100_000

// check refuses what would make the arithmetic meaningless. Each limit is far from any real figure.
func (r Request) check() error {
	a, m, weights := r.Assumptions, r.Measured, r.Workload.Model.Weights
	if weights.Total == 0 {
		return finding.WithHint(fmt.Errorf("the parameters of %s cannot be counted from its config", r.Workload.Model.Name),
			"give them with --billion-parameters")
	}
	for _, b := range []struct {
		name             string
		value, low, high float64
	}{
		{"the number of GPUs", float64(r.GPUs), 2, MaxGPUs},
		{"GPUs per node", float64(r.GPUsPerNode), 0, MaxGPUs},
		{"prefix groups", float64(r.PrefixGroups), 0, 1e9},
		{"the link rate in Gbit/s", float64(r.Network.Rate), minRate, maxRate},
		{"the GPU's TFLOPS", r.GPU.TFLOPS, 1, 1e5},
		{"the GPU's fp8 TFLOPS", cmp.Or(r.GPU.FP8TFLOPS, 1), 1, 2e5},
		{"the GPU's memory in GB", r.GPU.MemoryGB, 1, 1e4},
		{"the GPU's memory bandwidth in GB/s", r.GPU.MemoryGBs, 10, 1e6},
		{"the compute efficiency", a.ComputeEfficiency, 0.01, 1},
		{"the bandwidth efficiency", a.BandwidthEfficiency, 0.01, 1},
		{"the efficiency of tensor parallelism", a.TPEfficiency, 0.5, 1},
		{"the memory utilization", a.MemoryUtilization, 0.01, 1},
		{"the reserved memory in GB", a.ReservedGB, 0, 1e4},
		{"prefill tokens per second", cmp.Or(m.PrefillTokensPerSecond, 1), 1, 1e8},
		{"decode tokens per second", cmp.Or(m.DecodeTokensPerSecond, 1), 1, 1e8},
		{"the decode batch", float64(m.DecodeBatch), 0, 1e6},
		{"decode KV tokens", float64(m.DecodeKVTokens), 0, 1e10},
		{"the model's parameters in billions", float64(weights.Total) / 1e9, 1e-6, 1e5},
		{"the active share of the parameters", float64(weights.Active) / float64(weights.Total), 1e-6, 1},
		{"the active experts", float64(weights.ActiveExperts), 0, float64(weights.Experts)},
		{"the bits of a weight", weights.Bits, 1, 32},
	} {
		inRange := b.value >= b.low && b.value <= b.high // false for NaN
		if !inRange {
			return fmt.Errorf("%s must be from %s to %s, not %s", b.name, plain(b.low), plain(b.high), plain(b.value))
		}
	}
	return nil
}

func plain(number float64) string { return fmt.Sprintf("%.12g", number) }

// giga converts a spec sheet's GB.
const giga = 1e9
