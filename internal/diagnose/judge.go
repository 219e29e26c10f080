// Package diagnose judges collected facts: why throughput is low, and what to do about it.
//
// Its sub-packages collect. A rule here is a pure function of Facts, so a saved diagnosis can be judged again anywhere.
package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/probe"
)

// A priority orders findings as an engineer would check them. A finding of a later priority never leads while there is a
// fault of an earlier one.
type priority int

const (
	startupProblem  priority = iota // did the workers start, and stay up?
	transferProblem                 // does any KV move?
	pathProblem                     // over which path?
	speedProblem                    // is it slow, and why?
)

// A rule looks for one kind of finding.
type rule struct {
	id       finding.ID
	priority priority
	explains []finding.ID // findings that are folded under this one
	check    func(*Facts) findingList
}

// A draft is a finding while it is judged.
type draft struct {
	finding.Finding
	// verdict is the headline to use if this finding leads. Without one, the title of its explanation is used.
	verdict  string
	priority priority
	explains []finding.ID
	// equivalentTo names another finding that means the same in this case. That finding, and any cause of it, explains
	// this one.
	equivalentTo finding.ID
	// past says that the problem is over, so it is neither a cause nor a symptom of the present findings.
	past bool
}

// JudgeLink gives the findings that a probe alone supports, the most important first.
func JudgeLink(link *probe.Link) []finding.Finding {
	findings := applyRules(linkRules, &Facts{Link: link}).findings()
	finding.Sort(findings)
	return findings
}

func bySeverity(a, b draft) int { return a.Severity.Rank() - b.Severity.Rank() }

// applyRules gives one finding for each id that fires, the worst first and otherwise in the order of the rules.
func applyRules(rules []rule, facts *Facts) findingList {
	var ids []finding.ID
	byID := map[finding.ID]findingList{}
	first := map[finding.ID]rule{}
	for _, r := range rules {
		if !slices.Contains(ids, r.id) {
			ids, first[r.id] = append(ids, r.id), r
		}
		byID[r.id] = append(byID[r.id], r.check(facts)...)
	}
	var found findingList
	for _, id := range ids {
		if len(byID[id]) > 0 {
			found = append(found, mergeFindings(first[id], byID[id]))
		}
	}
	slices.SortStableFunc(found, bySeverity)
	return found
}

// These limits keep a finding readable when many workers or variables show the same thing.
const mostQuotes, mostSentences = 12, 8

// mergeFindings makes one finding of several, led by the worst.
func mergeFindings(r rule, parts findingList) draft {
	slices.SortStableFunc(parts, bySeverity)
	merged := parts[0]
	merged.Finding = finding.Finding{ID: r.id, Severity: merged.Severity}
	merged.priority, merged.explains = r.priority, slices.Concat(r.explains, merged.explains)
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

// severeSymptoms are folded only under a cause that is at least as severe.
var severeSymptoms = []finding.ID{finding.WorkerCrashed, finding.UnreadError, finding.NoKVTransfer, finding.PeerLost, finding.RegistrationFailed}

// accountsFor reports whether a symptom is to be folded under d. A note explains only notes.
func (d draft) accountsFor(symptom draft) bool {
	switch {
	case d.past, symptom.past, d.Severity == finding.Note && symptom.Severity != finding.Note:
		return false
	case slices.Contains(severeSymptoms, symptom.ID) && d.Severity.Rank() > symptom.Severity.Rank():
		return false
	}
	return d.ID == symptom.equivalentTo || slices.Contains(d.explains, symptom.ID) || slices.Contains(d.explains, symptom.equivalentTo)
}

// foldSymptoms moves each finding under the most important one that explains it. A warning that explains an error becomes one.
func foldSymptoms(found findingList) findingList {
	folded := make([]bool, len(found))
	for i, asFound := range found {
		cause := &found[i]
		for j, symptom := range found {
			if folded[i] || folded[j] || i == j || !asFound.accountsFor(symptom) {
				continue
			}
			if folded[j] = true; symptom.Severity == finding.Error {
				cause.Severity = finding.Error
			}
			if symptom.Severity != finding.Note {
				cause.priority = min(cause.priority, symptom.priority)
			}
			// The cause's fix is the one to follow.
			brief := finding.Finding{ID: symptom.ID, Severity: symptom.Severity, Summary: symptom.Summary}
			brief.Evidence = filtered(symptom.Evidence, func(e finding.Evidence) bool { return !slices.Contains(cause.Evidence, e) })
			cause.Symptoms = append(append(cause.Symptoms, brief), symptom.Symptoms...)
		}
	}
	var standing findingList
	for i, d := range found {
		if !folded[i] {
			standing = append(standing, d)
		}
	}
	slices.SortStableFunc(standing, byPriority)
	return standing
}

// byPriority puts notes last. Among problems at start-up and with transfers, which may both stop everything, errors come
// before warnings.
func byPriority(a, b draft) int {
	if a.Severity == finding.Note || b.Severity == finding.Note {
		return bySeverity(a, b)
	}
	return cmp.Or(cmp.Compare(max(a.priority, transferProblem), max(b.priority, transferProblem)), bySeverity(a, b), cmp.Compare(a.priority, b.priority))
}

// A findingList gathers what rules find.
type findingList []draft

// add starts a finding, whose other fields the caller fills before it adds the next.
func (l *findingList) add(severity finding.Severity, evidence []finding.Evidence, format string, args ...any) *draft {
	*l = append(*l, draft{Finding: finding.Finding{Severity: severity, Evidence: evidence, Summary: fmt.Sprintf(format, args...)}})
	return &(*l)[len(*l)-1]
}

// fixedBy gives the fix to every finding that has none of its own.
func (l findingList) fixedBy(fix string, commands ...string) findingList {
	for i := range l {
		if l[i].Fix == "" {
			l[i].Fix, l[i].Commands = fix, commands
		}
	}
	return l
}

func (l findingList) findings() []finding.Finding {
	findings := make([]finding.Finding, len(l))
	for i, d := range l {
		findings[i] = d.Finding
	}
	return findings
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
