package race

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestAGainOfAFifthIsFound(t *testing.T) {
	for noise, goal := range map[float64]float64{0.02: 0.95, 0.1: 0.8} {
		for _, k := range []Knob{mutex, threads(0), iov} {
			w := world{noise: noise, rate: func(r Config) float64 { return cpuBound(r) * times(1.2, has(r, k)) }}
			assert.GreaterOrEqual(t, w.share(t, 300, keeps(k)), goal, "%s at noise %v", k.Name, noise)
		}
	}
}

func TestAUselessKnobIsRarelyKept(t *testing.T) {
	for _, noise := range []float64{0.02, 0.1, 0.3} {
		anyOfSix := func(o *Outcome) bool {
			// At 30% noise the budget decides little, and a knob may stay as long as the outcome says so.
			return slices.ContainsFunc(o.Pick.Without("segments"), func(k Knob) bool { return noise < 0.3 || !slices.Contains(o.Unsettled, k.Name) })
		}
		assert.LessOrEqual(t, world{rate: cpuBound, noise: noise}.share(t, 500, anyOfSix), 0.01, "noise %v", noise)
		claimsAGain := func(o *Outcome) bool { return len(o.Pick) > 0 && len(o.Unsettled) == 0 }
		assert.LessOrEqual(t, world{rate: flat, noise: noise}.share(t, 500, claimsAGain), 0.01, "noise %v", noise)
	}
}

func TestWhereNothingHelpsNothingIsPicked(t *testing.T) {
	assert.GreaterOrEqual(t, world{rate: flat, noise: 0.02}.share(t, 200, picks("")), 0.98)
}

func TestOneOfTwoKnobsThatStandInForEachOtherIsKept(t *testing.T) {
	for _, pair := range [][2]Knob{{iov, zcopy}, {mutex, iov}, {segment(1024), threads(8)}} {
		w := world{noise: 0.05, rate: func(r Config) float64 {
			return 2 * times(3.5, has(r, pair[0]) || has(r, pair[1]) || (pair[0].Safe && kibOf(r) > 8))
		}}
		assert.GreaterOrEqual(t, w.share(t, 200, func(o *Outcome) bool { return len(o.Pick) == 1 && w.rate(o.Pick) == 7 }), 0.98)
	}
}

// The ratios and the time of a trial are those of small reads through NIXL on two cores.
func TestKnobsThatPayMostTogetherAreBothKept(t *testing.T) {
	w := world{noise: 0.1, trial: 500 * time.Millisecond, rate: func(r Config) float64 {
		none := has(r, threads(0))
		return cpuBound(r) * times(1.07, has(r, mutex)) * times(1.5, none) * times(1.37, none && has(r, mutex))
	}}
	assert.GreaterOrEqual(t, w.share(t, 200, func(o *Outcome) bool { return has(o.Pick, mutex) && has(o.Pick, threads(0)) }), 0.95)
}

func TestCollidingFlowsAreNotTakenForAGain(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	w := world{noise: 0.003, rate: func(r Config) float64 {
		flows := max(1, costOf(r, "threads", 1))
		// Eight flows in 64 buckets share one in a third of all runs, and the transfer then waits for those two.
		return flows / times(2, random.Float64() < flows*(flows-1)/160)
	}}
	assert.LessOrEqual(t, w.share(t, 500, func(o *Outcome) bool {
		k, kept := o.Pick.Find("segments")
		return kept && !slices.Contains(o.Unsettled, k.Name)
	}), 0.01)
	assert.GreaterOrEqual(t, w.share(t, 100, keeps(threads(8))), 0.95)
}

func TestARunThatCannotDecideSaysSoAndKeepsWhatIsSafe(t *testing.T) {
	for _, w := range []world{{noise: 0.7, budget: 6 * time.Second}, {noise: 0.2, budget: time.Nanosecond}} {
		w.rate = func(r Config) float64 { return 3.6 * times(2.5, kibOf(r) > 8) }
		assert.GreaterOrEqual(t, w.share(t, 300, func(o *Outcome) bool { return kibOf(o.Pick) > 8 }), 0.98)
		assert.Equal(t, 1.0, w.share(t, 300, func(o *Outcome) bool {
			k, kept := o.Pick.Find("segments")
			return !kept || o.Effects[k.Name].Verdict == Gain || slices.Contains(o.Unsettled, k.Name)
		}))
	}
}

