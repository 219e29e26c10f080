package fleet

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// retreat replaces the pick by a plainer candidate: the search's best with segment sizes alone, if the pick is
// more than that, and else UCX's defaults. It reports whether there was one.
func retreat(r *result.Result) bool {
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
		c.Marks = slices.DeleteFunc(c.Marks, func(m result.Mark) bool { return m == result.Pick || m == result.Recommended })
	}
	next.Marks = append(next.Marks, result.Pick)

	env := ucxenv.Both(nil).With(next.Env)
	if ports := r.Env.Prefill[ucxenv.PortRange]; ports != "" {
		env = env.With(ucxenv.Both(ucxenv.Set{ucxenv.PortRange: ports}))
	}
	r.Reasons = slices.DeleteFunc(r.Reasons, func(reason result.Reason) bool { return !slices.Contains(reason.Names, ucxenv.PortRange) })
	if next != defaults {
		r.Reasons = slices.Insert(r.Reasons, 0, result.Reason{
			Names: next.Env.Prefill.Names(), Why: fmt.Sprintf("%s, against %s without", next.Fresh.Median, defaults.Fresh.Median),
		})
	}
	// What the search worked out for its own pick does not hold for this one.
	r.Env, r.Rate, r.AgedRate, r.NIXL, r.KV, r.MemoryCost = env, next.Fresh.Median, next.Aged.Median, nil, nil, 0
	r.Findings = slices.DeleteFunc(r.Findings, func(f finding.Finding) bool { return f.ID == finding.TuneInconclusive })
	r.Inconclusive = false
	r.Recommended, r.BlockSize, r.Families = &result.Rates{Rate: r.Rate, AgedRate: r.AgedRate}, nil, nil
	r.Verdict = fmt.Sprintf("The search's pick harms another pair, so the env is %s, which gives %s (%s).", next.Label, r.Rate, r.Basis)
	if r.Loopback {
		r.Verdict += " Both ends ran on one host, so no network was measured."
	}
	return true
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
				n.Env, n.Why = o.devicesNeeded(p, role, pick)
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
		r.Reasons = append(r.Reasons, result.Reason{Names: nodes[0].Env.Names(), Role: role, Why: nodes[0].Why})
		for _, n := range nodes {
			n.Env, n.Why = nil, ""
		}
	}
}

func (o *observed) allOnOneHost() bool {
	return !slices.ContainsFunc(o.probes, func(p probed) bool { return p.link == nil || !p.link.Loopback })
}

// devicesNeeded is nil for a node on which UCX can be left to choose.
func (o *observed) devicesNeeded(p *probed, role unit.Role, pick ucxenv.Pair) (ucxenv.Set, string) {
	needs, _ := tune.Transplant(p.link, o.initiator, pick)
	if len(needs.Env.Of(role)) == 0 {
		return nil, ""
	}
	for _, reason := range needs.Reasons {
		if reason.Role == role {
			return needs.Env.Of(role), reason.Why
		}
	}
	return needs.Env.Of(role), "keeps UCX on the fastest path, which the search found to pay"
}
