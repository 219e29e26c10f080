package process

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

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
}

// Rate is the rate in the busier direction.
func (s Socket) Rate() unit.Rate { return max(s.Sent, s.Received) }

type socketCounters struct {
	Socket
	acked, received, sent, resent     unit.Bytes
	windowLimited, bufferLimited      time.Duration
	connecting, backingOff, listening bool
}

// leastRate is above what an engine's control connections carry.
const leastRate unit.Rate = 0.02

const keptSockets = 64

func activeSockets(before, after map[uint32]socketCounters, window time.Duration) []Socket {
	var active []Socket
	for inode, now := range after {
		if now.listening {
			continue
		}
		then, s := before[inode], now.Socket
		s.Sent, s.Received = unit.RateOf(now.acked-then.acked, window), unit.RateOf(now.received-then.received, window)
		s.WindowLimited = min(float64(now.windowLimited-then.windowLimited)/float64(window), 1)
		s.BufferLimited = min(float64(now.bufferLimited-then.bufferLimited)/float64(window), 1)
		if now.sent > then.sent {
			s.Resent = float64(now.resent-then.resent) / float64(now.sent-then.sent)
		}
		s.Unanswered = now.connecting && then.connecting
		s.Stalled = now.backingOff && now.acked == then.acked
		if s.Rate() >= leastRate || s.Unanswered || s.Stalled {
			active = append(active, s)
		}
	}
	slices.SortFunc(active, func(a, b Socket) int { return cmp.Or(cmp.Compare(b.Rate(), a.Rate()), a.Local.Compare(b.Local)) })
	return active[:min(len(active), keptSockets)]
}

// outOfPorts reports whether some address has a listener on every port of the range, while no connection uses one.
func outOfPorts(sockets map[uint32]socketCounters, ports unit.PortRange) bool {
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