func TestSlowTrialsKeepTheDeadlineAndTryTheFirstKnobs(t *testing.T) {
	for _, trial := range []time.Duration{time.Second, 2 * time.Second, 3500 * time.Millisecond} {
		w := world{noise: 0.05, trial: trial, rate: func(r Config) float64 { return times(3, has(r, threads(0))) }}
		for seed := range uint64(50) {
			o, took := w.search(t, seed)
			assert.LessOrEqual(t, took, simulatedBudget)
			assert.Contains(t, o.Effects, threads(0).Name)
			assert.Contains(t, o.Effects, threads(8).Name)
			assert.True(t, has(o.Pick, threads(0)) || slices.Contains(o.Unsettled, threads(0).Name), "%s with trials of %s", o.Pick.Name(), trial)
		}
	}
}

func TestAHungTrialDoesNotMakeTheOthersSeemSlow(t *testing.T) {
	w := world{rate: cpuBound, noise: 0.01, fails: func(r Config) bool { return has(r, threads(0)) }}
	o, took := w.search(t, 1)
	assert.True(t, o.Effects[threads(0).Name].Failed)
	assert.Contains(t, o.Effects, segment(512).Name)
	assert.LessOrEqual(t, took, simulatedBudget)
}

func TestThePickAndItsBaselinesAreReportedFromTheSameRounds(t *testing.T) {
	w := world{noise: 0.1, rate: func(r Config) float64 { return cpuBound(r) * times(1.3, has(r, threads(0))) }}
	for seed := range uint64(50) {
		o, _ := w.search(t, seed)
		roundsOf := func(r Config) (rounds []int) {
			for _, i := range o.Reported(o.Candidate(r)) {
				rounds = append(rounds, o.Candidate(r).rounds[i])
			}
			return rounds
		}
		require.NotEmpty(t, roundsOf(o.Pick))
		for _, r := range []Config{nil, {segment(1024)}, o.Pick.Required()} {
			assert.Equal(t, roundsOf(o.Pick), roundsOf(r))
		}
	}
}

func TestThePickIsNearTheBestAndWithinTheBudget(t *testing.T) {
	w := world{noise: 0.1, rate: func(r Config) float64 { return 40 / (1 + 20/kibOf(r) + kibOf(r)/3000) }}
	best := w.rate(Config{segment(256)})
	assert.GreaterOrEqual(t, w.share(t, 200, func(o *Outcome) bool { return w.rate(o.Pick) >= 0.93*best }), 0.85)
	for seed := range uint64(100) {
		_, took := w.search(t, seed)
		assert.LessOrEqual(t, took, simulatedBudget)
	}
}

func TestTheSmallestSegmentOnThePlateauIsTaken(t *testing.T) {
	w := world{rate: func(r Config) float64 { return min(23, cpuBound(r)) }, noise: 0.003}
	assert.GreaterOrEqual(t, w.share(t, 100, picks("128k")), 0.7)
	_, took := w.search(t, 1)
	assert.Less(t, took, simulatedBudget*2/3, "a clear answer does not use up the budget")
}

func TestSegmentsThatPayOnlyWithThreadsAreFound(t *testing.T) {
	w := world{noise: 0.01, rate: func(r Config) float64 { return min(2*max(1, costOf(r, "threads", 1)), cpuBound(r)) }}
	assert.GreaterOrEqual(t, w.share(t, 100, func(o *Outcome) bool { return w.rate(o.Pick) == 16 && len(o.Pick) == 2 }), 0.98)
}

func TestACrashingConfigIsNeverPicked(t *testing.T) {
	for _, crashes := range []func(Config) bool{
		func(r Config) bool { return kibOf(r) > 256 }, func(r Config) bool { return has(r, mutex) },
	} {
		o, _ := world{rate: cpuBound, noise: 0.01, fails: crashes, budget: 5 * time.Minute}.search(t, 1)
		assert.False(t, crashes(o.Pick))
		assert.GreaterOrEqual(t, kibOf(o.Pick), 256.0)
	}
}

func TestAKnobThatIsOnlyMeasuredIsNeverPicked(t *testing.T) {
	for _, onlyShown := range []bool{false, true} {
		k := Knob{Name: "pipeline", Slot: "scheme", MeasureOnly: onlyShown}
		o, _ := world{
			noise: 0.01, rate: func(r Config) float64 { return cpuBound(r) * times(2, has(r, k)) },
			change: func(c *Plan) {
				c.Stages[0], c.Baselines = append(c.Stages[0], k), append(c.Baselines, Config{segment(1024), k})
			},
		}.search(t, 1)
		assert.Equal(t, !onlyShown, has(o.Pick, k))
		assert.Equal(t, Gain, o.Effects[k.Name].Verdict)
	}
}

