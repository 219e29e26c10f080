package diagnose

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// shownSockets is how many of a process's connections are listed.
const shownSockets = 4

// observed gives the figures that a reader wants whether or not anything is wrong.
func (f *Facts) observed() []finding.Evidence {
	var seen []finding.Evidence
	at := func(place finding.Evidence, format string, args ...any) {
		place.Text = fmt.Sprintf(format, args...)
		seen = appendNew(seen, place)
	}
	if t, ok := f.medianTransfers(); ok {
		at(t.At, "%s", describeTransfers(t))
	} else if t, ok := medianByTime(f.transfers()); ok {
		at(t.At, "transfers of %s take %s by SGLang's clock, which does not time the link alone", t.Size, t.Time)
	}
	if ttft, ok := f.ttft(); ok && len(ttft.parts) > 0 {
		at(ttft.at[0], "the mean TTFT is %s: %s", ttft.mean, ttft.division())
	}
	for _, limit := range []observedRate{f.flowLimit(), f.linkLimit()} {
		if limit.rate > 0 {
			seen = append(seen, limit.at)
		}
	}
	// Of running workers, the first of each role that shows anything stands for the others.
	shown := map[string]bool{"": true}
	for _, role := range unit.Roles() {
		side := f.Workers.Of(role)
		if len(side.Instances) > 0 {
			at(finding.Evidence{}, "%s", describeInstances(role, side.Instances))
			shown[side.Instances[0].Name] = len(side.Processes) == 0
		}
		if len(side.Processes) > 0 {
			shown[side.Processes[0].Instance] = true
		}
	}
	isShown := func(event logs.Event) bool { return shown[f.instanceOf(event.At.Source)] }
	for _, event := range filtered(f.events(logs.UCXVersion), isShown) {
		at(event.At, "UCX %s, from %s", event.Value(0), event.Value(1))
	}
	for _, event := range filtered(f.events(logs.Lanes), isShown) {
		at(event.At, "%s transfers use %s", event.Value(0), strings.TrimSpace(event.Value(1)))
	}
	for _, p := range filtered(f.processes(), func(p process.Snapshot) bool { return shown[p.Instance] }) {
		at(finding.Evidence{Source: p.Source}, "%s", describeProcess(p))
		for _, socket := range p.Sockets[:min(len(p.Sockets), shownSockets)] {
			seen = append(seen, quoteSocket(p, socket))
		}
	}
	return seen
}

func describeInstances(role unit.Role, instances []worker.Instance) string {
	var names, nodes []string
	ready := filtered(instances, func(i worker.Instance) bool { return i.Ready })
	for _, i := range instances {
		names, nodes = append(names, i.Name), appendNew(nodes, i.Node)
	}
	text := fmt.Sprintf("%s: %d of %d ready (%s)", role, len(ready), len(instances), finding.Some(names))
	if len(nodes) > 0 {
		text += ", on " + finding.Some(nodes)
	}
	return text
}

func describeTransfers(t traffic.Transfers) string {
	text := fmt.Sprintf("transfers of %s take %s", t.Size, t.Time)
	switch {
	case t.Window == 0:
		return fmt.Sprintf("%s, waiting included, so the path carries at least %s", text, inBothUnits(t.Each()))
	case t.InFlight() > 1:
		return fmt.Sprintf("%s, with %.3g in flight; together they move %s", text, t.InFlight(), inBothUnits(t.Together()))
	}
	return fmt.Sprintf("%s, which is %s", text, inBothUnits(t.Each()))
}

func describeProcess(p process.Snapshot) string {
	parts := []string{"no UCX loaded"}
	if p.Library != "" {
		parts[0] = "UCX from " + p.Library
	}
	var threads []string
	for _, thread := range p.Threads[:min(len(p.Threads), shownSockets)] {
		threads = append(threads, fmt.Sprintf("%s %.0f%%", thread.Name, 100*thread.Running))
	}
	if len(threads) > 0 {
		parts = append(parts, fmt.Sprintf("busy threads: %d (%s), on %.3g CPUs", len(p.Threads), strings.Join(threads, ", "), p.CPUs))
	}
	return strings.Join(parts, "; ")
}
