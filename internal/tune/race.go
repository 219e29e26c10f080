package tune

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// A track runs trials against the clock, and remembers every entrant for the report.
type track struct {
	transfer profiles.Transfer
	measure  func(settings) (sample, error)
	now      func() time.Time
	random   *rand.Rand
	progress func(string)

	entrants []*entrant
	rounds   int
	trials   int
	spent    time.Duration
}

// enter starts a recipe with no samples, so that what chose it cannot also confirm it.
func (t *track) enter(r recipe) *entrant {
	e := &entrant{recipe: r}
	t.entrants = append(t.entrants, e)
	return e
}

// cost is how long that many trials should take.
func (t *track) cost(trials int) time.Duration {
	return t.spent / time.Duration(max(1, t.trials)) * time.Duration(trials)
}

func (t *track) affords(trials int, until time.Time) bool {
	return !t.now().Add(t.cost(trials)).After(until)
}

// timed runs one trial, and learns from it what trials cost.
func (t *track) timed(measure func(settings) (sample, error), s settings) (sample, error) {
	start := t.now()
	readings, err := measure(s)
	if err == nil {
		t.trials++
		t.spent += t.now().Sub(start)
	}
	return readings, err
}

// round gives each entrant one more sample, in a new order, so that drift favours none. A failed trial retires its entrant.
func (t *track) round(field []*entrant) error {
	t.rounds++
	for _, i := range t.random.Perm(len(field)) {
		e := field[i]
		readings, err := t.timed(t.measure, e.settings(t.transfer))
		if failure, failed := errors.AsType[*trial.Failure](err); failed {
			e.failure = failure.Error()
		} else if err != nil {
			return err
		} else {
			e.samples, e.rounds = append(e.samples, readings), append(e.rounds, t.rounds)
		}
	}
	return nil
}

func (t *track) noise() float64 { return noiseOf(t.entrants) }

// pays reports whether with beats without. Where the trials of only one ran, that one wins.
func (t *track) pays(with, without *entrant) bool {
	if !with.usable() || !without.usable() {
		return with.usable()
	}
	return leadsOf(with, without).pay(t.noise())
}

func keep(field []*entrant, wanted func(*entrant) bool) []*entrant {
	return slices.DeleteFunc(slices.Clone(field), func(e *entrant) bool { return !wanted(e) })
}

// screen races challengers against a reference, and gives those that are clearly ahead.
// Most do nothing, so one that is not ahead after two rounds is let go.
func (t *track) screen(reference *entrant, challengers []*entrant, until time.Time) ([]*entrant, error) {
	const fewestRounds, mostRounds, likely, sure = 2, 6, 2, 3
	// If most challengers lead, the reference was unlucky, and the back of the field is the better baseline.
	lead := func(e *entrant) (ahead, doubt float64) {
		var alike []float64
		for _, other := range keep(challengers, (*entrant).usable) {
			if !e.sharesSlots(other.recipe) {
				alike = append(alike, leadsOf(other, reference).typical())
			}
		}
		l := leadsOf(e, reference)
		return l.typical() - max(0, unit.Quantile(append(alike, 0), 1.0/3)), l.doubt(t.noise())
	}
	open := challengers
	for round := 1; round <= mostRounds && len(open) > 0 && t.affords(len(open)+1, until); round++ {
		t.progress("trying other settings beside " + reference.label())
		if err := t.round(append([]*entrant{reference}, open...)); err != nil || !reference.usable() {
			return nil, err
		}
		open = keep(open, func(e *entrant) bool {
			if !e.usable() || round < fewestRounds {
				return e.usable()
			}
			ahead, doubt := lead(e)
			return (ahead >= worthwhile || leadsOf(e, reference).promising()) && ahead < worthwhile+sure*doubt
		})
	}
	return keep(challengers, func(e *entrant) bool {
		if !e.usable() {
			return false
		}
		ahead, doubt := lead(e)
		if len(e.samples) < fewestRounds {
			return ahead >= obvious
		}
		return ahead >= max(worthwhile, likely*doubt)
	}), nil
}

// climb races steps, which are in order of rising cost, and gives the first that is on the plateau.
// It drops a step once that is clearly behind, and ends early once the rest cannot be told apart.
func (t *track) climb(steps []*entrant, until, latest time.Time) (*entrant, error) {
	const fewestRounds, mostRounds, sure = 2, 30, 2.0
	field := steps
	for round := 1; round <= mostRounds; round++ {
		// A choice among single samples is nearly a toss, so the first rounds may run later.
		if round > 1 && !t.affords(len(field), until) && (round > fewestRounds+1 || !t.affords(len(field), latest)) {
			break
		}
		t.progress("racing segment sizes")
		if err := t.round(field); err != nil {
			return nil, err
		}
		if field = keep(field, (*entrant).usable); len(field) == 0 {
			return nil, errors.New("every trial failed: " + steps[0].failure)
		}
		if round < fewestRounds {
			continue // one sample cannot tell a slow step from a disturbed run
		}
		leader := firstNearBest(field, 0)
		margin := sure * leadsOf(leader, leader).doubt(noiseOf(steps))
		// One run at a third of its speed moves a lead by this much, however quiet the others were.
		disturbance := 3 * obvious / float64(round)
		field = keep(field, func(e *entrant) bool { return leadsOf(leader, e).typical() <= plateau+max(margin, disturbance) })
		if len(field) == 1 || (round > fewestRounds && margin <= plateau) {
			break
		}
	}
	return firstNearBest(field, plateau), nil
}
