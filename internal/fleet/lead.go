package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

// The shares of the budget at which each part should have ended. The fan-in has the rest.
const (
	probesEnd      = 0.2
	tuneEnd        = 0.55
	pairsEnd       = 0.85
	secondLooksEnd = 0.9
)

// mostTunings bounds how often the search moves on to another pair, after one has failed.
const mostTunings = 3

// A leader is rank 0 at work.
type leader struct {
	Config
	observed
	members []*member
	start   time.Time
}

// observed is all that a run collected. The result is a pure function of it.
type observed struct {
	roles     Roles
	initiator unit.Role // of the transfer
	nodes     []result.Node
	probes    []probed // in the order taken
	tunedOn   result.Ranks
	tuned     *result.Result
	// rejected says what was wrong with each env that was given up, the search's own pick first.
	rejected  []finding.Evidence
	pairs     []result.Pair
	coverage  result.Coverage
	fanIn     *result.FanIn
	unchecked []finding.Unchecked
}

type probed struct {
	result.Ranks
	link *probe.Link // nil if the probe failed
}

func lead(ctx context.Context, config Config, own string) (*result.Result, error) {
	l := &leader{Config: config, members: gather(ctx, config, own), start: time.Now()}
	l.initiator = config.Job.Initiator()
	l.roles = assignRoles(config.Roles, lackGPU(l.members))
	err := l.measure()
	losses := inParallel(l.members, (*member).release)
	if ctx.Err() != nil {
		return nil, context.Cause(ctx)
	}
	var dead []string
	for rank, m := range l.members {
		n := result.Node{Rank: rank, Host: config.Roster.Hosts[rank], Name: m.Name, NIXL: m.NIXL, UCX: m.Version, GPU: m.GPU}
		for _, role := range unit.Roles() {
			if slices.Contains(*l.roles.Of(role), rank) {
				n.Role = role
			}
		}
		if losses[rank] != nil {
			n.Dead = losses[rank].Error()
			dead = append(dead, n.String()+" "+n.Dead)
		}
		l.nodes = append(l.nodes, n)
	}
	if err != nil {
		const mostListed = 8
		return nil, finding.WithHint(errors.New(strings.Join(append([]string{err.Error()}, dead[:min(len(dead), mostListed)]...), "\n")),
			"%s", cmp.Or(finding.Hint(err), "see the other ranks' logs; all need the same token, and a way to each other's --port and --ports"))
	}
	r := l.conclude()
	r.Replay.Overran = 0 // the search had only a part of the budget
	if took := time.Since(l.start); took > l.Search.Budget+time.Second {
		r.Replay.Overran = unit.Duration(took)
	}
	return r, nil
}

// lackGPU takes a node that never joined to be like the others, so that roles do not depend on who has died.
func lackGPU(members []*member) []bool {
	anyHas := slices.ContainsFunc(members, func(m *member) bool { return m.HasGPU })
	lacks := make([]bool, len(members))
	for rank, m := range members {
		lacks[rank] = anyHas && m.orders != nil && !m.HasGPU
	}
	return lacks
}

func inParallel[In, Out any](items []In, do func(In) Out) []Out {
	outs := make([]Out, len(items))
	var all sync.WaitGroup
	for i, item := range items {
		all.Go(func() { outs[i] = do(item) })
	}
	all.Wait()
	return outs
}

func (l *leader) measure() error {
	l.probeNodes()
	if err := l.tune(); err != nil || !l.tuned.Tuned() {
		return err
	}
	l.checkMultipath()
	l.checkPairs()
	l.measureFanIn()
	return nil
}

// left is the time until that share of the budget has passed.
func (l *leader) left(share float64) time.Duration {
	return time.Duration(share*float64(l.Search.Budget)) - time.Since(l.start)
}

func (l *leader) isAlive(pair result.Ranks) bool {
	return l.members[pair.Prefill].failure() == nil && l.members[pair.Decode].failure() == nil
}

// living is the roles without their dead nodes.
func (l *leader) living() Roles {
	var roles Roles
	for _, role := range unit.Roles() {
		*roles.Of(role) = slices.DeleteFunc(slices.Clone(*l.roles.Of(role)), func(rank int) bool { return l.members[rank].failure() != nil })
	}
	return roles
}

