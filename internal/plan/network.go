package plan

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// A Network is the link between any prefill node and any decode node.
type Network struct {
	Rate   unit.Rate  `json:"gbps"` // of KV, with a tuned env
	Basis  unit.Basis `json:"basis"`
	Source string     `json:"source"` // where Rate comes from, in words
	// FlowRate caps each of a transfer's connections. It is known only from a probe.
	FlowRate     unit.Rate  `json:"flow_gbps,omitzero"`
	DefaultRate  unit.Rate  `json:"default_gbps"` // of KV, with UCX's defaults
	DefaultBasis unit.Basis `json:"default_basis"`
	// DefaultAssumed says that DefaultRate was not measured on this link.
	DefaultAssumed bool `json:"default_assumed,omitzero"`
	Loopback       bool `json:"loopback,omitzero"` // no network was measured

	measured profiles.Transfer  // what was replayed, if anything
	threaded *result.NIXL       // the setting that tune found
	blocked  unit.PerRole[bool] // the ends whose connections to the other fail
	faults   []finding.Finding  // of the link, that can stop a transfer
}

// AssumedDefaultRate is about what public reports give for GPU memory with UCX's default segments: 2.3 to 4.5 Gbit/s,
// on links of any higher speed.
const AssumedDefaultRate unit.Rate = 3.5

// GivenNetwork is a link that a tuned env is assumed to fill.
func GivenNetwork(rate unit.Rate) Network {
	network := Network{Rate: rate, Basis: unit.Modelled, Source: "as given; a tuned env is assumed to fill it"}
	network.AssumeDefault(AssumedDefaultRate)
	return network
}

// AssumeDefault sets the rate of UCX's defaults, which cannot be above the link's.
func (n *Network) AssumeDefault(rate unit.Rate) {
	n.DefaultRate, n.DefaultBasis, n.DefaultAssumed = min(rate, n.Rate, cmp.Or(n.FlowRate, n.Rate)), unit.Modelled, true
}

// NetworkOf takes the rates from what probe, bench or tune saved. Of a fresh and an aged server, the slower counts.
func NetworkOf(r *result.Result) (Network, error) {
	network := Network{Basis: cmp.Or(r.Basis, unit.Modelled), Loopback: r.Loopback || r.Link != nil && r.Link.Loopback}
	network.threaded = r.NIXL
	if r.Link != nil {
		network.blocked = unit.PerRole[bool]{Prefill: r.Link.FromPrefill.Blocked != "", Decode: r.Link.FromDecode.Blocked != ""}
	}
	for _, f := range r.Findings {
		if f.ID == finding.PortsBlocked || f.ID == finding.MTUBlackHole {
			network.faults = append(network.faults, f)
		}
	}
	switch {
	case r.Tuned() && tunedRate(r) > 0:
		network.Rate, network.Source, network.measured = tunedRate(r), "from kvtune tune, with its env", r.Transfer
	case r.Rate > 0:
		network.Rate, network.measured = result.Slower(r.Rate, r.AgedRate), r.Transfer
		network.Source = fmt.Sprintf("from kvtune %s, with the env that it ran", r.Command)
	case r.Link != nil && max(r.Link.MultiFlow, r.Link.SingleFlow) > 0:
		network.Rate, network.FlowRate = max(r.Link.MultiFlow, r.Link.SingleFlow), max(r.Link.SingleFlow, 0)
		network.Basis, network.Source = unit.Modelled, "plain TCP, from kvtune probe; a tuned env is assumed to reach it"
	case len(network.faults) > 0:
		f := network.faults[0]
		return Network{}, finding.WithHint(fmt.Errorf("the result holds no rate, since no data got across (%s): %s", f.ID, f.Summary),
			"%s Then measure again, or give the link with --link-gbps", f.Fix)
	default:
		return Network{}, finding.WithHint(errors.New("the result holds no rate"), "measure again, or give the link with --link-gbps")
	}
	network.AssumeDefault(AssumedDefaultRate)
	if rate := measuredDefault(r); rate > 0 {
		network.DefaultRate, network.DefaultBasis, network.DefaultAssumed = rate, network.Basis, false
	}
	return network, nil
}

