package plan

import (
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/profiles"
)

func TestThePairsOfAPromptAreTheKeysThatItsTokensSee(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kind := rapid.SampledFrom([]profiles.LayerKind{{}, {Window: 128}, {Window: 128, Compression: 4}}).Draw(t, "kind")
		tokens, sum := rapid.IntRange(1, 2000).Draw(t, "tokens"), 0.0
		for position := range tokens {
			sum += keysSeen(kind, position+1)
		}
		require.InDelta(t, sum, pairsIn(kind, tokens), float64(tokens))
	})
}
