// Package trial runs one end of a replay in a child process, so that each gets a fresh UCX
// environment and a crash or a hang is only a result.
package trial

import (
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

// Transport names a backend.
type Transport string

// The transports. Auto is a wish, and is settled before any trial.
const (
	Auto    Transport = "auto"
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
}

// Local is what a host decides for itself, whatever its peer asks.
type Local struct {
	Library   string // of libucp; see ucx.FindLibrary
	GPUIndex  int
	MaxMemory unit.Bytes
}

// workers is how many each pair of ranks has at the end that posts.
func (r Request) workers() int { return r.Plan.Layout(r.Plan.Initiator()).Workers }

// Validate refuses a request that sets anything but listed options, or is past a limit.
func (r Request) Validate(role unit.Role, maxMemory unit.Bytes) error {
	if r.Transport != UCX && r.Transport != Builtin {
		return fmt.Errorf("%q is not a transport", r.Transport)
	}
	if r.Deadline <= 0 || r.Deadline.Std() > MaxDeadline {
		return fmt.Errorf("a trial's deadline must be within %s", MaxDeadline)
	}
	if err := r.Plan.Validate(); err != nil {
		return err
	}
	if sockets := r.Plan.Pairs * r.workers(); sockets > maxSockets {
		return fmt.Errorf("the trial needs %d connections; the limit is %d", sockets, maxSockets)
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
		return fmt.Errorf("the trial would take %s of memory on %s; --max-memory there is %s", memory, role, maxMemory)
	}
	return nil
}
