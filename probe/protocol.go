package probe

import (
	"fmt"
	"net/netip"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// What a responder allows, whatever the driver asks. docs/security.md states the same.
const (
	maxProbeTime   = 45 * time.Second // several times the slowest probe of a broken link
	maxLoadTime    = 4 * time.Second
	maxFlows       = 64
	maxConnections = 160 // the flows, and the trials of a search for the MTU that are still closing
	maxPaths       = 16
	maxDatagrams   = 2048
	maxDevices     = 256 // keeps a host's facts within one frame
	maxPacket      = Bytes(1<<16 - 1)
)

// A request is one step that the driver asks of the responder. Exactly one field is set.
type request struct {
	Start    bool         `json:"start,omitempty"`     // answered by a greeting
	DialBack uint16       `json:"dial_back,omitempty"` // answered by why that port of the driver is blocked, or ""
	Listen   []netip.Addr `json:"listen,omitempty"`    // answered by a port for each, 0 where none is free
	Load     *load        `json:"load,omitempty"`      // answered by a loadReport
	Finish   bool         `json:"finish,omitempty"`    // answered by the drops, once every port is free again
}

// A greeting is the responder's facts and where it listens.
type greeting struct {
	Role      Role        `json:"role"`
	Host      Host        `json:"host"`
	Unchecked []Unchecked `json:"unchecked,omitempty"`
	TCPPort   uint16      `json:"tcp_port"`
	UDPPort   uint16      `json:"udp_port,omitempty"`
}

// A load is one timed run over the connections that were parked under its round.
type load struct {
	Round  uint32   `json:"round"`
	Sender Role     `json:"sender"`
	Window Duration `json:"window_ms"` // the rate is taken over this much at the end
	Least  Duration `json:"least_ms"`
	Most   Duration `json:"most_ms"`             // it runs on towards this while the rate is still changing
	Pace   Rate     `json:"pace_gbps,omitempty"` // if set, each flow sends single small packets at this rate
}

func (l load) check() error {
	switch {
	case l.Sender != unit.Prefill && l.Sender != unit.Decode:
		return fmt.Errorf("a load names the sender %q", l.Sender)
	case l.Window <= 0 || l.Window > l.Least || l.Least > l.Most || l.Pace < 0:
		return fmt.Errorf("a load has the impossible times %s, %s and %s, or a negative pace", l.Window, l.Least, l.Most)
	case l.Most.Std() > maxLoadTime:
		return fmt.Errorf("a load of %s is over the limit of %s", l.Most, maxLoadTime)
	}
	return nil
}

// A loadReport is what one end saw of a load.
type loadReport struct {
	Failed     string `json:"failed,omitempty"`
	Effort     Effort `json:"effort"`
	Congestion string `json:"congestion,omitempty"`
	Rate       Rate   `json:"gbps,omitempty"` // from the receiver

	// From the sender, where the system has TCP_INFO.
	RTT         Duration `json:"rtt_ms,omitempty"`
	Retransmits Loss     `json:"retransmits"`
	PeerFull    float64  `json:"peer_full,omitempty"` // share of the time held back by the receiver's window
}