func TestTheCurrentConfigIsKeptIfItIsBestWithoutItsUselessKnobs(t *testing.T) {
	current := Config{segment(3072), plain("poll")}
	w := world{
		noise: 0.01, rate: func(r Config) float64 { return cpuBound(r) * times(2, kibOf(r) == 3072) },
		change: func(c *Plan) { c.Current, c.Baselines = current, append(c.Baselines, current) },
	}
	assert.GreaterOrEqual(t, w.share(t, 100, picks("3072k")), 0.97)
}

func TestAFasterKnobThatDoesHarmGivesWayToTheNextBest(t *testing.T) {
	rate := func(r Config) float64 {
		return cpuBound(r) * times(3, has(r, threads(0))) * times(1.4, has(r, threads(2)))
	}
	for harm, w := range map[Metric]world{
		{OneDelay, 0}: {delay: func(r Config) time.Duration { return time.Duration(1e7 * times(2, has(r, threads(0)))) }},
		{OneRate, 1}:  {aged: func(r Config) float64 { return 2 * times(0.8, has(r, threads(0))) }},
	} {
		w.rate, w.noise = rate, 0.03
		assert.LessOrEqual(t, w.share(t, 100, keeps(threads(0))), 0.03, "today's own runs can be disturbed")
		assert.GreaterOrEqual(t, w.share(t, 100, keeps(threads(2))), 0.85)
		o, _ := w.search(t, 1)
		assert.Equal(t, &harm, o.Effects[threads(0).Name].Regression)
	}
}

func TestAnExtraIsJudgedOnTheLastRateAndNeverPicked(t *testing.T) {
	pages := Knob{Name: "pages", Slot: "pages", MeasureOnly: true}
	o, _ := world{
		noise: 0.02, rate: cpuBound, aged: func(r Config) float64 { return times(4, has(r, pages)) },
		change: func(c *Plan) { c.Extras = []Knob{pages} },
	}.search(t, 1)
	assert.False(t, has(o.Pick, pages))
	assert.Equal(t, Gain, o.Effects[pages.Name].Verdict)
	assert.InDelta(t, 4, o.Effects[pages.Name].Ratio(), 0.3)
}

func TestOneDisturbedRunDoesNotDropASegmentSize(t *testing.T) {
	for disturbed := 1; disturbed <= 3; disturbed++ {
		trials := 0
		o, _ := world{noise: 0.01, rate: func(r Config) float64 {
			if kibOf(r) != 2048 {
				return 20
			}
			trials++
			return 50 / times(10, trials == disturbed)
		}}.search(t, 1)
		assert.Equal(t, "2048k", o.Pick.Name(), "run %d was disturbed", disturbed)
	}
}

// A virtual machine's cores may share a cache at one moment and not at the next.
func TestThePickIsNoWorseThanTheStartOnAHostWithTwoSpeeds(t *testing.T) {
	copyBound := func(r Config) float64 { return 40 / (1 + 300/min(kibOf(r), 2048)) }
	random, slowdown, other := rand.New(rand.NewPCG(1, 2)), 1.0, 3.0
	w := world{noise: 0.1, rate: func(r Config) float64 {
		if random.Float64() < 0.3 {
			slowdown, other = other, slowdown
		}
		return copyBound(r) / slowdown
	}}
	assert.GreaterOrEqual(t, w.share(t, 300, func(o *Outcome) bool { return kibOf(o.Pick) >= 1024 }), 0.9)
}

func TestOneFailureAnywhereStillLeavesAPickThatWorks(t *testing.T) {
	for failing := range 100 {
		trials := 0
		o, _ := world{
			noise: 0.02, budget: time.Minute, rate: func(r Config) float64 { return cpuBound(r) * times(1.5, has(r, threads(0))) },
			fails: func(Config) bool { trials++; return trials == failing },
		}.search(t, 1)
		assert.True(t, o.Candidate(o.Pick).Usable() && o.Candidate(o.Pick.Required()).Usable(), "trial %d failed, and %q was picked", failing, o.Pick.Name())
	}
}

