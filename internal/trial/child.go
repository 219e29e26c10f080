package trial

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"slices"
	"syscall"

	"github.com/kvtune/kvtune/internal/confine"
	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/builtin"
	"github.com/kvtune/kvtune/transport/nixl"
	"github.com/kvtune/kvtune/transport/ucx"
	"github.com/kvtune/kvtune/ucxenv"
)

// The hidden arguments that start a child. A confined child is started with confineArgument and its libraries, enters
// Landlock, and then executes itself again with childArgument.
const childArgument, confineArgument = "__trial", "__confine"

// A task is all that a child knows. It holds the run's credential, and nothing of the token.
type task struct {
	Transport   Transport        `json:"transport"`
	Library     string           `json:"library,omitempty"` // of that transport
	GPU         bool             `json:"gpu,omitempty"`
	GPUIndex    int              `json:"gpu_index,omitempty"`
	Role        unit.Role        `json:"role"`
	Env         ucxenv.Set       `json:"env"`
	Network     dataport.Network `json:"network"`
	Plan        *transport.Plan  `json:"plan,omitempty"` // nil to only see whether a worker starts
	ListOptions bool             `json:"list_options,omitempty"`
	Preload     string           `json:"preload,omitempty"` // the library that gives UCX Multipath TCP
	// Libraries, if set, are the only files that the child may open besides the system's.
	Libraries []string `json:"-"`
}

// A childMessage passes between a child and its parent, and between the two parents. Data is relayed from one child to the
// other, and the last message from each child has its Outcome.
type childMessage struct {
	Data    []byte   `json:"data,omitempty"`
	Outcome *outcome `json:"outcome,omitempty"`
}

type outcome struct {
	Measurements []transport.Measurement `json:"measurements,omitempty"`
	Multipath    multipath.Traffic       `json:"multipath,omitzero"`
	Info         ucx.Info                `json:"info,omitzero"`
	NIXL         string                  `json:"nixl,omitempty"` // the library that was loaded
	Options      []string                `json:"options,omitempty"`
	Libraries    []string                `json:"libraries,omitempty"` // all that a task without a plan loaded
	Gaps         []confine.Gap           `json:"gaps,omitempty"`
	Failure      string                  `json:"failure,omitempty"`
	Crashed      bool                    `json:"crashed,omitempty"`
	Stopped      bool                    `json:"stopped,omitempty"` // because the other end failed
}

// RunIfChild does a child's task and exits, if this process was started as one. Call it first in main.
func RunIfChild() {
	if len(os.Args) > 2 && os.Args[1] == confineArgument {
		fmt.Fprintln(os.Stderr, "fatal error:", confine.ExecWithoutUserFiles(os.Args[2:], os.Args[0], childArgument))
		os.Exit(1)
	}
	if len(os.Args) != 2 || os.Args[1] != childArgument {
		return
	}
	// A crash is an expected result, and must not fill the disk with cores.
	_ = syscall.Setrlimit(syscall.RLIMIT_CORE, &syscall.Rlimit{})
	const toParent = 3
	parent := wire.NewConn(context.Background(), wire.Pipes{ReadCloser: os.Stdin, Out: os.NewFile(toParent, "parent")})
	ctx := parent.Context()
	// The task may be stuck in C, so the end of the parent ends the process and not just the task.
	context.AfterFunc(ctx, func() { os.Exit(1) })
	t, err := wire.Receive[task](ctx, parent)
	var o outcome
	if err == nil {
		o, err = t.run(ctx, relayed{parent})
	}
	if err != nil {
		o.Failure = err.Error()
	}
	_ = wire.Send(parent, childMessage{Outcome: &o})
	// The parent ends this process. Until then, the other end may still use its sockets.
	select {}
}

func (t task) run(ctx context.Context, peer wire.Channel) (o outcome, err error) {
	if t.ListOptions {
		o.Options, o.Info, err = ucx.OptionNames(t.Library)
		return o, err
	}
	if t.Preload != "" && !slices.ContainsFunc(confine.Libraries(), multipath.IsLibrary) {
		return o, fmt.Errorf("%s could not be preloaded as %s", t.Preload, multipath.LibraryName)
	}
	var backend transport.Backend
	switch options := (ucx.Options{Library: t.Library, GPU: t.GPU, GPUIndex: t.GPUIndex, Role: t.Role}); t.Transport {
	case NIXL:
		// Each rank has a thread that mostly waits in C. With no processor to spare, Go would keep taking theirs away.
		if t.Plan != nil {
			runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), t.Plan.Pairs+1))
		}
		var info nixl.Info
		backend, info, err = nixl.Open(nixl.Options(options))
		o.NIXL, o.Info = info.Library, info.UCX
	case UCX:
		backend, o.Info, err = ucx.Open(options)
	default:
		backend, err = builtin.Open(runNetwork{t.Network}, t.Role, t.Env)
	}
	if err != nil {
		return o, err
	}
	// The libraries are loaded and the GPU is open, and no port is yet.
	if t.Transport != Builtin {
		if peer, o.Gaps, err = t.admitPeer(ctx, peer); err != nil {
			return o, err
		}
	}
	o.Gaps = append(o.Gaps, confine.DropRights()...)
	defer skipTimeWait()
	if t.Plan == nil {
		_, err = backend.Serve(ctx, transport.Layout{Pairs: 1, Workers: 1, Ranks: 1})
		o.Libraries = confine.Libraries()
		return o, err
	}
	if !t.Network.Multipath {
		o.Measurements, err = transport.Replay(ctx, peer, backend, t.Role, *t.Plan)
		return o, err
	}
	traffic := multipath.Watch()
	if o.Measurements, err = transport.Replay(ctx, peer, backend, t.Role, *t.Plan); err == nil {
		o.Multipath, err = traffic()
	}
	return o, err
}

// skipTimeWait makes every socket close with a reset. UCX cannot bind a port that is in TIME_WAIT,
// so a minute of trials would otherwise use up a narrow port range.
func skipTimeWait() {
	confine.EachFile(func(file int) {
		_ = syscall.SetsockoptLinger(file, syscall.SOL_SOCKET, syscall.SO_LINGER, &syscall.Linger{Onoff: 1})
	})
}

// relayed is the channel to the other child, through both parents.
type relayed struct{ parent wire.Channel }

func (r relayed) Send(message []byte) error { return wire.Send(r.parent, childMessage{Data: message}) }

func (r relayed) Receive(ctx context.Context) ([]byte, error) {
	n, err := wire.Receive[childMessage](ctx, r.parent)
	if err == nil && n.Data == nil {
		err = errors.New("the peer sent an empty message")
	}
	return n.Data, err
}

// runNetwork gives the builtin transport connections that carry the run's credential.
type runNetwork struct{ dataport.Network }

func (n runNetwork) Listen(ctx context.Context) (uint16, func() (*net.TCPConn, error), error) {
	listener, err := n.Network.Listen(ctx, nil)
	if err != nil {
		return 0, nil, err
	}
	return listener.Port(), func() (*net.TCPConn, error) { return listener.Accept(ctx) }, nil
}

func (n runNetwork) Dial(ctx context.Context, port uint16) (*net.TCPConn, error) {
	return n.Network.Dial(ctx, port, nil)
}
