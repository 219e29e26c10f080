package diagnose

import (
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// dockerBridge is the address that docker0 has on every host.
var dockerBridge = netip.AddrFrom4([4]byte{172, 17, 0, 1})

// isHostLocal reports whether a host that dials the address can only reach itself.
func isHostLocal(host string) bool {
	address, err := netip.ParseAddr(host)
	return err == nil && (address == dockerBridge || address.IsLoopback() || address.IsLinkLocalUnicast())
}

// mostPorts bounds the range that is advised.
const mostPorts = 20000

const timedOut = "Connection timed out"

func (f *Facts) checkDevices() findingList {
	var found findingList
	pinned := func(device string) bool {
		return slices.ContainsFunc(f.effectiveConfigs(), func(s *worker.Worker) bool { return slices.Contains(pinnedDevices(s), device) })
	}
	// A tunnel that the user named may be the only way to the peer.
	chosen := func(device string, at finding.Evidence) {
		if !isPhysical(device) {
			found.add(warningIf(!pinned(device) || localDevice.MatchString(device)), quoted(at),
				"UCX sends KV between hosts over the virtual device %s, not over the physical network.", device)
		}
	}
	for _, lane := range filtered(f.lanes(), func(l laneSeen) bool { return !l.sameNode && l.isTCP() }) {
		chosen(lane.device, lane.At)
	}
	for _, p := range f.processes() {
		for _, socket := range p.Sockets {
			if socket.Rate() >= bulkRate && !staysOnHost(socket) {
				chosen(socket.Device, quoteSocket(p, socket))
			}
		}
	}
	for _, event := range f.events(logs.ConnectFailed) {
		// Once transfers have worked, a failed connection more likely means that the peer went away.
		if isHostLocal(event.Value(0)) || (!f.kvMoves() && (event.Value(1) != timedOut || !f.pinsDevices())) {
			found.add(errorIf(!f.kvMoves()), quoteEvents(event), "UCX dialled %s, an address at which the peer cannot be reached.", event.Value(0))
		}
	}
	for _, event := range f.events(logs.MissingDevice) {
		asked, offered := namesIn(event.Value(0)), namesIn(event.Value(1))
		if !slices.ContainsFunc(asked, rdmaDevice.MatchString) || slices.ContainsFunc(offered, rdmaDevice.MatchString) {
			found.add(warningIf(!f.kvMoves()), quoted(event.At), "UCX_NET_DEVICES names %s, which this worker does not have.", strings.Join(asked, ","))
		}
	}
	for _, config := range f.effectiveConfigs() {
		devices := pinnedDevices(config)
		if len(devices) > 0 && len(filtered(devices, localDevice.MatchString)) == len(devices) && !f.kvMoves() {
			found.add(warningIf(!f.onOneHost()), quoted(config.Quote(ucxenv.NetDevices)),
				"UCX_NET_DEVICES restricts UCX to %s, over which no other host can be reached.", strings.Join(devices, ","))
		}
	}
	command := "ip route get PEER_ADDRESS  # the word after dev is the device"
	if f.Link != nil && !f.Link.Loopback && len(f.Link.Paths) > 0 && f.Link.GoodDevices(unit.Prefill) == f.Link.GoodDevices(unit.Decode) {
		command = strings.Join(shell.ExportLines(f.Link.DeviceEnv(unit.Prefill, f.Link.GoodDevices(unit.Prefill))), "; ")
	}
	return found.fixedBy("On each worker, set UCX_NET_DEVICES to the physical device that leads to its peer.", command)
}

// onOneHost reports whether something shows that prefill and decode share a host.
func (f *Facts) onOneHost() bool {
	lanes := f.lanes()
	return (f.Link != nil && f.Link.Loopback) ||
		(len(lanes) > 0 && !slices.ContainsFunc(lanes, func(l laneSeen) bool { return !l.sameNode }))
}

// listeners is how many UCX workers, each with a port on each device, one rank of an engine starts.
func (f *Facts) listeners(role unit.Role) int {
	threads := 0
	for _, e := range engine.All() {
		if f.runs(e.Name, role) || f.runsVariant(e.Name) && e.Server != e.Name {
			threads = map[bool]int{true: e.Threads, false: e.PassiveThreads}[role == e.Initiator]
		}
	}
	if config := f.option(engine.Threads, role); config != nil {
		if given, err := strconv.ParseUint(config.Option(engine.Threads), 10, 8); err == nil {
			threads = int(given)
		}
	}
	return threads + 1
}

func (f *Facts) checkPorts() findingList {
	var found findingList
	for _, event := range f.events(logs.ConnectFailed) {
		if event.Value(1) == timedOut && !isHostLocal(event.Value(0)) && !f.kvMoves() {
			found.add(errorIf(f.pinsDevices()), quoteEvents(event),
				"A connection to a UCX data port got no answer. UCX listens on random ports, which a firewall may drop.")
		}
	}
	for _, p := range f.processes() {
		for _, socket := range p.Sockets {
			if socket.Unanswered {
				found.add(warningIf(!f.kvMoves()), quoted(quoteSocket(p, socket)),
					"A connection of the worker gets no answer. UCX listens on random ports, which a firewall may drop.")
			}
		}
	}
	most := 32
	for _, p := range filtered(f.processes(), func(p process.Snapshot) bool { return p.OutOfPorts && p.Library != "" && len(p.Threads) > 0 }) {
		// Over RDMA, an agent that has started needs no TCP connection.
		spins := found.add(errorIf(len(p.RDMA) == 0), quoted(p.Config.Quote(ucxenv.PortRange), finding.Evidence{
			Source: p.Source, Text: "every port of that range is taken, none has a connection, and a thread is busy",
		}), "NIXL spins silently while it waits for a free port. It needs one for each of its workers, which is num_threads + 1 for each rank.")
		spins.verdict = ucxenv.PortRange + " has too few ports, so NIXL never finishes starting"
	}
	for _, role := range unit.Roles() {
		needed := f.listeners(role) * f.ranks(role)
		most = min(max(most, 2*needed), mostPorts)
		for _, config := range f.effectiveConfigs(role) {
			value, _ := config.Value(ucxenv.PortRange)
			if ports, err := unit.ParsePortRange(value); err == nil && ports.Count() < needed {
				found.add(warningIf(!f.kvMoves()), quoted(config.Quote(ucxenv.PortRange)),
					"%s is too narrow: a %s worker listens on %d ports of each device.", ucxenv.PortRange, role, needed)
			}
		}
	}
	if events := f.events(logs.BindFailed); len(events) > 0 {
		found.add(errorIf(!f.kvMoves()), quoteEvents(events...), "UCX found no free port in %s.", ucxenv.PortRange)
	}
	ports := unit.PortRange{Low: 40000, High: 40000 + uint16(most) - 1}
	return found.fixedBy("Give UCX a range with a port for each of its workers, and open it between all workers in both directions. "+
		"kvtune probe --ports checks it.", shell.ExportLines(ucxenv.Set{ucxenv.PortRange: ports.String()})...)
}

func (f *Facts) checkNICs() findingList {
	var used, offered []string
	var evidence []finding.Evidence
	for _, lane := range filtered(f.lanes(), func(l laneSeen) bool { return !l.sameNode && l.isTCP() }) {
		used, evidence = appendNew(used, lane.device), append(evidence, lane.At)
	}
	for _, config := range f.effectiveConfigs() {
		if devices := filtered(pinnedDevices(config), isPhysical); len(devices) > 1 {
			offered, evidence = devices, append(evidence, config.Quote(ucxenv.NetDevices))
		}
	}
	if f.Link != nil && len(f.Link.Paths) > 1 {
		for _, path := range f.Link.Paths {
			offered = appendNew(offered, path.PrefillDevice)
		}
	}
	var found findingList
	if len(used) == 1 && len(offered) > 1 {
		found.add(finding.Note, evidence, "Of the devices %s, UCX uses only %s: over TCP, a transfer from GPU memory stays on one.",
			strings.Join(offered, ", "), used[0])
	}
	return found.fixedBy("To spread the load, give each worker on a host its own device in UCX_NET_DEVICES.")
}
