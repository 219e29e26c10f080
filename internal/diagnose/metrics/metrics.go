// Package metrics reads the Prometheus metrics of vLLM, SGLang and NIXL.
// It uses the sums and counts of histograms, since the engines' buckets are too coarse for TCP.
package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/settings"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
)

// A Reading is one engine's metrics: over the time between scrapes, or since its start where there was one scrape.
type Reading struct {
	Source string    `json:"source"`
	Worker string    `json:"worker,omitempty"` // the pod or instance, on a page that has several
	Engine string    `json:"engine,omitempty"`
	Role   unit.Role `json:"role,omitempty"` // as its labels have it
	// Window is absent with one scrape, and after a restart.
	Window    unit.Duration `json:"window_ms,omitzero"`
	Restarted bool          `json:"restarted,omitempty"`

	Transfers *traffic.Transfers `json:"transfers,omitempty"`
	Load      traffic.Load       `json:"load"`
	Failed    *Count             `json:"failed_transfers,omitempty"`
	Expired   *Count             `json:"expired_leases,omitempty"`
	Served    *Count             `json:"served,omitempty"` // prompt tokens, or else requests
	// The mean time that a request spent in the queue, and in prefill.
	QueueTime   *Mean `json:"queue_time,omitempty"`
	PrefillTime *Mean `json:"prefill_time,omitempty"`
}

// A Count is how far a counter rose.
type Count struct {
	At    finding.Evidence `json:"at"`
	Value float64          `json:"value"`
}

// A Mean is the mean of a histogram of times.
type Mean struct {
	At   finding.Evidence `json:"at"`
	Time unit.Duration    `json:"ms"`
}

// A figure is what a series measures, whatever the engine calls it.
type figure int

const (
	started figure = iota
	// Gauges. Every rank of an engine may repeat one, so the largest counts.
	running
	waiting
	transferring
	preallocating
	retracted
	kvUsage
	lastSeconds // older SGLang has its last transfer as gauges
	lastBytes
	// Counters, which are summed over ranks.
	firstCounter
	transferSeconds
	transferCount
	transferBytes
	postSeconds
	descriptors
	preemptions
	failures
	expiries
	promptTokens
	requests
	queueSeconds
	queueCount
	prefillSeconds
	prefillCount
	// NIXL's own telemetry, which repeats vLLM's where both are on.
	agentSeconds
	agentCount
	agentBytes
)

const startTime = "process_start_time_seconds"

