package fleet

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// observedMatrix is a run whose rows are prefill nodes and whose columns are decode nodes.
func observedMatrix(rows ...[]unit.Rate) *observed {
	o := &observed{roles: rolesOf(len(rows), len(rows[0])), tuned: &result.Result{Link: &probe.Link{}}}
	for _, role := range unit.Roles() {
		for _, rank := range *o.roles.Of(role) {
			o.nodes = append(o.nodes, result.Node{Rank: rank, Role: role})
		}
	}
	for prefill, row := range rows {
		for i, rate := range row {
			o.pairs = append(o.pairs, result.Pair{Ranks: result.Ranks{Prefill: prefill, Decode: len(rows) + i}, Rate: rate, Basis: unit.UCXGPU})
		}
	}
	return o
}

func idsOf(r *result.Result) (ids []finding.ID) {
	for _, f := range r.Findings {
		ids = append(ids, f.ID)
	}
	return ids
}

func TestASlowNodeIsToldFromASlowLink(t *testing.T) {
	for name, c := range map[string]struct {
		rows [][]unit.Rate
		slow []int
		ids  []finding.ID
	}{
		"noise":             {rows: [][]unit.Rate{{10, 8}, {7.5, 11}}},
		"a prefill node":    {[][]unit.Rate{{10, 10}, {4, 4}}, []int{1}, []finding.ID{finding.SlowNode}},
		"a decode node":     {[][]unit.Rate{{10, 10, 2}}, []int{3}, []finding.ID{finding.SlowNode}},
		"one of each":       {[][]unit.Rate{{1, 1}, {1, 10}}, []int{0, 2}, []finding.ID{finding.SlowNode, finding.SlowNode}},
		"one link":          {[][]unit.Rate{{10, 3}, {10, 10}}, nil, []finding.ID{finding.SlowLink}},
		"between two racks": {[][]unit.Rate{{10, 3}, {3, 10}}, nil, []finding.ID{finding.SlowLink}},
	} {
		t.Run(name, func(t *testing.T) {
			r := observedMatrix(c.rows...).conclude()
			var slow []int
			for _, n := range r.Nodes {
				if n.Slow {
					slow = append(slow, n.Rank)
				}
			}
			assert.Equal(t, c.slow, slow)
			assert.Equal(t, c.ids, idsOf(r))
		})
	}
}

func TestRatesOfAnotherBasisAreNotCalledSlow(t *testing.T) {
	o := observedMatrix([]unit.Rate{10, 10, 2})
	o.pairs[2].Basis = unit.Modelled
	for rank := range 3 {
		o.nodes[rank].UCX = "1.20.1"
	}
	r := o.conclude()
	assert.Equal(t, []finding.ID{finding.NodesDiffer}, idsOf(r))
}

func TestPairsThatSeemSlowOnOneSampleGetASecondLook(t *testing.T) {
	pairs := observedMatrix([]unit.Rate{2, 2, 10}, []unit.Rate{10, 2, 10}, []unit.Rate{10, 10, 2}).pairs
	for i := range pairs {
		pairs[i].Fresh = unit.EstimateOf([]unit.Rate{pairs[i].Rate})
	}
	pairs[8].Fresh = unit.EstimateOf([]unit.Rate{2, 2})
	assert.Equal(t, round{{Prefill: 0, Decode: 3}, {Prefill: 1, Decode: 4}}, seemingSlow(pairs))
}

// samples gives its rates in turn. A zero is a trial that fails.
func samples(rates ...unit.Rate) sampler {
	return func() (rate, _ unit.Rate, err error) {
		if rate, rates = rates[0], rates[1:]; rate == 0 {
			err = errors.New("crashed")
		}
		return rate, 0, err
	}
}

