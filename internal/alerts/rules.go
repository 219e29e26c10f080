package alerts

import (
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	window = 10 * time.Minute
	// holdFor is longer than window, so that one event, such as a peer's restart, fires nothing.
	holdFor = 15 * time.Minute
	// manyRequests in a window is more than health checks and fully cached prompts could account for.
	manyRequests = 10
	// The alert fires below slowShare of the tuned rate, which leaves room for the error of the estimate.
	slowShare = 0.5
	// In a transfer shorter than noticeable, the engine's step before the poll is too much of the time.
	noticeable = 250 * time.Millisecond
	// Up to failedShare of the requests may fail without an alert, since a request that its client gives up can count as
	// failed.
	failedShare = 0.01
)

const (
	thisWorker = "{{ or $labels.pod $labels.instance }}"
	howMany    = `{{ printf "%.0f" $value }}`
)

var lately = fmt.Sprintf("In the last %.0f minutes", window.Minutes())

// slow estimates the rate of the path while it is busy. A request that shares it with k others gets 1/(k+1) of it.
// Where requests arrive independently k is the mean number in flight, so the path's rate is one request's plus the
// mean throughput. Bursts have a larger k, which the gauge of requests that wait for KV shows.
func slow(m metrics, tuned *result.Result) rule {
	rate, ranks := result.Slower(tuned.Rate, tuned.AgedRate), max(tuned.Transfer.Ranks, 1)
	limit := slowShare * rate
	seconds, count := worker.rise(m.of(engine.TransferSeconds)), worker.rise(m.of(engine.TransferCount))
	gigabits := worker.rise(m.of(engine.TransferBytes)) + " * 8 / 1e9"
	// The engine times each rank's part, and those cross side by side.
	oneRequest := fmt.Sprintf("%s\n  / (%s / %d)", gigabits, seconds, ranks)
	waiting := fmt.Sprintf("avg_over_time((%s > 0)[%s:15s])", worker.sum(m.of(engine.Deferred)), promDuration(window))
	return rule{
		name: "KVTransferSlow",
		expr: []string{
			oneRequest,
			fmt.Sprintf("  + %s / %g < %.3g", gigabits, window.Seconds(), float64(limit)),
			fmt.Sprintf("and %s >= %d", count, manyRequests*ranks),
			fmt.Sprintf("and %s\n  / %s >= %g", seconds, count, noticeable.Seconds()),
			fmt.Sprintf("unless %s\n  * %s >= %.3g", oneRequest, waiting, float64(limit)),
		},
		summary: "KV transfers on " + thisWorker + " are well below the tuned rate.",
		description: fmt.Sprintf(`%s its KV moved at an estimated {{ printf "%%.3g" $value }} Gbit/s, against %s when tuned (%s). `+
			"The tuned env may be missing, the link may be slower or shared with other workers, or requests may come in bursts.",
			lately, rate, tuned.Basis.Describe()),
	}
}

func failing(m metrics) rule {
	failures := m.anyRose(engine.Failures)
	return rule{
		name:        "KVTransfersFailing",
		expr:        []string{failures, fmt.Sprintf("unless %s\n  < %g * %s", failures, failedShare, worker.rise(m.of(engine.Requests)))},
		summary:     "KV transfers keep failing on " + thisWorker + ".",
		description: lately + " it counted " + howMany + " or more failures to move KV. Each rank may count the same one.",
	}
}

func noTransfer(m metrics) rule {
	r := rule{name: "KVNotTransferred"}
	if m.RoleLabel != "" {
		// Only prefill counts transfers, and has no such series before its first. So the roles are judged together.
		answered := fmt.Sprintf("%s and on (%s) %s", worker.rise(m.of(engine.Requests)), worker, m.inRole(unit.Decode))
		r.expr = []string{
			fmt.Sprintf("%s >= %d", deployment.sum(answered), manyRequests),
			"and " + deployment.sum(m.inRole(unit.Prefill)),
			"unless " + deployment.rise(m.of(engine.TransferCount)) + " > 0",
			// Older releases have this gauge, and no count.
			"unless " + deployment.sum(m.of(engine.LastSeconds)),
		}
		r.summary = "{{ $labels.model_name }} is served with no KV from prefill."
		r.description = lately + " decode answered " + howMany + " requests, and no prefill worker that Prometheus scrapes counted a transfer."
		return r
	}
	requests := worker.rise(m.of(engine.Requests))
	r.expr = []string{
		fmt.Sprintf("%s >= %d", requests, manyRequests),
		// No label gives the role, but prefill makes one token for each request.
		fmt.Sprintf("and %s\n  > 2 * %s", worker.rise(m.of(engine.GeneratedTokens)), requests),
		// A server without the connector lacks this series. Where prefill pushes, decode has it and counts only tokens.
		"and " + worker.rise(m.of(engine.TransferCount)) + " == 0",
		"unless " + m.anyRose(engine.ReceivedTokens, engine.ExternalHits),
	}
	r.summary = thisWorker + " serves requests with no KV from prefill."
	r.description = lately + " it answered " + howMany + " requests and received no KV. " +
		"Clients may be calling decode directly, the router may be skipping prefill, or every transfer may have failed."
	return r
}
