package process

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
)

// A Socket is one TCP connection of the process during the window.
type Socket struct {
	Local    netip.AddrPort `json:"local"`
	Remote   netip.AddrPort `json:"remote"`
	Device   string         `json:"device,omitempty"` // the one that has the local address
	Sent     unit.Rate      `json:"sent_gbps,omitzero"`
	Received unit.Rate      `json:"received_gbps,omitzero"`
	RTT      unit.Duration  `json:"rtt_ms,omitzero"`
	// Shares of the window in which sending was held back by the peer's window, or by the send buffer.
	WindowLimited float64 `json:"window_limited,omitzero"`
	BufferLimited float64 `json:"buffer_limited,omitzero"`
	// Resent is the share of the bytes sent that were retransmissions.
	Resent float64 `json:"resent,omitzero"`
	// Unanswered says that the connection request went without an answer for the whole window.
	Unanswered bool `json:"unanswered,omitempty"`
	// Stalled says that a full-size packet is being sent again and again, and nothing was acknowledged.
	Stalled bool       `json:"stalled,omitempty"`
	MTU     unit.Bytes `json:"mtu,omitzero"`
	// Under Multipath TCP, the flows that carried its data and all that it has. Its rates are their sums, and the rest is of the busiest.
	Flows  int `json:"flows,omitzero"`
	Opened int `json:"opened_flows,omitzero"`
}

// Rate is the rate in the busier direction.
func (s Socket) Rate() unit.Rate { return max(s.Sent, s.Received) }

// A flow is one TCP socket. Those of a multipath connection have its inode.
type flow struct {
	inode  uint32
	cookie [2]uint32
}

type socketCounters struct {
	Socket
	acked, received, sent, resent     unit.Bytes
	windowLimited, bufferLimited      time.Duration
	connecting, backingOff, listening bool
}

// leastRate is above what an engine's control connections carry, so slower sockets are left out.
const leastRate unit.Rate = 0.02

const keptSockets = 64

func activeSockets(before, after map[flow]socketCounters, window time.Duration) []Socket {
	connections := map[uint32][]Socket{}
	for id, now := range after {
		if now.listening {
			continue
		}
		then, s := before[id], now.Socket
		s.Sent, s.Received = unit.RateOf(now.acked-then.acked, window), unit.RateOf(now.received-then.received, window)
		s.WindowLimited = min(float64(now.windowLimited-then.windowLimited)/float64(window), 1)
		s.BufferLimited = min(float64(now.bufferLimited-then.bufferLimited)/float64(window), 1)
		if now.sent > then.sent {
			s.Resent = float64(now.resent-then.resent) / float64(now.sent-then.sent)
		}
		s.Unanswered = now.connecting && then.connecting
		s.Stalled = now.backingOff && now.acked == then.acked
		connections[id.inode] = append(connections[id.inode], s)
	}
	var active []Socket
	for _, flows := range connections {
		if s := joined(flows, window); s.Rate() >= leastRate || s.Unanswered || s.Stalled {
			active = append(active, s)
		}
	}
	slices.SortFunc(active, func(a, b Socket) int { return cmp.Or(cmp.Compare(b.Rate(), a.Rate()), a.Local.Compare(b.Local)) })
	return active[:min(len(active), keptSockets)]
}

// joined merges a connection's flows into one Socket. It ignores an extra flow that gets no answer, since the connection
// works without it.
func joined(flows []Socket, window time.Duration) Socket {
	opened := slices.DeleteFunc(slices.Clone(flows), func(s Socket) bool { return s.Unanswered })
	if len(opened) < 2 {
		return append(opened, flows...)[0]
	}
	whole := slices.MaxFunc(opened, func(a, b Socket) int { return cmp.Compare(a.Rate(), b.Rate()) })
	whole.Sent, whole.Received = 0, 0
	var moved []unit.Bytes
	for _, s := range opened {
		whole.Sent, whole.Received, moved = whole.Sent+s.Sent, whole.Received+s.Received, append(moved, s.Rate().BytesIn(window))
	}
	whole.Flows, whole.Opened = multipath.Carrying(moved), len(opened)
	return whole
}

// outOfPorts reports whether some address has a listener on every port of the range, while no connection uses one.
func outOfPorts(sockets map[flow]socketCounters, ports unit.PortRange) bool {
	taken, full := map[netip.Addr]int{}, false
	for _, s := range sockets {
		switch {
		case s.listening && ports.Contains(s.Local.Port()):
			taken[s.Local.Addr()]++
			full = full || taken[s.Local.Addr()] >= ports.Count()
		case ports.Contains(s.Local.Port()) || ports.Contains(s.Remote.Port()):
			return false
		}
	}
	return full
}
