// Package diagnose judges collected facts: why throughput is low, and what to do about it.
//
// Its sub-packages collect. A rule here is a pure function of Facts, so a saved diagnosis can be judged again anywhere.
package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// A rule looks for one kind of finding. The first sentence of a finding's summary may become the verdict.
type rule struct {
	id       finding.ID
	explains []finding.ID // findings that are folded under this one
	check    func(*Facts) []finding.Finding
}

// JudgeLink gives the findings that a probe alone supports, the most important first.
func JudgeLink(link *probe.Link) []finding.Finding {
	return foldSymptoms(applyRules(linkRules, &Facts{Link: link}), linkRules)
}

// applyRules gives one finding for each id that fires, the worst first and otherwise in the order of the rules.
func applyRules(rules []rule, facts *Facts) []finding.Finding {
	var ids []finding.ID
	byID := map[finding.ID][]finding.Finding{}
	for _, r := range rules {
		if !slices.Contains(ids, r.id) {
			ids = append(ids, r.id)
		}
		byID[r.id] = append(byID[r.id], r.check(facts)...)
	}
	findings := []finding.Finding{}
	for _, id := range ids {
		if len(byID[id]) > 0 {
			findings = append(findings, mergeFindings(id, byID[id]))
		}
	}
	finding.Sort(findings)
	return findings
}

// A finding stays readable when many workers or variables show the same thing.
const mostQuotes, mostSentences = 12, 8

// mergeFindings makes one finding of several, led by the worst.
func mergeFindings(id finding.ID, parts []finding.Finding) finding.Finding {
	finding.Sort(parts)
	merged := finding.Finding{ID: id, Severity: parts[0].Severity}
	var summaries, fixes []string
	for _, part := range parts {
		summaries, fixes = appendNew(summaries, part.Summary), appendNew(fixes, part.Fix)
		merged.Evidence = appendNew(merged.Evidence, part.Evidence...)
		merged.Commands = appendNew(merged.Commands, part.Commands...)
		merged.Symptoms = append(merged.Symptoms, part.Symptoms...)
		if merged.Gain == "" {
			merged.Gain = part.Gain
		}
	}
	if more := len(summaries) - mostSentences; more > 0 {
		summaries = append(summaries[:mostSentences], fmt.Sprintf("There are %d more like these.", more))
	}
	if more := len(merged.Evidence) - mostQuotes; more > 0 {
		merged.Evidence = append(merged.Evidence[:mostQuotes], finding.Evidence{Text: fmt.Sprintf("and %d more", more)})
	}
	merged.Summary, merged.Fix = strings.Join(summaries, " "), strings.Join(fixes[:min(len(fixes), mostSentences)], " ")
	return merged
}

// appendNew appends the items that are not zero and that list lacks.
func appendNew[T comparable](list []T, items ...T) []T {
	var zero T
	for _, item := range items {
		if item != zero && !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}

// foldSymptoms moves each finding under the most important one that explains it. A note explains only notes,
// and a warning that explains an error becomes one.
func foldSymptoms(findings []finding.Finding, rules []rule) []finding.Finding {
	explains := map[finding.ID][]finding.ID{}
	for _, r := range rules {
		explains[r.id] = append(explains[r.id], r.explains...)
	}
	folded := make([]bool, len(findings))
	for i := range findings {
		cause := &findings[i]
		for j := range findings {
			symptom := findings[j]
			if folded[i] || folded[j] || i == j || !slices.Contains(explains[cause.ID], symptom.ID) ||
				(cause.Severity == finding.Note && symptom.Severity != finding.Note) {
				continue
			}
			if folded[j] = true; symptom.Severity == finding.Error {
				cause.Severity = finding.Error
			}
			// The cause's fix is the one to follow.
			brief := finding.Finding{ID: symptom.ID, Severity: symptom.Severity, Summary: symptom.Summary}
			brief.Evidence = filtered(symptom.Evidence, func(e finding.Evidence) bool { return !slices.Contains(cause.Evidence, e) })
			cause.Symptoms = append(append(cause.Symptoms, brief), symptom.Symptoms...)
		}
	}
	standing := []finding.Finding{}
	for i, f := range findings {
		if !folded[i] {
			standing = append(standing, f)
		}
	}
	finding.Sort(standing)
	return standing
}

// A findingList gathers what one rule finds.
type findingList []finding.Finding

// add starts a finding, whose other fields the caller fills before it adds the next.
func (l *findingList) add(severity finding.Severity, evidence []finding.Evidence, format string, args ...any) *finding.Finding {
	*l = append(*l, finding.Finding{Severity: severity, Evidence: evidence, Summary: fmt.Sprintf(format, args...)})
	return &(*l)[len(*l)-1]
}

// fixedBy gives every finding the same fix.
func (l findingList) fixedBy(fix string, commands ...string) []finding.Finding {
	for i := range l {
		l[i].Fix, l[i].Commands = fix, commands
	}
	return l
}

func quoted(evidence ...finding.Evidence) []finding.Evidence { return evidence }

func quoteEvents(events ...logs.Event) []finding.Evidence {
	var evidence []finding.Evidence
	for _, event := range events {
		if event.Count > 1 {
			event.At.Text += fmt.Sprintf(" (%d times)", event.Count)
		}
		evidence = append(evidence, event.At)
	}
	return evidence
}

// warningIf is a warning where something shows that it matters, and otherwise a note.
func warningIf(matters bool) finding.Severity {
	if matters {
		return finding.Warning
	}
	return finding.Note
}

// errorIf is an error where something shows that it breaks transfers, and otherwise a warning.
func errorIf(breaks bool) finding.Severity {
	if breaks {
		return finding.Error
	}
	return finding.Warning
}

func exportLines(env ucxenv.Set) []string {
	var lines []string
	for _, name := range env.Names() {
		lines = append(lines, "export "+shell.Quote(name)+"="+shell.Quote(env[name]))
	}
	return lines
}
