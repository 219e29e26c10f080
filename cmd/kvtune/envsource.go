package main

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// An envSource is where inject takes its env from: a saved result, or a file for each role.
type envSource struct {
	result      string
	withDevices bool
	multipath   bool
	envFiles    unit.PerRole[string]
}

// load also gives what the user should know before deploying the env.
func (s envSource) load() (deploy.Tuning, []string, error) {
	switch {
	case s.result != "" && s.envFiles == unit.PerRole[string]{}:
		tuning, _, caveats, err := s.loadResult()
		return tuning, caveats, err
	case s.multipath:
		return deploy.Tuning{}, nil, usagef("--multipath goes with --from alone")
	case s.result != "" || s.envFiles.Prefill == "" || s.envFiles.Decode == "":
		return deploy.Tuning{}, nil, usagef("give either --from, or both --prefill-env and --decode-env")
	}
	prefill, err := loadWantedEnv(s.envFiles.Prefill)
	if err != nil {
		return deploy.Tuning{}, nil, err
	}
	decode, err := loadWantedEnv(s.envFiles.Decode)
	env, leftOut := deploy.Settings(ucxenv.Pair{Prefill: prefill, Decode: decode})
	return deploy.Tuning{Env: env}, secretCaveats(leftOut), err
}

func (s envSource) files() []string { return []string{s.result, s.envFiles.Prefill, s.envFiles.Decode} }

// secretCaveats is never nil.
func secretCaveats(leftOut string) []string {
	if leftOut == "" {
		return []string{}
	}
	return []string{"left out " + leftOut + ": only settings of UCX, NIXL and the engines are copied, and none that may hold a secret"}
}

func (s envSource) loadResult() (deploy.Tuning, *result.Result, []string, error) {
	tuned, err := loadTuned(s.result)
	if err != nil {
		return deploy.Tuning{}, nil, nil, err
	}
	tuning, secrets := deploy.TuningOf(tuned)
	if s.multipath && tuned.Multipath == nil {
		return tuning, nil, nil, finding.WithHint(errors.New(s.result+" does not recommend multipath"),
			"%s", cmp.Or(report.MultipathVerdict(tuned), "kvtune tune --multipath tries it"))
	} else if s.multipath {
		tuned.Inconclusive = false // the long run has confirmed this, whatever the search on plain TCP left open
		tuning, secrets = deploy.MultipathTuningOf(tuned)
	}
	tuning.Evidence = report.TuningEvidence(tuned)
	caveats := append(secretCaveats(secrets), report.TuningCaveats(tuned)...)
	if tuned.Multipath != nil && !s.multipath {
		caveats = append(caveats, "this is the result's env for plain TCP; it also recommends multipath, which kvtune inject --multipath writes")
	}
	if !s.withDevices {
		var leftOut []string
		tuning, leftOut = tuning.WithoutDevices()
		caveats = append(caveats, leftOut...)
	}
	return tuning, tuned, caveats, nil
}

// loadTuned reads a result that holds an env to deploy.
func loadTuned(path string) (*result.Result, error) {
	r, err := result.Load(path)
	if err == nil && !r.Tuned() && r.Verdict != "" && r.Command != "bench" {
		return nil, fmt.Errorf("%s holds no tuned env: %s", path, r.Verdict)
	} else if err == nil && !r.Tuned() {
		return nil, finding.WithHint(fmt.Errorf("%s holds no tuned env; it is the output of kvtune %s", path, r.Command),
			"save one with: kvtune tune HOST --out FILE")
	}
	return r, err
}

func loadWantedEnv(path string) (ucxenv.Set, error) {
	entries, err := envfile.Read(path)
	if errors.Is(err, envfile.ErrEmpty) {
		return nil, finding.WithHint(err, "to ask for no variables, put a comment line in it")
	}
	env := envfile.Set(entries)
	if env["PATH"] != "" && env["HOME"]+env["PWD"]+env["HOSTNAME"] != "" {
		return nil, finding.WithHint(fmt.Errorf("%s is a whole environment, and not the variables to deploy", path),
			"keep only the variables to deploy, for instance with grep ^UCX_")
	}
	return env, err
}
