package probe

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kvtune/kvtune/internal/unit"
)

// A schedule shares out the time of a probe. Its times are windows; each load has a warm-up before its window.
type schedule struct {
	budget        time.Duration
	first, others time.Duration // for the first single flow, and for each later load
	flowCounts    []int         // numbers of flows that are always tried
	further       []int         // and those tried while the rate keeps growing
	thorough      bool          // both directions, and a second try for a single flow that the CPU held back
}

var (
	fullSchedule = schedule{
		budget: 9200 * time.Millisecond, first: time.Second, others: 400 * time.Millisecond,
		flowCounts: []int{1, 2, 4, 8}, further: []int{16, 32, maxFlows}, thorough: true,
	}
	quickSchedule = schedule{
		budget: 4600 * time.Millisecond, first: 700 * time.Millisecond, others: 400 * time.Millisecond,
		flowCounts: []int{1, 8}, further: []int{32},
	}
)

const (
	leastWarmUp, mostWarmUp = 100 * time.Millisecond, 1500 * time.Millisecond
	// slowStartTrips is how many round trips TCP takes to open a window of some tens of megabytes.
	slowStartTrips = 12
	// Loss is counted at this part of the rate that the link has shown, and no faster than a core sends small packets.
	lossLoad, mostLossPace = 0.25, Rate(0.2)
	leastLossPace          = Rate(0.0002) // for each flow: 50 packets a second
	outOfTime              = "the probe's time was used up"
)

// A brokenLoad is a load that gave no figure, while the probe itself can go on.
type brokenLoad string

func (b brokenLoad) Error() string { return string(b) }

func (d *driver) measureRates(ctx context.Context) error {
	// Time is held back for what is still to come, so that an unsteady early load cannot crowd it out.
	pathLoads, reverseLoads := 0, 0
	if len(d.others) > 0 {
		pathLoads = min(len(d.others), 3) + 1
	}
	if d.schedule.thorough {
		reverseLoads = len(d.schedule.flowCounts) + 1
	}
	var err error
	if d.link.Flows, err = d.measureDirection(ctx, unit.Prefill, pathLoads+reverseLoads); err != nil {
		return err
	}
	d.link.summarise()
	if err := d.measurePaths(ctx, reverseLoads); err != nil || !d.schedule.thorough {
		return err
	}
	d.link.ReverseFlows, err = d.measureDirection(ctx, unit.Decode, 0)
	return err
}

func (l *Link) summarise() {
	for _, s := range l.Flows {
		if s.Flows == 1 {
			l.SingleFlow, l.SingleFlowLimit, l.Paths[0].Rate = s.Rate, s.Limit, s.Rate
		} else if s.Rate > l.MultiFlow {
			l.MultiFlow, l.MultiFlowLimit = s.Rate, s.Limit
		}
	}
}

// measureDirection measures the flows and the loss from one sender. It leaves time for the given number of later loads.
func (d *driver) measureDirection(ctx context.Context, sender Role, later int) ([]FlowSample, error) {
	samples, err := d.measureFlowCounts(ctx, sender, later+1)
	if err != nil {
		return nil, err
	}
	if sender == unit.Prefill && len(samples) > 0 {
		if err := d.confirm(ctx, samples, later+1); err != nil {
			return nil, err
		}
	}
	if err := d.measureLoss(ctx, sender, samples); err != nil {
		return nil, err
	}
	nameLimits(samples, &d.link, sender)
	return samples, nil
}

func (d *driver) measureFlowCounts(ctx context.Context, sender Role, later int) ([]FlowSample, error) {
	var samples []FlowSample
	counts := d.schedule.flowCounts
	for i, flows := range slices.Concat(counts, d.schedule.further) {
		what := describeFlows(flows, sender)
		if i >= len(counts) && (!stillScaling(samples) || d.spare(later+2) < 0) {
			break
		}
		// One flow and many, the way that KV goes, are measured however late it is.
		if needed := sender == unit.Prefill && (i == 0 || i == len(counts)-1); !needed && d.spare(1) < 0 {
			d.markUnchecked(what, outOfTime)
			continue
		}
		window := d.schedule.others
		if i == 0 && sender == unit.Prefill {
			window = d.schedule.first
		}
		sample, err := d.sample(ctx, what, d.repeated(flows), d.plan(sender, window, later+max(len(counts)-i-1, 0)))
		if err != nil {
			return nil, err
		}
		if sample.Flows > 0 {
			samples = append(samples, sample)
		}
	}
	return samples, nil
}

