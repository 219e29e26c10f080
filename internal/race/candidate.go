package race

import (
	"math"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// A Sample is what one trial measured. All samples of a race have the same number of each.
type Sample struct {
	Rates []unit.Rate // the search raises their geometric mean, and lets none fall below today's
	// Delays are only kept from growing well past today's. Add to each what is too short to matter.
	Delays []time.Duration
}

// A Metric is one figure of a sample.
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
	delayWithStalls // OneDelay, with every run as long as it was
)

// score is the figure's logarithm, with the sign that makes more the better.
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

// An Candidate is a recipe and its samples.
type Candidate struct {
	Config
	Failure string // of the trial that retired it

	samples []Sample
	rounds  []int // in which each sample was taken, rising
	took    []time.Duration
}

// scores has one for each sample. A stall only ever lengthens a delay, by many times and in up to half the runs,
// so no delay counts as longer than the entrant's lower quartile.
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

// Usable reports whether the entrant has samples and no failure.
func (e *Candidate) Usable() bool { return e.Failure == "" && len(e.samples) > 0 }

// Ran reports whether the entrant has had a trial.
func (e *Candidate) Ran() bool { return e.Failure != "" || len(e.samples) > 0 }

// sharedRounds are those in which all of field ran, but for any that has failed.
func sharedRounds(group []*Candidate) []int {
	group = filter(group, func(e *Candidate) bool { return e.Failure == "" })
	if len(group) == 0 {
		return nil
	}
	return filter(group[0].rounds, func(round int) bool {
		return !slices.ContainsFunc(group, func(e *Candidate) bool { return !slices.Contains(e.rounds, round) })
	})
}
