package diagnose

import (
	"slices"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// Facts is everything that was collected. Judging is a pure function of it.
type Facts struct {
	Workers unit.PerRole[Side] `json:"workers"`
	Routers []worker.Worker    `json:"routers,omitempty"`
	Library *Library           `json:"ucx_library,omitempty"`

	Link *probe.Link `json:"link,omitempty"`
	// The rates that the user gave, for many flows and for one. They take precedence over Link's.
	LinkRate unit.Rate `json:"link_gbps,omitzero"`
	FlowRate unit.Rate `json:"flow_gbps,omitzero"`

	Tuned      *Tuned    `json:"tuned,omitempty"`
	Workload   *Workload `json:"workload,omitempty"`
	HostMemory bool      `json:"host_memory,omitempty"` // the workers keep KV in host memory
	// Target is the flags, such as --kube, by which the running workers were found, or "".
	Target string `json:"target,omitempty"`
	// Listed says that the workers were discovered, and not named one by one. Whole says that no worker which may move KV
	// was left out.
	Listed bool     `json:"listed,omitempty"`
	Whole  bool     `json:"whole,omitempty"`
	Before *Figures `json:"before,omitempty"`
	// Unchecked is what collecting had to leave out.
	Unchecked []finding.Unchecked `json:"unchecked,omitempty"`

	comparison *Comparison // with Before; Judge sets it on its own copy
}

// A Side is what is known of the workers of one role.
type Side struct {
	Configs   []worker.Worker    `json:"settings,omitempty"`
	Logs      []logs.Summary     `json:"logs,omitempty"`
	Metrics   []metrics.Reading  `json:"metrics,omitempty"`
	Processes []process.Snapshot `json:"processes,omitempty"`
	Instances []worker.Instance  `json:"instances,omitempty"`
}

// A Library is a real UCX that was asked about the workers' variables.
type Library struct {
	Path  string          `json:"path"`
	Reads map[string]bool `json:"reads"` // by variable
}

// Tuned is what a run of tune advised, and measured.
type Tuned struct {
	Source  string      `json:"source"`
	Env     ucxenv.Pair `json:"env"`
	Basis   unit.Basis  `json:"basis"`
	Default unit.Rate   `json:"default_gbps,omitzero"`
	Rate    unit.Rate   `json:"gbps"`
	// Slowest is the rate with all that is recommended, on a server that has just started or on one whose KV cache has
	// become fragmented, whichever is lower.
	Slowest unit.Rate    `json:"slowest_gbps,omitzero"`
	NIXL    *result.NIXL `json:"nixl,omitempty"`
	// Multipath replaces this whole Tuned where the workers ask for Multipath TCP.
	Multipath   *Tuned `json:"multipath,omitempty"`
	OnMultipath bool   `json:"on_multipath,omitempty"` // this is such a replacement
}

// A Workload is what the user and the workers say of the requests. A zero field was not given.
type Workload struct {
	Bytes       unit.Bytes      `json:"bytes,omitzero"`    // of one request's KV
	Assumed     string          `json:"assumed,omitempty"` // the default that Bytes assumes for what the user did not give
	Stated      []worker.Stated `json:"from,omitempty"`    // where the parts behind Bytes came from
	Notes       []string        `json:"notes,omitempty"`   // why Bytes may be wrong
	Unsized     string          `json:"unsized,omitempty"` // why the workers' own model gives no Bytes
	MaxTTFT     unit.Duration   `json:"max_ttft_ms,omitzero"`
	Concurrency int             `json:"concurrency,omitzero"`
	// SharedPrefix is in tokens, and nil where the prompts were not described.
	SharedPrefix *int `json:"shared_prefix_tokens,omitempty"`
}

// sides gives the named roles, or both.
func (f *Facts) sides(roles []unit.Role) []*Side {
	if len(roles) == 0 {
		return []*Side{&f.Workers.Prefill, &f.Workers.Decode}
	}
	return []*Side{f.Workers.Of(roles[0])}
}

// configs gives the workers' settings from every source (files, processes and logs): of one role, or of both.
func (f *Facts) configs(role ...unit.Role) []*worker.Worker {
	var all []*worker.Worker
	for _, side := range f.sides(role) {
		for i := range side.Configs {
			all = append(all, &side.Configs[i])
		}
		for i := range side.Processes {
			all = append(all, &side.Processes[i].Config)
		}
		for _, log := range side.Logs {
			for i := range log.Configs {
				all = append(all, &log.Configs[i])
			}
		}
	}
	return all
}

// Configs gives each role's settings from every source.
func (f *Facts) Configs() (all unit.PerRole[[]worker.Worker]) {
	for _, role := range unit.Roles() {
		for _, w := range f.configs(role) {
			*all.Of(role) = append(*all.Of(role), *w)
		}
	}
	return all
}

func filtered[T any](items []T, keep func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(items), func(item T) bool { return !keep(item) })
}