// confirm repeats the measurements that later samples make suspect: rates that a shaper's burst allowance may have raised,
// and a slow single flow, which may have been a passing disturbance.
func (d *driver) confirm(ctx context.Context, samples []FlowSample, later int) error {
	final := samples[len(samples)-1]
	shaped := !cpuBound(final, &d.link, unit.Prefill)
	for i, s := range samples[:len(samples)-1] {
		high := shaped && s.Rate > final.Rate*burstMargin
		low := s.Flows == 1 && s.Rate*burstMargin < final.Rate
		if s.Flows == 1 && cpuBound(s, &d.link, unit.Prefill) {
			low = shaped || d.schedule.thorough
		}
		if !high && (!low || d.spare(later+1) < 0) {
			continue
		}
		again, err := d.sample(ctx, describeFlows(s.Flows, unit.Prefill)+" again", d.repeated(s.Flows), d.plan(unit.Prefill, d.schedule.others, later))
		switch {
		case err != nil:
			return err
		case again.Flows > 0 && high && s.Rate > again.Rate*burstMargin:
			if s.Rate > again.Rate*scalingMargin {
				d.link.Burst = max(d.link.Burst, s.Rate)
			}
			samples[i] = again
		case low && again.Rate > s.Rate:
			samples[i] = again
		}
	}
	return nil
}

// measureLoss tells loss on the path from the loss that flows cause themselves by filling a queue.
func (d *driver) measureLoss(ctx context.Context, sender Role, samples []FlowSample) error {
	var total Loss
	for _, s := range samples {
		total.Sent, total.Lost = total.Sent+s.Retransmits.Sent, total.Lost+s.Retransmits.Lost
	}
	what := "loss from " + string(sender)
	switch {
	case len(samples) == 0 && sender == unit.Prefill:
		// Heavy loss can stall every load, and is then the one thing to report.
	case len(samples) == 0:
		return nil
	case total.Sent == 0:
		d.markUnchecked(what+", and what limits the flows", "the system does not count TCP's segments")
		return nil
	case total.Lost == 0 || d.link.Loopback:
		d.link.From(sender).Loss = Loss{Sent: total.Sent}
		return nil
	case sender == unit.Decode && d.spare(1) < 0:
		d.markUnchecked(what, outOfTime)
		return nil
	}
	// Several flows, so that one that waits for a timeout does not stop the count.
	const flows = 8
	l := d.plan(sender, d.schedule.others, 0)
	l.Most = l.Least
	l.Pace = leastLossPace
	if len(samples) > 0 {
		oneFlow := samples[0].Rate / Rate(samples[0].Flows)
		l.Pace = max(l.Pace, min(oneFlow*lossLoad, min(bestRate(samples)*lossLoad, mostLossPace)/flows))
	}
	paced, err := d.sample(ctx, what, d.repeated(flows), l)
	d.link.From(sender).Loss = paced.Retransmits
	return err
}

func (d *driver) measurePaths(ctx context.Context, later int) error {
	if len(d.others) == 0 {
		return nil
	}
	all := append([]target{d.control}, d.others...)
	together, err := d.sample(ctx, "all paths at once", all, d.plan(unit.Prefill, d.schedule.others, later+len(d.others)))
	if err != nil {
		return err
	}
	d.link.AllPaths = together.Rate
	for i, t := range d.others {
		path := &d.link.Paths[i+1]
		what := fmt.Sprintf("the rate from %s to %s", path.PrefillDevice, path.DecodeDevice)
		if i > 0 && d.spare(later+1) < 0 {
			d.markUnchecked(what, outOfTime)
			continue
		}
		alone, err := d.sample(ctx, what, []target{t}, d.plan(unit.Prefill, d.schedule.others, later+len(d.others)-i-1))
		if err != nil {
			return err
		}
		path.Rate = alone.Rate
	}
	return nil
}

