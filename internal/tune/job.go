// Package tune finds the settings that move a transfer fastest between two hosts, and measures given ones.
package tune

import (
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// Memory is where the workers keep KV.
type Memory string

// The kinds of memory.
const (
	CUDA Memory = "cuda"
	Host Memory = "host"
)

// A Job is the transfer to replay, and what to replay it with.
type Job struct {
	Workload      *profiles.Workload // nil for a bare shape
	Transfer      profiles.Transfer
	Stated        []worker.Stated // where its parts came from, if any did from a file
	Engine        profiles.Engine
	EngineVersion string        // empty where it is not known
	MaxTTFT       unit.Duration // zero for no cap
	Concurrency   int
	Memory        Memory
	Transport     trial.Transport
	// Failed lists the transports that Auto is to pass over, since they have failed in a trial.
	Failed   []trial.Transport
	Progress func(string) `json:"-"` // told each step; must not be nil
}

// Initiator is the end that posts, and so the one that connects to the other.
func (j Job) Initiator() unit.Role { return j.Transfer.Op.Initiator() }

// shapes counts the descriptor lists to measure: a fresh server's and, where it differs, an aged one's.
func (j Job) shapes() int {
	if slices.Equal(j.Transfer.Fresh, j.Transfer.Aged) {
		return 1
	}
	return 2
}

// settings are all that differs between two trials.
type settings struct {
	env       ucxenv.Pair
	threads   profiles.Threads
	transfer  profiles.Transfer // the job's, unless the block size is under test
	multipath multipath.Setup   // zero for plain TCP
}

func (s settings) lists() []profiles.List { return []profiles.List{s.transfer.Fresh, s.transfer.Aged} }

// untuned is UCX's defaults and the engine's.
func (j Job) untuned() settings {
	return settings{env: ucxenv.Both(nil), threads: j.Transfer.Threads, transfer: j.Transfer}
}

// plan has a step for each shape, and then one that times a small transfer alone.
func (j Job) plan(s settings, stepTime time.Duration) transport.Plan {
	plan := transport.Plan{Engine: j.Engine, Op: j.Transfer.Op, Pairs: j.Transfer.Ranks}
	if w := j.Workload; w != nil {
		plan.PrefillRanks, plan.DecodeRanks = min(w.OneGroup().PrefillTP, plan.Pairs), min(w.OneGroup().DecodeTP, plan.Pairs)
	}
	for _, list := range s.lists()[:j.shapes()] {
		plan.Steps = append(plan.Steps, transport.Step{List: list, Threads: s.threads, Inflight: j.Transfer.Inflight, Duration: unit.Duration(stepTime)})
	}
	const smallTime = 5 * time.Millisecond
	small := profiles.List{{Count: 1, Size: 2 * unit.KiB}}
	plan.Steps = append(plan.Steps, transport.Step{List: small, Threads: s.threads, Inflight: 1, Duration: unit.Duration(smallTime)})
	return plan
}

// Validate refuses a transfer that is past the limits of a trial.
func (j Job) Validate() error { return j.plan(j.untuned(), time.Second).Validate() }
