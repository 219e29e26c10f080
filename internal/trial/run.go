package trial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// crashGrace is how long a child may go on after the other end has failed. When one end crashes, the
// other's "connection reset" often arrives first, and the crash is the cause to report.
const crashGrace = 300 * time.Millisecond

// An End is one host's part in a run.
type End struct {
	Local
	Role    unit.Role
	Device  string // that the control connection uses; trials use it unless their env names others
	Network dataport.Network
}

// A Failure is a trial that crashed, hung or was refused. The run can go on after one.
type Failure struct {
	Role   unit.Role
	Reason string
}

func (f *Failure) Error() string { return fmt.Sprintf("on %s, %s", f.Role, f.Reason) }

// A Report is what a trial measured.
type Report struct {
	Measurements []transport.Measurement // one for each step
	Multipath    multipath.Traffic       // zero on plain TCP
}

// FixedEnv is what every trial's env has besides the options under test.
func FixedEnv(gpu bool, device string, ports unit.PortRange) ucxenv.Set {
	// In a process with threads, UCX pauses 50 ms for each function that it hooks, which would take most of a
	// trial. The mmap hooks serve only RDMA's registration cache; CUDA's are needed, but not the pause.
	fixed := ucxenv.Set{ucxenv.TLS: "tcp", ucxenv.NetDevices: device, ucxenv.BridgeEnable: "y", "UCX_MEM_MMAP_HOOK_MODE": "none"}
	if gpu {
		fixed[ucxenv.TLS], fixed["UCX_MEM_BISTRO_GRACE_DURATION"] = "tcp,cuda_copy", "0"
	}
	if !ports.IsZero() {
		fixed[ucxenv.PortRange] = ports.String()
	}
	return fixed
}

// Run does this end of a trial while the peer does the other. An error that is no *Failure means
// that the peer is lost, or that this host is left changed. No process is left when it returns.
func (e End) Run(ctx context.Context, peer wire.Channel, r Request) (Report, error) {
	undo, refusal := e.admit(r)
	report, err := e.run(ctx, peer, r, refusal)
	if undo != nil {
		if err := undo(); err != nil {
			return Report{}, finding.WithHint(fmt.Errorf("putting back this host's multipath settings: %w", err), "the next run with --multipath tries again")
		}
	}
	return report, err
}

// admit checks a request, and makes the changes that it asks of this host. undo is nil where there are none.
func (e End) admit(r Request) (undo func() error, err error) {
	if err := r.Validate(e.Role, e.MaxMemory); err != nil {
		return nil, err
	}
	if err := r.checkPorts(e.Role, e.Network.Ports); err != nil {
		return nil, err
	}
	for device := range strings.SplitSeq(e.env(r)[ucxenv.NetDevices], ",") {
		// This also keeps out "all", so that a trial listens only where it is meant to.
		if _, err := net.InterfaceByName(device); err != nil {
			return nil, fmt.Errorf("there is no network device %q", device)
		}
	}
	switch {
	case r.Multipath == nil:
		return nil, nil
	case e.Multipath.Offer == nil:
		return nil, errors.New("kvtune was started without --multipath")
	}
	return r.Multipath.Apply(e.Role, e.Network.Local, e.Network.Ports)
}

func (e End) env(r Request) ucxenv.Set {
	return FixedEnv(r.GPU, e.Device, e.Network.Ports).With(r.Env.Of(e.Role))
}

