package race

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/unit"
)

func TestAnABRunIsWonOnlyOnEveryRateAndWithoutAFailure(t *testing.T) {
	runAB := func(seed uint64, fresh, aged float64, failsAt int) (d ABResult, trials int) {
		random, now := rand.New(rand.NewPCG(seed, 0)), time.Time{}
		noisy := func(rate float64) unit.Rate { return unit.Rate(rate * (1 + 0.05*random.NormFloat64())) }
		d, err := RunAB(Config{mutex}, nil, Runner{
			Random: random, Now: func() time.Time { return now }, Deadline: now.Add(20 * time.Second),
			Trial: func(r Config) (Sample, error) {
				if now = now.Add(time.Second); len(r) == 0 {
					return Sample{Rates: []unit.Rate{noisy(1), noisy(1)}}, nil
				} else if trials++; trials == failsAt {
					return Sample{}, Failure("it stalled")
				}
				return Sample{Rates: []unit.Rate{noisy(fresh), noisy(aged)}}, nil
			},
		})
		require.NoError(t, err)
		return d, trials
	}
	for seed := range uint64(50) {
		wide, trials := runAB(seed, 7, 4, 0)
		assert.True(t, wide.Won(1.25))
		assert.Equal(t, minReportedRounds, trials)
		for _, aged := range []float64{0.5, 1, 1.1} {
			oneSided, trials := runAB(seed, 7, aged, 0)
			assert.False(t, oneSided.Won(1.25), aged)
			assert.LessOrEqual(t, trials, 10, "the deadline holds")
		}
		stalled, _ := runAB(seed, 7, 4, minReportedRounds)
		assert.Equal(t, ABResult{Failure: "it stalled"}, stalled)
	}
}
