package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/unit"
)

// usualTTFTCap is the cap to assume where the user gave none.
const usualTTFTCap = unit.Duration(time.Second)

// requestSize is the KV of one request. A measured size is preferred, since the formula can be wrong for hybrid models.
func (f *Facts) requestSize() (unit.Bytes, finding.Evidence) {
	var described unit.Bytes
	if f.Workload != nil {
		described = f.Workload.Bytes
	}
	if t, ok := medianByTime(f.transfers()); ok && (described == 0 || f.Workload.Assumed != "" || f.option(engine.TP) != nil) {
		return t.Size * unit.Bytes(f.ranks(unit.Decode)), t.At
	}
	at := finding.Evidence{Source: "workload", Text: fmt.Sprintf("one request has %s of KV", described)}
	if f.Workload == nil {
		return 0, at
	}
	var parts []string
	for _, s := range f.Workload.Stated {
		parts = append(parts, fmt.Sprintf("%s %s (%s)", s.Flag, s.Value, s.From))
	}
	if f.Workload.Assumed != "" {
		at.Text += ", assuming " + f.Workload.Assumed
	}
	if len(parts) > 0 {
		at.Text += ", with " + strings.Join(parts, ", ")
	}
	at.Text = strings.Join(append([]string{at.Text}, f.Workload.Notes...), ". ")
	return described, at
}

func (f *Facts) checkLinkSpeed() findingList {
	var found findingList
	link, achieved := f.linkLimit(), f.achieved()
	// A rate well above the link's shows that KV does not cross it.
	if link.rate <= 0 || achieved.rate > 1.5*link.rate {
		return nil
	}
	size, sizeAt := f.requestSize()
	onWire, limit, capped := unit.Duration(link.rate.TimeFor(size)), usualTTFTCap, f.Workload != nil && f.Workload.MaxTTFT > 0
	if capped {
		limit = f.Workload.MaxTTFT
	}
	median, timed := f.medianTransfers()
	switch {
	case capped && onWire >= limit:
		found.add(finding.Error, quoted(link.at, sizeAt), "The link is too slow for the TTFT cap of %s: one request's %s of KV take %s at %s. "+
			"The cap needs %s even if prefill took no time.", limit, size, onWire, link.rate, plan.NeededRate(size, limit))
	case f.fillsLink() && (!timed || median.Time >= limit/2):
		found.add(finding.Warning, quoted(link.at, achieved.at), "The link is the limit: transfers move %s of the %s that it carries.", achieved.rate, link.rate).
			verdict = "The link is the limit"
	case onWire >= limit/2:
		found.add(warningIf(onWire >= limit), quoted(link.at, sizeAt),
			"The link is slow for this workload: one request's %s of KV take %s at %s, before any queueing.", size, onWire, link.rate)
	default:
		return nil
	}
	if size > 0 {
		found[0].Summary += fmt.Sprintf(" It carries at most %.3g such requests a second.", plan.RequestsPerSecond(size, link.rate))
	}
	return found.fixedBy("No setting changes that. Use a faster link, halve the bytes with an fp8 KV cache, or do not disaggregate; kvtune plan compares these.")
}

// splitBatchSize is how many descriptors a transfer needs before NIXL spreads it over several connections.
const splitBatchSize = 1024

