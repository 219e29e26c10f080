package tune

import (
	"cmp"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// The defaults of Options.
const (
	DefaultBudget    = 45 * time.Second
	DefaultMaxPinned = 2 * unit.GiB
)

// Options shape a search.
type Options struct {
	Budget    time.Duration // for the whole run, the probe included
	MaxPinned unit.Bytes    // the most that an emitted env may pin for each rank
	Base      ucxenv.Set    // the user's present env, or nil; see Replayable
}

// Run probes the link and finds the env for it. Where no env can get data across, the result has only the findings.
func Run(client *agent.Client, job Job, options Options) (*result.Result, error) {
	start := time.Now()
	if err := checkRunTime(client, options.Budget, "--budget"); err != nil {
		return nil, err
	}
	offered, err := offersOf(client, job.Initiator().Other())
	if err != nil {
		return nil, err
	}
	if err := CheckPorts(client.Ports(), job.Transfer, offered != nil); err != nil {
		return nil, err
	}
	budget := options.Budget
	if offered != nil {
		options.Budget = time.Duration(plainSearchEnd * float64(budget))
	}
	r, err := newHarness(client, job)
	if err != nil {
		return nil, err
	}
	r.stepTime = r.stepWithin(options.Budget, 0)
	if err := r.refusal(job.untuned()); err != nil {
		return nil, err
	}
	link, err := client.Probe(probe.Options{Quick: true, Progress: job.Progress})
	if err != nil {
		return nil, err
	}
	out := newResult(r)
	out.Link, out.Findings, out.Unchecked = link, judgeLink(link, job.Initiator()), link.Unchecked
	if link.Stops(job.Initiator()) {
		return out, nil
	}
	r.stepTime, r.slowest = r.stepWithin(options.Budget, link.RTT.Std()), cmp.Or(link.SingleFlow, r.slowest)
	r.leadIn, r.rates.guess = probedLeadIn(link, stripes(r)), min(link.SingleFlow, usualTunedRate)
	r.devices = workingDevices(link, r.devices)
	t := &tuning{harness: r, link: link, options: options, origin: r.untuned(), out: out, samples: map[string][]sample{}}
	if err := t.search(start); err != nil {
		return nil, err
	}
	if offered != nil {
		if err := t.searchMultipath(offered, start, budget); err != nil {
			return nil, err
		}
	}
	if took := time.Since(start); took > budget+time.Second {
		out.Replay.Overran = unit.Duration(took)
	}
	return out, nil
}

func checkRunTime(client *agent.Client, needed time.Duration, flags string) error {
	if needed > client.MaxRun() {
		return finding.WithHint(fmt.Errorf("this takes up to %s, and the agent ends a run after %s", needed, client.MaxRun()),
			"lower %s, or start kvtune serve with a longer --max-run", flags)
	}
	return nil
}

func newResult(r *harness) *result.Result {
	return &result.Result{
		Loopback: r.client.Loopback(), Engine: r.Engine, Workload: r.Workload, Stated: r.Stated, Transfer: r.Transfer, Findings: []finding.Finding{},
	}
}

const (
	// shortestNIXLStep gives NIXL's threads the many turns at their locks that it takes to show their rate.
	shortestNIXLStep = 100 * time.Millisecond
	// usualTunedRate is a first guess, for a link that carries more.
	usualTunedRate unit.Rate = 12
)

// stepWithin favours many short trials, since rates differ more between processes than within one.
// A long path needs many round trips to show its rate, but the budget must still hold some twenty trials.
func (r *harness) stepWithin(budget, rtt time.Duration) time.Duration {
	const stepsInBudget, fewestSteps, roundTrips = 450, 150, 20
	shortest := 40 * time.Millisecond
	if r.transport == trial.NIXL {
		shortest = shortestNIXLStep
	}
	return min(max(budget/stepsInBudget, min(roundTrips*rtt, budget/fewestSteps), shortest), 2*time.Second)
}

// A tuning is one search, and all that its report draws on.
type tuning struct {
	*harness
	link     *probe.Link
	options  Options
	origin   settings // of the empty config
	proposed *proposals
	knobs    catalog
	pasted   race.Config
	base     race.Config // the user's present env; nil without one

	samples map[string][]sample // by the name of the config
	outcome *race.Outcome
	out     *result.Result
}

func (t *tuning) search(start time.Time) error {
	// The rest is for a last trial that takes longer than those before it, and for printing.
	budget := t.options.Budget
	leastRest, mostRest := budget/20, budget/10
	t.end = start.Add(budget - leastRest)
	t.Progress("trying a transfer under UCX's defaults")
	trialTime, err := t.first(t.untuned())
	if err != nil {
		return err
	}
	t.end = start.Add(budget - min(max(trialTime, leastRest), mostRest))
	t.outcome, err = race.Run(t.racePlan(), t.runner(t.trialOf, trialTime))
	if err != nil {
		return err
	}
	for _, r := range []race.Config{t.outcome.Pick, t.outcome.Pick.Required()} {
		if e := t.outcome.Candidate(r); !e.Usable() {
			return finding.WithHint(fmt.Errorf("the trials of %s failed: %s", label(r), e.Failure), "-v shows all that a trial printed")
		}
	}
	t.summarise()
	return nil
}

func (t *tuning) runner(trial func(race.Config) (race.Sample, error), trialTime time.Duration) race.Runner {
	return race.Runner{Trial: trial, TrialTime: trialTime, Deadline: t.end, Now: time.Now, Progress: t.Progress, Random: rand.New(rand.NewPCG(rand.Uint64(), 0))}
}

func (t *tuning) settingsOf(r race.Config) settings { return t.knobs.settings(t.origin, r) }

// What is added to each delay, so that a turn or two on a busy core does not count as harm. The hold is a sum of many such turns.
const latencySlack, holdSlack = 20 * time.Millisecond, 50 * time.Millisecond

// holdsEngine reports whether trials show how long a request stalls the engine.
func (j Job) holdsEngine(on trial.Transport) bool {
	return on == trial.NIXL && j.Engine.Traits().HoldsEngine
}

// trialOf gives the race the small transfer's time as its first delay, and then the hold of each shape.
func (t *tuning) trialOf(r race.Config) (race.Sample, error) {
	readings, err := t.trial(t.settingsOf(r))
	if failure, failed := errors.AsType[*trial.Failure](err); failed {
		return race.Sample{}, race.Failure(failure.Error())
	} else if err != nil {
		return race.Sample{}, err
	}
	t.samples[r.Name()] = append(t.samples[r.Name()], readings)
	s := race.Sample{Delays: []time.Duration{readings.small.Std() + latencySlack}}
	for _, shape := range readings.shapes {
		if s.Rates = append(s.Rates, shape.rate); t.holdsEngine(t.transport) {
			s.Delays = append(s.Delays, shape.held.Std()+holdSlack)
		}
	}
	return s, nil
}

// racePlan is what to race, once the transport is settled.
func (t *tuning) racePlan() race.Plan {
	p := propose(t.harness, t.link, t.options.MaxPinned)
	t.proposed, t.pasted = p, t.knobs.config(segmentKnob(ucxenv.ForumSegment))
	racePlan := race.Plan{
		Start: t.knobs.config(p.start...), Stages: [][]race.Knob{t.knobs.add(p.first...), t.knobs.add(p.second...)},
		Baselines: []race.Config{t.pasted}, Extras: t.knobs.add(p.extras...),
	}
	if t.options.Base == nil {
		return racePlan
	}
	own := slices.DeleteFunc(baseKnobs(t.options.Base), func(k knob) bool {
		if len(t.unmeasurable(k.env)) > 0 {
			p.skip(familyBase, result.Skip{Setting: k.Name, Cause: result.NeedsOwnMemory})
			return true
		}
		return p.refuses(familyBase, k.Name, t.untuned().with(k))
	})
	for i, k := range own {
		own[i].MeasureOnly = t.gpu && pinnedInProduction(t.Job, k.env) > t.options.MaxPinned
	}
	t.base = t.knobs.config(own...)
	// The user asked about these, so they come before the other knobs of their stage.
	isOwn := func(k race.Knob) bool { return slices.Contains(t.base.Without(familySegments), k) }
	racePlan.Stages[1] = slices.Concat(t.base.Without(familySegments), slices.DeleteFunc(racePlan.Stages[1], isOwn))
	if racePlan.Baselines = append(racePlan.Baselines, t.base); t.base.MayBePicked() {
		racePlan.Current = t.base
	}
	return racePlan
}
