package fleet

import (
	"fmt"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

const (
	// fewestRounds are run whatever the budget, so that a small fleet is never sampled.
	fewestRounds = 4
	// mostSecondLooks bounds the rounds for pairs that seem slow.
	mostSecondLooks = 3
	// Below shortestStep a rate is mostly the link's burst, and above longestStep it gets no surer.
	shortestStep, longestStep = 100 * time.Millisecond, time.Second
	// stepsInRound is what a round costs: four trials of two shapes, with their warm-ups and process starts.
	stepsInRound = 24
)

// checkPairs measures the pick on every pair. If it harms one, a plainer env takes its place and all is measured again.
func (l *leader) checkPairs() {
	if l.tuned.Setup.Transport == string(trial.Builtin) {
		l.Job.Transport = trial.Builtin
	}
	for _, failed := range l.tuned.Setup.Failed {
		l.Job.Failed = append(l.Job.Failed, trial.Transport(failed))
	}
	for {
		harm := l.measureRounds()
		if len(harm) == 0 || !fallBack(l.tuned) {
			break
		}
		l.rejected = append(l.rejected, harm...)
	}
	for look := range mostSecondLooks {
		if r := l.livingPairs(seemingSlow(l.pairs)); len(r) > 0 && (look == 0 || l.left(secondLooksEnd) > 0) {
			l.lookAgain(r)
		}
	}
}

// seemingSlow is a round of pairs that seem slow on one sample, which a busy moment could explain.
func seemingSlow(pairs []result.Pair) round {
	var r round
	usual, taken := usualRates(pairs), map[int]bool{}
	for _, p := range pairs {
		if len(p.Fresh.Samples) == 1 && isSlow(p, usual) && !taken[p.Prefill] && !taken[p.Decode] {
			r, taken[p.Prefill], taken[p.Decode] = append(r, p.Ranks), true, true
		}
	}
	return r
}

// lookAgain adds a sample to each pair.
func (l *leader) lookAgain(r round) {
	l.Progress("a second look at " + describeRound(r))
	for i, again := range inParallel(r, func(pair result.Ranks) checked { return l.checkPair(pair, 0) }) {
		p := &l.pairs[slices.IndexFunc(l.pairs, func(p result.Pair) bool { return p.Ranks == r[i] })]
		p.Fresh = unit.EstimateOf(slices.Concat(p.Fresh.Samples, again.Pair.Fresh.Samples))
		if p.Rate = p.Fresh.Median; l.pick().Has(result.Defaults) {
			p.DefaultRate = p.Rate
		}
	}
}

// measureRounds stops at the first round in which the pick does harm, and says what that was.
func (l *leader) measureRounds() (harm []finding.Evidence) {
	rounds, _ := schedule(l.living())
	// An env that replaces a harmful one must get as far as the pair that was harmed.
	fewest := max(fewestRounds, l.coverage.Rounds)
	l.pairs, l.coverage = nil, result.Coverage{}
	var last time.Duration
	for i, r := range rounds {
		if r = l.livingPairs(r); len(r) == 0 {
			continue
		}
		if i >= fewest && l.left(pairsEnd) < last {
			l.coverage.Sampled = true
			break
		}
		l.Progress(fmt.Sprintf("round %d of %d: %s", i+1, len(rounds), describeRound(r)))
		start := time.Now()
		for _, c := range l.measureRound(r, max(0, l.left(pairsEnd))/time.Duration(len(rounds)-i)) {
			if l.pairs = append(l.pairs, c.Pair); c.Harm != "" {
				harm = append(harm, finding.Evidence{Source: c.Pair.String(), Text: l.pick().Label + " " + c.Harm})
			}
		}
		last, l.coverage.Rounds, l.coverage.Tried = time.Since(start), l.coverage.Rounds+1, len(l.pairs)
		if len(harm) > 0 {
			break
		}
	}
	return harm
}

func (l *leader) measureRound(r round, allowed time.Duration) []checked {
	// A trial over a blocked link hangs until its deadline, and a probe names the cause sooner.
	l.probe(slices.DeleteFunc(slices.Clone(r), func(pair result.Ranks) bool {
		return l.probeOf(pair) != nil || (!l.isSuspect(unit.Prefill, pair.Prefill) && !l.isSuspect(unit.Decode, pair.Decode))
	}))
	checks := inParallel(r, func(pair result.Ranks) checked {
		c := l.checkPair(pair, allowed)
		c.Pair.Ranks = pair
		return c
	})
	var unexplained round
	for _, c := range checks {
		if c.Pair.Failure != "" && c.Harm == "" && l.probeOf(c.Pair.Ranks) == nil {
			unexplained = append(unexplained, c.Pair.Ranks)
		}
	}
	l.probe(l.livingPairs(unexplained))
	return checks
}

// probeOf is the latest probe of a pair that gave a link, or nil.
func (o *observed) probeOf(pair result.Ranks) *probed {
	for _, p := range slices.Backward(o.probes) {
		if p.Ranks == pair && p.link != nil {
			return &p
		}
	}
	return nil
}

// isSuspect reports whether a node has been probed, and no link of it was passable.
func (o *observed) isSuspect(role unit.Role, rank int) bool {
	own := slices.DeleteFunc(slices.Clone(o.probes), func(p probed) bool { return p.Of(role) != rank })
	return len(own) > 0 && !slices.ContainsFunc(own, o.passable)
}

// passableProbe is the latest probe that shows a node's working devices, or nil. One within a host shows none: it ran on lo.
func (o *observed) passableProbe(role unit.Role, rank int) *probed {
	for _, p := range slices.Backward(o.probes) {
		if p.Of(role) == rank && o.crossesNetwork(p) {
			return &p
		}
	}
	return nil
}

func (l *leader) checkPair(pair result.Ranks, allowed time.Duration) checked {
	if p := l.probeOf(pair); p != nil && !l.passable(*p) {
		return checked{Pair: result.Pair{Failure: "no trial was run, since the probe found a fault that can stall a transfer"}}
	}
	pick := l.pick()
	o := checkOrder{route: l.route(pair), Threads: pick.Threads, Step: l.step(allowed / stepsInRound), Time: unit.Duration(allowed)}
	if !pick.Has(result.Defaults) {
		o.Defaults = new(l.devices(pair, ucxenv.Pair{}))
	}
	r, err := l.members[pair.Decode].ask(order{Job: l.Job, Check: &o}, nil)
	if err != nil {
		return checked{Pair: result.Pair{Failure: err.Error()}}
	}
	return *r.Checked
}

// step is the time for one measurement. A long path needs many round trips to show its rate.
func (l *leader) step(affordable time.Duration) unit.Duration {
	const roundTrips, longestForPath = 80, 2 * time.Second
	forPath := min(roundTrips*l.tuned.Link.RTT.Std(), longestForPath)
	return unit.Duration(max(min(affordable, longestStep), shortestStep, forPath))
}

func (o *observed) pick() *result.Candidate { return o.tuned.Candidate(result.Pick) }

// route is the pick, on the pair's own devices.
func (o *observed) route(pair result.Ranks) route {
	env := o.pick().Env
	return route{Prefill: pair.Prefill, Env: env.Without(ucxenv.NetDevices).With(o.devices(pair, env))}
}

// devices names what each node would use under env. A node that was not probed uses its control connection's device,
// and so do two ranks on one host.
func (o *observed) devices(pair result.Ranks, env ucxenv.Pair) ucxenv.Pair {
	named := ucxenv.Both(nil)
	if own := o.probeOf(pair); own != nil && own.link.Loopback {
		return named
	}
	for _, role := range unit.Roles() {
		if p := o.passableProbe(role, pair.Of(role)); p != nil {
			if _, devices := tune.AdaptToLink(p.link, o.initiator, env); *devices.Of(role) != "" {
				named.Of(role)[ucxenv.NetDevices] = *devices.Of(role)
			}
		}
	}
	return named
}

// measureFanIn sends from every prefill node into the decode node that works with the most of them.
func (l *leader) measureFanIn() {
	const tries = 2
	for try := 1; ; try++ {
		decode, senders := l.fanInNodes()
		if len(senders) < 2 {
			return
		}
		o := fanInOrder{Threads: l.pick().Threads, Step: l.fanInStep()}
		for _, prefill := range senders[:min(len(senders), maxSenders)] {
			o.Routes = append(o.Routes, l.route(result.Ranks{Prefill: prefill, Decode: decode}))
		}
		l.Progress(fmt.Sprintf("%d senders at once into rank %d", len(o.Routes), decode))
		r, err := l.members[decode].ask(order{Job: l.Job, FanIn: &o}, nil)
		if l.fanIn = r.FanIn; err == nil {
			return
		}
		if try == tries {
			l.unchecked = append(l.unchecked, finding.Unchecked{What: fmt.Sprintf("all senders into rank %d", decode), Why: err.Error()})
			return
		}
	}
}

// fanInStep is a second at least. The transport repeats a shorter step that stalls at its end, and that sender
// would then have the link to itself, so that the senders' sum came to more than the link carries.
func (l *leader) fanInStep() unit.Duration { return l.step(longestStep) }

// fanInNodes prefers the node that was tuned on, since that is no slow one.
func (l *leader) fanInNodes() (decode int, senders []int) {
	living, failed := l.living(), map[result.Ranks]bool{}
	for _, p := range l.pairs {
		failed[p.Ranks] = p.Failure != ""
	}
	for _, candidate := range living.Decode {
		working := slices.DeleteFunc(slices.Clone(living.Prefill), func(prefill int) bool {
			return failed[result.Ranks{Prefill: prefill, Decode: candidate}]
		})
		if len(working) > len(senders) || (len(working) == len(senders) && candidate == l.tunedOn.Decode) {
			decode, senders = candidate, working
		}
	}
	return decode, senders
}
