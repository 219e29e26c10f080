// Package race finds the fewest settings that measurably pay, by noisy trials within a deadline.
// It knows nothing of what the settings are.
//
// A host's speed drifts over seconds, so recipes run in shuffled rounds and two are compared only in the rounds
// that both ran in. [Compare] is the one place that says whether a recipe is better than another.
package race

import (
	"cmp"
	"slices"
	"strings"
)

// A Knob is one change from the defaults, which is kept or dropped as a whole.
type Knob struct {
	Name string
	// Knobs of one slot are alternatives, and a recipe holds one at most.
	Slot string
	// Cost orders alternatives: the cheaper is taken where it is shown to be as fast.
	Cost int
	// Excludes is a slot whose knobs would switch this one off.
	Excludes string
	// A Safe knob is known to pay widely and to do no harm. It stays until it is shown to bring nothing,
	// where any other goes unless it is shown to pay.
	Safe bool
	// An Optional knob may not reach the user's system, so the pick must also be harmless without it.
	Optional bool
	// MeasureOnly is set on a knob that is measured but may never be picked.
	MeasureOnly bool
}

// A Config is the knobs of one candidate. An empty one is the defaults.
type Config []Knob

// Name joins the knobs' names. Equal recipes have equal names.
func (r Config) Name() string {
	names := make([]string, len(r))
	for i, k := range r {
		names[i] = k.Name
	}
	return strings.Join(names, " + ")
}

// With puts k in its slot. Safe knobs come first.
func (r Config) With(k Knob) Config {
	rest := append(r.Without(k.Slot).Without(k.Excludes), k)
	rank := map[bool]int{true: -1}
	slices.SortFunc(rest, func(a, b Knob) int { return cmp.Or(rank[a.Safe]-rank[b.Safe], strings.Compare(a.Slot, b.Slot)) })
	return rest
}

// Without empties a slot.
func (r Config) Without(slot string) Config {
	return filter(r, func(k Knob) bool { return k.Slot != slot })
}

// Required is the recipe less its optional knobs.
func (r Config) Required() Config { return filter(r, func(k Knob) bool { return !k.Optional }) }

// Find gives the knob in a slot.
func (r Config) Find(slot string) (Knob, bool) {
	if i := slices.IndexFunc(r, func(k Knob) bool { return k.Slot == slot }); i >= 0 {
		return r[i], true
	}
	return Knob{}, false
}

// MayBePicked reports whether no knob is only shown.
func (r Config) MayBePicked() bool {
	return !slices.ContainsFunc(r, func(k Knob) bool { return k.MeasureOnly })
}

func filter[List ~[]Item, Item any](list List, wanted func(Item) bool) List {
	return slices.DeleteFunc(slices.Clone(list), func(item Item) bool { return !wanted(item) })
}
