package diagnose

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

var quotedName = regexp.MustCompile(`'([^']+)'`)

// namesIn gives the quoted names in a message of UCX.
func namesIn(list string) []string {
	var names []string
	for _, match := range quotedName.FindAllStringSubmatch(list, -1) {
		names = append(names, match[1])
	}
	return names
}

// quoteTLS also shows where a worker has a UCX_TLS that none of its files sets.
func (f *Facts) quoteTLS(sheet *worker.Worker) []finding.Evidence {
	evidence := quoted(sheet.Quote(ucxenv.TLS))
	files := filtered(f.sheets(), isWritten)
	if !isWritten(sheet) && len(files) > 0 && len(filtered(files, func(s *worker.Worker) bool { return s.Unset(ucxenv.TLS) })) == len(files) {
		evidence = append(evidence, finding.Evidence{Source: files[0].Source, Text: "UCX_TLS is not set here, so it comes from the image or a wrapper script"})
	}
	return evidence
}

// needsGPUMemory is false where the KV that UCX moves is known to be in host memory.
func (f *Facts) needsGPUMemory() bool {
	withUCX := filtered(f.processes(), func(p process.Snapshot) bool { return p.Library != "" })
	return !f.HostMemory && len(f.hostBuffers()) == 0 &&
		(len(withUCX) == 0 || slices.ContainsFunc(withUCX, func(p process.Snapshot) bool { return p.CUDADriver }))
}

func (f *Facts) checkTLSForCUDA() []finding.Finding {
	var found findingList
	const summary = "UCX_TLS=%s leaves out cuda_copy, so UCX cannot handle the KV cache in GPU memory."
	for _, sheet := range f.sheets() {
		if !allowsOnGPU(sheet, "copy") && f.needsGPUMemory() {
			found.add(errorIf(len(f.transfers()) == 0), f.quoteTLS(sheet), summary, sheet.Variables[ucxenv.TLS].Value).
				Commands = exportLines(ucxenv.Set{ucxenv.TLS: withTransport(sheet, "cuda_copy")})
		}
	}
	for _, event := range f.events(logs.TLSWithoutCUDA) {
		logged := &worker.Worker{Variables: map[string]worker.Setting{ucxenv.TLS: {Value: event.Value(0)}}}
		found.add(finding.Error, quoted(event.At), summary, event.Value(0)).
			Commands = exportLines(ucxenv.Set{ucxenv.TLS: withTransport(logged, "cuda_copy")})
	}
	events := f.events(logs.VRAMAsHost)
	switch {
	case len(events) > 0 && len(found) > 0:
		found[0].Severity, found[0].Evidence = finding.Error, append(found[0].Evidence, quoteEvents(events...)...)
	case f.blamesTLSForHostVRAM():
		found.add(finding.Error, quoteEvents(events...),
			"UCX takes GPU memory for host memory, most often because UCX_TLS leaves out cuda_copy. If UCX_TLS is unset, this UCX lacks CUDA support.")
	}
	for i := range found {
		found[i].Fix = "Add cuda_copy to UCX_TLS on every worker, or unset the variable."
	}
	return found
}

// blamesTLSForHostVRAM picks the likelier of two causes where the message is all there is.
func (f *Facts) blamesTLSForHostVRAM() bool {
	return f.logged(logs.VRAMAsHost) && len(f.inForce()) == 0 && len(f.missingCUDA()) == 0 && !f.logged(logs.NoCUDASupport)
}

func (f *Facts) missingCUDA() []logs.Event {
	return filtered(f.events(logs.MissingTransport), func(e logs.Event) bool {
		return slices.ContainsFunc(namesIn(e.Value(0)), func(name string) bool { return name == "cuda_copy" || name == "cuda" })
	})
}

func (f *Facts) checkCUDASupport() []finding.Finding {
	var found findingList
	const summary = "The UCX that the worker loaded has no working CUDA support, so it cannot move GPU memory."
	tlsAtFault := f.blamesTLSForHostVRAM() || slices.ContainsFunc(f.sheets(), func(s *worker.Worker) bool { return !allowsOnGPU(s, "copy") })
	events := f.missingCUDA()
	if !tlsAtFault {
		events = append(events, f.events(logs.NoCUDASupport, logs.VRAMAsHost)...)
	}
	// Some of an engine's processes have no GPU, and say this harmlessly.
	if len(events) > 0 && !f.HostMemory {
		severity := finding.Error
		if len(f.transfers()) > 0 {
			severity = finding.Note
		}
		found.add(severity, quoteEvents(events...), summary)
	}
	for _, p := range f.processes() {
		if p.Library != "" && p.CUDADriver && !p.CUDAModule && f.needsGPUMemory() && len(f.transfers()) == 0 {
			found.add(finding.Warning, quoted(finding.Evidence{Source: p.Source, Text: "has loaded libcuda and " + p.Library + ", but no libuct_cuda"}), summary)
		}
	}
	return found.fixedBy("Use the NIXL wheel for your CUDA version or a UCX built with CUDA, and check that UCX_MODULE_DIR, if set, " +
		"holds libuct_cuda and that libcudart can be loaded.")
}

