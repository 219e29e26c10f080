package tune

import (
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// roomySegment is near the plateau of every transfer, so that other settings are not hidden behind small segments.
	roomySegment = 256 * unit.KiB
	// pastedSegment is what forums recommend.
	pastedSegment = unit.MiB
	// confirmRounds is enough for a rank test to tell a gain from chance with one disturbed run.
	confirmRounds = 7
	// markRounds gives the rows that are only shown a spread.
	markRounds = 3
	// aloneTrials are kept back for timing one transfer alone.
	aloneTrials = 4
)

// A search finds the fewest knobs that pay.
type search struct {
	track
	ladder []unit.Bytes
	knobs  []knob
	base   recipe // the user's present env; nil without one
	// The search aims to be done by soft, and goes on until hard only for samples that a verdict needs.
	soft, hard time.Time

	reference *entrant            // what the knobs were screened against
	screened  map[string]*entrant // by the label of the knob
	steps     []*entrant          // of the ladder
	finalists map[string]*entrant // by label; their samples are taken after the choice
}

func (s *search) run() (recipe, error) {
	s.screened, s.finalists = map[string]*entrant{}, map[string]*entrant{}
	winners, err := s.screenKnobs()
	if err != nil {
		return nil, err
	}
	choice, err := s.climbLadder(winners)
	if err != nil {
		return nil, err
	}
	return s.confirm(choice)
}

// screenKnobs tries each knob on its own, and gives the best of each slot among those that look useful.
func (s *search) screenKnobs() (recipe, error) {
	const shareOfTime = 0.35
	s.reference = s.enter(recipe{segmentKnob(roomySegment)})
	var challengers []*entrant
	for _, k := range s.knobs {
		r := s.reference.with(k)
		if k.defaultSegments {
			r = recipe{k}
		}
		s.screened[k.label] = s.enter(r)
		challengers = append(challengers, s.screened[k.label])
	}
	until := s.now().Add(time.Duration(shareOfTime * float64(s.soft.Sub(s.now()))))
	// Where trials are slow, one round is still worth the time that is left beyond the soft end.
	if oneRound := s.now().Add(s.cost(len(challengers) + 2)); oneRound.After(until) && s.affords(3*len(challengers)+len(s.ladder), s.hard) {
		until = oneRound
	}
	ahead, err := s.screen(s.reference, challengers, until)
	var winners recipe
	for _, k := range s.knobs {
		rivals := keep(ahead, func(e *entrant) bool { _, same := e.find(k.slot); return same && e.mayBeEmitted() })
		// Alternatives are listed from the cheapest, and a dearer one has to be clearly better.
		if len(rivals) > 0 && firstNearBest(rivals, 2*worthwhile) == s.screened[k.label] {
			winners = winners.with(k)
		}
	}
	return winners, err
}

func (s *search) climbLadder(winners recipe) (recipe, error) {
	sizes := s.ladder
	// What a verdict needs: the pick, the pick less each knob, and the rows that are always shown.
	reserved := (len(winners)+1)*confirmRounds + 3*markRounds + aloneTrials
	if !s.affords(len(sizes)+1+3, s.hard) {
		sizes = []unit.Bytes{roomySegment}
	}
	s.steps = []*entrant{s.enter(winners)}
	for _, size := range sizes {
		s.steps = append(s.steps, s.enter(winners.with(segmentKnob(size))))
	}
	best, err := s.climb(s.steps, s.soft.Add(-s.cost(reserved)), s.hard.Add(-s.cost(reserved)))
	if err != nil {
		return nil, err
	}
	return best.recipe, nil
}

// unconfirmed is the recipe with segments that is furthest ahead of the pick, or nil if none is well ahead.
// Against a pick that has its own, only finalists count: some step of a plateau is always lucky.
func (s *search) unconfirmed(pick recipe) *entrant {
	field := s.entrants
	if _, hasSegments := pick.find(familySegments); hasSegments {
		field = keep(field, func(e *entrant) bool { return s.finalists[e.label()] == e })
	}
	var leader *entrant
	bar := s.finalist(pick).score() + 3*worthwhile
	for _, e := range field {
		if _, hasSegments := e.find(familySegments); hasSegments && e.usable() && e.mayBeEmitted() && e.score() > bar {
			leader, bar = e, e.score()
		}
	}
	return leader
}

func (s *search) finalist(r recipe) *entrant {
	if s.finalists[r.label()] == nil {
		s.finalists[r.label()] = s.enter(r)
	}
	return s.finalists[r.label()]
}

// confirm removes, one at a time, each knob that does not pay on fresh samples.
// The pick also gives way to 1m/1m or the user's env if either beats it.
func (s *search) confirm(pick recipe) (recipe, error) {
	rivals := []recipe{{segmentKnob(pastedSegment)}}
	if s.base != nil {
		rivals = append(rivals, s.base)
	}
	shown := slices.Clone(rivals)
	for {
		if err := s.sampleFinal(pick, shown); err != nil {
			return nil, err
		}
		beatsPick := func(r recipe) bool { return r.mayBeEmitted() && pays(s.finalist(r), s.finalist(pick)) }
		if i := slices.IndexFunc(rivals, beatsPick); i >= 0 {
			pick = rivals[i]
			rivals = slices.Delete(rivals, i, i+1)
			continue
		}
		var best *entrant
		for _, k := range pick {
			without := s.finalist(pick.without(k.slot))
			if !pays(s.finalist(pick), without) && (best == nil || without.score() > best.score()) {
				best = without
			}
		}
		if best == nil {
			return pick, nil
		}
		pick = best.recipe
	}
}

// sampleFinal samples the pick and all that it is held against, in shared rounds, until each has enough.
func (s *search) sampleFinal(pick recipe, rivals []recipe) error {
	chosen := s.finalist(pick)
	others := []recipe{nil}
	for _, k := range pick {
		others = append(others, pick.without(k.slot))
	}
	ablations := len(others)
	needs := func(e *entrant, isRival bool) int {
		switch {
		case !e.usable() || !chosen.usable() || e == chosen:
			return confirmRounds
		case isObvious(chosen, e), isRival && e.score() < chosen.score()+worthwhile:
			return markRounds
		}
		return confirmRounds
	}
	for {
		var field []*entrant
		unmeasured := false
		for i, r := range slices.Concat(others, rivals, []recipe{pick}) {
			if e := s.finalist(r); e.failure == "" && len(e.samples) < needs(e, i >= ablations) && !slices.Contains(field, e) {
				field = append(field, e)
				unmeasured = unmeasured || len(e.samples) == 0
			}
		}
		if len(field) == 0 || (!unmeasured && !s.affords(len(field)+aloneTrials, s.hard)) {
			return nil
		}
		s.progress("confirming " + pick.label())
		if err := s.round(field); err != nil {
			return err
		}
	}
}
