package report

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

func (p *Printer) linkHost(role unit.Role, h *probe.Host) {
	p.heading(fmt.Sprintf("Host of %s: %s", role, h.Name))
	for _, d := range h.Devices {
		p.linkFact(d.Name+" ", describeLinkDevice(d, h.Route))
	}
	p.linkFact("TCP", describeTCP(h))
	p.linkFact("CPU", describeCPU(h.CPU))
	var ports, drops []string
	for _, port := range h.RDMA {
		ports = append(ports, describeRDMA(port))
	}
	p.linkFact("RDMA", listOr(ports, "none seen"))
	p.linkFact("GPUs", listOr(countAlike(h.GPUs), "none seen"))
	for _, name := range slices.Sorted(maps.Keys(h.Drops)) {
		drops = append(drops, fmt.Sprintf("%s +%d", name, h.Drops[name]))
	}
	p.linkFact("drops", listOr(drops, ""))
}

func listOr(items []string, none string) string {
	if len(items) == 0 {
		return none
	}
	return strings.Join(items, ", ")
}

func countAlike(names []string) []string {
	counts := map[string]int{}
	for _, name := range names {
		counts[name]++
	}
	var groups []string
	for _, name := range slices.Sorted(maps.Keys(counts)) {
		groups = append(groups, fmt.Sprintf("%d x %s", counts[name], name))
	}
	return groups
}

// A phrase is a list of remarks, of which only those that apply are kept.
type phrase []string

func (ph *phrase) addIf(applies bool, format string, args ...any) {
	if applies {
		*ph = append(*ph, fmt.Sprintf(format, args...))
	}
}

func (ph phrase) String() string { return strings.Join(ph, ", ") }

func describeLinkDevice(d probe.Device, route probe.Route) string {
	var off []string
	for _, name := range slices.Sorted(maps.Keys(d.Offloads)) {
		if !d.Offloads[name] {
			off = append(off, name)
		}
	}
	routed := d.Name == route.Device
	ph := phrase{d.Address.String()}
	ph.addIf(d.Kind != "" && d.Kind != "device", "%s", d.Kind)
	ph.addIf(d.Overlay, "an overlay")
	ph.addIf(d.BondMode != "", "%s over %s", d.BondMode, strings.Join(d.Members, " and "))
	ph.addIf(true, "MTU %d", d.MTU)
	ph.addIf(routed && route.MTU > 0 && route.MTU != d.MTU, "route MTU %d", route.MTU)
	ph.addIf(d.Speed > 0, "rated %s", d.Speed)
	ph.addIf(d.Qdisc != "", "qdisc %s", d.Qdisc)
	ph.addIf(len(d.Offloads) > 0 && len(off) == 0, "offloads on")
	ph.addIf(len(off) > 0, "offloads off: %s", strings.Join(off, " "))
	ph.addIf(routed, "the route to the peer")
	ph.addIf(routed && route.Gateway.IsValid(), "via %s", route.Gateway)
	ph.addIf(d.Wrong && d.Why != probe.NoPath, "does not reach the peer")
	ph.addIf(d.Why == probe.NoPath, "shares no subnet with the peer")
	return ph.String()
}

func describeTCP(h *probe.Host) string {
	var ph phrase
	ph.addIf(h.TCP.Congestion != "", "%s", h.TCP.Congestion)
	ph.addIf(h.TCP.AutoSendBuffer > 0 && h.TCP.AutoRecvBuffer > 0,
		"buffers grow to %s (send) and %s (receive)", h.TCP.AutoSendBuffer, h.TCP.AutoRecvBuffer)
	ph.addIf(h.MaxSendBuffer > 0 && h.MaxRecvBuffer > 0, "a process may set %s and %s", h.MaxSendBuffer, h.MaxRecvBuffer)
	ph.addIf(h.TCP.MTUProbing, "MTU probing on")
	ph.addIf(len(h.TCP.Disabled) > 0, "off: %s", strings.Join(h.TCP.Disabled, " "))
	return ph.String()
}

func describeCPU(cpu probe.CPU) string {
	var ph phrase
	ph.addIf(cpu.Cores == 1, "1 core")
	ph.addIf(cpu.Cores > 1, "%d cores", cpu.Cores)
	ph.addIf(cpu.Quota > 0, "a quota of %.3g", cpu.Quota)
	if cpu.Busy != nil {
		ph.addIf(true, "%.0f%% busy before the probe", 100**cpu.Busy)
	}
	return ph.String()
}

func describeRDMA(port probe.RDMADevice) string {
	switch {
	case !port.Active:
		return port.Name + " (down)"
	case port.NoAccess:
		return port.Name + " (active, no device file)"
	}
	return port.Name + " (active)"
}
