package fleet

import (
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// An order goes from rank 0 to a node. Besides Job it has one field set; with none, it releases the node.
// Orders name prefill nodes by rank, so that a node dials only what its own roster lists.
type order struct {
	Job    tune.Job    `json:"job"`
	Survey bool        `json:"survey,omitempty"`
	Probe  *int        `json:"probe,omitempty"`
	Tune   *tuneOrder  `json:"tune,omitempty"`
	Check  *checkOrder `json:"check,omitempty"`
	FanIn  *fanInOrder `json:"fan_in,omitempty"`

	Multipath *multipathOrder `json:"multipath,omitempty"`
}

type multipathOrder struct {
	Prefill int             `json:"prefill"`
	Setup   multipath.Setup `json:"setup"`
}

type tuneOrder struct {
	Prefill int          `json:"prefill"`
	Options tune.Options `json:"options"`
}

// A route is one prefill node, and the env for trials with it.
type route struct {
	Prefill int         `json:"prefill"`
	Env     ucxenv.Pair `json:"env"`
}

type checkOrder struct {
	route
	Threads profiles.Threads `json:"threads"`
	// Defaults is what Env is held against. It is nil where Env is the defaults.
	Defaults *ucxenv.Pair  `json:"defaults,omitempty"`
	Step     unit.Duration `json:"step_ms"` // for each shape of each trial
	Time     unit.Duration `json:"time_ms"` // within which further samples are taken
}

type fanInOrder struct {
	Routes  []route          `json:"routes"`
	Threads profiles.Threads `json:"threads"`
	Step    unit.Duration    `json:"step_ms"`
}

// A reply has the field set that belongs to its order. Any number with only Progress may come before it.
type reply struct {
	Progress string         `json:"progress,omitempty"`
	Survey   *survey        `json:"survey,omitempty"`
	Link     *probe.Link    `json:"link,omitempty"`
	Tuned    *result.Result `json:"tuned,omitempty"`
	Checked  *checked       `json:"checked,omitempty"`
	FanIn    *result.FanIn  `json:"fan_in,omitempty"`

	Multipath *result.MultipathTrial `json:"multipath,omitempty"`
}

// A survey is what a node says of itself.
type survey struct {
	trial.Survey
	Rank   int    `json:"rank"`
	Name   string `json:"name"`
	HasGPU bool   `json:"has_gpu"`
}

type checked struct {
	Pair result.Pair `json:"pair"`
	// Harm says how the env did worse here than UCX's defaults.
	Harm string `json:"harm,omitempty"`
}
