package race

import (
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// A Failure is the error of a trial that crashed or hung. That config is not run again. Any other error ends the race.
type Failure string

func (f Failure) Error() string { return string(f) }

// A Runner runs trials, and has the clock and the deadline that they run against.
type Runner struct {
	Trial func(Config) (Sample, error)
	// TrialTime is a guess of how long one takes, for use until some have run.
	TrialTime time.Duration
	Deadline  time.Time
	Now       func() time.Time
	Random    *rand.Rand
	Progress  func(string)
}

// A scheduler runs rounds of trials, and keeps every sample.
type scheduler struct {
	Runner
	candidates []*Candidate // in the order that they were first named
	byName     map[string]*Candidate
	rounds     int
	took       []time.Duration    // the times of the trials that gave a sample; one that hung says nothing of the others
	noise      map[Metric]float64 // as of the last round
}

func newScheduler(runner Runner) *scheduler {
	return &scheduler{Runner: runner, byName: map[string]*Candidate{}, noise: map[Metric]float64{}}
}

func (s *scheduler) candidate(r Config) *Candidate {
	name := r.Name()
	if s.byName[name] == nil {
		s.byName[name] = &Candidate{Config: r}
		s.candidates = append(s.candidates, s.byName[name])
	}
	return s.byName[name]
}

func (s *scheduler) noiseOn(m Metric) float64 {
	if s.noise[m] == 0 {
		s.noise[m] = pooledNoise(s.candidates, m)
	}
	return s.noise[m]
}

func (s *scheduler) compareOn(m Metric, a, b Config) Comparison {
	return Compare(s.candidate(a), s.candidate(b), m, s.noiseOn(m))
}

// compare compares on the geometric mean of all rates. That halves a gain which only one of two rates has, so a
// significant gain on one rate is enough, as long as the mean is promising too.
func (s *scheduler) compare(a, b Config) Comparison {
	c := s.compareOn(Metric{}, a, b)
	if !c.Promising() {
		return c
	}
	rates := len(s.candidate(a).samples[0].Rates)
	for i := 0; rates > 1 && i < rates; i++ {
		one := s.compareOn(Metric{OneRate, i}, a, b)
		if c.likely = c.likely || one.likely; one.Verdict == Gain {
			c.Verdict = Gain
		}
	}
	return c
}

// group gives the candidates of some configs, without duplicates and without those that have failed.
func (s *scheduler) group(configs ...Config) []*Candidate {
	var group []*Candidate
	for _, r := range configs {
		if e := s.candidate(r); e.Failure == "" && !slices.Contains(group, e) {
			group = append(group, e)
		}
	}
	return group
}

// trialTime is the usual time of a trial. It errs on the long side, for the deadline's sake.
func (s *scheduler) trialTime(own []time.Duration) time.Duration {
	const upperQuartile = 0.75
	for _, took := range [][]time.Duration{own, s.took} {
		if len(took) > 0 {
			return unit.Quantile(took, upperQuartile)
		}
	}
	return s.TrialTime
}

// fits reports whether a round of the group should be over by a time.
func (s *scheduler) fits(group []*Candidate, until time.Time) bool {
	end := s.Now()
	for _, e := range group {
		end = end.Add(s.trialTime(e.took))
	}
	return !end.After(until)
}

// round gives each candidate one more sample, in a new order, so that drift favours none. If trials take much longer than
// before, it stops early at the time until, unless that is zero.
func (s *scheduler) round(group []*Candidate, until time.Time) error {
	s.rounds++
	return s.runIn(s.rounds, group, until)
}

// runIn is round with a given round number, which must be above any that the group has run in.
func (s *scheduler) runIn(round int, group []*Candidate, until time.Time) error {
	clear(s.noise)
	for _, i := range s.Random.Perm(len(group)) {
		e, start := group[i], s.Now()
		if !until.IsZero() && !s.fits(group[i:i+1], until) {
			break
		}
		sample, err := s.Trial(e.Config)
		if failure, failed := errors.AsType[Failure](err); failed {
			e.Failure = string(failure)
			continue
		} else if err != nil {
			return err
		}
		took := s.Now().Sub(start)
		e.samples, e.rounds = append(e.samples, sample), append(e.rounds, round)
		e.took, s.took = append(e.took, took), append(s.took, took)
	}
	return nil
}
