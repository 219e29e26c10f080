package tune

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// The defaults of Options.
const (
	DefaultBudget    = time.Minute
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
	if err := CheckPorts(client.Ports(), job.Transfer); err != nil {
		return nil, err
	}
	r, err := newRig(client, job)
	if err != nil {
		return nil, err
	}
	r.stepTime = stepTime(options.Budget, 0)
	if err := r.refusal(recipe{}.settings(job.Transfer)); err != nil {
		return nil, err
	}
	link, err := client.Probe(probe.Options{Quick: true, Progress: job.Progress})
	if err != nil {
		return nil, err
	}
	out := newResult(r)
	out.Link, out.Findings, out.Unchecked = link, diagnose.JudgeLink(link), link.Unchecked
	if link.Impassable() {
		out.Verdict = "Nothing was tuned, since this link can stall a transfer whatever its segments. Mend what is found below, then tune again."
		return out, nil
	}
	r.stepTime, r.slowest = stepTime(options.Budget, link.RTT.Std()), cmp.Or(link.SingleFlow, r.slowest)
	r.leadIn = probedLeadIn(link, stripes(r))
	r.devices = workingDevices(link, r.devices)
	t := &tuning{rig: r, link: link, options: options, out: out}
	if err := t.run(start); err != nil {
		return nil, err
	}
	if took := time.Since(start); took > options.Budget+time.Second {
		out.Notes = append(out.Notes, fmt.Sprintf("The fewest trials that give an answer took %s, more than the %s that the search had. "+
			"With so few samples only large gains are seen; a longer budget finds smaller ones.", took.Round(time.Second), options.Budget.Round(time.Second)))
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

func newResult(r *rig) *result.Result {
	return &result.Result{Loopback: r.client.Loopback(), Workload: r.Workload, Transfer: r.Transfer, Findings: []finding.Finding{}}
}

// stepTime favours many short trials, since rates differ more between processes than within one.
// A long path needs many round trips to show its rate.
func stepTime(budget, rtt time.Duration) time.Duration {
	const stepsInBudget, roundTrips = 600, 80
	return min(max(budget/stepsInBudget, roundTrips*rtt, 40*time.Millisecond), 2*time.Second)
}

// A tuning is one search, and all that its report draws on.
type tuning struct {
	*rig
	search
	link     *probe.Link
	options  Options
	proposed proposals
	out      *result.Result
}

func (t *tuning) run(start time.Time) error {
	// The aim leaves room for the samples that a close verdict needs, and for printing.
	const aim, limit = 0.62, 0.93
	at := func(share float64) time.Time { return start.Add(time.Duration(share * float64(t.options.Budget))) }
	t.search = search{
		track: track{
			transfer: t.Transfer, measure: t.trial, now: time.Now, progress: t.Progress,
			random: rand.New(rand.NewPCG(rand.Uint64(), 0)),
		},
		ladder: ladder(t.Transfer), soft: at(aim), hard: at(limit),
	}
	t.Progress("timing one transfer under UCX's defaults")
	untuned, err := t.timed(t.first, t.aloneSettings(nil))
	if err != nil {
		return err
	}
	t.chooseKnobs()
	pick, err := t.search.run()
	if err != nil {
		return err
	}
	emitted := pick
	if t.Engine.Setting(t.Transfer.Threads).Variable == "" {
		emitted = pick.without(slotThreads)
	}
	if e := t.finalist(emitted); !e.usable() {
		return explainLost(e)
	}
	alone, err := t.timeAlone(emitted)
	if err != nil {
		return err
	}
	t.out.KV = t.kv(untuned, alone, pick, emitted)
	t.summarise(pick, emitted)
	return nil
}

func explainLost(e *entrant) error {
	return finding.WithHint(fmt.Errorf("the trials of %s failed: %s", e.label(), e.failure), "-v shows all that a trial printed")
}

// chooseKnobs fills the search, once the transport is settled.
func (t *tuning) chooseKnobs() {
	t.proposed = propose(t.rig, t.link, t.options.MaxPinned)
	t.knobs = t.proposed.knobs
	if t.options.Base != nil {
		t.base = slices.DeleteFunc(baseRecipe(t.options.Base), func(k knob) bool {
			if len(t.unfelt(k.env)) > 0 {
				t.proposed.skip(familyBase, "%s: not measured, as that takes real UCX on the workers' own memory", k.label)
				return true
			}
			err := t.refusal(recipe{k}.settings(t.Transfer))
			if err != nil {
				t.proposed.skip(familyBase, "%s: not measured, as %v", k.label, err)
			}
			return err != nil
		})
		for i, k := range t.base {
			t.base[i].onlyShown = t.gpu && pinnedInProduction(t.Job, k.env) > t.options.MaxPinned
		}
	}
	for _, k := range t.base.without(familySegments) {
		if !slices.ContainsFunc(t.knobs, func(other knob) bool { return other.label == k.label }) {
			t.knobs = append(t.knobs, k)
		}
	}
	// A trial that a host would refuse is not worth a place in a round.
	t.ladder = slices.DeleteFunc(t.ladder, func(size unit.Bytes) bool {
		err := t.refusal(recipe{segmentKnob(size)}.settings(t.Transfer))
		if err != nil {
			t.proposed.skip(familySegments, "%s was not tried: %v", segmentKnob(size).label, err)
		}
		return err != nil
	})
}

// sentence joins clauses, and ends them with a full stop.
func sentence(clauses []string) string { return strings.Join(clauses, "; ") + "." }
