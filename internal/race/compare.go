package race

import (
	"math"
	"slices"

	"github.com/kvtune/kvtune/internal/unit"
)

// Values are compared by their logarithms, in which a difference is a ratio: 0.05 is about 5%.
const (
	// minEffect is the smallest difference that counts as a gain or a loss.
	minEffect = 0.05
	// largeEffect is a gain that is worth more rounds even while noise keeps it from being significant.
	largeEffect = 0.14
	// A busy neighbour or two colliding flows can halve a rate in each of a few rounds. hugeEffect is more than that, so
	// it can be believed at once. A smaller difference needs at least minVerdictRounds.
	hugeEffect, minVerdictRounds = 0.83, 4
	// minNoise is a floor on the standard deviation, since a few samples can agree closely by luck.
	minNoise = 0.015
)

// The half-widths of confidence intervals, in standard errors.
const (
	// zCertain is for the verdicts Gain and Loss. It is strict because the search tests many knobs, after every round.
	zCertain = 3.4
	// zLikely is for deciding which candidates get more rounds.
	zLikely = 1.5
)

// A Verdict is what a comparison shows.
type Verdict int

// The verdicts.
const (
	Undecided Verdict = iota
	Gain              // significant, and at least 5%
	NoGain            // under 5%, and unlikely to be 15%
	Loss              // significant, and at least 5%
)

// A Comparison is how one candidate did against another, in the rounds in which both ran.
type Comparison struct {
	Rounds  int
	Verdict Verdict
	center  float64 // the Hodges-Lehmann estimate of the log ratio
	stdErr  float64
	likely  bool // see Likely
}

// Ratio is the point estimate. Above 1, the first candidate is the better.
func (c Comparison) Ratio() float64 { return math.Exp(c.center) }

// Interval is the confidence interval of the ratio, which decides between Gain, Loss and Undecided.
func (c Comparison) Interval() (low, high float64) {
	return math.Exp(c.center - zCertain*c.stdErr), math.Exp(c.center + zCertain*c.stdErr)
}

// Promising reports whether the estimate is a large gain that is neither confirmed nor ruled out.
func (c Comparison) Promising() bool { return c.Verdict == Undecided && c.center >= largeEffect }

// Likely reports whether there is a gain, or probably a large one that is not yet significant.
func (c Comparison) Likely() bool {
	return c.Verdict == Gain || (c.Verdict == Undecided && c.likely)
}

// looksUseful is a weak test, which only decides whether a knob deserves more rounds.
func (c Comparison) looksUseful() bool {
	return (c.center >= minEffect && c.likelyAbove(0)) || c.center >= 2*largeEffect
}

// likelyAbove reports whether the log ratio is probably above a bar.
func (c Comparison) likelyAbove(bar float64) bool {
	return c.Rounds > 1 && c.center-zLikely*c.stdErr > bar
}

// likelyBelow reports whether the log ratio is probably below a bar.
func (c Comparison) likelyBelow(bar float64) bool {
	return c.Rounds > 1 && c.center+zLikely*c.stdErr < bar
}

// Compare compares a with b. noise is the standard deviation of one round's log ratio, pooled over the whole race. The
// larger of that and the pair's own is used, since a few rounds may agree by luck, and this pair may be noisier than the
// rest. A candidate that has failed loses, and one that works beats one that has only failed.
func Compare(a, b *Candidate, m Metric, noise float64) Comparison {
	c := compareRatios(logRatios(a, b, m), noise)
	if a.Failure != "" {
		c.Verdict = Loss
	} else if b.Failure != "" && len(b.samples) == 0 && a.Usable() {
		c.Verdict = Gain
	}
	return c
}

func compareRatios(ratios []float64, noise float64) Comparison {
	c := Comparison{Rounds: len(ratios), stdErr: math.Inf(1)}
	if c.Rounds > 0 {
		c.center = hodgesLehmann(ratios)
	}
	if c.Rounds > 1 {
		own, rounds := winsorizedStdErr(ratios), float64(c.Rounds)
		pooled := noise / math.Sqrt(rounds)
		if c.Rounds >= minVerdictRounds && math.Abs(c.center) < minEffect {
			// Two steady candidates may tie however noisy the others are. The factor is about the upper 95% bound of a
			// standard deviation.
			pooled = min(pooled, max(own*(1+6/(rounds-1)), minNoise/math.Sqrt(rounds)))
		}
		c.stdErr = max(own, pooled)
	}
	c.likely = c.Rounds >= minVerdictRounds-1 && c.likelyAbove(largeEffect)
	size := math.Abs(c.center)
	low, high := c.Interval()
	enough := size >= minEffect && (c.Rounds >= minVerdictRounds || size >= hugeEffect)
	switch {
	case enough && low > 1:
		c.Verdict = Gain
	case enough && high < 1:
		c.Verdict = Loss
	// Disturbed runs can drag the estimate down, so three rounds in four must also show less than a large gain.
	case c.center < minEffect && c.likelyBelow(largeEffect) && slices.Sorted(slices.Values(ratios))[c.Rounds-1-c.Rounds/4] < largeEffect:
		c.Verdict = NoGain
	}
	return c
}

func logRatios(a, b *Candidate, m Metric) []float64 {
	var ratios []float64
	ofA, ofB := a.scores(m), b.scores(m)
	for i, round := range a.rounds {
		if j, shared := slices.BinarySearch(b.rounds, round); shared {
			ratios = append(ratios, ofA[i]-ofB[j])
		}
	}
	return ratios
}

// hodgesLehmann is the median of all pairwise means. It ignores a disturbed run as the median does, with less scatter.
func hodgesLehmann(values []float64) float64 {
	var means []float64
	for i, a := range values {
		for _, b := range values[i:] {
			means = append(means, (a+b)/2)
		}
	}
	return unit.Quantile(means, 0.5)
}

// winsorizedStdErr is the standard error of a trimmed mean. From six values up, the outermost fifth
// at each end counts as its nearest neighbour, so that a disturbed run does not hide a gain for good.
func winsorizedStdErr(values []float64) float64 {
	sorted, n := slices.Sorted(slices.Values(values)), len(values)
	trimmed := (n - 1) / 5
	var mean, squares float64
	for i := range sorted {
		sorted[i] = min(max(sorted[i], sorted[trimmed]), sorted[n-1-trimmed])
		mean += sorted[i] / float64(n)
	}
	for _, value := range sorted {
		squares += (value - mean) * (value - mean)
	}
	kept := float64(n - 2*trimmed)
	return math.Sqrt(squares / (kept * (kept - 1)))
}

// pooledNoise estimates the standard deviation of one round's log ratio, from how much that ratio changes between
// successive rounds for each pair of candidates.
func pooledNoise(group []*Candidate, m Metric) float64 {
	var changes []float64
	freedom := 0
	for i, a := range group {
		most := 0
		for _, b := range group[:i] {
			ratios := logRatios(a, b, m)
			for j := 1; j < len(ratios); j++ {
				changes = append(changes, math.Abs(ratios[j]-ratios[j-1]))
			}
			most = max(most, len(ratios)-1)
		}
		freedom += most
	}
	// Early in a race this estimate has few degrees of freedom. The last factor widens it about as Student's t would.
	const medianChangeOfNormal = 0.954
	return max(minNoise, unit.Quantile(changes, 0.5)/medianChangeOfNormal*(1+3/float64(max(1, freedom))))
}
