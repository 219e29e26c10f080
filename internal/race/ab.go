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
func RunAB(challenger, holder Config, track Runner) (ABResult, error) {
	s := newScheduler(track)
	field := s.field(challenger, holder)
	var d ABResult
	for round := range mostRounds {
		undecided := slices.ContainsFunc(d.Rates, func(c Comparison) bool { return c.Verdict == Undecided })
		if round >= fewestShownRounds && (!undecided || (round >= fewestRounds && !s.fits(field, s.Deadline))) {
			break
		}
		if err := s.round(field, time.Time{}); err != nil {
			return d, err
		} else if field[1].Failure != "" {
			return d, Failure(field[1].Failure)
		} else if field[0].Failure != "" {
			return ABResult{Failure: field[0].Failure}, nil
		}
		d.Rates = nil
		for i := range field[0].samples[0].Rates {
			d.Rates = append(d.Rates, s.compareOn(Metric{OneRate, i}, challenger, holder))
		}
	}
	return d, nil
}
