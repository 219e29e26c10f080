package plan

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

func TestKVTimes(t *testing.T) {
	const second = unit.Duration(time.Second)
	transfer := profiles.Transfer{Bytes: 1e9, ExposedBytes: 1e8}
	assert.Equal(t, result.KV{Default: 2 * second, Tuned: second / 2, Cap: second}, KV(transfer, 4, 16, second))
	assert.Equal(t, result.KV{Cap: second}, KV(transfer, 4, 0, second))
	assert.True(t, KV(transfer, 0, 4, second).MissesCap(), "overlap cannot make the whole transfer shorter")
}

func TestLimitPassesOverWhatIsUnknown(t *testing.T) {
	for capacities, want := range map[Capacities]Stage{{}: "", {3, 2, 4}: Link, {0, 5, 4}: Decode, {1, 0, 0}: Prefill} {
		got, _ := capacities.Limit()
		assert.Equal(t, want, got)
	}
}
