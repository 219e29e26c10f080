package fleet

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// fallBack replaces the pick by a plainer candidate. That is the fastest one that sets only the segment sizes,
// or UCX's defaults if the pick itself sets no more than those. It reports whether there was a plainer one.
func fallBack(r *result.Result) bool {
	pick, next := r.Candidate(result.Pick), r.Candidate(result.Defaults)
	if next == nil || next == pick {
		return false
	}
	onlySegments := func(c *result.Candidate) bool {
		rest := c.Env.Without(ucxenv.TXSegSize, ucxenv.RXSegSize)
		return len(rest.Prefill)+len(rest.Decode) == 0 && c.Threads == r.Transfer.Threads
	}
	const clearly = 1.2 // these were not confirmed as a pick is
	defaults := next
	for i := range r.Candidates {
		if c := &r.Candidates[i]; !onlySegments(pick) && onlySegments(c) && c.Slowest() > max(clearly*defaults.Slowest(), next.Slowest()) {
			next = c
		}
	}
	for i := range r.Candidates {
		c := &r.Candidates[i]
		c.Marks = slices.DeleteFunc(c.Marks, func(m result.Mark) bool { return m == result.Pick || m == result.Recommended || m == result.Assured })
	}
	next.Marks = append(next.Marks, result.Pick, result.Assured)

	env := ucxenv.Both(nil).With(next.Env)
	if ports := r.Env.Prefill[ucxenv.PortRange]; ports != "" {
		env = env.With(ucxenv.Both(ucxenv.Set{ucxenv.PortRange: ports}))
	}
	r.Reasons = slices.DeleteFunc(r.Reasons, func(reason result.Reason) bool { return !slices.Contains(reason.Names, ucxenv.PortRange) })
	if next != defaults {
		r.Reasons = slices.Insert(r.Reasons, 0, result.Reason{
			Names:  next.Env.Prefill.Names(),
			Effect: &result.Effect{Setting: next.Label, Verdict: result.Unconfirmed, Ratio: meanRatio(next, defaults), Rounds: len(next.Fresh.Samples)},
		})
	}
	// What the search worked out for its own pick does not hold for this one.
	r.Env, r.Rate, r.AgedRate, r.NIXL, r.MemoryCost = env, next.Fresh.Median, next.Aged.Median, nil, 0
	r.Recommended, r.BlockSize, r.Families = &result.Rates{Rate: r.Rate, AgedRate: r.AgedRate}, nil, nil
	r.Search, r.Inconclusive = &result.Search{Replaced: true}, false
	r.KV = new(plan.KV(r.Transfer, defaults.Slowest(), next.Slowest(), r.KV.Cap))
	return true
}

// meanRatio is the rate of a over that of b, as the geometric mean for a fresh and an aged server.
func meanRatio(a, b *result.Candidate) float64 {
	ratio := float64(a.Fresh.Median / b.Fresh.Median)
	if a.Aged.Known() && b.Aged.Known() {
		return math.Sqrt(ratio * float64(a.Aged.Median/b.Aged.Median))
	}
	return ratio
}

// placeDevices keeps UCX_NET_DEVICES in a role's env only where every node of the role needs the same value.
// A name that one node lacks would stop UCX there, so any other value goes to its node alone.
func (o *observed) placeDevices(r *result.Result) {
	pick := o.pick().Env
	isOfDevices := func(reason result.Reason) bool { return slices.Contains(reason.Names, ucxenv.NetDevices) }
	r.Env, r.Reasons = r.Env.Without(ucxenv.NetDevices, ucxenv.BridgeEnable), slices.DeleteFunc(r.Reasons, isOfDevices)
	for _, role := range unit.Roles() {
		var nodes []*result.Node
		var unprobed []string
		for _, rank := range *o.roles.Of(role) {
			n := &r.Nodes[rank]
			if p := o.passableProbe(role, rank); p != nil {
				n.Env, n.Need = o.devicesNeeded(p, role, pick)
			} else if n.Dead == "" && !o.allOnOneHost() {
				unprobed = append(unprobed, fmt.Sprint(rank))
			}
			if n.Dead == "" {
				nodes = append(nodes, n)
			}
		}
		if len(unprobed) > 0 {
			r.Unchecked = append(r.Unchecked, finding.Unchecked{
				What: fmt.Sprintf("the network devices of %s rank %s", role, strings.Join(unprobed, ", ")),
				Why:  "no probe got through, or the budget had no room for one",
			})
		}
		differs := func(n *result.Node) bool {
			return n.Env == nil || !maps.Equal(n.Env, nodes[0].Env)
		}
		if len(nodes) == 0 || slices.ContainsFunc(nodes, differs) {
			continue
		}
		maps.Copy(r.Env.Of(role), nodes[0].Env)
		r.Reasons = append(r.Reasons, result.Reason{Names: nodes[0].Env.Names(), Role: role, Need: nodes[0].Need})
		for _, n := range nodes {
			n.Env, n.Need = nil, nil
		}
	}
}

func (o *observed) allOnOneHost() bool {
	return !slices.ContainsFunc(o.probes, func(p probed) bool { return p.link == nil || !p.link.Loopback })
}

// devicesNeeded is nil for a node on which UCX can be left to choose.
func (o *observed) devicesNeeded(p *probed, role unit.Role, pick ucxenv.Pair) (ucxenv.Set, *result.Need) {
	needs, _ := tune.AdaptToLink(p.link, o.initiator, pick)
	if len(needs.Env.Of(role)) == 0 {
		return nil, nil
	}
	for _, reason := range needs.Reasons {
		if reason.Role == role {
			return needs.Env.Of(role), reason.Need
		}
	}
	return needs.Env.Of(role), &result.Need{Kind: result.FastestDevice}
}
