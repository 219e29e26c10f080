package tune

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// The shares of a budget with --multipath at which the search on plain TCP ends, and then that on multipath. The long run has the rest.
const plainSearchEnd, multipathSearchEnd = 0.375, 0.7

// MultipathBudget is the default for a run with --multipath, which leaves the search on plain TCP its usual time.
func MultipathBudget(usual time.Duration) time.Duration {
	return time.Duration(float64(usual) / plainSearchEnd)
}

// clearGain is what multipath must bring on each server to be worth a privilege and a preloaded library.
const clearGain = 1.25

// longRunSteps is how many of the race's steps one of the long run lasts. Plain TCP, which is there to compare with, gets half.
const longRunSteps = 8

const slotFlows = "flows"

// searchMultipath follows the search on plain TCP, and holds its own best against that one's pick.
func (t *tuning) searchMultipath(offered *offers, start time.Time, budget time.Duration) error {
	widest := offered.widest(t.Initiator().Other())
	tried, err := t.multipathObstacle(widest)
	if err != nil {
		return err
	}
	tried.Drops = 0 // those of kvtune's own transport say nothing of the search's
	noteMultipath(t.out, tried, widest.Listener, t.client.Ports())
	if tried.Outcome != result.MultipathMeasured {
		return nil
	}
	m, racePlan := t.onMultipath(offered, widest, tried.Rates.Rate)
	m.end = start.Add(time.Duration(multipathSearchEnd * float64(budget)))
	m.Progress = func(string) {}
	t.Progress("multipath: racing its flows, buffers and threads")
	// A first trial sizes the slices of the others.
	began := time.Now()
	_, firstErr := m.trialOnMultipath(racePlan.Start)
	if firstErr != nil && !errors.As(firstErr, new(race.Failure)) {
		return firstErr
	}
	clear(m.samples)
	m.outcome, err = race.Run(racePlan, m.runner(func(r race.Config) (race.Sample, error) {
		if firstErr != nil && r.Name() == racePlan.Start.Name() {
			return race.Sample{}, firstErr
		}
		return m.trialOnMultipath(r)
	}, time.Since(began)))
	if err != nil {
		return err
	}
	*tried = result.MultipathTrial{Outcome: result.MultipathFailed, Failure: cmp.Or(m.outcome.Candidate(nil).Failure, "it holds the engine's thread longer than plain TCP does")}
	t.end, m.end = time.Time{}, time.Time{}
	// Each long run that fails retires a config, and the next best follows while there is time.
	const lastStart = 0.85
	for config, found := m.finalist(t); found; config, found = m.finalist(t) {
		long := m.longer(longRunSteps * m.stepTime)
		if *tried, err = long.longRun(config, t, start.Add(budget)); err != nil {
			return err
		}
		if tried.Outcome == result.MultipathRecommended {
			t.out.Multipath = long.advice(config, offered)
		}
		if tried.Outcome != result.MultipathFailed || float64(time.Since(start)) > lastStart*float64(budget) {
			break
		}
	}
	for _, e := range m.outcome.Candidates {
		row := m.candidate(e.Config)
		row.Label = m.describe(e.Config)
		tried.Candidates = append(tried.Candidates, *row)
	}
	return nil
}

// multipathObstacle is Measured where a search is worth its time.
func (t *tuning) multipathObstacle(widest multipath.Setup) (*result.MultipathTrial, error) {
	switch {
	case t.out.Loopback:
		return &result.MultipathTrial{Outcome: result.MultipathOneHost}, nil
	case !limitsEachFlow(t.link) || t.link.MultiFlow < clearGain*t.link.SingleFlow:
		return &result.MultipathTrial{Outcome: result.MultipathNoFlowCap}, nil
	case t.transport == trial.Builtin:
		return &result.MultipathTrial{Outcome: result.MultipathNoLibrary}, nil
	}
	t.Progress("multipath: seeing whether its flows open")
	return TryMultipath(t.client, widest, t.link)
}

