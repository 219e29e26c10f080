package tune

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
)

func TestAKnobThatIsLeftOutHasTheVerdictOfItsRounds(t *testing.T) {
	of := func(verdict race.Verdict, rounds int) race.Effect {
		return race.Effect{Comparison: race.Comparison{Verdict: verdict, Rounds: rounds}}
	}
	for want, effect := range map[result.EffectVerdict]race.Effect{
		result.TooNoisy:    of(race.Undecided, 1),
		result.NoGainShown: of(race.Undecided, 4),
		result.NoGain:      of(race.NoGain, 2),
		result.Slowed:      of(race.Loss, 4),
		result.Faster:      of(race.Gain, 4),
		result.Failed:      {Failed: true},
	} {
		assert.Equal(t, want, verdictOfLeftOut(effect))
	}
}
