package report

import (
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

// A resultPage is what the template shows of a tune, a bench, a fleet or a probe.
type resultPage struct {
	*result.Result
	Summary summary
	Picture barChart
	// Errors come before the settings, which do not cure them. OtherFindings come after.
	Errors, OtherFindings []finding.Finding
	Unchecked             []finding.Unchecked

	Matrix    *pairMatrix
	EnvBlocks []envBlock
	Multipath *multipathSetup
	Curves    []lineChart
	Tried     triedTable
	LinkChart []lineChart
	LinkFacts []fact
	RunFacts  []fact
}

type fact struct{ Name, Text string }

// HTML is one page that loads nothing else. It ends with the long form of the report that asText prints.
func HTML(r *result.Result, asText func(*Printer, *result.Result)) ([]byte, error) {
	page := resultPage{
		Result: r, Unchecked: r.Unchecked, Matrix: pairMatrixOf(&r.Fleet), Multipath: multipathSetupOf(r),
		Curves: segmentCharts(r), Tried: triedTableOf(r), LinkChart: flowCharts(r.Link), LinkFacts: linkFactsOf(r.Link), RunFacts: runFactsOf(r),
	}
	if r.Command == "probe" && r.Link != nil {
		page.Summary, page.Picture, page.Unchecked = summariseProbe(r), linkBars(r.Link), uncheckedOfProbe(r)
	} else {
		page.Summary = summarise(r)
		page.Picture = kvTimeBars(page.Summary)
	}
	if r.Tuned() {
		page.EnvBlocks = append(envBlocksOf(r), nodeEnvOf(r.Nodes)...)
	}
	for _, f := range r.Findings {
		if f.Severity == finding.Error {
			page.Errors = append(page.Errors, f)
		} else {
			page.OtherFindings = append(page.OtherFindings, f)
		}
	}
	return render("result.html", frame[resultPage]{
		Title: fmt.Sprintf("kvtune %s: %s", r.Command, subjectOf(r)), Version: r.Version, Time: r.Time,
		Headline: page.Summary.Headline[0], Lede: joinSentences(page.Summary.Headline[1:]...),
		Body: page, Text: textOf(func(p *Printer) { asText(p, r) }),
	})
}

func subjectOf(r *result.Result) string {
	switch {
	case r.IsFleet():
		return fmt.Sprintf("%d nodes", len(r.Nodes))
	case r.Loopback:
		return "loopback"
	case r.Link != nil:
		return r.Link.Prefill.Name + " to " + r.Link.Decode.Name
	}
	return "one pair"
}

// kvTimeBars is the picture of before and after.
func kvTimeBars(s summary) barChart {
	chart := barChart{Title: "Time for one request's KV", Hint: lowerIsBetter, Cap: ttftCap(s.Cap, describeTime)}
	for _, b := range s.Bars {
		chart.Bars = append(chart.Bars, chartBar{
			Label: b.Label, Figure: b.Figure(), Spread: b.Spread(), Kind: b.Kind, OverCap: b.OverCap,
			amount: float64(b.Time), low: float64(b.Shortest), high: float64(b.Longest),
		})
	}
	if slices.ContainsFunc(chart.Bars, func(b chartBar) bool { return b.Spread != "" }) {
		chart.Hint += "; the range covers the middle half of the runs"
	}
	return chart.scaled()
}

// summariseProbe leads with the worst fault, or else with the link's rate.
func summariseProbe(r *result.Result) summary {
	s := summary{Caveats: caveatsOf(r)}
	faulty := len(r.Findings) > 0 && r.Findings[0].Severity != finding.Note
	if faulty {
		s.Headline = []string{r.Findings[0].Summary}
	}
	if r.Link.MultiFlow > 0 {
		s.Headline = append(s.Headline, fmt.Sprintf("Plain TCP gets %s with many flows.", r.Link.MultiFlow))
	} else {
		s.Headline = append(s.Headline, "The link's rate was not measured.")
	}
	if !faulty && !r.Loopback {
		s.Headline = append(s.Headline, noFault)
	}
	return s
}

func linkBars(l *probe.Link) barChart {
	bar := func(label string, kind barKind, rate unit.Rate) chartBar {
		return chartBar{Label: label, Kind: kind, Figure: limitedRate(rate, "", ""), amount: float64(rate)}
	}
	return barChart{
		Title: "Rate of plain TCP", Hint: higherIsBetter,
		Bars: []chartBar{bar("one flow", beforeBar, l.SingleFlow), bar("many flows", recommendedBar, l.MultiFlow)},
	}.scaled()
}

func linkFactsOf(l *probe.Link) []fact {
	if l == nil {
		return nil
	}
	return knownFacts(
		fact{"Prefill", linkEnd(&l.Prefill)}, fact{"Decode", linkEnd(&l.Decode)}, fact{"Path MTU", pathMTU(l)}, fact{"Round trip", roundTrip(l)},
		fact{"One flow", limitedRate(l.SingleFlow, "", l.SingleFlowLimit)}, fact{"Many flows", limitedRate(l.MultiFlow, "", l.MultiFlowLimit)})
}

func runFactsOf(r *result.Result) []fact {
	if len(r.Candidates) == 0 {
		return nil
	}
	facts := []fact{
		{"Transfer", describeTransfer(r)}, {"Transport", r.Setup.Transport},
		{"Prefill", describeEnd(r.Setup.Prefill)}, {"Decode", describeEnd(r.Setup.Decode)}, {"Fallback", r.Setup.Fallback},
	}
	if !r.Tuned() && isEmpty(r.Env) {
		facts = append(facts, fact{"Env", "UCX's defaults"})
	}
	for _, note := range r.Notes {
		facts = append(facts, fact{"Note", note})
	}
	return knownFacts(facts...)
}

func knownFacts(facts ...fact) []fact {
	return slices.DeleteFunc(facts, func(f fact) bool { return f.Text == "" })
}