// onMultipath gives a search whose empty config is the best guess, so that each knob is a change that has to pay.
func (t *tuning) onMultipath(offered *offers, widest multipath.Setup, rate unit.Rate) (*tuning, race.Plan) {
	harness := *t.harness
	harness.leadIn, harness.rates, harness.devices = leadIn{longest: multipathLeadIn(t.link)}, newRateEstimator(rate), t.client.Devices()
	send := sendBufferFor(t.link)
	usual := offered.buffersFor(send, t.link)
	m := &tuning{harness: &harness, link: t.link, samples: map[string][]sample{}, origin: usual.over(t.untuned().with(segmentKnob(ucxenv.ForumSegment)), widest)}
	if len(t.link.Paths) > 1 {
		// The extra ports are on one address, so UCX has to keep to its device.
		m.origin = m.origin.with(deviceKnob(probe.Path{PrefillDevice: harness.devices.Prefill, DecodeDevice: harness.devices.Decode}))
	}
	sizes := []buffers{offered.buffersFor(2*send, t.link), offered.buffersFor(send/2, t.link)}
	if large := offered.buffersFor(4*send, t.link); usual.send < send && !large.perSocket {
		// net.core.wmem_max cuts a fixed buffer short, and not one that the kernel sizes.
		sizes[1] = buffers{receive: large.receive}
	}
	var start, others []knob
	if half := (widest.Flows + 1) / 2; half > 1 {
		others = append(others, flowsKnob(half))
	}
	if t.transport == trial.NIXL {
		m.origin = m.origin.with(variableKnob(familyConcurrency, ucxenv.UseMutex, "y"))
		others = append(others, variableKnob(familyConcurrency, ucxenv.UseMutex, "n"))
		// Multipath's flows already give the parallel connections that NIXL's threads would, so it starts with no threads.
		p, none := &proposals{harness: m.harness, skipped: map[string][]result.Skip{}}, profiles.Threads{SplitBatchSize: t.Transfer.Threads.SplitBatchSize}
		if t.Transfer.Threads.NumThreads > 0 && p.mayPool(none) {
			k := p.poolKnob(none)
			k.Safe = true // with threads, each of their connections would open all the flows
			start = append(start, k)
		}
	}
	for _, b := range slices.Compact(sizes) {
		if b != usual {
			others = append(others, knob{Knob: race.Knob{Name: b.String(), Slot: familyBuffers, Cost: int(b.receive)}, buffers: &b})
		}
	}
	return m, race.Plan{Start: m.knobs.config(start...), Stages: [][]race.Knob{m.knobs.add(others...)}, CallerConfirms: true}
}

func flowsKnob(count int) knob {
	return knob{Knob: race.Knob{Name: fmt.Sprintf("%d flows", count), Slot: slotFlows}, flows: count}
}

func (b buffers) String() string {
	if b.send == 0 {
		return "receive " + ucxenv.FormatSize(b.receive)
	}
	return fmt.Sprintf("send %s, receive %s", ucxenv.FormatSize(b.send), ucxenv.FormatSize(b.receive))
}

// describe names a config by its flows first, which the empty one has too.
func (t *tuning) describe(r race.Config) string {
	return append(race.Config{flowsKnob(t.settingsOf(r).multipath.Flows).Knob}, r.Without(slotFlows)...).Name()
}

// trialOnMultipath races the rates alone, since the empty config is not what anyone runs today. One drop retires a config.
func (t *tuning) trialOnMultipath(r race.Config) (race.Sample, error) {
	s, err := t.trialOf(r)
	if err != nil {
		return s, err
	}
	own := t.samples[r.Name()]
	if drops := own[len(own)-1].traffic.Drops; drops > 0 {
		t.samples[r.Name()] = own[:len(own)-1]
		return s, race.Failure(fmt.Sprintf("it stalled: the kernel dropped %d packets, which each wait for a timeout", drops))
	}
	return race.Sample{Rates: s.Rates}, nil
}

// finalist is the pick, or else the fastest config that has never failed. It does not hold the engine longer than plain TCP does.
func (t *tuning) finalist(plain *tuning) (race.Config, bool) {
	const tolerance = 1.25
	today := plain.candidate(plain.base)
	longest := time.Duration(tolerance*float64(max(today.Held, plain.candidate(plain.outcome.Pick).Held))) + holdSlack
	var configs []race.Config
	for _, e := range t.outcome.Candidates {
		if e.Usable() && t.outcome.Candidate(e.Required()).Failure == "" && (!t.holdsEngine(t.transport) || t.candidate(e.Config).Held.Std() <= longest) {
			configs = append(configs, e.Config)
		}
	}
	// After a stall the race drops knobs that were not at fault, so its pick then gets no preference over the other configs.
	stalled := slices.ContainsFunc(t.outcome.Candidates, func(e *race.Candidate) bool { return e.Failure != "" })
	merit := func(r race.Config) float64 {
		if r.Name() == t.outcome.Pick.Name() && !stalled {
			return math.Inf(1)
		}
		c := t.candidate(r)
		return float64(c.Fresh.Median * cmp.Or(c.Aged.Median, c.Fresh.Median))
	}
	if len(configs) == 0 {
		return nil, false
	}
	return slices.MaxFunc(configs, func(a, b race.Config) int { return cmp.Compare(merit(a), merit(b)) }), true
}

// longer is the search with steps that are long enough for a stall to show, and no samples yet.
func (t *tuning) longer(step time.Duration) *tuning {
	harness, long := *t.harness, *t
	harness.stepTime, long.harness, long.samples = step, &harness, map[string][]sample{}
	return &long
}

