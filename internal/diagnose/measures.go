package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// Published transfers from GPU memory with UCX's default segments run at 2 to 5 Gbit/s, whatever the link.
	defaultBandLow, defaultBandHigh unit.Rate = 2, 5.5
	// beyondTCP is more than one transfer can get over TCP, so such a rate shows RDMA or NVLink.
	beyondTCP unit.Rate = 50
	// A transfer that takes slowTransferTime adds as much to TTFT as a short prefill does.
	slowTransferTime = unit.Duration(250 * time.Millisecond)
	// Below minTimedTransfer, the engine's own step is so much of the measured time that no rate can be derived.
	minTimedTransfer = unit.Duration(50 * time.Millisecond)
	// Transfers queue when queueDepth requests' worth are in flight, and each takes queueTime.
	queueDepth = 3
	queueTime  = unit.Duration(500 * time.Millisecond)
	// nearLimit is the share of a measured socket rate that a transfer can be expected to reach.
	nearLimit = 0.8
)

// transfers gives the transfer statistics from all logs and metrics.
func (f *Facts) transfers() []traffic.Transfers {
	var all []traffic.Transfers
	for _, side := range f.sides(nil) {
		for _, reading := range side.Metrics {
			if reading.Transfers != nil {
				all = append(all, *reading.Transfers)
			}
		}
		for _, log := range side.Logs {
			all = append(all, log.Transfers...)
		}
	}
	return filtered(all, func(t traffic.Transfers) bool { return t.Count > 0 && t.Time > 0 && t.Size > 0 })
}

// timed gives the statistics from which a rate can be derived. If any cover a known window of time, it gives only those.
func (f *Facts) timed() []traffic.Transfers {
	timed := filtered(f.transfers(), func(t traffic.Transfers) bool { return !t.Overlapped })
	if windowed := filtered(timed, func(t traffic.Transfers) bool { return t.Window > 0 }); len(windowed) > 0 {
		return windowed
	}
	return timed
}

// medianByTime gives the median by rate, weighted by time: half of the time that requests spent in transfer saw a lower
// rate.
func medianByTime(all []traffic.Transfers) (traffic.Transfers, bool) {
	slices.SortStableFunc(all, func(a, b traffic.Transfers) int { return cmp.Compare(a.Together(), b.Together()) })
	remaining := 0.0
	for _, t := range all {
		remaining += t.Count * float64(t.Time) / 2
	}
	for _, t := range all {
		if remaining -= t.Count * float64(t.Time); remaining <= 0 {
			return t, true
		}
	}
	return traffic.Transfers{}, false
}

// medianTransfers gives the transfer statistics that rules judge by, and whether there are any.
func (f *Facts) medianTransfers() (traffic.Transfers, bool) { return medianByTime(f.timed()) }

// ranks is the tensor parallelism of a role, or of either, taken as 1 where unknown.
func (f *Facts) ranks(role ...unit.Role) int {
	if config := f.option(engine.TP, role...); config != nil {
		if ranks, err := strconv.Atoi(config.Option(engine.TP)); err == nil {
			return min(max(ranks, 1), 1024)
		}
	}
	return 1
}

// requestRate is the rate that one request's KV gets. Its ranks transfer in parallel, so one transfer's rate is multiplied
// by their number. The mean over the window includes all ranks already.
func (f *Facts) requestRate(t traffic.Transfers) unit.Rate {
	return max(t.Each()*unit.Rate(f.ranks(unit.Decode)), t.Mean())
}

// queued reports whether transfers wait behind one another.
func (f *Facts) queued() bool {
	t, ok := f.medianTransfers()
	return ok && t.Time >= queueTime && t.InFlight() >= float64(queueDepth*f.ranks())
}

// inDefaultBand reports whether transfers take long, at no more than the rate that default segments give.
func (f *Facts) inDefaultBand() bool {
	t, ok := f.medianTransfers()
	return ok && t.Time >= slowTransferTime && t.Together() <= defaultBandHigh
}

// busySockets gives the sockets that carried data for a process with UCX, the fastest of each process first.
func (f *Facts) busySockets() []process.Socket {
	var busy []process.Socket
	for _, p := range f.processes() {
		busy = append(busy, filtered(p.Sockets, func(s process.Socket) bool { return s.Rate() > 0 && !s.Unanswered && p.Library != "" })...)
	}
	return busy
}

// kvMoves reports whether KV was seen to move.
func (f *Facts) kvMoves() bool { return len(f.transfers()) > 0 || len(f.busySockets()) > 0 }

