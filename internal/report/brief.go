package report

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

// A short report fits one screen of this many lines, in a window of at least that many columns.
const screenLines, screenColumns = 30, 80

// fitScreen draws the fullest report that fits a screen. draw leaves out more at each step of cut, up to mostCut.
func (p *Printer) fitScreen(mostCut int, draw func(p *Printer, cut int)) {
	cut := 0
	for ; cut < mostCut; cut++ {
		var text strings.Builder
		draw(&Printer{out: &text, width: max(p.width, screenColumns)}, cut)
		if strings.Count(text.String(), "\n") <= screenLines {
			break
		}
	}
	draw(p, cut)
}

// brief is the short report of a tune, a bench or a fleet.
func (p *Printer) brief(r *result.Result) {
	s := summarise(r)
	findings := slices.DeleteFunc(slices.Clone(r.Findings), func(f finding.Finding) bool { return f.Severity == finding.Note })
	// What does not fit goes in this order: the findings' fixes, their summaries, blank lines, the bars, and the reasons for settings.
	noBlanks, noBars, noReasons := 2*len(findings)+1, 2*len(findings)+2, 2*len(findings)+3
	p.fitScreen(noReasons, func(p *Printer, cut int) {
		p.dense = cut >= noBlanks
		if cut >= noBars {
			s.Bars = nil
		}
		p.answer(s)
		p.settings(s.Settings, cut < noReasons)
		p.paragraph(s.Remarks...)
		p.briefFindings(findings, cut)
		p.paragraph(s.Measured, "--details has the rest.")
		p.next(s.Next)
	})
}

// answer starts the short report and the long one.
func (p *Printer) answer(s summary) {
	p.wrap(bold, "", s.Headline[0])
	if len(s.Headline) > 1 {
		p.wrap(plain, "", joinSentences(s.Headline[1:]...))
	}
	if len(s.Caveats) > 0 {
		p.wrap(yellow, "", joinSentences(s.Caveats...))
	}
	p.timeBars(s.Bars)
}

func (p *Printer) paragraph(sentences ...string) {
	if text := joinSentences(sentences...); text != "" {
		p.gap()
		p.wrap(plain, "", text)
	}
}

// next keeps a command on one line, so that it can be copied.
func (p *Printer) next(step result.Next) {
	const lead = "Next: "
	if step.Advice == "" {
		p.line(bold, lead+step.Command)
		return
	}
	p.wrap(bold, lead, step.Advice)
	if step.Command != "" {
		p.line(bold, strings.Repeat(" ", len(lead))+step.Command)
	}
}

// timeBars drops the rates, and then the spreads, where the window has no room for them.
func (p *Printer) timeBars(bars []timeBar) {
	if len(bars) == 0 {
		return
	}
	var longest unit.Duration
	for _, b := range bars {
		longest = max(longest, b.Time)
	}
	const fullBar, shortBar = 20, 6
	var lines []string
	for _, form := range []struct{ columns, barWidth int }{{5, fullBar}, {5, 2 * shortBar}, {4, shortBar}, {3, shortBar}, {2, 0}} {
		var rows [][]string
		for _, b := range bars {
			row := []string{tableIndent + b.Label, b.Figure(), "", "", ""}
			if b.Time > 0 && len(bars) > 1 {
				row[2] = strings.Repeat("#", max(1, int(math.Round(float64(form.barWidth)*float64(b.Time)/float64(longest)))))
			}
			if b.Spread() != "" {
				row[3] = "(" + b.Spread() + ")"
			}
			if b.Time > 0 {
				row[4] = b.Rate.String()
			}
			rows = append(rows, row[:form.columns])
		}
		if lines = align(rows); textWidth(lines[0])-len(columnGap) <= p.width {
			break
		}
	}
	p.gap()
	for i, line := range lines {
		p.line(map[barKind]colour{recommendedBar: green, optionalBar: green}[bars[i].Kind], line)
	}
}

// settings puts each reason beside its setting, or under it where there is too little room.
func (p *Printer) settings(groups []settingGroup, withReasons bool) {
	const leastRoom = 30
	column := 0
	for _, g := range groups {
		for _, s := range g.Settings {
			if width := textWidth(tableIndent + s.Text + columnGap); width <= p.width-leastRoom {
				column = max(column, width)
			}
		}
	}
	for i, g := range groups {
		if i == 0 {
			p.gap()
		}
		p.wrap(bold, "", g.Where)
		for _, s := range g.Settings {
			switch lead := tableIndent + s.Text + columnGap; {
			case s.Why == "" || !withReasons:
				p.wrap(plain, tableIndent, s.Text)
			case textWidth(lead) <= column:
				p.wrap(plain, fmt.Sprintf("%-*s", column, lead), s.Why)
			default:
				p.wrap(plain, tableIndent, s.Text)
				p.wrap(plain, tableIndent+tableIndent, s.Why)
			}
		}
	}
}

// briefFindings gives a summary and a fix for each finding. Each step of cut takes a fix from the last one that has it,
// and once none has, a summary. Every finding is at least named.
func (p *Printer) briefFindings(findings []finding.Finding, cut int) {
	withFix := len(findings) - cut
	withSummary := max(0, min(len(findings), withFix+len(findings)))
	if len(findings) > 0 {
		p.gap()
	}
	for i, f := range findings[:withSummary] {
		text := f.Summary
		if i < withFix {
			text = joinSentences(text, f.Fix)
		}
		lines := fold(fmt.Sprintf("%s (%s): %s", f.Severity, f.ID, text), p.width, p.width-len(tableIndent))
		p.line(severityColours[f.Severity], lines[0])
		for _, line := range lines[1:] {
			p.line(severityColours[f.Severity], tableIndent+line)
		}
	}
	var names []string
	for _, f := range findings[withSummary:] {
		if name := fmt.Sprintf("%s (%s)", f.Severity, f.ID); !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	if names != nil {
		p.wrap(severityColours[findings[withSummary].Severity], "", "See --details for: "+strings.Join(names, ", ")+".")
	}
}
