// Package plan is the arithmetic of a disaggregated deployment: what a KV transfer costs, which stage limits
// the rest, and how GPUs are best split between prefill and decode. Everything here is a pure function.
package plan

import (
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// TransferTime is how long one request's KV takes at rate. No first token can come sooner, on any engine.
func TransferTime(t profiles.Transfer, rate unit.Rate) unit.Duration {
	return unit.Duration(rate.TimeFor(t.Bytes))
}

// NeededRate is the link speed at which size moves in maxTTFT: what the cap needs even if prefill took no time.
// It is zero without a cap.
func NeededRate(size unit.Bytes, maxTTFT unit.Duration) unit.Rate {
	return unit.RateOf(size, maxTTFT.Std())
}

// RequestsPerSecond is the highest rate of requests of the given KV size that a link carries.
func RequestsPerSecond(size unit.Bytes, link unit.Rate) float64 {
	return link.BytesPerSecond() / float64(size)
}

// KV holds the time of one request's KV against the TTFT cap. Any of the rates and the cap is zero where unknown, and so is its time.
func KV(t profiles.Transfer, defaultRate, tunedRate unit.Rate, maxTTFT unit.Duration) result.KV {
	kv := result.KV{Cap: maxTTFT}
	if tunedRate > 0 {
		kv.Tuned = TransferTime(t, tunedRate)
	}
	if tunedRate > 0 && defaultRate > 0 {
		kv.Default = TransferTime(t, defaultRate)
	}
	return kv
}

// A Stage is a part of the way that a request takes.
type Stage string

// The stages, in the order that a request passes them.
const (
	Prefill Stage = "prefill"
	Link    Stage = "link"
	Decode  Stage = "decode"
)

// Capacities are the requests a second that each stage could serve if nothing else held it back. Zero is unknown.
type Capacities struct {
	Prefill float64 `json:"prefill"`
	Link    float64 `json:"link"`
	Decode  float64 `json:"decode"`
}

// Limit is the known stage of least capacity, and that capacity. The stage is "" if none is known.
func (c Capacities) Limit() (Stage, float64) {
	limit, least := Stage(""), 0.0
	stages := [...]Stage{Prefill, Link, Decode}
	for i, capacity := range [...]float64{c.Prefill, c.Link, c.Decode} {
		if capacity > 0 && (limit == "" || capacity < least) {
			limit, least = stages[i], capacity
		}
	}
	return limit, least
}
