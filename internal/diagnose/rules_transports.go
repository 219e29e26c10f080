package diagnose

import (
	"regexp"
	"slices"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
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
func (f *Facts) quoteTLS(config *worker.Worker) []finding.Evidence {
	evidence := quoted(config.Quote(ucxenv.TLS))
	files := filtered(f.configs(), isFromFile)
	if !isFromFile(config) && len(files) > 0 && len(filtered(files, func(s *worker.Worker) bool { return s.Unset(ucxenv.TLS) })) == len(files) {
		evidence = append(evidence, finding.Evidence{Source: files[0].Source, Text: "UCX_TLS is not set here, so it comes from the image or a wrapper script"})
	}
	return evidence
}

// needsGPUMemory is false where the KV that UCX moves is known to be in host memory.
func (f *Facts) needsGPUMemory() bool {
	withUCX := filtered(f.processes(), func(p process.Snapshot) bool { return p.Library != "" })
	inHost := func(s *worker.Worker) bool { return s.Option(engine.BufferDevice) == "cpu" || !s.MayHaveCUDA() }
	return !f.HostMemory && !slices.ContainsFunc(f.configs(), inHost) &&
		(len(withUCX) == 0 || slices.ContainsFunc(withUCX, func(p process.Snapshot) bool { return p.CUDADriver }))
}

func (f *Facts) checkTLSForCUDA() findingList {
	var found findingList
	const summary = "UCX_TLS=%s leaves out cuda_copy, so UCX cannot handle the KV cache in GPU memory."
	for _, config := range f.configs() {
		if !allowsOnGPU(config, "copy") && f.needsGPUMemory() {
			found.add(errorIf(len(f.transfers()) == 0), f.quoteTLS(config), summary, config.Variables[ucxenv.TLS].Value).
				Commands = shell.ExportLines(ucxenv.Set{ucxenv.TLS: withTransport(config, "cuda_copy")})
		}
	}
	for _, event := range f.events(logs.TLSWithoutCUDA) {
		logged := &worker.Worker{Variables: map[string]worker.Setting{ucxenv.TLS: {Value: event.Value(0)}}}
		found.add(finding.Error, quoted(event.At), summary, event.Value(0)).
			Commands = shell.ExportLines(ucxenv.Set{ucxenv.TLS: withTransport(logged, "cuda_copy")})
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

// blamesTLSForHostVRAM reports whether UCX_TLS is the likeliest reason why UCX took GPU memory for host memory. That is
// the guess where the log has only this message, and no env is known.
func (f *Facts) blamesTLSForHostVRAM() bool {
	return f.logged(logs.VRAMAsHost) && len(f.effectiveConfigs()) == 0 && len(f.missingCUDA()) == 0 && !f.logged(logs.NoCUDASupport)
}

func (f *Facts) missingCUDA() []logs.Event {
	return filtered(f.events(logs.MissingTransport), func(e logs.Event) bool {
		return slices.ContainsFunc(namesIn(e.Value(0)), func(name string) bool { return name == "cuda_copy" || name == "cuda" })
	})
}

func (f *Facts) checkCUDASupport() findingList {
	var found findingList
	const summary = "The UCX that the worker loaded has no working CUDA support, so it cannot move GPU memory."
	tlsAtFault := f.blamesTLSForHostVRAM() || slices.ContainsFunc(f.configs(), func(s *worker.Worker) bool { return !allowsOnGPU(s, "copy") })
	events := f.missingCUDA()
	if !tlsAtFault {
		events = append(events, f.events(logs.NoCUDASupport, logs.VRAMAsHost)...)
	}
	// Some of an engine's processes have no GPU, and say this harmlessly.
	if len(events) > 0 && !f.HostMemory && !slices.ContainsFunc(f.configs(), func(s *worker.Worker) bool { return !s.MayHaveCUDA() }) {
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

func (f *Facts) checkTLSForTCP() findingList {
	var found findingList
	events := f.events(logs.NoAMTransport)
	for _, config := range f.configs() {
		if !allowsTransport(config, "tcp") && (!allowsRDMA(config) || len(events) > 0) {
			found.add(errorIf(!f.kvMoves()), f.quoteTLS(config),
				"UCX_TLS=%s leaves out tcp, and NIXL needs a network transport even within one host.", config.Variables[ucxenv.TLS].Value).
				Commands = shell.ExportLines(ucxenv.Set{ucxenv.TLS: withTransport(config, "tcp")})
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
