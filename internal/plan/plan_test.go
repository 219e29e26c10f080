package plan

import (
	"encoding/json"
	"math"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// presetRequest is Llama-3.2-3B on four L40S, 10,000 tokens in, 512 out, 16 clients and a cap of 1 s, at 25 Gbit/s.
func presetRequest(t require.TestingT) Request {
	gpu, err := profiles.FindGPU("L40S")
	require.NoError(t, err)
	load := profiles.DefaultWorkload()
	load.PrefillTP, load.DecodeTP, load.MaxTTFT, load.MinContextLength = 0, 0, unit.Duration(time.Second), 32768
	return Request{Workload: load, GPU: gpu, GPUs: 4, Network: GivenNetwork(25), Assumptions: DefaultAssumptions()}
}

func planOf(t *testing.T, change func(*Request)) *Plan {
	t.Helper()
	r := presetRequest(t)
	change(&r)
	p, err := Make(r)
	require.NoError(t, err)
	return p
}

func modelNamed(t *testing.T, name string) profiles.Model {
	t.Helper()
	model, err := profiles.LoadModel(name)
	require.NoError(t, err)
	return model
}

func (p *Plan) withPrefill(gpus int) Split {
	for _, split := range p.Splits {
		if split.Prefill == gpus {
			return split
		}
	}
	panic("no such split")
}

func TestThePresetByHand(t *testing.T) {
	p := planOf(t, func(*Request) {})
	assert.InDelta(t, 9.175, float64(p.KV.NeededRate), 0.001)
	assert.InDelta(t, 25e9/8/1.14688e9, p.KV.RequestsPerSecond, 1e-9)
	best := p.Splits[0]
	assert.Equal(t, "2P+2D", best.Name())
	assert.Equal(t, Decode, best.Limit)
	assert.InEpsilon(t, (2*3.2e9*1e4+2*28*24*128*1e8)/(362e12*0.5), best.PrefillTime.Std().Seconds(), 1e-6)
	assert.InEpsilon(t, 2*8/(512*(6.4e9+8*10256*114688)/(864e9*0.7)), best.Capacities.Decode, 1e-9)
	assert.Equal(t, 28, p.Workers.MaxBatch, "(0.9 x 48 - 2 - 6.4) GB over 10,512 tokens of 114,688 bytes")
	assert.Equal(t, Choice{p.withPrefill(1), OnlyItMeetsCap}, p.Choice)
}

func TestTwoAndTwoBeatThreeAndOneWhateverTheEfficiencies(t *testing.T) {
	for _, link := range []unit.Rate{10, 25, 100} {
		for _, compute := range []float64{0.3, 0.5, 0.8} {
			for _, bandwidth := range []float64{0.5, 0.7, 0.9} {
				p := planOf(t, func(r *Request) {
					r.Network, r.Assumptions.ComputeEfficiency, r.Assumptions.BandwidthEfficiency = GivenNetwork(link), compute, bandwidth
				})
				assert.InDelta(t, 1.6, p.withPrefill(2).RequestsPerSecond/p.withPrefill(3).RequestsPerSecond, 0.15)
			}
		}
	}
}

// The measured medians are from "Chunk First" (doi 10.5281/zenodo.23085600): 140 MiB a request at 0.5 requests/s.
// Only the unshaped run's 471 ms goes into the prefill rate.
func TestTTFTFollowsAPublicRunOnSlowerLinks(t *testing.T) {
	for link, measured := range map[unit.Rate]float64{7.8: 471, 5: 587, 3: 744, 2: 954, 1: 2185} {
		p := planOf(t, func(r *Request) {
			r.GPUs, r.Network, r.GPU.MemoryGB = 2, GivenNetwork(link), 80
			r.Workload.InputTokens, r.Workload.OutputTokens, r.Workload.Concurrency = 1280, 400, 200
			r.Measured = Measured{PrefillTokensPerSecond: 4375, DecodeTokensPerSecond: 200}
		})
		require.Equal(t, 140*unit.MiB, p.Transfer.Bytes)
		assert.InEpsilon(t, 0.5, p.Splits[0].RequestsPerSecond, 0.01)
		assert.InEpsilon(t, measured, p.Splits[0].TTFT.Milliseconds(), 0.1, link)
	}
}

func drawRequest(t *rapid.T) Request {
	r := presetRequest(t)
	r.GPU, r.GPUs = rapid.SampledFrom(profiles.GPUs()).Draw(t, "gpu"), rapid.IntRange(2, 24).Draw(t, "gpus")
	r.GPUsPerNode = rapid.SampledFrom([]int{0, 1, 8}).Draw(t, "per node")
	r.Network = GivenNetwork(unit.Rate(math.Pow(10, rapid.Float64Range(-1, 3).Draw(t, "link"))))
	load := &r.Workload
	load.Model = rapid.SampledFrom(profiles.Models()).Draw(t, "model")
	load.Engine = rapid.SampledFrom([]profiles.Engine{profiles.VLLM, profiles.SGLang}).Draw(t, "engine")
	load.InputTokens, load.OutputTokens = rapid.IntRange(1, 50_000).Draw(t, "in"), rapid.IntRange(1, 4000).Draw(t, "out")
	load.SharedPrefixTokens = rapid.IntRange(0, load.InputTokens-1).Draw(t, "prefix")
	load.Concurrency, load.MinContextLength = rapid.IntRange(1, 400).Draw(t, "clients"), 0
	load.MaxTTFT = unit.Duration(rapid.IntRange(0, 3000).Draw(t, "cap")) * unit.Duration(time.Millisecond)
	return r
}

func TestAFasterLinkOrGPUNeverLowersThroughput(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slow, err := newCluster(drawRequest(t))
		require.NoError(t, err)
		factor := 1 + math.Pow(10, rapid.Float64Range(-3, 1).Draw(t, "factor"))
		for name, change := range map[string]func(*Request){
			"link":      func(r *Request) { r.Network.Rate *= unit.Rate(factor) },
			"compute":   func(r *Request) { r.GPU.TFLOPS *= factor },
			"bandwidth": func(r *Request) { r.GPU.MemoryGBs *= factor },
			"memory":    func(r *Request) { r.GPU.MemoryGB *= factor },
		} {
			fast := slow.with(change)
			const rounding = 1 - 1e-9
			for gpus := 1; gpus < slow.GPUs; gpus++ {
				require.GreaterOrEqual(t, fast.split(gpus).RequestsPerSecond, slow.split(gpus).RequestsPerSecond*rounding, name)
			}
			require.GreaterOrEqual(t, fast.colocated().RequestsPerSecond, slow.colocated().RequestsPerSecond*rounding, name)
		}
	})
}

