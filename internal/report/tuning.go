package report

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

// TuningCaveats is what someone should know before deploying a tuned result's env. It is never nil.
func TuningCaveats(r *result.Result) []string {
	caveats := []string{}
	if r.Basis == unit.Modelled {
		caveats = append(caveats, "the result is modelled, not measured with real NIXL or UCX on the workers' memory; tune again where the workers run to confirm it")
	}
	if r.Inconclusive {
		caveats = append(caveats, "the result's runs were too few or too noisy to decide on every setting; tune again with a longer --budget")
	}
	if r.Loopback {
		caveats = append(caveats, "the result measured no network, only loopback on one host; tune between a prefill and a decode node")
	}
	for _, f := range r.Findings {
		if f.Severity == finding.Error {
			caveats = append(caveats, fmt.Sprintf("the result has an error that no env cures: %s (%s)", f.Summary, f.ID))
		}
	}
	return append(caveats, fleetCaveats(r)...)
}

// ConnectorCaveat is what a block of variables leaves out of a result, or "".
func ConnectorCaveat(r *result.Result) string {
	if r.NIXL == nil || r.NIXL.InEnv {
		return ""
	}
	return "not applied by these variables, though kvtune inject applies it: " + connectorAdvice(r.NIXL)
}

func connectorAdvice(n *result.NIXL) string {
	return fmt.Sprintf("on %s workers, put %s in the kv_connector_extra_config of --kv-transfer-config (%s); it gave %s",
		n.Role, n.Setting, n.Needs, n.Gain())
}

// TuningEvidence tells in a few sentences what a tuned result's env gained, and what it left out.
func TuningEvidence(r *result.Result) []string {
	rates := fmt.Sprintf("KV moved at %s with these settings", r.Rate)
	if defaults := r.Candidate(result.Defaults); defaults != nil && defaults.Fresh.Known() && !defaults.Has(result.Pick) {
		rates += fmt.Sprintf(" and at %s with UCX's defaults", defaults.Fresh.Median)
	}
	basis := "basis " + string(r.Basis)
	if n := r.NIXL; n != nil && n.InEnv {
		basis += "; the NIXL setting among them (" + n.Needs + ") gave " + n.Gain()
	}
	if r.Loopback {
		basis += ", on loopback, so no network was measured"
	}
	sentences := []string{rates + " (" + basis + ")."}
	if r.KV != nil && r.KV.Line != "" {
		sentences = append(sentences, strings.TrimSuffix(r.KV.Line, ".")+".")
	}
	if r.NIXL != nil && !r.NIXL.InEnv {
		sentences = append(sentences, "Also, "+connectorAdvice(r.NIXL)+".")
	}
	if advice := blockSizeAdvice(r); advice != "" {
		sentences = append(sentences, advice)
	}
	var futile []string
	for _, family := range r.Families {
		if !family.Helped {
			futile = append(futile, fmt.Sprintf("%s (%s)", family.Name, strings.TrimSuffix(family.Outcome, ".")))
		}
	}
	if len(futile) > 0 {
		sentences = append(sentences, "These did not help, or were not tried: "+strings.Join(futile, "; ")+".")
	}
	return sentences
}
