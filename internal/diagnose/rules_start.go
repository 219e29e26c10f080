package diagnose

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// failsToStart reports whether a log shows a worker that NIXL or a crash has stopped, and nothing shows KV moving.
func (f *Facts) failsToStart() bool {
	return !f.kvMoves() && f.logged(engine.BackendFailed, engine.Crash, engine.RegistrationFailed)
}

var oldUCX = regexp.MustCompile(`^1\.(?:\d|1[0-8])\.`)

func (f *Facts) checkUCXVersion() findingList {
	var found findingList
	tooOld := func(event logs.Event, severity finding.Severity, summary string) {
		if f.failsToStart() && (severity != finding.Note || f.logged(engine.BackendFailed)) {
			severity = finding.Error
		}
		d := found.add(severity, quoted(event.At), "%s", summary)
		d.verdict = "The UCX that the worker loaded is too old for its NIXL"
		d.Fix = "Use a NIXL wheel, which brings its own UCX, or install a newer UCX. Check that LD_LIBRARY_PATH does not put the system's first."
	}
	for _, event := range f.events(logs.UCXTooOld) {
		if event.Value(1) == "" {
			tooOld(event, finding.Note, "UCX is older than the 1.19 that NIXL asks for.")
		} else {
			tooOld(event, warningIf(!f.kvMoves()), fmt.Sprintf("UCX %s was loaded by a program that was built for %s or later.", event.Value(1), event.Value(0)))
		}
	}
	for _, event := range f.events(logs.UCXVersion) {
		switch version := event.Value(0); {
		case version == "1.20.0":
			found.add(finding.Note, quoted(event.At), "NIXL has been reported to hang with UCX 1.20.0.")
		case oldUCX.MatchString(version):
			tooOld(event, finding.Note, fmt.Sprintf("UCX %s is older than the 1.19 that NIXL asks for.", version))
		}
	}
	return found.fixedBy("If transfers hang or memory grows, try a newer NIXL wheel. It brings its own UCX, whatever the system's ucx_info says.")
}

const telemetry = "NIXL_TELEMETRY_ENABLE"

func (f *Facts) checkNIXLSettings() findingList {
	var found findingList
	refused := func(evidence finding.Evidence, name string) {
		d := found.add(errorIf(!f.kvMoves()), quoted(evidence), "NIXL cannot read the value of %s, and so creates no backend.", name)
		d.verdict, d.Fix = "NIXL refuses its backend parameter "+name, "Correct the parameter. A count is a plain whole number, such as 8192 and not 8k."
	}
	for _, event := range f.events(logs.BadParameter) {
		refused(event.At, event.Value(0))
	}
	off := quoteEvents(f.events(logs.NoTelemetry, logs.TelemetryOff)...)
	for _, config := range f.configs() {
		for _, option := range []engine.Option{engine.Threads, engine.Split} {
			if value := config.Option(option); strings.Trim(value, "0123456789") != "" && !strings.HasPrefix(value, "0x") {
				refused(config.QuoteOption(option), string(option))
			}
		}
		if switchedOff(config, telemetry) && (len(off) > 0 || (config.Engine == engine.VLLM && usesSideChannel(config) && !f.kvMoves())) {
			off = append(off, config.Quote(telemetry))
		}
	}
	if len(off) > 0 && (f.logged(logs.NoTelemetry) || !f.kvMoves()) {
		d := found.add(errorIf(f.logged(logs.NoTelemetry)), off, "NIXL's telemetry is off, so a caller that reads it after each transfer, as vLLM does, gets an error.")
		d.verdict, d.Commands = "NIXL's telemetry is switched off, and the engine needs it", []string{"unset " + telemetry}
		d.Fix = "Do not switch it off. NIXL 1.3.1 can lose it without that variable too, which 1.3.2 fixes."
	}
	return found
}

func (f *Facts) checkRegistration() findingList {
	var found findingList
	if events := f.events(logs.UMRFailed); len(events) > 0 {
		d := found.add(f.severityOf(events), quoteEvents(events...), "UCX could not set up the queue pair with which its gga transport registers memory.")
		d.verdict, d.Fix = "UCX's gga transport fails to register the KV cache", "Leave that transport out on every worker. RDMA works without it."
		d.Commands = shell.ExportLines(ucxenv.Set{ucxenv.TLS: "^gga"})
		return found
	}
	if events := f.events(engine.RegistrationFailed); len(events) > 0 {
		d := found.add(f.severityOf(events), quoteEvents(events...), "The worker could not register or lock the memory that transfers need.")
		if expandable := f.expandableSegments(); len(expandable) > 0 {
			d.Evidence, d.Fix = append(d.Evidence, expandable...), dropExpandable
			d.verdict = "The KV cache cannot be registered, probably because PyTorch allocates it with expandable_segments"
		}
	}
	if events := f.events(engine.BufferTooSmall); len(events) > 0 {
		d := found.add(errorIf(f.logged(engine.TransferFailed, engine.Crash)), quoteEvents(events...),
			"A prompt's KV does not fit TensorRT-LLM's transfer buffer, so it goes through memory that NIXL has not registered.")
		d.verdict, d.Fix = "TensorRT-LLM's max_tokens_in_buffer is too small", "Set cache_transceiver_config.max_tokens_in_buffer above the longest prompt, on both roles."
	}
	return found.fixedBy("Check that PYTORCH_CUDA_ALLOC_CONF lacks expandable_segments:True, that the container may lock memory (IPC_LOCK), "+
		"and that the host has GPUDirect RDMA through nvidia-peermem or DMA-BUF.", "ulimit -l", "lsmod | grep peermem")
}

func (f *Facts) checkCrashes() findingList {
	var found findingList
	for _, role := range unit.Roles() {
		if events := eventsIn(f.logs(role), engine.Crash); len(events) > 0 {
			d := found.add(finding.Error, quoteEvents(events...), "The log of %s has a fatal line, or an exception after which it shows no more work.", role)
			d.verdict = fmt.Sprintf("A %s worker crashed", role)
			if frames := eventsIn(f.logs(role), logs.ArmingCUDA); len(frames) > 0 {
				d.Summary += " Its stack is that of a known fault in NIXL: the progress thread queries a CUDA event without a CUDA context."
				d.Evidence, d.verdict = append(d.Evidence, quoteEvents(frames...)...), d.verdict+" in NIXL's progress thread, which is a known fault of NIXL"
				d.Fix = "No UCX variable cures it. It was reported against NIXL 1.3.2, so try the newest. Workers with num_threads 0 did not crash in that report."
			}
		}
	}
	return found.fixedBy("Read the log from the first line quoted here: later errors, and those of the peer, usually follow from it.")
}

func (f *Facts) checkUnreadErrors() findingList {
	var found findingList
	if events := f.events(engine.UnreadError); len(events) > 0 {
		found.add(errorIf(!f.recovered(events) && (!f.kvMoves() || f.logged(engine.Crash))), quoteEvents(events...),
			"The code that moves KV logged an error for which kvtune has no rule.")
	}
	return found.fixedBy("Deal with this before any tuning. Read the lines around the first one, and search the issues of the project that logged it for its text.")
}
