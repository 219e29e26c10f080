package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// Figures are how a deployment did while it was watched. One that nothing shows is absent.
type Figures struct {
	Source string     `json:"source,omitempty"`
	Basis  unit.Basis `json:"basis,omitempty"` // of a prediction

	Rate         unit.Rate          `json:"gbps,omitzero"` // of one request's ranks together, or of one worker's queue
	TransferTime unit.Duration      `json:"transfer_ms,omitzero"`
	TTFT         unit.Duration      `json:"ttft_ms,omitzero"`
	Failures     *float64           `json:"failed_transfers,omitempty"`
	Down         int                `json:"failing_workers,omitzero"`
	Ready        *unit.PerRole[int] `json:"ready_workers,omitempty"`

	// The load.
	Transfers  float64    `json:"transfers,omitzero"`
	Size       unit.Bytes `json:"transfer_bytes,omitzero"`
	Requests   float64    `json:"requests,omitzero"`
	PerSecond  float64    `json:"requests_per_second,omitzero"`
	Prompt     float64    `json:"prompt_tokens,omitzero"`
	Waiting    float64    `json:"requests_waiting,omitzero"` // in a queue, or for their KV
	InProgress *float64   `json:"requests_in_progress,omitempty"`
}

// A Comparison holds a deployment against an earlier diagnosis of it.
type Comparison struct {
	Before Figures `json:"before"`
	After  Figures `json:"after"`
	// Predicted is what tune's rate means for transfers of the present size.
	Predicted *Figures `json:"predicted,omitempty"`
	// MaxTTFT is the cap on TTFT, if the user gave one.
	MaxTTFT unit.Duration `json:"max_ttft_ms,omitzero"`
	// Incomparable says why no change in speed can be put down to the deployment.
	Incomparable string `json:"incomparable,omitempty"`
}

const (
	// fewestTransfers give a mean that one odd request does not decide.
	fewestTransfers = 5
	// Two loads are alike if their request sizes, and their request rates, are within these ratios.
	// The second is wider because a short watch sees few requests, whose number varies by chance.
	alikeSize, alikeLoad = 1.25, 1.5
	// A figure has regressed if it is worse by more than this ratio. A time must also have grown by leastChange.
	regressionRatio = 1.25
	leastChange     = unit.Duration(20 * time.Millisecond)
)

// Figures gives the means over all workers.
func (f *Facts) Figures() Figures {
	var figures Figures
	// Where metrics were scraped over a window, the logs are left out: they go back to the worker's start, and so cover another load.
	now := *f
	scraped := slices.ContainsFunc(f.readings(), func(r metrics.Reading) bool { return r.Window > 0 })
	for _, side := range now.sides(nil) {
		figures.Down += len(filtered(side.Instances, worker.Instance.Failing))
		if scraped {
			side.Logs = nil
		}
		side.Metrics = withPooledTTFT(side.Metrics)
	}
	if f.Listed {
		isReady := func(i worker.Instance) bool { return i.Ready }
		figures.Ready = &unit.PerRole[int]{Prefill: len(filtered(f.Workers.Prefill.Instances, isReady)), Decode: len(filtered(f.Workers.Decode.Instances, isReady))}
	}
	if median, timed := now.medianTransfers(); timed {
		figures.Rate = f.requestRate(median)
	}
	var size, took, window float64
	for _, t := range now.transfers() {
		figures.Transfers, size, took, window = figures.Transfers+t.Count, size+t.Count*float64(t.Size), took+t.Count*float64(t.Time), window+t.Window.Std().Seconds()
	}
	if figures.Transfers > 0 {
		figures.Size, figures.TransferTime = traffic.Size(size/figures.Transfers, 1), traffic.Span(took/figures.Transfers, 1)
	}
	if ttft, known := now.ttft(); known {
		figures.TTFT = ttft.mean
	}
	for _, r := range now.readings() {
		if r.Failed != nil {
			figures.Failures = new(orZero(figures.Failures) + r.Failed.Value)
		}
	}
	if figures.Failures == nil && len(now.logs()) > 0 {
		figures.Failures = new(float64(lineCount(now.events(engine.TransferFailed))))
	}
	figures.addLoad(now.Workers.Decode.Metrics)
	if len(now.Workers.Decode.Metrics) == 0 {
		figures.addLoad(now.Workers.Prefill.Metrics)
	}
	if figures.Requests == 0 && window > 0 {
		figures.Requests = figures.Transfers / float64(f.ranks(unit.Decode))
		figures.PerSecond = figures.Requests / window
	}
	return figures
}

