package tune

import (
	"sync/atomic"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Sampler runs single trials between two hosts, for a caller that decides itself which to run.
type Sampler struct{ harness *harness }

// NewSampler settles the transport. Each trial measures each shape for step.
func NewSampler(client *agent.Client, job Job, step time.Duration) (Sampler, error) {
	r, err := newHarness(client, job)
	if err == nil {
		r.stepTime, r.leadIn = step, unprobedLeadIn
	}
	return Sampler{r}, err
}

// Basis is what the sampler's figures rest on.
func (g Sampler) Basis() unit.Basis { return g.harness.basis() }

// Trial gives the rate on a fresh server and, where that differs, on an aged one.
func (g Sampler) Trial(env ucxenv.Pair, threads profiles.Threads) (fresh, aged unit.Rate, err error) {
	readings, err := g.harness.trial(settings{env: env, threads: threads, transfer: g.harness.Transfer})
	if err != nil {
		return 0, 0, err
	}
	if len(readings.shapes) > 1 {
		aged = readings.shapes[1].rate
	}
	return readings.shapes[0].rate, aged, nil
}

// Cues is how often TrialOnCue waits.
const Cues = 2

// TrialOnCue measures a fresh server as one of several senders, and gives what moved and in what time. It calls hold
// with each cue's number: before it spends a shaper's burst, and before the clock starts. A lead-in of the usual kind
// would start the senders' clocks apart.
func (g Sampler) TrialOnCue(env ucxenv.Pair, threads profiles.Threads, senders int, hold func(cue int)) (unit.Bytes, time.Duration, error) {
	s := settings{env: env, threads: threads, transfer: g.harness.Transfer}
	if err := g.harness.learnRate(s); err != nil {
		return 0, 0, err
	}
	request := g.harness.request(s)
	timed := request.Plan.Steps[0]
	timed.LeadIn, timed.Expected = 0, timed.Expected/unit.Rate(senders)
	untimed := timed
	untimed.Duration = unit.Duration(longestLeadIn)
	request.Plan.Steps, request.Deadline = []transport.Step{untimed, timed}, min(Cues*request.Deadline, unit.Duration(trial.MaxDeadline))
	var cues atomic.Int32
	report, err := g.harness.client.TrialWithBarrier(request, func() { hold(int(cues.Add(1)-1) % Cues) })
	if err != nil {
		return 0, 0, err
	}
	m := report.Measurements[1]
	return m.Bytes, time.Duration(float64(m.Elapsed) * g.harness.slowdown(m, request, 1)), nil
}
