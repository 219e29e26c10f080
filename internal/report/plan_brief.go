package report

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/unit"
)

// Plan prints a plan, the answer first.
func (p *Printer) Plan(doc *Plan) {
	if p.Details {
		p.planDetails(doc)
		return
	}
	// What does not fit goes in this order: the table, the bars, blank lines, the notes from the last, and then the
	// findings' fixes and their summaries.
	const noTable, noBars, noBlanks = 1, 2, 3
	noNotes := noBlanks + len(doc.Notes)
	p.fitScreen(noNotes+2*len(doc.Findings), func(p *Printer, cut int) {
		p.dense = cut >= noBlanks
		p.planAnswer(doc)
		if cut < noBars {
			p.timeBars(planBars(&doc.Plan))
		}
		p.planSettings(doc)
		if cut < noTable {
			p.topSplits(doc)
		}
		p.briefFindings(doc.Findings, max(0, cut-noNotes))
		p.planNotes(doc.Notes, max(0, min(noNotes-cut, len(doc.Notes))))
		p.paragraph(planBasis(doc), "--details has every split and assumption.")
		p.next(doc.Next)
	})
}

// planAnswer starts the short report and the long one.
func (p *Printer) planAnswer(doc *Plan) {
	if len(doc.Obstacles) > 0 || doc.Shortage != nil {
		p.wrap(bold, "", doc.Verdict)
		p.wrap(plain, "", doc.KV.Line)
		return
	}
	p.wrap(bold, "", doc.KV.Line)
	p.wrap(bold, "", doc.Verdict)
}

// planKVLine adds the user's present env, where a saved result has measured one.
func planKVLine(p *plan.Plan) string {
	line := describeKV(p.Transfer, p.KV.KV)
	if rate := p.Network.DeployedRate; rate > 0 {
		line += fmt.Sprintf(" With your present env it takes %s.", describeTime(plan.TransferTime(p.Transfer, rate)))
	}
	return line
}

func planBars(p *plan.Plan) []timeBar {
	var bars []timeBar
	add := func(label string, kind barKind, rate unit.Rate) {
		if rate > 0 {
			bars = append(bars, timeBar{Label: label, Kind: kind, Rate: rate, Time: plan.TransferTime(p.Transfer, rate)})
		}
	}
	n := p.Network
	defaults := "UCX's defaults"
	if n.DefaultAssumed {
		defaults += " (assumed)"
	}
	add(defaults, beforeBar, n.DefaultRate)
	add("your present env", beforeBar, n.DeployedRate)
	add(map[plan.Origin]string{
		plan.Given: "tuned (assumed)", plan.Probed: "tuned (assumed)", plan.Benched: "the env of the bench", plan.Tuned: "recommended",
	}[n.Origin], recommendedBar, p.KV.Rate)
	return bars
}

func (p *Printer) planSettings(doc *Plan) {
	if !doc.Best.Fits {
		return
	}
	p.heading(fmt.Sprintf("Run %s: %s", doc.Best.Name(), describeSplit(&doc.Plan)))
	p.wrap(plain, "  why: ", splitReason(&doc.Plan))
	p.wrap(bold, "", fmt.Sprintf("Set the router's prefill policy to %s", doc.Router.Policy))
	p.wrap(plain, "  why: ", doc.Router.Why)
}

// topSplits compares the best split with the next few, and with not splitting.
func (p *Printer) topSplits(doc *Plan) {
	if !doc.Best.Fits {
		return
	}
	rows := [][]string{{"GPUs", "requests/s", "TTFT"}}
	add := func(name string, o plan.Outcome) {
		row := []string{name, threeDigits(o.RequestsPerSecond), describeTime(o.TTFT)}
		if !o.MeetsTTFT {
			row = append(row, "over the cap")
		}
		rows = append(rows, row)
	}
	for _, s := range append([]plan.Split{doc.Best}, doc.rivals(rivalsNamed)...) {
		add(s.Name(), s.Outcome)
	}
	if doc.Colocated.Fits {
		add("not split", doc.Colocated.Outcome)
	}
	p.gap()
	p.table(rows)
}

// planNotes prints the first few notes, and counts the rest.
func (p *Printer) planNotes(notes []string, shown int) {
	for _, note := range notes[:shown] {
		p.wrap(yellow, string(finding.Note)+": ", note)
	}
	if shown < len(notes) {
		p.wrap(yellow, string(finding.Note)+": ", fmt.Sprintf("--details has %d more on how far to trust these figures.", len(notes)-shown))
	}
}

// planBasis says what the figures rest on.
func planBasis(doc *Plan) string {
	from := "the GPU's spec sheet"
	if doc.Measured != (plan.Measured{}) {
		from += " and your measurements"
	}
	text := fmt.Sprintf("Requests/s and TTFT are estimates from %s, for %s. The link's %s is %s.", from, describePlanned(&doc.Plan), doc.KV.Rate, doc.Link.Source)
	if doc.Network.DefaultAssumed {
		text += " The rate with UCX's defaults is assumed."
	}
	return text
}
