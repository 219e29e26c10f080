package trial

import (
	"context"
	"errors"
	"time"

	"github.com/kvtune/kvtune/transport/ucx"
	"github.com/kvtune/kvtune/ucxenv"
)

// surveyDeadline allows for a CUDA driver that has to wake a GPU.
const surveyDeadline = 30 * time.Second

// A Survey is what a host can run trials with.
type Survey struct {
	ucx.Info
	NoUCX string `json:"no_ucx,omitempty"` // why real UCX does not work
	NoGPU string `json:"no_gpu,omitempty"` // why it does not with GPU memory, if that was asked for
}

// Survey starts a UCX worker in a child, with GPU memory if asked, and failing that without.
func (e End) Survey(ctx context.Context, gpu bool) Survey {
	o, err := ask(ctx, Held(gpu, e.Device, e.Network.Ports), task{UCX: e.ucxOptions(gpu)})
	switch {
	case err == nil:
		return Survey{Info: o.Info}
	case !gpu:
		return Survey{NoUCX: err.Error()}
	}
	survey := e.Survey(ctx, false)
	survey.NoGPU = err.Error()
	return survey
}

// OptionNames asks a libucp which variables it reads. It runs the library's code as this user, in a child.
func OptionNames(ctx context.Context, library string) ([]string, ucx.Info, error) {
	o, err := ask(ctx, nil, task{UCX: &ucx.Options{Library: library}, ListOptions: true})
	return o.Options, o.Info, err
}

// ask runs a task that needs no peer.
func ask(ctx context.Context, env ucxenv.Set, t task) (outcome, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, surveyDeadline, hung(surveyDeadline))
	defer cancel()
	child, err := start(ctx, env, t)
	if err != nil {
		return outcome{}, err
	}
	o, running := attend(ctx, child, nil)
	if !running {
		return o, errors.New(o.Failure)
	}
	child.end()
	return o, nil
}
