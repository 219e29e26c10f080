package plan

import (
	"math"

	"github.com/kvtune/kvtune/internal/unit"
)

// An Input is a figure that a plan rests on, and that the user can measure.
type Input int

// The inputs.
const (
	PrefillRate Input = iota + 1
	DecodeRate
	LinkRate
	DecodeCacheSize
)

// InputError is the factor by which an input that was not measured is taken to be off, in either direction.
const InputError = 1.5

// A Sensitivity is what becomes of the best split if one input is off by InputError.
type Sensitivity struct {
	Input  Input
	Higher bool  // the input is higher than was assumed, not lower
	Kept   Split // the plan's best split, solved with the changed input
	Rival  Split // the best split with the changed input
	// Advantage is that of Rival over Kept.
	Advantage Advantage
	// CrossesCap says that Kept meets the cap and the plan's best split does not, or the reverse.
	CrossesCap bool
}

// Decisive reports whether the error would change the best split, or whether it meets the cap.
func (s Sensitivity) Decisive() bool { return s.Advantage != NoAdvantage || s.CrossesCap }

// regret is what keeping the split would cost, from 0 to 1: the share of the rate or of the TTFT that it loses to
// its rival. A missed cap that the rival meets loses everything.
func (s Sensitivity) regret() float64 {
	for rank, c := range s.Kept.criteria() {
		if c.advantage == s.Advantage {
			// A loss by the second criterion counts for less than any by the first.
			return (1 - c.score(s.Kept.Outcome)/c.score(s.Rival.Outcome)) * math.Pow(nearEqualRate, float64(rank))
		}
	}
	switch {
	case s.Advantage != NoAdvantage:
		return 1
	case s.CrossesCap:
		return nearEqualRate
	}
	return 0
}

// unmeasured lists the inputs that are only assumed.
func (f *cluster) unmeasured() []Input {
	var inputs []Input
	for input, measured := range [...]bool{
		PrefillRate:     f.Measured.PrefillTokensPerSecond > 0,
		DecodeRate:      f.Measured.DecodeTokensPerSecond > 0,
		LinkRate:        f.Network.measured.Bytes > 0 && !f.Network.Loopback,
		DecodeCacheSize: f.Measured.DecodeKVTokens > 0,
	} {
		if input > 0 && !measured {
			inputs = append(inputs, Input(input))
		}
	}
	return inputs
}

// scaled is the cluster with one input multiplied by factor.
func (f *cluster) scaled(input Input, factor float64) *cluster {
	return f.with(func(r *Request) {
		switch input {
		case PrefillRate:
			r.Measured.PrefillTokensPerSecond = factor * f.newTokens() / float64(f.prefillTime)
		case DecodeRate:
			r.Measured.DecodeBatch = 1
			r.Measured.DecodeTokensPerSecond = factor * float64(f.Workload.OutputTokens) / float64(f.answers[0])
		case LinkRate:
			r.Network = GivenNetwork(unit.Rate(factor) * f.rate)
		case DecodeCacheSize:
			r.Measured.DecodeKVTokens = int(factor * float64(f.decode.kvTokens()))
		}
	})
}

// mostSensitive moves each unmeasured input both ways, and gives the move with the most regret. If best stays the
// best throughout, it gives the move that shifts its figures most. It is nil once everything is measured.
func (f *cluster) mostSensitive(best Split) *Sensitivity {
	var most *Sensitivity
	mostRegret, mostShift := 0.0, -1.0
	for _, input := range f.unmeasured() {
		for _, factor := range []float64{1 / InputError, InputError} {
			changed := f.scaled(input, factor)
			s := Sensitivity{Input: input, Higher: factor > 1, Kept: changed.split(best.Prefill), Rival: changed.sampledBest()}
			s.Advantage, s.CrossesCap = s.Rival.advantageOver(s.Kept.Outcome), s.Kept.MeetsTTFT != best.MeetsTTFT
			shift := max(
				math.Abs(math.Log(s.Kept.RequestsPerSecond/best.RequestsPerSecond)),
				math.Abs(math.Log(float64(s.Kept.TTFT+1)/float64(best.TTFT+1))),
			)
			if regret := s.regret(); regret > mostRegret || regret == mostRegret && shift > mostShift {
				most, mostRegret, mostShift = &s, regret, shift
			}
		}
	}
	return most
}
