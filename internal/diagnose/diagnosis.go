package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

// Command is the name in a diagnosis's header.
const Command = "diagnose"

// A Diagnosis is what kvtune diagnose prints, and saves together with its facts.
type Diagnosis struct {
	result.Header
	Verdict string `json:"verdict"`
	// Rate is the least that the workers' KV was seen to get.
	Rate       unit.Rate           `json:"gbps,omitzero"`
	Comparison *Comparison         `json:"comparison,omitempty"`
	Observed   []finding.Evidence  `json:"observed,omitempty"`
	Findings   []finding.Finding   `json:"findings"`
	Unchecked  []finding.Unchecked `json:"unchecked,omitempty"`
	Facts      *Facts              `json:"facts,omitempty"`
}

// Judge says what the facts show. The diagnosis does not hold them.
func Judge(facts *Facts) Diagnosis {
	facts = facts.withEngineConfig().withMultipathTuning()
	figures := facts.Figures()
	facts = facts.comparedAt(figures)
	found, withheld := facts.withhold(applyRules(slices.Concat(causeRules, linkRulesForWorkers(), symptomRules), facts))
	found = foldSymptoms(found)
	findings := found.findings()
	return Diagnosis{
		Rate:       max(figures.Rate, facts.achieved().rate),
		Comparison: facts.comparison,
		Header:     result.HeaderOf(Command),
		Verdict:    facts.verdict(found),
		Observed:   facts.observed(),
		Findings:   findings,
		Unchecked:  append(withheld, facts.unchecked(findings)...),
	}
}

// withhold leaves out advice on UCX where that cannot help. Where a more urgent fault is the reason, it also gives an
// entry that says so.
func (f *Facts) withhold(found findingList) (findingList, []finding.Unchecked) {
	without := func(ids []finding.ID) findingList {
		return filtered(found, func(d draft) bool { return !slices.Contains(ids, d.ID) })
	}
	if len(f.otherBackends()) > 0 {
		return without(ucxOnly), nil
	}
	first := slices.IndexFunc(found, f.comesBeforeSpeed)
	if rest := without(speedAdvice); first >= 0 && len(rest) < len(found) {
		return rest, []finding.Unchecked{{What: "the speed of transfers", Why: fmt.Sprintf("it does not matter until %s is dealt with", found[first].ID)}}
	}
	return found, nil
}

func (f *Facts) comesBeforeSpeed(found draft) bool {
	switch found.ID {
	case finding.EngineMismatch, finding.SideChannelHost, finding.BootstrapUnreachable, finding.RegistrationFailed, finding.UCXVersion,
		finding.PeerLost, finding.WorkerCrashed, finding.UnreadError:
		return found.Severity == finding.Error
	case finding.HostKVBuffer, finding.NoKVTransfer:
		return found.Severity != finding.Note
	case finding.DecodeBound, finding.PrefillBound:
		return found.Severity != finding.Note && !f.inDefaultBand()
	}
	return false
}

// offTheNetwork are the causes that no change to the link or to UCX can cure.
var offTheNetwork = []finding.ID{finding.DecodeBound, finding.PrefillBound, finding.RouterPolicy, finding.ProxyLimit}

// verdict names the leading fault in a few words, and leaves the figures to its finding.
func (f *Facts) verdict(found findingList) string {
	faults := filtered(found, func(d draft) bool { return d.Severity != finding.Note })
	if len(faults) == 0 {
		return f.cleanVerdict(found.findings())
	}
	explanation, _ := Explain(string(faults[0].ID))
	verdict := cmp.Or(faults[0].verdict, strings.ToUpper(explanation.Title[:1])+explanation.Title[1:])
	if slices.Contains(offTheNetwork, faults[0].ID) {
		verdict += "; that is where to look, not the network"
	}
	var others []string
	for _, fault := range faults[1:] {
		others = append(others, string(fault.ID))
	}
	if len(others) > 0 {
		verdict += " (also found: " + strings.Join(others, ", ") + ")"
	}
	return verdict + "."
}

func (f *Facts) cleanVerdict(notes []finding.Finding) string {
	if unread := filtered(f.logs(), func(log logs.Summary) bool { return log.Empty() }); len(unread) > 0 {
		return fmt.Sprintf("Nothing in %s was recognised, and the rest of the evidence shows no fault.", unread[0].Source)
	}
	if backends := f.otherBackends(); len(backends) > 0 {
		return fmt.Sprintf("No fault was found, but KV moves through %s, which kvtune cannot judge.", backends[0].name)
	}
	if achieved := f.achieved(); achieved.rate > 0 {
		confirmed := ""
		if slices.ContainsFunc(notes, func(note finding.Finding) bool { return note.ID == finding.TunedEnvActive }) {
			confirmed = " with the tuned env"
		}
		if median, timed := f.medianTransfers(); timed && median.Window == 0 {
			confirmed = " or more" + confirmed
		}
		return fmt.Sprintf("No fault was found, and transfers run at %s%s.", inBothUnits(achieved.rate), confirmed)
	}
	return "No fault was found in what could be checked, which does not include the rate of transfers."
}
