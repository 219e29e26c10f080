package tune

import (
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// The families of settings.
const (
	familySegments    = "segment size"
	familyDirect      = "direct copy"
	familyConcurrency = "send concurrency"
	familyBuffers     = "socket buffers"
	familyDevices     = "network device"
	familyBase        = "your env"
)

// A knob is one change from UCX's defaults, which is kept or dropped as a whole.
type knob struct {
	family string
	label  string
	// Knobs of one slot are alternatives, and a recipe holds one at most.
	slot    string
	env     ucxenv.Pair
	threads *profiles.Threads
	segment unit.Bytes
	// defaultSegments is set on a knob that large segments would switch off.
	defaultSegments bool
	// onlyShown is set on a knob that is measured but may never be emitted.
	onlyShown bool
}

func segmentKnob(size unit.Bytes) knob {
	env := ucxenv.SegmentsOf(size)
	return knob{
		family: familySegments, slot: familySegments, segment: size,
		label: env[ucxenv.TXSegSize] + "/" + env[ucxenv.RXSegSize], env: ucxenv.Both(env),
	}
}

func variableKnob(family, name, value string) knob {
	return knob{
		family: family, slot: name, env: ucxenv.Both(ucxenv.Set{name: value}),
		label: strings.TrimPrefix(name, "UCX_") + "=" + value,
	}
}

// A recipe is the knobs of one candidate. An empty one is UCX's defaults.
type recipe []knob

func (r recipe) label() string {
	if len(r) == 0 {
		return "UCX defaults"
	}
	labels := make([]string, len(r))
	for i, k := range r {
		labels[i] = k.label
	}
	return strings.Join(labels, " + ")
}

// with puts k in its slot. The order of slots is fixed, so that equal recipes have equal labels.
func (r recipe) with(k knob) recipe {
	rest := append(r.without(k.slot), k)
	slices.SortFunc(rest, func(a, b knob) int { return strings.Compare(a.sortKey(), b.sortKey()) })
	return rest
}

func (k knob) sortKey() string {
	if k.slot == familySegments {
		return ""
	}
	return k.slot
}

func (r recipe) without(slot string) recipe {
	return slices.DeleteFunc(slices.Clone(r), func(k knob) bool { return k.slot == slot })
}

func (r recipe) find(slot string) (knob, bool) {
	if i := slices.IndexFunc(r, func(k knob) bool { return k.slot == slot }); i >= 0 {
		return r[i], true
	}
	return knob{}, false
}

// sharesSlots reports whether two recipes differ only by alternatives.
func (r recipe) sharesSlots(other recipe) bool {
	return slices.EqualFunc(r.without(familySegments), other.without(familySegments), func(a, b knob) bool { return a.slot == b.slot })
}

func (r recipe) mayBeEmitted() bool {
	return !slices.ContainsFunc(r, func(k knob) bool { return k.onlyShown })
}

func (r recipe) settings(t profiles.Transfer) settings {
	s := settings{env: ucxenv.Both(nil), threads: t.Threads, inflight: t.Inflight}
	for _, k := range r {
		s.env = s.env.With(k.env)
		if k.threads != nil {
			s.threads = *k.threads
		}
	}
	return s
}