// figures gives each series' meaning, and the factor to seconds or bytes.
var figures = map[string]struct {
	figure
	scale float64
}{
	startTime: {started, 1},

	"vllm_num_requests_running":               {running, 1},
	"vllm_num_requests_waiting":               {waiting, 1},
	"vllm_kv_cache_usage_perc":                {kvUsage, 1},
	"vllm_gpu_cache_usage_perc":               {kvUsage, 1},
	"vllm_num_preemptions_total":              {preemptions, 1},
	"vllm_nixl_xfer_time_seconds_sum":         {transferSeconds, 1},
	"vllm_nixl_xfer_time_seconds_count":       {transferCount, 1},
	"vllm_nixl_bytes_transferred_sum":         {transferBytes, 1},
	"vllm_nixl_post_time_seconds_sum":         {postSeconds, 1},
	"vllm_nixl_num_descriptors_sum":           {descriptors, 1},
	"vllm_nixl_num_failed_transfers_total":    {failures, 1},
	"vllm_nixl_num_failed_transfers":          {failures, 1},
	"vllm_nixl_num_kv_expired_reqs_total":     {expiries, 1},
	"vllm_nixl_num_kv_expired_reqs":           {expiries, 1},
	"vllm_request_success_total":              {requests, 1},
	"vllm_prompt_tokens_total":                {promptTokens, 1},
	"vllm_request_queue_time_seconds_sum":     {queueSeconds, 1},
	"vllm_request_queue_time_seconds_count":   {queueCount, 1},
	"vllm_request_prefill_time_seconds_sum":   {prefillSeconds, 1},
	"vllm_request_prefill_time_seconds_count": {prefillCount, 1},

	"sglang_num_running_reqs":                {running, 1},
	"sglang_num_queue_reqs":                  {waiting, 1},
	"sglang_num_decode_prealloc_queue_reqs":  {preallocating, 1},
	"sglang_num_decode_transfer_queue_reqs":  {transferring, 1},
	"sglang_num_prefill_inflight_queue_reqs": {transferring, 1},
	"sglang_num_retracted_reqs":              {retracted, 1},
	"sglang_token_usage":                     {kvUsage, 1},
	"sglang_kv_transfer_latency_ms":          {lastSeconds, 1e-3},
	"sglang_kv_transfer_total_mb":            {lastBytes, float64(unit.MiB)},
	"sglang_kv_transfer_latency_ms_sum":      {transferSeconds, 1e-3},
	"sglang_kv_transfer_latency_ms_count":    {transferCount, 1},
	"sglang_kv_transfer_total_mb_sum":        {transferBytes, float64(unit.MiB)},
	"sglang_num_transfer_failed_reqs_total":  {failures, 1},
	"sglang_num_bootstrap_failed_reqs_total": {failures, 1},
	"sglang_num_requests_total":              {requests, 1},
	"sglang_prompt_tokens_total":             {promptTokens, 1},
	"sglang_queue_time_seconds_sum":          {queueSeconds, 1},
	"sglang_queue_time_seconds_count":        {queueCount, 1},

	"agent_xfer_time_us_sum":   {agentSeconds, 1e-6},
	"agent_xfer_time_us_count": {agentCount, 1},
	"agent_tx_bytes_total":     {agentBytes, 1},
	"agent_rx_bytes_total":     {agentBytes, 1},
	"agent_errors_total":       {failures, 1},
}

// An engine gathers the figures of one Reading.
type engine struct {
	Reading
	totals map[figure]float64
	first  map[figure]sample // the series to quote
}

// Read turns successive scrapes of one page, taken interval apart, into a reading for each engine on it.
func Read(scrapes []*Scrape, interval time.Duration, r *redact.Redactor) []Reading {
	last := scrapes[len(scrapes)-1]
	keys := slices.SortedFunc(maps.Keys(last.series), func(a, b seriesKey) int {
		return cmp.Compare(last.series[a].line, last.series[b].line)
	})
	since := sinceRestart(scrapes)
	var engines []*engine
	byName := map[[2]string]*engine{}
	for _, key := range keys {
		now, meaning := last.series[key], figures[key.name]
		if meaning.figure == started {
			continue
		}
		e, base := byName[[2]string{now.worker, now.engine}], since[now.worker]
		if e == nil {
			e = &engine{totals: map[figure]float64{}, first: map[figure]sample{}}
			e.Source, e.Worker, e.Restarted = last.source, r.Text(now.worker), base > 0
			e.Window = unit.Duration(interval) * unit.Duration(len(scrapes)-1-base)
			engines, byName[[2]string{now.worker, now.engine}] = append(engines, e), e
		}
		e.Role = cmp.Or(e.Role, now.role)
		if name, _, _ := strings.Cut(key.name, "_"); name == settings.VLLM || name == settings.SGLang {
			e.Engine = name
		}
		if _, seen := e.first[meaning.figure]; !seen || (meaning.figure < firstCounter && now.value*meaning.scale > e.totals[meaning.figure]) {
			e.first[meaning.figure] = now
		}
		switch {
		case meaning.figure < firstCounter:
			e.totals[meaning.figure] = max(e.totals[meaning.figure], now.value*meaning.scale)
		case e.Window > 0:
			e.totals[meaning.figure] += max(now.value-scrapes[base].series[key].value, 0) * meaning.scale
		default:
			e.totals[meaning.figure] += now.value * meaning.scale
		}
	}
	readings := make([]Reading, len(engines))
	for i, e := range engines {
		readings[i] = e.reading()
	}
	return readings
}

