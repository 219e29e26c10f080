package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/probe"
)

const (
	dropsSummary = "Multipath TCP drops packets that it has received, and each stalls its connection until a timeout. That can be far slower than plain TCP."
	dropsFix     = "Fix UCX_TCP_SNDBUF well below the receive buffer, and raise the second value of net.ipv4.tcp_rmem on both roles. " +
		"`kvtune tune --multipath` finds sizes that drop nothing."
)

// JudgeMultipath gives the findings of a trial whose extra ports were the first free ones of a range, on listener.
func JudgeMultipath(tried *result.MultipathTrial, listener unit.Role, ports unit.PortRange) []finding.Finding {
	var found []finding.Finding
	short := finding.Finding{
		ID: finding.MultipathFallback, Severity: finding.Warning,
		Evidence: []finding.Evidence{probed("%d of a connection's %d flows opened", tried.Opened, tried.Wanted)},
	}
	switch {
	case tried.Outcome == result.MultipathStripped:
		short.Summary = "Both kernels can do Multipath TCP, but its TCP option did not get across, so the connection fell back to plain TCP."
		short.Fix = "Look for a firewall, proxy or load balancer between the hosts that removes TCP option 30 or ends connections itself."
		found = append(found, short)
	case tried.Opened < tried.Wanted:
		short.Summary = fmt.Sprintf("Multipath TCP got across, but further flows to the extra ports of %s did not.", listener)
		short.Fix = fmt.Sprintf("Let %s reach TCP ports %s of %s without address translation, or name open ports with --ports at both ends.", listener.Other(), ports, listener)
		found = append(found, short)
	}
	if tried.Drops > 0 {
		found = append(found, finding.Finding{
			ID: finding.MultipathDrops, Severity: finding.Warning, Summary: dropsSummary, Fix: dropsFix,
			Evidence: []finding.Evidence{probed("the two kernels dropped %d packets during the trials", tried.Drops)},
		})
	}
	return found
}

// multipathAdvice says whether the hosts of a link that caps each flow could use several for one socket.
func multipathAdvice(link *probe.Link) string {
	var lacks []string
	for _, role := range unit.Roles() {
		switch link.Host(role).TCP.Multipath {
		case multipath.Enabled:
		case multipath.Disabled:
			lacks = append(lacks, fmt.Sprintf("on %s it is switched off (net.mptcp.enabled)", role))
		case multipath.Absent:
			lacks = append(lacks, fmt.Sprintf("the kernel of %s lacks it", role))
		default:
			lacks = append(lacks, fmt.Sprintf("it is not known whether the kernel of %s has it", role))
		}
	}
	most := min(link.MultiFlow, multipath.MaxFlows*link.SingleFlow)
	if len(lacks) > 0 {
		return fmt.Sprintf("Multipath TCP could give one socket up to %s, but %s.", most, strings.Join(lacks, ", and "))
	}
	return fmt.Sprintf("Both kernels can do Multipath TCP, which could give one socket up to %s on any engine release. "+
		"`kvtune tune --multipath` tries it, against `kvtune serve --multipath`; both need CAP_NET_ADMIN and libmptcpwrap.", most)
}

func preloadsMultipath(s *worker.Worker) bool {
	return multipath.IsLibrary(s.Variables[multipath.PreloadVariable].Value)
}

func (f *Facts) asksForMultipath() bool {
	return slices.ContainsFunc(f.configs(), preloadsMultipath) || slices.ContainsFunc(f.processes(), func(p process.Snapshot) bool { return p.Multipath != nil })
}

// withMultipathTuning gives facts in which workers that ask for multipath are compared with the multipath part of a tuned
// result.
func (f *Facts) withMultipathTuning() *Facts {
	if f.Tuned == nil || f.Tuned.Multipath == nil || !f.asksForMultipath() {
		return f
	}
	with := *f
	with.Tuned = f.Tuned.Multipath
	return &with
}

func carriesKV(s process.Socket) bool { return s.Rate() >= bulkRate && !staysOnHost(s) }

func carriesKVOnSeveralFlows(s process.Socket) bool { return carriesKV(s) && s.Opened > 1 }

func usesMultipath(p process.Snapshot) bool {
	return slices.ContainsFunc(p.Sockets, carriesKVOnSeveralFlows)
}

// multipathConfig gives the config that preloads the multipath library for a process: its own env, or that of the file or
// spec which starts it. It is nil if none does.
func (f *Facts) multipathConfig(role unit.Role, p process.Snapshot) *worker.Worker {
	for _, config := range append([]*worker.Worker{&p.Config}, filtered(f.configs(role), isFromFile)...) {
		if preloadsMultipath(config) && (config == &p.Config || f.instanceOf(config.Source) == p.Instance) {
			return config
		}
	}
	return nil
}

func (f *Facts) checkMultipathFallback() findingList {
	var found findingList
	for _, role := range unit.Roles() {
		for _, p := range filtered(f.Workers.Of(role).Processes, func(p process.Snapshot) bool { return p.Library != "" }) {
			if asking := f.multipathConfig(role, p); p.Multipath == nil && asking != nil {
				found.add(finding.Warning, quoted(asking.Quote(multipath.PreloadVariable), finding.Evidence{Source: p.Source, Text: "has not loaded " + multipath.LibraryName}),
					"The worker was meant to use Multipath TCP and runs on plain TCP, as it does when its set-up fails. "+
						"The set-up says so in the init container's log, or at the start of the worker's.")
			}
			for _, socket := range filtered(p.Sockets, func(s process.Socket) bool { return p.Multipath != nil && carriesKV(s) && s.Opened < 2 }) {
				// Any connection to a plain server counts as a fallback, so the count names no cause.
				at := quoteSocket(p, socket)
				at.Text += fmt.Sprintf(" on one flow; %d connections of its network namespace have fallen back to plain TCP", p.Multipath.Fallbacks)
				found.add(finding.Warning, quoted(at), "The worker asks for Multipath TCP and has one flow. "+
					"Its peer is on plain TCP, a set-up did not run, the extra ports are blocked, or something on the path removes the option.")
			}
		}
	}
	return found.fixedBy("See that both roles have run their set-up, and that the extra ports are open.", "ip mptcp endpoint show; ip mptcp limits show",
		"kvtune probe PREFILL_HOST --multipath  # with kvtune serve --multipath running there")
}

func (f *Facts) checkMultipathDrops() findingList {
	var found findingList
	for _, p := range f.processes() {
		if p.Multipath != nil && p.Multipath.Drops > 0 {
			found.add(finding.Warning, quoted(finding.Evidence{
				Source: p.Source, Text: fmt.Sprintf("its network namespace dropped %d packets in %s", p.Multipath.Drops, p.Window),
			}), dropsSummary)
		}
	}
	return found.fixedBy(dropsFix, "nstat -az | grep -E 'MPTcpExt(NoDSSInWindow|.*Pruned|BacklogDrop)'")
}

func (f *Facts) checkMultipathActive() findingList {
	var found findingList
	for _, p := range f.processes() {
		for _, socket := range filtered(p.Sockets, carriesKVOnSeveralFlows) {
			at := quoteSocket(p, socket)
			at.Text += fmt.Sprintf(" on %d of its %d flows", socket.Flows, socket.Opened)
			found.add(finding.Note, quoted(at), "The worker moves data over Multipath TCP.")
		}
	}
	return found
}
