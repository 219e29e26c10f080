package remote

import (
	"context"
	"errors"
	"net/netip"
	"time"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
)

// Command is the hidden subcommand that calls ServeRequests.
const Command = "attend"

// protocolVersion must change with any request or reply, and with any type that those hold.
const protocolVersion = 3

// sshd and a kubelet can take hours to notice that a network is gone, so neither end waits for them to close the stream.
var limits = wire.Limits{Frame: int(result.MaxFileSize), Silence: time.Minute, Unread: 4096}

type hello struct {
	Protocol int    `json:"protocol"`
	Version  string `json:"version"`
}

// A request has one field set.
type request struct {
	Inspect *InspectRequest `json:"Look"`
	Serve   *serveRequest
	Run     *runRequest `json:"Lead"`
}

// A reply has one field set. Any number with Progress come before the answer.
type reply struct {
	Progress   string
	Inspection *Inspection     `json:"View"`
	Agent      *AgentAddresses `json:"Invitation"`
	Result     *result.Result
}

// Settings configure one end of a run.
type Settings struct {
	Token string // it travels on stdin, where no other process can see it
	Ports unit.PortRange
	Local trial.Local // only the libraries that the user named
	// Likely are the paths of this host's libraries. An ssh login activates no Python environment, so on hosts that are
	// set up alike these are a better guess than a search. The libraries of an inspected worker take precedence.
	Likely trial.Libraries
}

type serveRequest struct {
	Settings
	Port uint16
}

type runRequest struct {
	Settings
	Role  unit.Role
	Agent AgentAddresses `json:"Invitation"`
	Task  tune.Task
}

// Serve starts an agent for one run, on port if that is free. If known is valid, it is the likeliest address of that end.
func (e *End) Serve(ctx context.Context, s Settings, port uint16, known netip.Addr) (AgentAddresses, error) {
	r, err := e.call(ctx, request{Serve: &serveRequest{s, port}}, nil)
	if err != nil || r.Agent == nil {
		return AgentAddresses{}, orNoAnswer(err)
	}
	return r.Agent.startingWith(known, e.sshAddress), nil
}

// RunTask has this end do a task with the agent of another. None of the measured traffic comes this way.
func (e *End) RunTask(ctx context.Context, s Settings, role unit.Role, agent AgentAddresses, task tune.Task, progress func(string)) (*result.Result, error) {
	r, err := e.call(ctx, request{Run: &runRequest{s, role, agent, task}}, progress)
	if err != nil || r.Result == nil {
		return nil, orNoAnswer(err)
	}
	return r.Result, nil
}

// Inspect watches the worker there. It loads no link.
func (e *End) Inspect(ctx context.Context, l InspectRequest) (Inspection, error) {
	r, err := e.call(ctx, request{Inspect: &l}, nil)
	if err != nil || r.Inspection == nil {
		return Inspection{}, orNoAnswer(err)
	}
	return *r.Inspection, nil
}

func orNoAnswer(err error) error {
	if err == nil {
		return errors.New("the kvtune there gave no answer")
	}
	return err
}

func (e *End) call(ctx context.Context, req request, progress func(string)) (r reply, err error) {
	for err = wire.Send(e.conn, req); err == nil; {
		if r, err = wire.Receive[reply](ctx, e.conn); r.Progress == "" {
			break
		} else if progress != nil {
			progress(r.Progress)
		}
	}
	return r, e.explain(err)
}
