package race

import (
	"slices"
	"time"
)

// A Plan is what a race is to try.
type Plan struct {
	// Start is the best guess before any trial.
	Start Config
	// Stages are run in turn. Each adds its knobs, one at a time, to the best config so far. Within a stage the likeliest
	// knobs come first, since the last are not tried if time is short.
	Stages [][]Knob
	// Baselines are measured beside the pick however short time is, and replace it if they beat it. The defaults are
	// always among them.
	Baselines []Config
	// Current is what the user runs now. The pick is never clearly worse than it on any rate or delay.
	Current Config
	// Extras are never picked. Each is measured on top of the pick, and judged on the last of the rates.
	Extras []Knob
	// CallerConfirms is set where the caller confirms the pick itself, so that the stages get most of the time.
	CallerConfirms bool
}

// An Effect is what the race learnt of one knob.
type Effect struct {
	// Comparison compares a config that has the knob with the same config without it, or with Against in its place.
	Comparison
	Against string
	Beside  Config // the other knobs in that comparison
	Failed  bool
	// Regression is the metric that the knob made clearly worse than with the current config, or nil.
	Regression *Metric
}

// An Outcome is a finished race.
type Outcome struct {
	Pick       Config
	Candidates []*Candidate
	Effects    map[string]Effect // by the name of the knob; one that was not tried is absent
	// Unsettled names what the trials were too few or too noisy to decide: knobs of the pick that were not confirmed,
	// knobs and baselines that were well ahead but are not in the pick, and the very first knob if it was never tried.
	Unsettled []string

	search *search
}

// Compare compares two configs, on all rates.
func (o *Outcome) Compare(a, b Config) Comparison { return o.search.compare(a, b) }

// Candidate gives a config's candidate.
func (o *Outcome) Candidate(r Config) *Candidate { return o.search.candidate(r) }

// Reported gives the indexes of the candidate's samples to report. The pick, the pick without its optional knobs and the
// baselines report only the rounds in which all of them ran, so that any ratio of their figures is fair.
func (o *Outcome) Reported(e *Candidate) []int {
	group := o.search.reported(o.Pick)
	rounds, numbers := sharedRounds(group), []int{}
	for i, round := range e.rounds {
		if !slices.Contains(group, e) || slices.Contains(rounds, round) {
			numbers = append(numbers, i)
		}
	}
	return numbers
}

type search struct {
	*scheduler
	Plan
	effects map[string]Effect
	proven  map[string]bool // the knobs that were shown to help in the pick
	// runnersUp are the knobs that may be useful and lost their slot to a better one, the best first.
	runnersUp []Knob
	regressed map[regression]bool
	// tried are the baselines that have been the pick.
	tried map[string]bool
	// fellBack is set once the pick has been replaced by the current config plus the pick's safe knobs.
	fellBack bool
	// keepsCurrent is set once dropping a knob from the current config has caused a regression. That config is then the
	// pick, unchanged.
	keepsCurrent bool
}

// Run tries the plan's stages, and then confirms each knob of the best config. It ends by the runner's deadline, except
// that each config which becomes the pick runs at least one round with the baselines.
func Run(plan Plan, runner Runner) (*Outcome, error) {
	s := &search{
		scheduler: newScheduler(runner), Plan: plan,
		effects: map[string]Effect{}, proven: map[string]bool{}, tried: map[string]bool{}, regressed: map[regression]bool{},
	}
	s.Baselines = append([]Config{nil}, s.Baselines...)
	for _, r := range s.Baselines {
		s.candidate(r)
	}
	best, err := s.explore()
	if err == nil {
		best, err = s.confirm(best)
	}
	if err != nil {
		return nil, err
	}
	return &Outcome{
		Pick: best, Unsettled: s.unsettled(best), Candidates: filter(s.candidates, (*Candidate).Ran), Effects: s.effects, search: s,
	}, nil
}

// explore runs the stages in the time that confirming will not need.
func (s *search) explore() (best Config, err error) {
	const confirmingTrials = 45
	mostForConfirming := 0.6
	if s.CallerConfirms {
		mostForConfirming = 0.3
	}
	best, start := s.Start, s.Now()
	for i, stage := range s.Stages {
		reserved := min(confirmingTrials*s.trialTime(nil), time.Duration(mostForConfirming*float64(s.Deadline.Sub(start))))
		fewest := 0
		if i == 0 {
			// However slow trials are, the two likeliest knobs get their rounds, as long as the baselines can still run
			// once.
			const firstTrials = 3*minStageRounds + 1
			fewest = 2
			reserved = min(reserved, max(s.Deadline.Sub(start)-firstTrials*s.trialTime(nil), time.Duration(len(s.Baselines)+1)*s.trialTime(nil)))
		}
		latest := s.Deadline.Add(-reserved)
		until := s.Now().Add(latest.Sub(s.Now()) / time.Duration(len(s.Stages)-i))
		if best, err = s.runStage(best, stage, fewest, until, latest); err != nil {
			return nil, err
		}
	}
	return best, nil
}

func (s *search) unsettled(pick Config) []string {
	var names []string
	for _, k := range pick {
		if e := s.effects[k.Name]; e.Verdict != Gain || e.Against != "" {
			names = append(names, k.Name)
		}
	}
	for i, stage := range s.Stages {
		for j, k := range stage {
			e, tried := s.effects[k.Name]
			held, filled := pick.Find(k.Slot)
			missed := e.looksUseful() && e.Promising() && e.Regression == nil && (!filled || held.Safe) && !k.MeasureOnly
			if held.Name != k.Name && (missed || (i+j == 0 && !tried)) {
				names = append(names, k.Name)
			}
		}
	}
	for _, r := range s.Baselines[1:] {
		if r.MayBePicked() && s.compare(r, pick).Promising() && !slices.Contains(names, r.Name()) {
			names = append(names, r.Name())
		}
	}
	return names
}
