package race

import (
	"cmp"
	"slices"
)

// delayTolerance is how much longer than with the current config a delay may be, as a log ratio: a quarter.
const delayTolerance = 0.22

// A regression is a metric that some knob of a slot has made worse.
type regression struct {
	slot string
	Metric
}

// A metricChange is one rate or delay of a config, compared with that of the current config.
type metricChange struct {
	Metric
	Comparison
	tolerance float64
}

func (f metricChange) isWorse() bool { return f.center < -f.tolerance }

// isRegression reports whether the metric is significantly worse. With final set no more samples will come, and a loss
// that is likely and large counts too.
func (f metricChange) isRegression(final bool) bool {
	return f.isWorse() && (f.Verdict == Loss || (final && f.likelyBelow(0) && f.center < -largeEffect))
}

// isSafe reports whether a large loss is unlikely.
func (f metricChange) isSafe() bool { return !f.isWorse() && f.likelyAbove(-f.tolerance-largeEffect) }

func (s *search) changesFromCurrent(r Config) []metricChange {
	e := s.candidate(r)
	if !e.Usable() || !s.candidate(s.Current).Usable() {
		return nil
	}
	var changes []metricChange
	add := func(kind MetricKind, count int, tolerance float64) {
		for i := range count {
			changes = append(changes, metricChange{Metric{kind, i}, s.compareOn(Metric{kind, i}, r, s.Current), tolerance})
		}
	}
	add(OneRate, len(e.samples[0].Rates), minEffect)
	add(OneDelay, len(e.samples[0].Delays), delayTolerance)
	return changes
}

// withoutRegression finds the knob that makes the pick clearly worse than the current config on some metric. It replaces
// that knob by the next best of its slot, or drops it.
func (s *search) withoutRegression(pick Config, final bool) (Config, bool) {
	for _, r := range []Config{pick, pick.Required()} {
		// Where a knob of this slot has caused a regression before, any loss counts against its replacement, even after
		// only one trial.
		regressions := filter(s.changesFromCurrent(r), func(f metricChange) bool {
			return f.isRegression(final) || (final && f.isWorse() && slices.ContainsFunc(r, func(k Knob) bool { return s.regressed[regression{k.Slot, f.Metric}] }))
		})
		if len(regressions) == 0 {
			continue
		}
		m, c := regressions[0].Metric, regressions[0].Comparison
		// A knob's share of the loss comes from the most similar config that has run both with and without it.
		share := func(k Knob) float64 {
			for _, with := range []Config{r, pick, {k}} {
				if c := s.compareOn(m, with, with.Without(k.Slot)); c.Rounds > 0 {
					return c.center
				}
			}
			return 0
		}
		suspects := filter(r, func(k Knob) bool { return share(k) < c.center/3 || len(s.Current) == 0 })
		if len(suspects) == 0 {
			// No knob of the pick causes the loss, so the pick lacks a knob of the current config. Fall back to that
			// config, at first with the pick's safe knobs added.
			near := s.Current
			for _, k := range filter(pick, func(k Knob) bool { return k.Safe }) {
				near = near.With(k)
			}
			if !s.fellBack && near.Name() != r.Name() {
				s.fellBack = true
				return near, true
			} else if near.Name() == r.Name() && c.Verdict != Loss {
				continue
			}
			s.keepsCurrent, s.tried[s.Current.Name()] = s.tried[s.Current.Name()], true
			return s.Current, true
		}
		culprit := slices.MinFunc(suspects, func(a, b Knob) int { return cmp.Compare(share(a), share(b)) })
		// Capping stalled runs also hides how noisy a delay is. Dropping a safe knob needs a loss in the uncapped delays
		// too.
		if m.Kind == OneDelay && culprit.Safe {
			c = s.compareOn(Metric{delayWithStalls, m.Index}, r, s.Current)
		}
		if culprit.Safe && (c.Verdict != Loss || c.Rounds < minVerdictRounds && m.Kind == OneDelay) {
			continue
		}
		effect := s.effects[culprit.Name]
		effect.Regression, s.regressed[regression{culprit.Slot, m}] = &m, true
		s.effects[culprit.Name] = effect
		pick = pick.Without(culprit.Slot)
		if i := slices.IndexFunc(s.runnersUp, func(k Knob) bool { return k.Slot == culprit.Slot }); i >= 0 {
			pick, s.runnersUp = pick.With(s.runnersUp[i]), slices.Delete(s.runnersUp, i, i+1)
		}
		return pick, true
	}
	return pick, false
}
