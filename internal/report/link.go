package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

const (
	notMeasured = "not measured"
	noFault     = "No fault found in what was checked."
)

var limitWords = map[probe.Limit]string{
	probe.LimitLink:   "the link",
	probe.LimitFlow:   "a cap on each flow",
	probe.LimitWindow: "the TCP window",
	probe.LimitLoss:   "packet loss",
	probe.LimitCPU:    "the CPU",
}

// Probe prints all that a probe saw, and then its findings.
func Probe(p *Printer, r *result.Result) {
	p.link(r.Link)
	for _, sender := range unit.Roles() {
		p.linkFlows(r.Link, sender)
	}
	for _, role := range unit.Roles() {
		p.linkHost(role, r.Link.Host(role))
	}
	p.multipath(r)
	p.findings(r.Findings)
	if len(r.Findings) == 0 && !r.Link.Loopback {
		p.heading(noFault)
	}
	p.unchecked(uncheckedOfProbe(r))
}

// uncheckedOfProbe lists each item once, whether or not the result repeats those of its link.
func uncheckedOfProbe(r *result.Result) []probe.Unchecked {
	all := slices.Clone(r.Link.Unchecked)
	for _, u := range r.Unchecked {
		if !slices.Contains(all, u) {
			all = append(all, u)
		}
	}
	return all
}

// link prints the few lines that sum a link up.
func (p *Printer) link(l *probe.Link) {
	if l == nil {
		return
	}
	if l.Loopback {
		p.heading("Link: loopback. Both ends ran on this host, so no network was measured.")
	} else {
		p.heading(fmt.Sprintf("Link: prefill %s to decode %s", linkEnd(&l.Prefill), linkEnd(&l.Decode)))
	}
	p.linkFact("path MTU", pathMTU(l))
	p.linkFact("round trip", roundTrip(l))
	p.linkFact("one flow", limitedRate(l.SingleFlow, "", l.SingleFlowLimit))
	count := ""
	if i := slices.IndexFunc(l.Flows, func(s probe.FlowSample) bool { return s.Flows > 1 && s.Rate == l.MultiFlow }); i >= 0 {
		count = fmt.Sprintf(" with %d", l.Flows[i].Flows)
	}
	p.linkFact("many flows", limitedRate(l.MultiFlow, count, l.MultiFlowLimit))
	if l.Burst > 0 {
		p.linkFact("burst", fmt.Sprintf("%s at first, which the link did not keep up", l.Burst))
	}
	if len(l.Paths) > 1 {
		var paths []string
		for _, path := range l.Paths {
			paths = append(paths, fmt.Sprintf("%s to %s: %s", path.PrefillDevice, path.DecodeDevice, limitedRate(path.Rate, "", "")))
		}
		p.linkFact("paths", fmt.Sprintf("%s; all at once: %s", strings.Join(paths, "; "), limitedRate(l.AllPaths, "", "")))
	}
}

// linkFact prints one labelled line, unless there is nothing to say.
func (p *Printer) linkFact(label, text string) {
	if text != "" {
		p.wrap(plain, fmt.Sprintf("  %-12s", label), text)
	}
}

func linkEnd(h *probe.Host) string {
	if h.Route.Device == "" {
		return h.Name
	}
	return fmt.Sprintf("%s (%s, %s)", h.Name, h.Route.Source, h.Route.Device)
}

func pathMTU(l *probe.Link) string {
	switch {
	case l.PathMTU == 0:
		return notMeasured
	case l.FromPrefill.MTU != l.FromDecode.MTU:
		return fmt.Sprintf("%d bytes (%d from prefill, %d from decode)", l.PathMTU, l.FromPrefill.MTU, l.FromDecode.MTU)
	}
	return fmt.Sprintf("%d bytes", l.PathMTU)
}

func roundTrip(l *probe.Link) string {
	if l.RTT == 0 {
		return notMeasured
	}
	text := l.RTT.String() + " idle"
	if len(l.Flows) > 0 && l.Flows[len(l.Flows)-1].RTT > 0 {
		text += fmt.Sprintf(", %s under load", l.Flows[len(l.Flows)-1].RTT)
	}
	return text
}

func limitedRate(rate unit.Rate, detail string, limit probe.Limit) string {
	if rate == 0 {
		return notMeasured
	}
	if words, ok := limitWords[limit]; ok {
		detail += ", limited by " + words
	}
	return rate.String() + detail
}

func (p *Printer) linkFlows(l *probe.Link, sender unit.Role) {
	samples := l.FlowsFrom(sender)
	if len(samples) == 0 {
		return
	}
	p.heading(fmt.Sprintf("From %s to %s", sender, sender.Other()))
	rows := [][]string{{"flows", "Gbit/s", "round trip", "resent", "cores out/in", "limited by"}}
	for _, s := range samples {
		rtt, resent := "unknown", "unknown"
		if s.Retransmits.Sent > 0 {
			rtt, resent = s.RTT.String(), fmt.Sprintf("%.2f%%", 100*s.Retransmits.Share())
		}
		rows = append(rows, []string{
			fmt.Sprint(s.Flows), s.Rate.Number(), rtt, resent,
			fmt.Sprintf("%.2f/%.2f", s.Sender.Cores, s.Receiver.Cores), cmp.Or(limitWords[s.Limit], "unknown"),
		})
	}
	p.table(rows)
	if loss := l.From(sender).Loss; loss.Sent > 0 && !l.Loopback {
		p.wrap(plain, "  ", fmt.Sprintf("lost on the path: %d of %d segments", loss.Lost, loss.Sent))
	}
}
