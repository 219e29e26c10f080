package tune

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// A harness measures settings between two hosts.
type harness struct {
	Job
	choice
	client   *agent.Client
	devices  unit.PerRole[string]
	stepTime time.Duration
	leadIn   leadIn
	rates    rateEstimator
	// slowest is the rate that a trial's deadline allows for.
	slowest unit.Rate
	// end, if set, is when a trial that hangs is stopped. A trial always gets several times as long as the longest so far.
	end     time.Time
	longest time.Duration
}

// slowestUnprobed is what deadlines allow for where no probe has said more.
const slowestUnprobed unit.Rate = 0.4

// newHarness settles the transport and the memory from what both hosts have.
func newHarness(client *agent.Client, job Job) (*harness, error) {
	r := &harness{
		Job: job, client: client, devices: client.Devices(), slowest: slowestUnprobed,
		choice: choice{untried: trial.SurveyRequests(job.Transport, job.Memory == CUDA)},
		rates:  newRateEstimator(0),
	}
	return r, r.chooseTransport()
}

// A sample is one trial.
type sample struct {
	shapes  []reading
	small   unit.Duration // of a small transfer alone
	traffic multipath.Traffic
}

type reading struct {
	rate unit.Rate
	// These are of the whole transfer, scaled up where a slice was replayed.
	p50, p99, slowest, held unit.Duration
	share                   float64 // of the transfer that was replayed
	cut                     bool    // the slice's descriptors were shorter than the real ones
}

func (r *harness) request(s settings) trial.Request {
	devices := ucxenv.Pair{
		Prefill: ucxenv.Set{ucxenv.NetDevices: r.devices.Prefill}, Decode: ucxenv.Set{ucxenv.NetDevices: r.devices.Decode},
	}
	request := trial.Request{
		Transport: r.transport, GPU: r.gpu, Env: devices.With(s.env).With(ucxenv.Both(r.forced())),
		Plan: r.plan(s, r.stepTime),
	}
	if s.multipath.Flows > 0 {
		request.Multipath = &s.multipath
	}
	steps := request.Plan.Steps[:r.shapes()]
	r.leadIn.addTo(steps, request.Plan.Pairs)
	for shape := range steps {
		steps[shape].Expected = r.rates.expected(s, shape)
	}
	request.Deadline = unit.Duration(r.deadline(request.Plan))
	return request
}

// deadline is several times what a healthy trial takes.
func (r *harness) deadline(plan transport.Plan) time.Duration {
	const setUp, gpuSetUp, repeat, slack = 6 * time.Second, 20 * time.Second, 2 * time.Second, 4
	deadline := setUp
	if r.gpu {
		deadline += gpuSetUp
	}
	for _, step := range plan.Steps[:r.shapes()] {
		least := step.SmallestSlice() * unit.Bytes(plan.Pairs*(step.Inflight+2))
		deadline += repeat + 2*step.LeadIn.Std() + slack*(2*step.Duration.Std()+min(r.slowest.TimeFor(least), trial.MaxDeadline))
	}
	if !r.end.IsZero() && r.longest > 0 {
		deadline = min(deadline, max(time.Until(r.end), repeat+slack*r.longest))
	}
	return min(deadline, trial.MaxDeadline)
}

// refusal says why a host would not run the settings, without asking it.
func (r *harness) refusal(s settings) error {
	request, limits := r.request(s), r.client.MaxMemory()
	return cmp.Or(request.Validate(unit.Prefill, limits.Prefill), request.Validate(unit.Decode, limits.Decode))
}

// shortTrial runs a trial that is not reported, with short slices. It shows that data moves, and about how fast.
func (r *harness) shortTrial(s settings) error {
	const briefRate unit.Rate = 1
	short := *r
	short.leadIn, short.rates.guess = leadIn{}, min(r.rates.guess, briefRate)
	if r.rates.guess == 0 {
		short.stepTime, short.rates.guess = min(r.stepTime, shortestNIXLStep), slowestUnprobed
	}
	_, err := short.run(s) // the two rigs share the rates that it records
	return err
}

// learnRate runs a brief trial if NIXL's slices cannot be sized without one.
func (r *harness) learnRate(s settings) error {
	if r.transport != trial.NIXL || r.rates.expected(s, 0) > 0 {
		return nil
	}
	return r.shortTrial(s)
}

// trial runs one trial. After a *trial.Failure the run can go on.
func (r *harness) trial(s settings) (sample, error) {
	if err := r.learnRate(s); err != nil {
		return sample{}, err
	}
	return r.run(s)
}

func (r *harness) run(s settings) (sample, error) {
	request, start := r.request(s), time.Now()
	report, err := r.client.Trial(request)
	if err != nil {
		return sample{}, err
	}
	r.longest = max(r.longest, time.Since(start))
	readings := sample{small: report.Measurements[r.shapes()].P50, traffic: report.Multipath}
	for shape, m := range report.Measurements[:r.shapes()] {
		r.rates.record(s, shape, m.Rate())
		slowdown := r.slowdown(m, request, shape)
		share := float64(m.Slice.Bytes()) * float64(s.transfer.Ranks) / float64(s.transfer.Bytes)
		logrus.Debugf("%v, %+v: %s, and held %s for %.2f of the transfer", s.env.Prefill, s.threads, m.Rate(), m.Held, share)
		whole := func(d unit.Duration) unit.Duration { return unit.Duration(float64(d) * slowdown / share) }
		readings.shapes = append(readings.shapes, reading{
			rate: m.Rate() / unit.Rate(slowdown), p50: whole(m.P50), p99: whole(m.P99), slowest: whole(m.Slowest), held: whole(m.Held),
			share: share, cut: largest(m.Slice) < largest(request.Plan.Steps[shape].List),
		})
	}
	return readings, nil
}

// first is the run's first trial, and gives about how long later ones will take.
// Under Auto, a library that starts and cannot move data gives way to the next.
func (r *harness) first(s settings) (time.Duration, error) {
	for {
		start := time.Now()
		err := r.shortTrial(s)
		failure, failed := errors.AsType[*trial.Failure](err)
		if !failed || r.Transport != trial.Auto || r.transport == trial.Builtin {
			return time.Since(start) + time.Duration(r.shapes())*r.stepTime, explainFailure(err)
		}
		r.passOver(fmt.Sprintf("on %s: %s", failure.Role, failure.Reason))
		r.Failed = append(slices.Clip(r.Failed), r.transport)
		if err := r.chooseTransport(); err != nil {
			return 0, err
		}
	}
}

func explainFailure(err error) error {
	if _, failed := errors.AsType[*trial.Failure](err); failed {
		return finding.WithHint(err, "kvtune probe HOST names the network faults that stop a transfer, and -v shows all that a trial printed")
	}
	return err
}

func largest(list profiles.List) unit.Bytes {
	return slices.MaxFunc(list, func(a, b profiles.Group) int { return cmp.Compare(a.Size, b.Size) }).Size
}
