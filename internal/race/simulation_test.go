package race

import (
	"fmt"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/unit"
)

// A world is a made-up link whose true rates are known, so that the search's errors can be counted.
type world struct {
	rate  func(r Config) float64
	aged  func(r Config) float64       // a second rate, if any
	delay func(r Config) time.Duration // if any
	noise float64                      // of one trial, as a share
	fails func(r Config) bool
	// trial and budget default to what a tune has on a quick link.
	trial, budget time.Duration
	change        func(*Plan)
}

const simulatedTrial, simulatedBudget = 300 * time.Millisecond, 40 * time.Second

func segment(kib int) Knob {
	return Knob{Name: fmt.Sprint(kib, "k"), Slot: "segments", Cost: kib, Safe: true}
}

func threads(count int) Knob {
	return Knob{Name: fmt.Sprint(count, " threads"), Slot: "threads", Cost: count, Optional: true}
}

func plain(name string) Knob { return Knob{Name: name, Slot: name} }

var mutex, iov, zcopy = plain("mutex"), plain("iov"), plain("zcopy")

func has(r Config, k Knob) bool { held, _ := r.Find(k.Slot); return held.Name == k.Name }

// costOf is the number in a slot, or its default.
func costOf(r Config, slot string, otherwise float64) float64 {
	if k, set := r.Find(slot); set {
		return float64(k.Cost)
	}
	return otherwise
}

func kibOf(r Config) float64 { return costOf(r, "segments", 8) }

func times(factor float64, applies bool) float64 {
	if applies {
		return factor
	}
	return 1
}

// cpuBound pays a fixed cost for each fragment, and a little for segments that outgrow the cache.
func cpuBound(r Config) float64 { return 40 / (1 + 80/kibOf(r) + kibOf(r)/20000) }

func flat(Config) float64 { return 2 }

func (w world) search(t *testing.T, seed uint64) (*Outcome, time.Duration) {
	if w.trial == 0 {
		w.trial = simulatedTrial
	}
	if w.budget == 0 {
		w.budget = simulatedBudget
	}
	plan := Plan{
		Start: Config{segment(1024), mutex}, Baselines: []Config{{segment(1024)}},
		Stages: [][]Knob{
			{threads(0), threads(8), threads(2)},
			{segment(256), segment(2048), iov, zcopy, segment(64), segment(4096), segment(512), segment(128)},
		},
	}
	if w.change != nil {
		w.change(&plan)
	}
	start := time.Unix(0, 0)
	clock, random, luck := start, rand.New(rand.NewPCG(seed, 1)), 0.0
	trial := func(r Config) (Sample, error) {
		clock = clock.Add(w.trial)
		if w.fails != nil && w.fails(r) {
			clock = clock.Add(10 * time.Second)
			return Sample{}, Failure("hung")
		}
		// As on a shared host, a trial's luck is partly that of the one before.
		luck = 0.6*luck + 0.8*w.noise*random.NormFloat64()
		factor := math.Exp(luck) / times(2, random.IntN(20) == 0) // a neighbour took the CPU
		sample := Sample{Rates: []unit.Rate{unit.Rate(w.rate(r) * factor)}}
		if w.aged != nil {
			sample.Rates = append(sample.Rates, unit.Rate(w.aged(r)*factor))
		}
		if w.delay != nil {
			sample.Delays = []time.Duration{time.Duration(float64(w.delay(r)) / factor)}
		}
		return sample, nil
	}
	outcome, err := Run(plan, Runner{
		Trial: trial, TrialTime: w.trial, Deadline: start.Add(w.budget), Now: func() time.Time { return clock },
		Random: random, Progress: func(string) {},
	})
	require.NoError(t, err)
	return outcome, clock.Sub(start)
}

// share runs the search many times, and gives the share of outcomes that are as wanted.
func (w world) share(t *testing.T, runs int, wanted func(*Outcome) bool) float64 {
	t.Helper()
	count := 0
	for seed := range uint64(runs) {
		if outcome, _ := w.search(t, seed); wanted(outcome) {
			count++
		}
	}
	t.Logf("noise %v: %d of %d", w.noise, count, runs)
	return float64(count) / float64(runs)
}

func picks(name string) func(*Outcome) bool {
	return func(o *Outcome) bool { return o.Pick.Name() == name }
}

func keeps(k Knob) func(*Outcome) bool { return func(o *Outcome) bool { return has(o.Pick, k) } }