// An observedRate is a rate and the evidence for it.
type observedRate struct {
	rate unit.Rate
	at   finding.Evidence
}

// achieved is the most that one worker's transfers were seen to get: all its engines or processes together.
func (f *Facts) achieved() observedRate {
	var best observedRate
	consider := func(m observedRate) {
		if m.rate > best.rate {
			best = m
		}
	}
	if t, ok := f.medianTransfers(); ok {
		consider(observedRate{t.Together(), t.At})
	}
	for _, side := range f.sides(nil) {
		sums := map[[2]string]unit.Rate{}
		for _, r := range side.Metrics {
			if r.Transfers != nil {
				sums[[2]string{r.Source, r.Worker}] += r.Transfers.Mean()
				consider(observedRate{sums[[2]string{r.Source, r.Worker}], r.Transfers.At})
			}
		}
		for _, p := range side.Processes {
			for _, s := range filtered(p.Sockets, func(s process.Socket) bool { return !staysOnHost(s) }) {
				sums[[2]string{"", p.Instance}] += s.Rate()
				consider(observedRate{sums[[2]string{"", p.Instance}], quoteSocket(p, p.Sockets[0])})
			}
		}
	}
	return best
}

func staysOnHost(s process.Socket) bool {
	return s.Remote.Addr().IsLoopback() || s.Remote.Addr() == s.Local.Addr()
}

// linkLimit is what many flows get, and flowLimit what one does. The rate is zero where unknown.
func (f *Facts) linkLimit() observedRate {
	if f.LinkRate == 0 && f.Link != nil && !f.Link.Loopback {
		return observedRate{f.Link.MultiFlow, finding.Evidence{Source: "probe", Text: fmt.Sprintf("many flows get %s", f.Link.MultiFlow)}}
	}
	return observedRate{f.LinkRate, finding.Evidence{Source: "--link-gbps", Text: fmt.Sprintf("many flows get %s", f.LinkRate)}}
}

func (f *Facts) flowLimit() observedRate {
	if f.FlowRate == 0 && f.Link != nil && !f.Link.Loopback {
		return observedRate{f.Link.SingleFlow, finding.Evidence{Source: "probe", Text: fmt.Sprintf("one flow gets %s", f.Link.SingleFlow)}}
	}
	return observedRate{f.FlowRate, finding.Evidence{Source: "--flow-gbps", Text: fmt.Sprintf("one flow gets %s", f.FlowRate)}}
}

// fillsLink reports whether transfers were seen to take nearly all of the link.
func (f *Facts) fillsLink() bool {
	link := f.linkLimit().rate
	return link > 0 && f.achieved().rate >= nearLimit*link
}

// loads gives the moments at which a role's workers had requests.
func (f *Facts) loads(role unit.Role) []traffic.Load {
	var all []traffic.Load
	for _, reading := range f.Workers.Of(role).Metrics {
		all = append(all, reading.Load)
	}
	for _, log := range f.Workers.Of(role).Logs {
		all = append(all, log.Loads...)
	}
	return filtered(all, func(l traffic.Load) bool { return l.Active() || traffic.AtLeast(l.KVUsage, fullCache) })
}

// frequentLoad gives a sample in which a role was in some state, provided that it was so in at least a third of its busy
// samples.
func (f *Facts) frequentLoad(role unit.Role, inState func(traffic.Load) bool) (traffic.Load, bool) {
	all := f.loads(role)
	matching := filtered(all, inState)
	if len(matching) == 0 || 3*len(matching) < len(all) {
		return traffic.Load{}, false
	}
	return matching[len(matching)/2], true
}

func orZero(figure *float64) float64 {
	if figure == nil {
		return 0
	}
	return *figure
}

// inBothUnits gives a rate in Gbit/s, and in MiB/s as the engines print it.
func inBothUnits(rate unit.Rate) string {
	return fmt.Sprintf("%s (%.0f MiB/s)", rate, rate.BytesPerSecond()/float64(unit.MiB))
}

func quoteSocket(p process.Snapshot, s process.Socket) finding.Evidence {
	text := fmt.Sprintf("%s to %s", s.Local, s.Remote)
	if s.Device != "" {
		text += " on " + s.Device
	}
	switch {
	case s.Unanswered:
		text += " has had no answer to its SYN for " + p.Window.String()
	case s.Stalled:
		text += " keeps retransmitting, and nothing is acknowledged"
	case s.Sent >= s.Received:
		text += " sends " + s.Sent.String()
	default:
		text += " receives " + s.Received.String()
	}
	return finding.Evidence{Source: p.Source, Text: text}
}
