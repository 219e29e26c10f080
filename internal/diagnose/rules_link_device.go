package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// maxDevicesNamed keeps a finding readable on a node that has a device for each container.
const maxDevicesNamed = 6

var obstacleWords = map[probe.Obstacle]string{
	probe.SharedAddress: "has the same address as a device of the peer, so UCX would dial its own host",
	probe.NoPath:        "shares no subnet with the peer",
	probe.NoAnswer:      "shares a subnet with the peer, but full-size packets did not get through",
}

func probedWrongDevices(link *probe.Link) []finding.Finding {
	f := finding.Finding{
		Severity: finding.Warning,
		Summary:  "UCX offers every device that is up, and may pick one that is slow or does not reach the peer.",
		Fix:      "Name the devices that reach the peer in " + ucxenv.NetDevices + ".",
	}
	for _, role := range unit.Roles() {
		host := link.Host(role)
		evidence, likely := devicesToAvoid(link, role)
		if routed := host.Device(host.Route.Device); routed != nil && routed.Bridge() {
			evidence = append(evidence, probed("%s reaches the peer over the bridge %s, and UCX leaves bridges out", role, routed.Name))
			likely = likely || len(link.Paths) < 2
		}
		if len(evidence) > 0 {
			for _, line := range shell.ExportLines(link.DeviceEnv(role, link.GoodDevices(role))) {
				f.Commands = append(f.Commands, commandOn(role, "%s", line))
			}
		}
		if likely {
			f.Severity = finding.Error
			f.Summary = "Left to itself, UCX is likely to pick a device over which it cannot connect to the peer."
		}
		f.Evidence = append(f.Evidence, evidence...)
	}
	return ifEvidence(f)
}

// devicesToAvoid describes the devices that UCX should not use, and says whether it is likely to fail on one.
func devicesToAvoid(link *probe.Link, role unit.Role) (evidence []finding.Evidence, likely bool) {
	host := link.Host(role)
	routed := host.Device(host.Route.Device)
	for _, d := range host.Devices {
		if d.Wrong {
			evidence = append(evidence, probed("%s (%s) of %s %s", d.Name, d.Address, role, cmp.Or(obstacleWords[d.Why], "does not reach the peer")))
			// Recent UCX skips a device that has no route to the peer's, so only the other obstacles are sure to cause a
			// failure.
			likely = likely || (d.Why != probe.NoPath && routed != nil && ucxRating(d) >= ucxRating(*routed))
		}
	}
	for _, path := range link.Paths {
		if link.SlowOverlay(path, role) {
			evidence = append(evidence, probed("the overlay %s of %s gave %s, and the best path %s", path.Device(role), role, path.Rate, link.FastestPath().Rate))
		}
	}
	if extra := len(evidence) - maxDevicesNamed; extra > 0 {
		evidence = append(evidence[:maxDevicesNamed], probed("and %d more on %s", extra, role))
	}
	return evidence, likely
}

// ucxRating is the bandwidth by which UCX ranks an Ethernet device: its claimed speed less the headers, up to a cap.
func ucxRating(d probe.Device) unit.Rate {
	const (
		unknownSpeed, maxBandwidth = unit.Rate(0.1), unit.Rate(18.45) // the cap is UCX_TCP_MAX_BW, 2200 MiB/s
		headers, framing           = 40, 38
	)
	return min(cmp.Or(d.Speed, unknownSpeed)*unit.Rate(d.MTU-headers)/unit.Rate(d.MTU+framing), maxBandwidth)
}

func rdmaPresent(link *probe.Link) []finding.Finding {
	f := finding.Finding{
		Severity: finding.Note,
		Summary: "Both hosts have an active RDMA port. If the two share a fabric, UCX will use it, " +
			"and tuning TCP may be beside the point. kvtune sent nothing over it.",
		Fix: "Check that " + ucxenv.TLS + " and " + ucxenv.NetDevices + " do not leave it out. " +
			"With UCX_PROTO_INFO=y a worker logs the transport that it picked.",
	}
	for _, role := range unit.Roles() {
		active := slices.DeleteFunc(slices.Clone(link.Host(role).RDMA), func(p probe.RDMADevice) bool { return !p.Active })
		if len(active) == 0 {
			return nil
		}
		text := fmt.Sprintf("%s has %s", role, active[0].Name)
		if len(active) > 1 {
			text += fmt.Sprintf(" and %d more", len(active)-1)
		}
		if !slices.ContainsFunc(active, func(p probe.RDMADevice) bool { return !p.NoAccess }) {
			text += ", with no device file in /dev/infiniband"
			f.Summary = "Both hosts have an active RDMA port, but it cannot be opened from where kvtune ran, so UCX there falls back to TCP."
			f.Fix = "Give the workers' containers /dev/infiniband, through an RDMA device plugin or --device, before tuning TCP."
		}
		f.Evidence = append(f.Evidence, probed("%s", text))
	}
	return []finding.Finding{f}
}
