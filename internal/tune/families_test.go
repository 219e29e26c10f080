package tune

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/race"
)

func TestAKnobThatIsLeftOutIsDescribedByItsVerdict(t *testing.T) {
	of := func(verdict race.Verdict, rounds int) race.Effect {
		return race.Effect{Comparison: race.Comparison{Verdict: verdict, Rounds: rounds}}
	}
	for want, got := range map[string]string{
		"runs too few or too noisy to tell (R)": describeEffect(of(race.Undecided, 1), "R", "", ""),
		"no gain shown (R)":                     describeEffect(of(race.Undecided, 4), "R", "", ""),
		"no gain (R)":                           describeEffect(of(race.NoGain, 2), "R", "", ""),
		"slower (R)":                            describeEffect(of(race.Loss, 4), "R", "", ""),
		"faster (R), but 8 threads was taken":   describeEffect(of(race.Gain, 4), "R", "8 threads", ""),
		"left out (R), since it stalls":         describeEffect(of(race.Gain, 4), "R", "", "stalls"),
		"failed":                                describeEffect(race.Effect{Failed: true}, "R", "", ""),
	} {
		assert.Equal(t, want, got)
	}
}
