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

func TestNetworkOfAResult(t *testing.T) {
	rate := func(r unit.Rate) unit.Estimate { return unit.EstimateOf([]unit.Rate{r}) }
	link := &probe.Link{SingleFlow: 5, MultiFlow: 12}

	tuned, err := NetworkOf(&result.Result{Basis: unit.UCXGPU, Link: link, Rate: 9, Candidates: []result.Candidate{
		{Marks: []result.Mark{result.Defaults}, Fresh: rate(2), Aged: rate(3)},
		{Marks: []result.Mark{result.Base}, Fresh: rate(5), Aged: rate(4)},
		{Marks: []result.Mark{result.Pick}, Fresh: rate(9), Aged: rate(8)},
	}})
	require.NoError(t, err)
	assert.Equal(t, Network{Rate: 8, Basis: unit.UCXGPU, Origin: Tuned, Server: Fragmented, DefaultRate: 2, DeployedRate: 4, DefaultBasis: unit.UCXGPU}, tuned)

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
	assert.True(t, probed.Loopback)
	assert.Equal(t, Caveats{FlowLimited: true}, probed.caveats(profiles.Transfer{Ranks: 1}))

	_, err = NetworkOf(&result.Result{Link: &probe.Link{}})
	assert.ErrorContains(t, err, "holds no rate")
	assert.Equal(t, unit.Rate(1), GivenNetwork(1).DefaultRate, "the defaults cannot beat the link")
}
