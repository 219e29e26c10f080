package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// rdmaSeen gives what shows that the hosts have RDMA hardware.
func (f *Facts) rdmaSeen() []finding.Evidence {
	var evidence []finding.Evidence
	for _, role := range unit.Roles() {
		if f.Link == nil {
			break
		}
		for _, device := range f.Link.Host(role).RDMA {
			if device.Active {
				evidence = append(evidence, finding.Evidence{Source: "probe", Text: fmt.Sprintf("%s has the active RDMA port %s", role, device.Name)})
			}
		}
	}
	for _, p := range f.processes() {
		if len(p.RDMA) > 0 {
			evidence = append(evidence, finding.Evidence{Source: p.Source, Text: "sees the active RDMA devices " + strings.Join(p.RDMA, ", ")})
		}
	}
	for _, event := range f.events(logs.MissingDevice, logs.MissingTransport) {
		offered := append(namesIn(event.Value(1)), strings.Split(event.Value(1), ", ")...)
		if slices.ContainsFunc(offered, rdmaDevice.MatchString) || slices.ContainsFunc(offered, isRDMATransport) {
			evidence = append(evidence, event.At)
		}
	}
	for _, config := range filtered(f.configs(), func(s *worker.Worker) bool { return s.Has(engine.RDMAResource) }) {
		evidence = append(evidence, config.QuoteOption(engine.RDMAResource))
	}
	evidence = append(evidence, quoteEvents(f.events(logs.EFAUnused)...)...)
	for _, lane := range f.lanes() {
		if isRDMATransport(lane.transport) {
			evidence = append(evidence, lane.At)
		}
	}
	return evidence
}

func (f *Facts) efaSeen() []finding.Evidence {
	evidence := quoteEvents(f.events(logs.EFAUnused)...)
	for _, config := range filtered(f.configs(), func(s *worker.Worker) bool { return strings.HasSuffix(s.Option(engine.RDMAResource), "/efa") }) {
		evidence = append(evidence, config.QuoteOption(engine.RDMAResource))
	}
	return evidence
}

// signsOfTCP gives what shows that KV crosses between hosts over TCP: a lane, or else a socket or the rate.
func (f *Facts) signsOfTCP() []finding.Evidence {
	if lanes := f.lanes(); len(lanes) > 0 {
		if at := slices.IndexFunc(lanes, func(l laneSeen) bool { return !l.sameNode && l.isTCP() }); at >= 0 {
			return quoted(lanes[at].At)
		}
		return nil
	}
	for _, p := range f.processes() {
		if len(p.Sockets) > 0 && p.Library != "" && !staysOnHost(p.Sockets[0]) && p.Sockets[0].Rate() >= bulkRate {
			return quoted(quoteSocket(p, p.Sockets[0]))
		}
	}
	// One scrape cannot tell a slow path from a queue.
	if median, _ := f.medianTransfers(); f.inDefaultBand() && median.Window > 0 && len(f.otherBackends()) == 0 {
		return quoted(median.At)
	}
	return nil
}

func (f *Facts) checkFastPaths() findingList {
	var found findingList
	hardware := f.rdmaSeen()
	sameNode := filtered(f.lanes(), func(l laneSeen) bool { return l.sameNode && l.isTCP() })
	for _, config := range f.effectiveConfigs() {
		noRDMA, noIPC := !allowsRDMA(config), !allowsOnGPU(config, "ipc")
		switch {
		case noRDMA && len(hardware) > 0:
			found.add(finding.Warning, append(f.quoteTLS(config), hardware...), "UCX_TLS leaves out RDMA, although the hosts have RDMA hardware.").
				Gain = "8 times in a published run on a node with NVLink and InfiniBand"
		case noIPC && len(sameNode) > 0 && f.needsGPUMemory():
			found.add(finding.Warning, append(f.quoteTLS(config), sameNode[0].At), "UCX_TLS leaves out cuda_ipc, although the workers share a host.")
		case noRDMA && noIPC && f.needsGPUMemory():
			found.add(finding.Note, f.quoteTLS(config), "UCX_TLS leaves out RDMA and cuda_ipc, which costs nothing unless the hosts have RDMA or NVLink.")
		}
	}
	return found.fixedBy("Let UCX choose its transports, unless they were left out because the two ends share no fabric.", "unset "+ucxenv.TLS)
}

