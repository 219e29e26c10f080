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

// A Gauge runs single trials between two hosts, for a caller that decides itself which to run.
type Gauge struct{ rig *rig }

// NewGauge settles the transport. Each trial measures each shape for step.
func NewGauge(client *agent.Client, job Job, step time.Duration) (Gauge, error) {
	r, err := newRig(client, job)
	if err == nil {
		r.stepTime, r.leadIn = step, unprobedLeadIn
	}
	return Gauge{r}, err
}

// Basis is what the gauge's figures rest on.
func (g Gauge) Basis() unit.Basis { return g.rig.basis() }

// Trial gives the rate on a fresh server and, where that differs, on an aged one.
func (g Gauge) Trial(env ucxenv.Pair, threads profiles.Threads) (fresh, aged unit.Rate, err error) {
	readings, err := g.rig.trial(settings{env: env, threads: threads, transfer: g.rig.Transfer})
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
func (g Gauge) TrialOnCue(env ucxenv.Pair, threads profiles.Threads, senders int, hold func(cue int)) (unit.Bytes, time.Duration, error) {
	s := settings{env: env, threads: threads, transfer: g.rig.Transfer}
	if err := g.rig.learnPace(s); err != nil {
		return 0, 0, err
	}
	request := g.rig.request(s)
	timed := request.Plan.Steps[0]
	timed.LeadIn, timed.Expected = 0, timed.Expected/unit.Rate(senders)
	untimed := timed
	untimed.Duration = unit.Duration(longestLeadIn)
	request.Plan.Steps, request.Deadline = []transport.Step{untimed, timed}, min(Cues*request.Deadline, unit.Duration(trial.MaxDeadline))
	var cues atomic.Int32
	report, err := g.rig.client.TrialOnCue(request, func() { hold(int(cues.Add(1)-1) % Cues) })
	if err != nil {
		return 0, 0, err
	}
	m := report.Measurements[1]
	return m.Bytes, time.Duration(float64(m.Elapsed) * g.rig.slowdown(m, request, 1)), nil
}