// run does the trial. If refusal is not nil it starts no child, and reports that to the peer as this end's failure.
func (e End) run(ctx context.Context, peer wire.Channel, r Request, refusal error) (Report, error) {
	// The deadline also ends a child that is done, if the peer never says that it is.
	deadline := min(r.Deadline.Std(), MaxDeadline)
	childCtx, cancel := context.WithTimeoutCause(ctx, deadline, hung(deadline))
	defer cancel()
	childCtx, stop := context.WithCancelCause(childCtx)
	defer stop(nil)
	var child *process
	var mine outcome
	if refusal == nil {
		child, refusal = e.launch(childCtx, r)
	}
	if refusal != nil {
		mine.Failure = refusal.Error()
	}

	var theirs outcome
	peerDone := make(chan error, 1)
	go func() {
		var err error
		theirs, err = relay(ctx, peer, forwardTo(child))
		if err != nil {
			stop(err)
		} else if theirs.Failure != "" {
			time.AfterFunc(crashGrace, func() { stop(errStopped) })
		}
		peerDone <- err
	}()

	running := false
	if child != nil {
		mine, running = supervise(childCtx, child, peer)
	}
	sendErr := wire.Send(peer, childMessage{Outcome: &mine})
	peerErr := <-peerDone
	if running {
		child.end()
	}
	if err := cmp.Or(peerErr, sendErr); err != nil {
		return Report{}, err
	}
	return e.join(mine, theirs, len(r.Plan.Steps))
}

var errStopped = errors.New("the trial was stopped")

func hung(deadline time.Duration) error {
	return fmt.Errorf("the trial hung: no end after %s", deadline.Round(time.Second))
}

func (e End) launch(ctx context.Context, r Request) (child *process, err error) {
	t := e.task(r.Transport, r.GPU)
	if t.Libraries, err = librariesOf(ctx, t); err != nil {
		return nil, err
	}
	t.Env, t.Plan, t.Network.Multipath = e.env(r), &r.Plan, r.Multipath != nil
	if t.Network.Multipath && t.Transport != Builtin {
		t.Preload = e.Multipath.Offer.Preload
		if len(t.Libraries) > 0 {
			t.Libraries = append(slices.Clip(t.Libraries), t.Preload)
		}
	}
	return start(ctx, t)
}

func (e End) task(transport Transport, gpu bool) task {
	t := task{
		Transport: transport, Library: e.UCX, GPU: gpu, GPUIndex: e.GPUIndex, Role: e.Role,
		Network: e.Network, Env: FixedEnv(gpu, e.Device, e.Network.Ports),
	}
	if transport == NIXL {
		t.Library = e.NIXL
	}
	return t
}

// supervise relays a child's messages until it has an outcome. A child that succeeded is left running.
func supervise(ctx context.Context, child *process, peer wire.Channel) (o outcome, running bool) {
	o, err := relay(ctx, child, func(n childMessage) {
		if peer != nil {
			_ = wire.Send(peer, n) // a lost peer shows at the next Receive
		}
	})
	switch {
	case err != nil:
		return outcome{Failure: child.lost(err), Crashed: errors.Is(err, wire.ErrClosed), Stopped: errors.Is(err, errStopped)}, false
	case o.Failure != "":
		child.end()
		o.Failure = child.explain(o.Failure)
		return o, false
	}
	return o, true
}

// relay forwards data from one side until its outcome comes.
func relay(ctx context.Context, from wire.Channel, forward func(childMessage)) (outcome, error) {
	for {
		n, err := wire.Receive[childMessage](ctx, from)
		if err != nil {
			return outcome{}, err
		}
		if n.Outcome != nil {
			return *n.Outcome, nil
		}
		forward(n)
	}
}

func forwardTo(child *process) func(childMessage) {
	return func(n childMessage) {
		if child != nil {
			_ = wire.Send(child, n) // a lost child shows at the next Receive
		}
	}
}

// join gives the measurements, or the failure that most likely caused any other.
func (e End) join(mine, theirs outcome, steps int) (Report, error) {
	switch {
	case theirs.Failure != "" && (mine.Failure == "" || mine.Stopped || (theirs.Crashed && !mine.Crashed)):
		return Report{}, &Failure{Role: e.Role.Other(), Reason: theirs.Failure}
	case mine.Failure != "":
		return Report{}, &Failure{Role: e.Role, Reason: mine.Failure}
	case len(mine.Measurements) != steps || slices.ContainsFunc(mine.Measurements, isEmpty):
		return Report{}, &Failure{Role: e.Role.Other(), Reason: "the trial reported no measurement for a step"}
	}
	return Report{mine.Measurements, mine.Multipath.With(theirs.Multipath)}, nil
}

func isEmpty(m transport.Measurement) bool { return m.Rate() <= 0 || m.Slice.Bytes() <= 0 }
