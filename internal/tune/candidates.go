package tune

import (
	"slices"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// reported are the samples that a config's figures come from.
func (t *tuning) reported(r race.Config) []sample {
	var samples []sample
	for _, i := range t.outcome.Reported(t.outcome.Candidate(r)) {
		samples = append(samples, t.samples[r.Name()][i])
	}
	return samples
}

func (t *tuning) candidate(r race.Config) *result.Candidate {
	c := candidateOf(label(r), t.settingsOf(r), t.reported(r))
	c.Family = t.knobs.familyOf(r)
	if failure := t.outcome.Candidate(r).Failure; failure != "" {
		c = result.Candidate{Label: c.Label, Family: c.Family, Env: c.Env, Threads: c.Threads, Failure: failure}
	}
	return &c
}

// candidates has a row for each config that was tried: those that differ only in segments together, from the smallest.
func (t *tuning) candidates() []result.Candidate {
	var groups []string
	sizes := map[string]int{}
	group := func(e *race.Candidate) string { return e.Without(familySegments).Name() }
	for _, e := range t.outcome.Candidates {
		if sizes[group(e)]++; sizes[group(e)] == 1 {
			groups = append(groups, group(e))
		}
	}
	segment := func(e *race.Candidate) unit.Bytes {
		if k, set := e.Find(familySegments); set {
			return t.knobs.find(k.Name).segment
		}
		return ucxenv.DefaultTXSegment
	}
	sorted := slices.SortedStableFunc(slices.Values(t.outcome.Candidates), func(a, b *race.Candidate) int {
		if by := slices.Index(groups, group(a)) - slices.Index(groups, group(b)); by != 0 {
			return by
		}
		return int(segment(a) - segment(b))
	})
	// The curve of rate against size is drawn through the group with the most sizes.
	ladder := slices.MaxFunc(groups, func(a, b string) int { return sizes[a] - sizes[b] })
	pick, emitted := t.outcome.Pick, t.emitted()
	var rows []result.Candidate
	for _, e := range sorted {
		row := t.candidate(e.Config)
		if group(e) == ladder {
			row.Segment = segment(e)
		}
		mark := func(m result.Mark, r race.Config, applies bool) {
			if applies && r.Name() == e.Name() {
				row.Marks = append(row.Marks, m)
			}
		}
		mark(result.Defaults, nil, true)
		mark(result.Pasted, t.pasted, true)
		mark(result.Base, t.base, t.base != nil)
		mark(result.Pick, emitted, true)
		mark(result.Assured, t.assured(), true)
		mark(result.Recommended, pick, len(emitted) < len(pick))
		rows = append(rows, *row)
	}
	return rows
}

func candidateOf(label string, s settings, samples []sample) result.Candidate {
	c := result.Candidate{Label: label, Env: s.env, Threads: s.threads}
	var (
		rates            [2][]unit.Rate
		held             [2][]unit.Duration
		p50s, smallTimes []unit.Duration
	)
	for _, readings := range samples {
		for shape, r := range readings.shapes {
			rates[shape], held[shape] = append(rates[shape], r.rate), append(held[shape], r.held)
		}
		p50s, smallTimes = append(p50s, readings.shapes[0].p50), append(smallTimes, readings.small)
		c.P99 = max(c.P99, readings.shapes[0].p99)
	}
	const median = 0.5
	c.Fresh, c.Aged = unit.EstimateOf(rates[0]), unit.EstimateOf(rates[1])
	c.P50, c.Small = unit.Quantile(p50s, median), unit.Quantile(smallTimes, median)
	c.Held = max(unit.Quantile(held[0], median), unit.Quantile(held[1], median))
	return c
}
