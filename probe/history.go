package probe

import (
	"math"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// steadyWithin is how far the rates in the two halves of a window may differ for the rate to count as steady.
const steadyWithin = 0.04

// A snapshot is the state of all the flows of a load at one time. Counts are totals so far, and times are means over the
// flows.
type snapshot struct {
	at            time.Time
	received      Bytes
	cpu           time.Duration
	behind        float64 // share of the sockets that were waiting for the process
	bufferFull    float64 // and of those that had their whole send buffer in flight
	rtt, peerFull time.Duration
	retransmits   Loss
}

// A history is the snapshots of a load, oldest first.
type history []snapshot

func (h history) span() time.Duration { return h[len(h)-1].at.Sub(h[0].at) }

// last is the shortest end of h that spans d, or all of it.
func (h history) last(d time.Duration) history {
	start := len(h) - 1
	for start > 0 && h[start:].span() < d {
		start--
	}
	return h[start:]
}

// rate is the least-squares slope of the bytes received. Data waits behind a lost packet and then arrives
// in a lump, which would tilt a rate taken from the two ends alone.
func (h history) rate() Rate {
	var sumT, sumB, sumTT, sumTB float64
	for _, m := range h {
		t, b := m.at.Sub(h[0].at).Seconds(), float64(m.received-h[0].received)
		sumT, sumB, sumTT, sumTB = sumT+t, sumB+b, sumTT+t*t, sumTB+t*b
	}
	n := float64(len(h))
	spread := n*sumTT - sumT*sumT
	if spread <= 0 {
		return 0
	}
	return unit.RateOf(Bytes((n*sumTB-sumT*sumB)/spread), time.Second)
}

func (h history) steady() bool {
	middle := len(h) / 2
	early, late := h[:middle+1].rate(), h[middle:].rate()
	return late > 0 && math.Abs(float64(early/late)-1) <= steadyWithin
}

func (h history) complete(l load) bool {
	return h.span() >= l.Most.Std() || (h.span() >= l.Least.Std() && h.last(l.Window.Std()).steady())
}

// settled is the part that figures are taken from: past slow start and any burst allowance.
func (h history) settled(window time.Duration) history {
	if end := h.last(window); end.steady() {
		return end
	}
	return h.last(max(window, h.span()/2))
}

func (h history) medianRTT() time.Duration {
	times := make([]time.Duration, len(h))
	for i, m := range h {
		times[i] = m.rtt
	}
	return unit.Quantile(times, 0.5)
}

// mean weighs each snapshot by the time before it, since a process that lacks CPU also takes fewer of them.
func (h history) mean(share func(snapshot) float64) float64 {
	var seconds float64
	for i, m := range h[1:] {
		seconds += share(m) * m.at.Sub(h[i].at).Seconds()
	}
	return hundredths(seconds / h.span().Seconds())
}

func hundredths(x float64) float64 { return math.Round(x*100) / 100 }
