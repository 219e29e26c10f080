package report

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/diagnose"
)

// Diagnosis prints the verdict, the findings, the figures behind them and what stays open.
func (p *Printer) Diagnosis(d diagnose.Diagnosis) {
	p.wrap(bold, "", d.Verdict)
	p.comparison(d.Comparison)
	p.findings(d.Findings)
	if len(d.Observed) > 0 {
		p.heading("Observed")
	}
	for _, seen := range d.Observed {
		p.wrap(plain, "  - ", seen.String())
	}
	p.unchecked(d.Unchecked)
}

// Explanation prints what a finding means.
func (p *Printer) Explanation(e diagnose.Explanation) {
	p.wrap(bold, "", fmt.Sprintf("%s: %s", e.ID, e.Title))
	p.gap()
	p.wrap(plain, "", e.Meaning)
	p.gap()
	p.wrap(plain, "Raised: ", e.Raised)
	p.gap()
	p.wrap(plain, "Fix: ", e.Fix)
}

// Explanations lists the findings.
func (p *Printer) Explanations(all []diagnose.Explanation) {
	rows := [][]string{{"finding", "meaning"}}
	for _, e := range all {
		rows = append(rows, []string{string(e.ID), e.Title})
	}
	p.table(rows)
}
