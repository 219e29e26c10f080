package diagnose

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// largestIPPacket is the most that a probe can send, whatever a device's MTU.
const largestIPPacket unit.Bytes = 65535

func portsBlocked(link *probe.Link) []finding.Finding {
	f := finding.Finding{
		Severity: finding.Error,
		Summary: "The control connection works, but a connection to a random port does not. " +
			"UCX listens on random ports at both ends, and hangs without a message when they are filtered.",
		Fix: "Open a range of TCP ports between the hosts in both directions, and give it to both ends of kvtune, as in " +
			"--ports 40000-40031. tune then sets " + ucxenv.PortRange + " to match.",
	}
	if !link.Ports.IsZero() {
		f.Summary = fmt.Sprintf("The ports %s are not open in both directions. UCX hangs without a message when it dials a filtered port.", link.Ports)
		f.Fix = fmt.Sprintf("Let each host accept TCP from the other on %s, in its firewall, security group or network policy, "+
			"or give --ports a range that is open.", link.Ports)
	}
	if link.Loopback {
		f.Summary = "The agent answers on this host, but its data port does not. The control connection may be a tunnel or a forwarded port."
		f.Fix = "Name the agent's host by an address that the workers would use."
	}
	for _, role := range unit.Roles() {
		if d := link.From(role); d.Blocked != "" {
			f.Evidence = append(f.Evidence, probed("%s to port %d of %s: %s", role, d.Port, role.Other(), d.Blocked))
			if back := link.From(role.Other()); back.Port != 0 && back.Blocked == "" {
				f.Evidence = append(f.Evidence, probed("%s does connect, so only transfers that %s starts are affected", role.Other(), role))
			}
			// Open ports do not help across a NAT: UCX dials the address that the worker has, not the one that it is seen under.
			seen, own := link.Host(role).Route.Peer, link.Host(role.Other()).Route.Source
			if seen.WithZone("") != own.WithZone("") && !link.Loopback {
				f.Evidence = append(f.Evidence, probed("%s sees %s as %s, but its own address is %s", role, role.Other(), seen, own))
				f.Summary = fmt.Sprintf("A NAT or proxy hides %s from %s. UCX dials a worker's own address, and hangs without a message when that leads nowhere.", role.Other(), role)
				f.Fix = "Give the workers addresses that reach each other with no translation: the host's network for containers " +
					"(--network host, or hostNetwork), or one private network for all nodes. Opening or forwarding ports does not cure this."
			}
		}
	}
	return ifEvidence(f)
}

func mtuBlackHole(link *probe.Link) []finding.Finding {
	f := finding.Finding{
		Severity: finding.Error,
		Summary: fmt.Sprintf("Packets above %d bytes vanish, and the sender is not told. "+
			"Connections open and small messages pass, but a KV transfer hangs.", link.PathMTU),
		Fix: fmt.Sprintf("Raise the MTU of the switch or tunnel between the hosts, or lower theirs to %d. "+
			"In Kubernetes that is the MTU setting of the network plugin. No UCX variable cures this.", link.PathMTU),
		Commands: lowerMTU(link),
	}
	if !link.BlackHole() {
		f.Severity = finding.Warning
		f.Summary = fmt.Sprintf("Packets above %d bytes vanish, and the sender is not told. With net.ipv4.tcp_mtu_probing "+
			"on, each new connection stalls for seconds before the kernel finds a size that passes.", link.PathMTU)
	}
	for _, role := range unit.Roles() {
		if d := link.From(role); d.Vanished > 0 {
			f.Evidence = append(f.Evidence,
				probed("from %s, TCP sends packets of %d bytes, and the largest that arrives is %d", role, d.Vanished, d.MTU))
		}
	}
	return ifEvidence(f)
}

func mtuMismatch(link *probe.Link) []finding.Finding {
	if link.PathMTU == 0 || link.FromPrefill.Vanished > 0 || link.FromDecode.Vanished > 0 {
		return nil
	}
	f := finding.Finding{
		Severity: finding.Warning,
		Summary: fmt.Sprintf("The path carries packets of %d bytes, less than a host is set to send. TCP adapts, so transfers "+
			"work, but the larger MTU brings nothing.", link.PathMTU),
		Fix:      "Use one MTU on both hosts and everything between them: raise the smaller ones, or lower the larger.",
		Commands: lowerMTU(link),
	}
	for _, role := range unit.Roles() {
		if route := link.Host(role).Route; min(route.MTU, largestIPPacket) > link.PathMTU {
			f.Evidence = append(f.Evidence, probed("%s sends on %s with an MTU of %d", role, route.Device, route.MTU))
		}
	}
	return ifEvidence(f)
}

func lowerMTU(link *probe.Link) []string {
	var commands []string
	for _, role := range unit.Roles() {
		if route := link.Host(role).Route; route.MTU > link.PathMTU && link.PathMTU > 0 {
			commands = append(commands, commandOn(role, "ip link set dev %s mtu %d", shell.Quote(route.Device), link.PathMTU))
		}
	}
	return commands
}
