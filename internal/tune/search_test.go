package tune

import (
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A world is a made-up link whose true rates are known, so that the search's errors can be counted.
type world struct {
	rate  func(s settings) float64
	noise float64 // of one trial, as a share
	fails func(s settings) bool
	base  recipe
	knobs []knob
	late  bool // the budget was spent before the search began
}

const simulatedTrial, simulatedSoft, simulatedHard = 300 * time.Millisecond, 35 * time.Second, 53 * time.Second

func (w world) search(t *testing.T, seed uint64) (recipe, time.Duration) {
	var clock time.Time
	random := rand.New(rand.NewPCG(seed, 1))
	transfer := profiles.Transfer{Fresh: profiles.List{{Count: 64, Size: 2 * unit.MiB}}}
	s := search{
		track: track{transfer: transfer, random: random, now: func() time.Time { return clock }, progress: func(string) {}},
		knobs: append([]knob{
			variableKnob(familyDirect, ucxenv.RndvScheme, "put_zcopy"), variableKnob(familyConcurrency, ucxenv.MaxIOV, "16"),
			{slot: slotThreads, label: "4 threads", threads: &profiles.Threads{NumThreads: 4}},
			{slot: slotThreads, label: "8 threads", threads: &profiles.Threads{NumThreads: 8}},
		}, w.knobs...),
		ladder: ladder(transfer), base: w.base, soft: clock.Add(simulatedSoft), hard: clock.Add(simulatedHard),
	}
	if w.late {
		s.soft, s.hard = clock, clock
	}
	var luck float64
	s.measure = func(tried settings) (sample, error) {
		clock = clock.Add(simulatedTrial)
		if w.fails != nil && w.fails(tried) {
			return nil, &trial.Failure{Role: unit.Decode, Reason: "crashed"}
		}
		// As on a shared host, a trial's luck is partly that of the one before.
		luck = 0.6*luck + 0.8*w.noise*random.NormFloat64()
		rate := w.rate(tried) * math.Exp(luck)
		if random.IntN(20) == 0 {
			rate /= 2 // a neighbour took the CPU
		}
		return sample{{rate: unit.Rate(rate)}}, nil
	}
	pick, err := s.run()
	require.NoError(t, err)
	return pick, clock.Sub(time.Time{})
}

// cpuBound pays a fixed cost for each fragment, and a little for segments that outgrow the cache.
func cpuBound(s settings) float64 {
	segments, _ := s.env.Prefill.Segments()
	size := float64(segments.TX) / float64(unit.KiB)
	return 40 / (1 + 80/size + size/20000)
}

func TestAUselessVariableIsRarelyEmitted(t *testing.T) {
	for _, noise := range []float64{0.01, 0.1, 0.3} {
		const runs = 200
		emitted := 0
		for seed := range uint64(runs) {
			if pick, _ := (world{rate: func(settings) float64 { return 2 }, noise: noise}).search(t, seed); len(pick) > 0 {
				emitted++
			}
		}
		t.Logf("noise %v: %d of %d", noise, emitted, runs)
		assert.LessOrEqual(t, emitted, runs/20, "noise %v", noise)
	}
}

func TestWithNoTimeLeftOnlyARepeatedGainIsClaimed(t *testing.T) {
	const runs = 400
	claimed, found := 0, 0
	for seed := range uint64(runs) {
		pick, _ := world{rate: func(settings) float64 { return 2 }, noise: 0.2, late: true}.search(t, seed)
		claimed += min(1, len(pick))
		pick, _ = world{rate: cpuBound, noise: 0.2, late: true}.search(t, seed)
		found += min(1, len(pick))
	}
	t.Logf("of %d, claimed %d and found %d", runs, claimed, found)
	assert.LessOrEqual(t, claimed, runs/40)
	assert.GreaterOrEqual(t, found, runs*99/100)
}

func TestThePickIsNearTheBestAndWithinTheBudget(t *testing.T) {
	const runs = 200
	best, near, extras := cpuBound(recipe{segmentKnob(unit.MiB)}.settings(profiles.Transfer{})), 0, 0
	for seed := range uint64(runs) {
		pick, took := world{rate: cpuBound, noise: 0.1}.search(t, seed)
		assert.LessOrEqual(t, took, simulatedHard)
		if cpuBound(pick.settings(profiles.Transfer{})) >= 0.93*best {
			near++
		}
		extras += len(pick.without(familySegments))
	}
	t.Logf("%d of %d near the best, %d with an idle knob", near, runs, extras)
	assert.GreaterOrEqual(t, near, runs*9/10)
	assert.LessOrEqual(t, extras, runs/20)
}

func TestTheSmallestSegmentOnThePlateauIsTaken(t *testing.T) {
	pick, took := world{rate: func(s settings) float64 { return min(23, cpuBound(s)) }, noise: 0.003}.search(t, 1)
	assert.Equal(t, "128k/128k", pick.label())
	assert.Less(t, took, simulatedSoft*2/3, "a clear answer does not use up the budget")
}

func TestSegmentsThatPayOnlyWithThreadsAreFound(t *testing.T) {
	capped := func(s settings) float64 { return min(2*float64(max(1, s.threads.NumThreads)), cpuBound(s)) }
	pick, _ := world{rate: capped, noise: 0.01}.search(t, 1)
	assert.Equal(t, "64k/64k + 8 threads", pick.label())
}

func TestACrashingCandidateIsNeverPicked(t *testing.T) {
	large := func(s settings) bool { segments, _ := s.env.Prefill.Segments(); return segments.TX > 256*unit.KiB }
	pick, _ := world{rate: cpuBound, noise: 0.01, fails: large}.search(t, 1)
	assert.Equal(t, "256k/256k", pick.label())
}

func TestAKnobThatPinsTooMuchIsNeverPicked(t *testing.T) {
	pipelined := func(s settings) float64 {
		if s.env.Prefill.IsOn(ucxenv.RMAPipeline) {
			return 2 * cpuBound(s)
		}
		return cpuBound(s)
	}
	for _, onlyShown := range []bool{false, true} {
		k := pipelineKnob("put_ppln")
		k.onlyShown = onlyShown
		pick, _ := world{rate: pipelined, noise: 0.01, knobs: []knob{k}, base: recipe{segmentKnob(unit.MiB), k}}.search(t, 1)
		assert.Equal(t, !onlyShown, pick.settings(profiles.Transfer{}).env.Decode.IsOn(ucxenv.RMAPipeline))
	}
}

func TestAUsersEnvThatBeatsTheLadderIsKeptLessWhatDoesNothing(t *testing.T) {
	rate := func(s settings) float64 {
		if s.env.Prefill[ucxenv.TXSegSize] == "3m" {
			return 60
		}
		return cpuBound(s)
	}
	base := baseRecipe(ucxenv.SegmentsOf(3 * unit.MiB).With(ucxenv.Set{"UCX_TCP_MAX_POLL": "-1"}))
	pick, _ := world{rate: rate, noise: 0.01, base: base}.search(t, 1)
	assert.Equal(t, "3m/3m", pick.label())
}

func TestALeadThatCannotBeConfirmedIsNotCalledNoEffect(t *testing.T) {
	s := search{finalists: map[string]*entrant{}}
	defaults, large := s.finalist(nil), s.finalist(recipe{segmentKnob(unit.MiB)})
	defaults.samples, defaults.rounds = []sample{{{rate: 1.6}}, {{rate: 1.2}}}, []int{1, 2}
	large.samples, large.rounds = []sample{{{rate: 2.5}}, {{rate: 1.46}}}, []int{1, 2}
	require.False(t, s.pays(large, s.finalist(nil)))
	assert.Same(t, large, s.unconfirmed(nil))
	large.samples = []sample{{{rate: 1.5}}, {{rate: 1.4}}}
	assert.Nil(t, s.unconfirmed(nil))
}

func TestTheSignTestMatchesItsTable(t *testing.T) {
	assert.InDelta(t, 1.0/128, leads{1, 2, 3, 4, 5, 6, 7}.byChance(), 1e-12)
	assert.InDelta(t, 56.0/1024, leads{-1, 2, 3, 4, 5, 6, -7, 8, 9, 10}.byChance(), 1e-12)
	assert.InDelta(t, 1, leads{-1, -2}.byChance(), 1e-12)
}

func TestAModestRealGainIsUsuallyFound(t *testing.T) {
	const runs = 100
	found := 0
	for seed := range uint64(runs) {
		pick, _ := world{noise: 0.1, rate: func(s settings) float64 {
			return cpuBound(s) * map[string]float64{"": 1, "16": 1.4}[s.env.Prefill[ucxenv.MaxIOV]]
		}}.search(t, seed)
		if _, kept := pick.find(ucxenv.MaxIOV); kept {
			found++
		}
	}
	t.Logf("found in %d of %d", found, runs)
	assert.GreaterOrEqual(t, found, runs*8/10)
}

func TestOneDisturbedRunDoesNotPassForNoise(t *testing.T) {
	of := func(rates ...unit.Rate) *entrant {
		e := &entrant{}
		for round, rate := range rates {
			e.samples, e.rounds = append(e.samples, sample{{rate: rate}}), append(e.rounds, round)
		}
		return e
	}
	// The two that ran on are not neighbours, and between them stands one that was let go after a bad run.
	field := []*entrant{of(10, 10.1, 9.9, 10, 10.2, 10), of(10, 5), of(14, 14.2, 14, 13.9, 14, 14.1)}
	assert.Less(t, noiseOf(field), 0.03)
}

func TestOneDisturbedRunDoesNotDropASegmentSize(t *testing.T) {
	for disturbed := 1; disturbed <= 3; disturbed++ {
		trials := 0
		pick, _ := world{noise: 0.01, rate: func(s settings) float64 {
			if s.env.Prefill[ucxenv.TXSegSize] != "2m" {
				return 20
			}
			if trials++; trials == disturbed {
				return 5
			}
			return 50
		}}.search(t, 1)
		assert.Equal(t, "2m/2m", pick.label(), "run %d was disturbed", disturbed)
	}
}

// A virtual machine's cores may share a cache at one moment and not at the next.
func TestThePickIsUsuallyNearTheBestOnAHostWithTwoSpeeds(t *testing.T) {
	copyBound := func(s settings) float64 {
		segments, _ := s.env.Prefill.Segments()
		return 40 / (1 + float64(300*unit.KiB)/float64(min(segments.TX, 2*unit.MiB)))
	}
	const runs, flips = 800, 0.3
	best, near := copyBound(recipe{segmentKnob(2 * unit.MiB)}.settings(profiles.Transfer{})), 0
	for seed := range uint64(runs) {
		random, slowdown, other := rand.New(rand.NewPCG(seed, 2)), 1.0, 3.0
		pick, _ := world{noise: 0.1, rate: func(s settings) float64 {
			if random.Float64() < flips {
				slowdown, other = other, slowdown
			}
			return copyBound(s) / slowdown
		}}.search(t, seed)
		if copyBound(pick.settings(profiles.Transfer{})) >= 0.95*best {
			near++
		}
	}
	t.Logf("%d of %d near the best", near, runs)
	assert.GreaterOrEqual(t, near, runs*88/100)
}

func TestThePickIsGoodOnAFreshAndAnAgedServer(t *testing.T) {
	of := func(fresh, aged unit.Rate) *entrant {
		return &entrant{samples: []sample{{{rate: fresh}, {rate: aged}}}, rounds: []int{1}}
	}
	field := []*entrant{of(10, 12), of(36, 11), of(40, 8)}
	assert.Same(t, field[1], firstNearBest(field, plateau))
}
