package report

import (
	"fmt"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// A diagnosisPage has none of a diagnosis's facts, and so shows no more of the user's files than the terminal does.
type diagnosisPage struct {
	Comparison *beforeAndAfter
	Findings   []finding.Finding
	Observed   []finding.Evidence
	Unchecked  []finding.Unchecked
}

type beforeAndAfter struct {
	Title, Incomparable, Prediction string
	Charts                          []barChart
	Header                          []string
	Rows                            [][]string // the figures that have no chart
}

// DiagnosisHTML is one page that loads nothing else, for a diagnosis that this version of kvtune made at the given time.
func DiagnosisHTML(d diagnose.Diagnosis, version string, made time.Time) ([]byte, error) {
	return render("diagnosis.html", frame[diagnosisPage]{
		Title: "kvtune " + diagnose.Command, Version: version, Time: made, Headline: d.Verdict,
		Text: textOf(func(p *Printer) { p.Diagnosis(d) }),
		Body: diagnosisPage{Comparison: beforeAndAfterOf(d.Comparison), Findings: d.Findings, Observed: d.Observed, Unchecked: d.Unchecked},
	})
}

func beforeAndAfterOf(c *diagnose.Comparison) *beforeAndAfter {
	if c == nil {
		return nil
	}
	const lower = "the mean; " + lowerIsBetter
	charts := slices.DeleteFunc([]barChart{
		comparisonChart(c, barChart{Title: transferTimeName, Hint: lower}, func(f *diagnose.Figures) unit.Duration { return f.TransferTime }),
		comparisonChart(c, barChart{Title: ttftName, Hint: lower, Cap: ttftCap(c.MaxTTFT, unit.Duration.String)}, func(f *diagnose.Figures) unit.Duration { return f.TTFT }),
		comparisonChart(c, barChart{Title: rateName, Hint: higherIsBetter}, func(f *diagnose.Figures) unit.Rate { return f.Rate }),
	}, barChart.Empty)
	rows := comparisonRows(c)
	for i, row := range rows {
		rows[i] = row[:3] // a name, before and after; all that tune predicts is in the charts
	}
	isCharted := func(row []string) bool {
		return slices.ContainsFunc(charts, func(chart barChart) bool { return chart.Title == row[0] })
	}
	return &beforeAndAfter{
		Title: comparisonTitle(c), Incomparable: incomparableNote(c), Prediction: predictionNote(c),
		Charts: charts, Header: rows[0], Rows: slices.DeleteFunc(rows[1:], isCharted),
	}
}

// comparisonChart gives a chart its bars. A figure that was not seen has no bar, and one that tune does not predict has no row.
func comparisonChart[T interface {
	unit.Duration | unit.Rate
	fmt.Stringer
}](c *diagnose.Comparison, chart barChart, of func(*diagnose.Figures) T) barChart {
	for _, column := range comparisonColumns(c) {
		bar := chartBar{Label: column.title, Figure: "not seen"}
		bar.Kind = map[*diagnose.Figures]barKind{&c.Before: beforeBar, &c.After: recommendedBar, c.Predicted: optionalBar}[column.Figures]
		if value := of(column.Figures); value > 0 {
			bar.Figure, bar.amount = value.String(), float64(value)
			bar.OverCap = chart.Cap != nil && bar.amount > chart.Cap.amount
		} else if column.Figures == c.Predicted {
			continue
		}
		chart.Bars = append(chart.Bars, bar)
	}
	return chart.scaled()
}
