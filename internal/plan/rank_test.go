package plan

import (
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

func outcome(rate, ttftMilliseconds float64, meetsCap bool) Outcome {
	ttft := unit.Duration(ttftMilliseconds * float64(time.Millisecond))
	return Outcome{Fits: true, MeetsTTFT: meetsCap, RequestsPerSecond: rate, TTFT: ttft}
}

func TestWhichOfTwoOutcomesIsBetter(t *testing.T) {
	for name, c := range map[string]struct {
		better, worse Outcome
		advantage     Advantage
	}{
		"near-equal rates":            {outcome(32.8, 832, true), outcome(32.9, 3261, true), LowerTTFT},
		"a clearly higher rate":       {outcome(34, 3261, true), outcome(32.8, 832, true), HigherRate},
		"within the cap":              {outcome(1, 900, true), outcome(9, 1100, false), OnlyItMeetsCap},
		"over the cap":                {outcome(1, 1100, false), outcome(9, 1500, false), LowerTTFT},
		"over it at near-equal TTFTs": {outcome(1.17, 480, false), outcome(0.743, 468, false), HigherRate},
		"the only one that fits":      {outcome(1, 1100, false), Outcome{}, OnlyItFits},
	} {
		assert.Equal(t, c.advantage, c.better.advantageOver(c.worse), name)
		assert.Equal(t, NoAdvantage, c.worse.advantageOver(c.better), name)
		assert.Equal(t, c.better, bestOf([]Split{{Outcome: c.worse}, {Outcome: c.better}}).Outcome, name)
	}
}

func TestALongQueueDoesNotBuyALittleMoreRate(t *testing.T) {
	gpu, err := profiles.FindGPU("H200")
	require.NoError(t, err)
	p := planOf(t, func(r *Request) {
		r.GPU, r.GPUs, r.Network = gpu, 8, GivenNetwork(50)
		r.Workload.Model, r.Workload.MaxTTFT, r.Workload.MinContextLength = modelNamed(t, "gpt-oss-20b"), 0, 0
		r.Workload.InputTokens, r.Workload.Concurrency = 4000, 512
	})
	queued := p.withPrefill(5)
	require.Greater(t, queued.RequestsPerSecond, p.withPrefill(6).RequestsPerSecond, "81.1 against 80.8")
	require.Greater(t, queued.TTFT, 20*p.withPrefill(6).TTFT, "2,523 ms against 95")
	assert.Equal(t, "6P+2D", p.Best.Name())
	assert.Equal(t, []Split{p.Best, queued}, p.Splits[:2])
	assert.Equal(t, Choice{queued, LowerTTFT}, p.Choice)
}

// requireRanked holds each place against all the later ones of its tier.
func requireRanked(t *rapid.T, ranked []Split) {
	for i, s := range ranked {
		fastest := 0.0
		for _, later := range ranked[i:] {
			require.LessOrEqual(t, s.tier(), later.tier())
			if later.tier() == s.tier() {
				fastest = max(fastest, later.RequestsPerSecond)
			}
		}
		require.GreaterOrEqual(t, s.RequestsPerSecond, (1-nearEqualRate)*fastest)
		for _, later := range ranked[i:] {
			if later.tier() == s.tier() && later.RequestsPerSecond >= (1-nearEqualRate)*fastest {
				require.LessOrEqual(t, s.TTFT, later.TTFT)
			}
		}
	}
}

func TestRankingKeepsEverySplitAndPrefersTheLowerTTFT(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		splits := make([]Split, rapid.IntRange(1, 12).Draw(t, "splits"))
		for i := range splits {
			splits[i].Prefill = i
			if ttft := rapid.IntRange(0, 1500).Draw(t, "ttft"); ttft > 0 {
				splits[i].Outcome = outcome(float64(rapid.IntRange(300, 330).Draw(t, "rate"))/10, float64(ttft), ttft <= 1000)
			}
		}
		ranked := slices.Clone(splits)
		rank(ranked)
		require.ElementsMatch(t, splits, ranked)
		requireRanked(t, ranked)
	})
}

func TestAPlanTakesTheLowestTTFTAmongNearEqualRates(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		p, err := Make(drawRequest(t))
		require.NoError(t, err)
		requireRanked(t, p.Splits)
		if p.Best.MeetsTTFT {
			require.Equal(t, p.Splits[0], p.Best)
			require.Equal(t, NoAdvantage, p.Choice.Rival.advantageOver(p.Best.Outcome))
		}
		for _, s := range p.Splits {
			require.False(t, s.Fits && !p.Best.MeetsTTFT && byTTFT.clearlyAhead(s.Outcome, p.Best.Outcome), s.Name())
		}
	})
}
