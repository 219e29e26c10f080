package report

import (
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// The figures in this file are made up.

func spreadAround(rate unit.Rate) unit.Estimate {
	return unit.EstimateOf([]unit.Rate{0.8 * rate, 0.9 * rate, rate, 1.1 * rate, 1.2 * rate})
}

func drawnCandidate(label string, segment unit.Bytes, fresh, aged unit.Rate, marks ...result.Mark) result.Candidate {
	env := ucxenv.Both(ucxenv.SegmentsOf(segment))
	if segment == 0 {
		env = ucxenv.Both(ucxenv.SegmentsOf(512 * unit.KiB).With(ucxenv.Set{"UCX_RNDV_SCHEME": "put_zcopy"}))
	}
	return result.Candidate{
		Label: label, Env: env, Segment: segment, Marks: marks, Fresh: spreadAround(fresh), Aged: spreadAround(aged),
		P50: unit.Duration(fresh.TimeFor(unit.GiB)), P99: unit.Duration(aged.TimeFor(unit.GiB)),
	}
}

func drawnPair() *result.Result {
	const ms = unit.Duration(time.Millisecond)
	return &result.Result{
		Header: result.HeaderOf("tune"), Version: "v1.2.3", Time: time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC),
		Verdict: "Segments of 512k move KV at 16.0 Gbit/s, 4 times the rate of UCX's defaults.",
		Link: &probe.Link{
			Prefill: probe.Host{Name: "gpu-1"}, Decode: probe.Host{Name: "gpu-2"}, PathMTU: 9000, SingleFlow: 18, MultiFlow: 24,
			Flows:        []probe.FlowSample{{Flows: 1, Rate: 18}, {Flows: 2, Rate: 23}, {Flows: 8, Rate: 24}},
			ReverseFlows: []probe.FlowSample{{Flows: 1, Rate: 17}, {Flows: 8, Rate: 22}},
		},
		Transfer: profiles.Transfer{Bytes: unit.GiB, ExposedBytes: unit.GiB, Descriptors: 28, AgedDescriptors: 17500, Inflight: 2},
		Setup:    result.Setup{Transport: "ucx", Memory: "cuda", Fallback: "no CUDA driver on decode"},
		Basis:    unit.UCXHost, Rate: 16, AgedRate: 8,
		Env:     ucxenv.Both(ucxenv.SegmentsOf(512 * unit.KiB)),
		Reasons: []result.Reason{{Names: []string{ucxenv.TXSegSize, ucxenv.RXSegSize}, Why: "fewer fragments"}},
		NIXL:    &result.NIXL{Rates: result.Rates{Rate: 20}, RateWithout: 16, Role: unit.Decode, Setting: `{"num_threads": 8}`, Needs: "any release"},
		Candidates: []result.Candidate{
			drawnCandidate("UCX defaults", 8*unit.KiB, 4, 3, result.Defaults),
			drawnCandidate("64k/64k", 64*unit.KiB, 10, 7),
			drawnCandidate("128k/128k", 128*unit.KiB, 13, 7.5),
			drawnCandidate("256k/256k", 256*unit.KiB, 15, 8),
			drawnCandidate("512k/512k", 512*unit.KiB, 16, 8, result.Pick),
			drawnCandidate("1m/1m", unit.MiB, 15.5, 8, result.Pasted),
			{Label: "2m/2m", Env: ucxenv.Both(ucxenv.SegmentsOf(2 * unit.MiB)), Segment: 2 * unit.MiB, Failure: "the trial process crashed: signal: killed"},
			drawnCandidate("512k/512k, RNDV_SCHEME=put_zcopy, 8 threads", 0, 20, 12.5),
		},
		Families: []result.Family{{Name: "segment size", Outcome: "512k pays"}},
		KV:       &result.KV{Default: 2860 * ms, Tuned: 1070 * ms, Cap: 2000 * ms, Line: "One request moves 1 GiB."},
		Notes:    []string{"Trials repeated a slice of the transfer."},
		Findings: []finding.Finding{{
			ID: "single-flow-ceiling", Severity: finding.Warning, Summary: "One flow gets less than many.", Fix: "Use more threads.",
			Evidence: []finding.Evidence{{Source: "probe", Text: "1 flow: 18 Gbit/s"}}, Commands: []string{"ethtool -l eth0"}, Gain: "a quarter",
			Symptoms: []finding.Finding{{ID: "link-too-slow", Summary: "KV waits for the link."}},
		}},
		Unchecked: []finding.Unchecked{{What: "RDMA", Why: "no sysfs", Command: "ibv_devinfo"}},
	}
}

// drawnFleet has a router, two prefill nodes of which the second is slow, and three decode nodes of which the last died.
func drawnFleet() *result.Result {
	r := drawnPair()
	r.Command = "fleet"
	for rank, role := range []unit.Role{"", unit.Prefill, unit.Prefill, unit.Decode, unit.Decode, unit.Decode} {
		r.Nodes = append(r.Nodes, result.Node{Rank: rank, Host: fmt.Sprint("10.77.0.", rank+1), Name: "node", Role: role})
	}
	r.Nodes[2].Slow, r.Nodes[5].Dead = true, "stopped answering"
	r.Nodes[4].Env, r.Nodes[4].Why = ucxenv.Set{ucxenv.NetDevices: "eth1"}, "its eth0 leads nowhere"
	pair := func(prefill, decode int, rate unit.Rate) result.Pair {
		return result.Pair{
			Ranks: result.Ranks{Prefill: prefill, Decode: decode}, Rate: rate, Fresh: spreadAround(rate),
			DefaultRate: min(rate, 4), Basis: r.Basis, Slow: rate < 8,
		}
	}
	r.TunedOn = &result.Ranks{Prefill: 1, Decode: 3}
	r.Pairs = []result.Pair{pair(1, 3, 16), pair(1, 4, 15), pair(2, 3, 2), pair(2, 4, 2.1)}
	r.FailedPairs = []result.Pair{{Ranks: result.Ranks{Prefill: 1, Decode: 5}, Failure: "the connection closed"}}
	r.FanIn = &result.FanIn{Decode: 3, Rate: 17, Basis: r.Basis, Senders: []result.Sender{{Prefill: 1, Rate: 15}, {Prefill: 2, Rate: 2}}}
	r.Coverage = result.Coverage{Pairs: 6, Tried: 5, Rounds: 3}
	return r
}