// tunedRate prefers the time that tune gave for one request, which leaves out a setting that the user may not have.
func tunedRate(r *result.Result) unit.Rate {
	if r.KV != nil && r.KV.Tuned > 0 {
		return unit.RateOf(r.Transfer.Bytes, r.KV.Tuned.Std())
	}
	return r.Candidate(result.Pick).Slowest()
}

// measuredDefault is the rate with UCX's defaults, or zero if the run did not try them.
func measuredDefault(r *result.Result) unit.Rate {
	defaults := r.Candidate(result.Defaults)
	switch {
	case r.KV != nil && r.KV.Default > 0:
		return unit.RateOf(r.Transfer.Bytes, r.KV.Default.Std())
	case defaults != nil:
		return defaults.Slowest()
	case !r.Tuned() && len(r.Env.Prefill)+len(r.Env.Decode) == 0: // a bench with no env
		return result.Slower(r.Rate, r.AgedRate)
	}
	return 0
}

// rateFor is the rate of a transfer, which has one connection for each pair of ranks on a fresh server.
func (n Network) rateFor(t profiles.Transfer) unit.Rate {
	if n.FlowRate > 0 {
		return min(n.Rate, n.FlowRate*unit.Rate(t.Ranks))
	}
	return n.Rate
}

// obstacles are the saved findings that would stop a transfer. A port that is blocked only
// from the end that does not start it is none, whatever the transfer was that the result is for.
func (n Network) obstacles(t profiles.Transfer) []finding.Finding {
	var obstacles []finding.Finding
	for _, f := range n.faults {
		stops := f.Severity == finding.Error
		if f.ID == finding.PortsBlocked && (n.blocked.Prefill || n.blocked.Decode) {
			initiator := t.Op.Initiator()
			if stops = *n.blocked.Of(initiator); stops && f.Severity != finding.Error {
				f.Severity = finding.Error
				f.Summary = fmt.Sprintf("Connections from %s to the data ports of %s fail, and with this engine %[1]s starts the transfer.", initiator, initiator.Other())
				f.Fix = "Run kvtune probe for the cause and its cure."
			}
		}
		if stops {
			obstacles = append(obstacles, f)
		}
	}
	return obstacles
}

// caveats are what a reader must know before trusting the rate for t.
func (n Network) caveats(t profiles.Transfer) []string {
	var caveats []string
	if n.Loopback {
		caveats = append(caveats, "The result was measured on loopback, so it says nothing about a network. "+
			"Tune between two nodes, or give --link-gbps.")
	}
	if m := n.measured; m.Bytes > 0 && (m.Op != t.Op || m.Bytes != t.Bytes || m.AgedDescriptors != t.AgedDescriptors) {
		caveats = append(caveats, fmt.Sprintf("The rate was measured for another transfer: a %s of %s in %d descriptors.",
			m.Op, m.Bytes, m.Descriptors))
	}
	const roundingError = 1.001
	if s := n.threaded; s != nil && result.Slower(s.Rate, s.AgedRate) > roundingError*n.Rate {
		rate, bound := result.Slower(s.Rate, s.AgedRate), map[bool]string{true: "at most "}[s.UpperBound]
		caveats = append(caveats, fmt.Sprintf("With tune's NIXL thread setting the link carried %s%s; plan for that with --link-gbps %s.",
			bound, rate, rate.Number()))
	}
	if n.rateFor(t) < n.Rate {
		caveats = append(caveats, fmt.Sprintf("One flow reached %s and many reached %s. A transfer uses one for each pair of ranks, "+
			"unless kvtune tune finds a NIXL thread setting that adds more.", n.FlowRate, n.Rate))
	}
	return caveats
}
