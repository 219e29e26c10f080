package tune

import (
	"cmp"
	"strings"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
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
	familyBlocks      = result.BlockSizeFamily
	familyBase        = "your env"
)

const slotThreads = "threads"

// A knob is a race's knob, and what it changes.
type knob struct {
	race.Knob
	family   string
	env      ucxenv.Pair
	threads  *profiles.Threads
	transfer *profiles.Transfer
	segment  unit.Bytes
	// These go only on settings that are on multipath.
	flows   int
	buffers *buffers
}

// segmentKnob is safe: larger segments than UCX's own pay wherever the CPU is the limit, and cost only a little memory elsewhere.
func segmentKnob(size unit.Bytes) knob {
	env := ucxenv.SegmentsOf(size)
	return knob{
		Knob:   race.Knob{Name: env[ucxenv.TXSegSize] + "/" + env[ucxenv.RXSegSize], Slot: familySegments, Cost: int(size), Safe: true},
		family: familySegments, segment: size, env: ucxenv.Both(env),
	}
}

func variableKnob(family, name, value string) knob {
	return knob{
		Knob:   race.Knob{Name: strings.TrimPrefix(name, "UCX_") + "=" + value, Slot: name},
		family: family, env: ucxenv.Both(ucxenv.Set{name: value}),
	}
}

// with is the settings under some knobs.
func (s settings) with(knobs ...knob) settings {
	for _, k := range knobs {
		s.env = s.env.With(k.env)
		if k.threads != nil {
			s.threads = *k.threads
		}
		if k.transfer != nil {
			s.transfer = *k.transfer
		}
		if s.multipath.Flows = cmp.Or(k.flows, s.multipath.Flows); k.buffers != nil {
			s = k.buffers.over(s, s.multipath)
		}
	}
	return s
}

// A catalog has every knob of a race, in the order that they were proposed.
type catalog []knob

// add gives the race's part of the knobs. Of two with one name, the first stands.
func (c *catalog) add(knobs ...knob) []race.Knob {
	var added []race.Knob
	for _, k := range knobs {
		if c.find(k.Name).Name == "" {
			*c = append(*c, k)
		}
		added = append(added, c.find(k.Name).Knob)
	}
	return added
}

func (c *catalog) config(knobs ...knob) race.Config {
	r := race.Config{}
	for _, k := range c.add(knobs...) {
		r = r.With(k)
	}
	return r
}

func (c *catalog) find(name string) knob {
	for _, k := range *c {
		if k.Name == name {
			return k
		}
	}
	return knob{}
}

// familyOf is that of a config's last knob. One with another block size always has that family, as it replays another transfer.
func (c *catalog) familyOf(r race.Config) string {
	if _, resized := r.Find(familyBlocks); resized {
		return familyBlocks
	} else if len(r) == 0 {
		return ""
	}
	return c.find(r[len(r)-1].Name).family
}

func (c *catalog) settings(untuned settings, r race.Config) settings {
	for _, k := range r {
		untuned = untuned.with(c.find(k.Name))
	}
	return untuned
}

func label(r race.Config) string { return cmp.Or(r.Name(), "UCX defaults") }
