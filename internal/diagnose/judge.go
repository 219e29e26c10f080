// Package diagnose judges collected facts: why throughput is low, and what to do about it.
package diagnose

import (
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/probe"
)

// Facts is everything that was collected. Judging is a pure function of it.
type Facts struct {
	Link *probe.Link `json:"link,omitempty"`
}

// A rule looks for one kind of finding.
type rule struct {
	id       finding.ID
	explains []finding.ID // findings that are folded under this one
	check    func(*Facts) []finding.Finding
}

// JudgeLink gives the findings that a probe alone supports, the most important first.
func JudgeLink(link *probe.Link) []finding.Finding {
	findings := []finding.Finding{}
	for _, r := range linkRules {
		for _, f := range r.check(&Facts{Link: link}) {
			f.ID = r.id
			findings = append(findings, f)
		}
	}
	finding.Sort(findings)
	return findings
}
