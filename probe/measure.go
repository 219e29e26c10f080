package probe

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
)

// Measure drives a probe. A fault of the network is a fact in the Link, not an error.
func Measure(ctx context.Context, session Session, options Options) (*Link, error) {
	if err := session.check(); err != nil {
		return nil, session.end(err)
	}
	ctx, cancel := context.WithTimeoutCause(ctx, maxProbeTime, fmt.Errorf("the probe ran past its limit of %s", maxProbeTime))
	defer cancel()
	d := &driver{session: session, progress: options.Progress, schedule: fullSchedule}
	if options.Quick {
		d.schedule = quickSchedule
	}
	d.deadline = time.Now().Add(d.schedule.budget)
	d.control.network = session.network()
	d.link = Link{Loopback: onOneHost(d.control.network), Ports: session.Ports}
	if err := d.run(ctx); err != nil {
		return nil, session.end(cmp.Or(context.Cause(ctx), err))
	}
	return &d.link, nil
}

// A driver is the end that decides what is measured.
type driver struct {
	session  Session
	progress func(string)
	schedule schedule
	deadline time.Time // for the loads that can be left out
	link     Link

	survey  *survey
	control target   // the responder's port on the control connection's path
	others  []target // its ports on the rest of link.Paths
	round   uint32
}

// call sends a request, does this end's part meanwhile, and returns the answer.
func call[T any](ctx context.Context, d *driver, r request, meanwhile func()) (T, error) {
	if err := wire.Send(d.session.Control, r); err != nil {
		var none T
		return none, err
	}
	meanwhile()
	return wire.Receive[T](ctx, d.session.Control)
}

func (d *driver) progressf(format string, args ...any) {
	if d.progress != nil {
		d.progress(fmt.Sprintf(format, args...))
	}
}

func (d *driver) markUnchecked(what, why string) {
	d.link.Unchecked = append(d.link.Unchecked, Unchecked{What: what, Why: why})
}

func (d *driver) run(ctx context.Context) error {
	d.progressf("reading both hosts")
	peer, err := call[greeting](ctx, d, request{Start: true}, func() { d.survey = surveyHost(ctx, d.control.network) })
	if err != nil {
		return err
	}
	if peer.Role == d.session.Role {
		return fmt.Errorf("both ends have the role %s", peer.Role)
	}
	if peer.TCPPort == 0 || !d.session.Ports.Contains(peer.TCPPort) {
		return fmt.Errorf("the peer named port %d, which this run does not allow", peer.TCPPort)
	}
	d.control.port = peer.TCPPort
	d.adopt(d.session.Role, d.survey.host, d.survey.unchecked)
	d.adopt(d.session.Role.Other(), peer.Host, peer.Unchecked)

	// A step that was cancelled must not be reported as a fault of the link.
	if err := cmp.Or(d.measureLink(ctx, peer.UDPPort), context.Cause(ctx)); err != nil {
		return err
	}
	drops, err := call[map[string]uint64](ctx, d, request{Finish: true}, func() {
		d.link.Host(d.session.Role).Drops = d.survey.drops()
	})
	d.link.Host(d.session.Role.Other()).Drops = drops
	return err
}

func (d *driver) adopt(role Role, host Host, unchecked []Unchecked) {
	host.Devices = host.Devices[:min(len(host.Devices), maxDevices)]
	*d.link.Host(role) = host
	for _, u := range unchecked {
		u.What = fmt.Sprintf("%s on %s", u.What, role)
		d.link.Unchecked = append(d.link.Unchecked, u)
	}
}

func (d *driver) measureLink(ctx context.Context, udpPort uint16) error {
	d.progressf("trying the data ports")
	if err := d.checkPorts(ctx); err != nil {
		return err
	}
	reachable := d.link.From(d.session.Role).Blocked == ""
	if reachable {
		d.progressf("measuring the round trip and the path MTU")
		rtt, err := d.control.roundTrip(ctx)
		if d.link.RTT = Duration(rtt); err != nil {
			d.markUnchecked("round-trip time", err.Error())
		}
		d.measureMTU(ctx, udpPort)
	}
	if err := d.findPaths(ctx, reachable); err != nil {
		return err
	}
	switch {
	case !reachable:
		d.markUnchecked("path MTU, round-trip time and bandwidth", "no data connection came about")
		return nil
	case d.link.BlackHole():
		d.markUnchecked("bandwidth and loss", "full-size packets do not arrive")
		return nil
	case d.link.PathMTU > 0 && d.link.FromPrefill.Vanished+d.link.FromDecode.Vanished > 0:
		// The kernel's own MTU probing gets there too, but only after seconds.
		d.control.options = clampSegments(d.link.PathMTU - ipHeader(d.control.network.Peer) - tcpHeader)
	}
	return d.measureRates(ctx)
}

// checkPorts dials in both directions, as UCX does.
func (d *driver) checkPorts(ctx context.Context) error {
	out, in := d.link.From(d.session.Role), d.link.From(d.session.Role.Other())
	dial := func() { out.Port, out.Blocked = d.control.port, d.control.obstacle(ctx) }
	if d.link.Loopback {
		dial()
		return nil
	}
	own := newDataServer(ctx, d.control.network)
	defer own.close()
	var err error
	if in.Port, err = own.listen(d.control.network.Local); err != nil {
		return noDataPort(err)
	}
	in.Blocked, err = call[string](ctx, d, request{DialBack: in.Port}, dial)
	return err
}

func describeFlows(count int, sender Role) string {
	flows := fmt.Sprintf("%d flows", count)
	if count == 1 {
		flows = "1 flow"
	}
	if sender == unit.Decode {
		return flows + " from decode to prefill"
	}
	return flows
}