func (f *Facts) checkTLSForTCP() []finding.Finding {
	var found findingList
	events := f.events(logs.NoAMTransport)
	for _, sheet := range f.sheets() {
		if !allowsTransport(sheet, "tcp") && (!allowsRDMA(sheet) || len(events) > 0) {
			found.add(errorIf(!f.works()), f.quoteTLS(sheet),
				"UCX_TLS=%s leaves out tcp, and NIXL needs a network transport even within one host.", sheet.Variables[ucxenv.TLS].Value).
				Commands = exportLines(ucxenv.Set{ucxenv.TLS: withTransport(sheet, "tcp")})
		}
	}
	// UCX says the same of a peer that it cannot connect to.
	if len(events) > 0 && !f.logged(logs.ConnectFailed) {
		found.add(finding.Error, quoteEvents(events...), "UCX has no transport left that reaches the peer and can report its failure.")
	}
	for i := range found {
		found[i].Fix = "Keep tcp in UCX_TLS, and an Ethernet device in UCX_NET_DEVICES."
	}
	return found
}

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
	for _, lane := range f.lanes() {
		if isRDMATransport(lane.transport) {
			evidence = append(evidence, lane.At)
		}
	}
	return evidence
}

func (f *Facts) checkFastPaths() []finding.Finding {
	var found findingList
	hardware := f.rdmaSeen()
	sameNode := filtered(f.lanes(), func(l laneSeen) bool { return l.sameNode && l.isTCP() })
	for _, sheet := range f.inForce() {
		noRDMA, noIPC := !allowsRDMA(sheet), !allowsOnGPU(sheet, "ipc")
		switch {
		case noRDMA && len(hardware) > 0:
			found.add(finding.Warning, append(f.quoteTLS(sheet), hardware...), "UCX_TLS leaves out RDMA, although the hosts have RDMA hardware.").
				Gain = "8 times in a published run on a node with NVLink and InfiniBand"
		case noIPC && len(sameNode) > 0 && f.needsGPUMemory():
			found.add(finding.Warning, append(f.quoteTLS(sheet), sameNode[0].At), "UCX_TLS leaves out cuda_ipc, although the workers share a host.")
		case noRDMA && noIPC:
			found.add(finding.Note, f.quoteTLS(sheet), "UCX_TLS leaves out RDMA and cuda_ipc, which costs nothing unless the hosts have RDMA or NVLink.")
		}
	}
	return found.fixedBy("Let UCX choose its transports, unless they were left out because the two ends share no fabric.", "unset "+ucxenv.TLS)
}

func (f *Facts) checkRDMA() []finding.Finding {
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
		if asked := filtered(pinnedDevices(&p.Sheet), rdmaDevice.MatchString); len(asked) > 0 && len(p.RDMA) == 0 {
			found.add(finding.Warning, quoted(p.Sheet.Quote(ucxenv.NetDevices), finding.Evidence{Source: p.Source, Text: "sees no active RDMA device"}),
				"The RDMA device %s was asked for, and UCX sees only TCP devices."+causes, strings.Join(asked, ","))
		}
	}
	excluded := slices.ContainsFunc(f.inForce(), func(s *worker.Worker) bool { return !allowsRDMA(s) })
	overTCP := filtered(f.lanes(), func(l laneSeen) bool { return !l.sameNode && l.isTCP() })
	if hardware := f.rdmaSeen(); len(found) == 0 && len(hardware) > 0 && len(overTCP) > 0 && !excluded {
		found.add(finding.Warning, append(hardware, overTCP[0].At), "The hosts have RDMA hardware, and UCX chose TCP. "+
			"Either UCX_NET_DEVICES leaves the devices out, the container cannot open them, or this UCX lacks verbs support.")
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

func (f *Facts) checkRDMAReach() []finding.Finding {
	var found findingList
	if events := f.events(logs.RDMATimeout); len(events) > 0 {
		found.add(finding.Error, quoteEvents(events...), "UCX chose RDMA, and the two ends share no RDMA fabric.")
	}
	return found.fixedBy("If they should share one, check its routes and GID index. Otherwise leave RDMA out on both sides.",
		exportLines(ucxenv.Set{ucxenv.TLS: "^ib"})...)
}

func (f *Facts) checkSameNode() []finding.Finding {
	var found findingList
	const summary = "Prefill and decode share a host, and KV goes between their GPUs over TCP."
	lanes := f.lanes()
	alsoRemote := slices.ContainsFunc(lanes, func(l laneSeen) bool { return !l.sameNode })
	typical, timed := f.typical()
	if timed && typical.Each() > beyondTCP {
		return nil
	}
	// With NVLink, UCX prints a TCP lane too, so the lane alone proves little.
	noNVLink := f.events(logs.NoNVLink)
	shown := len(noNVLink) > 0 || (timed && typical.Time >= brief) || f.logged(logs.Emulation)
	for _, lane := range filtered(lanes, func(l laneSeen) bool { return l.sameNode && l.isTCP() }) {
		found.add(warningIf(shown && !alsoRemote), append(quoteEvents(noNVLink...), lane.At), summary)
	}
	if len(lanes) == 0 && len(noNVLink) > 0 && f.logged(logs.Emulation) {
		found.add(finding.Warning, quoteEvents(f.events(logs.NoNVLink, logs.Emulation)...), summary)
	}
	for _, p := range f.processes() {
		if len(p.Sockets) > 0 && p.Library != "" && staysOnHost(p.Sockets[0]) && p.Sockets[0].Rate() >= bulkRate {
			found.add(warningIf(p.CUDADriver), quoted(quoteSocket(p, p.Sockets[0])), summary)
		}
	}
	for i := range found {
		found[i].Gain = "0.5 GB/s became 49 in a published run with push mode"
	}
	return found.fixedBy("Without NVLink, UCX uses CUDA IPC only for writes: use vLLM's NixlPushConnector on both sides. " +
		"Keep cuda_ipc in UCX_TLS, and let each worker see the other's GPU.")
}
