package plan

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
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

func TestRouter(t *testing.T) {
	for _, c := range []struct {
		shared  Prefixes
		workers int
		policy  Policy
		why     string
	}{
		{Prefixes{}, 2, RoundRobin, "share no prefix"},
		{Prefixes{Tokens: 500}, 2, RoundRobin, "pile all requests"},
		{Prefixes{500, 3}, 2, RoundRobin, "too few"},
		{Prefixes{500, 64}, 1, RoundRobin, "one prefill worker"},
		{Prefixes{500, 64}, 4, CacheAware, "64 distinct prefixes"},
		{Prefixes{500, 64}, 0, CacheAware, "64 distinct prefixes"},
	} {
		advice := Router(c.shared, c.workers)
		assert.Equal(t, c.policy, advice.Policy)
		assert.Contains(t, advice.Why, c.why)
	}
}

func TestNetworkOfAResult(t *testing.T) {
	rate := func(r unit.Rate) unit.Estimate { return unit.EstimateOf([]unit.Rate{r}) }
	link := &probe.Link{SingleFlow: 5, MultiFlow: 12}

	tuned, err := NetworkOf(&result.Result{Basis: unit.UCXGPU, Link: link, Rate: 9, Candidates: []result.Candidate{
		{Marks: []result.Mark{result.Defaults}, Fresh: rate(2), Aged: rate(3)},
		{Marks: []result.Mark{result.Pick}, Fresh: rate(9), Aged: rate(8)},
	}})
	require.NoError(t, err)
	assert.Equal(t, Network{Rate: 8, Basis: unit.UCXGPU, Source: tuned.Source, DefaultRate: 2, DefaultBasis: unit.UCXGPU}, tuned)

	alone, err := NetworkOf(&result.Result{
		Transfer:   profiles.Transfer{Bytes: 1e9},
		KV:         &result.KV{Tuned: unit.Duration(2 * time.Second), Default: unit.Duration(8 * time.Second)},
		Candidates: []result.Candidate{{Marks: []result.Mark{result.Pick}, Fresh: rate(9)}},
	})
	require.NoError(t, err)
	assert.Equal(t, [2]unit.Rate{4, 1}, [2]unit.Rate{alone.Rate, alone.DefaultRate}, "the times that tune printed")

	for assumed, env := range map[bool]ucxenv.Set{false: nil, true: {"UCX_TCP_RX_SEG_SIZE": "1m"}} {
		benched, err := NetworkOf(&result.Result{Rate: 7, AgedRate: 6, Env: ucxenv.Both(env)})
		require.NoError(t, err)
		assert.Equal(t, unit.Rate(6), benched.Rate)
		assert.Equal(t, assumed, benched.DefaultAssumed)
	}

	probed, err := NetworkOf(&result.Result{Link: link, Loopback: true})
	require.NoError(t, err)
	assert.True(t, probed.DefaultAssumed)
	assert.Equal(t, unit.Rate(5), probed.rateFor(profiles.Transfer{Ranks: 1}))
	assert.Equal(t, unit.Rate(12), probed.rateFor(profiles.Transfer{Ranks: 4}))
	assert.Contains(t, probed.caveats(profiles.Transfer{Ranks: 4})[0], "loopback")

	_, err = NetworkOf(&result.Result{Link: &probe.Link{}})
	assert.ErrorContains(t, err, "holds no rate")
	assert.Equal(t, unit.Rate(1), GivenNetwork(1).DefaultRate, "the defaults cannot beat the link")
}
