package engine

import (
	"maps"
	"regexp"
	"slices"
	"sync"
)

// A Metric is what a Prometheus series measures, whatever the engine calls it.
type Metric int

// The metrics.
const (
	Started Metric = iota
	// Gauges. Every rank of an engine may repeat one, so the largest counts.
	Running
	Waiting
	Transferring
	Deferred // those of Waiting that wait for their KV
	Preallocating
	Retracted
	KVUsage
	LastSeconds // of the last transfer
	LastBytes
	// Counters, which are summed over ranks.
	FirstCounter
	TransferSeconds
	TransferCount
	TransferBytes
	PostSeconds
	Descriptors
	Preemptions
	Failures
	Expiries
	PromptTokens
	GeneratedTokens
	Requests
	QueueSeconds
	QueueCount
	PrefillSeconds
	PrefillCount
	TTFTSeconds
	TTFTCount
	ReceivedTokens // of prompts, whose KV came from another worker
	ExternalHits   // the same, as an older series counts them
	// NIXL's own telemetry, which repeats the engine's where both are on.
	AgentSeconds
	AgentCount
	AgentBytes
)

// A Series is the meaning of a metric's name, in which any colon is an underscore.
// Where the meaning depends on a "reason" or "source" label, a slash and that label's value follow the name.
type Series struct {
	Metric
	Scale float64 // to seconds or bytes
}

// MetricsOf gives the engine's names for a metric, in order.
func (e *Engine) MetricsOf(metric Metric) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(e.Metrics)), func(name string) bool { return e.Metrics[name].Metric != metric })
}

// An Event is a sort of log message. Saved diagnoses hold these names.
type Event string

// The events that engines log. Comments give what the groups of a pattern hold.
const (
	EngineIDMismatch Event = "engine-id-mismatch"
	LocalRemoteHost  Event = "local-remote-host"
	SideChannelQuiet Event = "side-channel-quiet"
	SideChannelBind  Event = "side-channel-bind" // reason
	HashMismatch     Event = "hash-mismatch"
	LayoutMismatch   Event = "layout-mismatch"
	UnequalTP        Event = "unequal-tp" // local, remote
	TransferFailed   Event = "transfer-failed"
	BackendFailed    Event = "backend-failed"
	WaitTimedOut     Event = "wait-timed-out" // the state in which the request waited, where the line has it
	LeaseExpired     Event = "lease-expired"
	UCXBackend       Event = "ucx-backend"
	OtherBackend     Event = "other-backend" // its name
	UsesMooncake     Event = "mooncake"
	Preemption       Event = "preemption"

	PeerLost           Event = "peer-lost"
	BootstrapFailed    Event = "bootstrap-failed" // host and port, where the line has them
	BootstrapLate      Event = "bootstrap-late"   // prefill could not register with its own server
	BufferFull         Event = "buffer-full"
	OptionMismatch     Event = "option-mismatch" // the flag that has to be equal
	RegistrationFailed Event = "registration-failed"
	BufferTooSmall     Event = "buffer-too-small"
	NothingReceived    Event = "nothing-received" // prompts were served with no KV from another worker
	KVReceived         Event = "kv-received"

	// Crash is a line after which a process does not go on.
	Crash Event = "crash"
	// Stall counts as a Crash unless the worker is seen to go on. It is never saved under this name.
	Stall Event = "stall"
	// UnreadError is an error of the code that moves KV. It counts only if no other message explains its line.
	UnreadError Event = "unread-error"
	// Harmless and Shutdown are never saved. The first keeps its own line from counting as an error, and the second the
	// errors that follow it.
	Harmless Event = "harmless"
	Shutdown Event = "shutdown"
)

// A Message is one wording of an Event.
type Message struct {
	Event     Event
	Substring string
	// Pattern is the part of the line to quote, with the values as groups. A line that it does not match is skipped.
	// Without one, the quote starts at Substring. It is compiled when a log first needs it, since every run of kvtune
	// would otherwise pay for all of them.
	Pattern func() *regexp.Regexp
}

// NewMessage makes a Message that is found by a substring, and then matched by a pattern unless that is "".
func NewMessage(event Event, substring, pattern string) Message {
	if pattern == "" {
		return Message{Event: event, Substring: substring}
	}
	return Message{event, substring, sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })}
}
