package report

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/result"
)

func fleetText(r *result.Result, width int) string {
	var out strings.Builder
	Fleet(&Printer{out: &out, width: width, window: width, Details: true}, r)
	return out.String()
}

func TestANodeIsOKOnlyIfAPairOfItWasMeasured(t *testing.T) {
	r := drawnFleet()
	r.Nodes[2].Slow, r.Pairs = false, r.Pairs[:1]
	r.FailedPairs = []result.Pair{
		{Ranks: result.Ranks{Prefill: 1, Decode: 4}, Failure: "crashed"},
		{Ranks: result.Ranks{Prefill: 2, Decode: 5}, Failure: "its partner died"},
	}
	text := fleetText(r, widest)
	for _, row := range []string{`1 +\S+ +prefill +ok `, `2 +\S+ +prefill +untried `, `3 +\S+ +decode +ok `, `4 +\S+ +decode +FAILED `} {
		assert.Regexp(t, row, text)
	}
	assert.Contains(t, strings.Join(strings.Fields(text), " "), "UCX's defaults give 4.00 Gbit/s.")
}

func TestANodesOwnEnvCanBePastedFromANarrowWindow(t *testing.T) {
	r := drawnFleet()
	r.Nodes[4].Why = "keeps UCX on decode off docker0, with no known path to prefill"
	_, block, found := strings.Cut(fleetText(r, narrowest), "\n# rank 4")
	assert.True(t, found)
	for line := range strings.Lines("# rank 4" + block) {
		assert.Regexp(t, `^(# |export )`, line)
	}
}
