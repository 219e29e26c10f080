package report

import (
	"slices"

	"github.com/kvtune/kvtune/internal/unit"
)

const lowerIsBetter, higherIsBetter = "lower is better", "higher is better"

// A barChart is horizontal bars on one scale that starts at zero, and perhaps a cap drawn across them.
type barChart struct {
	Title, Hint string
	Bars        []chartBar
	Cap         *chartCap
}

// A chartBar is given its amounts in any one unit, and barChart.scaled turns those into lengths.
type chartBar struct {
	Label, Figure, Spread string
	Kind                  barKind
	OverCap               bool
	amount, low, high     float64

	Length, Low, High percent
	Excess            percent // the part of Length that is beyond the cap
}

type chartCap struct {
	Label  string
	amount float64

	At       percent
	OffScale bool
}

// ttftCap is nil if there is no cap. Its amount is in the unit of a unit.Duration.
func ttftCap(limit unit.Duration, inWords func(unit.Duration) string) *chartCap {
	if limit <= 0 {
		return nil
	}
	return &chartCap{Label: "TTFT cap " + inWords(limit), amount: float64(limit)}
}

// Empty reports whether no bar has a known amount.
func (c barChart) Empty() bool {
	return !slices.ContainsFunc(c.Bars, func(b chartBar) bool { return b.amount > 0 })
}

// MissesCap reports whether the bar that the chart is about, and not just one that it is compared with, is over the cap.
func (c barChart) MissesCap() bool {
	return slices.ContainsFunc(c.Bars, func(b chartBar) bool { return b.OverCap && (b.Kind == recommendedBar || b.Kind == pairBar) })
}

// scaled lets the longest bar, or the cap, take the whole width.
func (c barChart) scaled() barChart {
	// A cap that is further out than so many times the longest bar would squeeze the bars until they all look alike.
	const furthestCap = 4
	whole := 0.0
	for _, b := range c.Bars {
		whole = max(whole, b.amount, b.high)
	}
	if c.Cap != nil {
		c.Cap.OffScale = c.Cap.amount > furthestCap*whole
		if !c.Cap.OffScale {
			whole = max(whole, c.Cap.amount)
			c.Cap.At = percentOf(c.Cap.amount, whole)
		}
	}
	for i := range c.Bars {
		b := &c.Bars[i]
		b.Length, b.Low, b.High = percentOf(b.amount, whole), percentOf(b.low, whole), percentOf(b.high, whole)
		if c.Cap != nil && b.amount > c.Cap.amount {
			b.Excess = b.Length - c.Cap.At
		}
	}
	return c
}
