package plan

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/profiles"
)

func TestFormulasAgreeWithAnEventSimulation(t *testing.T) {
	for name, change := range map[string]func(*Request){
		"the preset":           func(*Request) {},
		"a link near its knee": func(r *Request) { r.Network = GivenNetwork(10) },
		"a saturated link":     func(r *Request) { r.Network = GivenNetwork(3) },
		"saturated prefill":    func(r *Request) { r.Workload.OutputTokens = 32 },
		"a full KV cache":      func(r *Request) { r.Workload.Concurrency = 96 },
		"few clients":          func(r *Request) { r.Workload.Concurrency, r.Workload.OutputTokens = 3, 64 },
		"overlapped chunks":    func(r *Request) { r.Workload.Engine = profiles.SGLang },
		"shared links":         func(r *Request) { r.GPUs, r.GPUsPerNode, r.Workload.Concurrency = 8, 4, 24 },
	} {
		r := presetRequest(t)
		change(&r)
		f, err := newCluster(r)
		require.NoError(t, err)
		for _, split := range f.splits() {
			t.Run(name+"/"+split.Name(), func(t *testing.T) {
				rate, ttft := simulate(f.loopOf(split), 20_000, false)
				t.Logf("error in throughput %+.1f%%, in TTFT %+.1f%%",
					100*(split.RequestsPerSecond/rate-1), 100*(split.TTFT.Std().Seconds()/float64(ttft)-1))
				assert.InEpsilon(t, rate, split.RequestsPerSecond, 0.1)
				assert.InEpsilon(t, float64(ttft), split.TTFT.Std().Seconds(), 0.1)
			})
		}
	}
}

func TestABenchmarkWithFixedLengthsQueuesNoLongerThanPredicted(t *testing.T) {
	f, err := newCluster(presetRequest(t))
	require.NoError(t, err)
	for _, split := range f.splits() {
		rate, ttft := simulate(f.loopOf(split), 5000, true)
		t.Logf("%s: %.3f requests/s at %.0f ms, predicted %s", split.Name(), rate, 1000*ttft, split.TTFT)
		assert.InEpsilon(t, rate, split.RequestsPerSecond, 0.1)
		assert.LessOrEqual(t, float64(ttft), split.TTFT.Std().Seconds())
	}
}

func TestTheQueueHasItsKnownLimits(t *testing.T) {
	thinking := func(clients int, time seconds) pool { return pool{clients, []seconds{time}} }

	alone := queueAt(station{1, 1}, 3, thinking(1, 7), 1)
	assert.InEpsilon(t, 0.1, alone.rate, 1e-9)
	assert.Zero(t, alone.queue)

	for _, servers := range []int{1, 4} {
		saturated := queueAt(station{servers, 2}, 2, thinking(400, 1), 400)
		assert.InEpsilon(t, float64(servers)/2, saturated.rate, 1e-9)
		assert.InEpsilon(t, 400/saturated.rate-3, float64(saturated.queue), 1e-9, "Little's law")
	}

	for _, load := range []float64{0.2, 0.5, 0.8} {
		const clients = 50_000
		open := queueAt(station{1, 1}, 1, thinking(clients, seconds(clients/load)), clients)
		assert.InEpsilon(t, load/(2*(1-load)), float64(open.queue), 0.01, fmt.Sprint("M/D/1 at a load of ", load))
	}
}
