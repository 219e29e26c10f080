// Package transport replays a KV transfer between two processes, posting it as the engines do.
// A Backend moves the bytes: package nixl through real NIXL, package ucx through real UCX, package builtin in pure Go.
package transport

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/profiles"
)

type (
	// Bytes is a size.
	Bytes = unit.Bytes
	// Rate is a data rate in Gbit/s.
	Rate = unit.Rate
	// Duration is a time that JSON holds as milliseconds.
	Duration = unit.Duration
	// Role is one end of the transfer.
	Role = unit.Role
	// A Channel carries whole messages, in order, to and from a peer that the caller has authenticated.
	Channel = wire.Channel
)

// The two roles. Data flows from prefill to decode.
const (
	Prefill = unit.Prefill
	Decode  = unit.Decode
)

// WindowSize is the memory that each end moves data through. A larger transfer wraps around in it, so that
// memory does not grow with the workload. It is well above any one core's cache, as a KV cache is.
const WindowSize = 128 * unit.MiB

// A Span is one descriptor: the same range of the window at both ends.
type Span struct{ Offset, Size Bytes }

// A Batch is descriptors that go out on one endpoint, followed by a flush. For an Agent it is a whole list.
type Batch struct {
	Pair, Worker int // worker 0 is NIXL's shared one, and the others are its pool
	Spans        []Span
	First        int         // the index of Spans[0] among those that an Agent has prepared
	Done         func(error) // called once, from any goroutine, but never from within Post
}

// A Layout is the workers of one end.
type Layout struct {
	Pairs   int // of ranks
	Workers int // for each pair; one at the passive end
	Ranks   int // at this end; fewer than Pairs where the other end's tensor parallelism is wider
	// What an Agent passes to NIXL: the engine decides the locking, and Pool is the backend parameters.
	Engine profiles.Engine
	Pool   profiles.Threads
}

// Threads is how many threads the engine has for these workers.
func (l Layout) Threads() int { return l.Ranks * l.Workers }

// Thread numbers the thread that runs a worker. Pairs that share a rank share its threads.
func (l Layout) Thread(pair, worker int) int { return pair%l.Ranks*l.Workers + worker }

// A Backend is one end of a transfer. It either serves or connects.
type Backend interface {
	// Store and Load copy to and from the window, outside the timed part.
	Store(offset Bytes, data []byte) error
	Load(offset Bytes, data []byte) error
	// Serve starts the passive workers, and returns what the peer needs to connect.
	Serve(ctx context.Context, layout Layout) (address []byte, err error)
	// Connect starts workers that each have an endpoint to the peer's worker of their pair.
	Connect(ctx context.Context, address []byte, layout Layout) error
	// Post starts a batch and does not wait. Prefill writes it, and decode reads it.
	Post(Batch)
	// Notify tells the peer that a transfer of the pair is complete, and does not wait.
	Notify(pair int)
	// Busy is the time so far that each thread has spent moving data, as opposed to waiting.
	Busy() []Duration
	Close()
}

// An Agent is a Backend that is NIXL itself. It takes whole lists, cuts them into chunks for its own
// workers, and sends its own notifications. All steps of its plan must have the same Threads.
type Agent interface {
	Backend
	// Start comes before Connect. It takes a while, and needs nothing of the peer, which is starting too.
	Start(layout Layout) error
	// Prepare names every descriptor that may be posted until the next call, as an engine does at start-up.
	Prepare(spans []Span) error
	// Held is the time so far that the threads which post and poll have spent inside NIXL.
	Held() Duration
}

// A Plan is what both ends replay.
type Plan struct {
	// Engine is whose calls an Agent makes. Without one, it is vLLM.
	Engine profiles.Engine `json:"engine,omitempty"`
	Op     profiles.Op     `json:"op"`
	Pairs  int             `json:"pairs"` // of ranks, which all send at once
	// The ranks at each end. Zero means one for each pair.
	PrefillRanks int    `json:"prefill_ranks"`
	DecodeRanks  int    `json:"decode_ranks"`
	Steps        []Step `json:"steps"`
}

