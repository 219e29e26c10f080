package probe

import (
	"net/netip"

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

// A Link is what was observed of two hosts and the path between them. A figure that could not be
// measured is absent from JSON and listed in Unchecked. Rates are goodput at the receiver, prefill to decode.
type Link struct {
	Loopback   bool         `json:"loopback"` // both ends are one host, so no network was measured
	PathMTU    Bytes        `json:"path_mtu,omitzero"`
	RTT        Duration     `json:"rtt_ms,omitzero"`
	SingleFlow Rate         `json:"single_flow_gbps,omitzero"`
	MultiFlow  Rate         `json:"multi_flow_gbps,omitzero"`
	Flows      []FlowSample `json:"flows,omitempty"` // by rising number of flows
	Paths      []Path       `json:"paths,omitempty"` // the control connection's comes first
	Ports      PortRange    `json:"ports,omitzero"`
	Prefill    Host         `json:"prefill"`
	Decode     Host         `json:"decode"`
	Unchecked  []Unchecked  `json:"unchecked,omitempty"`
}

// Host gives the facts of one end.
func (l *Link) Host(role Role) *Host {
	if role == unit.Prefill {
		return &l.Prefill
	}
	return &l.Decode
}

// A FlowSample is the goodput of some flows together.
type FlowSample struct {
	Flows int  `json:"flows"`
	Rate  Rate `json:"gbps"`
}

// A Path is a pair of devices over which the two hosts reached each other.
type Path struct {
	PrefillDevice string `json:"prefill_device"`
	DecodeDevice  string `json:"decode_device"`
	Rate          Rate   `json:"gbps,omitzero"`
}

// A Host is what was read on one end.
type Host struct {
	Name    string       `json:"name"`
	Devices []Device     `json:"devices,omitempty"` // those that UCX would use for TCP
	RDMA    []RDMADevice `json:"rdma,omitempty"`
	GPUs    []string     `json:"gpus,omitempty"`
	// The largest socket buffers that a process may ask for (net.core.wmem_max and rmem_max).
	MaxSendBuffer Bytes `json:"max_send_buffer,omitzero"`
	MaxRecvBuffer Bytes `json:"max_recv_buffer,omitzero"`
}

// A Device is a network interface.
type Device struct {
	Name    string     `json:"name"`
	Address netip.Addr `json:"address"`
	MTU     Bytes      `json:"mtu"`
	Wrong   bool       `json:"wrong,omitempty"` // UCX may pick it, and the peer cannot be reached over it
}

// An RDMADevice is one port of an RDMA adapter.
type RDMADevice struct {
	Name   string `json:"name"` // as UCX_NET_DEVICES takes it, such as mlx5_0:1
	Active bool   `json:"active"`
}
