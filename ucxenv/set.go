// Package ucxenv models UCX env sets: the options, their value syntax, and the rules that
// the sets of a prefill and a decode worker must obey together.
package ucxenv

import (
	"maps"
	"slices"

	"github.com/kvtune/kvtune/internal/unit"
)

type (
	// Bytes is a size.
	Bytes = unit.Bytes
	// Role is one end of the transfer.
	Role = unit.Role
)

// The two roles. KV flows from prefill to decode.
const (
	Prefill = unit.Prefill
	Decode  = unit.Decode
)

// The variables that kvtune sets or reasons about.
const (
	TXSegSize    = "UCX_TCP_TX_SEG_SIZE"
	RXSegSize    = "UCX_TCP_RX_SEG_SIZE"
	PutEnable    = "UCX_TCP_PUT_ENABLE"
	MaxIOV       = "UCX_TCP_MAX_IOV"
	SendBuffer   = "UCX_TCP_SNDBUF"
	RecvBuffer   = "UCX_TCP_RCVBUF"
	PortRange    = "UCX_TCP_PORT_RANGE"
	NetDevices   = "UCX_NET_DEVICES"
	BridgeEnable = "UCX_TCP_BRIDGE_ENABLE"
	TLS          = "UCX_TLS"
	RndvScheme   = "UCX_RNDV_SCHEME"
	RMAPipeline  = "UCX_RMA_PPLN_ENABLE"
	MaxRMARails  = "UCX_MAX_RMA_RAILS"
	UseMutex     = "UCX_USE_MT_MUTEX"
)

// A Set maps variable names to values. A nil Set is UCX's defaults.
type Set map[string]string

// Names lists the variables in alphabetical order.
func (s Set) Names() []string { return slices.Sorted(maps.Keys(s)) }

// With is a copy of s in which the values of overrides win. It is never nil.
func (s Set) With(overrides Set) Set {
	merged := make(Set, len(s)+len(overrides))
	maps.Copy(merged, s)
	maps.Copy(merged, overrides)
	return merged
}

// Without is a copy of s that lacks the named variables. It is never nil.
func (s Set) Without(names ...string) Set {
	rest := s.With(nil)
	for _, name := range names {
		delete(rest, name)
	}
	return rest
}

// A Pair is the env of both ends.
type Pair struct {
	Prefill Set `json:"prefill"`
	Decode  Set `json:"decode"`
}

// Both gives each end a copy of s.
func Both(s Set) Pair { return Pair{Prefill: s.With(nil), Decode: s.With(nil)} }

// Of is the set of one role.
func (p Pair) Of(role Role) Set {
	if role == Prefill {
		return p.Prefill
	}
	return p.Decode
}

// With is a copy of p in which the values of overrides win.
func (p Pair) With(overrides Pair) Pair {
	return Pair{Prefill: p.Prefill.With(overrides.Prefill), Decode: p.Decode.With(overrides.Decode)}
}

// Without is a copy of p that lacks the named variables at both ends.
func (p Pair) Without(names ...string) Pair {
	return Pair{Prefill: p.Prefill.Without(names...), Decode: p.Decode.Without(names...)}
}
