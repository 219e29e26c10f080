package transport

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

func TestListsSplitAsNIXLSplitsThem(t *testing.T) {
	vllm := profiles.Threads{NumThreads: 4, SplitBatchSize: 1024}
	for _, c := range []struct {
		descriptors int
		threads     profiles.Threads
		chunks      []int
		workers     int
	}{
		{1023, vllm, []int{1023}, 1},
		{1024, vllm, []int{1024}, 2},
		{3073, vllm, []int{1024, 1024, 1024, 1}, 5},
		{13502, vllm, []int{3375, 3375, 3375, 3375, 2}, 5},
		{13502, profiles.Threads{SplitBatchSize: 1024}, []int{13502}, 1},
	} {
		step := Step{List: profiles.List{{Count: c.descriptors, Size: unit.KiB}}, Threads: c.threads, Inflight: 1}
		var lengths []int
		for _, chunk := range step.chunks() {
			lengths = append(lengths, chunk.Count())
		}
		assert.Equal(t, c.chunks, lengths)
		assert.Equal(t, c.workers, Plan{Steps: []Step{step}}.Layout(Decode).Workers)
	}
}

func TestASliceKeepsTheSplitAndTheSizesAndFitsTheWindow(t *testing.T) {
	groups := rapid.Custom(func(t *rapid.T) profiles.Group {
		return profiles.Group{Count: rapid.IntRange(1, 300).Draw(t, "count"), Size: Bytes(rapid.Int64Range(1, 1<<29).Draw(t, "size"))}
	})
	rapid.Check(t, func(t *rapid.T) {
		step := Step{
			List:     rapid.SliceOfN(groups, 1, 3).Draw(t, "list"),
			Threads:  profiles.Threads{NumThreads: rapid.IntRange(0, 8).Draw(t, "threads"), SplitBatchSize: rapid.IntRange(1, 64).Draw(t, "split")},
			Inflight: 2,
		}
		chunks := step.chunks()
		assert.Equal(t, step.List.Bytes(), joined(chunks).Bytes())
		slice := step.slice(rapid.Float64Range(0, 1).Draw(t, "share"))
		assert.Len(t, slice, len(chunks))
		r := newRing(slice)
		for i, chunk := range slice {
			for j, group := range chunk {
				if whole := chunks[i][j].Size; whole <= shortestCut {
					assert.Equal(t, whole, group.Size)
				} else {
					assert.GreaterOrEqual(t, group.Size, shortestCut)
				}
			}
			_, spans := r.take(chunk.Count())
			assert.Equal(t, chunk[0].Size, spans[0].Size)
			for _, span := range spans {
				assert.LessOrEqual(t, span.Offset+span.Size, min(r.reached, WindowSize))
			}
		}
	})
}