func (d *driver) repeated(flows int) []target { return slices.Repeat([]target{d.control}, flows) }

func (d *driver) warmUp() time.Duration {
	return min(max(slowStartTrips*d.link.RTT.Std(), leastWarmUp), mostWarmUp)
}

// spare is the time that would be left after so many more loads.
func (d *driver) spare(loads int) time.Duration {
	const setUp = 30 * time.Millisecond
	return time.Until(d.deadline) - time.Duration(loads)*(setUp+d.warmUp()+d.schedule.others)
}

// plan times a load. One whose rate is still changing may run on by up to its window, using at most half of the time that
// the later loads do not need.
func (d *driver) plan(sender Role, window time.Duration, later int) load {
	least := d.warmUp() + window
	extra := min(max((d.spare(later)-least)/2, 0), window)
	return load{Sender: sender, Window: Duration(window), Least: Duration(least), Most: Duration(least + extra)}
}

// sample runs one flow to each target. A load that breaks is listed as unchecked, and gives the zero sample.
func (d *driver) sample(ctx context.Context, what string, targets []target, l load) (FlowSample, error) {
	d.progressf("measuring %s", what)
	sample, err := d.runLoad(ctx, targets, l)
	if broken, ok := errors.AsType[brokenLoad](err); ok {
		d.markUnchecked(what, string(broken))
		return FlowSample{}, context.Cause(ctx)
	}
	return sample, err
}

func (d *driver) runLoad(ctx context.Context, targets []target, l load) (FlowSample, error) {
	d.round++
	l.Round = d.round
	conns, err := park(ctx, targets, l.Round)
	defer abort(conns...)
	if err != nil {
		return FlowSample{}, brokenLoad(err.Error())
	}
	var reports unit.PerRole[loadReport]
	*reports.Of(d.session.Role.Other()), err = call[loadReport](ctx, d, request{Load: &l}, func() {
		*reports.Of(d.session.Role) = runLoad(ctx, conns, l, d.session.Role, d.survey)
	})
	if err != nil {
		return FlowSample{}, err
	}
	sent, received := reports.Of(l.Sender), reports.Of(l.Sender.Other())
	if failed := cmp.Or(received.Failed, sent.Failed); failed != "" {
		return FlowSample{}, brokenLoad(failed)
	}
	if received.Rate <= 0 && l.Pace == 0 {
		return FlowSample{}, brokenLoad("the data stopped arriving")
	}
	for _, role := range unit.Roles() {
		settings := &d.link.Host(role).TCP
		settings.Congestion = cmp.Or(reports.Of(role).Congestion, settings.Congestion)
	}
	received.Effort.BufferFull = sent.PeerFull
	return FlowSample{
		Flows: len(conns), Rate: received.Rate, RTT: sent.RTT, Retransmits: sent.Retransmits,
		Sender: sent.Effort, Receiver: received.Effort,
	}, nil
}

// park opens a connection to each target and leaves it ready for a load. It gives those that it opened, even on an error.
func park(ctx context.Context, targets []target, round uint32) ([]*net.TCPConn, error) {
	conns := make([]*net.TCPConn, len(targets))
	var dials errgroup.Group
	for i, t := range targets {
		dials.Go(func() error {
			conn, err := t.connect(ctx)
			if err != nil {
				return err
			}
			conns[i] = conn
			defer context.AfterFunc(ctx, func() { abort(conn) })()
			if err = conn.SetDeadline(time.Now().Add(connectWait)); err == nil {
				_, err = ask(conn, dataRequest{opPark, round})
			}
			return err
		})
	}
	err := dials.Wait()
	return slices.DeleteFunc(conns, func(conn *net.TCPConn) bool { return conn == nil }), err
}
