package race

import (
	"slices"
	"time"
)

// An ABResult is how one config did against another, on each rate separately.
type ABResult struct {
	Rates   []Comparison
	Failure string // of the challenger's trial that ended it
}

// Won reports whether the challenger is significantly faster on every rate, each by at least the given ratio.
func (d ABResult) Won(ratio float64) bool {
	return d.Failure == "" && len(d.Rates) > 0 &&
		!slices.ContainsFunc(d.Rates, func(c Comparison) bool { return c.Verdict != Gain || c.Ratio() < ratio })
}

// RunAB runs two configs in turns. It always runs the fewest rounds that can give a verdict, and goes on until the
// runner's deadline while any rate is undecided. The first failed trial ends it: the challenger's is a result, and the
// incumbent's is an error.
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
