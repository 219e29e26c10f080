package tune

import (
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// roomySegment is near the plateau of every transfer, so that other settings are not hidden behind small segments.
	roomySegment = 256 * unit.KiB
	// pastedSegment is what forums recommend.
	pastedSegment = unit.MiB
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
	reserved := (len(winners)+1)*usualFinalRounds + 3*fewestFinalRounds + aloneTrials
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