func (l *leader) livingPairs(r round) round {
	return slices.DeleteFunc(slices.Clone(r), func(pair result.Ranks) bool { return !l.isAlive(pair) })
}

func (l *leader) probe(pairs round) {
	probes := inParallel(pairs, func(pair result.Ranks) probed {
		r, _ := l.members[pair.Decode].ask(order{Probe: &pair.Prefill}, nil) // the pair's trial fails too, and says why
		return probed{pair, r.Link}
	})
	l.probes = append(l.probes, probes...)
}

func (o *observed) passable(p probed) bool { return p.link != nil && !p.link.Stops(o.initiator) }

func (o *observed) crossesNetwork(p probed) bool { return o.passable(p) && !p.link.Loopback }

// probeNodes probes one link of each node. That shows its devices, and which pair is fit to tune on:
// on a slow link no setting pays, and the pick would fail the fast ones.
func (l *leader) probeNodes() {
	rounds, covering := schedule(l.living())
	if len(rounds) < 2 {
		return // the search probes its own pair
	}
	for i, r := range rounds {
		covered := i > covering || (i == covering && slices.ContainsFunc(l.probes, l.crossesNetwork))
		if covered || (i >= fewestRounds && l.left(probesEnd) <= 0) {
			return
		}
		l.Progress("probing " + describeRound(r))
		l.probe(l.livingPairs(r))
	}
}

func describeRound(r round) string {
	if len(r) == 1 {
		return r[0].String()
	}
	return fmt.Sprintf("%d pairs at once", len(r))
}

// tuningPair is the living pair that has a network, then the most direct basis, and then the fastest link, other than those that failed.
func (l *leader) tuningPair(failed []result.Ranks) (result.Ranks, bool) {
	field := slices.Clone(l.probes)
	rounds, _ := schedule(l.living())
	for _, r := range rounds[:min(len(rounds), mostTunings)] {
		for _, pair := range r {
			field = append(field, probed{Ranks: pair})
		}
	}
	field = slices.DeleteFunc(field, func(p probed) bool { return !l.isAlive(p.Ranks) || slices.Contains(failed, p.Ranks) })
	if len(field) == 0 {
		return result.Ranks{}, false
	}
	merit := func(p probed) []float64 {
		prefill, decode := l.members[p.Prefill], l.members[p.Decode]
		if !l.passable(p) {
			return nil
		}
		return []float64{
			oneIf(!p.link.Loopback), oneIf(prefill.Unusable+decode.Unusable == ""), oneIf(prefill.NoGPU+decode.NoGPU == ""),
			oneIf(prefill.NIXL != "" && decode.NIXL != ""), float64(max(p.link.SingleFlow, p.link.MultiFlow)),
		}
	}
	return slices.MaxFunc(field, func(a, b probed) int { return slices.Compare(merit(a), merit(b)) }).Ranks, true
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

// tune searches on one pair. If that pair fails or dies, another takes over.
func (l *leader) tune() error {
	var failed []result.Ranks
	var failure error
	for len(failed) < mostTunings {
		pair, found := l.tuningPair(failed)
		if !found {
			break
		}
		options := l.Search
		options.Budget = max(l.left(tuneEnd), l.Search.Budget/5, time.Second)
		if len(l.roles.Prefill)*len(l.roles.Decode) == 1 {
			options.Budget = max(options.Budget, l.left(pairsEnd)) // there is only this pair to check
		}
		l.Progress("tuning on " + pair.String())
		r, err := l.members[pair.Decode].ask(order{Job: l.Job, Tune: &tuneOrder{pair.Prefill, options}},
			func(step string) { l.Progress(fmt.Sprintf("tuning on %s: %s", pair, step)) })
		if err == nil {
			l.tunedOn, l.tuned = pair, r.Tuned
			l.probes = append(l.probes, probed{Ranks: pair, link: r.Tuned.Link})
			if l.tuned.Tuned() {
				return nil
			}
		} else {
			failure = fmt.Errorf("tuning on %s failed: %w", pair, err)
			l.Progress(failure.Error())
		}
		failed = append(failed, pair)
	}
	if l.tuned != nil {
		return nil // no KV crosses the link, and the findings say why
	}
	return cmp.Or(failure, errors.New("no prefill node and decode node are both alive"))
}
