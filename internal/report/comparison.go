package report

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/diagnose"
)

const noFigure = "-"

// figure shows a value, or noFigure for the zero that stands for unknown.
func figure[T interface {
	comparable
	fmt.Stringer
}](value T) string {
	if value == *new(T) {
		return noFigure
	}
	return value.String()
}

// The figures of speed, which the page draws as bars.
const rateName, transferTimeName, ttftName = "KV rate", "transfer time", "TTFT"

// A comparisonColumn is a deployment before a change, after it, or as tune predicted it.
type comparisonColumn struct {
	title string
	*diagnose.Figures
}

func comparisonColumns(c *diagnose.Comparison) []comparisonColumn {
	columns := []comparisonColumn{{"before", &c.Before}, {"after", &c.After}}
	if c.Predicted != nil {
		columns = append(columns, comparisonColumn{"tune predicted", c.Predicted})
	}
	return columns
}

// comparisonRows is a header, then a row for each figure.
func comparisonRows(c *diagnose.Comparison) [][]string {
	rows := [][]string{{""}, {rateName}, {transferTimeName}, {ttftName}, {"failed transfers"}, {"transfer size"}, {"requests a second"}}
	for _, column := range comparisonColumns(c) {
		failures, perSecond := noFigure, noFigure
		if column.Failures != nil {
			failures = fmt.Sprintf("%.0f", *column.Failures)
		}
		if column.PerSecond > 0 {
			perSecond = fmt.Sprintf("%.3g", column.PerSecond)
		}
		for i, cell := range []string{column.title, figure(column.Rate), figure(column.TransferTime), figure(column.TTFT), failures, figure(column.Size), perSecond} {
			rows[i] = append(rows[i], cell)
		}
	}
	return rows
}

func comparisonTitle(c *diagnose.Comparison) string { return "Against " + c.Before.Source }

// predictionNote is "" without a prediction.
func predictionNote(c *diagnose.Comparison) string {
	if c.Predicted == nil {
		return ""
	}
	return fmt.Sprintf("The prediction is from %s (%s), with all that it recommends and nothing else on the link.", c.Predicted.Source, c.Predicted.Basis.Describe())
}

// incomparableNote is "" if the speeds can be compared.
func incomparableNote(c *diagnose.Comparison) string {
	if c.Incomparable == "" {
		return ""
	}
	return "The speeds cannot be compared: " + c.Incomparable + "."
}

func (p *Printer) comparison(c *diagnose.Comparison) {
	if c == nil {
		return
	}
	p.heading(comparisonTitle(c))
	p.table(comparisonRows(c))
	if note := predictionNote(c); note != "" {
		p.wrap(plain, "  ", note)
	}
	if note := incomparableNote(c); note != "" {
		p.wrap(bold, "  ", note)
	}
}
