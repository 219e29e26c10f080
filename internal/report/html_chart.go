package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"

	"github.com/kvtune/kvtune/internal/unit"
)

// A lineChart plots rates on an axis that starts at zero, against a quantity on a logarithmic axis.
// Places are measured from the top left, as in SVG.
type lineChart struct {
	Title, Subtitle, Caption string
	XName                    string
	Series                   []series
	Ceilings                 []ceiling
	XTicks, YTicks           []tick
}

type series struct {
	Name, Class string
	Points      []point
}

type point struct {
	quantity float64
	label    string
	Rate     unit.Estimate
	Ringed   bool

	Tooltip         string
	X, Y, Low, High percent
	Previous        *point
}

type ceiling struct {
	Name, Class string
	Rate        unit.Rate
	Y           percent
}

type tick struct {
	Label string
	At    percent
}

// add leaves out a rate that was not measured, so that it is not drawn as zero.
func (s *series) add(p point, rate unit.Estimate) {
	if rate.Known() && p.quantity > 0 {
		p.Rate, p.Tooltip = rate, fmt.Sprintf("%s, %s: %s Gbit/s", s.Name, p.label, rate)
		s.Points = append(s.Points, p)
	}
}

// laidOut drops the empty series, and places all the rest.
func (c lineChart) laidOut() lineChart {
	c.Series = slices.DeleteFunc(c.Series, func(s series) bool { return len(s.Points) == 0 })
	least, most, highest := math.Inf(1), 0.0, unit.Rate(0)
	for _, s := range c.Series {
		slices.SortStableFunc(s.Points, func(a, b point) int { return cmp.Compare(a.quantity, b.quantity) })
		for _, p := range s.Points {
			least, most, highest = min(least, p.quantity), max(most, p.quantity), max(highest, p.Rate.Median, p.Rate.High)
		}
	}
	for _, line := range c.Ceilings {
		highest = max(highest, line.Rate)
	}
	step, steps := axisSteps(highest)
	y := func(rate unit.Rate) percent { return 100 - percentOf(rate, step*unit.Rate(steps)) }
	for i := range steps + 1 {
		rate := step * unit.Rate(i)
		c.YTicks = append(c.YTicks, tick{strconv.FormatFloat(float64(rate), 'g', 6, 64), y(rate)})
	}
	for i := range c.Ceilings {
		c.Ceilings[i].Y = y(c.Ceilings[i].Rate)
	}
	for _, s := range c.Series {
		var previous *point
		for i := range s.Points {
			p := &s.Points[i]
			p.X, p.Y, p.Low, p.High = logPlace(p.quantity, least, most), y(p.Rate.Median), y(p.Rate.Low), y(p.Rate.High)
			p.Previous, previous = previous, p
			if label := (tick{p.label, p.X}); !slices.Contains(c.XTicks, label) {
				c.XTicks = append(c.XTicks, label)
			}
		}
	}
	return c
}

// logPlace places a quantity on a logarithmic axis.
func logPlace(quantity, least, most float64) percent {
	const margin = 4
	if least == most {
		return 50
	}
	return percent(margin + (100-2*margin)*math.Log(quantity/least)/math.Log(most/least))
}

// axisSteps divides an axis into at most five round steps, so that it ends above highest.
func axisSteps(highest unit.Rate) (step unit.Rate, steps int) {
	const mostSteps = 5
	if highest <= 0 {
		return 1, 1
	}
	decade := unit.Rate(math.Pow(10, math.Floor(math.Log10(float64(highest/mostSteps)))))
	for _, factor := range []unit.Rate{1, 2, 5, 10} {
		if step = factor * decade; step*mostSteps > highest {
			break
		}
	}
	return step, int(highest/step) + 1
}
