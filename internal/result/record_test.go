package result

import (
	"hash/crc32"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestTheDictionaryThatSavedLogsNeedIsUnchanged(t *testing.T) {
	assert.Equal(t, uint32(0xed1111d7), crc32.ChecksumIEEE(dictionary))
}

func TestARecordShortensFiguresAndNoText(t *testing.T) {
	env := ucxenv.Both(ucxenv.Set{"UCX_X": `1.23456789 " 0.123456789\`})
	record, err := Record(&Result{Header: HeaderOf("fleet"), Rate: 12.3456789, AgedRate: 0.000123456789, Env: env})
	require.NoError(t, err)
	got, err := Decode[Result](record)
	require.NoError(t, err)
	assert.Equal(t, []unit.Rate{12.3456, 0.0001234}, []unit.Rate{got.Rate, got.AgedRate})
	assert.Equal(t, env, got.Env)
}

func TestTheRecordOfAFleetIsSmallWhateverItsSize(t *testing.T) {
	r, err := Load("../../testdata/schema1/fleet.json")
	require.NoError(t, err)
	for rank := range 500 {
		r.Nodes, r.Pairs = append(r.Nodes, Node{Rank: rank}), append(r.Pairs, Pair{Rate: unit.Rate(rank)})
	}
	record, err := Record(r.Essentials())
	require.NoError(t, err)
	assert.LessOrEqual(t, strings.Count(record, "\n"), 16)
	got, err := Decode[Result](record)
	require.NoError(t, err)
	assert.True(t, got.Tuned())
	assert.Equal(t, r.Workload, got.Workload)
	assert.Equal(t, r.Link.Prefill.Devices, got.Link.Prefill.Devices)
	assert.InEpsilon(t, float64(r.Candidate(Defaults).Slowest()), float64(got.Candidate(Defaults).Slowest()), 1e-3)
}

func TestTheEssentialsKeepWhatPlanAndInjectJudgeAgain(t *testing.T) {
	blocked := finding.Finding{ID: finding.PortsBlocked, Severity: finding.Warning, Summary: "Blocked one way.", Fix: "Open them."}
	r := &Result{
		Findings:       []finding.Finding{blocked, {ID: finding.SlowNode, Severity: finding.Warning}},
		Candidates:     []Candidate{{Label: "tried"}, {Label: "yours", Marks: []Mark{Base}}},
		MultipathTrial: &MultipathTrial{Outcome: MultipathNoGain, Candidates: []Candidate{{}}},
	}
	e := r.Essentials()
	assert.Equal(t, []finding.Finding{blocked}, e.Findings)
	assert.Equal(t, r.Candidates[1:], e.Candidates)
	assert.Equal(t, &MultipathTrial{Outcome: MultipathNoGain}, e.MultipathTrial)
	assert.Len(t, r.MultipathTrial.Candidates, 1)
}
