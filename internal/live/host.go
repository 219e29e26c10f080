package live

import (
	"context"
	"errors"
	"os/exec"

	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// A host is reached by plain ssh.
type host struct{}

func (s SSH) host(destination string, role unit.Role) *Replica {
	return &Replica{
		Instance: worker.Instance{Name: "ssh " + destination, Running: true, Ready: true},
		Role:     role, platform: host{}, shell: s.shell(destination), beside: true,
	}
}

func (s SSH) shell(destination string) remote.Shell {
	return remote.Shell{Command: remote.SSH(s.Command, destination), Env: s.Env}
}

func (host) attach(context.Context, *Replica) (func(), error) { return nil, nil }
func (host) log(bool) []string                                { return nil }
func (host) pages([]uint16) []metrics.Page                    { return nil }

func (host) explain(_ context.Context, err error) error {
	const sshFailed = 255
	if exit, ended := errors.AsType[*remote.Exit](err); ended && exit.Code == sshFailed {
		return finding.WithHint(err, "check that plain ssh logs in there; --ssh-command passes it options")
	} else if errors.Is(err, exec.ErrNotFound) {
		return finding.WithHint(err, "this needs OpenSSH's client; without it, run kvtune serve on the other host")
	}
	return err
}
