package tune

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// offers are what the two hosts of a run with --multipath can do.
type offers unit.PerRole[multipath.Offer]

// offersOf is nil for a run without --multipath. listener is the end that is to have the extra ports.
func offersOf(client *agent.Client, listener unit.Role) (*offers, error) {
	both, err := client.Multipath()
	if both != nil && both.Of(listener).Flows < 2 {
		return nil, finding.WithHint(fmt.Errorf("the MPTCP endpoints of %s leave no room for kvtune's", listener), "ip mptcp endpoint show lists them")
	}
	return (*offers)(both), err
}

// widest is the set-up with the most flows that the listener has room for.
func (o *offers) widest(listener unit.Role) multipath.Setup {
	return multipath.Setup{Listener: listener, Flows: min(multipath.MaxFlows, (*unit.PerRole[multipath.Offer])(o).Of(listener).Flows)}
}

// Under MPTCP, a sender that reaches the edge of the peer's window sends past it, and a receiver whose buffer is full of small
// packets prunes them. Either drop waits for a timeout. So the send buffer is fixed, and the receive buffer so large that a slow reader seldom fills it.
const (
	usualSendBuffer = unit.MiB
	// The receive buffer as a multiple of that: the usual one, the least that is taken from the kernel's default, and the least of all.
	receivePerSend, enoughPerSend, fewestPerSend = 64, 16, 4
)

// buffers are the sockets' sizes under multipath.
type buffers struct {
	send    unit.Bytes // zero lets the kernel size it
	receive unit.Bytes
	// perSocket has UCX ask for the receive buffer, which net.core.rmem_max bounds. Else it is the kernel's default.
	perSocket bool
}

// buffersFor is the nearest to a send buffer that the hosts allow. link is nil if they were not probed.
func (o *offers) buffersFor(send unit.Bytes, link *probe.Link) buffers {
	b := buffers{send: send, receive: min(receivePerSend*max(send, usualSendBuffer), multipath.MaxReceiveBuffer)}
	if settable := min(o.Prefill.ReceiveBuffer, o.Decode.ReceiveBuffer); settable >= min(b.receive, enoughPerSend*send) {
		b.receive = min(b.receive, settable)
	} else {
		b.perSocket = true
	}
	if link == nil {
		return b
	}
	within := func(size, prefill, decode unit.Bytes) unit.Bytes {
		// A container may not show its node's limit, which then holds unseen.
		return min(size, cmp.Or(prefill, size), cmp.Or(decode, size)) / unit.KiB * unit.KiB
	}
	if b.send = within(b.send, link.Prefill.MaxSendBuffer, link.Decode.MaxSendBuffer); b.perSocket {
		b.receive = within(b.receive, link.Prefill.MaxRecvBuffer, link.Decode.MaxRecvBuffer)
		b.send = min(b.send, b.receive/fewestPerSend/unit.KiB*unit.KiB)
	}
	return b
}

func (b buffers) env() ucxenv.Set {
	env := ucxenv.Set{}
	if b.send > 0 {
		env[ucxenv.SendBuffer] = ucxenv.FormatSize(b.send)
	}
	if b.perSocket {
		env[ucxenv.RecvBuffer] = ucxenv.FormatSize(b.receive)
	}
	return env
}

// over gives the settings on a multipath set-up with these buffers, in place of any that they had.
func (b buffers) over(s settings, setup multipath.Setup) settings {
	if setup.ReceiveBuffer = b.receive; b.perSocket {
		setup.ReceiveBuffer = 0
	}
	s.env, s.multipath = s.env.Without(ucxenv.SendBuffer, ucxenv.RecvBuffer).With(ucxenv.Both(b.env())), setup
	return s
}

// TryMultipath sends kvtune's own data over a set-up for a moment, to see whether its flows open. link is nil if there was no probe.
func TryMultipath(client *agent.Client, setup multipath.Setup, link *probe.Link) (*result.MultipathTrial, error) {
	offered, err := offersOf(client, setup.Listener)
	switch {
	case err != nil:
		return nil, err
	case offered == nil:
		return nil, errors.New("kvtune was started without --multipath")
	case client.Loopback():
		return &result.MultipathTrial{Outcome: result.MultipathOneHost}, nil
	}
	const duration, deadline, tries = 300 * time.Millisecond, 20 * time.Second, 2
	s := offered.buffersFor(sendBufferFor(link), link).over(settings{env: ucxenv.Both(ucxenv.SegmentsOf(ucxenv.ForumSegment))}, setup)
	plan := transport.Plan{Op: profiles.Read, Pairs: 1, Steps: []transport.Step{{
		List: profiles.List{{Count: 16, Size: 2 * unit.MiB}}, Inflight: 8, Duration: unit.Duration(duration), LeadIn: unit.Duration(multipathLeadIn(link)),
	}}}
	if plan.Initiator() == setup.Listener {
		plan.Op = profiles.Write
	}
	tried := &result.MultipathTrial{Wanted: setup.Flows}
	// One lost announcement holds back those after it, so a short count gets a second look.
	for try := 0; try < tries && tried.Opened < tried.Wanted; try++ {
		report, err := client.Trial(trial.Request{Transport: trial.Builtin, Env: s.env, Plan: plan, Deadline: unit.Duration(deadline), Multipath: &s.multipath})
		if failure, failed := errors.AsType[*trial.Failure](err); failed {
			return &result.MultipathTrial{Outcome: result.MultipathFailed, Failure: failure.Error()}, nil
		} else if err != nil {
			return nil, err
		}
		tried.Traffic, tried.Rates.Rate = report.Multipath, report.Measurements[0].Rate()
	}
	tried.Outcome = outcomeOf(tried.Traffic)
	return tried, nil
}

func outcomeOf(traffic multipath.Traffic) result.MultipathOutcome {
	switch {
	case traffic.Opened > 1:
		return result.MultipathMeasured
	case traffic.Fallbacks > 0:
		return result.MultipathStripped
	}
	return result.MultipathBlocked
}

// multipathLeadIn lets the flows open, which they do one after the other.
func multipathLeadIn(link *probe.Link) time.Duration {
	if link == nil {
		return longestLeadIn
	}
	const least, roundTrips = 50 * time.Millisecond, 4 * multipath.MaxFlows
	return min(least+roundTrips*link.RTT.Std(), 2*time.Second)
}

// sendBufferFor holds what the link carries in a round trip. The kernel doubles it.
func sendBufferFor(link *probe.Link) unit.Bytes {
	size := usualSendBuffer
	for link != nil && size < link.MultiFlow.BytesIn(link.RTT.Std()) && size < multipath.MaxReceiveBuffer/enoughPerSend {
		size *= 2
	}
	return size
}

// noteMultipath records a trial in a result, with the findings that it gives.
func noteMultipath(r *result.Result, tried *result.MultipathTrial, listener unit.Role, allowed unit.PortRange) {
	r.MultipathTrial = tried
	r.Findings = append(r.Findings, diagnose.JudgeMultipath(tried, listener, multipath.Ports(allowed))...)
	finding.Sort(r.Findings)
}
