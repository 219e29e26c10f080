package transport

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

func TestAFittedPlanSplitsAsTheWholeListsDo(t *testing.T) {
	groups := rapid.Custom(func(t *rapid.T) profiles.Group {
		return profiles.Group{Count: rapid.IntRange(1, 20000).Draw(t, "count"), Size: Bytes(rapid.Int64Range(1, 1<<28).Draw(t, "size"))}
	})
	rapid.Check(t, func(t *rapid.T) {
		threads := profiles.Threads{NumThreads: rapid.IntRange(0, 8).Draw(t, "threads"), SplitBatchSize: rapid.IntRange(1, 1024).Draw(t, "split")}
		plan := Plan{Pairs: rapid.IntRange(1, 4).Draw(t, "pairs")}
		for range rapid.IntRange(1, 3).Draw(t, "steps") {
			plan.Steps = append(plan.Steps, Step{
				List: rapid.SliceOfN(groups, 1, 3).Draw(t, "list"), Threads: threads, Inflight: 2,
				Duration: Duration(100 * time.Millisecond), Expected: Rate(rapid.Float64Range(0, 100).Draw(t, "rate")),
			})
		}
		fitted := plan.fitted()
		for i, slice := range fitted.Steps {
			whole := plan.Steps[i]
			require.Equal(t, fitted.Steps[0].Threads, slice.Threads, "NIXL takes one setting")
			require.Equal(t, whole.pooled(), slice.pooled())
			if len(whole.List) == 1 {
				fullChunks := func(s Step) int { return s.List.Count() / s.chunkLength() }
				require.Equal(t, fullChunks(whole), fullChunks(slice))
			}
			for j, group := range slice.List {
				require.LessOrEqual(t, group.Count, whole.List[j].Count+len(whole.List))
				require.GreaterOrEqual(t, group.Size, min(whole.List[j].Size, shortestFitted))
				require.LessOrEqual(t, group.Size, min(whole.List[j].Size, longestSpan))
			}
		}
	})
}

func TestAFittedSliceLastsAboutItsStepOrIsTheWholeList(t *testing.T) {
	fit := func(count int, size Bytes, expected Rate) Step {
		return Plan{Pairs: 1, Steps: []Step{{
			List: profiles.List{{Count: count, Size: size}}, Threads: profiles.VLLM.Threads(), Inflight: 2,
			Duration: Duration(100 * time.Millisecond), Expected: expected,
		}}}.fitted().Steps[0]
	}
	assert.InEpsilon(t, 150e6, float64(fit(17500, 64*unit.KiB, 8).List.Bytes()), 0.01)
	whole := fit(2048, 32*unit.KiB, 10)
	assert.Equal(t, profiles.List{{Count: 2048, Size: 32 * unit.KiB}}, whole.List)
	assert.Equal(t, profiles.VLLM.Threads(), whole.Threads)
	assert.Equal(t, profiles.List{{Count: 1, Size: 3_750_000}}, fit(28, 40*unit.MiB, 0.5).List)
}