func (f *Facts) checkFlowCeiling() findingList {
	var found findingList
	link, flow, achieved := f.linkLimit(), f.flowLimit(), f.achieved()
	median, timed := f.medianTransfers()
	hasRoom := link.rate == 0 || link.rate >= 1.5*flow.rate
	tunedSegments := len(f.senders()) > 0 && !slices.ContainsFunc(f.senders(), hasSmallSegments)
	evidence := quoted(flow.at)
	if link.rate > 0 {
		evidence = append(evidence, link.at)
	}
	switch {
	case f.fillsLink() || !f.mayUseTCP() || slices.ContainsFunc(f.processes(), usesMultipath):
	case flow.rate > 0 && hasRoom && achieved.rate >= nearLimit*flow.rate && achieved.rate <= 1.2*flow.rate:
		found.add(warningIf(!timed || median.Time >= slowTransferTime), append(evidence, achieved.at),
			"Transfers move %s, about what one TCP connection gets here, and UCX opens one for each endpoint.", achieved.rate)
	case f.queued() && tunedSegments && !f.inDefaultBand() && median.Descriptors > 0 && median.Descriptors < splitBatchSize:
		found.add(finding.Warning, quoted(median.At), "Transfers level off at %s on one connection and one receiving thread: "+
			"NIXL uses more only from %d descriptors up, and these have %.0f.", achieved.rate, splitBatchSize, median.Descriptors)
	case f.FlowRate > 0 && link.rate > 0 && hasRoom && achieved.rate == 0:
		found.add(finding.Note, evidence, "One connection gets %s of the link's %s, and UCX opens one for each endpoint.", flow.rate, link.rate)
	}
	if len(found) > 0 && f.Tuned != nil && f.Tuned.NIXL != nil && f.Tuned.NIXL.NumThreads > 0 {
		found[0].Gain = fmt.Sprintf("%s, in %s (%s)", f.Tuned.NIXL.Gain(), f.Tuned.Source, f.Tuned.Basis.Describe())
		return found.fixedBy(fmt.Sprintf("Have NIXL use several connections, on %s:", f.Tuned.NIXL.Role), f.Tuned.NIXL.Setting)
	}
	if len(found) > 0 && link.rate > 0 {
		found[0].Gain = fmt.Sprintf("about 2 times where that was measured with real NIXL, and at most the link's %s", link.rate)
	}
	return found.fixedBy("No UCX variable opens more. Lower NIXL's split_batch_size so that its threads share a transfer; kvtune tune measures that " +
		"and prints the setting. On AWS, a cluster placement group or ENA Express raises the limit of a flow. " +
		"Where the network caps each flow, kvtune tune --multipath tries Multipath TCP, which needs nothing of the engine.")
}

const (
	// smallDescriptor is a quarter of the usual block. Each descriptor is an operation and a GPU copy of its own.
	smallDescriptor = 16 * unit.KiB
	longPost        = unit.Duration(20 * time.Millisecond)
)

func (f *Facts) checkFragments() findingList {
	var found findingList
	_, waits := f.waitsForKV()
	if t, ok := f.medianTransfers(); ok && t.Descriptors >= splitBatchSize {
		each := unit.Bytes(float64(t.Size) / t.Descriptors)
		switch {
		case each <= smallDescriptor:
			found.add(warningIf(t.Time >= minTimedTransfer), quoted(t.At), "A transfer is %.0f descriptors of only %s, each an operation of its own.", t.Descriptors, each)
		case t.Post >= longPost && 2*t.Post >= t.Time:
			found.add(warningIf(t.Post >= 5*longPost), quoted(t.At),
				"Posting a transfer's %.0f descriptors takes %s of its %s, and stalls running requests meanwhile.", t.Descriptors, t.Post, t.Time)
		}
	}
	for _, config := range f.configs() {
		if config.Option(engine.PageSize) == "1" && config.Option(engine.Mode) != "null" && len(f.otherBackends()) == 0 {
			found.add(warningIf(waits), quoted(config.QuoteOption(engine.PageSize)),
				"With a page size of 1, a transfer can fall apart into one descriptor for each token and layer.")
		}
	}
	found.fixedBy("Try larger blocks on both sides (--block-size in vLLM, --page-size 64 in SGLang), and measure: it has not helped in every published run.")
	unequal := quoteEvents(filtered(f.events(engine.UnequalTP), func(e logs.Event) bool { return e.Value(0) != e.Value(1) })...)
	if prefill, decode := f.option(engine.TP, unit.Prefill), f.option(engine.TP, unit.Decode); prefill != nil && decode != nil &&
		prefill.Option(engine.TP) != decode.Option(engine.TP) {
		unequal = append(unequal, prefill.QuoteOption(engine.TP), decode.QuoteOption(engine.TP))
	}
	if len(unequal) > 0 && f.mayUseTCP() && len(f.otherBackends()) == 0 {
		found.add(finding.Note, unequal, "Prefill and decode differ in tensor parallelism, so no descriptors merge unless the model uses MLA.").
			Fix = "Equal tensor parallelism lets them merge. In SGLang, SGLANG_DISAGG_STAGING_BUFFER=1 gathers them first."
	}
	return found
}
