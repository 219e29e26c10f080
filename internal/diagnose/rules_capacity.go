package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// At a KV usage of fullCache, fewer blocks are free than a long prompt needs.
	fullCache = 0.9
	// backlog is more waiting requests than one burst of arrivals leaves.
	backlog = 4
	// From a prefill time of longPrefill, any transfer is a small part of TTFT.
	longPrefill = unit.Duration(4 * time.Second)
)

func (f *Facts) checkDecodeCapacity() findingList {
	var found findingList
	load, full := f.frequentLoad(unit.Decode, func(l traffic.Load) bool {
		// Blocks are taken before their KV arrives, so slow transfers fill the cache too.
		return traffic.AtLeast(l.KVUsage, fullCache) && orZero(l.Transferring) <= orZero(l.Running) &&
			(traffic.AtLeast(l.Waiting, 1) || traffic.AtLeast(l.Preempted, 1))
	})
	preemptions := eventsIn(f.logs(unit.Decode), engine.Preemption)
	switch {
	case full:
		outcome := "wait for space"
		if traffic.AtLeast(load.Preempted, 1) || len(preemptions) > 0 {
			outcome = "are being preempted"
		}
		evidence, idle := slices.Concat(load.At, quoteEvents(preemptions...)), ""
		if at, ok := f.prefillIdle(); ok {
			evidence, idle = append(evidence, at...), ", while prefill is idle"
		}
		found.add(warningIf(!f.queued()), evidence, "Decode is out of KV space: its cache is %.0f%% full and requests %s%s.", 100**load.KVUsage, outcome, idle)
	case len(preemptions) > 0:
		found.add(warningIf(!f.queued() && (preemptions[0].Count >= backlog || len(f.loads(unit.Decode)) == 0)), quoteEvents(preemptions...),
			"Decode runs out of KV space, and preempts requests.")
	}
	return found.fixedBy("Add decode capacity, or reduce its KV use with an fp8 KV cache, shorter contexts or fewer clients. kvtune plan gives the ratio.")
}

func (f *Facts) prefillIdle() ([]finding.Evidence, bool) {
	readings := filtered(f.Workers.Prefill.Metrics, func(r metrics.Reading) bool { return traffic.Below(r.Load.Running, 1) })
	if len(readings) == 0 || len(f.loads(unit.Prefill)) > 0 {
		return nil, false
	}
	return readings[0].Load.At, true
}

func (f *Facts) checkPrefillCapacity() findingList {
	var found findingList
	// Prefill holds a request's blocks until decode has taken them, so slow transfers back it up too.
	matters := !f.queued()
	if load, ok := f.frequentLoad(unit.Prefill, func(l traffic.Load) bool {
		return traffic.AtLeast(l.Waiting, backlog) && orZero(l.Transferring) < *l.Waiting
	}); ok {
		heldByKV := traffic.AtLeast(load.KVUsage, fullCache) && traffic.Below(load.Running, 1)
		found.add(warningIf(matters && !heldByKV), load.At, "Prefill is the limit: %.0f requests wait for it.", *load.Waiting)
	}
	median, timed := f.medianTransfers()
	for _, reading := range f.Workers.Prefill.Metrics {
		if queue := reading.QueueTime; queue != nil && queue.Time >= usualTTFTCap {
			found.add(warningIf(matters), quoted(queue.At), "Prefill is the limit: a request waits %s for it.", queue.Time)
		}
		limit := longPrefill
		if f.Workload != nil {
			limit = cmp.Or(f.Workload.MaxTTFT, limit)
		}
		if compute := reading.PrefillTime; compute != nil && compute.Time >= limit && (!timed || compute.Time >= 3*median.Time) {
			found.add(warningIf(matters), quoted(compute.At), "Prefill compute dominates TTFT, at %s a request.", compute.Time)
		}
	}
	return found.fixedBy("Add prefill capacity, or move GPUs from decode to prefill. kvtune plan gives the ratio, and compares it with not disaggregating.")
}

// A workerShare is how much of the traffic one prefill worker has.
type workerShare struct {
	served, held float64
	evidence     []finding.Evidence
}