func TestEveryPlanIsConsistent(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		r := drawRequest(t)
		p, err := Make(r)
		require.NoError(t, err)
		_, err = json.Marshal(p)
		require.NoError(t, err, "no figure is NaN or infinite")
		require.Len(t, p.Splits, r.GPUs-1)
		require.Equal(t, !p.Best.MeetsTTFT, p.Shortage != nil || p.CapMissedBy != "")
		for _, s := range p.Splits {
			require.Equal(t, s.Fits, s.Misfit == Misfit{})
			if !s.Fits {
				continue
			}
			_, capacity := s.Capacities.Limit()
			require.Positive(t, s.RequestsPerSecond)
			require.LessOrEqual(t, s.RequestsPerSecond, capacity*(1+1e-9))
			require.InDelta(t, float64(s.TTFT), float64(s.Queue+s.PrefillTime+s.TransferTime), 1000)
			require.GreaterOrEqual(t, s.TTFT+1000, p.KV.Tuned, "no first token comes before the whole KV")
		}
	})
}

func TestTensorParallelismIsTheLeastThatHoldsTheContext(t *testing.T) {
	tpFor := func(model string, context int) int {
		return planOf(t, func(r *Request) {
			r.Workload.Model, r.Workload.MinContextLength, r.GPUs = modelNamed(t, model), context, 16
		}).Workload.DecodeTP
	}
	assert.Equal(t, 1, tpFor("Llama-3.1-8B", 131072))
	assert.Equal(t, 2, tpFor("Llama-3.1-8B", 262144))
	assert.Equal(t, 4, tpFor("Llama-3.3-70B", 32768))
	assert.Equal(t, 2, tpFor("Llama-3.3-70B-FP8", 32768))
}

