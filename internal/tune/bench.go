package tune

import (
	"errors"
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Bench is one env to measure.
type Bench struct {
	Env      ucxenv.Pair
	Threads  profiles.Threads
	Rounds   int           // trials, each in a new pair of processes
	Duration time.Duration // of each shape in each trial
}

// Validate refuses a bench that is past the limits of a trial.
func (b Bench) Validate(job Job) error {
	return job.plan(settings{threads: b.Threads, transfer: job.Transfer}, b.Duration).Validate()
}

// Measure runs a bench.
func Measure(client *agent.Client, job Job, b Bench) (*result.Result, error) {
	if err := checkRunTime(client, time.Duration(b.Rounds*job.shapes())*(b.Duration+longestLeadIn), "--rounds or --duration"); err != nil {
		return nil, err
	}
	listener := job.Initiator().Other()
	offered, err := offersOf(client, listener)
	if err != nil {
		return nil, err
	} else if offered != nil && client.Loopback() {
		return nil, finding.WithHint(errors.New("--multipath needs two hosts"), "name one that runs kvtune serve --multipath")
	}
	r, err := newHarness(client, job)
	if err != nil {
		return nil, err
	}
	r.stepTime, r.leadIn = b.Duration, unprobedLeadIn
	s := settings{env: ucxenv.Both(nil).With(b.Env), threads: b.Threads, transfer: job.Transfer}
	if offered != nil {
		s = offered.buffersFor(usualSendBuffer, nil).over(s, offered.widest(listener))
		s.env = s.env.With(b.Env)
	}
	if err := r.refusal(s); err != nil {
		return nil, err
	}
	var samples []sample
	for round := range b.Rounds {
		job.Progress(fmt.Sprintf("trial %d of %d", round+1, b.Rounds))
		// There is no falling back here: a failure under the given env is the answer.
		readings, err := r.trial(s)
		if err != nil {
			return nil, explainFailure(err)
		}
		samples = append(samples, readings)
	}
	row := candidateOf("the given env", s, samples)
	out := newResult(r)
	out.Setup, out.Basis, out.Env, out.Candidates = r.setup(), r.basis(), s.env, []result.Candidate{row}
	out.Rate, out.AgedRate, out.Replay = row.Fresh.Median, row.Aged.Median, r.replayOf(s, samples)
	out.Replay.Unmeasured = r.unmeasurable(s.env)
	out.Replay.ImitatedThreads = r.transport != trial.NIXL && r.request(s).Plan.Layout(job.Initiator()).Workers > 1
	out.KV = new(plan.KV(job.Transfer, 0, row.Slowest(), job.MaxTTFT))
	if offered != nil {
		traffic := trafficOf(samples)
		noteMultipath(out, &result.MultipathTrial{Outcome: outcomeOf(traffic), Wanted: s.multipath.Flows, Traffic: traffic}, listener, client.Ports())
	}
	return out, nil
}
