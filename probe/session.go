// Package probe collects facts about two hosts and the path between them: devices, path MTU, round-trip
// time, the goodput of one flow and of many, and what limits it. It needs no root and changes no setting.
package probe

import (
	"net/netip"

	"github.com/kvtune/kvtune/internal/dataport"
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

func (s Session) network() dataport.Network {
	return dataport.Network{Local: s.Local.Unmap(), Peer: s.Peer.Unmap(), Ports: s.Ports, Credential: s.Credential}
}

// onOneHost reports whether the traffic of a run stays on the loopback device.
func onOneHost(n dataport.Network) bool { return n.Peer.IsLoopback() || n.Peer == n.Local }
