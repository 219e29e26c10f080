package remote

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/wire"
)

// A server is the kvtune that runs at the far side of an End.
type server struct {
	version string
	conn    *wire.Conn
	serving sync.WaitGroup
	// What the worker on this host uses, once it has been inspected.
	libraries trial.Libraries
	devices   []string
}

// ServeRequests answers the requests on stdin until that is closed or falls silent. It leaves no process behind.
func ServeRequests(ctx context.Context, version string) {
	// If memory runs out, the kernel should kill this process and its trials before a worker. Neither write is worth
	// failing for.
	_ = os.WriteFile("/proc/self/oom_score_adj", []byte("1000"), 0)
	_ = os.WriteFile("/proc/self/comm", []byte("kvtune"), 0)
	// A write to a stream that is gone would end this process before it has waited for its trials.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// The worker's env may name an HTTP proxy, which must not be used to reach the worker itself.
	_ = os.Setenv("NO_PROXY", "*")

	a := &server{version: version, conn: limits.NewConn(ctx, wire.Pipes{ReadCloser: os.Stdin, Out: os.Stdout})}
	defer a.serving.Wait()
	defer a.conn.Close()
	ctx = a.conn.Context()
	// A write to a stream whose network is gone never returns.
	context.AfterFunc(ctx, func() { time.AfterFunc(cleanUpWait, func() { os.Exit(1) }) })
	for err := wire.Send(a.conn, hello{protocolVersion, version}); err == nil; {
		var req request
		if req, err = wire.Receive[request](ctx, a.conn); err != nil {
			break
		}
		if r, failure := a.handle(ctx, req); failure != nil {
			err = wire.SendError(a.conn, failure)
		} else {
			err = wire.Send(a.conn, r)
		}
	}
}

func (a *server) handle(ctx context.Context, req request) (r reply, err error) {
	switch {
	case req.Inspect != nil:
		r.Inspection = a.inspect(ctx, *req.Inspect)
	case req.Serve != nil:
		r.Agent, err = a.serve(ctx, *req.Serve)
	case req.Run != nil:
		config, err := a.config(ctx, req.Run.Settings)
		if err != nil {
			return r, err
		}
		r.Result, err = req.Run.Agent.Run(ctx, req.Run.Role, config, req.Run.Task, func(step string) {
			_ = wire.Send(a.conn, reply{Progress: cmp.Or(step, " ")}) // a lost stream ends ctx
		})
		return r, err
	}
	return r, err
}

func (a *server) config(ctx context.Context, s Settings) (agent.Config, error) {
	local, err := s.Local.Resolve(ctx, cmp.Or(a.libraries, s.Likely))
	key, keyErr := agent.KeyOf(s.Token)
	return agent.Config{Key: key, Version: a.version, Ports: s.Ports, Local: local}, cmp.Or(err, keyErr)
}

func (a *server) serve(ctx context.Context, s serveRequest) (*AgentAddresses, error) {
	config, err := a.config(ctx, s.Settings)
	if err != nil {
		return nil, err
	}
	// The agent is this user's own, so it puts no limit of its own on the run.
	own := agent.ServerConfig{Config: config, MaxRun: 24 * time.Hour, Once: true}
	// The usual port comes first, since firewalls were opened for it.
	server, err := agent.Listen(ctx, fmt.Sprintf(":%d", s.Port), own)
	if errors.Is(err, syscall.EADDRINUSE) {
		server, err = agent.Listen(ctx, ":0", own)
	}
	if err != nil {
		return nil, err
	}
	a.serving.Go(func() { server.Serve(ctx) })
	return agentAddresses(server.Address().Port(), a.devices), nil
}
