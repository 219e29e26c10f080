// Package tune finds the env that moves a transfer fastest between two hosts, and measures given ones.
package tune

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// Memory is where the workers keep KV.
type Memory string

// The kinds of memory.
const (
	CUDA Memory = "cuda"
	Host Memory = "host"
)

// A Job is the transfer to replay, and what to replay it with.
type Job struct {
	Workload    *profiles.Workload // nil for a bare shape
	Transfer    profiles.Transfer
	Engine      profiles.Engine
	MaxTTFT     unit.Duration // zero for no cap
	Concurrency int
	Memory      Memory
	Transport   trial.Transport
	Progress    func(string) `json:"-"` // told each step; must not be nil
}

// shapes are the descriptor lists to measure: a fresh server's and, where it differs, an aged one's.
func (j Job) shapes() []profiles.List {
	if slices.Equal(j.Transfer.Fresh, j.Transfer.Aged) {
		return []profiles.List{j.Transfer.Fresh}
	}
	return []profiles.List{j.Transfer.Fresh, j.Transfer.Aged}
}

func (j Job) plan(s settings, stepTime time.Duration) transport.Plan {
	plan := transport.Plan{Op: j.Transfer.Op, Pairs: j.Transfer.Ranks}
	if w := j.Workload; w != nil {
		plan.PrefillRanks, plan.DecodeRanks = min(w.PrefillTP, plan.Pairs), min(w.DecodeTP, plan.Pairs)
	}
	for _, list := range j.shapes() {
		plan.Steps = append(plan.Steps, transport.Step{List: list, Threads: s.threads, Inflight: s.inflight, Duration: unit.Duration(stepTime)})
	}
	return plan
}

// Validate refuses a transfer that is past the limits of a trial.
func (j Job) Validate() error { return j.plan(recipe{}.settings(j.Transfer), time.Second).Validate() }

// A rig measures settings between two hosts.
type rig struct {
	Job
	client    *agent.Client
	surveys   unit.PerRole[trial.Survey]
	transport trial.Transport
	gpu       bool   // trials use CUDA memory
	fallback  string // why they use less than was asked for
	devices   unit.PerRole[string]
	stepTime  time.Duration
	leadIn    leadIn
	// slowest is the rate that a trial's deadline allows for.
	slowest unit.Rate
}

// slowestUnprobed is what deadlines allow for where no probe has said more.
const slowestUnprobed unit.Rate = 0.4

// newRig settles the transport and the memory from what both hosts have.
func newRig(client *agent.Client, job Job) (*rig, error) {
	r := &rig{Job: job, client: client, transport: trial.Builtin, devices: client.Devices(), slowest: slowestUnprobed}
	if job.Transport == trial.Builtin {
		return r, nil
	}
	job.Progress("loading UCX on both hosts")
	var err error
	if r.surveys, err = client.Survey(job.Memory == CUDA); err != nil {
		return nil, err
	}
	if why := eitherEnd(r.surveys.Prefill.NoUCX, r.surveys.Decode.NoUCX); why != "" {
		return r, r.withoutUCX(why)
	}
	r.transport = trial.UCX
	if why := eitherEnd(r.surveys.Prefill.NoGPU, r.surveys.Decode.NoGPU); why != "" {
		r.fallback = "no GPU memory " + why
	}
	r.gpu = job.Memory == CUDA && r.fallback == ""
	return r, nil
}

// withoutUCX falls back on the builtin transport, unless real UCX was asked for by name.
func (r *rig) withoutUCX(why string) error {
	if r.Transport == trial.UCX {
		return finding.WithHint(errors.New("real UCX does not work "+why),
			"run where the engine's NIXL is installed, name the library with --ucx-lib, or use --transport builtin")
	}
	r.transport, r.gpu, r.fallback = trial.Builtin, false, "no working UCX "+why
	return nil
}

func eitherEnd(prefill, decode string) string {
	switch {
	case prefill == "" && decode == "":
		return ""
	case prefill == decode:
		return "on either host: " + prefill
	case prefill == "":
		return "on decode: " + decode
	case decode == "":
		return "on prefill: " + prefill
	}
	return "on prefill: " + prefill + "; on decode: " + decode
}

// modelsGPU reports whether host memory stands in for GPU memory.
func (r *rig) modelsGPU() bool { return r.Memory == CUDA && !r.gpu }

func (r *rig) basis() unit.Basis {
	switch {
	case r.transport == trial.Builtin || r.modelsGPU():
		return unit.Modelled
	case r.gpu:
		return unit.UCXGPU
	}
	return unit.UCXHost
}

// forced is what every trial gets, over the env under test.
func (r *rig) forced() ucxenv.Set {
	if r.modelsGPU() && r.Transfer.Op == profiles.Write {
		// A put between host buffers is zero-copy. Without that it is fragmented, as one from GPU memory is.
		return ucxenv.Set{ucxenv.PutEnable: "n"}
	}
	return nil
}

