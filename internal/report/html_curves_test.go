package report

import (
	"maps"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

func curveOf(c lineChart) (points []string) {
	for _, p := range c.Series[0].Points {
		points = append(points, p.label+" "+p.Rate.Median.Number())
	}
	return points
}

// The saved search ran some sizes with 8 NIXL threads and some without, on a link where only the threads matter.
func TestCurvesOfASavedResultKeepThreadsApart(t *testing.T) {
	r, err := result.Load("../../testdata/schema1/tune.json")
	require.NoError(t, err)
	charts := segmentCharts(r)
	require.Len(t, charts, 2)
	assert.Equal(t, "with num_threads=8 split_batch_size=3", charts[0].Subtitle)
	assert.Equal(t, []string{"8k 1.92", "64k 0.958", "128k 1.15", "256k 1.15", "512k 1.15", "1m 1.93", "2m 1.92", "4m 1.15"}, curveOf(charts[0]))
	assert.Equal(t, "with nothing else set", charts[1].Subtitle)
	assert.Equal(t, []string{"8k 0.290", "128k 0.291", "256k 0.291", "1m 0.288"}, curveOf(charts[1]))
}

func TestACurveJoinsOnlyCandidatesThatDifferInSegmentSize(t *testing.T) {
	variants := []func(*result.Candidate){
		func(*result.Candidate) {},
		func(c *result.Candidate) { c.Threads.NumThreads = 8 },
		func(c *result.Candidate) { c.Threads.SplitBatchSize = 3 },
		func(c *result.Candidate) { c.Env.Prefill["UCX_USE_MT_MUTEX"] = "y" },
		func(c *result.Candidate) { c.Env.Decode["UCX_USE_MT_MUTEX"] = "y" },
		func(c *result.Candidate) { c.Env.Decode[ucxenv.TXSegSize] = "16k" },
		func(c *result.Candidate) { c.Env = c.Env.With(ucxenv.Both(ucxenv.Set{ucxenv.RXSegSize: "8m"})) },
		func(c *result.Candidate) { c.Family = result.BlockSizeFamily },
	}
	rapid.Check(t, func(t *rapid.T) {
		// Each variant has a rate of its own whatever the size, so every true curve is flat.
		var r result.Result
		plainSizes := map[unit.Bytes]bool{}
		for range rapid.IntRange(0, 30).Draw(t, "candidates") {
			variant := rapid.IntRange(0, len(variants)-1).Draw(t, "variant")
			size := 32 * unit.KiB << rapid.IntRange(0, 5).Draw(t, "doublings")
			c := drawnCandidate("", size, unit.Rate(1+variant), unit.Rate(1+variant), result.Pick)
			variants[variant](&c)
			r.Candidates = append(r.Candidates, c)
			if variant == 0 {
				plainSizes[size] = true
			}
		}
		drawn := map[unit.Bytes]bool{}
		for _, chart := range segmentCharts(&r) {
			for _, line := range chart.Series {
				for _, p := range line.Points {
					require.Equal(t, line.Points[0].Rate.Median, p.Rate.Median)
					if p.Rate.Median == 1 {
						drawn[unit.Bytes(p.quantity)] = true
					}
				}
			}
		}
		require.True(t, len(plainSizes) < 2 || maps.Equal(plainSizes, drawn), "measured %v, drawn %v", plainSizes, drawn)
	})
}

func TestChartPlaces(t *testing.T) {
	r := drawnPair()
	c := segmentCharts(r)[0]
	assert.Equal(t, tick{"25", 0}, c.YTicks[len(c.YTicks)-1])
	assert.InDelta(t, 4, float64(c.Ceilings[0].Y), 0.01)
	pick := c.Series[0].Points[4]
	assert.True(t, pick.Ringed)
	// 512k is six of the seven doublings from 8k to 1m, and 16 is 36% below 25.
	assert.InDeltaSlice(t, []float64{4 + 92.0*6/7, 36, 42.4, 29.6}, []float64{float64(pick.X), float64(pick.Y), float64(pick.Low), float64(pick.High)}, 0.01)
}

func TestAxisHoldsEveryRate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		highest := unit.Rate(rapid.Float64Range(1e-6, 1e5).Draw(t, "highest"))
		step, steps := axisSteps(highest)
		assert.GreaterOrEqual(t, step*unit.Rate(steps), highest)
		assert.True(t, steps >= 2 && steps <= 6, steps)
	})
}
