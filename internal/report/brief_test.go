package report

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// The figures in this file are made up.

// tunedForVLLM has a NIXL setting that the user's release may ignore.
func tunedForVLLM(maxTTFT time.Duration) *result.Result {
	candidate := func(fresh, aged unit.Rate, marks ...result.Mark) result.Candidate {
		around := func(rate unit.Rate) unit.Estimate { return unit.EstimateOf([]unit.Rate{0.6 * rate, rate, 1.5 * rate}) }
		return result.Candidate{Marks: marks, Fresh: around(fresh), Aged: around(aged)}
	}
	confirmed := func(name string, ratio float64) *result.Effect {
		return &result.Effect{Setting: name, Verdict: result.Confirmed, Ratio: ratio, Rounds: 4}
	}
	r := &result.Result{
		Header: result.HeaderOf("tune"), Link: &probe.Link{}, Workload: new(profiles.DefaultWorkload()), Basis: unit.NIXLGPU, Rate: 20, AgedRate: 8,
		Transfer: profiles.Transfer{Bytes: 1e9, ExposedBytes: 1e9, Inflight: 2, Threads: profiles.Threads{NumThreads: 4}},
		Setup:    result.Setup{Transport: "nixl", Decode: result.End{GPU: "L40S"}},
		Env:      ucxenv.Both(ucxenv.SegmentsOf(unit.MiB).With(ucxenv.Set{ucxenv.UseMutex: "y"})),
		Reasons: []result.Reason{
			{Names: []string{ucxenv.RXSegSize, ucxenv.TXSegSize}, Effect: confirmed("1m/1m", 3.2)},
			{Names: []string{ucxenv.UseMutex}, Effect: confirmed("USE_MT_MUTEX=y", 1.5)},
		},
		NIXL: &result.NIXL{Role: unit.Decode, Setting: `{"num_threads":0}`, Needs: "vLLM 0.11.1 or later", Effect: confirmed("0 threads", 1.4)},
		Candidates: []result.Candidate{
			candidate(3, 1, result.Defaults), candidate(12, 4, result.Pasted), candidate(20, 8, result.Pick, result.Assured), candidate(21, 16, result.Recommended),
		},
		Search: &result.Search{},
	}
	r.KV = new(plan.KV(r.Transfer, 1, 8, unit.Duration(maxTTFT)))
	return r
}

func withLargerBlocks(r *result.Result) {
	r.BlockSize = &result.BlockSize{Flag: "--block-size", Tokens: 64, Ratio: 2}
}

func briefOf(r *result.Result, columns int) string {
	Describe(r, Invocation{Saved: "kv.json", Configs: []string{"my deploy/"}})
	return inWindow(columns, func(p *Printer) { Tune(p, r) })
}

func unwrapped(text string) string { return strings.Join(strings.Fields(text), " ") }

func TestTheShortReportAnswersFirst(t *testing.T) {
	assert.Equal(t, `With these UCX settings one request's KV (953.67 MiB) crosses in 1 s, down from 8 s.
That leaves 500 ms of the 1.5 s TTFT cap for queueing and prefill. With the NIXL setting too it
takes 500 ms.

  UCX's defaults         8 s     ####################  (6.4 s to 10 s)     1.00 Gbit/s
  1m segments alone      2 s     #####                 (1.6 s to 2.5 s)    4.00 Gbit/s
  recommended            1 s     ###                   (800 ms to 1.25 s)  8.00 Gbit/s
  with the NIXL setting  500 ms  #                     (400 ms to 625 ms)  16.0 Gbit/s

Set on prefill and decode
  UCX_TCP_RX_SEG_SIZE=1m UCX_TCP_TX_SEG_SIZE=1m  3.2x: fewer, larger messages
  UCX_USE_MT_MUTEX=y                             1.5x: threads stop spinning on a lock
NIXL setting for decode, in kv_connector_extra_config (needs vLLM 0.11.1 or later)
  {"num_threads":0}                              1.4x: fewer threads compete for locks and cores

Beside running workers raise RX everywhere before TX, or they crash; kvtune inject does that.

Measured with your NIXL on the GPU L40S, for Llama-3.2-3B on vLLM with 10000 input tokens. Times are
for the slower of two cases, a server whose KV cache has become fragmented. A ratio is the rate with
a setting over that without it, averaged over both cases. --details has the rest.
Next: kvtune inject 'my deploy/' --from kv.json --write
`, briefOf(tunedForVLLM(1500*time.Millisecond), widest))
}

