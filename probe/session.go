// Package probe collects facts about two hosts and the path between them: devices, path MTU, round-trip
// time, the goodput of one flow and of many, and what limits it. It needs no root and changes no setting.
package probe

import (
	"errors"
	"fmt"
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

// check refuses a session that would give a probe with the wrong meaning, or with ports that anyone may use.
func (s Session) check() error {
	switch {
	case s.Role != Prefill && s.Role != Decode:
		return fmt.Errorf("the session's Role is %q, and must be Prefill or Decode", s.Role)
	case !s.Local.IsValid() || !s.Peer.IsValid():
		return errors.New("the session needs a Local and a Peer address")
	case s.Credential == [16]byte{}:
		return errors.New("the session needs a random Credential")
	}
	return nil
}

// end makes the peer fail with this end, where it would otherwise wait out its own limit.
func (s Session) end(err error) error {
	if err != nil {
		_ = wire.SendError(s.Control, err) // the channel may be what failed
	}
	return err
}

func (s Session) network() dataport.Network {
	return dataport.Network{Local: s.Local.Unmap(), Peer: s.Peer.Unmap(), Ports: s.Ports, Credential: s.Credential}
}

// onOneHost reports whether the traffic of a run stays on the loopback device.
func onOneHost(n dataport.Network) bool { return n.Peer.IsLoopback() || n.Peer == n.Local }
