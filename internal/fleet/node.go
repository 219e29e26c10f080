package fleet

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sirupsen/logrus"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/probe"
)

const (
	// DefaultWait is how long nodes wait for each other to start.
	DefaultWait = 2 * time.Minute
	// MaxBudget keeps a run well within maxRun.
	MaxBudget = 6 * time.Hour
	// maxRun ends a node whatever rank 0 does.
	maxRun = 24 * time.Hour
	// busyWait outlasts the silence after which an agent drops a client that has died.
	busyWait = wire.MaxSilence + 2*time.Second
)

// Config is one node's command line. Roles, Job and Search count on rank 0 only.
type Config struct {
	Roster   Roster
	Agent    agent.Config
	Wait     time.Duration
	Roles    Roles
	Job      tune.Job
	Search   tune.Options // its budget is for all that follows the wait
	Progress func(string)
}

// Run does this node's part. Only rank 0 gets a result; the others return once it has what they measured.
func Run(ctx context.Context, config Config) (*result.Result, error) {
	roster := config.Roster
	if roster.Rank != 0 && roster.Hosts[roster.Rank] == "" {
		logrus.Warn("this node has no internal address, so it takes no part")
		return nil, nil
	}
	n, err := listen(ctx, config)
	if err != nil {
		return nil, err
	}
	return n.run(ctx)
}

// listen opens the node's port, which run closes.
func listen(ctx context.Context, config Config) (*node, error) {
	n := &node{Config: config, joined: make(chan struct{}), done: make(chan error, 1)}
	var err error
	n.server, err = agent.Listen(ctx, listenAddress(config.Roster.addresses[config.Roster.Rank]),
		agent.ServerConfig{Config: config.Agent, MaxRun: maxRun, Follow: n.follow})
	if err != nil {
		return nil, finding.WithHint(err, "stop the agent that has the port, or give every node another --port")
	}
	return n, nil
}

func (n *node) run(ctx context.Context) (*result.Result, error) {
	ctx, stop := context.WithCancel(ctx)
	var serving sync.WaitGroup
	serving.Go(func() { n.server.Serve(ctx) })
	defer serving.Wait()
	defer stop()
	if n.Roster.Rank != 0 {
		return nil, n.await(ctx)
	}
	own := n.server.Address()
	if own.Addr().IsUnspecified() {
		own = netip.AddrPortFrom(netip.MustParseAddr("127.0.0.1"), own.Port())
	}
	return lead(ctx, n.Config, own.String())
}

// listenAddress is the node's own address where the host has it. Behind a name or a NAT it is every address.
func listenAddress(own string) string {
	host, port, err := net.SplitHostPort(own)
	if err != nil {
		return "127.0.0.1:0" // rank 0 without an address, which only dials
	}
	addr, err := netip.ParseAddr(host)
	if err == nil && (addr.IsLoopback() || slices.ContainsFunc(agent.Addresses(), func(a agent.Address) bool { return a.Addr == addr })) {
		return own
	}
	return ":" + port
}

// A node carries out the orders of rank 0.
type node struct {
	Config
	server *agent.Server
	led    atomic.Bool
	joined chan struct{}
	done   chan error
}

func (n *node) await(ctx context.Context) error {
	n.Progress(fmt.Sprintf("rank %d of %d, waiting for rank 0", n.Roster.Rank, len(n.Roster.Hosts)))
	select {
	case <-n.joined:
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-time.After(n.Wait):
		return finding.WithHint(fmt.Errorf("rank 0 did not connect within %s", n.Wait),
			"see its log; it needs the same token and a way to this node's port, and --wait allows for a slower start")
	}
	n.Progress("measuring as rank 0 directs; the result will be in its log")
	return <-n.done
}

// follow serves the first rank 0 that connects, until it releases this node or is lost.
func (n *node) follow(orders *wire.Conn, end trial.End) {
	if n.led.Swap(true) {
		return
	}
	close(n.joined)
	ctx := orders.Context()
	for {
		o, err := wire.Receive[order](ctx, orders)
		if err != nil {
			n.done <- finding.WithHint(fmt.Errorf("lost rank 0: %w", err), "see its log")
			return
		}
		o.Job.Progress = func(string) {}
		r, err := n.execute(ctx, o, orders, end)
		if err == nil {
			err = wire.Send(orders, r)
		}
		if err != nil {
			_ = wire.SendError(orders, err) // a lost rank 0 shows at the next Receive
		} else if r == (reply{}) {
			<-ctx.Done() // rank 0 hangs up once it has read the reply
			n.done <- nil
			return
		}
	}
}

func (n *node) execute(ctx context.Context, o order, orders wire.Channel, end trial.End) (r reply, err error) {
	switch {
	case o.Survey:
		r.Survey = n.survey(ctx, o.Job, end)
	case o.Probe != nil:
		r.Link, err = withPrefill(ctx, n, *o.Probe, func(client *agent.Client) (*probe.Link, error) {
			return client.Probe(probe.Options{Quick: true})
		})
	case o.Tune != nil:
		o.Job.Progress = func(step string) { _ = wire.Send(orders, reply{Progress: step}) }
		r.Tuned, err = withPrefill(ctx, n, o.Tune.Prefill, func(client *agent.Client) (*result.Result, error) {
			return tune.Run(client, o.Job, o.Tune.Options)
		})
	case o.Check != nil:
		r.Checked, err = withPrefill(ctx, n, o.Check.Prefill, func(client *agent.Client) (*checked, error) {
			return checkWith(client, o.Job, *o.Check)
		})
	case o.Multipath != nil:
		r.Multipath, err = withPrefill(ctx, n, o.Multipath.Prefill, func(client *agent.Client) (*result.MultipathTrial, error) {
			return tune.TryMultipath(client, o.Multipath.Setup, nil)
		})
	case o.FanIn != nil:
		r.FanIn, err = n.fanIn(ctx, o.Job, *o.FanIn)
	}
	return r, err
}

func (n *node) survey(ctx context.Context, job tune.Job, end trial.End) *survey {
	s := &survey{Rank: n.Roster.Rank}
	s.Name, _ = os.Hostname() // only a label
	for _, q := range trial.SurveyRequests(job.Transport, job.Memory == tune.CUDA) {
		if s.Survey = end.Survey(ctx, q); s.Unusable == "" {
			break
		}
	}
	nvidia, _ := filepath.Glob("/dev/nvidia[0-9]*") // the pattern is valid
	_, noAMD := os.Stat("/dev/kfd")
	s.HasGPU = s.GPU != "" || len(nvidia) > 0 || noAMD == nil
	return s
}

// withPrefill holds a run with a prefill node for as long as use takes.
func withPrefill[T any](ctx context.Context, n *node, rank int, use func(*agent.Client) (T, error)) (T, error) {
	var none T
	if rank < 0 || rank >= len(n.Roster.addresses) || n.Roster.addresses[rank] == "" {
		return none, fmt.Errorf("rank %d has no address for rank %d", n.Roster.Rank, rank)
	}
	for giveUp := time.Now().Add(busyWait); ; {
		// A busy agent takes half a second to say so, which paces this loop.
		client, err := agent.Dial(ctx, n.Roster.addresses[rank], unit.Decode, n.Agent)
		if err == nil {
			defer client.Close()
			return use(client)
		}
		if !errors.Is(err, agent.ErrBusy) || time.Now().After(giveUp) {
			return none, err
		}
	}
}
