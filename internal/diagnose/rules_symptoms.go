package diagnose

import (
	"cmp"
	"slices"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// Up to fewLines errors, in a log that also shows working transfers, can come from one restart of a peer.
	fewLines = 3
	// Shares of all transfers.
	someFail, manyFail = 0.01, 0.1
)

func lineCount(events []logs.Event) int {
	count := 0
	for _, event := range events {
		count += event.Count
	}
	return count
}

// shareOfTransfers is a counter's share of all transfers, counting those that succeeded. If none did, it is 1.
func (f *Facts) shareOfTransfers(count *metrics.Count) float64 {
	succeeded := 0.0
	for _, t := range f.transfers() {
		succeeded += t.Count
	}
	return count.Value / (count.Value + succeeded)
}

func (f *Facts) checkFailures() findingList {
	var found findingList
	const summary = "KV transfers fail, whatever status the access log shows."
	events := f.events(engine.TransferFailed, engine.BackendFailed, logs.RDMAError)
	if len(events) == 0 {
		events = f.events(logs.Unreachable, logs.ConnectFailed, logs.RecvFailed)
	}
	if !f.mayUseSideChannel() {
		events = append(events, f.events(engine.SideChannelQuiet, engine.SideChannelBind)...)
	}
	switch {
	case len(events) == 0:
	case f.kvMoves() || f.recovered(events):
		found.add(warningIf(lineCount(events) > fewLines), quoteEvents(events...), "Some KV transfers fail, and others get through.")
	case !f.logged(engine.TransferFailed) && f.logged(engine.BackendFailed):
		found.add(finding.Error, quoteEvents(events...), "NIXL reports an error of its backend.")
	default:
		found.add(finding.Error, quoteEvents(events...), summary)
	}
	if full := f.events(engine.BufferFull); len(full) > 0 {
		d := found.add(f.severityOf(full), quoteEvents(full...), "Transfers wait for room in LMCache's buffer, which does not come free.")
		d.verdict = "LMCache's transfer buffer is full"
		d.Fix = "Raise pd_buffer_size (earlier nixl_buffer_size) on both roles to hold all prompts in flight, and check that decode takes what it is sent."
	}
	for _, reading := range f.readings() {
		if reading.Failed == nil || reading.Failed.Value <= 0 {
			continue
		}
		// SGLang's decode side counts failures and no successes.
		if share := f.shareOfTransfers(reading.Failed); share >= manyFail && (f.kvMoves() || !traffic.AtLeast(reading.Load.Running, 1)) {
			found.add(finding.Error, quoted(reading.Failed.At), summary)
		} else {
			found.add(warningIf(share >= someFail && reading.Failed.Value > fewLines), quoted(reading.Failed.At), "Some KV transfers fail, and others get through.")
		}
	}
	if len(f.otherBackends()) > 0 {
		return found.fixedBy("Nothing here shows why. Pass the whole log of both sides, from their start, and check the path.", f.probeCommand())
	}
	return found.fixedBy("Nothing here shows why. Pass the env and the whole log of both sides, from a start with this set, and check the path.",
		logs.MoreFromUCX, f.probeCommand())
}

// waitsForKV gives a moment at which most of decode's requests were waiting for their KV, if that is usual.
func (f *Facts) waitsForKV() (traffic.Load, bool) {
	return f.frequentLoad(unit.Decode, func(l traffic.Load) bool {
		return traffic.AtLeast(l.Transferring, backlog) && traffic.Below(l.Running, *l.Transferring)
	})
}

func (f *Facts) checkQueue() findingList {
	var found findingList
	if median, _ := f.medianTransfers(); f.queued() {
		queue := found.add(finding.Warning, quoted(median.At),
			"Transfers queue: about %.0f share the path and together move %s, so each takes %s. The rate of one is not the link's.",
			median.InFlight(), inBothUnits(median.Together()), median.Time)
		if calm := slices.MinFunc(f.timed(), func(a, b traffic.Transfers) int { return cmp.Compare(a.InFlight(), b.InFlight()) }); calm.InFlight() <= 1 {
			queue.Summary += " Without a queue they moved " + inBothUnits(calm.Together()) + "."
			queue.Evidence = append(queue.Evidence, calm.At)
		}
	}
	if load, ok := f.waitsForKV(); ok {
		found.add(finding.Warning, load.At, "%.0f of %.0f requests on decode are waiting for their KV. That wait includes prefill's queue and compute.",
			*load.Transferring, *load.Transferring+*load.Running)
	}
	return found.fixedBy("Measure what the link and UCX can carry, and pass the result with --from, along with prefill's metrics.", f.tuneCommand())
}

// checkSlowness keeps a low rate that no cause explains from passing as healthy.
func (f *Facts) checkSlowness() findingList {
	median, timed := f.medianTransfers()
	if !timed || median.Time < slowTransferTime || f.queued() || f.fillsLink() || f.fillsFlow() {
		return nil
	}
	var found findingList
	rate := f.requestRate(median)
	expected := f.flowLimit().rate
	if f.Tuned != nil {
		expected = f.Tuned.Rate
	}
	switch {
	case median.Window == 0 && rate <= defaultBandHigh:
		found.add(warningIf(median.Time >= queueTime), quoted(median.At),
			"A transfer of %s takes %s, and one scrape cannot tell a slow path from a queue.", median.Size, median.Time)
	case rate <= defaultBandHigh || rate < expected/3:
		found.add(warningIf(median.Time >= queueTime || rate < expected/3), quoted(median.At),
			"Transfers are slow: one of %s takes %s, and they move %s.", median.Size, median.Time, inBothUnits(rate))
	}
	return found.fixedBy("Measure what the link and UCX can carry. If that is far more, look at the workers under load with --pid auto: "+
		"a busy CPU or GPU slows transfers that are fast when idle.", f.tuneCommand())
}

func (f *Facts) checkTimeouts() findingList {
	var found findingList
	const expired = "KV leases expire on prefill before decode has read them, which follows from slow or failed transfers or from a full decode."
	if events := f.events(engine.LeaseExpired); len(events) > 0 {
		found.add(warningIf(lineCount(events) > fewLines || !f.kvMoves()), quoteEvents(events...), expired)
	}
	for _, reading := range f.readings() {
		if count := reading.Expired; count != nil && count.Value > 0 {
			found.add(warningIf(count.Value > fewLines && f.shareOfTransfers(count) >= someFail), quoted(count.At), expired)
		}
	}
	for _, event := range f.events(engine.WaitTimedOut) {
		summary := "Requests time out waiting for their KV. Either the transfer hangs, or prefill is overloaded."
		if event.Value(0) == "Bootstrapping" {
			summary = "Requests time out before their transfer begins. Either decode has no room to admit them, or its message does not reach prefill."
		}
		found.add(warningIf(event.Count > fewLines || !f.recovered([]logs.Event{event})), quoteEvents(event), "%s", summary)
	}
	return found.fixedBy("A longer timeout only hides it. Pass both sides' logs and metrics to find the cause, and check the path.", f.probeCommand())
}

const moreMemory = "Check that the engine does not mirror its KV cache in host memory, which its log shows at start-up. " +
	"If memory grows over hours under an older vLLM, set UCX_RCACHE_MAX_UNRELEASED=1024. Otherwise raise the memory limit."

func (f *Facts) checkOutOfMemory() findingList {
	var found findingList
	if events := f.events(logs.OutOfMemory); len(events) > 0 {
		found.add(finding.Error, quoteEvents(events...), "The kernel killed a worker for lack of host memory.")
	}
	return found.fixedBy(moreMemory, "grep 'Registering KV_Caches' worker.log")
}