func (f *Figures) addLoad(readings []metrics.Reading) {
	tokens := 0.0
	for _, r := range readings {
		if r.Answered != nil && r.Window > 0 {
			f.Requests, f.PerSecond = f.Requests+r.Answered.Value, f.PerSecond+r.Answered.Value/r.Window.Std().Seconds()
			tokens += cmp.Or(r.Served, r.Answered).Value
		}
		if waiting := orZero(r.Load.Waiting) + orZero(r.Load.Transferring); r.Load.Running != nil {
			f.Waiting, f.InProgress = f.Waiting+waiting, new(orZero(f.InProgress)+*r.Load.Running+waiting)
		}
	}
	if tokens > f.Requests && f.Requests > 0 { // without a count of tokens, the sum is only the number of requests
		f.Prompt = tokens / f.Requests
	}
}

// withPooledTTFT replaces each worker's mean TTFT with the mean over all their requests, so that a worker which served few weighs little.
func withPooledTTFT(readings []metrics.Reading) []metrics.Reading {
	var total, count float64
	for _, r := range readings {
		if r.TTFT != nil {
			weight := cmp.Or(r.TTFT.Count, 1) // an earlier release did not save it
			total, count = total+weight*float64(r.TTFT.Time), count+weight
		}
	}
	readings = slices.Clone(readings)
	for i, r := range readings {
		if r.TTFT != nil {
			readings[i].TTFT = &metrics.Mean{At: r.TTFT.At, Time: traffic.Span(total/count, 1)}
		}
	}
	return readings
}

// ratio is 1 where either figure is unknown.
func ratio(after, before float64) float64 {
	if min(after, before) <= 0 {
		return 1
	}
	return after / before
}

// sizeRatio is the size of a request now over its size before: in bytes of KV where both are known, else in prompt tokens.
func (c *Comparison) sizeRatio() float64 {
	if min(c.Before.Size, c.After.Size) > 0 {
		return ratio(float64(c.After.Size), float64(c.Before.Size))
	}
	return ratio(c.After.Prompt, c.Before.Prompt)
}

func within(a, b, most float64) bool { return max(a, b) <= most*min(a, b) }

// piledUp reports whether requests of a like size queue while fewer finish, which no heavier load explains.
func (c *Comparison) piledUp() bool {
	before, after := c.Before, c.After
	return before.Requests >= fewestTransfers && within(c.sizeRatio(), 1, alikeSize) && after.PerSecond*alikeLoad < before.PerSecond &&
		after.Waiting >= max(2*backlog, 2*before.Waiting, alikeLoad*orZero(before.InProgress))
}

