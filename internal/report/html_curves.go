package report

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A candidate of this family moved the KV in other blocks, which neither its env nor its threads show.

// A segmentSweep is candidates that differ in nothing but the segment size, so that a line may join them.
type segmentSweep struct {
	otherEnv ucxenv.Pair
	threads  profiles.Threads
	bySize   map[unit.Bytes]*result.Candidate
}

// segmentSweeps goes by the settings that each candidate ran with, which every saved result has.
func segmentSweeps(candidates []result.Candidate) (sweeps []segmentSweep) {
	for _, c := range candidates {
		size, regular := segmentSizeOf(c.Env)
		if !regular || !c.Fresh.Known() || c.Family == result.BlockSizeFamily {
			continue
		}
		otherEnv := c.Env.Without(ucxenv.TXSegSize, ucxenv.RXSegSize)
		i := slices.IndexFunc(sweeps, func(s segmentSweep) bool {
			return s.threads == c.Threads && maps.Equal(s.otherEnv.Prefill, otherEnv.Prefill) && maps.Equal(s.otherEnv.Decode, otherEnv.Decode)
		})
		if i < 0 {
			i, sweeps = len(sweeps), append(sweeps, segmentSweep{otherEnv, c.Threads, map[unit.Bytes]*result.Candidate{}})
		}
		sweeps[i].bySize[size] = cmp.Or(sweeps[i].bySize[size], &c)
	}
	return sweeps
}

// segmentSizeOf is the TX size of an env. That is regular if one size describes both ends, as it does for those that tune proposes.
func segmentSizeOf(env ucxenv.Pair) (size unit.Bytes, regular bool) {
	prefill, prefillErr := env.Prefill.Segments()
	decode, decodeErr := env.Decode.Segments()
	return prefill.TX, prefillErr == nil && decodeErr == nil && prefill == decode && prefill.RX == max(prefill.TX, ucxenv.DefaultRXSegment)
}

// besides names what the sweep's candidates have beyond the defaults and their segment size.
func (s segmentSweep) besides(defaultThreads profiles.Threads) string {
	var settings []string
	if env := assignments(s.otherEnv.Decode.With(s.otherEnv.Prefill)); env != "" {
		settings = append(settings, env)
	}
	if s.threads != defaultThreads {
		settings = append(settings, fmt.Sprintf("num_threads=%d", s.threads.NumThreads))
	}
	if s.threads.NumThreads > 0 && s.threads.SplitBatchSize != defaultThreads.SplitBatchSize {
		settings = append(settings, fmt.Sprintf("split_batch_size=%d", s.threads.SplitBatchSize))
	}
	return strings.Join(settings, " ")
}

// segmentCharts draws the sweep with the most sizes, and the one with the recommendation if that is another.
func segmentCharts(r *result.Result) (charts []lineChart) {
	sweeps := slices.DeleteFunc(segmentSweeps(r.Candidates), func(s segmentSweep) bool { return len(s.bySize) < 2 })
	slices.SortStableFunc(sweeps, func(a, b segmentSweep) int { return len(b.bySize) - len(a.bySize) })
	for i, sweep := range sweeps {
		if i == 0 || slices.ContainsFunc(slices.Collect(maps.Values(sweep.bySize)), isRecommended) {
			charts = append(charts, segmentChart(r, sweep))
		}
	}
	return charts
}

func isRecommended(c *result.Candidate) bool { return c.Has(result.Pick) || c.Has(result.Recommended) }

func segmentChart(r *result.Result, sweep segmentSweep) lineChart {
	fresh, aged := series{Name: freshColumn, Class: "first"}, series{Name: agedColumn, Class: "second"}
	if !compare(r.Candidates).hasAged {
		fresh.Name = "KV rate"
	}
	for size, c := range sweep.bySize {
		at := point{quantity: float64(size), label: ucxenv.FormatSize(size), Ringed: isRecommended(c)}
		fresh.add(at, c.Fresh)
		aged.add(at, c.Aged)
	}
	c := lineChart{
		Title: "KV rate against segment size", Subtitle: "with nothing else set", XName: "segment size",
		Caption: fmt.Sprintf("Medians, with quartiles where there were several runs (%s). UCX's default TX segment is %s.",
			r.Basis.Describe(), ucxenv.FormatSize(ucxenv.DefaultTXSegment)),
		Series: []series{fresh, aged},
	}
	if besides := sweep.besides(r.Transfer.Threads); besides != "" {
		c.Subtitle = "with " + besides
	}
	if slices.ContainsFunc(fresh.Points, func(p point) bool { return p.Ringed }) {
		c.Caption += " The ring marks what is recommended."
	}
	if l := r.Link; l != nil {
		c.Ceilings = slices.DeleteFunc([]ceiling{
			{Name: "many TCP flows", Class: "many", Rate: l.MultiFlow}, {Name: "one TCP flow", Class: "one", Rate: l.SingleFlow},
		}, func(c ceiling) bool { return c.Rate <= 0 })
	}
	return c.laidOut()
}

// flowCharts has one chart, or none if no flow was measured.
func flowCharts(l *probe.Link) []lineChart {
	if l == nil {
		return nil
	}
	c := lineChart{Title: "Link rate against TCP flows", Subtitle: "plain TCP, without UCX", XName: "flows", Caption: "What the receiver got, from all flows together."}
	for i, sender := range unit.Roles() {
		s := series{Name: fmt.Sprintf("%s to %s", sender, sender.Other()), Class: []string{"first", "second"}[i]}
		for _, sample := range l.FlowsFrom(sender) {
			s.add(point{quantity: float64(sample.Flows), label: strconv.Itoa(sample.Flows)}, unit.EstimateOf([]unit.Rate{sample.Rate}))
		}
		c.Series = append(c.Series, s)
	}
	c = c.laidOut()
	if len(c.Series) == 0 {
		return nil
	}
	return []lineChart{c}
}
