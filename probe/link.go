package probe

import (
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

type (
	// Bytes is a size.
	Bytes = unit.Bytes
	// Rate is a data rate in Gbit/s.
	Rate = unit.Rate
	// Duration is a time that JSON holds as milliseconds.
	Duration = unit.Duration
	// PortRange confines data ports. The zero value means any port.
	PortRange = unit.PortRange
	// Role is one end of the link.
	Role = unit.Role
	// Unchecked is something that could not be read or measured.
	Unchecked = finding.Unchecked
)

// The two roles. KV flows from prefill to decode.
const (
	Prefill = unit.Prefill
	Decode  = unit.Decode
)

// A Link is what was observed of two hosts and the path between them. A figure that could not be
// measured is absent from JSON and listed in Unchecked. Rates are goodput at the receiver, prefill to decode.
type Link struct {
	Loopback bool     `json:"loopback"`          // both ends are one host, so no network was measured
	PathMTU  Bytes    `json:"path_mtu,omitzero"` // the smaller of the two directions
	RTT      Duration `json:"rtt_ms,omitzero"`   // on the idle link

	SingleFlow      Rate  `json:"single_flow_gbps,omitzero"`
	SingleFlowLimit Limit `json:"single_flow_limit,omitempty"`
	MultiFlow       Rate  `json:"multi_flow_gbps,omitzero"` // the best of two flows or more
	MultiFlowLimit  Limit `json:"multi_flow_limit,omitempty"`
	Burst           Rate  `json:"burst_gbps,omitzero"` // what the link gave at first and did not keep up

	Flows        []FlowSample `json:"flows,omitempty"`         // by rising number of flows
	ReverseFlows []FlowSample `json:"reverse_flows,omitempty"` // decode to prefill
	FromPrefill  Direction    `json:"from_prefill,omitzero"`
	FromDecode   Direction    `json:"from_decode,omitzero"`

	Paths    []Path    `json:"paths,omitempty"`         // the control connection's comes first; no two share a device
	AllPaths Rate      `json:"all_paths_gbps,omitzero"` // one flow on each of several paths at once
	Ports    PortRange `json:"ports,omitzero"`

	Prefill   Host        `json:"prefill"`
	Decode    Host        `json:"decode"`
	Unchecked []Unchecked `json:"unchecked,omitempty"`
}

// Host gives the facts of one end.
func (l *Link) Host(role Role) *Host {
	if role == unit.Prefill {
		return &l.Prefill
	}
	return &l.Decode
}

// From gives the direction in which sender sends.
func (l *Link) From(sender Role) *Direction {
	if sender == unit.Prefill {
		return &l.FromPrefill
	}
	return &l.FromDecode
}

// FlowsFrom gives the samples in which sender sent.
func (l *Link) FlowsFrom(sender Role) []FlowSample {
	if sender == unit.Prefill {
		return l.Flows
	}
	return l.ReverseFlows
}

// BlackHole reports whether full-size TCP packets vanish for good in either direction.
// A sender that probes for the MTU gets past that after some seconds.
func (l *Link) BlackHole() bool {
	return (l.FromPrefill.Vanished > 0 && !l.Prefill.TCP.MTUProbing) || (l.FromDecode.Vanished > 0 && !l.Decode.TCP.MTUProbing)
}

// Impassable reports whether a transfer may hang whatever its env, for a caller that does not know which end starts it.
func (l *Link) Impassable() bool { return l.Stops(Prefill) || l.Stops(Decode) }

// Stops reports whether a transfer that initiator starts may hang whatever its env.
// UCX answers on the connection that the initiator opens, so the other direction may be blocked.
func (l *Link) Stops(initiator Role) bool { return l.From(initiator).Blocked != "" || l.BlackHole() }

// A Direction is what happened to the packets that one end sent.
type Direction struct {
	Port     uint16 `json:"port,omitzero"`         // the data port of the other end that was tried
	Blocked  string `json:"blocked,omitempty"`     // why no connection to it came about
	MTU      Bytes  `json:"mtu,omitzero"`          // the largest IP packet that arrived
	MTUBy    string `json:"mtu_by,omitempty"`      // "udp" or "tcp"
	Vanished Bytes  `json:"vanished_mtu,omitzero"` // the size of TCP's full packets, if they vanished
	// Loss is counted well below the link's rate, since TCP also loses packets by filling a queue.
	Loss Loss `json:"loss,omitzero"`
}

// Loss counts the TCP segments that had to be sent again.
type Loss struct {
	Sent int64 `json:"sent"`
	Lost int64 `json:"lost"`
}

// Share is the part of the segments that was lost, from 0 to 1.
func (l Loss) Share() float64 { return float64(l.Lost) / float64(max(l.Sent, 1)) }

// Significant reports whether there is more loss than a stray event or two explains.
func (l Loss) Significant() bool {
	const fewestLost, leastShare = 4, 0.0003
	return l.Lost >= fewestLost && l.Share() >= leastShare
}

// A Limit is what kept flows from going faster. It is empty where the system does not tell.
type Limit string

// The limits.
const (
	LimitLink   Limit = "link"   // more flows bring no more
	LimitFlow   Limit = "flow"   // the network caps each flow
	LimitWindow Limit = "window" // the socket buffers hold less than the bandwidth-delay product
	LimitLoss   Limit = "loss"
	LimitCPU    Limit = "cpu"
)

// A FlowSample is the goodput of some flows together, and what was seen while they ran.
type FlowSample struct {
	Flows       int      `json:"flows"`
	Rate        Rate     `json:"gbps"`
	Limit       Limit    `json:"limit,omitempty"`
	RTT         Duration `json:"rtt_ms,omitzero"` // under this load
	Retransmits Loss     `json:"retransmits,omitzero"`
	Sender      Effort   `json:"sender,omitzero"`
	Receiver    Effort   `json:"receiver,omitzero"`
}

// Effort is how one end fared during a sample. Shares are of its time, from 0 to 1.
type Effort struct {
	Cores      float64 `json:"cpu_cores"`   // CPU time over wall time
	Behind     float64 `json:"behind"`      // share in which the sockets waited for the process
	BufferFull float64 `json:"buffer_full"` // share in which this end's socket buffer held the flows back
	Throttled  float64 `json:"throttled"`   // share of cgroup periods in which the CPU quota ran out
	HostBusy   float64 `json:"host_busy"`   // share of all the host's CPU time in use, by any process
	Interrupts float64 `json:"interrupts"`  // share that the core with the most of them spent on interrupts
}

// A Path is a pair of devices over which the two hosts reached each other.
type Path struct {
	PrefillDevice string `json:"prefill_device"`
	DecodeDevice  string `json:"decode_device"`
	Rate          Rate   `json:"gbps,omitzero"` // of one flow, as UCX opens one socket for each device
}

// Device names the device at one end.
func (p Path) Device(role Role) string {
	if role == unit.Prefill {
		return p.PrefillDevice
	}
	return p.DecodeDevice
}
