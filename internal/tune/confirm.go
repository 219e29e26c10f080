package tune

import "slices"

// The rounds for which a finalist runs beside the pick.
const (
	// fewestFinalRounds gives even the rows that are only shown a spread.
	fewestFinalRounds = 3
	// usualFinalRounds is what the sign test needs, and what the pick gets for its own figure.
	usualFinalRounds = 7
	// mostFinalRounds lets a real gain outweigh a disturbed run or two.
	mostFinalRounds = 14
)

func (s *search) finalist(r recipe) *entrant {
	if s.finalists[r.label()] == nil {
		s.finalists[r.label()] = s.enter(r)
	}
	return s.finalists[r.label()]
}

// confirm removes the knobs that do not pay on fresh samples, until all that are left do.
// The pick also gives way to 1m/1m or the user's env if either beats it.
func (s *search) confirm(pick recipe) (recipe, error) {
	shown := []recipe{{segmentKnob(pastedSegment)}}
	if s.base != nil {
		shown = append(shown, s.base)
	}
	rivals := slices.Clone(shown)
	for {
		if err := s.sampleFinal(pick, shown); err != nil {
			return nil, err
		}
		beatsPick := func(r recipe) bool { return r.mayBeEmitted() && s.beats(s.finalist(r), s.finalist(pick)) }
		if i := slices.IndexFunc(rivals, beatsPick); i >= 0 {
			pick = rivals[i]
			rivals = slices.Delete(rivals, i, i+1)
			continue
		}
		leaner := s.withoutIdleKnobs(pick)
		if len(leaner) == len(pick) {
			return pick, nil
		}
		pick = leaner
	}
}

// beats is pays, except that one segment size may replace another on less proof: that adds no variable.
func (s *search) beats(rival, chosen *entrant) bool {
	l := leadsOf(rival, chosen)
	onlySizesDiffer := len(rival.recipe) == 1 && len(chosen.recipe) == 1 && rival.recipe[0].slot == familySegments && chosen.recipe[0].slot == familySegments
	return s.pays(rival, chosen) || (onlySizesDiffer && rival.usable() && len(l) >= usualFinalRounds && l.typical() >= worthwhile)
}

// withoutIdleKnobs drops segments only once no other knob is idle, since another may be hiding what they bring.
func (s *search) withoutIdleKnobs(pick recipe) recipe {
	isIdle := func(k knob) bool { return !s.pays(s.finalist(pick), s.finalist(pick.without(k.slot))) }
	leaner := slices.DeleteFunc(slices.Clone(pick), func(k knob) bool { return k.slot != familySegments && isIdle(k) })
	if len(leaner) < len(pick) {
		return leaner
	}
	return slices.DeleteFunc(leaner, isIdle)
}

// sampleFinal runs the pick in shared rounds with all that it is held against, until each comparison is settled.
func (s *search) sampleFinal(pick recipe, rivals []recipe) error {
	chosen := s.finalist(pick)
	// Each duel asks whether its first beats its second.
	duels := [][2]*entrant{{chosen, s.finalist(nil)}}
	for _, k := range pick {
		duels = append(duels, [2]*entrant{chosen, s.finalist(pick.without(k.slot))})
	}
	for _, r := range rivals {
		duels = append(duels, [2]*entrant{s.finalist(r), chosen})
	}
	for {
		// A pick with other knobs may yet lose them, and what is left then needs rounds of its own.
		spare := aloneTrials + min(1, len(pick.without(familySegments)))*3*fewestFinalRounds
		late := !s.affords(len(duels)+spare, s.soft.Add(s.hard.Sub(s.soft)/3))
		field, owed := s.unsettled(duels, late)
		if len(field) == 0 && !late && chosen.failure == "" && len(chosen.samples) < usualFinalRounds {
			field = []*entrant{chosen}
		}
		if len(field) == 0 || (!owed && !s.affords(len(field)+spare, s.hard)) {
			return nil
		}
		s.progress("confirming " + pick.label())
		if err := s.round(field); err != nil {
			return err
		}
	}
}

// unsettled gives the entrants that need another round, and whether it is owed even past the budget:
// two have yet to meet, or a large lead has yet to be repeated.
// When it is late, only a large lead is worth more than the fewest rounds.
func (s *search) unsettled(duels [][2]*entrant, late bool) (field []*entrant, owed bool) {
	for _, duel := range duels {
		l := leadsOf(duel[0], duel[1])
		failed := duel[0].failure != "" || duel[1].failure != ""
		ahead := l.typical() >= obvious || (!late && (l.typical() >= worthwhile || l.promising()))
		open := len(l) < fewestFinalRounds || (len(l) < mostFinalRounds && ahead && !l.pay(s.noise()))
		for _, e := range duel {
			if wanted := (open && !failed) || len(e.samples) == 0; wanted && e.failure == "" && !slices.Contains(field, e) {
				field, owed = append(field, e), owed || len(e.samples) == 0
			}
		}
		unproven := len(l) < fewestFinalRounds && l.typical() >= obvious && !l.pay(s.noise())
		owed = owed || (!failed && (len(l) == 0 || unproven))
	}
	return field, owed
}

// unconfirmed is the finalist that is furthest ahead of the pick, or nil if none is well ahead.
func (s *search) unconfirmed(pick recipe) *entrant {
	var leader *entrant
	bar := notable
	for _, e := range s.entrants {
		if ahead := leadsOf(e, s.finalist(pick)).typical(); e.usable() && e.mayBeEmitted() && ahead > bar {
			leader, bar = e, ahead
		}
	}
	return leader
}
