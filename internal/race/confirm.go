package race

import (
	"cmp"
	"slices"
	"time"
)

const (
	// How many rounds the pick and the baselines run together: the fewest that give a spread, and how many if time allows.
	minReportedRounds, usualReportedRounds = 3, 5
	// maxRounds lets a real gain outweigh a few disturbed runs.
	maxRounds = 21
)

// confirm revises the pick until each of its knobs helps, no baseline beats it, and it causes no regression.
func (s *search) confirm(pick Config) (Config, error) {
	for {
		if next, revised := s.revise(pick, false); revised {
			pick = next
			continue
		}
		group := s.nextRound(pick)
		if len(group) == 0 && len(sharedRounds(s.group(s.Baselines...))) > 0 {
			if next, revised := s.revise(pick, true); revised {
				pick = next
				continue
			}
		}
		if len(group) == 0 && s.ranWithBaselines(pick) {
			return pick, nil
		}
		s.Progress("confirming " + cmp.Or(pick.Name(), "the defaults"))
		var err error
		if len(group) > 0 {
			err = s.round(group, s.Deadline)
		} else {
			err = s.runWithBaselines(pick)
		}
		if err != nil {
			return nil, err
		}
	}
}

// ranWithBaselines reports whether a config has run in the same round as all the baselines.
func (s *search) ranWithBaselines(r Config) bool {
	return len(sharedRounds(s.reported(r))) > 0 || len(s.reported(r)) == 0
}

// runWithBaselines gives the pick a round with the baselines. If a whole round would miss the deadline, only the pick
// runs, and its sample counts towards the baselines' last round.
func (s *search) runWithBaselines(pick Config) error {
	group, met := s.reported(pick), sharedRounds(s.group(s.Baselines...))
	if len(met) == 0 || s.fits(group, s.Deadline) {
		return s.round(group, time.Time{})
	}
	last := slices.Max(met)
	absent := filter(group, func(e *Candidate) bool { return !slices.Contains(e.rounds, last) })
	if slices.ContainsFunc(absent, func(e *Candidate) bool { return len(e.rounds) > 0 && slices.Max(e.rounds) > last }) {
		return s.round(group, time.Time{})
	}
	return s.runIn(last, absent, time.Time{})
}

// reported gives the candidates whose figures are reported side by side.
func (s *search) reported(pick Config) []*Candidate {
	return s.group(append([]Config{pick, pick.Required()}, s.Baselines...)...)
}

// unprovenKnobs gives the knobs of the pick that will be dropped unless they are shown to help.
func (s *search) unprovenKnobs(pick Config) []Knob {
	return filter(pick, func(k Knob) bool { return !k.Safe && !s.proven[k.Name] })
}

// withoutUnproven is what is left of the pick if time runs out now.
func (s *search) withoutUnproven(pick Config) Config {
	return filter(pick, func(k Knob) bool { return k.Safe || s.proven[k.Name] })
}

// nextRound gives the candidates of the comparisons that are still undecided, as far as there is time for them. It may
// give none.
func (s *search) nextRound(pick Config) []*Candidate {
	isOpen := func(c Comparison) bool { return c.Verdict == Undecided && c.Rounds < maxRounds }
	hasFailed := func(r Config) bool { return s.candidate(r).Failure != "" }
	var needed, wanted []Config
	group := s.reported(pick)
	if len(sharedRounds(group)) < minReportedRounds {
		needed = append(needed, s.Baselines...)
		needed = append(needed, pick.Required(), s.withoutUnproven(pick))
	}
	for _, k := range pick {
		without := pick.Without(k.Slot)
		switch c := s.compare(pick, without); {
		case s.proven[k.Name] || !isOpen(c) || hasFailed(without):
		case k.Safe:
			if alone := (Config{k}); !hasFailed(nil) && isOpen(s.compare(alone, nil)) && s.compare(alone, nil).Rounds < minReportedRounds {
				wanted = append(wanted, alone, nil)
			} else {
				wanted = append(wanted, without)
			}
		default:
			needed = append(needed, without)
		}
	}
	for _, r := range []Config{pick, pick.Required()} {
		for _, f := range s.changesFromCurrent(r) {
			if f.isWorse() && f.Rounds < maxRounds {
				needed = append(needed, r, s.Current)
			} else if !f.isSafe() && f.Rounds < maxRounds/2 {
				wanted = append(wanted, r, s.Current)
			}
		}
	}
	for _, r := range s.Baselines {
		if c := s.compare(r, pick); r.MayBePicked() && isOpen(c) && !hasFailed(r) && c.center >= minEffect {
			wanted = append(wanted, r)
		}
	}
	for _, k := range s.Extras {
		if e := s.extra(k); e.Rounds < minStageRounds && !e.Failed {
			needed = append(needed, pick.With(k))
		} else if isOpen(e.Comparison) && !e.Likely() && !e.Failed {
			wanted = append(wanted, pick.With(k))
		}
	}
	if len(needed)+len(wanted) == 0 && len(sharedRounds(group)) < usualReportedRounds {
		wanted = append(slices.Clone(s.Baselines), pick.Required())
	}
	// Dropping a knob at the end can leave a config that has not yet run with the baselines, so time is reserved for that.
	until, unproven := s.Deadline, filter(pick, func(k Knob) bool { return !s.proven[k.Name] })
	if len(unproven) > 1 || (len(unproven) == 1 && !s.ranWithBaselines(pick.Without(unproven[0].Slot))) {
		trials := len(group)
		if !s.ranWithBaselines(pick) {
			trials = 1 // it will join the round that comes now
		}
		until = until.Add(-time.Duration(trials) * s.trialTime(nil))
	}
	// Comparisons that are only wanted must leave time for the rounds that are needed.
	all, least := s.group(slices.Concat([]Config{pick}, needed, wanted)...), s.group(append(needed, pick)...)
	var later []*Candidate
	if len(needed) > 0 {
		later = slices.Repeat(least, max(0, minReportedRounds-1-len(sharedRounds(least))))
	}
	switch {
	case len(wanted) > 0 && s.fits(slices.Concat(all, later), until):
		return all
	case len(needed) > 0 && s.fits(least, until):
		return least
	}
	return nil
}

