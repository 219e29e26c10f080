package tune

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A choice is what trials run on.
type choice struct {
	transport trial.Transport
	surveys   unit.PerRole[trial.Survey]
	gpu       bool // trials use CUDA memory

	untried    []trial.SurveyRequest
	passedOver []string // why each better transport is not used
	noGPU      string
}

var hints = map[trial.Transport]string{
	trial.NIXL: "run where the engine's NIXL is installed, name libnixl_capi.so with --nixl-lib, or use --transport auto",
	trial.UCX:  "run where the engine's NIXL is installed, name the library with --ucx-lib, or use --transport builtin",
}

func libraryName(t trial.Transport) string { return strings.ToUpper(string(t)) }

// chooseTransport takes the next one that works on both hosts. A transport that was asked for by name has no next.
func (r *harness) chooseTransport() (err error) {
	for len(r.untried) > 0 {
		q := r.untried[0]
		r.transport, r.untried = q.Transport, r.untried[1:]
		if slices.Contains(r.Failed, q.Transport) {
			r.passedOver = append(r.passedOver, libraryName(q.Transport)+" failed in an earlier trial")
			continue
		}
		r.Progress("loading " + libraryName(q.Transport) + " on both hosts")
		if r.surveys, err = r.client.Survey(q); err != nil {
			return err
		}
		why := eitherEnd(r.surveys.Prefill.Unusable, r.surveys.Decode.Unusable)
		if why == "" {
			r.noGPU = eitherEnd(r.surveys.Prefill.NoGPU, r.surveys.Decode.NoGPU)
			r.gpu = q.GPU && r.noGPU == ""
			return nil
		}
		if !q.Auto {
			return finding.WithHint(fmt.Errorf("real %s does not work %s", libraryName(q.Transport), why), "%s", hints[q.Transport])
		}
		r.passOver(why)
	}
	r.transport, r.gpu, r.noGPU = trial.Builtin, false, ""
	return nil
}

func (r *harness) passOver(why string) {
	r.passedOver = append(r.passedOver, "no working "+libraryName(r.transport)+" "+why)
}

func eitherEnd(prefill, decode string) string {
	switch {
	case prefill == "" && decode == "":
		return ""
	case prefill == decode:
		return "on either host: " + prefill
	case prefill == "":
		return "on decode: " + decode
	case decode == "":
		return "on prefill: " + prefill
	}
	return "on prefill: " + prefill + "; on decode: " + decode
}

// modelsGPU reports whether host memory stands in for GPU memory.
func (r *harness) modelsGPU() bool { return r.Memory == CUDA && !r.gpu }

func (r *harness) basis() unit.Basis {
	switch {
	case r.transport == trial.Builtin || r.modelsGPU():
		return unit.Modelled
	case r.transport == trial.NIXL && r.gpu:
		return unit.NIXLGPU
	case r.transport == trial.NIXL:
		return unit.NIXLHost
	case r.gpu:
		return unit.UCXGPU
	}
	return unit.UCXHost
}

// forced is what every trial gets, over the env under test.
func (r *harness) forced() ucxenv.Set {
	if r.modelsGPU() && r.Transfer.Op == profiles.Write {
		// A put between host buffers is zero-copy. Without that it is fragmented, as one from GPU memory is.
		return ucxenv.Set{ucxenv.PutEnable: "n"}
	}
	return nil
}

// unmeasurable lists the variables of env that these trials cannot measure, though a real worker would obey them.
func (r *harness) unmeasurable(env ucxenv.Pair) []string {
	builtinObeys := []string{ucxenv.TXSegSize, ucxenv.RXSegSize, ucxenv.SendBuffer, ucxenv.RecvBuffer, ucxenv.PutEnable}
	return slices.DeleteFunc(env.Prefill.With(env.Decode).Names(), func(name string) bool {
		ignored := r.transport == trial.Builtin && !slices.Contains(builtinObeys, name)
		needsNIXL := r.transport != trial.NIXL && name == ucxenv.UseMutex
		needsGPU := r.modelsGPU() && (name == ucxenv.RMAPipeline || name == trial.FragmentSize)
		return !ignored && !needsNIXL && !needsGPU && r.forced()[name] == ""
	})
}

func (r *harness) setup() result.Setup {
	end := func(role unit.Role) result.End {
		if r.transport == trial.Builtin {
			return result.End{Held: r.forced()}
		}
		survey := r.surveys.Of(role)
		e := result.End{
			NIXL: survey.NIXL, Library: survey.Library, Version: survey.Version, Untested: survey.Untested(),
			Held: trial.FixedEnv(r.gpu, *r.devices.Of(role), r.client.Ports()).With(r.forced()),
		}
		for _, gap := range survey.Gaps {
			e.Unconfined = append(e.Unconfined, string(gap))
		}
		if r.gpu {
			e.GPU = survey.GPU
		}
		return e
	}
	reasons := slices.Clone(r.passedOver)
	if r.noGPU != "" {
		reasons = append(reasons, "no GPU memory "+r.noGPU)
	}
	setup := result.Setup{
		Transport: string(r.transport), Fallback: strings.Join(reasons, "; "), Memory: string(r.Memory),
		Prefill: end(unit.Prefill), Decode: end(unit.Decode),
	}
	for _, failed := range r.Failed {
		setup.Failed = append(setup.Failed, string(failed))
	}
	return setup
}
