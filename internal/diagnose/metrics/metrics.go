// Package metrics reads the Prometheus metrics of vLLM, SGLang and NIXL.
// It uses the sums and counts of histograms, since the engines' buckets are too coarse for TCP.
package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
)

// A Reading is one engine's metrics: over the time between scrapes, or since its start where there was one scrape.
type Reading struct {
	Source string      `json:"source"`
	Worker string      `json:"worker,omitempty"` // the pod or instance, on a page that has several
	Engine engine.Name `json:"engine,omitempty"`
	Role   unit.Role   `json:"role,omitempty"` // as its labels have it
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
	TTFT        *Mean `json:"ttft,omitempty"`
	// These are present, and zero, where the engine counts what it receives and has received nothing.
	Transferred *Count `json:"transfer_count,omitempty"`
	Received    *Count `json:"received_tokens,omitempty"`
	Answered    *Count `json:"requests,omitempty"`
	// PromptTokens is the mean length of a prompt since the engine's start, once it has answered enough of them.
	PromptTokens int `json:"mean_prompt_tokens,omitzero"`
}

// A Count is how far a counter rose.
type Count struct {
	At    finding.Evidence `json:"at"`
	Value float64          `json:"value"`
}

// A Mean is the mean of a histogram of times.
type Mean struct {
	At    finding.Evidence `json:"at"`
	Time  unit.Duration    `json:"ms"`
	Count float64          `json:"count,omitzero"`
}

const startTime = "process_start_time_seconds"

// knownSeries gives the meaning of NIXL's series, and of each engine's.
var knownSeries = func() map[string]engine.Series {
	all := map[string]engine.Series{
		startTime:                  {Metric: engine.Started, Scale: 1},
		"agent_xfer_time_us_sum":   {Metric: engine.AgentSeconds, Scale: 1e-6},
		"agent_xfer_time_us_count": {Metric: engine.AgentCount, Scale: 1},
		"agent_tx_bytes_total":     {Metric: engine.AgentBytes, Scale: 1},
		"agent_rx_bytes_total":     {Metric: engine.AgentBytes, Scale: 1},
		"agent_errors_total":       {Metric: engine.Failures, Scale: 1},
	}
	for _, e := range engine.All() {
		maps.Copy(all, e.Metrics)
	}
	return all
}()

// families are the names in knownSeries, without a label's value.
var families = func() map[string]bool {
	names := map[string]bool{}
	for name := range knownSeries {
		family, _, _ := strings.Cut(name, "/")
		names[family] = true
	}
	return names
}()

// A tally gathers the figures of one Reading.
type tally struct {
	Reading
	totals map[engine.Metric]float64
	ever   map[engine.Metric]float64 // counters since the engine's start
	first  map[engine.Metric]sample  // the series to quote
}

// Read turns successive scrapes of one page, taken interval apart, into a reading for each engine on it.
func Read(scrapes []*Scrape, interval time.Duration, r *redact.Redactor) []Reading {
	last := scrapes[len(scrapes)-1]
	keys := slices.SortedFunc(maps.Keys(last.series), func(a, b seriesKey) int {
		return cmp.Compare(last.series[a].line, last.series[b].line)
	})
	since := sinceRestart(scrapes)
	var engines []*tally
	byName := map[[2]string]*tally{}
	for _, key := range keys {
		now, meaning := last.series[key], knownSeries[key.name]
		if meaning.Metric == engine.Started {
			continue
		}
		e, base := byName[[2]string{now.worker, now.engine}], since[now.worker]
		if e == nil {
			e = &tally{totals: map[engine.Metric]float64{}, ever: map[engine.Metric]float64{}, first: map[engine.Metric]sample{}}
			e.Source, e.Worker, e.Restarted = last.source, r.Text(now.worker), base > 0
			e.Window = unit.Duration(interval) * unit.Duration(len(scrapes)-1-base)
			engines, byName[[2]string{now.worker, now.engine}] = append(engines, e), e
		}
		e.Role = cmp.Or(e.Role, now.role)
		if name, _, _ := strings.Cut(key.name, "_"); engine.Of(engine.Name(name)).Name != "" {
			e.Engine = engine.Name(name)
		}
		if _, seen := e.first[meaning.Metric]; !seen || (meaning.Metric < engine.FirstCounter && now.value*meaning.Scale > e.totals[meaning.Metric]) {
			e.first[meaning.Metric] = now
		}
		e.ever[meaning.Metric] += now.value * meaning.Scale
		switch {
		case meaning.Metric < engine.FirstCounter:
			e.totals[meaning.Metric] = max(e.totals[meaning.Metric], now.value*meaning.Scale)
		case e.Window > 0:
			e.totals[meaning.Metric] += max(now.value-scrapes[base].series[key].value, 0) * meaning.Scale
		default:
			e.totals[meaning.Metric] += now.value * meaning.Scale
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
			meaning := knownSeries[key.name].Metric
			if known && ((meaning > engine.FirstCounter && now.value < before.value) || (meaning == engine.Started && now.value > before.value+1)) {
				since[now.worker] = i
			}
		}
	}
	return since
}

