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
	Origin Origin     `json:"-"`
	File   string     `json:"-"` // the saved result, if Load read it
	// Server is the state of the server on which Rate was measured, which is the slower of the two.
	Server ServerState `json:"-"`
	// FlowRate caps each of a transfer's connections. It is known only from a probe.
	FlowRate     unit.Rate  `json:"flow_gbps,omitzero"`
	DefaultRate  unit.Rate  `json:"default_gbps"` // of KV, with UCX's defaults
	DefaultBasis unit.Basis `json:"default_basis"`
	// DefaultAssumed says that DefaultRate was not measured on this link.
	DefaultAssumed bool         `json:"default_assumed,omitzero"`
	Threaded       *result.NIXL `json:"-"` // the setting that tune found
	// DeployedRate is that of the env that the workers had when tune ran. It is zero if they had none.
	DeployedRate unit.Rate `json:"deployed_gbps,omitzero"`
	Loopback     bool      `json:"loopback,omitzero"` // no network was measured

	measured profiles.Transfer  // what was replayed, if anything
	blocked  unit.PerRole[bool] // the ends whose connections to the other fail
	faults   []finding.Finding  // of the link, that can stop a transfer
}

// An Origin is where a network's rate comes from.
type Origin int

// The origins. A tuned env is assumed to reach a rate that was Given or Probed.
const (
	Given   Origin = iota
	Probed         // plain TCP
	Benched        // whatever env the user gave
	Tuned
)

// A ServerState is how fragmented a server's KV cache is.
type ServerState int

// The states.
const (
	AnyServer ServerState = iota // it is not known, or changes nothing
	JustStarted
	Fragmented
)

func slowerServer(rates result.Rates) ServerState {
	switch {
	case rates.AgedRate == 0 || rates.AgedRate == rates.Rate:
		return AnyServer
	case rates.AgedRate < rates.Rate:
		return Fragmented
	}
	return JustStarted
}

// AssumedDefaultRate is about what public reports give for GPU memory with UCX's default segments: 2.3 to 4.5 Gbit/s,
// on links of any higher speed.
const AssumedDefaultRate unit.Rate = 3.5

// GivenNetwork is a link that a tuned env is assumed to fill.
func GivenNetwork(rate unit.Rate) Network {
	network := Network{Rate: rate, Basis: unit.Modelled, Origin: Given}
	network.AssumeDefault(AssumedDefaultRate)
	return network
}

// AssumeDefault sets the rate of UCX's defaults, which cannot be above the link's.
func (n *Network) AssumeDefault(rate unit.Rate) {
	n.DefaultRate, n.DefaultBasis, n.DefaultAssumed = min(rate, n.Rate, cmp.Or(n.FlowRate, n.Rate)), unit.Modelled, true
}

// NetworkOf takes the rates from what probe, bench or tune saved. Of the two states of a server, the slower counts.
func NetworkOf(r *result.Result) (Network, error) {
	network := Network{Basis: cmp.Or(r.Basis, unit.Modelled), Loopback: r.Loopback || r.Link != nil && r.Link.Loopback}
	network.Threaded = r.NIXL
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
		network.Rate, network.Origin, network.measured = tunedRate(r), Tuned, r.Transfer
		// A saved KV time that is from other runs than the candidate's rates does not show on which server it was taken.
		if c := r.Assured(); network.Rate <= roundingError*c.Slowest() && c.Slowest() <= roundingError*network.Rate {
			network.Server = slowerServer(result.Rates{Rate: c.Fresh.Median, AgedRate: c.Aged.Median})
		}
		if base := r.Candidate(result.Base); base != nil {
			network.DeployedRate = base.Slowest()
		}
	case r.Rate > 0:
		network.Rate, network.measured = result.Slower(r.Rate, r.AgedRate), r.Transfer
		network.Origin, network.Server = Benched, slowerServer(result.Rates{Rate: r.Rate, AgedRate: r.AgedRate})
	case r.Link != nil && max(r.Link.MultiFlow, r.Link.SingleFlow) > 0:
		network.Rate, network.FlowRate = max(r.Link.MultiFlow, r.Link.SingleFlow), max(r.Link.SingleFlow, 0)
		network.Basis, network.Origin = unit.Modelled, Probed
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

// roundingError is the factor within which a rate and one that was worked out from a saved time are the same.
const roundingError = 1.001

// tunedRate prefers the time that tune gave for one request, which leaves out a setting that the user may not have.
func tunedRate(r *result.Result) unit.Rate {
	if r.KV != nil && r.KV.Tuned > 0 {
		return unit.RateOf(r.Transfer.Bytes, r.KV.Tuned.Std())
	}
	return r.Assured().Slowest()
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

// rateFor is the rate of a transfer, which has one connection for each pair of ranks.
func (n Network) rateFor(t profiles.Transfer) unit.Rate {
	if n.FlowRate > 0 {
		return min(n.Rate, n.FlowRate*unit.Rate(t.Ranks))
	}
	return n.Rate
}

// An Obstacle is a saved finding that would stop the transfer.
type Obstacle struct {
	finding.Finding
	// BlockedInitiator is set where the finding was harmless for the saved transfer, which the other end started.
	// It is the end that starts this transfer, and whose connections fail.
	BlockedInitiator unit.Role
}

// obstacles judges blocked ports anew for t, since they matter only to the end that starts a transfer.
func (n Network) obstacles(t profiles.Transfer) []Obstacle {
	var obstacles []Obstacle
	initiator := t.Op.Initiator()
	for _, f := range n.faults {
		knownDirection := f.ID == finding.PortsBlocked && (n.blocked.Prefill || n.blocked.Decode)
		switch {
		case knownDirection && !*n.blocked.Of(initiator):
		case f.Severity == finding.Error:
			obstacles = append(obstacles, Obstacle{Finding: f})
		case knownDirection:
			obstacles = append(obstacles, Obstacle{f, initiator})
		}
	}
	return obstacles
}

// ThreadedRate is what the link carried with a NIXL setting that Rate leaves out, or zero.
func (n Network) ThreadedRate() unit.Rate {
	if s := n.Threaded; s != nil && result.Slower(s.Rate, s.AgedRate) > roundingError*n.Rate {
		return result.Slower(s.Rate, s.AgedRate)
	}
	return 0
}

// caveats are those of the rate for t.
func (n Network) caveats(t profiles.Transfer) Caveats {
	c := Caveats{FlowLimited: n.rateFor(t) < n.Rate}
	if m := n.measured; m.Bytes > 0 && (m.Op != t.Op || m.Bytes != t.Bytes || m.AgedDescriptors != t.AgedDescriptors) {
		c.MeasuredTransfer = &m
	}
	return c
}
