package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

type uncheckedList []finding.Unchecked

func (l *uncheckedList) add(what, why, command string) {
	*l = appendNew(*l, finding.Unchecked{What: what, Why: why, Command: command})
}

// unchecked lists what the facts do not show, each with a command that would.
func (f *Facts) unchecked(findings []finding.Finding) []finding.Unchecked {
	unchecked := uncheckedList(slices.Clone(f.Unchecked))
	for _, role := range unit.Roles() {
		f.uncheckedSources(role, &unchecked)
	}
	if len(f.otherBackends()) == 0 {
		f.uncheckedUCX(&unchecked)
	}
	// Rates and load mean nothing while transfers do not work.
	if !finding.HasError(findings) || f.kvMoves() {
		f.uncheckedTraffic(&unchecked)
	}
	switch {
	case f.Link != nil && f.Link.Loopback:
		unchecked.add("the link", "it was probed within one host", f.measureLinkCommand("kvtune diagnose PREFILL_HOST ...  # with kvtune serve running there"))
	case f.Link != nil:
		unchecked = append(unchecked, f.Link.Unchecked...)
	case f.LinkRate > 0 || f.FlowRate > 0:
		unchecked.add("the link's MTU, loss and ports", "only its rate was given", f.measureLinkCommand("kvtune diagnose PREFILL_HOST ...  # with kvtune serve running there"))
	default:
		unchecked.add("the link", "it was not measured", f.measureLinkCommand("kvtune diagnose PREFILL_HOST ...  # with kvtune serve running there; or --link-gbps and --flow-gbps"))
	}
	return f.mergeUnchecked(unchecked)
}

// mergeUnchecked makes one entry of those that differ only in the running worker that they name.
func (f *Facts) mergeUnchecked(unchecked uncheckedList) (merged uncheckedList) {
	names := map[finding.Unchecked][]string{}
	for _, entry := range unchecked {
		var name string
		for word := range strings.FieldsSeq(entry.What) {
			name = cmp.Or(name, f.instanceOf(word))
		}
		if name != "" {
			entry.What = strings.Replace(entry.What, name, "\x00", 1)
		}
		names[entry], merged = appendNew(names[entry], name), appendNew(merged, entry)
	}
	for i, entry := range merged {
		merged[i].What = strings.Replace(entry.What, "\x00", finding.Some(names[entry]), 1)
	}
	return merged
}

func (f *Facts) uncheckedSources(role unit.Role, unchecked *uncheckedList) {
	side := f.Workers.Of(role)
	for _, log := range side.Logs {
		if log.Damage != "" {
			unchecked.add(fmt.Sprintf("%s after line %d", log.Source, log.Lines), "it breaks off there ("+log.Damage+")", "")
		}
		if log.Starting && log.LastServed == 0 {
			unchecked.add("whether the worker of "+log.Source+" became ready", "the log shows its start, and no line after it shows it ready or at work", "")
		}
		if log.Empty() {
			unchecked.add(log.Source, "none of its lines is a message of vLLM, SGLang, NIXL, UCX or Mooncake that kvtune reads", "")
		}
	}
	for _, reading := range side.Metrics {
		if reading.Transfers == nil && len(reading.Load.At) == 0 {
			unchecked.add(reading.Source, "it shows neither the time of a transfer nor a queue", "")
		}
		if reading.Restarted {
			unchecked.add("the first scrape of "+reading.Source, "its counters fell afterwards, so the worker restarted or the files are out of order", "")
		}
		if reading.Role == role.Other() {
			unchecked.add("the role of "+reading.Source, fmt.Sprintf("it was given as %s, and its labels say %s", role, reading.Role), "")
		}
	}
	for _, p := range side.Processes {
		*unchecked = append(*unchecked, p.Unchecked...)
	}
	effective := f.effectiveConfigs(role)
	for _, config := range f.configs(role) {
		if config.Role() == role.Other() {
			unchecked.add("the role of "+config.Source, fmt.Sprintf("it was given as %s, and its options say %s", role, config.Role()), "")
		}
		for _, name := range config.Names() {
			if config.Variables[name].Unknown && ucxenv.IsOption(name) && (f.instanceOf(config.Source) == "" || slices.Contains(effective, config)) {
				unchecked.add(name+" in "+config.Source, "its value is known only at run time", "kvtune diagnose --pid auto  # in the worker's container")
			}
		}
	}
}

