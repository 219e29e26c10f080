package probe

import (
	"math"
	"slices"
	"time"
)

const (
	// scalingMargin is how much more several flows must move than one for that one to count as limited on its own.
	scalingMargin = 1.25
	// burstMargin is a difference between two samples of one link that is more than their error.
	burstMargin = 1.05
	// The link is not yet full while the rate grows with at least this power of the number of flows. It is
	// well below 1, as flows that hash to one queue or one member of a bond share it.
	scalingPower = 0.4
	// A cause counts as what limited the flows if they waited for it for at least this share of the time.
	mostly = 0.5
	// A core counts as fully used from this much, as part of its time goes to interrupts that no process is charged for.
	fullCore = 0.8
	// On a host that is full, a process that takes this much of a core is competing for more.
	contendingCore = 0.3
	// jitter is what the hosts alone may add to a round trip.
	jitter = Duration(200 * time.Microsecond)
)

func bestRate(samples []FlowSample) (best Rate) {
	for _, s := range samples {
		best = max(best, s.Rate)
	}
	return best
}

// stillScaling reports whether the last step up in flows paid.
func stillScaling(samples []FlowSample) bool {
	if len(samples) < 2 {
		return false
	}
	fewer, more := samples[len(samples)-2], samples[len(samples)-1]
	return float64(more.Rate/fewer.Rate) >= math.Pow(float64(more.Flows)/float64(fewer.Flows), scalingPower)
}

func cpuBound(s FlowSample, link *Link, sender Role) bool {
	exhausted := func(e Effort, cpu CPU) bool {
		usable := float64(max(min(s.Flows, cpu.Cores), 1))
		crowded := e.HostBusy >= fullCore && e.Cores >= contendingCore*usable
		return crowded || e.Throttled >= mostly || e.Cores >= fullCore*usable || e.Interrupts >= fullCore
	}
	return link.Loopback || s.Sender.Behind+s.Receiver.Behind >= mostly ||
		exhausted(s.Sender, link.Host(sender).CPU) || exhausted(s.Receiver, link.Host(sender.Other()).CPU)
}

// crowdedOut reports whether the network ran dry because a host had no CPU to spare. A process that is kept off its core
// also delays acknowledgements, which looks like a full buffer. Under a cap on the flow, by contrast, data waits to be
// sent.
func crowdedOut(s FlowSample, idle Duration) bool {
	hostFull := max(s.Sender.HostBusy, s.Receiver.HostBusy) >= fullCore
	ranDry := s.Sender.Behind > 0 && s.Sender.Behind+s.Sender.BufferFull >= mostly
	// A long path with no queue on it explains a full buffer by itself.
	return hostFull && ranDry && (idle < jitter || queued(s, idle))
}

// queued reports whether the round trip grew under the load. That means a standing queue, so something on the path was
// full.
func queued(s FlowSample, idle Duration) bool {
	return s.RTT > idle*3/2+jitter
}

// fillsALink is a stricter form of queued for a lossy path, where late acknowledgements also lengthen the round trip. A
// real queue holds a packet of each flow, and does not go away with more flows.
func fillsALink(samples []FlowSample, link *Link) bool {
	return !slices.ContainsFunc(samples, func(s FlowSample) bool {
		return !queued(s, link.RTT) || s.Rate.BytesIn((s.RTT-link.RTT).Std()) < Bytes(s.Flows)*link.PathMTU
	})
}

// nameLimits says of each sample, by rising number of flows, what held it back.
func nameLimits(samples []FlowSample, link *Link, sender Role) {
	best, scaling := bestRate(samples), stillScaling(samples)
	lossy := link.FromPrefill.Loss.Significant() || link.FromDecode.Loss.Significant() // lost acknowledgements stall a flow too
	for i := range samples {
		s := &samples[i]
		roomLeft := scaling || best >= s.Rate*scalingMargin
		switch {
		case s.Retransmits.Sent == 0:
			// Without TCP_INFO the causes cannot be told apart.
		case cpuBound(*s, link, sender) || (roomLeft && crowdedOut(*s, link.RTT)):
			s.Limit = LimitCPU
		case s.Sender.BufferFull+s.Receiver.BufferFull >= mostly && !queued(*s, link.RTT):
			s.Limit = LimitWindow
		case lossy && (roomLeft || !fillsALink(samples[i:], link)):
			s.Limit = LimitLoss
		case roomLeft:
			s.Limit = LimitFlow
		case len(samples) > 1:
			s.Limit = LimitLink
		}
	}
}
