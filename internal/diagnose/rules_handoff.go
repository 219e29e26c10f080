package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// manyRequests is more than health checks and fully cached prompts could account for.
const manyRequests = 10

// checkHandOff looks for a decode worker that serves requests without prefill's KV.
func (f *Facts) checkHandOff() findingList {
	received := slices.ContainsFunc(f.Workers.Decode.Metrics, func(r metrics.Reading) bool { return r.Received != nil && r.Received.Value > 0 })
	decodeLogs := f.logs(unit.Decode)
	if received || f.kvMoves() || len(eventsIn(decodeLogs, engine.KVReceived)) > 0 {
		return nil
	}
	var found findingList
	events := eventsIn(decodeLogs, engine.NothingReceived)
	if len(events) > 0 {
		found.add(errorIf(lineCount(events) > 1), quoteEvents(events...), "Decode serves requests with 0 tokens of KV from prefill and no transfer, so it recomputes every prompt.")
	}
	for _, reading := range f.Workers.Decode.Metrics {
		none := reading.Received
		// Under the other connectors, decode counts no transfers.
		if reading.Engine == engine.VLLM && !f.runsVariant(engine.VLLMPush) && f.mayUseSideChannel() {
			none = cmp.Or(reading.Transferred, none)
		}
		if served := reading.Answered; none != nil && none.Value == 0 && served != nil && served.Value >= manyRequests && reading.Role != unit.Prefill {
			found.add(finding.Error, quoted(served.At, none.At), "Decode served %.0f requests and received no KV, so it recomputed their prompts.", served.Value)
		}
	}
	if f.runsVariant(engine.LMCache) || slices.ContainsFunc(events, func(e logs.Event) bool { return strings.Contains(e.At.Text, "LMCache") }) {
		return found.fixedBy("LMCache finds KV by a hash of the prompt, so give prefill and decode the same PYTHONHASHSEED and chunk size. "+
			"If they have them, check that the proxy sends each request to prefill first.", "export PYTHONHASHSEED=0")
	}
	return found.fixedBy("Check that clients call the router and not decode, and that the router is in its prefill/decode mode: " +
		"it has to relay kv_transfer_params from prefill's answer to decode.")
}

func (f *Facts) checkBootstrap() findingList {
	var found findingList
	if late := f.events(engine.BootstrapLate); len(late) > 0 && !f.recovered(late) {
		d := found.add(errorIf(!f.kvMoves()), quoteEvents(late...), "Prefill's ranks have not all registered with its own bootstrap server, so decode cannot find them.")
		d.verdict = "Prefill has not registered with its own bootstrap server"
		d.Fix = "Older releases try only once, and can be faster than the server's start: restart prefill, or use a newer SGLang. " +
			"With several nodes, open the bootstrap port of the first one to the others."
	}
	events := f.events(engine.BootstrapFailed)
	if len(events) == 0 {
		return found
	}
	d := found.add(f.severityOf(events), quoteEvents(events...), "SGLang's bootstrap server on prefill does not answer, so decode cannot ask for KV.")
	port, at := f.valueOrDefault(engine.BootstrapPort, unit.Prefill)
	if i := slices.IndexFunc(events, func(e logs.Event) bool { return e.Value(1) != "" }); i >= 0 {
		event := events[i]
		if port != "" && port != event.Value(1) {
			d.Summary, d.Evidence = d.Summary+fmt.Sprintf(" Decode dials port %s, and prefill listens on %s.", event.Value(1), port), append(d.Evidence, at)
		}
		if isHostLocal(event.Value(0)) {
			d.Summary += fmt.Sprintf(" The address %s works only while the two share a host and its network namespace.", event.Value(0))
		}
	}
	return found.fixedBy("Decode dials what the router tells it. Give the router prefill's routable address and the port in prefill's " +
		"--disaggregation-bootstrap-port, as in --prefill http://HOST:30000 PORT. Start prefill with --host 0.0.0.0, and open that port.")
}

func (f *Facts) checkPeerLost() findingList {
	var found findingList
	for _, log := range f.logs() {
		own := []logs.Summary{log}
		crashes, lost, stale := eventsIn(own, engine.Crash), eventsIn(own, engine.PeerLost), eventsIn(own, logs.StaleEndpoint)
		if len(crashes) > 0 {
			stale = append(stale, eventsIn(own, logs.AddingPeer)...)
		}
		events := slices.Concat(stale, lost)
		if len(events) == 0 {
			continue
		}
		d := found.add(f.severityOf(events), quoteEvents(events...), "The connection to a peer broke: the peer died or restarted, or the network between them failed.")
		if len(stale) > 0 {
			d.Summary = "UCX failed while it connected to a peer, as it does when that peer has restarted and this worker still holds its old connection."
			d.verdict = "A worker failed to connect to its peer, as happens after the peer's restart"
		}
		// A worker that crashed elsewhere, or earlier, is the cause and not the result.
		first := slices.MinFunc(events, func(a, b logs.Event) int { return a.At.Line - b.At.Line })
		after := func(crash logs.Event) bool { return len(stale) > 0 || crash.At.Line >= first.At.Line }
		if len(crashes) == len(f.events(engine.Crash)) && slices.ContainsFunc(crashes, after) {
			d.explains = []finding.ID{finding.WorkerCrashed}
		}
	}
	fix := "Read the end of the peer's log (kubectl logs --previous) to see why it went. If transfers do not resume, restart this worker too."
	if len(f.otherBackends()) == 0 {
		fix += " NIXL up to 1.4.1 can crash when a peer restarts. The fix came after that release, so use 1.5.0 or later."
	}
	return found.fixedBy(fix)
}
