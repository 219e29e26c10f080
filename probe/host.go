package probe

import (
	"net/netip"
	"slices"

	"github.com/kvtune/kvtune/internal/multipath"
)

// A Host is what was read on one end.
type Host struct {
	Name    string       `json:"name"`
	Route   Route        `json:"route,omitzero"`
	Devices []Device     `json:"devices,omitempty"` // those that UCX would use for TCP, and that of the route
	RDMA    []RDMADevice `json:"rdma,omitempty"`
	GPUs    []string     `json:"gpus,omitempty"`
	// The largest socket buffers that a process may ask for (net.core.wmem_max and rmem_max).
	MaxSendBuffer Bytes       `json:"max_send_buffer,omitzero"`
	MaxRecvBuffer Bytes       `json:"max_recv_buffer,omitzero"`
	TCP           TCPSettings `json:"tcp,omitzero"`
	CPU           CPU         `json:"cpu,omitzero"`
	// Drops holds the drop and error counters that rose during the probe, and by how much. Other traffic counts too.
	Drops map[string]uint64 `json:"drops,omitempty"`
}

// Device finds a device by name, or gives nil.
func (h *Host) Device(name string) *Device {
	if i := slices.IndexFunc(h.Devices, func(d Device) bool { return d.Name == name }); i >= 0 {
		return &h.Devices[i]
	}
	return nil
}

// A Route is how a host sends to its peer.
type Route struct {
	Device  string     `json:"device"`
	Source  netip.Addr `json:"source"`
	Peer    netip.Addr `json:"peer"` // differs from the peer's Source where addresses are translated
	Gateway netip.Addr `json:"gateway,omitzero"`
	MTU     Bytes      `json:"mtu,omitzero"` // the route's own, or else the device's
}

// A Device is a network interface.
type Device struct {
	Name    string       `json:"name"`
	Address netip.Addr   `json:"address"` // the one that UCX would listen on
	Subnet  netip.Prefix `json:"subnet,omitzero"`
	MTU     Bytes        `json:"mtu"`
	Wrong   bool         `json:"wrong,omitempty"` // UCX may pick it, and the peer cannot be reached over it
	Why     Obstacle     `json:"why,omitempty"`   // what makes it wrong

	Kind     string          `json:"kind,omitempty"` // as `ip -details link` names it: device, veth, bond, vxlan
	Overlay  bool            `json:"overlay,omitempty"`
	Speed    Rate            `json:"speed_gbps,omitzero"` // what the driver claims
	Qdisc    string          `json:"qdisc,omitempty"`
	Offloads map[string]bool `json:"offloads,omitempty"` // by the short names that `ethtool -K` takes
	BondMode string          `json:"bond_mode,omitempty"`
	Members  []string        `json:"members,omitempty"` // of a bond
}

// Bridge reports whether the device is a bridge, which UCX leaves out unless UCX_TCP_BRIDGE_ENABLE=y.
func (d Device) Bridge() bool { return d.Kind == "bridge" }

// An Obstacle is why the peer is not reached over a device.
type Obstacle string

// The obstacles.
const (
	SharedAddress Obstacle = "shared-address" // the peer has the same address, so each host would dial itself
	NoPath        Obstacle = "no-path"        // the peer has no device on its subnet, so nothing was sent
	NoAnswer      Obstacle = "no-answer"      // a connection or a full-size packet did not get through
)

// An RDMADevice is one port of an RDMA adapter.
type RDMADevice struct {
	Name     string `json:"name"` // as UCX_NET_DEVICES takes it, such as mlx5_0:1
	Active   bool   `json:"active"`
	NoAccess bool   `json:"no_access,omitempty"` // /dev/infiniband lacks its device file, as in many containers
}

// TCPSettings are the kernel's settings that bear on a bulk transfer.
type TCPSettings struct {
	Congestion string `json:"congestion_control,omitempty"`
	// How far the kernel grows a socket's buffers by itself (the last of net.ipv4.tcp_wmem and tcp_rmem).
	AutoSendBuffer Bytes `json:"auto_send_buffer,omitzero"`
	AutoRecvBuffer Bytes `json:"auto_recv_buffer,omitzero"`
	// Disabled lists the sysctls that a large window needs and that are off.
	Disabled   []string `json:"disabled,omitempty"`
	MTUProbing bool     `json:"mtu_probing,omitempty"`
	// Multipath is whether the kernel can do Multipath TCP: "enabled", "disabled" or "absent".
	Multipath multipath.Support `json:"multipath,omitempty"`
}

// CPU is the processor time that a host has for a transfer.
type CPU struct {
	Cores int      `json:"cores"`                // that the process may run on
	Quota float64  `json:"quota_cores,omitzero"` // the cgroup's limit, if it has one
	Busy  *float64 `json:"busy,omitempty"`       // share of the host's CPU time in use before the probe sent anything
}
