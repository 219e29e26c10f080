package race

import (
	"slices"
	"time"
)

// A Course is what to race.
type Course struct {
	// Start is the best guess before any trial.
	Start Recipe
	// Heats are raced in turn, each beside the best recipe so far. Within one, the likeliest knobs come
	// first: where time is short, the last are not tried.
	Heats [][]Knob
	// Rivals are measured beside the pick whatever the time, and replace it if they beat it. The defaults are always among them.
	Rivals []Recipe
	// Today is what the user runs now. The pick is clearly worse than it on no rate and no delay.
	Today Recipe
	// Extras are never picked. Each is measured on top of the pick, and judged on the last of the rates.
	Extras []Knob
	// Confirmed is set where the caller confirms the pick itself, so that the heats get most of the time.
	Confirmed bool
}

// An Effect is what the race learnt of one knob.
type Effect struct {
	// Comparison holds a recipe with the knob against the same without it, or with Against in its place.
	Comparison
	Against string
	Beside  Recipe // the other knobs in that comparison
	Failed  bool
	// Harm is the figure that the knob made clearly worse than today's, or nil.
	Harm *Metric
}

// An Outcome is a finished race.
type Outcome struct {
	Pick     Recipe
	Entrants []*Entrant
	Effects  map[string]Effect // by the name of the knob; one that was not tried is absent
	// Unsettled names what the runs were too few or too noisy to decide: knobs in the pick that were
	// not confirmed, knobs and rivals that were well ahead and are not in it, and a first heat that was not run.
	Unsettled []string

	search *search
}

// Compare holds one recipe against another, on all rates.
func (o *Outcome) Compare(a, b Recipe) Comparison { return o.search.compare(a, b) }

// Entrant gives that of a recipe.
func (o *Outcome) Entrant(r Recipe) *Entrant { return o.search.entrant(r) }

// Reported gives the numbers, from 0, of the entrant's samples to report. For the pick, the pick without its optional
// knobs and the rivals, those are from the rounds that all of them ran in, so that any ratio of their figures is fair.
func (o *Outcome) Reported(e *Entrant) []int {
	shown := o.search.shown(o.Pick)
	rounds, numbers := sharedRounds(shown), []int{}
	for i, round := range e.rounds {
		if !slices.Contains(shown, e) || slices.Contains(rounds, round) {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

type search struct {
	scheduler
	Course
	effects map[string]Effect
	proven  map[string]bool // the knobs that have paid in the pick
	// runnersUp are the knobs that may be useful and lost their slot to a better one, the best first.
	runnersUp []Knob
	harmed    map[harm]bool
	// tried are the rivals that have been the pick.
	tried map[string]bool
	// fellBack is set once the pick has been replaced by today's recipe with its own safe knobs.
	fellBack bool
	// keepsToday is set once today's recipe has lost a knob and done harm for it. It is then the pick as it is.
	keepsToday bool
}

// Run explores the heats, and then confirms each knob of the best recipe. It ends by the track's deadline,
// except that each recipe which becomes the pick runs at least one round with the rivals.
func Run(course Course, track Track) (*Outcome, error) {
	s := &search{
		scheduler: scheduler{Track: track, byName: map[string]*Entrant{}, noise: map[Metric]float64{}}, Course: course,
		effects: map[string]Effect{}, proven: map[string]bool{}, tried: map[string]bool{}, harmed: map[harm]bool{},
	}
	s.Rivals = append([]Recipe{nil}, s.Rivals...)
	for _, r := range s.Rivals {
		s.entrant(r)
	}
	best, err := s.explore()
	if err == nil {
		best, err = s.confirm(best)
	}
	if err != nil {
		return nil, err
	}
	return &Outcome{
		Pick: best, Unsettled: s.unsettled(best), Entrants: filter(s.entrants, (*Entrant).Ran), Effects: s.effects, search: s,
	}, nil
}

// explore runs the heats in the time that confirming will not need.
func (s *search) explore() (best Recipe, err error) {
	const confirmingTrials = 45
	mostForConfirming := 0.6
	if s.Confirmed {
		mostForConfirming = 0.3
	}
	best, start := s.Start, s.Now()
	for i, heat := range s.Heats {
		reserved := min(confirmingTrials*s.trialTime(nil), time.Duration(mostForConfirming*float64(s.Deadline.Sub(start))))
		fewest := 0
		if i == 0 {
			// However slow trials are, the likeliest two knobs get their rounds if the rivals can still run once.
			const firstTrials = 3*fewestHeatRounds + 1
			fewest = 2
			reserved = min(reserved, max(s.Deadline.Sub(start)-firstTrials*s.trialTime(nil), time.Duration(len(s.Rivals)+1)*s.trialTime(nil)))
		}
		latest := s.Deadline.Add(-reserved)
		until := s.Now().Add(latest.Sub(s.Now()) / time.Duration(len(s.Heats)-i))
		if best, err = s.heat(best, heat, fewest, until, latest); err != nil {
			return nil, err
		}
	}
	return best, nil
}

func (s *search) unsettled(pick Recipe) []string {
	var names []string
	for _, k := range pick {
		if e := s.effects[k.Name]; e.Verdict != Gain || e.Against != "" {
			names = append(names, k.Name)
		}
	}
	for i, heat := range s.Heats {
		for j, k := range heat {
			e, tried := s.effects[k.Name]
			held, filled := pick.Find(k.Slot)
			missed := e.looksUseful() && e.Open() && e.Harm == nil && (!filled || held.Safe) && !k.OnlyShown
			if held.Name != k.Name && (missed || (i+j == 0 && !tried)) {
				names = append(names, k.Name)
			}
		}
	}
	for _, r := range s.Rivals[1:] {
		if r.MayBePicked() && s.compare(r, pick).Open() && !slices.Contains(names, r.Name()) {
			names = append(names, r.Name())
		}
	}
	return names
}
