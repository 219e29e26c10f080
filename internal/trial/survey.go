package trial

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/confine"
	"github.com/kvtune/kvtune/transport/ucx"
)

// surveyDeadline allows for a CUDA driver that has to wake a GPU.
const surveyDeadline = 30 * time.Second

// A Survey says whether NIXL or UCX works on a host, and which libraries it loaded.
type Survey struct {
	ucx.Info
	NIXL     string        `json:"nixl,omitempty"`     // the library, if that is what was tried
	Unusable string        `json:"unusable,omitempty"` // why the transport does not work
	NoGPU    string        `json:"no_gpu,omitempty"`   // why it does not work with GPU memory, if that was asked for
	Gaps     []confine.Gap `json:"gaps,omitempty"`     // the protections that this host cannot give its trials
}

// A SurveyRequest asks a host whether a transport works.
type SurveyRequest struct {
	Transport Transport `json:"transport"` // NIXL or UCX
	GPU       bool      `json:"gpu"`
	Auto      bool      `json:"auto"` // the transport was not asked for by name
}

// SurveyRequests lists the transports to try for the wanted one, the closest to a real engine first. The builtin transport
// needs no survey.
func SurveyRequests(wanted Transport, gpu bool) []SurveyRequest {
	var requests []SurveyRequest
	for _, t := range []Transport{NIXL, UCX} {
		if wanted == t || wanted == Auto {
			requests = append(requests, SurveyRequest{Transport: t, GPU: gpu, Auto: wanted == Auto})
		}
	}
	return requests
}

// Survey starts a worker in a child, with GPU memory if asked, and failing that without.
func (e End) Survey(ctx context.Context, q SurveyRequest) Survey {
	switch {
	case q.Transport != NIXL && q.Transport != UCX:
		return Survey{Unusable: fmt.Sprintf("%.20q is no library", q.Transport)}
	case q.Transport == NIXL && q.Auto && e.PreferUCX:
		return Survey{Unusable: "a UCX library was named, and no NIXL"}
	}
	o, err := dryRun(ctx, e.task(q.Transport, q.GPU))
	switch {
	case err == nil:
		return Survey{Info: o.Info, NIXL: o.NIXL, Gaps: o.Gaps}
	case !q.GPU:
		return Survey{Unusable: err.Error()}
	}
	q.GPU = false
	survey := e.Survey(ctx, q)
	survey.NoGPU = err.Error()
	return survey
}

// OptionNames asks a libucp which variables it reads. It runs the library's code as this user, in a child.
func OptionNames(ctx context.Context, library string) ([]string, ucx.Info, error) {
	o, err := runWithoutPeer(ctx, task{Library: library, ListOptions: true})
	return o.Options, o.Info, err
}

// runWithoutPeer runs a task that needs no peer.
func runWithoutPeer(ctx context.Context, t task) (outcome, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, surveyDeadline, hung(surveyDeadline))
	defer cancel()
	child, err := start(ctx, t)
	if err != nil {
		return outcome{}, err
	}
	o, running := supervise(ctx, child, nil)
	if !running {
		return o, errors.New(o.Failure)
	}
	child.end()
	return o, nil
}