func (f *Facts) prefillShares() []workerShare {
	var shares []workerShare
	index := map[[2]string]int{}
	for _, reading := range f.Workers.Prefill.Metrics {
		name := [2]string{reading.Source, reading.Worker}
		if _, seen := index[name]; !seen {
			index[name], shares = len(shares), append(shares, workerShare{})
		}
		share := &shares[index[name]]
		share.held += orZero(reading.Load.Running) + orZero(reading.Load.Waiting)
		share.evidence = append(share.evidence, reading.Load.At[:min(len(reading.Load.At), 2)]...)
		if reading.Served != nil && !reading.Restarted {
			share.served, share.evidence = share.served+reading.Served.Value, append(share.evidence, reading.Served.At)
		} else {
			share.served = unknownShare
		}
	}
	return shares
}

const (
	unknownShare = -1e30
	// lopsided is a share of the traffic that no even routing policy gives to one of several workers.
	lopsided = 0.85
)

// lopsidedPrefill gives the share of the work that one prefill worker has, if that is nearly all.
func (f *Facts) lopsidedPrefill() (float64, []finding.Evidence) {
	shares := f.prefillShares()
	var all, most workerShare
	for _, share := range shares {
		all.served, all.held, all.evidence = all.served+share.served, all.held+share.held, append(all.evidence, share.evidence...)
		most.served, most.held = max(most.served, share.served), max(most.held, share.held)
	}
	switch {
	case len(shares) < 2:
	case all.served >= 50 && most.served >= lopsided*all.served:
		return most.served / all.served, all.evidence
	case all.held >= 2*backlog && most.held >= lopsided*all.held:
		return most.held / all.held, all.evidence
	}
	return 0, nil
}

// againstCacheAware has the reasons that plan.Router can give for at most one shared prefix.
var againstCacheAware = map[plan.RouterReason]string{
	plan.NoSharedPrefix: "these requests share no prefix", plan.OnePrefillWorker: "there is one prefill worker", plan.OnePrefix: "these requests share one prefix",
}

func (f *Facts) checkRouting() findingList {
	var found findingList
	if share, evidence := f.lopsidedPrefill(); share > 0 {
		found.add(finding.Warning, evidence, "The router sends %.0f%% of the work to one of %d prefill workers, as cache_aware does when prompts start alike.",
			100*share, len(f.prefillShares()))
	}
	configs := f.configs()
	for i := range f.Routers {
		configs = append(configs, &f.Routers[i])
	}
	for _, config := range configs {
		option := engine.PrefillPolicy
		if config.Option(option) == "" {
			option = engine.Policy
		}
		if plan.Policy(config.Option(option)) != plan.CacheAware {
			continue
		}
		if f.Workload == nil || f.Workload.SharedPrefix == nil {
			found.add(finding.Note, quoted(config.QuoteOption(option)), "The router uses cache_aware, which helps only with many distinct shared prefixes.")
		} else if advice := plan.Router(plan.Prefixes{Tokens: *f.Workload.SharedPrefix}, len(f.prefillShares())); advice.Policy != plan.CacheAware {
			found.add(finding.Warning, quoted(config.QuoteOption(option)), "The router's cache_aware pays only with many distinct prefixes over several prefill workers, and %s.",
				againstCacheAware[advice.Reason])
		}
	}
	return found.fixedBy("Spread requests evenly. For the SGLang router:", fmt.Sprintf("--prefill-policy %s", plan.RoundRobin))
}

// clientPool is the number of connections that httpx and aiohttp allow by default.
const clientPool = 100

func (f *Facts) checkProxy() findingList {
	var found findingList
	if events := f.events(logs.OutOfFiles); len(events) > 0 {
		limit := found.add(finding.Warning, quoteEvents(events...), "A process has run out of file descriptors, so it refuses connections.")
		limit.Fix, limit.Commands = "Raise the limit for the proxy, the load generator and the workers.", []string{"ulimit -n 65536"}
	}
	if load, ok := f.frequentLoad(unit.Decode, func(l traffic.Load) bool {
		held := orZero(l.Running) + orZero(l.Waiting)
		return held > 0.95*clientPool && held <= clientPool
	}); ok && f.Workload != nil && f.Workload.Concurrency >= 1.2*clientPool {
		found.add(finding.Note, load.At, "Decode holds about %d of the %d clients' requests, which is the default size of an HTTP client's pool.",
			clientPool, f.Workload.Concurrency).Fix = "If this is the only decode worker, raise the connection limit of the proxy and the load generator."
	}
	return found
}