func isLoaded(s *worker.Worker) bool   { return s.Origin != worker.File && s.Complete }
func isFromFile(s *worker.Worker) bool { return s.Origin == worker.File }

// effectiveConfigs gives the configs to read UCX's variables from: those that the workers really loaded where they are
// known, and otherwise any others.
func (f *Facts) effectiveConfigs(role ...unit.Role) []*worker.Worker {
	if len(role) == 0 {
		return append(f.effectiveConfigs(unit.Prefill), f.effectiveConfigs(unit.Decode)...)
	}
	if loaded := filtered(f.configs(role...), isLoaded); len(loaded) > 0 {
		// A running worker that could not be entered, such as one that keeps crashing, has only its spec.
		seen := map[string]bool{"": true}
		for _, s := range loaded {
			seen[f.instanceOf(s.Source)] = true
		}
		return append(loaded, filtered(f.configs(role...), func(s *worker.Worker) bool { return isFromFile(s) && !seen[f.instanceOf(s.Source)] })...)
	}
	return filtered(f.configs(role...), func(s *worker.Worker) bool { return s.Complete || len(s.Variables) > 0 })
}

// logs gives the logs of one role, or of both.
func (f *Facts) logs(role ...unit.Role) []logs.Summary {
	var all []logs.Summary
	for _, side := range f.sides(role) {
		all = append(all, side.Logs...)
	}
	return all
}

// events gives the log messages of the given kinds, from both roles.
func (f *Facts) events(kinds ...engine.Event) []logs.Event { return eventsIn(f.logs(), kinds...) }

func eventsIn(all []logs.Summary, kinds ...engine.Event) []logs.Event {
	var found []logs.Event
	for _, log := range all {
		found = append(found, filtered(log.Events, func(e logs.Event) bool { return slices.Contains(kinds, e.Kind) })...)
	}
	return found
}

// recovered reports whether each event's log shows KV arriving after the event's last occurrence.
func (f *Facts) recovered(events []logs.Event) bool {
	return !slices.ContainsFunc(events, func(e logs.Event) bool {
		return !slices.ContainsFunc(f.logs(), func(log logs.Summary) bool {
			return log.Source == e.At.Source && log.LastServed > max(e.At.Line, e.LastLine)
		})
	})
}

// severityOf rates errors in a log: an error if they may have stopped all transfers, a note if they were few and transfers
// resumed, and otherwise a warning.
func (f *Facts) severityOf(events []logs.Event) finding.Severity {
	if f.recovered(events) {
		return warningIf(lineCount(events) > fewLines)
	}
	return errorIf(!f.kvMoves() || f.logged(engine.Crash))
}

func (f *Facts) logged(kinds ...engine.Event) bool { return len(f.events(kinds...)) > 0 }

func (f *Facts) readings() []metrics.Reading {
	return slices.Concat(f.Workers.Prefill.Metrics, f.Workers.Decode.Metrics)
}

func (f *Facts) processes() []process.Snapshot {
	return slices.Concat(f.Workers.Prefill.Processes, f.Workers.Decode.Processes)
}

// runs reports whether anything shows the given engine.
func (f *Facts) runs(name engine.Name, role ...unit.Role) bool {
	for _, side := range f.sides(role) {
		if slices.ContainsFunc(side.Metrics, func(r metrics.Reading) bool { return r.Engine == name }) {
			return true
		}
	}
	return slices.ContainsFunc(f.configs(role...), func(s *worker.Worker) bool { return s.Engine == name })
}

// option gives the first config of a role that sets an engine option, or nil.
func (f *Facts) option(option engine.Option, role ...unit.Role) *worker.Worker {
	for _, config := range f.configs(role...) {
		if config.Option(option) != "" {
			return config
		}
	}
	return nil
}

// runsVariant is runs for an engine together with its connector.
func (f *Facts) runsVariant(name engine.Name) bool {
	return slices.ContainsFunc(f.configs(), func(s *worker.Worker) bool { return s.Variant() == name })
}

// VariableNames lists the variables that any worker sets.
func (f *Facts) VariableNames() []string {
	var names []string
	for _, config := range f.configs() {
		names = append(names, config.Names()...)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// Empty reports whether there is nothing to judge.
func (f *Facts) Empty() bool {
	for _, side := range f.sides(nil) {
		if len(side.Configs)+len(side.Metrics)+len(side.Processes) > 0 ||
			slices.ContainsFunc(side.Logs, func(log logs.Summary) bool { return !log.Empty() }) {
			return false
		}
	}
	return f.Link == nil && f.LinkRate == 0 && f.FlowRate == 0 && len(f.Routers) == 0
}
