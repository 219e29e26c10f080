// Package apply turns a saved result into what deploys it: a block to paste, or edits to the user's files.
// It joins the work of result, plan, deploy and report for kvtune env and kvtune inject.
package apply

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Source is where the settings come from: a saved result, or else an env file for each role.
type Source struct {
	Result      string
	WithDevices bool // keep the result's UCX_NET_DEVICES
	Multipath   bool // take the result's settings for Multipath TCP
	// GPU and GPUs ask for the P:D split and the router policy in a preset's prompt. GPUs is zero for neither.
	GPU  profiles.GPU
	GPUs int

	EnvFiles unit.PerRole[string]
}

// settings are what a Source holds, and what the user should know before deploying that.
type settings struct {
	deploy.Tuning
	warnings []string // never nil
}

// load words a prompt's advice for the one role, or for both if that is "".
func (s Source) load(role unit.Role) (settings, error) {
	if s.Result == "" {
		return loadEnvFiles(s.EnvFiles)
	}
	tuned, err := loadTuned(s.Result)
	if err != nil {
		return settings{}, err
	}
	tuning, secrets := deploy.TuningOf(tuned)
	if s.Multipath {
		if tuned.Multipath == nil {
			return settings{}, finding.WithHint(errors.New(s.Result+" does not recommend multipath"),
				"%s", cmp.Or(report.MultipathVerdict(tuned), "kvtune tune --multipath tries it"))
		}
		// Multipath is recommended only after a long run has confirmed it, whatever the search on plain TCP left open.
		tuned.Inconclusive = false
		tuning, secrets = deploy.MultipathTuningOf(tuned)
	}
	warnings := append(report.SecretCaveats(secrets), report.TuningCaveats(tuned)...)
	if tuned.Multipath != nil && !s.Multipath {
		warnings = append(warnings, report.MultipathCaveat)
	}
	if !s.WithDevices {
		var leftOut []string
		tuning, leftOut = tuning.WithoutDevices()
		warnings = append(warnings, leftOut...)
	}
	if !s.Multipath { // which no preset takes
		tuning.Evidence = report.PresetAdvice(tuned, tuning, role)
	}
	if s.GPUs > 0 {
		planned, err := s.plan(tuned)
		if err != nil {
			return settings{}, fmt.Errorf("%s: %w", s.Result, err)
		}
		tuning.Evidence = append(tuning.Evidence, report.PresetSplitAdvice(planned)...)
		warnings = append(warnings, report.SplitCaveats(planned)...)
	}
	return settings{tuning, warnings}, nil
}

func (s Source) plan(tuned *result.Result) (*plan.Plan, error) {
	planned, err := plan.ForResult(tuned, s.GPU, s.GPUs)
	if err == nil && planned.Shortage != nil {
		return nil, report.ShortageError(planned)
	}
	return planned, err
}

// loadTuned reads a result that holds an env to deploy.
func loadTuned(path string) (*result.Result, error) {
	r, err := result.Load(path)
	if err != nil || r.Tuned() {
		return r, err
	}
	for _, f := range r.Findings {
		if f.Severity == finding.Error && r.Command != "probe" && r.Command != "bench" {
			return nil, finding.WithHint(fmt.Errorf("%s holds no tuned env, since its run ended with %s: %s", path, f.ID, f.Summary),
				"kvtune explain %s says what to do; then tune again", f.ID)
		}
	}
	return nil, finding.WithHint(fmt.Errorf("%s holds no tuned env; it is the output of kvtune %s", path, r.Command),
		"save one with: kvtune tune HOST --out FILE")
}

func loadEnvFiles(paths unit.PerRole[string]) (settings, error) {
	prefill, err := loadEnvFile(paths.Prefill)
	if err != nil {
		return settings{}, err
	}
	decode, err := loadEnvFile(paths.Decode)
	env, secrets := deploy.Settings(ucxenv.Pair{Prefill: prefill, Decode: decode})
	return settings{deploy.Tuning{Env: env}, report.SecretCaveats(secrets)}, err
}

func loadEnvFile(path string) (ucxenv.Set, error) {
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