func TestAMissedCapIsAWarning(t *testing.T) {
	for maxTTFT, fix := range map[time.Duration]string{800 * time.Millisecond: "within the cap with the NIXL setting", 400 * time.Millisecond: "Send less KV"} {
		r := tunedForVLLM(maxTTFT)
		text := unwrapped(briefOf(r, widest))
		assert.Contains(t, text, "That misses the TTFT cap of ")
		assert.Contains(t, text, fmt.Sprintf("warning (ttft-over-cap): The TTFT cap needs %.1f Gbit/s", 8/maxTTFT.Seconds()))
		assert.Contains(t, text, fix)
		assert.False(t, finding.HasError(r.Findings))
	}
	blocks := tunedForVLLM(400 * time.Millisecond)
	withLargerBlocks(blocks)
	assert.Contains(t, unwrapped(briefOf(blocks, widest)), "Try --block-size 64 first.")

	fleet := tunedForVLLM(2 * time.Second)
	fleet.Nodes, fleet.Coverage.Pairs = make([]result.Node, 3), 2
	fleet.Pairs = []result.Pair{{Ranks: result.Ranks{Decode: 1}, Rate: 9, Basis: fleet.Basis}, {Ranks: result.Ranks{Decode: 2}, Rate: 10, AgedRate: 2, Basis: unit.Modelled}}
	text := unwrapped(briefOf(fleet, widest))
	for _, want := range []string{"2 of 2 pairs of nodes, and the slowest misses the cap", "slowest pair (0 to 2) 4 s", "The slowest pair, rank 0 to rank 2, misses the cap", "not all measured with the same"} {
		assert.Contains(t, text, want)
	}
	fleet.Pairs[1].AgedRate, fleet.Findings = 0, nil
	assert.NotContains(t, briefOf(fleet, widest), "slowest", "no pair is slower than the search's figure")
}

func TestTheHeadlineClaimsNoGainThatWasNotShown(t *testing.T) {
	for want, change := range map[string]func(r *result.Result){
		"crosses in 1 s, against 2 s now, though the runs did not confirm a gain.": func(r *result.Result) {
			r.Candidates[1].Marks, r.Search.AgainstBase = []result.Mark{result.Base}, result.TiesBase
		},
		"against 1 s now. That leaves 1 s of the 2 s TTFT cap for queueing and prefill. The gain is on a server that has just started: 400 ms, against 800 ms now.": func(r *result.Result) {
			r.Candidates[0].Fresh.Median, r.Candidates[0].Aged.Median = 10, 7.999
		},
		"crosses in an estimated 1 s":            func(r *result.Result) { r.Basis = unit.Modelled },
		"too it may take as little as 500 ms":    func(r *result.Result) { r.NIXL.UpperBound = true },
		"so no network was measured":             func(r *result.Result) { r.Loopback, r.Search.Replaced = true, true },
		"crosses in 1 s. That":                   func(r *result.Result) { r.Candidates[0] = result.Candidate{Marks: []result.Mark{result.Defaults}} },
		"leaves at most 1.9 s of the 2 s TTFT":   func(r *result.Result) { r.Transfer.ExposedBytes = 1e8 },
		"Nothing was tuned, since this link can": func(r *result.Result) { r.Candidates, r.KV = nil, nil },
	} {
		r := tunedForVLLM(2 * time.Second)
		change(r)
		assert.Contains(t, unwrapped(briefOf(r, widest)), want)
		assert.Contains(t, r.Verdict, want)
	}
}

func TestThePresentEnvIsKeptIfItIsBestAndRemovedIfItHarms(t *testing.T) {
	best := tunedForVLLM(0)
	best.NIXL, best.MemoryCost, best.Candidates = nil, unit.GiB, best.Candidates[:3]
	best.Candidates[2].Marks, best.Candidates[2].Env = []result.Mark{result.Pick, result.Assured, result.Base}, best.Env
	text := unwrapped(briefOf(best, widest))
	assert.Regexp(t, `^No UCX setting was shown to beat your present env\..* Keep on prefill and decode .* Next: there is nothing to change`, text)
	assert.NotRegexp(t, "crash|more host memory|inject", text)

	harmed := tunedForVLLM(0)
	harmed.NIXL, harmed.Reasons, harmed.Env, harmed.Search.AgainstBase = nil, nil, ucxenv.Both(nil), result.BeatsBase
	harmed.Candidates = []result.Candidate{harmed.Candidates[0], harmed.Candidates[2]}
	harmed.Candidates[0].Marks, harmed.Candidates[0].Env = []result.Mark{result.Base}, ucxenv.Both(ucxenv.Set{ucxenv.TXSegSize: "2k"})
	harmed.Candidates[1].Marks = append(harmed.Candidates[1].Marks, result.Defaults)
	assert.Regexp(t, `down from 8 s\..* Remove by hand UCX_TCP_TX_SEG_SIZE=2k .* Next: take those variables out`, unwrapped(briefOf(harmed, widest)))
}

