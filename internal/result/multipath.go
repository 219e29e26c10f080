package result

import (
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// Multipath is the advice for workers that can be set up for Multipath TCP. A result has it only where that is recommended.
type Multipath struct {
	Rates
	Env   ucxenv.Pair            `json:"env"`            // in place of the result's own
	NIXL  *NIXL                  `json:"nixl,omitempty"` // the same
	Setup unit.PerRole[[]string] `json:"setup"`          // shell lines for each worker's network namespace
	// Kernel is what those lines set. inject writes its own from this, so that no text of a saved file becomes a command.
	Kernel multipath.Deployment `json:"kernel"`
}

// A MultipathOutcome is what came of --multipath.
type MultipathOutcome string

// The outcomes. A probe or a bench that ran is Measured.
const (
	MultipathRecommended MultipathOutcome = "recommended"
	MultipathMeasured    MultipathOutcome = "measured"
	MultipathOneHost     MultipathOutcome = "one-host"
	MultipathNoFlowCap   MultipathOutcome = "no-flow-cap"
	MultipathNoLibrary   MultipathOutcome = "no-real-transport" // the builtin one cannot show what UCX does over it
	MultipathStripped    MultipathOutcome = "option-stripped"
	MultipathBlocked     MultipathOutcome = "ports-blocked"
	MultipathFailed      MultipathOutcome = "failed" // a trial stalled, crashed or was refused
	MultipathNoGain      MultipathOutcome = "no-clear-gain"
	MultipathSlowerTail  MultipathOutcome = "slowest-transfer-worse"
)

// A MultipathTrial is what was measured of Multipath TCP. For a search, that is the long run that came last.
type MultipathTrial struct {
	Outcome MultipathOutcome `json:"outcome"`
	Failure string           `json:"failure,omitempty"`
	Wanted  int              `json:"wanted_flows,omitzero"`
	multipath.Traffic
	Rates Rates `json:"with,omitzero"`
	Plain Rates `json:"plain,omitzero"`
	// The longest that one request's KV took, on the server where multipath compares worst.
	Slowest      unit.Duration `json:"slowest_ms,omitzero"`
	PlainSlowest unit.Duration `json:"plain_slowest_ms,omitzero"`
	Candidates   []Candidate   `json:"candidates,omitempty"`
}
