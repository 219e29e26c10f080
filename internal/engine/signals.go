package engine

import "regexp"

// A Figure is what a series of metrics measures, whatever the engine calls it.
type Figure int

// The figures.
const (
	Started Figure = iota
	// Gauges. Every rank of an engine may repeat one, so the largest counts.
	Running
	Waiting
	Transferring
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
	Requests
	QueueSeconds
	QueueCount
	PrefillSeconds
	PrefillCount
	// NIXL's own telemetry, which repeats the engine's where both are on.
	AgentSeconds
	AgentCount
	AgentBytes
)

// A Series is the meaning of a metric's name, in which any colon is an underscore.
type Series struct {
	Figure
	Scale float64 // to seconds or bytes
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
	WaitTimedOut     Event = "wait-timed-out"
	LeaseExpired     Event = "lease-expired"
	UCXBackend       Event = "ucx-backend"
	OtherBackend     Event = "other-backend" // its name
	UsesMooncake     Event = "mooncake"
	Preemption       Event = "preemption"
)

// A Message is one wording of an Event.
type Message struct {
	Event  Event
	Needle string
	// Pattern is the part of the line to quote, with the values as groups. A line that it does not match is skipped.
	// Without one, the quote starts at the needle.
	Pattern *regexp.Regexp
}

// Says is the Message of a needle and a pattern, which may be "".
func Says(event Event, needle, pattern string) Message {
	if pattern == "" {
		return Message{Event: event, Needle: needle}
	}
	return Message{event, needle, regexp.MustCompile(pattern)}
}
