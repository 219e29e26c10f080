package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

// A timeBar is how long one request's KV takes under some settings, on the slower server.
type timeBar struct {
	Label string
	Kind  barKind
	Rate  unit.Rate
	// Time is the median, and zero if the trials failed. Shortest and Longest are the quartiles, and zero without several runs.
	Time, Shortest, Longest unit.Duration
	AtBest                  bool // real NIXL may take longer
	OverCap                 bool
}

type barKind string

const (
	beforeBar      barKind = "before"
	recommendedBar barKind = "recommended" // or the one env of a bench
	optionalBar    barKind = "optional"    // needs a newer engine or a privilege
	pairBar        barKind = "pair"
)

const segmentsAlone = "1m segments alone"

func timeAt(r *result.Result, rate unit.Rate) unit.Duration {
	return plan.TransferTime(r.Transfer, rate)
}

// shownCandidates are what the user has, what a forum would give them, and what is recommended, each once.
func shownCandidates(r *result.Result) []*result.Candidate {
	assured := r.Assured()
	var shown []*result.Candidate
	for _, c := range []*result.Candidate{cmp.Or(r.Candidate(result.Base), present(r)), present(r), r.Candidate(result.Pasted)} {
		if c != nil && c != assured && !slices.Contains(shown, c) {
			shown = append(shown, c)
		}
	}
	if all := withNIXLSetting(r); all != nil {
		return append(shown, assured, all)
	}
	return append(shown, assured)
}

func barsOf(r *result.Result) []timeBar {
	var bars []timeBar
	add := func(label string, kind barKind, rate unit.Estimate) {
		b := timeBar{Label: label, Kind: kind, Rate: rate.Median, AtBest: kind == optionalBar && len(rate.Samples) > 0 && r.NIXL.UpperBound}
		if rate.Median > 0 {
			b.Time = timeAt(r, rate.Median)
			b.OverCap = result.KV{Tuned: b.Time, Cap: r.KV.Cap}.MissesCap()
		}
		if len(rate.Samples) > 1 {
			b.Shortest, b.Longest = timeAt(r, rate.High), timeAt(r, rate.Low)
		}
		bars = append(bars, b)
	}
	for _, c := range shownCandidates(r) {
		switch {
		case !r.Tuned():
			add("this env", recommendedBar, c.Slower())
		case c == r.Assured():
			add("recommended", recommendedBar, c.Slower())
		case c == withNIXLSetting(r):
			add("with the NIXL setting", optionalBar, c.Slower())
		case c.Has(result.Base):
			add("your present env", beforeBar, c.Slower())
		case c.Has(result.Defaults):
			add("UCX's defaults", beforeBar, c.Slower())
		default:
			add(segmentsAlone, beforeBar, c.Slower())
		}
	}
	if m := r.Multipath; m != nil {
		add("with Multipath TCP", optionalBar, unit.Estimate{Median: result.Slower(m.Rate, m.AgedRate)})
	}
	// The pairs ran later than the search, so even the slowest may have been faster.
	if pair := r.SlowestPair(); len(r.Pairs) > 1 && pair.Slowest() < r.Assured().Slowest() {
		add(fmt.Sprintf("slowest pair (%d to %d)", pair.Prefill, pair.Decode), pairBar, unit.Estimate{Median: pair.Slowest()})
	}
	return bars
}

// Figure is the bar's time in words.
func (b timeBar) Figure() string {
	switch {
	case b.Time == 0:
		return "failed"
	case b.AtBest:
		return describeTime(b.Time) + " at best"
	}
	return describeTime(b.Time)
}

// Spread is the middle half of the runs, or "".
func (b timeBar) Spread() string {
	if describeTime(b.Shortest) == describeTime(b.Longest) {
		return ""
	}
	return describeTime(b.Shortest) + " to " + describeTime(b.Longest)
}
