package tune

import (
	"math"
	"slices"

	"golang.org/x/perf/benchmath"

	"github.com/kvtune/kvtune/internal/unit"
)

// Rates are compared by their logarithms, in which a difference is a ratio: 0.05 is about 5%.
const (
	// worthwhile is the least gain for which a setting is emitted.
	worthwhile = 0.05
	// plateau is how close to the best a smaller segment must be to be taken in its place.
	plateau = 0.02
	// obvious is a gain that noise does not produce, and that needs no test where samples are few.
	obvious = 0.4
	// quietest keeps a few samples that happen to agree from passing for certainty.
	quietest = 0.01
)

// An entrant is a recipe and its samples from one race.
type entrant struct {
	recipe
	samples []sample
	failure string
}

func (e *entrant) usable() bool { return e.failure == "" && len(e.samples) > 0 }

func (e *entrant) rates(shape int) []unit.Rate {
	rates := make([]unit.Rate, len(e.samples))
	for i, s := range e.samples {
		rates[i] = s[shape].rate
	}
	return rates
}

// scores weigh the fresh and the aged server alike.
func (e *entrant) scores() []float64 {
	scores := make([]float64, len(e.samples))
	for i, s := range e.samples {
		for _, r := range s {
			scores[i] += math.Log(float64(r.rate)) / float64(len(s))
		}
	}
	return scores
}

func (e *entrant) score() float64 { return centre(e.scores()) }

func (e *entrant) shapeScore(shape int) float64 {
	logs := make([]float64, len(e.samples))
	for i, rate := range e.rates(shape) {
		logs[i] = math.Log(float64(rate))
	}
	return centre(logs)
}

// centre is the median of all pairwise means. It shrugs off a disturbed run as the median does, with less scatter.
func centre(values []float64) float64 {
	var means []float64
	for i, a := range values {
		for _, b := range values[i:] {
			means = append(means, (a+b)/2)
		}
	}
	return unit.Quantile(means, 0.5)
}

// noise estimates the standard deviation of one score, from the differences between runs of one recipe.
func noise(field []*entrant) float64 {
	var differences []float64
	for _, e := range field {
		scores := e.scores()
		for i, a := range scores {
			for _, b := range scores[:i] {
				differences = append(differences, math.Abs(a-b))
			}
		}
	}
	const medianDifferenceOfNormal = 0.954
	return max(quietest, unit.Quantile(differences, 0.5)/medianDifferenceOfNormal)
}

// doubt is the standard error of the difference between two scores.
func doubt(noise float64, a, b *entrant) float64 {
	return noise * math.Sqrt(1/float64(len(a.samples))+1/float64(len(b.samples)))
}

// pays reports whether with beats without by a worthwhile gain that is beyond chance.
func pays(with, without *entrant) bool {
	if !with.usable() || !without.usable() {
		return with.usable()
	}
	if isObvious(with, without) {
		return true
	}
	const chance = 0.02 // two-sided, so one useless setting in a hundred gets through
	sampleOf := func(e *entrant) *benchmath.Sample {
		return benchmath.NewSample(e.scores(), &benchmath.DefaultThresholds)
	}
	return with.score()-without.score() >= worthwhile && benchmath.AssumeNothing.Compare(sampleOf(with), sampleOf(without)).P < chance
}

func isObvious(with, without *entrant) bool {
	return with.score()-without.score() >= obvious && slices.Min(with.scores()) > slices.Max(without.scores())
}

// gain is the ratio of two entrants' rates.
func gain(with, without *entrant) float64 { return math.Exp(with.score() - without.score()) }

// regrets gives, for each of field, how far it is from the best on the shape where it is furthest.
func regrets(field []*entrant) []float64 {
	regrets := make([]float64, len(field))
	for shape := range field[0].samples[0] {
		scores := make([]float64, len(field))
		for i, e := range field {
			scores[i] = e.shapeScore(shape)
		}
		for i, score := range scores {
			regrets[i] = max(regrets[i], slices.Max(scores)-score)
		}
	}
	return regrets
}

// firstNearBest is the first of field whose regret is within tolerance of the least.
func firstNearBest(field []*entrant, tolerance float64) *entrant {
	all := regrets(field)
	return field[slices.IndexFunc(all, func(regret float64) bool { return regret <= slices.Min(all)+tolerance })]
}