// A Step is one measurement.
type Step struct {
	List     profiles.List    `json:"list"` // what each pair posts
	Threads  profiles.Threads `json:"threads"`
	Inflight int              `json:"inflight"`
	Duration Duration         `json:"duration_ms"`
	// LeadIn is how long to load the link, untimed, right before the clock starts. A shaper lets a burst through
	// after every pause, which would otherwise count. It ends early once the rate is down to Sustained, if that is known.
	LeadIn    Duration `json:"lead_in_ms,omitzero"`
	Sustained Rate     `json:"sustained_gbps,omitzero"`
	// Expected sizes the slice that an Agent replays, which has to be settled before NIXL starts. Zero replays the least.
	Expected Rate `json:"expected_gbps,omitzero"`
}

// A Measurement is the outcome of one Step.
type Measurement struct {
	// Slice is the part of the list that was replayed: all of it, if it is quick enough to repeat within the step.
	Slice   profiles.List `json:"slice"`
	Bytes   Bytes         `json:"bytes"` // delivered, all pairs
	Elapsed Duration      `json:"elapsed_ms"`
	P50     Duration      `json:"p50_ms"` // from posting one slice to its completion
	P99     Duration      `json:"p99_ms"`
	Slowest Duration      `json:"slowest_ms"`
	// Held is how long one slice kept the thread that posts and polls inside NIXL. Only an Agent knows it.
	Held Duration `json:"held_ms,omitzero"`
	// SenderBusy is how much of Elapsed prefill's busiest thread spent moving data. An Agent does not know it.
	SenderBusy Duration `json:"sender_busy_ms"`
	// SenderThreads is how many threads as busy as that one would have done all of prefill's work.
	SenderThreads float64 `json:"sender_threads"`
}

// Rate is the bytes delivered over the wall time.
func (m Measurement) Rate() Rate { return unit.RateOf(m.Bytes, m.Elapsed.Std()) }

// Initiator is the end that posts.
func (p Plan) Initiator() Role { return p.Op.Initiator() }

// Layout gives the workers that one end uses.
func (p Plan) Layout(role Role) Layout {
	ranks := unit.PerRole[int]{Prefill: p.PrefillRanks, Decode: p.DecodeRanks}
	engine := cmp.Or(p.Engine, profiles.VLLM)
	layout := Layout{Pairs: p.Pairs, Workers: 1, Ranks: cmp.Or(*ranks.Of(role), p.Pairs), Engine: engine, Pool: engine.PassiveThreads()}
	for _, step := range p.Steps {
		if role == p.Initiator() {
			layout.Workers, layout.Pool = max(layout.Workers, 1+step.PoolWorkers()), step.Threads
		}
	}
	return layout
}

// The limits of a Plan. They bound the threads, sockets and memory that a peer can ask for.
const (
	maxPairs       = 16
	maxThreads     = 16
	maxInflight    = 64
	maxSteps       = 16
	maxGroups      = 64
	maxDescriptors = 1 << 30
	maxListSize    = unit.TiB
	maxStepTime    = 30 * time.Second
)

// Validate refuses a plan that is malformed or past a limit.
func (p Plan) Validate() error {
	if p.Op != profiles.Read && p.Op != profiles.Write {
		return fmt.Errorf("the operation %q is neither read nor write", p.Op)
	}
	checks := []error{
		within("a replay's tensor parallelism", p.Pairs, 1, maxPairs), within("steps", len(p.Steps), 1, maxSteps),
		within("prefill's ranks", p.PrefillRanks, 0, p.Pairs), within("decode's ranks", p.DecodeRanks, 0, p.Pairs),
	}
	for _, step := range p.Steps {
		checks = append(checks,
			within("a replay's transfers in flight", step.Inflight, 1, maxInflight),
			within("num_threads", step.Threads.NumThreads, 0, maxThreads),
			within("split_batch_size", step.Threads.SplitBatchSize, min(1, step.Threads.NumThreads), maxDescriptors),
			within("the time of one measurement", step.Duration.Std(), time.Millisecond, maxStepTime),
			within("the lead-in", step.LeadIn.Std(), 0, maxStepTime),
			within("descriptor sizes", len(step.List), 1, maxGroups))
		for _, group := range step.List {
			checks = append(checks,
				within("descriptors", group.Count, 1, maxDescriptors),
				within("the descriptor size", group.Size, 1, maxListSize/Bytes(max(1, group.Count))))
		}
	}
	for _, err := range checks {
		if err != nil {
			return err
		}
	}
	return nil
}

func within[T ~int | ~int64](what string, value, low, high T) error {
	if value < low || value > high {
		return fmt.Errorf("%s must be from %v to %v, not %v", what, low, high, value)
	}
	return nil
}