// sinceRestart gives, for each worker whose counters were reset, the first scrape after the last reset.
func sinceRestart(scrapes []*Scrape) map[string]int {
	since := map[string]int{}
	for i := 1; i < len(scrapes); i++ {
		for key, now := range scrapes[i].series {
			before, known := scrapes[i-1].series[key]
			meaning := figures[key.name].figure
			if known && ((meaning > firstCounter && now.value < before.value) || (meaning == started && now.value > before.value+1)) {
				since[now.worker] = i
			}
		}
	}
	return since
}

func (e *engine) reading() Reading {
	e.Load = traffic.Load{
		Running: e.level(running), Waiting: e.level(waiting), Transferring: e.level(transferring),
		KVUsage: e.level(kvUsage), Preempted: cmp.Or(e.level(preemptions), e.level(retracted)),
	}
	if queued := e.level(preallocating); queued != nil {
		e.Load.Waiting = new(*queued + e.totals[waiting])
	}
	for _, f := range []figure{running, waiting, preallocating, transferring, kvUsage, preemptions, retracted} {
		if e.level(f) != nil {
			e.Load.At = append(e.Load.At, e.quote(f))
		}
	}
	e.Failed, e.Expired, e.Served = e.count(failures), e.count(expiries), cmp.Or(e.count(promptTokens), e.count(requests))
	e.QueueTime, e.PrefillTime = e.mean(queueSeconds, queueCount), e.mean(prefillSeconds, prefillCount)
	e.Transfers = cmp.Or(
		e.transfers(transferSeconds, transferBytes, e.totals[transferCount]),
		e.transfers(agentSeconds, agentBytes, e.totals[agentCount]),
		e.transfers(lastSeconds, lastBytes, 1))
	return e.Reading
}

func (e *engine) level(f figure) *float64 {
	if value, ok := e.totals[f]; ok {
		return &value
	}
	return nil
}

func (e *engine) quote(f figure) finding.Evidence {
	first, value := e.first[f], strconv.FormatFloat(e.totals[f], 'g', 6, 64)
	text := first.name + " " + value
	if f > firstCounter && e.Window > 0 {
		text = fmt.Sprintf("%s rose by %s in %s", first.name, value, e.Window)
	}
	return finding.Evidence{Source: e.Source, Line: first.line, Text: text}
}

func (e *engine) count(f figure) *Count {
	if e.level(f) == nil {
		return nil
	}
	return &Count{At: e.quote(f), Value: e.totals[f]}
}

func (e *engine) mean(seconds, count figure) *Mean {
	if e.totals[count] == 0 || e.level(seconds) == nil {
		return nil
	}
	mean := &Mean{At: e.quote(seconds), Time: traffic.Span(e.totals[seconds]/e.totals[count], time.Second)}
	mean.At.Text = fmt.Sprintf("%s: %s a request", strings.TrimSuffix(e.first[seconds].name, "_sum"), mean.Time)
	return mean
}

func (e *engine) transfers(seconds, size figure, count float64) *traffic.Transfers {
	if count == 0 || e.totals[seconds] == 0 || e.totals[size] == 0 {
		return nil
	}
	t := &traffic.Transfers{
		At: e.quote(seconds), Count: count, Size: traffic.Size(e.totals[size]/count, 1),
		Time: traffic.Span(e.totals[seconds]/count, time.Second), Post: traffic.Span(e.totals[postSeconds]/count, time.Second),
		Descriptors: e.totals[descriptors] / count, Overlapped: e.Engine == settings.SGLang && seconds != agentSeconds,
	}
	t.At.Text = fmt.Sprintf("%s: %.0f transfers of %s, %s each", strings.TrimSuffix(e.first[seconds].name, "_sum"), count, t.Size, t.Time)
	if seconds > firstCounter && e.Window > 0 {
		t.Window = e.Window
		t.At.Text += fmt.Sprintf(", in %s", e.Window)
	}
	return t
}
