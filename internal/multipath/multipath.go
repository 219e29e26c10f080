// Package multipath sets up Multipath TCP (MPTCP) so that one connection between two addresses uses several flows.
// It does so for a trial through netlink, and writes the same set-up as shell lines for a deployment.
//
// The end that does not post announces extra ports on its own address, and the other opens a flow to each.
// Programs get MPTCP sockets from libmptcpwrap, which they preload.
package multipath

import (
	"fmt"
	"net/netip"

	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// maxExtraFlows is as many endpoints and further flows as most kernels allow.
	maxExtraFlows = 8
	// MaxFlows counts the first flow too.
	MaxFlows = 1 + maxExtraFlows
	// MaxReceiveBuffer bounds what a peer can make each socket of a host hold.
	MaxReceiveBuffer = 256 * unit.MiB
)

// defaultPorts follow the agent's, and lie below those that the kernel hands out. There are more than a set-up takes,
// since the kernel cannot listen on a port for a minute after its last connection.
var defaultPorts = unit.PortRange{Low: 7612, High: 7643}

// A Setup is what the two kernels are told.
type Setup struct {
	Flows    int       `json:"flows"`    // for each connection
	Listener unit.Role `json:"listener"` // the end that has the extra ports
	// ReceiveBuffer is the least that each socket starts with (the second value of net.ipv4.tcp_rmem). Zero leaves that alone.
	ReceiveBuffer unit.Bytes `json:"receive_buffer_bytes,omitzero"`
}

// Validate refuses a set-up that is past a limit.
func (s Setup) Validate() error {
	switch {
	case s.Flows < 2 || s.Flows > MaxFlows:
		return fmt.Errorf("a multipath connection takes from 2 to %d flows, not %d", MaxFlows, s.Flows)
	case s.ReceiveBuffer < 0 || s.ReceiveBuffer > MaxReceiveBuffer:
		return fmt.Errorf("the receive buffer for multipath must be within %s", MaxReceiveBuffer)
	case s.Listener != unit.Prefill && s.Listener != unit.Decode:
		return fmt.Errorf("the end with the extra ports is prefill or decode, not %.20q", s.Listener)
	}
	return nil
}

// ExtraPorts is how many ports the set-up takes at one end.
func (s Setup) ExtraPorts(role unit.Role) int {
	if role != s.Listener {
		return 0
	}
	return s.Flows - 1
}

// Ports is the range whose first free ports a set-up takes, given the user's.
func Ports(allowed unit.PortRange) unit.PortRange {
	if allowed.IsZero() {
		return defaultPorts
	}
	return allowed
}

// A Deployment is a Setup for workers whose addresses are not known yet.
type Deployment struct {
	Setup
	Ports unit.PortRange `json:"ports"`
	// Toward is an address of the role that posts transfers. A listener announces the source address of its route to it.
	Toward netip.Addr `json:"toward"`
}

// Validate refuses values that no run produces, but that an edited or damaged file may hold.
func (d Deployment) Validate() error {
	if !d.Toward.IsValid() || d.Ports.Low == 0 || d.Ports.Count() < d.Flows-1 {
		return fmt.Errorf("a multipath set-up needs an address, and ports for its %d flows", d.Flows)
	}
	return d.Setup.Validate()
}

// Support is whether a kernel can do MPTCP. It is "" where that was not read.
type Support string

// The kinds of support.
const (
	Enabled  Support = "enabled"
	Disabled Support = "disabled" // by net.mptcp.enabled
	Absent   Support = "absent"
)

// An Offer is what a host that was given --multipath can do.
type Offer struct {
	Preload string `json:"preload"` // the path of its libmptcpwrap
	// ReceiveBuffer is the largest Setup.ReceiveBuffer that it can meet. A container's /proc/sys is read-only unless it is privileged.
	ReceiveBuffer unit.Bytes `json:"receive_buffer_bytes"`
	// Flows is the most flows that it can accept as the listener, given the endpoints that it already has.
	Flows int `json:"flows"`
}