// unfelt lists the variables of env that these trials cannot measure, though a real worker would obey them.
func (r *rig) unfelt(env ucxenv.Pair) []string {
	builtinObeys := []string{ucxenv.TXSegSize, ucxenv.RXSegSize, ucxenv.SendBuffer, ucxenv.RecvBuffer, ucxenv.PutEnable}
	return slices.DeleteFunc(env.Prefill.With(env.Decode).Names(), func(name string) bool {
		ignored := r.transport == trial.Builtin && !slices.Contains(builtinObeys, name)
		needsGPU := r.modelsGPU() && (name == ucxenv.RMAPipeline || name == trial.FragmentSize)
		return !ignored && !needsGPU && r.forced()[name] == ""
	})
}

func (r *rig) setup() result.Setup {
	end := func(role unit.Role) result.End {
		if r.transport == trial.Builtin {
			return result.End{Held: r.forced()}
		}
		survey := r.surveys.Of(role)
		e := result.End{
			Library: survey.Library, Version: survey.Version, Untested: survey.Untested(),
			Held: trial.Held(r.gpu, *r.devices.Of(role), r.client.Ports()).With(r.forced()),
		}
		if r.gpu {
			e.GPU = survey.GPU
		}
		return e
	}
	return result.Setup{
		Transport: string(r.transport), Fallback: r.fallback, Memory: string(r.Memory),
		Prefill: end(unit.Prefill), Decode: end(unit.Decode),
	}
}

// settings are all that differs between two trials.
type settings struct {
	env      ucxenv.Pair
	threads  profiles.Threads
	inflight int
}

// A sample is one trial: a reading for each shape.
type sample []reading

type reading struct {
	rate     unit.Rate
	p50, p99 unit.Duration // of the whole transfer, scaled up where a slice was replayed
	share    float64       // of the transfer that was replayed
	cut      bool          // the slice's descriptors were shorter than the real ones
}

func (r *rig) request(s settings) trial.Request {
	devices := ucxenv.Pair{
		Prefill: ucxenv.Set{ucxenv.NetDevices: r.devices.Prefill}, Decode: ucxenv.Set{ucxenv.NetDevices: r.devices.Decode},
	}
	request := trial.Request{
		Transport: r.transport, GPU: r.gpu, Env: devices.With(s.env).With(ucxenv.Both(r.forced())),
		Plan: r.plan(s, r.stepTime),
	}
	r.leadIn.addTo(&request.Plan)
	request.Deadline = unit.Duration(r.deadline(request.Plan))
	return request
}

// deadline is several times what a healthy trial takes.
func (r *rig) deadline(plan transport.Plan) time.Duration {
	const setUp, gpuSetUp, repeat, slack = 6 * time.Second, 20 * time.Second, 2 * time.Second, 4
	deadline := setUp
	if r.gpu {
		deadline += gpuSetUp
	}
	for _, step := range plan.Steps {
		least := step.SmallestSlice() * unit.Bytes(plan.Pairs*(step.Inflight+2))
		deadline += repeat + 2*step.LeadIn.Std() + slack*(step.Duration.Std()+min(r.slowest.TimeFor(least), trial.MaxDeadline))
	}
	return min(deadline, trial.MaxDeadline)
}

// refusal says why a host would not run the settings, without asking it.
func (r *rig) refusal(s settings) error {
	request, limits := r.request(s), r.client.MaxMemory()
	return cmp.Or(request.Validate(unit.Prefill, limits.Prefill), request.Validate(unit.Decode, limits.Decode))
}

// trial runs one trial. After a *trial.Failure the run can go on.
func (r *rig) trial(s settings) (sample, error) {
	request := r.request(s)
	measurements, err := r.client.Trial(request)
	if err != nil {
		return nil, err
	}
	readings := make(sample, len(measurements))
	for i, m := range measurements {
		list := request.Plan.Steps[i].List
		slowdown := r.slowdown(m, request)
		share := float64(m.Slice.Bytes()) * float64(r.Transfer.Ranks) / float64(r.Transfer.Bytes)
		whole := func(d unit.Duration) unit.Duration { return unit.Duration(float64(d) * slowdown / share) }
		readings[i] = reading{
			rate: m.Rate() / unit.Rate(slowdown), p50: whole(m.P50), p99: whole(m.P99),
			share: share, cut: largest(m.Slice) < largest(list),
		}
	}
	return readings, nil
}

// first is the run's first trial. If real UCX starts but cannot move data, it falls back and tries again.
func (r *rig) first(s settings) (sample, error) {
	readings, err := r.trial(s)
	failure, failed := errors.AsType[*trial.Failure](err)
	if failed && r.transport == trial.UCX && r.Transport == trial.Auto {
		_ = r.withoutUCX(fmt.Sprintf("on %s: %s", failure.Role, failure.Reason)) // never refused under Auto
		readings, err = r.trial(s)
	}
	return readings, explainFailure(err)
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