func TestHarmMustBeRepeatedWhateverTheTime(t *testing.T) {
	for name, c := range map[string]struct {
		env, defaults sampler
		harm          string
	}{
		"faster":           {samples(9), samples(3), ""},
		"one slow sample":  {samples(1, 3), samples(3, 3), ""},
		"one crash":        {samples(0, 9), samples(3), ""},
		"always slower":    {samples(1, 1, 2), samples(3, 3, 3), "gives 1.00 Gbit/s where UCX's defaults give 3.00 Gbit/s"},
		"a repeated crash": {samples(0, 0), samples(3), "fails where UCX's defaults work: crashed"},
	} {
		got, err := check(c.env, c.defaults, time.Time{})
		require.NoError(t, err, name)
		assert.Equal(t, c.harm, got.Harm, name)
	}
	_, err := check(samples(9), samples(0), time.Time{})
	assert.Error(t, err, "a pair that fails under the defaults says nothing of the env")
}

func TestFallingBackKeepsTheSegmentsAndThenNothing(t *testing.T) {
	candidate := func(env ucxenv.Set, rate unit.Rate, marks ...result.Mark) result.Candidate {
		return result.Candidate{Env: ucxenv.Both(env), Fresh: unit.EstimateOf([]unit.Rate{rate}), Marks: marks}
	}
	segments, ports := ucxenv.SegmentsOf(unit.MiB), ucxenv.Set{ucxenv.PortRange: "1-9"}
	full := segments.With(ucxenv.Set{ucxenv.RMAPipeline: "y"})
	r := &result.Result{Env: ucxenv.Both(full.With(ports)), NIXL: &result.NIXL{}, KV: &result.KV{Cap: 1}, Transfer: profiles.Transfer{Bytes: 3e9}, Candidates: []result.Candidate{
		candidate(nil, 3, result.Defaults), candidate(ucxenv.SegmentsOf(64*unit.KiB), 8), candidate(segments, 12), candidate(full, 20, result.Pick),
	}}
	r.Families, r.Recommended = []result.Family{{Name: "direct copy", Helped: true}}, &result.Rates{Rate: 20}
	require.True(t, fallBack(r))
	assert.Equal(t, ucxenv.Both(segments.With(ports)), r.Env)
	assert.Empty(t, r.Families, "they told of the pick that was given up")
	assert.Equal(t, unit.Rate(12), r.Recommended.Rate)
	assert.Equal(t, unit.Rate(12), r.Rate)
	assert.Nil(t, r.NIXL)
	assert.Equal(t, &result.KV{Default: unit.Duration(8 * time.Second), Tuned: unit.Duration(2 * time.Second), Cap: 1}, r.KV)
	assert.InDelta(t, 4, r.Reasons[0].Effect.Ratio, 1e-9)
	require.True(t, fallBack(r))
	assert.Equal(t, ucxenv.Both(ports), r.Env)
	assert.Empty(t, r.Reasons)
	assert.False(t, fallBack(r))
}

func TestOneFailureDoesNotFailAPairThatHasWorked(t *testing.T) {
	later := time.Now().Add(time.Hour)
	got, err := check(samples(9, 0, 8, 7), nil, later)
	require.NoError(t, err)
	assert.Equal(t, unit.Rate(8), got.Pair.Rate)

	got, err = check(samples(1, 1, 1), samples(3, 0, 3, 3), later)
	require.NoError(t, err)
	assert.NotEmpty(t, got.Harm)

	_, err = check(samples(9, 0, 0), nil, later)
	assert.Error(t, err)
}

func TestALongerBudgetIsNotOfferedForThePairsOfADeadNode(t *testing.T) {
	o := observedMatrix([]unit.Rate{10, 10, 10, 10, 10})
	o.pairs, o.nodes[4].Dead = o.pairs[:2], "never joined"
	o.coverage = result.Coverage{Tried: 2, Sampled: true}
	assert.Equal(t, []finding.Unchecked{{What: "2 of the 5 pairs", Why: "a longer --budget measures them"}}, o.conclude().Unchecked)
}
