// Package race finds the smallest set of settings that is measurably faster, by noisy trials within a deadline. It is a
// racing algorithm: candidates run side by side, and those that are clearly behind get no more trials. It knows nothing of
// what the settings are.
//
// A host's speed drifts over seconds, so configs run in shuffled rounds, and two are compared only in the rounds in which
// both ran. [Compare] is the one place that says whether a config is better than another. The config that the search
// settles on is called the pick.
package race

import (
	"cmp"
	"slices"
	"strings"
)

// A Knob is one change from the defaults, which is kept or dropped as a whole.
type Knob struct {
	Name string
	// Knobs of one slot are alternatives, and a config holds at most one of them.
	Slot string
	// Cost orders alternatives: the cheaper is taken where it is shown to be as fast.
	Cost int
	// Excludes is a slot whose knobs would switch this one off.
	Excludes string
	// A Safe knob is known to help on most systems and to harm none. It is kept unless it is shown to be useless, whereas
	// any other knob is dropped unless it is shown to help.
	Safe bool
	// An Optional knob is one that the user may be unable to apply, so the pick must also cause no regression without it.
	Optional bool
	// MeasureOnly is set on a knob that is measured but may never be picked.
	MeasureOnly bool
}

// A Config is the knobs of one candidate. An empty one is the defaults.
type Config []Knob

// Name joins the knobs' names. Equal configs have equal names.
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

// Required is the config without its optional knobs.
func (r Config) Required() Config { return filter(r, func(k Knob) bool { return !k.Optional }) }

// Find gives the knob in a slot.
func (r Config) Find(slot string) (Knob, bool) {
	if i := slices.IndexFunc(r, func(k Knob) bool { return k.Slot == slot }); i >= 0 {
		return r[i], true
	}
	return Knob{}, false
}

// MayBePicked reports whether none of the knobs is MeasureOnly.
func (r Config) MayBePicked() bool {
	return !slices.ContainsFunc(r, func(k Knob) bool { return k.MeasureOnly })
}

func filter[List ~[]Item, Item any](list List, wanted func(Item) bool) List {
	return slices.DeleteFunc(slices.Clone(list), func(item Item) bool { return !wanted(item) })
}