func (f *Facts) checkRDMA() findingList {
	var found findingList
	const causes = " Either the container lacks the RDMA devices, or this UCX lacks verbs support."
	for _, event := range f.events(logs.MissingDevice) {
		asked := filtered(namesIn(event.Value(0)), rdmaDevice.MatchString)
		if len(asked) > 0 && !slices.ContainsFunc(namesIn(event.Value(1)), rdmaDevice.MatchString) {
			found.add(finding.Warning, quoted(event.At), "The RDMA device %s was asked for, and UCX sees only TCP devices."+causes, strings.Join(asked, ","))
		}
	}
	for _, event := range f.events(logs.MissingTransport) {
		if slices.ContainsFunc(namesIn(event.Value(0)), isRDMATransport) && !slices.ContainsFunc(strings.Split(event.Value(1), ", "), isRDMATransport) {
			found.add(finding.Warning, quoted(event.At), "UCX_TLS asks for RDMA, and UCX has no RDMA transport."+causes)
		}
	}
	for _, p := range f.processes() {
		if asked := filtered(pinnedDevices(&p.Config), rdmaDevice.MatchString); len(asked) > 0 && len(p.RDMA) == 0 {
			found.add(finding.Warning, quoted(p.Config.Quote(ucxenv.NetDevices), finding.Evidence{Source: p.Source, Text: "sees no active RDMA device"}),
				"The RDMA device %s was asked for, and UCX sees only TCP devices."+causes, strings.Join(asked, ","))
		}
	}
	excluded := slices.ContainsFunc(f.effectiveConfigs(), func(s *worker.Worker) bool { return !allowsRDMA(s) })
	switch hardware, efa, overTCP := f.rdmaSeen(), f.efaSeen(), f.signsOfTCP(); {
	case len(found) > 0 || excluded:
	case len(efa) > 0 && (len(overTCP) > 0 || f.logged(logs.EFAUnused)):
		unused := found.add(warningIf(len(overTCP) > 0 || !f.kvMoves()), append(efa, overTCP...),
			"The workers have EFA devices and use NIXL's UCX backend, which often falls back to TCP on EFA.")
		unused.verdict = "EFA is present, and NIXL needs its LIBFABRIC backend to make full use of it"
		unused.Fix = `On both roles, give vLLM "backends":["LIBFABRIC"] in kv_connector_extra_config, or SGLang SGLANG_DISAGGREGATION_NIXL_BACKEND=LIBFABRIC.`
		return found
	case len(hardware) > 0 && len(overTCP) > 0:
		sign := "UCX chose TCP"
		if len(f.lanes()) == 0 && len(f.busySockets()) == 0 {
			sign = "transfers are as slow as over TCP"
		}
		found.add(finding.Warning, append(hardware, overTCP...), "The hosts have RDMA hardware, and %s. "+
			"Either UCX_NET_DEVICES leaves the devices out, the container cannot open them, or this UCX lacks verbs support.", sign).
			verdict = "The workers have RDMA, and KV does not seem to use it"
	}
	for _, event := range f.events(logs.Emulation) {
		if transport, _, _ := strings.Cut(event.Value(0), "/"); isRDMATransport(transport) {
			found.add(warningIf(f.inDefaultBand()), quoted(event.At), "UCX emulates some operations in software on %s, without RDMA's zero copy.", event.Value(0))
		}
	}
	for i := range found {
		found[i].Gain = "far more than any TCP setting: 1,803 ms became 3.1 ms in one published case"
	}
	return found.fixedBy("Restore RDMA: give the container /dev/infiniband (in Kubernetes, an RDMA resource) and IPC_LOCK, "+
		"and use a UCX built with verbs. These show what the container has:", "ls /dev/infiniband", "ibv_devinfo")
}

func (f *Facts) checkRDMAReach() findingList {
	var found findingList
	if events := f.events(logs.RDMATimeout); len(events) > 0 {
		found.add(finding.Error, quoteEvents(events...), "UCX chose RDMA, and the two ends share no RDMA fabric.")
	}
	if events := f.events(logs.MooncakeNoRoute); len(events) > 0 {
		d := found.add(f.severityOf(events), quoteEvents(events...), "One of Mooncake's RDMA devices gets no answer from the peer's.")
		d.verdict = "RDMA packets do not reach the peer"
		d.Fix = "If the peer is up, name only devices that reach each other (in SGLang, with --disaggregation-ib-device), and check MC_GID_INDEX and the fabric's routes."
	}
	return found.fixedBy("If they should share one, check its routes and GID index. Otherwise leave RDMA out on both sides.",
		shell.ExportLines(ucxenv.Set{ucxenv.TLS: "^ib"})...)
}

