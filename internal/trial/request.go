// Package trial runs one end of a replay in a child process, so that each gets a fresh UCX
// environment and a crash or a hang is only a result.
package trial

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// Transport names a backend.
type Transport string

// The transports. Auto is resolved to one of the others before any trial.
const (
	Auto    Transport = "auto"
	NIXL    Transport = "nixl"
	UCX     Transport = "ucx"
	Builtin Transport = "builtin"
)

const (
	// MaxDeadline is the longest that one trial may live.
	MaxDeadline = 2 * time.Minute
	// DefaultMaxMemory is what one trial may take on a host, unless that host's own flag says otherwise.
	DefaultMaxMemory = 2 * unit.GiB
	// maxSockets bounds the data connections of a trial, for each device.
	maxSockets = 160
)

// A Request is one trial, as both ends see it. It comes from the peer, so it names no path and no command.
type Request struct {
	Transport Transport      `json:"transport"`
	GPU       bool           `json:"gpu"`
	Env       ucxenv.Pair    `json:"env"`
	Plan      transport.Plan `json:"plan"`
	Deadline  unit.Duration  `json:"deadline_ms"`
	// Multipath is nil for plain TCP. A host refuses any other value unless it was given --multipath.
	Multipath *multipath.Setup `json:"multipath,omitempty"`
}

// workers is how many UCX workers each pair of ranks has at one end. NIXL starts its whole pool, used or not.
func (r Request) workers(role unit.Role) int {
	layout := r.Plan.Layout(role)
	if r.Transport == NIXL {
		return 1 + layout.Pool.NumThreads
	}
	return layout.Workers
}

// checkPorts refuses a port range that is too small for all of NIXL's workers, in which NIXL would spin without an error.
func (r Request) checkPorts(role unit.Role, ports unit.PortRange) error {
	workers, extra := r.Plan.Layout(role).Ranks*r.workers(role), 0
	if r.Multipath != nil {
		extra = r.Multipath.ExtraPorts(role)
	}
	switch {
	case ports.IsZero() || ports.Count() >= workers+extra:
	case extra > 0:
		return fmt.Errorf("multipath listens on %d ports beside the workers' %d, and --ports %s has %d", extra, workers, ports, ports.Count())
	case r.Transport == NIXL:
		return fmt.Errorf("NIXL's workers listen on %d ports, and --ports %s has %d", workers, ports, ports.Count())
	}
	return nil
}

// Validate refuses a request that sets anything but listed options, or is past a limit.
func (r Request) Validate(role unit.Role, maxMemory unit.Bytes) error {
	if r.Transport != NIXL && r.Transport != UCX && r.Transport != Builtin {
		return fmt.Errorf("%q is not a transport", r.Transport)
	}
	if r.Deadline <= 0 || r.Deadline.Std() > MaxDeadline {
		return fmt.Errorf("a trial's deadline must be within %s", MaxDeadline)
	}
	if err := r.Plan.Validate(); err != nil {
		return err
	}
	if r.Multipath != nil {
		if err := r.Multipath.Validate(); err != nil {
			return err
		}
	}
	if sockets := r.Plan.Pairs * r.workers(r.Plan.Initiator()); sockets > maxSockets {
		return fmt.Errorf("the trial needs %d connections; the limit is %d", sockets, maxSockets)
	}
	differs := func(s transport.Step) bool { return s.Threads != r.Plan.Steps[0].Threads }
	if r.Transport == NIXL && slices.ContainsFunc(r.Plan.Steps, differs) {
		return errors.New("all steps of a trial on NIXL must have the same threads")
	}
	for _, end := range unit.Roles() {
		if err := CheckEnv(r.Env.Of(end)); err != nil {
			return err
		}
	}
	if err := r.Env.Check(); err != nil {
		return err
	}
	if memory := r.Memory(role); memory > maxMemory {
		return fmt.Errorf("the trial would take %s of memory on %s, where --max-memory or a worker beside it leaves %s", memory, role, maxMemory)
	}
	return nil
}