func (f *Facts) uncheckedUCX(unchecked *uncheckedList) {
	if f.backendUnknown() {
		unchecked.add("whether KV moves through UCX at all", "SGLang's default backend is Mooncake, and nothing shows which one runs",
			"kvtune diagnose --decode-log decode.log  # the log from the worker's start, which lists its arguments")
	}
	for _, role := range unit.Roles() {
		if !slices.ContainsFunc(f.configs(role), func(s *worker.Worker) bool { return s.Complete }) {
			unchecked.add(fmt.Sprintf("the env of %s", role), "no file, process or log shows all of it", fmt.Sprintf("env > %s.env  # in its container; pass it with --%[1]s-env", role))
		}
	}
	if len(f.effectiveConfigs()) > 0 && !slices.ContainsFunc(f.configs(), isLoaded) && len(f.processes()) == 0 && f.Target == "" {
		unchecked.add("the env that the workers really loaded", "an image or a wrapper script can add to a file's", "kvtune diagnose --pid auto  # in the worker's container")
	}
	if !f.logged(logs.Lanes) && len(f.busySockets()) == 0 {
		unchecked.add("the transport and device that UCX chose", "no log shows its lanes", logs.MoreFromUCX+"  # restart a worker with this, then pass its log")
	}
}

func (f *Facts) uncheckedTraffic(unchecked *uncheckedList) {
	if f.Workload != nil && f.Workload.Unsized != "" && len(f.transfers()) == 0 && f.linkLimit().rate > 0 {
		unchecked.add("whether the link is fast enough for one request's KV", f.Workload.Unsized, "kvtune diagnose --model PATH/config.json --input-tokens N ...")
	}
	median, timed := f.medianTransfers()
	switch {
	case timed && median.Window == 0:
		unchecked.add("how many transfers share the path", "one scrape holds only totals since the start",
			"kvtune diagnose --decode-metrics first.txt --decode-metrics later.txt --interval 60s")
	case !timed && len(f.busySockets()) == 0 && (f.runs(engine.SGLang) || len(f.transfers()) > 0):
		unchecked.add("the rate of transfers", "SGLang's own figures do not time the link alone", f.underLoadCommand("kvtune diagnose --pid auto  # on prefill, under load"))
	case !timed && len(f.busySockets()) == 0:
		unchecked.add("the rate of transfers", "no log or metrics show a finished transfer", f.underLoadCommand("kvtune diagnose --decode-metrics http://DECODE_HOST:8000/metrics  # under load"))
	}
	for _, role := range unit.Roles() {
		side := f.Workers.Of(role)
		inMetrics := slices.ContainsFunc(side.Metrics, func(r metrics.Reading) bool { return showsCapacity(role, r.Load) })
		inLogs := slices.ContainsFunc(side.Logs, func(log logs.Summary) bool { return len(log.Loads)+log.Idle > 0 })
		if !inMetrics && !inLogs {
			unchecked.add(fmt.Sprintf("whether %s is at its capacity", role), "nothing shows its queue and KV cache",
				f.underLoadCommand(fmt.Sprintf("kvtune diagnose --%s-metrics http://HOST:8000/metrics  # under load", role)))
		}
	}
}

func showsCapacity(role unit.Role, load traffic.Load) bool {
	if role == unit.Decode {
		return load.KVUsage != nil
	}
	return load.Waiting != nil || traffic.Below(load.Running, 1)
}