// fewestRequests is more than an engine's warm-up and a check by hand.
const fewestRequests = 20

func (e *tally) reading() Reading {
	e.Load = traffic.Load{
		Running: e.total(engine.Running), Waiting: e.total(engine.Waiting), Transferring: e.total(engine.Transferring),
		KVUsage: e.total(engine.KVUsage), Preempted: cmp.Or(e.total(engine.Preemptions), e.total(engine.Retracted)),
	}
	if queued := e.total(engine.Preallocating); queued != nil {
		e.Load.Waiting = new(*queued + e.totals[engine.Waiting])
	}
	if deferred := e.total(engine.Deferred); deferred != nil {
		e.Load.Transferring, e.Load.Waiting = deferred, new(max(e.totals[engine.Waiting]-*deferred, 0))
	}
	for _, f := range []engine.Metric{
		engine.Running, engine.Waiting, engine.Preallocating, engine.Transferring, engine.Deferred, engine.KVUsage, engine.Preemptions, engine.Retracted,
	} {
		if e.total(f) != nil {
			e.Load.At = append(e.Load.At, e.quote(f))
		}
	}
	e.Failed, e.Expired, e.Served = e.count(engine.Failures), e.count(engine.Expiries), cmp.Or(e.count(engine.PromptTokens), e.count(engine.Requests))
	e.QueueTime, e.PrefillTime = e.mean(engine.QueueSeconds, engine.QueueCount), e.mean(engine.PrefillSeconds, engine.PrefillCount)
	e.TTFT, e.Answered = e.mean(engine.TTFTSeconds, engine.TTFTCount), cmp.Or(e.count(engine.Requests), e.count(engine.TTFTCount))
	e.Transferred, e.Received = e.count(engine.TransferCount), cmp.Or(e.count(engine.ReceivedTokens), e.count(engine.ExternalHits))
	if requests := e.ever[engine.Requests]; requests >= fewestRequests {
		e.PromptTokens = int(min(e.ever[engine.PromptTokens]/requests, math.MaxInt32))
	}
	e.Transfers = cmp.Or(
		e.transfers(engine.TransferSeconds, engine.TransferBytes, e.totals[engine.TransferCount]),
		e.transfers(engine.AgentSeconds, engine.AgentBytes, e.totals[engine.AgentCount]),
		e.transfers(engine.LastSeconds, engine.LastBytes, 1))
	return e.Reading
}

func (e *tally) total(f engine.Metric) *float64 {
	if value, ok := e.totals[f]; ok {
		return &value
	}
	return nil
}

func (e *tally) quote(f engine.Metric) finding.Evidence {
	first, value := e.first[f], strconv.FormatFloat(e.totals[f], 'g', 6, 64)
	text := first.name + " " + value
	if f > engine.FirstCounter && e.Window > 0 {
		text = fmt.Sprintf("%s rose by %s in %s", first.name, value, e.Window)
	}
	return finding.Evidence{Source: e.Source, Line: first.line, Text: text}
}

func (e *tally) count(f engine.Metric) *Count {
	if e.total(f) == nil {
		return nil
	}
	return &Count{At: e.quote(f), Value: e.totals[f]}
}

func (e *tally) mean(seconds, count engine.Metric) *Mean {
	if e.totals[count] == 0 || e.total(seconds) == nil {
		return nil
	}
	mean := &Mean{At: e.quote(seconds), Time: traffic.Span(e.totals[seconds]/e.totals[count], time.Second), Count: e.totals[count]}
	mean.At.Text = fmt.Sprintf("%s: %s a request", strings.TrimSuffix(e.first[seconds].name, "_sum"), mean.Time)
	return mean
}

func (e *tally) transfers(seconds, size engine.Metric, count float64) *traffic.Transfers {
	if count == 0 || e.totals[seconds] == 0 || e.totals[size] == 0 {
		return nil
	}
	t := &traffic.Transfers{
		At: e.quote(seconds), Count: count, Size: traffic.Size(e.totals[size]/count, 1),
		Time: traffic.Span(e.totals[seconds]/count, time.Second), Post: traffic.Span(e.totals[engine.PostSeconds]/count, time.Second),
		Descriptors: e.totals[engine.Descriptors] / count, Overlapped: engine.Of(e.Engine).ChunkSize > 0 && seconds != engine.AgentSeconds,
	}
	t.At.Text = fmt.Sprintf("%s: %.0f transfers of %s, %s each", strings.TrimSuffix(e.first[seconds].name, "_sum"), count, t.Size, t.Time)
	if seconds > engine.FirstCounter && e.Window > 0 {
		t.Window = e.Window
		t.At.Text += fmt.Sprintf(", in %s", e.Window)
	}
	return t
}
