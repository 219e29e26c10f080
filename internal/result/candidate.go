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

// Slowest is the lower of the fresh and the aged median: what a server that has run for a while can count on.
func (c *Candidate) Slowest() unit.Rate {
	if c.Aged.Known() {
		return min(c.Fresh.Median, c.Aged.Median)
	}
	return c.Fresh.Median
}

// A Family is a kind of setting, and what came of trying it.
type Family struct {
	Name    string `json:"name"`
	Helped  bool   `json:"helped"`
	Outcome string `json:"outcome"`
}
