package tune

import (
	"math"
	"slices"

	"github.com/kvtune/kvtune/internal/unit"
)

// Rates are compared by their logarithms, in which a difference is a ratio: 0.05 is about 5%.
// A host's speed drifts over seconds, so two recipes are compared only in the rounds that both ran in.
const (
	// worthwhile is the least gain for which a setting is emitted.
	worthwhile = 0.05
	// notable is a difference too large to be called no effect, even where the noise could have made it.
	notable = 3 * worthwhile
	// plateau is how close to the best a smaller segment must be to be taken in its place.
	plateau = 0.02
	// obvious is a gain that needs no sign test, if it is also well beyond the noise.
	obvious = 0.4
	// quietest keeps a few samples that happen to agree from passing for certainty.
	quietest = 0.015
	// chance is how often a useless setting may pass the sign test. That takes seven rounds.
	chance = 0.01
)

// An entrant is a recipe and its samples from one race.
type entrant struct {
	recipe
	samples []sample
	rounds  []int // in which each sample was taken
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

// allShapes weighs the fresh and the aged server alike.
const allShapes = -1

func (s sample) score(shape int) float64 {
	if shape != allShapes {
		return math.Log(float64(s[shape].rate))
	}
	var sum float64
	for shape := range s {
		sum += s.score(shape)
	}
	return sum / float64(len(s))
}

// leads are how far a was ahead of b, in each round that they shared.
type leads []float64

func leadsOn(shape int, a, b *entrant) leads {
	var l leads
	for i, round := range a.rounds {
		if j := slices.Index(b.rounds, round); j >= 0 {
			l = append(l, a.samples[i].score(shape)-b.samples[j].score(shape))
		}
	}
	return l
}

func leadsOf(a, b *entrant) leads { return leadsOn(allShapes, a, b) }

// typical is the median of all pairwise means. It shrugs off a disturbed run as the median does, with less scatter.
func (l leads) typical() float64 {
	var means []float64
	for i, a := range l {
		for _, b := range l[i:] {
			means = append(means, (a+b)/2)
		}
	}
	return unit.Quantile(means, 0.5)
}

func (l leads) ratio() float64 { return math.Exp(l.typical()) }

// doubt is the standard error of typical.
func (l leads) doubt(noise float64) float64 { return noise / math.Sqrt(float64(len(l))) }

// byChance is how often one of two equal recipes would win so many rounds. This sign test
// counts a disturbed run as one round lost, however far behind it was.
func (l leads) byChance() float64 {
	total, ways := 0.0, 1.0
	for lost := range l.dissenting(math.SmallestNonzeroFloat64) + 1 {
		total += ways
		ways *= float64(len(l)-lost) / float64(lost+1)
	}
	return math.Ldexp(total, -len(l))
}

// pay reports whether the leads show a worthwhile gain that is beyond chance.
func (l leads) pay(noise float64) bool {
	const sure = 4
	// One round says nothing of the noise, and a disturbed run looks just like a gain.
	isObvious := len(l) > 1 && l.typical() >= max(obvious, sure*l.doubt(noise)) && l.dissenting(obvious/2) <= len(l)/4
	return isObvious || (l.typical() >= worthwhile && l.byChance() <= chance)
}

func (l leads) dissenting(bar float64) int {
	return len(slices.DeleteFunc(slices.Clone(l), func(lead float64) bool { return lead >= bar }))
}

// promising reports whether half the rounds showed a large gain, which a disturbed run may be hiding from typical.
func (l leads) promising() bool { return l.dissenting(obvious/2) <= len(l)/2 }

// noiseOf estimates the standard deviation of one lead, from how the lead of each entrant over each other varies.
// Every pair counts, since the two that ran longest together say the most, wherever they stand in the field.
func noiseOf(field []*entrant) float64 {
	var differences []float64
	for i, e := range field {
		for _, other := range field[:i] {
			l := leadsOf(other, e)
			for j, a := range l {
				for _, b := range l[:j] {
					differences = append(differences, math.Abs(a-b))
				}
			}
		}
	}
	const medianDifferenceOfNormal = 0.954
	return max(quietest, unit.Quantile(differences, 0.5)/medianDifferenceOfNormal)
}

// firstNearBest is the first of field whose regret is within tolerance of the least. An entrant's regret is
// how far it is behind the best, on the shape where it is furthest.
func firstNearBest(field []*entrant, tolerance float64) *entrant {
	regrets := make([]float64, len(field))
	for i, e := range field {
		for shape := range e.samples[0] {
			for _, other := range field {
				regrets[i] = max(regrets[i], leadsOn(shape, other, e).typical())
			}
		}
	}
	return field[slices.IndexFunc(regrets, func(regret float64) bool { return regret <= slices.Min(regrets)+tolerance })]
}
