package race

import (
	"slices"
	"time"
)

// A ABResult is how one recipe did against another, on each rate apart.
type ABResult struct {
	Rates   []Comparison
	Failure string // of the challenger's trial that ended it
}

// Won reports whether the challenger gained on every rate, and by that ratio at least.
func (d ABResult) Won(ratio float64) bool {
	return d.Failure == "" && len(d.Rates) > 0 &&
		!slices.ContainsFunc(d.Rates, func(c Comparison) bool { return c.Verdict != Gain || c.Ratio() < ratio })
}

// RunAB runs two recipes in turns, whatever the time for the fewest rounds that can give a verdict. It goes on to the track's
// deadline while a rate is undecided. The first failure of either ends it, and one of the holder's is an error.
func RunAB(challenger, incumbent Config, runner Runner) (ABResult, error) {
	s := newScheduler(runner)
	group := s.group(challenger, incumbent)
	var d ABResult
	for round := range maxRounds {
		undecided := slices.ContainsFunc(d.Rates, func(c Comparison) bool { return c.Verdict == Undecided })
		if round >= minReportedRounds && (!undecided || (round >= minVerdictRounds && !s.fits(group, s.Deadline))) {
			break
		}
		if err := s.round(group, time.Time{}); err != nil {
			return d, err
		} else if group[1].Failure != "" {
			return d, Failure(group[1].Failure)
		} else if group[0].Failure != "" {
			return ABResult{Failure: group[0].Failure}, nil
		}
		d.Rates = nil
		for i := range group[0].samples[0].Rates {
			d.Rates = append(d.Rates, s.compareOn(Metric{OneRate, i}, challenger, incumbent))
		}
	}
	return d, nil
}