// expandableSegments gives the settings with which PyTorch allocates memory that can be neither shared nor always registered.
func (f *Facts) expandableSegments() []finding.Evidence {
	var evidence []finding.Evidence
	for _, config := range f.configs() {
		for _, name := range []string{"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"} {
			if value, _ := config.Value(name); strings.Contains(strings.ToLower(strings.ReplaceAll(value, " ", "")), "expandable_segments:true") {
				evidence = append(evidence, config.Quote(name))
			}
		}
	}
	return evidence
}

const dropExpandable = "Take expandable_segments:True out of PYTORCH_CUDA_ALLOC_CONF and PYTORCH_ALLOC_CONF on both roles."

// signsOfLocalTCP gives what shows that KV goes over TCP within one host.
func (f *Facts) signsOfLocalTCP() []finding.Evidence {
	lanes := f.lanes()
	median, timed := f.medianTransfers()
	if (timed && median.Each() > beyondTCP) || slices.ContainsFunc(lanes, func(l laneSeen) bool { return !l.sameNode }) {
		return nil
	}
	var evidence []finding.Evidence
	// UCX prints a TCP lane with NVLink too, and for an agent's connection to itself, so the lane alone proves nothing.
	noIPC, emulated := f.logged(logs.NoNVLink, logs.IPCRefused), f.logged(logs.Emulation)
	for _, lane := range filtered(lanes, laneSeen.isTCP) {
		if noIPC || emulated || (timed && median.Time >= minTimedTransfer) {
			evidence = append(evidence, lane.At)
		}
	}
	if len(lanes) == 0 && noIPC && emulated {
		evidence = quoteEvents(f.events(logs.Emulation)...)
	}
	for _, p := range f.processes() {
		if len(p.Sockets) > 0 && p.Library != "" && staysOnHost(p.Sockets[0]) && p.Sockets[0].Rate() >= bulkRate {
			evidence = append(evidence, quoteSocket(p, p.Sockets[0]))
		}
	}
	// Transfers that work through a side channel on localhost stay on the host.
	explicit := func(s *worker.Worker) bool {
		return s.Has(engine.Launcher) && s.Variables[engine.SideChannelHost].Value != "0.0.0.0"
	}
	if len(lanes) == 0 && f.inDefaultBand() && len(f.expandableSegments()) > 0 && slices.ContainsFunc(f.localSideChannels(unit.Prefill), explicit) {
		evidence = append(evidence, median.At)
	}
	return evidence
}

func (f *Facts) checkSameNode() findingList {
	evidence := f.signsOfLocalTCP()
	if len(evidence) == 0 || !f.needsGPUMemory() {
		return nil
	}
	var found findingList
	d := found.add(finding.Warning, evidence, "Prefill and decode share a host, and KV goes between their GPUs over TCP.")
	const push = "Without NVLink, UCX uses CUDA IPC only for writes: use vLLM's NixlPushConnector on both sides."
	const share = "Give the two containers one PID namespace (docker run --pid=host --ipc=host, or hostPID and hostIPC in Kubernetes), " +
		"and let each see the other's GPU."
	switch expandable, refused := f.expandableSegments(), f.events(logs.IPCRefused); {
	case len(expandable) > 0:
		d.verdict = "expandable_segments keeps UCX from using CUDA IPC, so two GPUs in one host talk over TCP"
		d.Evidence, d.Fix, d.Gain = slices.Concat(expandable, evidence), dropExpandable, "0.3 GB/s became about 200 in a published run with NVLink"
	case len(refused) > 0:
		d.verdict = "CUDA IPC fails between the workers, as it does across PID namespaces, so two GPUs in one host talk over TCP"
		d.Evidence, d.Fix = append(quoteEvents(refused...), evidence...), share
	case f.logged(logs.NoNVLink):
		d.Evidence, d.Fix, d.Gain = append(quoteEvents(f.events(logs.NoNVLink)...), evidence...), push, "0.5 GB/s became 49 in a published run with push mode"
	default:
		d.Fix = "Keep cuda_ipc in UCX_TLS, and leave PyTorch's expandable_segments off. " + share + " " + push
	}
	return found
}
