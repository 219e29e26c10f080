package race

import (
	"cmp"
	"math"
	"slices"
	"time"
)

const (
	// One sample cannot tell a slow knob from a disturbed run.
	minStageRounds, maxStageRounds = 2, 30
	// plateau is how close to the best a cheaper alternative must be to be taken in its place.
	plateau = 0.02
)

// runStage tries each knob on top of best, and gives best plus those that look useful. It aims to end by until, but may go
// on to latest to complete the minimum of rounds. The first fewest knobs are tried if there is time for even one round.
func (s *search) runStage(best Config, knobs []Knob, fewest int, until, latest time.Time) (Config, error) {
	knobs = filter(knobs, func(k Knob) bool { return best.With(k).Name() != best.Name() })
	trials := int(latest.Sub(s.Now()) / max(1, s.trialTime(nil)))
	knobs = knobs[:min(len(knobs), max(trials/minStageRounds-1, min(fewest, trials-1), 0))]
	open := knobs
	for round := 1; round <= maxStageRounds && len(open) > 0; round++ {
		group := s.stageGroup(best, open)
		if round > minStageRounds && !s.fits(group, until) {
			// A knob that is well ahead is worth taking time from the later stages.
			open = filter(open, func(k Knob) bool { return s.compare(best.With(k), best).Promising() })
			if group = s.stageGroup(best, open); len(open) == 0 || round > minVerdictRounds || !s.fits(group, latest) {
				break
			}
		}
		s.Progress("trying other settings beside " + cmp.Or(best.Name(), "the defaults"))
		if err := s.round(group, latest.Add(s.Deadline.Sub(latest)/4)); err != nil {
			return nil, err
		}
		if open = s.stillOpen(best, open); s.candidate(best).Failure != "" && round >= minStageRounds {
			break
		}
	}
	knobs = filter(knobs, func(k Knob) bool { return s.candidate(best.With(k)).Ran() })
	next := best
	for i, k := range knobs {
		s.recordEffect(k, best.With(k), best)
		if !slices.ContainsFunc(knobs[:i], func(earlier Knob) bool { return earlier.Slot == k.Slot }) {
			if winner, found := s.choose(best, alternatives(knobs, k)); found {
				next = next.With(winner)
			}
		}
	}
	return next, nil
}

func (s *search) stageGroup(best Config, knobs []Knob) []*Candidate {
	configs := []Config{best}
	for _, k := range knobs {
		configs = append(configs, best.With(k))
	}
	return s.group(configs...)
}

func alternatives(knobs []Knob, k Knob) []Knob {
	return filter(knobs, func(other Knob) bool { return other.Slot == k.Slot && !other.MeasureOnly })
}

// recordEffect stores how a knob did against another config, if the two have run together.
func (s *search) recordEffect(k Knob, with, other Config) {
	against, _ := other.Find(k.Slot)
	e := Effect{Comparison: s.compare(with, other), Against: against.Name, Beside: with.Without(k.Slot), Failed: s.candidate(with).Failure != ""}
	if e.Rounds > 0 || e.Verdict != Undecided {
		s.effects[k.Name] = e
	}
}

// stillOpen gives the knobs that another round could tell more about, and the leading alternatives that they are compared
// with.
func (s *search) stillOpen(best Config, knobs []Knob) []Knob {
	contenders := filter(knobs, func(k Knob) bool {
		verdict := s.compare(best.With(k), best).Verdict
		outdone := slices.ContainsFunc(alternatives(knobs, k), func(other Knob) bool {
			c := s.compare(best.With(k), best.With(other))
			return c.center < 0 && (c.Verdict == NoGain || c.Verdict == Loss) && s.candidate(best.With(other)).Usable()
		})
		return (verdict == Undecided || verdict == Gain) && !outdone
	})
	return filter(contenders, func(k Knob) bool {
		return s.compare(best.With(k), best).Verdict == Undecided || len(alternatives(contenders, k)) > 1
	})
}

// choose picks which of one slot's alternatives best should have, if any.
func (s *search) choose(best Config, knobs []Knob) (winner Knob, found bool) {
	if len(knobs) == 0 {
		return winner, false
	}
	incumbent, held := best.Find(knobs[0].Slot)
	slices.SortStableFunc(knobs, func(a, b Knob) int { return cmp.Compare(0, s.compare(best.With(a), best.With(b)).center) })
	useful := filter(knobs, func(k Knob) bool {
		c := s.compare(best.With(k), best)
		if incumbent.Safe && c.Verdict != Gain && c.Verdict != Loss {
			// Swapping one safe knob for another risks little, so the point estimate decides once it rests on a few
			// rounds.
			return (c.Rounds > minStageRounds || c.center > 2*largeEffect) && c.center > plateau+2*c.stdErr/math.Sqrt(float64(c.Rounds))
		}
		return c.Verdict == Gain || (c.Verdict == Undecided && c.looksUseful())
	})
	if winner, found = incumbent, held; len(useful) > 0 {
		winner, found = useful[0], true
	}
	leader, options := best.With(winner), useful
	if held {
		options = append(slices.Clone(knobs), incumbent)
	}
	for _, k := range options {
		c := s.compare(best.With(k), leader)
		// A cheaper knob is taken if it is about as fast. In a slot that was empty, it is taken unless it is well behind.
		asGood := (c.center > -plateau && c.likelyAbove(-minEffect)) || (!held && c.center > -2*minEffect)
		if k.Cost < winner.Cost && asGood && s.candidate(best.With(k)).Usable() {
			winner = k
		}
	}
	s.runnersUp = append(s.runnersUp, filter(knobs, func(k Knob) bool {
		verdict := s.compare(best.With(k), best).Verdict
		return k != winner && (verdict == Gain || verdict == Undecided)
	})...)
	if held && winner != incumbent {
		s.runnersUp = append(s.runnersUp, incumbent)
	}
	return winner, found
}
