package report

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
)

var severityColours = map[finding.Severity]colour{finding.Error: red, finding.Warning: yellow, finding.Note: bold}

func (p *Printer) findings(findings []finding.Finding) {
	for _, f := range findings {
		p.gap()
		p.line(severityColours[f.Severity], fmt.Sprintf("%s: %s", f.Severity, f.ID))
		p.wrap(plain, "  ", f.Summary)
		p.evidence("    ", f.Evidence)
		for _, symptom := range f.Symptoms {
			p.wrap(plain, "  explains: ", fmt.Sprintf("%s (%s)", symptom.Summary, symptom.ID))
			p.evidence("    ", symptom.Evidence)
		}
		if f.Fix != "" {
			p.wrap(plain, "  fix: ", f.Fix)
		}
		for _, command := range f.Commands {
			p.line(green, "    "+command)
		}
		if f.Gain != "" {
			p.wrap(plain, "  gain: ", f.Gain)
		}
	}
}

func (p *Printer) evidence(indent string, evidence []finding.Evidence) {
	for _, e := range evidence {
		p.wrap(plain, indent+"> ", e.String())
	}
}

func (p *Printer) unchecked(unchecked []finding.Unchecked) {
	if len(unchecked) > 0 {
		p.heading("Not checked")
	}
	for _, u := range unchecked {
		text := u.What
		if u.Why != "" {
			text += ": " + u.Why
		}
		p.wrap(plain, "  - ", text)
		if u.Command != "" {
			p.line(plain, "      "+u.Command)
		}
	}
}
