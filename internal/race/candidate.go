package race

import (
	"math"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// A Sample is what one trial measured. All samples of a race have the same number of rates, and of delays.
type Sample struct {
	Rates []unit.Rate // the search raises their geometric mean, and lets none fall below that of the current config
	// Delays are not optimised, but only kept from growing well past those of the current config. The caller should add a
	// constant to each, so that a change in a very short delay does not count as a large ratio.
	Delays []time.Duration
}

// A Metric selects what is compared: all rates of a sample together, one rate, or one delay.
type Metric struct {
	Kind  MetricKind
	Index int
}

// A MetricKind says what a Metric's Index counts.
type MetricKind int

// The kinds of metric.
const (
	AllRates MetricKind = iota
	OneRate
	OneDelay
	delayWithStalls // like OneDelay, but stalled runs count at their full length
)

// score is the logarithm of the metric's value, negated for a delay so that higher is always better.
func (m Metric) score(s Sample) float64 {
	switch m.Kind {
	case OneRate:
		return math.Log(float64(s.Rates[m.Index]))
	case OneDelay, delayWithStalls:
		return -math.Log(float64(s.Delays[m.Index]))
	}
	var sum float64
	for _, rate := range s.Rates {
		sum += math.Log(float64(rate))
	}
	return sum / float64(len(s.Rates))
}

// A Candidate is a config together with its samples.
type Candidate struct {
	Config
	Failure string // why a trial of it failed; after that it is not run again

	samples []Sample
	rounds  []int // the round of each sample, in rising order
	took    []time.Duration
}

// scores gives one score for each sample. Stalls can make a delay many times longer in up to half of the runs, and never
// shorter, so each delay is capped at the candidate's lower quartile.
func (e *Candidate) scores(m Metric) []float64 {
	scores := make([]float64, len(e.samples))
	for i, sample := range e.samples {
		scores[i] = m.score(sample)
	}
	if m.Kind == OneDelay {
		const shortQuarter = 0.75
		usual := unit.Quantile(scores, shortQuarter)
		for i := range scores {
			scores[i] = max(scores[i], usual)
		}
	}
	return scores
}

// Usable reports whether the candidate has samples and no failure.
func (e *Candidate) Usable() bool { return e.Failure == "" && len(e.samples) > 0 }

// Ran reports whether the candidate has had a trial.
func (e *Candidate) Ran() bool { return e.Failure != "" || len(e.samples) > 0 }

// sharedRounds gives the rounds in which every candidate of the group ran. Failed candidates are ignored.
func sharedRounds(group []*Candidate) []int {
	group = filter(group, func(e *Candidate) bool { return e.Failure == "" })
	if len(group) == 0 {
		return nil
	}
	return filter(group[0].rounds, func(round int) bool {
		return !slices.ContainsFunc(group, func(e *Candidate) bool { return !slices.Contains(e.rounds, round) })
	})
}