func TestASettingThatIsAVariableIsListedOnceAndCanBePasted(t *testing.T) {
	r := tunedForVLLM(0)
	r.NIXL.Role, r.NIXL.InEnv, r.Env.Prefill["PARAMS"] = unit.Prefill, true, `{"n": "4"}`
	r.Env.Decode[ucxenv.NetDevices] = "eth1"
	r.Reasons = append(r.Reasons, result.Reason{Names: []string{"PARAMS"}, Effect: r.NIXL.Effect})
	text := briefOf(r, widest)
	assert.Equal(t, 1, strings.Count(text, "PARAMS"), text)
	assert.Contains(t, text, "Set on decode\n  UCX_NET_DEVICES=eth1\nNIXL setting for prefill (needs vLLM 0.11.1 or later)\n  PARAMS='{\"n\": \"4\"}' ")
}

func TestTheShortReportFitsAScreenAndNamesEverySettingAndFinding(t *testing.T) {
	random := rand.New(rand.NewPCG(18, 1))
	sometimes := func() bool { return random.IntN(3) == 0 }
	for range 300 {
		r := tunedForVLLM(time.Duration(random.IntN(2000)) * time.Millisecond)
		r.Loopback, r.Search.PastedBeatsEnv, r.MemoryCost = sometimes(), sometimes(), unit.Bytes(random.IntN(2))*unit.GiB
		if sometimes() {
			r.Multipath = &result.Multipath{Rates: result.Rates{Rate: 30}}
		}
		if sometimes() {
			withLargerBlocks(r)
		}
		for _, role := range []unit.Role{unit.Prefill, unit.Decode}[:random.IntN(3)] {
			r.Env.Of(role)[ucxenv.NetDevices] = "eth0"
			r.Reasons = append(r.Reasons, result.Reason{Names: []string{ucxenv.NetDevices}, Role: role, Need: &result.Need{Kind: result.AvoidDevices, Devices: []string{"docker0"}}})
		}
		for i := range random.IntN(7) {
			r.Findings = append(r.Findings, finding.Finding{
				ID: finding.ID(fmt.Sprint("fault-", i)), Severity: []finding.Severity{finding.Error, finding.Warning}[random.IntN(2)],
				Summary: strings.Repeat("So it is. ", 1+random.IntN(25)), Fix: strings.Repeat("Do this. ", random.IntN(30)),
			})
		}
		columns := screenColumns + random.IntN(40)
		text := briefOf(r, columns)
		require.LessOrEqual(t, strings.Count(text, "\n"), screenLines, text)
		assertFitsWindow(t, columns, text)
		assert.NotRegexp(t, `\b(aged|fresh|basis|pasted|PICK)\b|%!`, text)
		names := slices.Concat(r.Env.Prefill.Names(), r.Env.Decode.Names(), []string{r.NIXL.Setting})
		for _, f := range r.Findings {
			names = append(names, string(f.ID))
		}
		for _, name := range names {
			require.Contains(t, text, name)
		}
	}
}

func TestWhatASettingDidIsSaidWithItsRatio(t *testing.T) {
	for want, e := range map[string]result.Effect{
		"runs too few or too noisy to tell (1.20x)":         {Verdict: result.TooNoisy, Ratio: 1.2},
		"no gain shown (1.01x)":                             {Verdict: result.NoGainShown, Ratio: 1.01},
		"no gain (1.00x the rate of 1m/1m)":                 {Verdict: result.NoGain, Ratio: 1, Against: "1m/1m"},
		"slower (0.50x)":                                    {Verdict: result.Slowed, Ratio: 0.5},
		"faster (at most 2.0x), but 8 threads was taken":    {Verdict: result.Faster, Ratio: 2, UpperBound: true, Instead: "8 threads"},
		"left out (2.0x), since it delays a small transfer": {Verdict: result.Faster, Ratio: 2, Harm: result.DelaysSmall},
		"probably faster (1.3x with a fragmented KV cache)": {Verdict: result.ProbablyFaster, Ratio: 1.3, OnlyAged: true},
		"1.5x with the NIXL setting (not confirmed)":        {Verdict: result.Unconfirmed, Ratio: 1.5, BesideNIXL: true},
		"failed": {Verdict: result.Failed},
	} {
		assert.Equal(t, want, describeEffect(e))
	}
}