func TestWhatDoesNotFitSaysSo(t *testing.T) {
	big := func(r *Request) { r.Workload.Model, r.Workload.MaxTTFT = modelNamed(t, "Llama-3.3-70B"), 0 }

	p := planOf(t, big)
	assert.Equal(t, 8, p.Shortage.NeededGPUs)
	assert.Equal(t, OnlyItFits, p.ColocatedAdvantage)

	p = planOf(t, func(r *Request) { big(r); r.Workload.PrefillTP, r.Workload.DecodeTP = 2, 2 })
	assert.Equal(t, OutOfMemory, p.Splits[0].Misfit.Cause)
	assert.Equal(t, unit.Bytes(141.2e9), p.Splits[0].Misfit.Footprint.Weights)
	assert.Equal(t, &Shortage{Misfit: p.Splits[0].Misfit, LeastTP: 4}, p.Shortage)

	p = planOf(t, func(r *Request) { big(r); r.GPUs = 9 })
	assert.Equal(t, 1, p.Splits[0].IdleGPUs)
	assert.Equal(t, NoDecodeWorker, p.withPrefill(6).Misfit.Cause)
}

func TestAMissedCapNamesItsCauseAndWhatWouldMeetIt(t *testing.T) {
	for _, c := range []struct {
		change   func(*Request)
		cause    Stage
		remedies []Remedy
	}{
		{func(r *Request) { r.Network = GivenNetwork(10) }, Link, []Remedy{{Change: FasterLink, Rate: 18}, {Change: FP8Cache}}},
		{
			func(r *Request) { r.Network, r.Workload.OutputTokens = GivenNetwork(100), 8 },
			Prefill, []Remedy{{Change: MoreGPUs, Count: 9}, {Change: FewerClients, Count: 7}},
		},
		{
			func(r *Request) { r.Workload.OutputTokens, r.Workload.Concurrency = 8000, 60 },
			Decode, []Remedy{{Change: FP8Cache}, {Change: MoreGPUs, Count: 5}, {Change: FewerClients, Count: 48}},
		},
		{func(r *Request) { r.Workload.MaxTTFT = unit.Duration(10 * time.Millisecond) }, Link, nil},
	} {
		p := planOf(t, c.change)
		assert.Equal(t, c.cause, p.CapMissedBy)
		var changes []Remedy
		for _, remedy := range p.Remedies {
			assert.LessOrEqual(t, remedy.Split.TTFT, p.Workload.MaxTTFT)
			remedy.Split = Split{}
			changes = append(changes, remedy)
		}
		assert.Equal(t, c.remedies, changes)
	}
	assert.False(t, planOf(t, func(r *Request) { r.Network = GivenNetwork(17) }).Splits[0].MeetsTTFT, "18 is the least that does")
}

func TestSGLangHidesWhatTheLinkCanSendDuringPrefill(t *testing.T) {
	on := func(link unit.Rate) (Split, *Plan) {
		p := planOf(t, func(r *Request) { r.Workload.Engine, r.Network = profiles.SGLang, GivenNetwork(link) })
		return p.Splits[0], p
	}
	fast, p := on(100)
	assert.Equal(t, 3, p.Transfer.Posts, "a 48 GB GPU prefills 4,096 tokens at a time")
	assert.InEpsilon(t, 0.1808*float64(p.KV.Tuned), float64(fast.TransferTime), 1e-6)
	slow, p := on(5)
	assert.InEpsilon(t, float64(p.KV.Tuned)-0.5904*float64(slow.PrefillTime), float64(slow.TransferTime), 1e-6)
}

