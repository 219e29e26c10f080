package result

import (
	"slices"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Mark singles out a candidate.
type Mark string

// The marks. One candidate can have several.
const (
	Defaults Mark = "defaults" // UCX's own
	Pasted   Mark = "pasted"   // the 1m/1m that forums recommend
	Base     Mark = "base"     // the user's present env
	Pick     Mark = "pick"     // the emitted env
	// Recommended is the emitted env together with a NIXL setting that is no variable.
	Recommended Mark = "recommended"
	// Assured is what the user can count on: all that is recommended, but without a NIXL setting that their
	// engine's release may ignore or that real NIXL did not measure.
	Assured Mark = "assured"
)

// A Candidate is one env that was tried.
type Candidate struct {
	Label   string           `json:"label"`
	Marks   []Mark           `json:"marks,omitempty"`
	Family  string           `json:"family,omitempty"`
	Segment unit.Bytes       `json:"segment_bytes,omitzero"` // set on the steps of the segment ladder
	Env     ucxenv.Pair      `json:"env"`
	Threads profiles.Threads `json:"threads"`
	Fresh   unit.Estimate    `json:"fresh,omitzero"`
	Aged    unit.Estimate    `json:"aged,omitzero"` // absent where age changes nothing
	// The time of one transfer on a fresh server while the others are in flight.
	P50 unit.Duration `json:"p50_ms,omitzero"`
	P99 unit.Duration `json:"p99_ms,omitzero"`
	// Held is how long one request keeps the thread that posts and polls inside NIXL, on the server where that is longer.
	Held    unit.Duration `json:"held_ms,omitzero"`
	Small   unit.Duration `json:"small_transfer_ms,omitzero"` // the time of 2 KiB on an idle link
	Failure string        `json:"failure,omitempty"`          // why it crashed, hung or was not run
}

// Has reports whether c has the mark.
func (c *Candidate) Has(mark Mark) bool { return slices.Contains(c.Marks, mark) }

// Slower is the estimate of the fresh or the aged server, whichever has the lower median.
func (c *Candidate) Slower() unit.Estimate {
	if c.Aged.Known() && c.Aged.Median < c.Fresh.Median {
		return c.Aged
	}
	return c.Fresh
}

// Slowest is the rate that a server can count on, however long it has run.
func (c *Candidate) Slowest() unit.Rate { return c.Slower().Median }
