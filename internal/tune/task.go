package tune

import (
	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Task is one run with an agent, in a form that can be handed to another host: a search, a bench, or with neither a probe.
type Task struct {
	Job    *Job
	Search *Options
	Bench  *Bench
}

// Run does the task, and tells progress of each step.
func (t Task) Run(client *agent.Client, progress func(string)) (*result.Result, error) {
	if t.Job == nil {
		return probeLink(client, progress)
	}
	job := *t.Job
	job.Progress = progress
	if t.Bench != nil {
		return Measure(client, job, *t.Bench)
	}
	return Run(client, job, *t.Search)
}

func probeLink(client *agent.Client, progress func(string)) (*result.Result, error) {
	const listener = unit.Prefill // as for vLLM
	offered, err := offersOf(client, listener)
	if err != nil {
		return nil, err
	}
	link, err := client.Probe(probe.Options{Progress: progress})
	if err != nil {
		return nil, err
	}
	out := &result.Result{Loopback: link.Loopback, Link: link, Findings: diagnose.JudgeLink(link), Unchecked: link.Unchecked}
	if offered == nil || link.Stops(listener.Other()) {
		return out, nil
	}
	progress("measuring Multipath TCP")
	tried, err := TryMultipath(client, offered.widest(listener), link)
	if err != nil {
		return nil, err
	}
	tried.Plain.Rate = link.SingleFlow
	noteMultipath(out, tried, listener, client.Ports())
	return out, nil
}

// UsesGPU reports whether the task's trials take GPU memory where there is any.
func (t Task) UsesGPU() bool {
	return t.Job != nil && t.Job.Memory == CUDA && t.Job.Transport != trial.Builtin
}

// LeastMemory is what the trials that the task cannot do without take at one end. A search leaves out the others if they do not fit.
func (t Task) LeastMemory(role unit.Role) unit.Bytes {
	if t.Job == nil {
		return 0
	}
	s := t.Job.untuned()
	s.env = ucxenv.Both(ucxenv.SegmentsOf(ucxenv.ForumSegment))
	if t.Bench != nil {
		s.env, s.threads = ucxenv.Both(nil).With(t.Bench.Env), t.Bench.Threads
	}
	return trial.Request{Transport: trial.NIXL, GPU: t.UsesGPU(), Env: s.env, Plan: t.Job.plan(s, 0)}.Memory(role)
}
