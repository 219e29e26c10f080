// Package agent is the control connection between two hosts: the agent that `kvtune serve` runs, and its client.
package agent

import (
	"fmt"
	"net"
	"syscall"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/probe"
)

// DefaultPort is where the agent listens unless told otherwise.
const DefaultPort = 7611

// protocolVersion changes with any message after the hello, those of probe and trial included.
// The authentication and the first two fields of hello and welcome never change.
const protocolVersion = 5

type hello struct {
	Protocol int            `json:"protocol"`
	Version  string         `json:"version"`
	Role     unit.Role      `json:"role"` // of the client
	Ports    unit.PortRange `json:"ports"`
	Leads    bool           `json:"leads,omitempty"` // the client is a fleet's rank 0, and starts no run
}

type welcome struct {
	Protocol   int                 `json:"protocol"`
	Version    string              `json:"version"`
	Busy       bool                `json:"busy,omitempty"`
	Credential dataport.Credential `json:"credential"`
	Ports      unit.PortRange      `json:"ports"`
	Device     string              `json:"device"`
	MaxRun     unit.Duration       `json:"max_run_ms"`
	MaxMemory  unit.Bytes          `json:"max_memory"`
	Multipath  *multipath.Offer    `json:"multipath,omitempty"`
}

// A request has one field set. One with no field set ends the run.
type request struct {
	Probe  bool                 `json:"probe,omitempty"`
	Survey *trial.SurveyRequest `json:"survey,omitempty"`
	Trial  *trial.Request       `json:"trial,omitempty"`
}

// Config is what either end decides for itself.
type Config struct {
	Key     Key
	Version string // of this program, for messages
	Ports   unit.PortRange
	Local   trial.Local
}

// commonPorts is the range that both ends allow.
func commonPorts(a, b unit.PortRange) (unit.PortRange, error) {
	common := unit.PortRange{Low: max(a.Low, b.Low), High: min(a.High, b.High)}
	if a.IsZero() || b.IsZero() {
		common.High = max(a.High, b.High)
	}
	if common.Low > common.High || (common.Low == 0 && common.High != 0) {
		return common, fmt.Errorf("the two ends' --ports (%s and %s) have no port in common", a, b)
	}
	return common, nil
}

// clampMSS keeps the control connection's segments small in both directions, so that it survives an MTU black hole and can
// report it.
func clampMSS(_, _ string, socket syscall.RawConn) error {
	const maxSegment = 400
	return socket.Control(func(fd uintptr) {
		// If the kernel refuses this, the connection still works on any path without a black hole.
		_ = syscall.SetsockoptInt(int(fd), syscall.IPPROTO_TCP, syscall.TCP_MAXSEG, maxSegment)
	})
}

// endOf is this host's part in a run over conn.
func endOf(conn net.Conn, local trial.Local, role unit.Role, w welcome) trial.End {
	network := dataport.Network{
		Local: dataport.AddrPort(conn.LocalAddr()).Addr(), Peer: dataport.AddrPort(conn.RemoteAddr()).Addr(),
		Ports: w.Ports, Credential: w.Credential,
	}
	return trial.End{Local: local, Role: role, Device: deviceWith(network.Local), Network: network}
}

func probeSession(end trial.End, control wire.Channel) probe.Session {
	n := end.Network
	return probe.Session{Control: control, Role: end.Role, Local: n.Local, Peer: n.Peer, Ports: n.Ports, Credential: n.Credential}
}
