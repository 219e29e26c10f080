package tune

import (
	"fmt"
	"math"
	"slices"

	"github.com/kvtune/kvtune/internal/result"
)

// families says what each family of settings did, also where that was nothing.
func (t *tuning) families(pick recipe) []result.Family {
	var families []result.Family
	for _, name := range []string{familySegments, familyDirect, familyConcurrency, familyBuffers, familyDevices, familyBase} {
		family := result.Family{Name: name}
		var clauses []string
		if name == familySegments {
			clauses = []string{"no effect"}
			if k, kept := pick.find(familySegments); kept {
				family.Helped, clauses = true, []string{k.label + " gave " + t.effect(pick, k, false)}
			} else if e := t.unconfirmed(pick); e != nil {
				clauses = []string{fmt.Sprintf("%s was ahead (%s), but that was not confirmed", e.label(), times(leadsOf(e, t.finalist(pick)).ratio()))}
			}
		}
		knobs := slices.DeleteFunc(slices.Clone(t.knobs), func(k knob) bool { return k.family != name })
		if name == familyBase {
			knobs = t.base.without(familySegments)
		}
		for _, k := range knobs {
			kept, _ := pick.find(k.slot)
			if kept.label == k.label {
				family.Helped, clauses = true, append(clauses, k.label+" gave "+t.effect(pick, k, false))
			} else {
				clauses = append(clauses, k.label+": "+t.screenOutcome(k, kept.label))
			}
		}
		if clauses = append(clauses, t.proposed.skipped[name]...); len(clauses) > 0 {
			family.Outcome = sentence(clauses)
			families = append(families, family)
		}
	}
	return families
}

// screenOutcome says what came of a knob that is not in the pick. keptInstead is the one that took its slot, or "".
func (t *tuning) screenOutcome(k knob, keptInstead string) string {
	e := t.screened[k.label]
	switch {
	case e.failure != "":
		return "failed"
	case !e.usable() || !t.reference.usable():
		return "not tried within the budget"
	}
	return describeLead(leadsOf(e, t.reference), t.noise(), k, keptInstead)
}

func describeLead(l leads, noise float64, k knob, keptInstead string) string {
	const sure = 3
	ahead, margin, ratio := l.typical(), max(worthwhile, sure*l.doubt(noise)), times(l.ratio())
	if len(l) == 1 {
		margin = obvious
	}
	switch {
	case ahead < -margin:
		return "slower (" + ratio + ")"
	case ahead > margin && k.onlyShown:
		return "faster (" + ratio + ")"
	case ahead > margin && keptInstead != "":
		return "faster (" + ratio + "), but " + keptInstead + " was taken"
	case ahead > margin:
		return "ahead at first (" + ratio + "), but that did not hold"
	case math.Abs(ahead) > notable:
		return "runs too few or too noisy to tell (" + ratio + ")"
	}
	return fmt.Sprintf("no effect beyond noise (%s)", ratio)
}
