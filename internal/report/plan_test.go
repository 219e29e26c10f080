package report

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
)

// drawNetwork is a given link, or one from a probe, a bench or a tune with any of the faults that a plan speaks of.
func drawNetwork(t *rapid.T) plan.Network {
	rate := unit.Rate(math.Pow(10, rapid.Float64Range(-2, 3).Draw(t, "rate")))
	estimate := func(r unit.Rate) unit.Estimate { return unit.EstimateOf([]unit.Rate{r}) }
	saved := &result.Result{Basis: unit.NIXLHost, Loopback: rapid.Bool().Draw(t, "loopback"), Transfer: profiles.Transfer{Op: profiles.Read, Bytes: 1e9}}
	switch rapid.IntRange(0, 3).Draw(t, "origin") {
	case 0:
		return plan.GivenNetwork(rate)
	case 1:
		saved.Link = &probe.Link{SingleFlow: rate / 4, MultiFlow: rate}
	case 2:
		saved.Rate, saved.AgedRate = rate, 2*rate
	case 3:
		saved.NIXL = &result.NIXL{Rates: result.Rates{Rate: 3 * rate}, UpperBound: true}
		saved.Candidates = []result.Candidate{
			{Marks: []result.Mark{result.Defaults}, Fresh: estimate(rate / 3)},
			{Marks: []result.Mark{result.Base}, Fresh: estimate(rate / 2)},
			{Marks: []result.Mark{result.Pick}, Fresh: estimate(2 * rate), Aged: estimate(rate)},
		}
	}
	for range rapid.SampledFrom([]int{0, 0, 0, 1, 9}).Draw(t, "faults") {
		text := strings.Repeat("Packets are lost. ", rapid.IntRange(1, 200).Draw(t, "sentences"))
		id := rapid.SampledFrom([]finding.ID{finding.PortsBlocked, finding.MTUBlackHole}).Draw(t, "fault")
		saved.Findings = append(saved.Findings, finding.Finding{ID: id, Severity: finding.Error, Summary: text, Fix: text})
	}
	network, err := plan.NetworkOf(saved)
	require.NoError(t, err)
	network.File = strings.Repeat("a b/", rapid.IntRange(0, 40).Draw(t, "folders")) + "kv.json"
	return network
}

func drawPlan(t *rapid.T) *Plan {
	r := plan.Request{
		Workload: profiles.DefaultWorkload(), Network: drawNetwork(t), Assumptions: plan.DefaultAssumptions(),
		GPU: rapid.SampledFrom(profiles.GPUs()).Draw(t, "gpu"), GPUs: rapid.SampledFrom([]int{2, 3, 4, 8, 9, 16, 64, 1000}).Draw(t, "gpus"),
		GPUsPerNode: rapid.SampledFrom([]int{0, 1, 8}).Draw(t, "per node"), PrefixGroups: rapid.SampledFrom([]int{0, 3, 1e9}).Draw(t, "prefixes"),
	}
	load := &r.Workload
	load.Model, load.Engine = rapid.SampledFrom(profiles.Models()).Draw(t, "model"), rapid.SampledFrom(profiles.Engines()).Draw(t, "engine")
	load.PrefillTP = rapid.SampledFrom([]int{0, 0, 0, 1, 8}).Draw(t, "tp")
	load.DecodeTP = load.PrefillTP
	if load.PrefillTP > 1 {
		load.PrefillDP = rapid.SampledFrom([]int{0, 8}).Draw(t, "dp")
		load.DecodeDP = load.PrefillDP
	}
	load.InputTokens = rapid.SampledFrom([]int{2, 1000, 10_000, 1_000_000}).Draw(t, "in")
	load.OutputTokens, load.Concurrency = rapid.IntRange(1, 4000).Draw(t, "out"), rapid.IntRange(1, 400).Draw(t, "clients")
	load.SharedPrefixTokens = rapid.IntRange(0, load.InputTokens-1).Draw(t, "prefix")
	load.MaxTTFT = unit.Duration(rapid.SampledFrom([]time.Duration{0, time.Millisecond, 200 * time.Millisecond, time.Second, time.Minute}).Draw(t, "cap"))
	if rapid.Bool().Draw(t, "odd") {
		load.Model.Name, r.GPU.Name = strings.Repeat("model/", 40), strings.Repeat("a card ", 40)
		load.Model.UnknownKeys = slices.Repeat([]string{"a_new_key"}, 90)
		r.Measured.PrefillTokensPerSecond, r.Shape = 20_000, &profiles.Transfer{Op: profiles.Write, Bytes: 1e8, ExposedBytes: 1e8, Posts: 1, Ranks: 1}
	}
	made, err := plan.Make(r)
	if err != nil {
		t.Skip("the model does not take this engine or parallelism")
	}
	return DescribePlan(made)
}

func printPlan(doc *Plan, details bool) string {
	var out strings.Builder
	p := NewPrinter(&out)
	p.Details = details
	p.Plan(doc)
	return out.String()
}

func TestEveryPlanFitsOneScreenAndKeepsItsAnswer(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		doc := drawPlan(t)
		short := printPlan(doc, false)
		lines := strings.Split(strings.TrimSuffix(short, "\n"), "\n")
		require.LessOrEqual(t, len(lines), 30, short)
		for _, line := range lines {
			require.LessOrEqual(t, textWidth(line), 100, line)
		}
		require.Regexp(t, `\nNext: .*kvtune |\n +kvtune .*\n$`, short)

		wanted := []string{doc.KV.Line, doc.Verdict, "are estimates from"}
		if doc.Best.Fits {
			wanted = append(wanted, splitReason(&doc.Plan), string(doc.Router.Policy), doc.Router.Why)
		}
		for _, f := range doc.Findings {
			wanted = append(wanted, string(f.ID))
		}
		unwrapped := func(text string) string { return strings.Join(strings.Fields(text), " ") }
		long := printPlan(doc, true)
		for _, text := range wanted {
			require.Contains(t, unwrapped(short), unwrapped(text))
			require.Contains(t, unwrapped(long), unwrapped(text))
		}
		for _, note := range doc.Notes {
			require.Contains(t, unwrapped(long), unwrapped(note))
		}
		require.NotRegexp(t, `\baged\b|\bfresh\b|basis|modelled|nixl-host|%!|NaN|\bInf\b`, short+long)

		missed := slices.ContainsFunc(doc.Findings, func(f finding.Finding) bool { return f.ID == finding.TTFTOverCap })
		require.Equal(t, doc.Best.Fits && !doc.Best.MeetsTTFT || doc.KV.MissesCap(), missed)
		require.Equal(t, !doc.Best.MeetsTTFT || len(doc.Obstacles) > 0, finding.HasError(doc.Findings))
		_, err := json.Marshal(doc)
		require.NoError(t, err)
	})
}
