package fleet

import (
	"cmp"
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

const (
	// A pair is slow below this share of the usual rate, which is the third quartile: one slow node of four
	// takes half of the pairs with it.
	slowShare, usualQuantile = 2.0 / 3, 0.75
	// mostEvidence keeps a finding readable in a large fleet. The pairs and nodes themselves are all in the result.
	mostEvidence = 8
)

// conclude turns the search's result into the fleet's.
func (o *observed) conclude() *result.Result {
	r := o.tuned
	r.Fleet = result.Fleet{Nodes: o.nodes, TunedOn: &o.tunedOn, FanIn: o.fanIn, Coverage: o.coverage}
	r.Coverage.Pairs = len(o.roles.Prefill) * len(o.roles.Decode)
	slices.SortFunc(o.pairs, func(a, b result.Pair) int { return cmp.Or(a.Prefill-b.Prefill, a.Decode-b.Decode) })
	for _, p := range o.pairs {
		if p.Failure == "" {
			r.Pairs = append(r.Pairs, p)
		} else {
			r.FailedPairs = append(r.FailedPairs, p)
		}
	}
	if r.Tuned() {
		o.placeDevices(r)
	}
	if r.Multipath != nil {
		shareDevices(r)
	}
	usual := markSlow(&r.Fleet)
	r.Findings = slices.Concat([]finding.Finding{}, deadNodes(r.Nodes), failedPairs(&r.Fleet), slowNodes(&r.Fleet, usual),
		slowLinks(&r.Fleet, usual), o.rejectedPick(), differingNodes(r.Nodes), o.linkFindings(r))
	finding.Sort(r.Findings)
	r.Unchecked = slices.Concat(r.Unchecked, o.unchecked)
	if left := o.untried(); r.Coverage.Sampled && left > 0 {
		r.Unchecked = append(r.Unchecked, finding.Unchecked{
			What: fmt.Sprintf("%d of the %d pairs", left, r.Coverage.Pairs), Why: "a longer --budget measures them",
		})
	}
	return r
}

// untried counts the pairs of living nodes that no round reached.
func (o *observed) untried() (count int) {
	tried := map[result.Ranks]bool{}
	for _, p := range o.pairs {
		tried[p.Ranks] = true
	}
	for _, prefill := range o.roles.Prefill {
		for _, decode := range o.roles.Decode {
			if !tried[result.Ranks{Prefill: prefill, Decode: decode}] && o.nodes[prefill].Dead+o.nodes[decode].Dead == "" {
				count++
			}
		}
	}
	return count
}

func usualRates(pairs []result.Pair) map[unit.Basis]unit.Rate {
	rates, usual := map[unit.Basis][]unit.Rate{}, map[unit.Basis]unit.Rate{}
	for _, p := range pairs {
		if p.Failure == "" {
			rates[p.Basis] = append(rates[p.Basis], p.Rate)
		}
	}
	for basis, all := range rates {
		usual[basis] = unit.Quantile(all, usualQuantile)
	}
	return usual
}

func isSlow(p result.Pair, usual map[unit.Basis]unit.Rate) bool {
	return max(p.Rate, p.Fresh.High) < slowShare*usual[p.Basis]
}

// markSlow marks the pairs that are well below the others of their basis, and the nodes that are to blame:
// those whose pairs are all slow, although a partner does well with another node.
func markSlow(f *result.Fleet) (usual map[unit.Basis]unit.Rate) {
	usual = usualRates(f.Pairs)
	doesWell := map[int]bool{}
	for i := range f.Pairs {
		p := &f.Pairs[i]
		if p.Slow = isSlow(*p, usual); !p.Slow {
			doesWell[p.Prefill], doesWell[p.Decode] = true, true
		}
	}
	for _, p := range f.Pairs {
		for _, role := range unit.Roles() {
			if !doesWell[p.Of(role)] && doesWell[p.Of(role.Other())] {
				f.Nodes[p.Of(role)].Slow = true
			}
		}
	}
	return usual
}

// found is f with its evidence, or nothing without any.
func found(f finding.Finding, evidence []finding.Evidence) []finding.Finding {
	if len(evidence) == 0 {
		return nil
	}
	if more := len(evidence) - mostEvidence; more > 0 {
		evidence = append(evidence[:mostEvidence:mostEvidence], finding.Evidence{Text: fmt.Sprintf("and %d more", more)})
	}
	f.Evidence = evidence
	return []finding.Finding{f}
}

func deadNodes(nodes []result.Node) []finding.Finding {
	var evidence []finding.Evidence
	var dead []result.Node
	severity := finding.Warning // a router takes no part in any transfer
	for _, n := range nodes {
		if n.Dead != "" {
			dead, evidence = append(dead, n), append(evidence, finding.Evidence{Source: n.String(), Text: n.Dead})
			if n.Role != "" {
				severity = finding.Error
			}
		}
	}
	summary := describeNodes(dead) + " is dead or out of reach."
	if len(dead) > 1 {
		summary = describeNodes(dead) + " are dead or out of reach."
	}
	return found(finding.Finding{
		ID: finding.NodeDead, Severity: severity, Summary: summary,
		Fix: "See the node's own log. One that only starts late needs a longer --wait.",
	}, evidence)
}

// failedPairs leaves out the pairs that a dead node explains.
func failedPairs(f *result.Fleet) []finding.Finding {
	var evidence []finding.Evidence
	for _, p := range f.FailedPairs {
		if f.Nodes[p.Prefill].Dead+f.Nodes[p.Decode].Dead == "" {
			evidence = append(evidence, finding.Evidence{Source: p.String(), Text: p.Failure})
		}
	}
	return found(finding.Finding{
		ID: finding.PairFailed, Severity: finding.Error, Summary: "No KV moved between some nodes that are both alive.",
		Fix: "Mend what is found on their links, or keep these nodes out of one deployment.",
	}, evidence)
}

func slowness(p result.Pair, usual map[unit.Basis]unit.Rate) finding.Evidence {
	return finding.Evidence{Source: p.String(), Text: fmt.Sprintf("%s, where %s is usual", p.Rate, usual[p.Basis])}
}

const probeAdvice = "kvtune probe between two such nodes shows whether the link, loss or the CPU is the limit."

func slowNodes(f *result.Fleet, usual map[unit.Basis]unit.Rate) []finding.Finding {
	var findings []finding.Finding
	for _, n := range f.Nodes {
		var evidence []finding.Evidence
		for i := 0; n.Slow && i < len(f.Pairs); i++ {
			if f.Pairs[i].Of(n.Role) == n.Rank {
				evidence = append(evidence, slowness(f.Pairs[i], usual))
			}
		}
		summary := describeNodes([]result.Node{n}) + " is slow with every node that it was measured with."
		if len(evidence) == 1 {
			summary = describeNodes([]result.Node{n}) + " is slow, or its link is: it was measured with one node only."
		}
		findings = append(findings, found(finding.Finding{
			ID: finding.SlowNode, Severity: finding.Warning, Summary: summary, Fix: "Replace the node, or mend its network. " + probeAdvice,
		}, evidence)...)
	}
	return findings
}

// slowLinks are the slow pairs that no slow node explains.
func slowLinks(f *result.Fleet, usual map[unit.Basis]unit.Rate) []finding.Finding {
	var evidence []finding.Evidence
	for _, p := range f.Pairs {
		if p.Slow && !f.Nodes[p.Prefill].Slow && !f.Nodes[p.Decode].Slow {
			evidence = append(evidence, slowness(p, usual))
		}
	}
	return found(finding.Finding{
		ID: finding.SlowLink, Severity: finding.Warning, Summary: "Some pairs are slow, and no one node explains it.",
		Fix: "Look at the path between them, such as an uplink between racks or zones. " + probeAdvice,
	}, evidence)
}

func (o *observed) rejectedPick() []finding.Finding {
	return found(finding.Finding{
		ID: finding.PickNotGeneral, Severity: finding.Warning,
		Summary: "The env that was best on " + o.tunedOn.String() + " slows or breaks another pair, so a plainer one is recommended.",
		Fix:     "Make the nodes alike, or tune each kind of node apart with --prefill and --decode.",
	}, o.rejected)
}

func differingNodes(nodes []result.Node) []finding.Finding {
	kinds := map[string][]result.Node{}
	for _, n := range nodes {
		if n.Role != "" && n.Dead == "" {
			kind := "UCX " + n.UCX + " with GPU memory"
			if n.UCX == "" {
				kind = "no working UCX"
			} else if n.GPU == "" {
				kind = "UCX " + n.UCX + " with host memory"
			}
			if n.NIXL != "" {
				kind = "NIXL on " + kind
			}
			kinds[kind] = append(kinds[kind], n)
		}
	}
	if len(kinds) < 2 {
		return nil
	}
	var evidence []finding.Evidence
	for _, kind := range slices.Sorted(maps.Keys(kinds)) {
		evidence = append(evidence, finding.Evidence{Source: describeNodes(kinds[kind]), Text: kind})
	}
	return found(finding.Finding{
		ID: finding.NodesDiffer, Severity: finding.Warning, Summary: "The nodes do not all run the same NIXL and UCX in the same memory.",
		Fix: "Run the workers' own image on every node, with its GPUs. Rates can be compared only where they were measured with the same software and memory.",
	}, evidence)
}

// linkFindings gives each kind of fault once, in the words of its gravest case, and names the other links that have it.
func (o *observed) linkFindings(r *result.Result) []finding.Finding {
	type onPair struct {
		finding.Finding
		pair result.Ranks
	}
	var all []onPair
	for _, f := range o.tuned.Findings {
		all = append(all, onPair{f, o.tunedOn})
	}
	seen := map[result.Ranks]bool{o.tunedOn: true}
	for _, p := range slices.Backward(o.probes) {
		// A link that failed as a node died has no fault of its own.
		if p.link == nil || seen[p.Ranks] || r.Nodes[p.Prefill].Dead+r.Nodes[p.Decode].Dead != "" {
			continue
		}
		seen[p.Ranks] = true
		needs, _ := tune.AdaptToLink(p.link, o.initiator, ucxenv.Pair{})
		for _, f := range needs.Findings {
			all = append(all, onPair{f, p.Ranks})
		}
	}
	slices.SortStableFunc(all, func(a, b onPair) int { return a.Severity.Rank() - b.Severity.Rank() })
	var findings []finding.Finding
	others := map[finding.ID][]string{}
	for _, f := range all {
		if slices.ContainsFunc(findings, func(earlier finding.Finding) bool { return earlier.ID == f.ID }) {
			others[f.ID] = append(others[f.ID], f.pair.String())
			continue
		}
		f.Summary = fmt.Sprintf("With rank %d as prefill and rank %d as decode: %s", f.pair.Prefill, f.pair.Decode, f.Summary)
		findings = append(findings, f.Finding)
	}
	for i, f := range findings {
		if pairs := others[f.ID]; pairs != nil {
			findings[i].Evidence = append(slices.Clip(f.Evidence), finding.Evidence{Source: "also found from", Text: finding.UpTo(mostEvidence, pairs)})
		}
	}
	return findings
}

// describeNodes starts a sentence.
func describeNodes(nodes []result.Node) string {
	names := make([]string, len(nodes))
	for i, n := range nodes {
		names[i] = n.String()
	}
	return strings.Replace(finding.UpTo(mostEvidence, names), "rank", "Rank", 1)
}
