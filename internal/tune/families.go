package tune

import (
	"slices"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
)

// families says what each family of settings did, also where that was nothing.
func (t *tuning) families() []result.Family {
	var families []result.Family
	for _, name := range []string{familySegments, familyDirect, familyConcurrency, familyBuffers, familyDevices, familyBlocks, familyBase} {
		family := result.Family{Name: name, Helped: name == familyBlocks && t.out.BlockSize != nil, Skipped: t.proposed.skipped[name]}
		for _, k := range t.knobsOf(name) {
			family.Helped = family.Helped || slices.Contains(t.outcome.Pick, k.Knob)
			family.Effects = append(family.Effects, t.effectOf(k.Knob))
		}
		if len(family.Effects)+len(family.Skipped) > 0 {
			families = append(families, family)
		}
	}
	return families
}

// knobsOf gives the knobs of a family that the report lists. Every segment size already has a row among the candidates,
// so it lists only the size that was picked or, if none was, those that were compared with UCX's default.
func (t *tuning) knobsOf(family string) []knob {
	picked, hasSegments := t.outcome.Pick.Find(familySegments)
	return slices.DeleteFunc(slices.Clone(t.knobs), func(k knob) bool {
		effect, tried := t.outcome.Effects[k.Name]
		switch {
		case k.Slot == familySegments && hasSegments:
			return family != familySegments || k.Name != picked.Name
		case k.Slot == familySegments:
			return family != familySegments || !tried || effect.Against != ""
		case family == familyBase:
			return !slices.Contains(t.base, k.Knob)
		}
		return k.family != family
	})
}

// effectOf is what the race learnt of a knob.
func (t *tuning) effectOf(k race.Knob) result.Effect {
	e, tried := t.outcome.Effects[k.Name]
	effect := result.Effect{Setting: k.Name, Verdict: result.NotTried, Rounds: e.Rounds}
	if e.Rounds > 0 {
		effect.Ratio, effect.Against, effect.OnlyAged = e.Ratio(), e.Against, k.Slot == familyBlocks && t.shapes() > 1
		effect.UpperBound = k.Optional && t.imitatesThreads() && e.Ratio() > 1
		effect.BesideNIXL = len(e.Beside.Required()) < len(e.Beside)
	}
	if slices.Contains(t.outcome.Pick, k) {
		effect.Verdict = verdictOfPicked(k, e)
	} else if tried {
		instead, _ := t.outcome.Pick.Find(k.Slot)
		effect.Verdict, effect.Instead, effect.Harm = verdictOfLeftOut(e), instead.Name, t.harmOf(e.Regression)
	}
	return effect
}

func verdictOfPicked(k race.Knob, e race.Effect) result.EffectVerdict {
	unmeasured := e.Rounds == 0 && e.Verdict != race.Gain
	switch {
	case unmeasured && !k.Safe:
		return result.Kept
	case k.Safe && (unmeasured || e.Against != ""):
		return result.KnownSafe
	case e.Rounds == 0:
		return result.Required
	case e.Verdict != race.Gain:
		return result.Unconfirmed
	}
	return result.Confirmed
}

func verdictOfLeftOut(e race.Effect) result.EffectVerdict {
	const notablyFaster, notablySlower = 1.15, 0.87
	switch {
	case e.Failed:
		return result.Failed
	case e.Verdict == race.Loss:
		return result.Slowed
	case e.Verdict == race.Gain:
		return result.Faster
	case e.Likely():
		return result.ProbablyFaster
	case e.Verdict == race.NoGain:
		return result.NoGain
	case e.Rounds < 2 || e.Ratio() > notablyFaster || e.Ratio() < notablySlower:
		return result.TooNoisy
	}
	return result.NoGainShown
}

// harmOf names a figure that got worse, by its place among those that trialOf gives.
func (t *tuning) harmOf(m *race.Metric) result.Harm {
	switch {
	case m == nil:
		return ""
	case m.Kind == race.OneDelay && m.Index == 0:
		return result.DelaysSmall
	case m.Kind == race.OneDelay:
		return result.HoldsEngine
	case t.shapes() == 1:
		return result.SlowsAll
	case m.Index == 0:
		return result.SlowsFresh
	}
	return result.SlowsAged
}
