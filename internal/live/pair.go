package live

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Pair is the two ends of a run. It must be closed.
type Pair struct {
	deployment *Deployment
	ends       unit.PerRole[*end] // nil for this host
}

type end struct {
	*Replica
	visit *remote.End
	view  remote.Inspection
}

// lookWindow is long enough to see a request in a deployment that has users.
const lookWindow = 3 * time.Second

// Pair takes a ready worker of each role, on different nodes. A role that the target leaves open is this host's.
func (d *Deployment) Pair() (*Pair, error) {
	var ready unit.PerRole[[]*Replica]
	named := d.target.On.Prefill != "" && d.target.On.Decode != ""
	for _, role := range unit.Roles() {
		if err := d.Missing(role); err != nil {
			return nil, err
		}
		workers := *d.Workers.Of(role)
		// One that the user names need not be ready: it may be there just for this.
		*ready.Of(role) = slices.DeleteFunc(slices.Clone(workers), func(r *Replica) bool { return !r.Running || (!r.Ready && *d.target.On.Of(role) == "") })
		// Of a worker's nodes, the one that starts it shows its workload.
		if first := slices.DeleteFunc(slices.Clone(*ready.Of(role)), func(r *Replica) bool { return !r.Spec.Has(engine.Model) }); len(first) > 0 {
			*ready.Of(role) = first
		}
		if len(workers) == 0 {
			*ready.Of(role) = []*Replica{nil}
		} else if len(*ready.Of(role)) == 0 {
			return nil, finding.WithHint(fmt.Errorf("no %s worker is ready: %s is %s", role, workers[0].Name, workers[0].Condition()),
				"kvtune diagnose %s says why", d.target.Flags())
		}
	}
	for _, prefill := range ready.Prefill {
		for _, decode := range ready.Decode {
			if p := (&Pair{d, unit.PerRole[*end]{Prefill: endAt(prefill), Decode: endAt(decode)}}); named || !p.oneNode() {
				return p, nil
			}
		}
	}
	return nil, finding.WithHint(fmt.Errorf("all ready workers are on the node %s, so there is no link to measure", ready.Prefill[0].Node),
		"to measure within that node, name both ends with --prefill-on and --decode-on")
}

func endAt(r *Replica) *end {
	if r == nil {
		return nil
	}
	return &end{Replica: r}
}

func (p *Pair) oneNode() bool {
	prefill, decode := p.ends.Prefill, p.ends.Decode
	return prefill != nil && decode != nil && prefill.Node != "" && prefill.Node == decode.Node
}

// far lists the ends that are not this host, and workers those of them that are no plain host.
func (p *Pair) far() []*end {
	return slices.DeleteFunc([]*end{p.ends.Prefill, p.ends.Decode}, func(e *end) bool { return e == nil })
}

func (p *Pair) workers() []*end { return slices.DeleteFunc(p.far(), (*end).IsHost) }

func (e *end) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", e.Name, err)
}

// visit goes to one end after the other, since ssh may ask for a password for each.
func (p *Pair) visit(ctx context.Context, ends []*end, announce func(string)) (err error) {
	ends = slices.DeleteFunc(ends, func(e *end) bool { return e.visit != nil })
	for _, e := range ends {
		line := fmt.Sprintf("%s runs in %s", e.Role, e.Name)
		if e.IsHost() {
			line = fmt.Sprintf("%s runs through %s", e.Role, e.Name)
		} else if e.Node != "" {
			line += ", on " + e.Node
		}
		announce(line)
		if err := p.deployment.Attach(ctx, e.Replica); err != nil {
			return e.failure(err)
		}
	}
	for _, e := range ends {
		if e.visit, err = p.deployment.Visit(ctx, e.Replica); err != nil {
			return e.failure(err)
		}
	}
	return nil
}

// Look starts kvtune beside each worker, and watches those for a moment. It loads no link.
func (p *Pair) Look(ctx context.Context, announce func(string)) error {
	if err := p.visit(ctx, p.workers(), announce); err != nil {
		return err
	}
	var looking errgroup.Group
	for _, e := range p.workers() {
		look := e.Look(lookWindow)
		look.GPU = true
		looking.Go(func() (err error) {
			e.view, err = e.visit.Inspect(ctx, look)
			return e.failure(e.Explain(ctx, err))
		})
	}
	return looking.Wait()
}

// Accounts are what Look learnt of the workers at the ends.
func (p *Pair) Accounts() (accounts unit.PerRole[[]worker.Worker]) {
	for _, e := range p.workers() {
		*accounts.Of(e.Role) = []worker.Worker{e.account(e.view)}
	}
	return accounts
}

// Prompts is the mean length of the prompts that the workers have answered, as a flag. It has no value where they count none.
func (p *Pair) Prompts() worker.Stated {
	for _, e := range p.workers() {
		for _, reading := range e.view.Metrics {
			if reading.PromptTokens > 0 {
				return worker.Stated{Flag: "input-tokens", Value: fmt.Sprint(reading.PromptTokens), From: "the mean in " + reading.Source}
			}
		}
	}
	return worker.Stated{Flag: "input-tokens", From: worker.FromDefault}
}

