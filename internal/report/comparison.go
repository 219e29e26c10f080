package report

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/diagnose"
)

const noFigure = "-"

// figure shows one, which is zero where it is not known.
func figure[T interface {
	comparable
	fmt.Stringer
}](value T) string {
	if value == *new(T) {
		return noFigure
	}
	return value.String()
}

func (p *Printer) comparison(c *diagnose.Comparison) {
	if c == nil {
		return
	}
	rows := [][]string{{""}, {"KV rate"}, {"transfer time"}, {"TTFT"}, {"failed transfers"}, {"transfer size"}, {"requests a second"}}
	column := func(title string, f diagnose.Figures) {
		failures, perSecond := noFigure, noFigure
		if f.Failures != nil {
			failures = fmt.Sprintf("%.0f", *f.Failures)
		}
		if f.PerSecond > 0 {
			perSecond = fmt.Sprintf("%.3g", f.PerSecond)
		}
		for i, cell := range []string{title, figure(f.Rate), figure(f.TransferTime), figure(f.TTFT), failures, figure(f.Size), perSecond} {
			rows[i] = append(rows[i], cell)
		}
	}
	column("before", c.Before)
	column("after", c.After)
	if c.Predicted != nil {
		column("tune predicted", *c.Predicted)
	}
	p.heading("Against " + c.Before.Source)
	p.table(rows)
	if c.Predicted != nil {
		p.wrap(plain, "  ", "The prediction is from "+c.Predicted.Source+", with all that it recommends and nothing else on the link.")
	}
	if c.Incomparable != "" {
		p.wrap(bold, "  ", "The speeds cannot be compared: "+c.Incomparable+".")
	}
}
