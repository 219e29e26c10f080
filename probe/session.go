// Package probe collects facts about a host and the path to its peer.
package probe

import (
	"context"
	"errors"
	"net/netip"

	"github.com/kvtune/kvtune/internal/wire"
)

// A Channel carries whole messages, in order, to and from a peer that the caller has authenticated.
type Channel = wire.Channel

// A Session is one end of a probe. One end calls Measure while the other calls Respond.
type Session struct {
	Control     Channel
	Role        Role       // of this end
	Local, Peer netip.Addr // the two ends of the control connection
	Ports       PortRange  // the same at both ends
	Credential  [16]byte   // random, the same at both ends; every data connection and datagram carries it
}

// Options shape a probe.
type Options struct {
	Quick    bool         // leave out what tuning does not need
	Progress func(string) // told each step, if not nil
}

// Measure drives a probe. A fault of the network is a fact in the Link, not an error.
func Measure(_ context.Context, _ Session, _ Options) (*Link, error) {
	return nil, errors.ErrUnsupported
}

// Respond serves one Measure, and returns when that does.
func Respond(_ context.Context, _ Session) error { return errors.ErrUnsupported }