func TestAKnobThatHarmsOnlyWithoutTheOptionalOneIsBlamed(t *testing.T) {
	w := world{
		noise: 0.02, rate: func(r Config) float64 {
			return cpuBound(r) * times(1.5, has(r, threads(0))) * times(1.3, has(r, mutex))
		},
		delay: func(r Config) time.Duration {
			return time.Duration(1e7 * times(3, has(r, mutex) && !has(r, threads(0))))
		},
	}
	assert.GreaterOrEqual(t, w.share(t, 100, func(o *Outcome) bool { return !has(o.Pick, mutex) && kibOf(o.Pick) >= 256 }), 0.97)
}

// Knobs that are dropped as time runs out leave a pick that has not yet run with the baselines.
func TestALateChangeOfThePickKeepsTheDeadline(t *testing.T) {
	for trial := time.Second; trial <= 4*time.Second; trial += 250 * time.Millisecond {
		w := world{
			noise: 0.15, trial: trial, rate: func(r Config) float64 { return cpuBound(r) * times(1.4, has(r, iov)) },
			change: func(c *Plan) { c.Stages[0] = []Knob{iov, threads(8), threads(0)} },
		}
		latest := time.Duration(0)
		for seed := range uint64(100) {
			o, took := w.search(t, seed)
			assert.NotEmpty(t, o.Reported(o.Candidate(o.Pick)))
			latest = max(latest, took)
		}
		assert.LessOrEqual(t, latest, simulatedBudget, "with trials of %s", trial)
	}
}

func TestStallsInTheCurrentDelayDoNotHideARegression(t *testing.T) {
	stalls := rand.New(rand.NewPCG(1, 1))
	w := world{
		noise: 0.05, trial: time.Second, rate: func(r Config) float64 { return times(2.5, has(r, threads(8))) },
		delay: func(r Config) time.Duration {
			return time.Duration(6e7 * times(2, has(r, threads(8))) * times(5, len(r) == 0 && stalls.IntN(5) < 2))
		},
	}
	assert.LessOrEqual(t, w.share(t, 300, keeps(threads(8))), 0.25, "two in three without the quartile")

	w.noise, w.delay = 0.15, func(Config) time.Duration { return time.Second }
	assert.GreaterOrEqual(t, w.share(t, 300, keeps(threads(8))), 0.9, "and noise is not taken for harm")
}

func TestAHarmfulKnobIsNotReplacedByOneThatIsJustAsBad(t *testing.T) {
	pooled := func(r Config) bool { return costOf(r, "threads", 0) > 0 }
	w := world{
		noise: 0.2, trial: 1200 * time.Millisecond,
		rate:  func(r Config) float64 { return times(2, pooled(r)) * times(1.3, has(r, threads(8))) },
		delay: func(r Config) time.Duration { return time.Duration(6e7 * times(1.8, pooled(r))) },
	}
	assert.LessOrEqual(t, w.share(t, 300, func(o *Outcome) bool { return pooled(o.Pick) }), 0.1)
}

func TestADelayThatOnlyScattersDoesNotCostTheSegments(t *testing.T) {
	scatter := rand.New(rand.NewPCG(1, 1))
	w := world{
		noise: 0.05, trial: time.Second, rate: cpuBound,
		delay: func(Config) time.Duration { return time.Duration(6e7 * times(4, scatter.IntN(3) > 0)) },
	}
	assert.GreaterOrEqual(t, w.share(t, 300, func(o *Outcome) bool { return kibOf(o.Pick) > 8 }), 0.98)
}

// Today is the first step of a rollout. The mutex looks idle beside 0 threads, and yet a delay is longer without it.
func TestAPickThatLacksACurrentKnobGetsThatBackAndKeepsItsSegments(t *testing.T) {
	current := Config{segment(64), mutex}
	for _, trial := range []time.Duration{300 * time.Millisecond, time.Second} {
		w := world{
			noise: 0.1, trial: trial,
			rate: func(r Config) float64 {
				return cpuBound(r) * times(1.5, has(r, mutex) || has(r, threads(0))) * times(1.3, has(r, threads(0)))
			},
			delay:  func(r Config) time.Duration { return time.Duration(6e7 * times(1.7, !has(r, mutex))) },
			change: func(c *Plan) { c.Current, c.Baselines = current, append(c.Baselines, current) },
		}
		assert.GreaterOrEqual(t, w.share(t, 200, func(o *Outcome) bool { return kibOf(o.Pick) > 64 }), 0.95, trial)
		assert.GreaterOrEqual(t, w.share(t, 200, func(o *Outcome) bool { return w.rate(o.Pick) >= w.rate(current) }), 0.99, trial)
	}
}
