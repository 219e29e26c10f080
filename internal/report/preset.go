package report

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// PresetAdvice is the lines that follow the variables in a dstack preset's prompt: the reason for each, the settings that
// are no variables, and what they gain. t is what is deployed of r, and role is the only one to speak of, or "".
// The lines come from the result's figures, so they read the same whichever release saved it.
func PresetAdvice(r *result.Result, t deploy.Tuning, role unit.Role) []string {
	env := t.Env.Prefill.With(t.Env.Decode)
	if role != "" {
		env = t.Env.Of(role)
	}
	lines := variableReasons(r, env)
	if c := t.Connector; c.Value != "" && cmp.Or(role, c.Role) == c.Role {
		lines = append(lines, fmt.Sprintf("With vLLM, %s. Why: %s.", connectorStep(c), describeThreadsGain(r, r.NIXL)))
	}
	return withoutEmpty(append(lines, blockSizeAdvice(r), describeGainForPrompt(r))...)
}

// variableReasons has a line for each group of the variables in env.
func variableReasons(r *result.Result, env ucxenv.Set) []string {
	if len(env) == 0 {
		return nil
	}
	lines := []string{"Why each variable is there (a ratio is what it gained in KV rate):"}
	left := env.Names()
	explain := func(names []string, why string) {
		if len(names) > 0 {
			lines = append(lines, fmt.Sprintf("- %s (%s)", strings.Join(names, ", "), why))
			left = slices.DeleteFunc(slices.Clone(left), func(name string) bool { return slices.Contains(names, name) })
		}
	}
	for _, reason := range r.Reasons {
		names := slices.DeleteFunc(slices.Clone(reason.Names), func(name string) bool { return !slices.Contains(left, name) })
		explain(names, promptReason(r, reason))
	}
	explain(left, measuredTogether)
	return lines
}

const measuredTogether = "part of the settings with which the rate was measured"

func promptReason(r *result.Result, reason result.Reason) string {
	if n := r.NIXL; n != nil && n.InEnv {
		setting := engine.Of(engine.Name(r.TunedEngine())).Setting(n.NumThreads, cmp.Or(n.SplitBatchSize, engine.SplitBatchSize))
		if slices.Contains(reason.Names, setting.Variable) {
			return fmt.Sprintf("%s; it needs %s", describeThreadsGain(r, n), setting.Needs)
		}
	}
	// A reason that was saved only as a sentence is quoted if it is about devices or ports, which have no figures.
	if reason.Effect != nil || reason.Need != nil || reason.Role != "" || slices.Contains(reason.Names, ucxenv.PortRange) {
		return describeReason(r, reason)
	}
	for _, name := range reason.Names {
		if mechanism, known := mechanisms[name]; known {
			return mechanism
		}
	}
	return measuredTogether
}

// describeGainForPrompt is "" for a result without a rate.
func describeGainForPrompt(r *result.Result) string {
	n, err := plan.NetworkOf(r)
	if err != nil {
		return ""
	}
	if n.DefaultAssumed {
		n.DefaultRate = 0
	}
	var kvTime string
	maxTTFT := cmp.Or(cmp.Or(r.KV, &result.KV{}).Cap, cmp.Or(r.Workload, &profiles.Workload{}).MaxTTFT)
	if r.Transfer.Bytes > 0 {
		kvTime = describeKV(r.Transfer, plan.KV(r.Transfer, n.DefaultRate, n.Rate, maxTTFT))
	}
	rate := "KV moved at " + n.Rate.String()
	if n.DefaultRate > 0 && n.DefaultRate != n.Rate && kvTime == "" {
		rate += fmt.Sprintf(", against %s with UCX's defaults", n.DefaultRate)
	}
	rate += " (" + describeMeasured(n) + ")."
	if n.Loopback {
		rate += " That was on one host, so no network was measured."
	}
	if n.ThreadedRate() > 0 {
		rate += fmt.Sprintf(" That is without the NIXL thread setting, with which it reached %s.", describeThreadedRate(n))
	}
	return joinSentences(kvTime, rate)
}

// PresetSplitAdvice is the lines of a preset's prompt on the P:D split and the router, for a plan in which a split fits.
func PresetSplitAdvice(p *plan.Plan) []string {
	best := p.Best
	lines := []string{
		fmt.Sprintf("P:D split: start with %s, which is %s. Why: %s.", best.Name(), describeSplit(p), splitReason(p)),
		fmt.Sprintf("Going by spec sheets and a KV rate of %s, it should give %s, for %s.", p.KV.Rate, describeOutcome(best.Outcome), describePlanned(p)),
	}
	if !best.MeetsTTFT {
		// A trial cannot change the link, the number of GPUs or the concurrency.
		var changes []string
		for _, remedy := range p.Remedies {
			if remedy.Change == plan.FP8Cache || remedy.Change == plan.UseSGLang || remedy.Change == plan.WiderPrefill {
				changes = append(changes, describeRemedy(remedy).String())
			}
		}
		line := fmt.Sprintf("That misses the TTFT cap of %s, as every split does.", describeTime(p.KV.Cap))
		if changes != nil {
			line += " Any one of these should meet it: " + strings.Join(changes, "; ") + "."
		}
		lines = append(lines, line)
	}
	if p.ColocatedAdvantage != plan.NoAdvantage {
		lines = append(lines, describeColocated(p))
	}
	return append(lines, fmt.Sprintf("Router policy for prefill: %s. Why: %s.", p.Router.Policy, routerReason(p)))
}

// SplitCaveats is what someone should know before giving a trial the plan's split.
func SplitCaveats(p *plan.Plan) []string {
	if p.Best.MeetsTTFT {
		return nil
	}
	return []string{fmt.Sprintf("no split of these GPUs is expected to meet the TTFT cap of %s; kvtune plan says what would", describeTime(p.KV.Cap))}
}

// ShortageError is for a caller that needs a split, from a plan in which none fits.
func ShortageError(p *plan.Plan) error {
	f := shortageFinding(p)
	return finding.WithHint(errors.New(joinSentences(planVerdict(p), f.Summary)), "give more GPUs or larger ones; kvtune plan says what would fit")
}
