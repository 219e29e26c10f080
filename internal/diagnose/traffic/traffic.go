// Package traffic is what logs and metrics say about a worker's transfers and requests, in one form for both.
package traffic

import (
	"math"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// Transfers are the KV transfers that ended in one stretch of time. Engines count one for each rank.
type Transfers struct {
	At          finding.Evidence `json:"at"`
	Count       float64          `json:"count"`
	Size        unit.Bytes       `json:"mean_bytes"`
	Time        unit.Duration    `json:"mean_ms"` // from post to completion, so waiting behind others is part of it
	Post        unit.Duration    `json:"mean_post_ms,omitzero"`
	Descriptors float64          `json:"mean_descriptors,omitzero"`
	Window      unit.Duration    `json:"window_ms,omitzero"` // absent where the stretch is unknown, as with one scrape
	// Overlapped says that Time includes prefill compute, as in SGLang, so that no rate follows from it.
	Overlapped bool `json:"overlapped,omitempty"`
}

// Each is the speed of one transfer: what vLLM prints as throughput. With k in flight it is about 1/k of the path's.
func (t Transfers) Each() unit.Rate { return unit.RateOf(t.Size, t.Time.Std()) }

// InFlight is how many transfers were under way on average, or zero if the window is unknown.
func (t Transfers) InFlight() float64 {
	if t.Window <= 0 {
		return 0
	}
	return t.Count * float64(t.Time) / float64(t.Window)
}

// Mean is the bytes delivered over the whole window, idle time included, or zero if the window is unknown.
func (t Transfers) Mean() unit.Rate { return t.Each() * unit.Rate(t.InFlight()) }

// Together is the least that the path must have carried while it was busy.
func (t Transfers) Together() unit.Rate { return max(t.Each(), t.Mean()) }

// Load is a worker's requests at one moment. A figure that the source lacks is nil.
type Load struct {
	At           []finding.Evidence `json:"at"`
	Running      *float64           `json:"running,omitempty"`
	Waiting      *float64           `json:"waiting,omitempty"`
	Transferring *float64           `json:"transferring,omitempty"` // requests that wait for their KV
	Preempted    *float64           `json:"preempted,omitempty"`
	KVUsage      *float64           `json:"kv_usage,omitempty"` // from 0 to 1
}

// AtLeast reports whether a figure is known and has reached limit.
func AtLeast(figure *float64, limit float64) bool { return figure != nil && *figure >= limit }

// Below reports whether a figure is known and is under limit.
func Below(figure *float64, limit float64) bool { return figure != nil && *figure < limit }

// Active reports whether the worker had any request.
func (l Load) Active() bool {
	return AtLeast(l.Running, 1) || AtLeast(l.Waiting, 1) || AtLeast(l.Transferring, 1)
}

// largestFigure is above any real count, size or time, and leaves room for sums in an int64.
const largestFigure = 1e18

// Plausible rejects the NaN, infinite and negative figures that engines print for "no data".
func Plausible(figure float64) bool { return figure >= 0 && figure < largestFigure }

// Span converts a figure in the given unit of time.
func Span(figure float64, per time.Duration) unit.Duration {
	return unit.Duration(math.Round(min(figure*float64(per), largestFigure)))
}

// Size converts a figure in the given unit of size.
func Size(figure float64, per unit.Bytes) unit.Bytes {
	return unit.Bytes(math.Round(min(figure*float64(per), largestFigure)))
}