func TestTheLinkFansIn(t *testing.T) {
	p := planOf(t, func(r *Request) { r.GPUs = 16 })
	assert.InEpsilon(t, 2*p.KV.RequestsPerSecond, p.withPrefill(14).Capacities.Link, 1e-9)
	p = planOf(t, func(r *Request) { r.GPUs, r.GPUsPerNode = 16, 8 })
	assert.InEpsilon(t, p.KV.RequestsPerSecond, p.withPrefill(8).Capacities.Link, 1e-9)
}

func TestAMixtureReadsMoreExpertsAsTheBatchGrows(t *testing.T) {
	r := presetRequest(t)
	r.Workload.Model = modelNamed(t, "Mixtral-8x7B")
	w := worker{Request: &r, tp: 1}
	const bandwidth = 864e9 * 0.7
	assert.InEpsilon(t, 2*12.9e9/bandwidth, float64(w.memoryTime(1, 0)), 1e-6)
	assert.InEpsilon(t, 2*46.7e9/bandwidth, float64(w.memoryTime(200, 0)), 1e-6)
}

func TestMeasuredRatesReplaceTheRoofline(t *testing.T) {
	measured := Measured{PrefillTokensPerSecond: 20_000, DecodeTokensPerSecond: 512, DecodeBatch: 8, DecodeKVTokens: 110_000}
	p := planOf(t, func(r *Request) { r.Measured = measured })
	assert.Equal(t, Workers{Measured: measured, WeightBytes: 6.4e9, MaxBatch: 10}, p.Workers)
	assert.InEpsilon(t, 4.0, p.withPrefill(2).Capacities.Prefill, 1e-9)
	assert.InEpsilon(t, 2.0, p.withPrefill(2).Capacities.Decode, 1e-9)
	assert.True(t, p.withPrefill(3).KVFull)
	assert.Equal(t, LinkRate, p.MostSensitive.Input, "all else is measured")
}

func TestMeasureFirstNamesWhatCouldReorderTheSplits(t *testing.T) {
	p := planOf(t, func(r *Request) { r.Workload.MaxTTFT, r.Network = 0, GivenNetwork(12) })
	assert.Equal(t, LinkRate, p.MostSensitive.Input)
	assert.True(t, p.MostSensitive.Decisive())

	p = planOf(t, func(r *Request) { r.Workload.MaxTTFT, r.GPUs = 0, 2 })
	assert.False(t, p.MostSensitive.Decisive(), "there is only one split")
}

func TestAbsurdRequestsAreRefused(t *testing.T) {
	for want, change := range map[string]func(*Request){
		"number of GPUs must be from 2 to 4096": func(r *Request) { r.GPUs = 1_000_000 },
		"link rate":                             func(r *Request) { r.Network.Rate = 0 },
		"TFLOPS must be from":                   func(r *Request) { r.GPU.TFLOPS = math.NaN() },
		"memory in GB":                          func(r *Request) { r.GPU.MemoryGB = 48e9 },
		"compute efficiency":                    func(r *Request) { r.Assumptions.ComputeEfficiency = 50 },
		"reserved memory":                       func(r *Request) { r.Assumptions.ReservedGB = -1 },
		"prefill tokens per second":             func(r *Request) { r.Measured.PrefillTokensPerSecond = 1e300 },
		"cannot hold one request of 32768":      func(r *Request) { r.Measured.DecodeKVTokens = 100 },
		"cannot be counted":                     func(r *Request) { r.Workload.Model.Weights = profiles.Weights{} },
		"active experts":                        func(r *Request) { r.Workload.Model.Weights.ActiveExperts = -4 },
		"input tokens":                          func(r *Request) { r.Workload.InputTokens = -1 },
	} {
		r := presetRequest(t)
		change(&r)
		_, err := Make(r)
		assert.ErrorContains(t, err, want)
	}
}

// BenchmarkPlan1024GPUs takes the longest way: no split meets the cap, so every remedy is searched for.
func BenchmarkPlan1024GPUs(b *testing.B) {
	r := presetRequest(b)
	r.GPUs, r.Workload.Concurrency = 1024, 65536
	for b.Loop() {
		_, err := Make(r)
		require.NoError(b, err)
	}
}
