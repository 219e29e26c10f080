package plan

import (
	"cmp"
	"slices"
)

// Two request rates, or two TTFTs, are near-equal if they differ by no more than these shares.
// The queueing formulas are no more exact than that.
const nearEqualRate, nearEqualTTFT = 0.02, 0.05

// An Advantage is the way in which one use of the GPUs is better than another.
type Advantage int

// The advantages. Which ones can apply depends on whether the two meet the TTFT cap.
const (
	NoAdvantage Advantage = iota
	OnlyItFits
	OnlyItMeetsCap
	HigherRate // where both miss the cap, at a near-equal TTFT
	LowerTTFT  // where both meet the cap, at a near-equal rate
)

// advantageOver is the one definition of a better outcome. Of two that meet the cap, the higher rate wins, and the
// lower TTFT if the rates are near-equal. Of two that miss it, TTFT comes first and the rate second.
func (o Outcome) advantageOver(other Outcome) Advantage {
	switch {
	case !o.Fits || other.MeetsTTFT && !o.MeetsTTFT:
		return NoAdvantage
	case !other.Fits:
		return OnlyItFits
	case o.MeetsTTFT && !other.MeetsTTFT:
		return OnlyItMeetsCap
	}
	for _, c := range o.criteria() {
		switch {
		case c.clearlyAhead(o, other):
			return c.advantage
		case c.clearlyAhead(other, o):
			return NoAdvantage
		}
	}
	return NoAdvantage
}

// A criterion scores an outcome, the higher the better.
type criterion struct {
	advantage Advantage
	tolerance float64
	score     func(Outcome) float64
}

func (c criterion) clearlyAhead(a, b Outcome) bool { return c.score(b) < (1-c.tolerance)*c.score(a) }

var (
	byRate = criterion{HigherRate, nearEqualRate, func(o Outcome) float64 { return o.RequestsPerSecond }}
	byTTFT = criterion{LowerTTFT, nearEqualTTFT, func(o Outcome) float64 { return 1 / float64(o.TTFT+1) }}
)

// criteria are what counts first and second among outcomes that, like o, meet the cap or miss it.
func (o Outcome) criteria() [2]criterion {
	if o.MeetsTTFT {
		return [2]criterion{byRate, byTTFT}
	}
	return [2]criterion{byTTFT, byRate}
}

// tier is 0 for an outcome that meets the cap, 1 for one that only fits, and 2 for the rest.
func (o Outcome) tier() int {
	switch {
	case o.MeetsTTFT:
		return 0
	case o.Fits:
		return 1
	}
	return 2
}

// sortBy orders splits by their tier and then by first, the best first.
func sortBy(first criterion, splits []Split) {
	slices.SortStableFunc(splits, func(a, b Split) int {
		return cmp.Or(cmp.Compare(a.tier(), b.tier()), cmp.Compare(first.score(b.Outcome), first.score(a.Outcome)))
	})
}

// winner takes splits that are sorted by first. Of those that are near-equal to the top one, it finds the best by second.
func winner(sorted []Split, first, second criterion) (index int) {
	top := sorted[0].Outcome
	for i, s := range sorted {
		if s.tier() != top.tier() || first.clearlyAhead(top, s.Outcome) {
			break
		}
		if second.score(s.Outcome) > second.score(sorted[index].Outcome) {
			index = i
		}
	}
	return index
}

// rank puts the splits that meet the cap first, and then orders by rate, with the lower TTFT first among near-equal
// rates. Being near-equal is not transitive, so a sort cannot do that: each place goes to the winner of the rest.
func rank(splits []Split) {
	sortBy(byRate, splits)
	for rest := splits; len(rest) > 0 && rest[0].Fits; rest = rest[1:] {
		i := winner(rest, byRate, byTTFT)
		next := rest[i]
		copy(rest[1:], rest[:i])
		rest[0] = next
	}
}

// bestOf is the split to deploy. Where any meets the cap, that is the one that rank puts first.
func bestOf(splits []Split) Split {
	criteria := slices.MinFunc(splits, func(a, b Split) int { return cmp.Compare(a.tier(), b.tier()) }).criteria()
	sorted := slices.Clone(splits)
	sortBy(criteria[0], sorted)
	return sorted[winner(sorted, criteria[0], criteria[1])]
}

// A Choice is why the best split is preferred to its strongest rival.
type Choice struct {
	// Rival is the other split with the highest request rate. It does not fit if no other does.
	Rival Split
	// Advantage is NoAdvantage where the two are near-equal in both figures.
	Advantage Advantage
}

func choiceOf(best Split, splits []Split) Choice {
	var rival Split
	for _, s := range splits {
		if s.Prefill != best.Prefill && s.RequestsPerSecond > rival.RequestsPerSecond {
			rival = s
		}
	}
	return Choice{rival, best.advantageOver(rival.Outcome)}
}
