package diagnose

import (
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

const (
	// A segment of ampleSegment or more gives most of the possible gain.
	ampleSegment = 64 * unit.KiB
	// Above costlySegment nothing is gained, and above brokenSegment UCX has failed to allocate its receive pool.
	costlySegment, brokenSegment = 4 * unit.MiB, 16 * unit.MiB

	publishedGain   = "2 to 5 times the transfer rate in published runs on GPUs; kvtune tune measures it on your link"
	restartTogether = "Restart all workers together, or raise RX everywhere before TX: a sender above its peer's RX size crashes the peer."
)

func txOf(config *worker.Worker) (unit.Bytes, bool) {
	return config.Size(ucxenv.TXSegSize, ucxenv.DefaultTXSegment)
}

func rxOf(config *worker.Worker) (unit.Bytes, bool) {
	return config.Size(ucxenv.RXSegSize, ucxenv.DefaultRXSegment)
}

// senders gives the configs whose TX segment decides how KV is cut up: prefill's, or decode's where nothing is known of
// prefill.
func (f *Facts) senders() []*worker.Worker {
	known := func(s *worker.Worker) bool { _, ok := txOf(s); return ok }
	if prefill := filtered(f.effectiveConfigs(unit.Prefill), known); len(prefill) > 0 {
		return prefill
	}
	return filtered(f.effectiveConfigs(unit.Decode), known)
}

func hasSmallSegments(config *worker.Worker) bool {
	tx, _ := txOf(config)
	return tx < ampleSegment
}

func (f *Facts) checkSegmentSize() findingList {
	if !f.mayUseTCP() {
		return nil
	}
	var found findingList
	median, timed := f.medianTransfers()
	senders := f.senders()
	for _, config := range filtered(senders, hasSmallSegments) {
		tx, _ := txOf(config)
		size := fmt.Sprintf("is only %s", tx)
		if tx == ucxenv.DefaultTXSegment {
			size = "is at its default of 8 KiB"
		}
		harmless, effect := f.whySegmentsAreHarmless(config), "UCX sends KV over TCP in small messages"
		verdict := effect + ", so raise " + ucxenv.TXSegSize
		switch {
		case f.expectsRDMA(config):
			effect = "messages over TCP would be small"
		case f.backendUnknown():
			const condition = "if SGLang runs NIXL and not its default, Mooncake"
			effect, verdict = condition+", "+effect, effect+", "+condition
		}
		if f.needsGPUMemory() {
			effect += ", each with a GPU copy of its own"
		}
		found.add(warningIf(harmless == ""), quoted(config.Quote(ucxenv.TXSegSize)), "%s %s, so %s.%s", ucxenv.TXSegSize, size, effect, harmless).verdict = verdict
	}
	if len(senders) == 0 && f.inDefaultBand() && !f.fillsLink() && !f.fillsFlow() {
		found.add(warningIf(f.Tuned == nil || f.Tuned.segmentsPay()), nil,
			"%s is probably at its default of 8 KiB: transfers run no faster than that default allows. The workers' env would settle it.",
			ucxenv.TXSegSize).verdict = "Transfers are as slow as UCX's default segments make them, so check " + ucxenv.TXSegSize
	}
	if len(found) == 0 {
		return nil
	}
	if timed {
		found[0].Evidence = append(found[0].Evidence, median.At)
	}
	env := ucxenv.SegmentsOf(ucxenv.ForumSegment)
	switch flow := f.flowLimit().rate; {
	case f.Tuned != nil:
		found[0].Gain = f.Tuned.gain()
		if size, err := ucxenv.ParseSize(f.Tuned.Env.Prefill[ucxenv.TXSegSize]); err == nil {
			env = ucxenv.SegmentsOf(max(size, ampleSegment))
		}
	case !slices.ContainsFunc(found, func(d draft) bool { return d.Severity != finding.Note }):
	case !f.needsGPUMemory():
		found[0].Gain = "from host memory, much for reads and little for writes; kvtune tune --memory host measures it on your link"
	case flow > 0:
		found[0].Gain = fmt.Sprintf("%s. One connection stops at %s", publishedGain, flow)
	default:
		found[0].Gain = publishedGain
	}
	return found.fixedBy("Set both segment sizes on every prefill and decode worker. "+restartTogether, shell.ExportLines(env)...)
}

// whySegmentsAreHarmless is a sentence to append, or "" if small segments may well be what holds transfers back.
func (f *Facts) whySegmentsAreHarmless(config *worker.Worker) string {
	median, timed := f.medianTransfers()
	link := f.linkLimit().rate
	switch {
	case f.fillsLink() || (link > 0 && link <= defaultBandLow):
		return " On this link that costs only CPU time: the link itself is the limit."
	case f.fillsFlow():
		return " Transfers already get what one flow can carry here."
	case timed && median.Time < minTimedTransfer:
		return fmt.Sprintf(" Transfers take only %s, so there is little to gain.", median.Time)
	case timed && median.Together() > 3*defaultBandHigh:
		return " Transfers are faster than such segments usually allow, so they may take another path."
	case f.expectsRDMA(config):
		return " The workers are set up for RDMA, so that matters only if UCX falls back to TCP."
	case switchedOn(config, ucxenv.RMAPipeline):
		return " With the RMA pipeline of UCX 1.22 on, large descriptors bypass those messages."
	case f.Tuned != nil && !f.Tuned.segmentsPay():
		return " Tuning found that larger segments do not help on this link."
	}
	return ""
}

// fillsFlow reports whether transfers get what one flow does, and no more than that.
func (f *Facts) fillsFlow() bool {
	flow, achieved := f.flowLimit().rate, f.achieved().rate
	return flow > 0 && achieved >= 0.9*flow && achieved <= 1.2*flow
}

func (f *Facts) checkTXOverRX() findingList {
	var found findingList
	var largest unit.Bytes
	for _, config := range f.configs() {
		tx, txKnown := txOf(config)
		if rx, rxKnown := rxOf(config); txKnown && rxKnown && tx > rx && allowsTransport(config, "tcp") {
			largest = max(largest, tx)
			found.add(finding.Error, quoted(config.Quote(ucxenv.TXSegSize), config.Quote(ucxenv.RXSegSize)),
				"The worker cannot start: %s is %s while %s is %s, and UCX needs RX to be at least TX.",
				ucxenv.TXSegSize, ucxenv.FormatSize(tx), ucxenv.RXSegSize, describeRX(rx))
		}
	}
	if events := f.events(logs.RXBelowTX); len(events) > 0 && len(found) > 0 {
		found[0].Evidence = append(found[0].Evidence, quoteEvents(events...)...)
	} else if len(events) > 0 {
		largest = ucxenv.ForumSegment
		found.add(finding.Error, quoteEvents(events...), "The worker cannot start: %s is above %s, which is 64k by default.",
			ucxenv.TXSegSize, ucxenv.RXSegSize)
	}
	return found.fixedBy("Set the RX size to at least the TX size, on every worker.", shell.ExportLines(ucxenv.SegmentsOf(largest))...)
}

func describeRX(rx unit.Bytes) string {
	if rx == ucxenv.DefaultRXSegment {
		return "at its default of 64k"
	}
	return ucxenv.FormatSize(rx)
}

// A segmentEnd is the config with the largest TX size of a role, or with the smallest RX size.
type segmentEnd struct {
	config *worker.Worker
	size   unit.Bytes
}

func segmentEnds(configs []*worker.Worker) (largestTX, smallestRX segmentEnd) {
	for _, config := range configs {
		if tx, ok := txOf(config); ok && tx > largestTX.size {
			largestTX = segmentEnd{config, tx}
		}
		if rx, ok := rxOf(config); ok && (smallestRX.config == nil || rx < smallestRX.size) {
			smallestRX = segmentEnd{config, rx}
		}
	}
	return largestTX, smallestRX
}

func (f *Facts) checkSegmentPairs() findingList {
	var found findingList
	largest, compared := unit.Bytes(0), 0
	written := func(role ...unit.Role) []*worker.Worker { return filtered(f.configs(role...), isFromFile) }
	// The files count too, since they are what the next restart brings.
	for _, view := range []func(...unit.Role) []*worker.Worker{f.effectiveConfigs, written} {
		for _, sender := range unit.Roles() {
			tx, _ := segmentEnds(view(sender))
			_, rx := segmentEnds(view(sender.Other()))
			if largest = max(largest, tx.size); tx.config == nil || rx.config == nil {
				continue
			}
			compared++
			if tx.size > rx.size && allowsTransport(tx.config, "tcp") {
				found.add(finding.Error, quoted(tx.config.Quote(ucxenv.TXSegSize), rx.config.Quote(ucxenv.RXSegSize)),
					"The TX segment of %s (%s) is above the RX segment of %s (%s), so a large message crashes %[3]s.",
					sender, ucxenv.FormatSize(tx.size), sender.Other(), ucxenv.FormatSize(rx.size))
			}
		}
	}
	events := f.events(logs.OversizeMessage)
	// The receiver can die before UCX has logged the signal. GPU memory that UCX takes for host memory fails in the same way.
	failed := f.events(logs.RecvFailed)
	if !f.recovered(failed) && (compared == 0 || len(found) > 0) && len(f.missingCUDA()) == 0 && !f.logged(logs.VRAMAsHost, logs.NoCUDASupport) {
		events = append(events, failed...)
	}
	switch {
	case len(events) > 0 && len(found) > 0:
		found[0].Evidence = append(found[0].Evidence, quoteEvents(events...)...)
	case len(events) > 0:
		found.add(finding.Error, quoteEvents(events...),
			"A worker failed as it does on a message larger than its RX segment. Either a peer has a larger TX segment, "+
				"as during a rolling update, or something other than UCX, such as a port scanner, wrote to its port.").
			verdict = "A worker was probably sent a message larger than its RX segment"
	}
	if largest < ampleSegment {
		largest = ucxenv.ForumSegment
	}
	return found.fixedBy("Give every prefill and decode worker the same two sizes. "+restartTogether, shell.ExportLines(ucxenv.SegmentsOf(largest))...)
}

func (f *Facts) checkLargeSegments() findingList {
	var found findingList
	failures := f.events(logs.NoRecvDescriptor)
	if len(failures) > 0 {
		found.add(finding.Error, quoteEvents(failures...), "UCX could not allocate a receive buffer, as happens with segments above 16m.")
	}
	for _, config := range f.effectiveConfigs() {
		switch rx, _ := rxOf(config); {
		case rx > brokenSegment:
			found.add(finding.Warning, quoted(config.Quote(ucxenv.RXSegSize)),
				"Segments of %s are beyond what UCX's receive pool is known to handle, and gain nothing over 1m.", ucxenv.FormatSize(rx))
		case rx > costlySegment:
			// The pool grows by 8 buffers at a time, and each is twice the segment.
			found.add(finding.Note, quoted(config.Quote(ucxenv.RXSegSize)),
				"Segments of %s make each UCX worker take host memory in steps of %s, and gain nothing over 1m.", ucxenv.FormatSize(rx), 16*rx)
		}
	}
	return found.fixedBy("Use smaller segments. Lower TX everywhere before RX, or restart all workers together.",
		shell.ExportLines(ucxenv.SegmentsOf(ucxenv.ForumSegment))...)
}

// tightBuffer holds less than a millisecond of a 10 Gbit/s flow.
const tightBuffer = unit.MiB

func (f *Facts) checkSocketBuffers() findingList {
	if f.asksForMultipath() {
		return nil // multipath stalls without fixed buffers
	}
	var found findingList
	for _, role := range unit.Roles() {
		limits := map[string]unit.Bytes{}
		if f.Link != nil {
			limits[ucxenv.SendBuffer], limits[ucxenv.RecvBuffer] = f.Link.Host(role).MaxSendBuffer, f.Link.Host(role).MaxRecvBuffer
		}
		for _, config := range f.effectiveConfigs(role) {
			for _, name := range []string{ucxenv.SendBuffer, ucxenv.RecvBuffer} {
				asked, _ := config.Size(name, 0)
				if asked == 0 || (f.Tuned != nil && sameValue(f.Tuned.Env.Of(role)[name], config.Variables[name].Value)) {
					continue
				}
				got, evidence := asked, quoted(config.Quote(name))
				if limit := limits[name]; limit > 0 && limit < asked {
					got = limit
					evidence = append(evidence, finding.Evidence{
						Source: "probe", Text: fmt.Sprintf("%s's kernel clamps %s to %s", role, name, limit),
					})
				}
				found.add(warningIf(got < tightBuffer || slices.ContainsFunc(f.busySockets(), heldByWindow)), evidence,
					"%s and %s switch off the kernel's buffer autotuning, and may be clamped to net.core.wmem_max and net.core.rmem_max.",
					ucxenv.SendBuffer, ucxenv.RecvBuffer).Gain = "small on a short path: 5 to 10% in the one published comparison"
			}
		}
	}
	return found.fixedBy("Leave both unset.", "unset "+ucxenv.SendBuffer+" "+ucxenv.RecvBuffer)
}
