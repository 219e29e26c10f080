package tune

import (
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// threads proposes NIXL's pool settings, and the mutex. More threads bring more connections, which lift a limit on each
// flow. Fewer bring less contention for locks and cores, which only real NIXL shows.
func (p *proposals) threads() {
	own := p.Transfer.Threads
	keepingSplit := func(count int) profiles.Threads {
		return profiles.Threads{NumThreads: count, SplitBatchSize: own.SplitBatchSize}
	}
	// With this split, each thread gets a chunk of even the shortest list.
	sharing := func(count int) profiles.Threads {
		return profiles.Threads{NumThreads: count, SplitBatchSize: min(max(1, p.Transfer.Fresh.Count()/count), own.SplitBatchSize)}
	}
	pools := []profiles.Threads{sharing(8), sharing(4), keepingSplit(8)}
	if p.transport == trial.NIXL {
		// Without it, threads spin on a worker's lock while its holder has no core. It is raced last, by taking it away.
		p.start = append(p.start, variableKnob(familyConcurrency, ucxenv.UseMutex, "y"))
		pools = []profiles.Threads{keepingSplit(0), sharing(4), keepingSplit(2), keepingSplit(8), keepingSplit(1)}
		if limitsEachFlow(p.link) {
			pools = []profiles.Threads{sharing(8), sharing(4), keepingSplit(8), sharing(2), keepingSplit(0)}
		}
	} else {
		p.skip(familyConcurrency, result.Skip{Setting: ucxenv.UseMutex, Cause: result.NeedsNIXL})
		p.skip(familyConcurrency, result.Skip{Setting: "fewer threads", Cause: result.NeedsNIXL})
	}
	if p.Engine.Setting(own).Value == "" {
		p.skip(familyConcurrency, result.Skip{Setting: "NIXL threads", Cause: result.EngineLacksIt})
		return
	}
	seen := []poolUse{p.poolUse(own)}
	for _, pool := range pools {
		if slices.Contains(seen, p.poolUse(pool)) || !p.mayPool(pool) {
			continue
		}
		const likeliest = 3
		stage := &p.first
		if seen = append(seen, p.poolUse(pool)); len(seen) > 1+likeliest {
			stage = &p.last
		}
		*stage = append(*stage, p.runnable(p.poolKnob(pool))...)
	}
}

// limitsEachFlow reports whether more flows would lift what holds one back. They do not lift the limit of a core or of the link.
func limitsEachFlow(link *probe.Link) bool {
	return slices.Contains([]probe.Limit{probe.LimitFlow, probe.LimitWindow, probe.LimitLoss}, link.SingleFlowLimit)
}

// mayPool reports whether the user's engine and ports allow a pool setting.
func (p *proposals) mayPool(pool profiles.Threads) bool {
	switch name, setting, ports := p.poolKnob(pool).Name, p.Engine.Setting(pool), p.client.Ports(); {
	case setting.IgnoredBy(p.EngineVersion):
		p.skip(familyConcurrency, result.Skip{Setting: name, Cause: result.NeedsRelease, Detail: setting.Needs})
	case !ports.IsZero() && portsNeeded(p.Transfer, pool) > ports.Count():
		p.skip(familyConcurrency, result.Skip{Setting: name, Cause: result.NeedsMorePorts})
	default:
		return setting.Value != ""
	}
	return false
}

// A poolUse is what a pool setting does with a job's lists. Two settings that do the same need only one trial.
type poolUse struct {
	exists      bool
	fresh, aged int // workers that carry the list
}

func (p *proposals) poolUse(pool profiles.Threads) poolUse {
	workers := func(list profiles.List) int {
		return transport.Step{List: list, Threads: pool, Inflight: p.Transfer.Inflight}.PoolWorkers()
	}
	return poolUse{pool.NumThreads > 0, workers(p.Transfer.Fresh), workers(p.Transfer.Aged)}
}

func (p *proposals) poolKnob(pool profiles.Threads) knob {
	k := race.Knob{Name: fmt.Sprintf("%d threads", pool.NumThreads), Slot: slotThreads, Cost: pool.NumThreads, Optional: true}
	if pool.NumThreads == 1 {
		k.Name = "1 thread"
	}
	if pool.SplitBatchSize != p.Transfer.Threads.SplitBatchSize {
		const newerRelease = 100 // costs more than any number of threads
		k.Name, k.Cost = fmt.Sprintf("%s, split %d", k.Name, pool.SplitBatchSize), k.Cost+newerRelease
	}
	return knob{Knob: k, family: familyConcurrency, threads: &pool}
}
