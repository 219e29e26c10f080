package tune

import (
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
)

// families says what each family of settings did, also where that was nothing.
func (t *tuning) families() []result.Family {
	var families []result.Family
	for _, name := range []string{familySegments, familyDirect, familyConcurrency, familyBuffers, familyDevices, familyBlocks, familyBase} {
		family := result.Family{Name: name, Helped: name == familyBlocks && t.out.BlockSize != nil}
		var clauses []string
		for _, k := range t.knobsOf(name) {
			effect, tried := t.outcome.Effects[k.Name]
			switch {
			case slices.Contains(t.outcome.Pick, k.Knob):
				family.Helped, clauses = true, append(clauses, k.Name+": "+t.reason(k.Knob))
			case tried:
				clauses = append(clauses, k.Name+": "+t.whyLeftOut(k.Knob, effect))
			default:
				clauses = append(clauses, k.Name+": not tried within the budget")
			}
		}
		if clauses = append(clauses, t.proposed.skipped[name]...); len(clauses) > 0 {
			family.Outcome = sentence(clauses)
			families = append(families, family)
		}
	}
	return families
}

// knobsOf gives those of a family that the report speaks of. Of the segment sizes, which have their own rows,
// that is the one picked or else those that were held against UCX's own.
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

// reason says why a knob is in the pick.
func (t *tuning) reason(k race.Knob) string {
	e := t.outcome.Effects[k.Name]
	measured := times(e.Ratio()) + " the rate without"
	if e.Against != "" {
		measured = times(e.Ratio()) + " the rate with " + e.Against
	}
	if t.shapes() > 1 {
		measured += ", fresh and aged averaged"
	}
	switch {
	case !k.Safe && e.Rounds == 0 && e.Verdict != race.Gain:
		return "kept from your env, which nothing else matched"
	case k.Safe && (e.Against != "" || (e.Rounds == 0 && e.Verdict != race.Gain)):
		return "known to be safe and usually faster, though this run had no time to confirm it"
	case e.Rounds == 0:
		return "trials without it failed"
	case e.Verdict != race.Gain:
		measured += ", which the runs were too few or too noisy to confirm"
	}
	if k.Optional && t.threadsAreBound() {
		return "at most " + measured
	}
	if len(e.Beside.Required()) < len(e.Beside) {
		return measured + ", given the NIXL setting"
	}
	return measured
}

func (t *tuning) whyLeftOut(k race.Knob, e race.Effect) string {
	ratio := times(e.Ratio())
	if k.Slot == familyBlocks && t.shapes() > 1 {
		ratio += " on an aged server"
	}
	if k.Optional && t.threadsAreBound() && e.Ratio() > 1 {
		ratio = "at most " + ratio
	}
	if e.Against != "" {
		ratio += " of " + e.Against
	}
	instead, _ := t.outcome.Pick.Find(k.Slot)
	return describeEffect(e, ratio, instead.Name, t.describeHarm(e.Regression))
}

// describeEffect says what came of a knob that is not in the pick. instead is the one that took its slot, or "".
func describeEffect(e race.Effect, ratio, instead, harm string) string {
	const notablyFaster, notablySlower = 1.15, 0.87
	switch {
	case e.Failed:
		return "failed"
	case harm != "":
		return fmt.Sprintf("left out (%s), since it %s", ratio, harm)
	case e.Verdict == race.Loss:
		return "slower (" + ratio + ")"
	case e.Verdict == race.Gain && instead != "":
		return "faster (" + ratio + "), but " + instead + " was taken"
	case e.Verdict == race.Gain:
		return "faster (" + ratio + ")"
	case e.Likely():
		return "probably faster (" + ratio + ")"
	case e.Verdict == race.NoGain:
		return "no gain (" + ratio + ")"
	case e.Rounds < 2 || e.Ratio() > notablyFaster || e.Ratio() < notablySlower:
		return "runs too few or too noisy to tell (" + ratio + ")"
	}
	return "no gain shown (" + ratio + ")"
}

// describeHarm follows the order of a sample's figures in trialOf.
func (t *tuning) describeHarm(m *race.Metric) string {
	switch {
	case m == nil:
		return ""
	case m.Kind == race.OneDelay && m.Index == 0:
		return "delays a small transfer"
	case m.Kind == race.OneDelay:
		return "holds vLLM's engine thread longer than today's settings do"
	case t.shapes() == 1:
		return "is slower than today's settings"
	}
	return "is slower than today's settings on " + []string{"a fresh", "an aged"}[m.Index] + " server"
}

func times(ratio float64) string { return fmt.Sprintf("%.2fx", ratio) }