// A Run is a task, and what each end goes by.
type Run struct {
	Task    tune.Task
	Host    string // the agent's address, or "" to find one
	Port    uint16
	Ports   unit.PortRange
	Local   trial.Local // as the user gave it: for this host if that is an end, and else for both
	Version string
	// Announce is told of each end in a whole line, below which ssh may ask for a password.
	Announce, Progress func(string)
}

// Run does the task between the ends. Decode leads unless this host is an end, which then does.
func (p *Pair) Run(ctx context.Context, run Run) (r *result.Result, err error) {
	token, leads := agent.NewToken(), unit.Decode
	if p.ends.Prefill == nil {
		leads = unit.Prefill
	}
	leader, server := *p.ends.Of(leads), *p.ends.Of(leads.Other())
	config := agent.Config{Version: run.Version, Ports: run.Ports}
	if leader == nil {
		if config.Key, err = agent.KeyOf(token); err == nil {
			config.Local, err = run.Local.Resolve(ctx, trial.Libraries{})
		}
		run.Local = trial.Local{MaxMemory: run.Local.MaxMemory, Multipath: trial.Multipath{Wanted: run.Local.Multipath.Wanted, Likely: run.Local.Multipath.Library}}
	}
	if err := cmp.Or(err, p.visit(ctx, p.far(), run.Announce)); err != nil {
		return nil, err
	}
	settings := func(e *end) remote.Settings {
		s := remote.Settings{Token: token, Ports: run.Ports, Local: run.Local, Likely: config.Local.Libraries}
		named := p.deployment.target.SSH.Libraries
		s.Local.NIXL, s.Local.UCX = cmp.Or(named.NIXL, s.Local.NIXL), cmp.Or(named.UCX, s.Local.UCX)
		if spare, known := e.spareMemory(run.Task); known {
			s.Local.MaxMemory = min(s.Local.MaxMemory, spare)
		}
		return s
	}
	invitation, err := server.visit.Serve(ctx, settings(server), run.Port, server.address)
	if err != nil {
		return nil, server.failure(server.Explain(ctx, err))
	} else if run.Host != "" {
		invitation.Hosts = []string{run.Host}
	}
	if leader == nil {
		r, err = invitation.Run(ctx, leads, config, run.Task, run.Progress)
	} else {
		r, err = leader.visit.RunTask(ctx, settings(leader), leads, invitation, run.Task, run.Progress)
	}
	if err != nil {
		return nil, p.explain(ctx, err, leader)
	}
	p.record(r)
	return r, nil
}

// explain looks for a worker that has gone, of which the other end knows only that it stopped answering.
func (p *Pair) explain(ctx context.Context, err error, leader *end) error {
	for _, e := range p.workers() {
		if on, isPod := e.platform.(*inPod); isPod && ctx.Err() == nil {
			if fate := on.fate(ctx); fate != nil {
				return e.failure(fate)
			}
		}
	}
	if _, ended := errors.AsType[*remote.Exit](err); ended && leader != nil {
		return leader.failure(err)
	}
	return err
}

func (p *Pair) record(r *result.Result) {
	r.Loopback = r.Loopback || p.oneNode()
	if len(p.workers()) == 0 {
		return
	}
	r.Running = &result.Running{Name: p.deployment.Name, Workers: len(p.deployment.listed)}
	var accounts []worker.Worker
	for _, e := range p.workers() {
		*r.Running.Ends.Of(e.Role) = e.Name
		accounts = append(accounts, e.account(e.view))
	}
	for _, replica := range p.deployment.listed {
		if !slices.ContainsFunc(p.workers(), func(e *end) bool { return e.Name == replica.Name }) {
			accounts = append(accounts, replica.Spec)
		}
	}
	if r.Running.Workers > 0 {
		r.Running.SmallestRX, r.Running.LargestTX = segmentBounds(accounts)
	}
}

func segmentBounds(workers []worker.Worker) (smallestRX, largestTX unit.Bytes) {
	for _, w := range workers {
		size := func(name string, fallback unit.Bytes) unit.Bytes {
			if size, known := w.Size(name, fallback); known {
				return size
			}
			return fallback
		}
		rx := size(ucxenv.RXSegSize, ucxenv.DefaultRXSegment)
		smallestRX, largestTX = min(cmp.Or(smallestRX, rx), rx), max(largestTX, size(ucxenv.TXSegSize, ucxenv.DefaultTXSegment))
	}
	return smallestRX, largestTX
}

// Close ends kvtune at both ends, and closes the deployment.
func (p *Pair) Close() {
	for _, e := range p.far() {
		if e.visit != nil {
			e.visit.Stop()
		}
	}
	p.deployment.Close()
}
