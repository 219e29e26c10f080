package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/kvtune/kvtune/internal/wire"
)

// Respond serves one Measure, and returns when that does or ctx ends. It keeps to its own limits on time,
// flows and memory whatever it is asked, and dials nothing but one port of the peer.
func Respond(ctx context.Context, session Session) error {
	if err := session.check(); err != nil {
		return session.end(err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxProbeTime, fmt.Errorf("the probe ran past its limit of %s", maxProbeTime))
	defer cancel()
	r := responder{session: session, server: newDataServer(ctx, session.network())}
	defer r.server.close()
	return session.end(r.serve(ctx))
}

type responder struct {
	session Session
	server  *dataServer
	survey  *survey // nil until the start

	dialled, listened bool
}

func (r *responder) serve(ctx context.Context) error {
	for {
		next, err := wire.Receive[request](ctx, r.session.Control)
		// The ports close with ctx, and a probe that finished regardless would report them as blocked.
		if err := cmp.Or(context.Cause(ctx), err); err != nil {
			return err
		}
		if next.Finish {
			return r.finish()
		}
		if err := r.answer(ctx, next); err != nil {
			return err
		}
	}
}

func (r *responder) answer(ctx context.Context, next request) error {
	switch started := r.survey != nil; {
	case next.Start && !started:
		return r.start(ctx)
	case next.DialBack != 0 && started && !r.dialled:
		r.dialled = true
		return r.dialBack(ctx, next.DialBack)
	case next.Listen != nil && started && !r.listened:
		r.listened = true
		return r.listen(next.Listen)
	case next.Load != nil && started:
		return r.load(ctx, *next.Load)
	}
	return errors.New("the peer asked for a step that is unknown or out of turn")
}

func (r *responder) start(ctx context.Context) error {
	network := r.server.network
	port, err := r.server.listen(network.Local)
	if err != nil {
		return noDataPort(err)
	}
	r.survey = surveyHost(ctx, network)
	return wire.Send(r.session.Control, greeting{
		Role: r.session.Role, Host: r.survey.host, Unchecked: r.survey.unchecked, TCPPort: port, UDPPort: r.server.echo(),
	})
}

func (r *responder) dialBack(ctx context.Context, port uint16) error {
	if !r.session.Ports.Contains(port) {
		return fmt.Errorf("the peer named port %d, which this run does not allow", port)
	}
	return wire.Send(r.session.Control, target{network: r.server.network, port: port}.obstacle(ctx))
}

func (r *responder) listen(addresses []netip.Addr) error {
	if len(addresses) > maxPaths {
		return fmt.Errorf("the peer asked for %d more paths; the limit is %d", len(addresses), maxPaths)
	}
	ports := make([]uint16, len(addresses))
	for i, address := range addresses {
		if !slices.ContainsFunc(r.survey.host.Devices, func(d Device) bool { return d.Address == address }) {
			return fmt.Errorf("the peer asked for a port on %s, which is not the address of a device here", address)
		}
		ports[i], _ = r.server.listen(address) // the driver lists a 0 as unchecked
	}
	return wire.Send(r.session.Control, ports)
}

func (r *responder) load(ctx context.Context, l load) error {
	if err := l.check(); err != nil {
		return err
	}
	return wire.Send(r.session.Control, runLoad(ctx, r.server.takeParked(l.Round), l, r.session.Role, r.survey))
}

func (r *responder) finish() error {
	r.server.close()
	drops := map[string]uint64{}
	if r.survey != nil {
		drops = r.survey.drops()
	}
	return wire.Send(r.session.Control, drops)
}
