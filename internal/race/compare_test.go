package race

import (
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/unit"
)

func candidateOf(rates ...float64) *Candidate {
	e := &Candidate{}
	for round, rate := range rates {
		e.samples, e.rounds = append(e.samples, Sample{Rates: []unit.Rate{unit.Rate(rate)}}), append(e.rounds, round)
	}
	return e
}

func TestVerdicts(t *testing.T) {
	steady := candidateOf(10, 10.1, 9.9, 10, 10.1, 9.9, 10)
	for name, c := range map[string]struct {
		rates []float64
		want  Verdict
	}{
		"one round":                          {[]float64{90}, Undecided},
		"a large gain, twice":                {[]float64{35, 36}, Gain},
		"what two collisions would give":     {[]float64{20, 20.2}, Undecided},
		"a fifth, in four rounds":            {[]float64{12, 12.2, 11.9, 12}, Gain},
		"a fifth, and one disturbed run":     {[]float64{12, 6, 11.9, 12, 12.1, 12}, Gain},
		"a fifth, hidden by disturbed runs":  {[]float64{12, 6, 6}, Undecided},
		"the same":                           {[]float64{10.1, 10}, NoGain},
		"a sure gain too small for a change": {[]float64{10.3, 10.4, 10.2, 10.3, 10.4, 10.2, 10.3}, NoGain},
		"slower":                             {[]float64{8, 8.1, 7.9, 8}, Loss},
	} {
		assert.Equal(t, c.want, Compare(candidateOf(c.rates...), steady, Metric{}, 0.02).Verdict, name)
	}
}

func TestComparingTheOtherWayRoundGivesTheInverse(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rates := rapid.SliceOfN(rapid.Float64Range(1, 50), 2, 12)
		a, b := candidateOf(rates.Draw(t, "a")...), candidateOf(rates.Draw(t, "b")...)
		forth, back := Compare(a, b, Metric{}, 0.1), Compare(b, a, Metric{}, 0.1)
		low, high := forth.Interval()
		assert.InDelta(t, 1, forth.Ratio()*back.Ratio(), 1e-9)
		assert.True(t, low < forth.Ratio() && forth.Ratio() < high)
		assert.Equal(t, forth.Verdict == Gain, back.Verdict == Loss)
	})
}

func TestTheStatisticsMatchWorkedValues(t *testing.T) {
	assert.InDelta(t, 2.5, hodgesLehmann([]float64{1, 2, 3, 4}), 1e-12)
	assert.InDelta(t, 3, hodgesLehmann([]float64{1, 2, 3, 4, 100}), 1e-12)
	assert.InDelta(t, math.Sqrt(5.0/12), winsorizedStdErr([]float64{1, 2, 3, 4}), 1e-12)
	// Winsorized, these are 2 2 3 4 5 5, whose squares about the mean add up to 9.5. Four values are kept.
	assert.InDelta(t, math.Sqrt(9.5/12), winsorizedStdErr([]float64{-50, 2, 3, 4, 5, 6}), 1e-12)
}

func TestOneDisturbedRunDoesNotPassForNoise(t *testing.T) {
	group := []*Candidate{candidateOf(10, 10.1, 9.9, 10, 10.2, 10), candidateOf(10, 5), candidateOf(14, 14.2, 14, 13.9, 14, 14.1)}
	assert.Less(t, pooledNoise(group, Metric{}), 0.04)
}
