package tune

import (
	"strings"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/ucxenv"
)

// Replayable splits the UCX variables of a user's env into those that a trial can be given and the names of the rest.
// Other variables are dropped, so that no secret goes any further.
func Replayable(env ucxenv.Set) (kept ucxenv.Set, left []string) {
	kept = ucxenv.Set{}
	for _, name := range env.Names() {
		switch {
		case !strings.HasPrefix(name, "UCX_"):
		// A deployment's devices are another machine's, or include RDMA.
		case trial.Settable(name) && name != ucxenv.NetDevices:
			kept[name] = env[name]
		default:
			left = append(left, name)
		}
	}
	return kept, left
}

// baseKnobs makes a knob of each of the user's variables. Those that work only together are one knob.
func baseKnobs(env ucxenv.Set) []knob {
	var knobs []knob
	take := func(slot string, names ...string) (knob, bool) {
		values, labels := ucxenv.Set{}, []string{}
		for _, name := range names {
			if value, set := env[name]; set {
				values[name], labels = value, append(labels, variableKnob("", name, value).Name)
			}
		}
		env = env.Without(names...)
		return knob{Knob: race.Knob{Name: strings.Join(labels, " "), Slot: slot}, family: familyBase, env: ucxenv.Both(values)}, len(values) > 0
	}
	segments, _ := env.Segments() // checked when the env was read
	if k, set := take(familySegments, ucxenv.TXSegSize, ucxenv.RXSegSize); set {
		k.Knob = segmentKnob(segments.TX).Knob
		k.Name = ucxenv.FormatSize(segments.TX) + "/" + ucxenv.FormatSize(segments.RX)
		if segments.TX == segments.RX {
			k = segmentKnob(segments.TX)
		}
		knobs = append(knobs, k)
	}
	if k, set := take(familyBuffers, ucxenv.SendBuffer, ucxenv.RecvBuffer); set {
		knobs = append(knobs, k)
	}
	if k, set := take(ucxenv.RndvScheme, ucxenv.RMAPipeline, ucxenv.RndvScheme); set {
		knobs = append(knobs, k)
	}
	for _, name := range env.Names() {
		knobs = append(knobs, variableKnob(familyBase, name, env[name]))
	}
	return knobs
}
