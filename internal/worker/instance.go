package worker

import (
	"cmp"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// An Instance is a worker's container, as Kubernetes or dstack reports it. The Source of any evidence about it starts with
// its Name.
type Instance struct {
	Name     string `json:"name"`
	Node     string `json:"node,omitempty"`
	Image    string `json:"image,omitempty"`
	Running  bool   `json:"running"`
	Ready    bool   `json:"ready"`
	State    string `json:"state,omitempty"` // why it does not run, in its platform's words
	Restarts int    `json:"restarts,omitzero"`
	LastExit *Exit  `json:"last_exit,omitempty"`
}

// An Exit is how a container ended.
type Exit struct {
	Code      int           `json:"code"`
	Reason    string        `json:"reason,omitempty"`
	OOMKilled bool          `json:"oom_killed,omitempty"`
	Ago       unit.Duration `json:"ago_ms"`
	// FatalLine is the first fatal line in the log of the container that exited.
	FatalLine *finding.Evidence `json:"fatal_line,omitempty"`
}

// Recent reports whether there is an exit, and it bears on how the deployment does now.
func (e *Exit) Recent() bool { return e != nil && e.Ago.Std() < time.Hour }

// Condition is the instance's state, as a sentence can use it after "is".
func (i Instance) Condition() string {
	switch {
	case i.Ready:
		return "ready"
	case i.Running:
		return "not ready"
	}
	return "not running (" + finding.Printable(cmp.Or(i.State, "no reason given")) + ")"
}

// Failing reports whether the container has not come back from its last exit, or keeps exiting.
func (i Instance) Failing() bool {
	const often = 3
	return i.LastExit != nil && (!i.Running || (i.LastExit.Recent() && (!i.Ready || i.Restarts >= often)))
}