// comparedAt gives the facts with a comparison of their figures, now, with those of the earlier diagnosis, if there is one.
func (f *Facts) comparedAt(now Figures) *Facts {
	if f.Before == nil {
		return f
	}
	c := &Comparison{Before: *f.Before, After: now}
	if f.Workload != nil {
		c.MaxTTFT = f.Workload.MaxTTFT
	}
	if f.Tuned != nil && f.Tuned.Rate > 0 {
		c.Predicted = &Figures{Source: f.Tuned.Source, Basis: f.Tuned.Basis, Rate: cmp.Or(f.Tuned.Slowest, f.Tuned.Rate)}
		if c.After.Rate > 0 {
			c.Predicted.TransferTime = unit.Duration(c.Predicted.Rate.TimeFor(c.After.Size * unit.Bytes(f.ranks(unit.Decode))))
		}
	}
	switch before, after := c.Before, c.After; {
	case c.piledUp():
	case min(before.Requests, after.Requests) < fewestTransfers:
		c.Incomparable = fmt.Sprintf("%.0f requests were seen before and %.0f after, and it takes %d of each; watch under load, or for a longer --interval",
			before.Requests, after.Requests, fewestTransfers)
	case !within(c.sizeRatio(), 1, alikeSize):
		c.Incomparable = fmt.Sprintf("the load differed too much, with requests of %.2g times the earlier size", c.sizeRatio())
	// Clients that wait for each answer send more requests to a faster deployment, and keep as many in progress.
	case !within(before.PerSecond, after.PerSecond, alikeLoad) &&
		(before.InProgress == nil || after.InProgress == nil || !within(*before.InProgress+1, *after.InProgress+1, alikeLoad)):
		c.Incomparable = fmt.Sprintf("the load differed too much, with %.3g requests a second before and %.3g after", before.PerSecond, after.PerSecond)
	}
	compared := *f
	compared.comparison = c
	return &compared
}

func (f Figures) failedShare() float64 {
	return orZero(f.Failures) / max(orZero(f.Failures)+max(f.Transfers, f.Requests), 1)
}

func (f *Facts) checkRegression() (found findingList) {
	c := f.comparison
	if c == nil {
		return nil
	}
	before, after := c.Before, c.After
	load := func(source string, of Figures) finding.Evidence {
		return finding.Evidence{Source: source, Text: fmt.Sprintf("%.0f requests, %.0f transfers and %.0f failures", of.Requests, of.Transfers, orZero(of.Failures))}
	}
	evidence := quoted(load(before.Source, before), load("now", after))
	regressed := func(format string, args ...any) {
		found.add(finding.Error, evidence, format, args...).verdict = "The deployment does worse than in " + before.Source
	}
	if after.Down > before.Down {
		regressed("The number of workers that keep exiting rose from %d to %d.", before.Down, after.Down)
	}
	for _, role := range unit.Roles() {
		if before.Ready != nil && after.Ready != nil && *before.Ready.Of(role) > 0 && *after.Ready.Of(role) == 0 {
			regressed("No %s worker is ready any more.", role)
		}
	}
	if c.piledUp() {
		regressed("Requests pile up: %.0f wait, and %.3g finish a second where %.3g did.", after.Waiting, after.PerSecond, before.PerSecond)
	}
	if before.Failures != nil && orZero(after.Failures) > fewLines && after.failedShare() >= max(someFail, 2*before.failedShare()) {
		regressed("The share of transfers that fail rose from %.1f%% to %.1f%%.", 100*before.failedShare(), 100*after.failedShare())
	}
	if c.Incomparable == "" {
		// The limits allow for what is left of a change in load: larger or more requests take longer, and smaller ones reach a lower rate.
		larger, more := c.sizeRatio(), ratio(after.PerSecond, before.PerSecond)
		slower := func(before, after unit.Duration) bool {
			return before > 0 && float64(after) > regressionRatio*max(larger, 1)*max(more, 1)*float64(before) && after-before >= leastChange
		}
		if after.Rate > 0 && after.TransferTime >= minTimedTransfer && float64(after.Rate)*regressionRatio < float64(before.Rate)*min(larger, 1)/max(more, 1) && after.TransferTime > before.TransferTime {
			regressed("The KV rate fell from %s to %s.", before.Rate, after.Rate)
		}
		if slower(before.TransferTime, after.TransferTime) {
			regressed("The time of a transfer rose from %s to %s.", before.TransferTime, after.TransferTime)
		}
		if slower(before.TTFT, after.TTFT) {
			regressed("The mean TTFT rose from %s to %s.", before.TTFT, after.TTFT)
		}
	}
	return found.fixedBy("If a second look agrees, take the change back. Lower the TX segment on every worker before the RX segment on any.")
}