// longRun holds a config against the pick on plain TCP. What fails in it is retired.
func (t *tuning) longRun(config race.Config, plain *tuning, deadline time.Time) (result.MultipathTrial, error) {
	theirs := plain.longer(t.stepTime / 2)
	plain.Progress("multipath: a long run of " + t.describe(config) + " against plain TCP")
	baseline := plain.outcome.Pick
	if plain.imitatesThreads() {
		baseline = plain.assured() // no user gets the rate of that pool
	}
	challenger := race.Config{{Name: "multipath"}}
	runner := t.runner(func(r race.Config) (race.Sample, error) {
		if len(r) > 0 {
			return t.trialOnMultipath(config)
		}
		s, err := theirs.trialOf(baseline)
		return race.Sample{Rates: s.Rates}, err
	}, 0)
	runner.Deadline = deadline
	ab, err := race.RunAB(challenger, nil, runner)
	if failure, failed := errors.AsType[race.Failure](err); failed {
		return result.MultipathTrial{Outcome: result.MultipathFailed, Failure: "plain TCP failed in the run that was to compare them: " + string(failure)}, nil
	}
	atFault := config
	if err == nil && ab.Won(clearGain) && len(config.Required()) < len(config) {
		// An engine may ignore the NIXL setting, and must not stall then.
		atFault = config.Required()
		_, err = t.trialOnMultipath(atFault)
	}
	if failure, failed := errors.AsType[race.Failure](err); failed {
		ab.Failure = string(failure)
	} else if err != nil {
		return result.MultipathTrial{}, err
	}
	if ab.Failure != "" {
		t.outcome.Candidate(atFault).Failure = ab.Failure
		return result.MultipathTrial{Outcome: result.MultipathFailed, Failure: ab.Failure}, nil
	}
	tried := judgeLongRun(t.samples[config.Name()], theirs.samples[baseline.Name()], ab.Won(clearGain))
	tried.Wanted = t.settingsOf(config).multipath.Flows
	return tried, nil
}

func judgeLongRun(with, plain []sample, faster bool) result.MultipathTrial {
	tried := result.MultipathTrial{
		Outcome: result.MultipathRecommended, Traffic: trafficOf(with),
		Rates: ratesOf(new(candidateOf("", settings{}, with))), Plain: ratesOf(new(candidateOf("", settings{}, plain))),
	}
	slowest := func(samples []sample, shape int) (longest unit.Duration) {
		for _, s := range samples {
			longest = max(longest, s.shapes[shape].slowest)
		}
		return longest
	}
	for shape := range with[0].shapes {
		ours, theirs := slowest(with, shape), slowest(plain, shape)
		if shape == 0 || float64(ours)/float64(theirs) > float64(tried.Slowest)/float64(tried.PlainSlowest) {
			tried.Slowest, tried.PlainSlowest = ours, theirs
		}
	}
	if !faster {
		tried.Outcome = result.MultipathNoGain
	} else if tried.Slowest > tried.PlainSlowest {
		tried.Outcome = result.MultipathSlowerTail
	}
	return tried
}

// trafficOf has the fewest flows of any trial, and the counters of all.
func trafficOf(samples []sample) multipath.Traffic {
	all := samples[0].traffic
	for _, s := range samples[1:] {
		flows, opened := min(all.Flows, s.traffic.Flows), min(all.Opened, s.traffic.Opened)
		all = all.With(s.traffic)
		all.Flows, all.Opened = flows, opened
	}
	return all
}

// advice has the figures of the config's long run.
func (t *tuning) advice(config race.Config, offered *offers) *result.Multipath {
	measured := func(r race.Config) *result.Candidate { return new(candidateOf("", settings{}, t.samples[r.Name()])) }
	picked := t.settingsOf(config)
	// The findings stay with the result on plain TCP, so this one is only for its env.
	scratch := &result.Result{Link: t.link, Transfer: t.Transfer, Env: picked.env}
	advice := &result.Multipath{Rates: ratesOf(measured(config)), NIXL: t.nixl(config, measured), Kernel: multipath.Deployment{
		Setup: picked.multipath, Ports: multipath.Ports(t.client.Ports()), Toward: *new(t.client.Addresses()).Of(t.Initiator()),
	}}
	if advice.NIXL != nil {
		t.putNIXLInEnv(scratch.Env, config)
	}
	addNetworkEnv(scratch, t.devices, picked.threads)
	advice.Env = scratch.Env.With(ucxenv.Pair{
		Prefill: ucxenv.Set{multipath.PreloadVariable: offered.Prefill.Preload}, Decode: ucxenv.Set{multipath.PreloadVariable: offered.Decode.Preload},
	})
	for _, role := range unit.Roles() {
		*advice.Setup.Of(role) = advice.Kernel.Lines(role)
	}
	return advice
}