// extra is the effect of one of the plan's Extras on the last rate, pooled over every pick that it has been added to.
func (s *search) extra(k Knob) Effect {
	var (
		ratios []float64
		last   Metric
		failed bool
	)
	for _, e := range filter(s.candidates, func(e *Candidate) bool { return slices.Contains(e.Config, k) }) {
		if failed = failed || e.Failure != ""; len(e.samples) > 0 {
			last = Metric{OneRate, len(e.samples[0].Rates) - 1}
			ratios = append(ratios, logRatios(e, s.candidate(e.Without(k.Slot)), last)...)
		}
	}
	return Effect{Comparison: compareRatios(ratios, s.noiseOn(last)), Failed: failed}
}

// revise makes one change to the pick, if the samples call for one. With final set, no more samples will come.
func (s *search) revise(pick Config, final bool) (Config, bool) {
	s.recordEffects(pick)
	if required := pick.Required(); len(required) < len(pick) && s.candidate(required).Failure != "" {
		// The pick has to work without its optional knobs. Safe knobs come first in a config, so the last is the likeliest cause.
		if len(required) == 0 {
			return required, true
		}
		return pick.Without(required[len(required)-1].Slot), true
	}
	for _, r := range s.Baselines {
		if !s.tried[r.Name()] && r.MayBePicked() && s.compare(r, pick).Verdict == Gain && s.candidate(pick).Usable() {
			s.tried[r.Name()] = true
			return r, true
		}
	}
	if next, harmful := s.withoutRegression(pick, final); harmful {
		return next, true
	}
	// Knobs are dropped one at a time: of two that have the same effect, each looks useless until the other is gone.
	if useless := s.droppable(pick, final); len(useless) > 0 {
		weakest := slices.MinFunc(useless, func(a, b Knob) int { return cmp.Compare(s.effects[a.Name].center, s.effects[b.Name].center) })
		return pick.Without(weakest.Slot), true
	}
	return pick, false
}

func (s *search) recordEffects(pick Config) {
	for _, k := range pick {
		// A knob that was shown to help stays proven when another is dropped, until new samples contradict that.
		with := pick
		if alone := (Config{k}); k.Safe && s.compare(pick, pick.Without(k.Slot)).Verdict == Undecided && s.compare(alone, nil).Verdict == Gain {
			with = alone // this runs anyway, which saves the slowest trials of all
		}
		without := with.Without(k.Slot)
		c, before := s.compare(with, without), s.effects[k.Name]
		overturns := c.Verdict != Undecided || (c.Rounds >= minReportedRounds && c.center < before.center/2)
		if overturns {
			s.proven[k.Name] = c.Verdict == Gain
		}
		if overturns || before.Against != "" || (before.Verdict != Gain && c.Rounds >= before.Rounds) {
			s.recordEffect(k, with, without)
		}
	}
	for _, k := range s.Extras {
		if e := s.extra(k); e.Rounds > 0 || e.Failed {
			s.effects[k.Name] = e
		}
	}
}

// droppable gives the knobs for which there is too little evidence. Safe knobs are considered only once all others are
// settled, since another knob may hide their effect.
func (s *search) droppable(pick Config, final bool) []Knob {
	if s.keepsCurrent {
		return nil
	}
	refuted := func(k Knob) bool {
		verdict := s.compare(pick, pick.Without(k.Slot)).Verdict
		return verdict == NoGain || verdict == Loss
	}
	unproven := s.unprovenKnobs(pick)
	useless := filter(unproven, func(k Knob) bool {
		e, c := s.effects[k.Name], s.compare(pick, pick.Without(k.Slot))
		// If the samples end before a gain is significant, one that is large and likely is kept, and reported as
		// unsettled. A knob of the plan's Start has other evidence behind it, and needs less.
		stays := e.Likely() || c.Likely() || (slices.Contains(s.Start, k) && c.Promising() && c.likelyAbove(0))
		// A knob that the user already runs is not dropped merely for lack of samples.
		stays = stays || (slices.Contains(s.Current, k) && (s.fellBack || s.tried[s.Current.Name()]))
		return refuted(k) || (!stays && (final || c.Rounds >= maxRounds))
	})
	if len(useless) > 0 || (len(unproven) > 0 && !final) {
		return useless
	}
	return filter(pick, refuted)
}
