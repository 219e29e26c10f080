package report

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// A chart is rates, from zero, over a quantity that doubles. Places count from the top left, as SVG's do.
type chart struct {
	Title, Caption string
	XName          string
	Series         []series
	Ceilings       []ceiling
	XTicks, YTicks []tick
}

type series struct {
	Name, Class string
	Points      []point
}

type point struct {
	quantity float64
	label    string
	Rate     unit.Estimate
	Picked   bool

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

func segmentChart(r *result.Result) chart {
	fresh, aged := series{Name: "fresh server", Class: "first"}, series{Name: "aged server", Class: "second"}
	besides := "" // what the points have in common
	for _, c := range r.Candidates {
		if c.Segment > 0 {
			at := point{quantity: float64(c.Segment), label: ucxenv.FormatSize(c.Segment), Picked: c.Has(result.Pick) || c.Has(result.Recommended)}
			if besides = assignments(c.Env.Prefill.Without(ucxenv.TXSegSize, ucxenv.RXSegSize)); c.Threads != r.Transfer.Threads {
				besides = strings.TrimSpace(fmt.Sprintf("%s num_threads=%d", besides, c.Threads.NumThreads))
			}
			fresh.add(at, c.Fresh)
			aged.add(at, c.Aged)
		}
	}
	c := chart{
		Title: "KV rate against segment size", XName: "segment size",
		Caption: fmt.Sprintf("Medians, with whiskers over the quartiles of repeated runs; basis %s. UCX's default TX segment is %s.",
			r.Basis, ucxenv.FormatSize(ucxenv.DefaultTXSegment)),
		Series: []series{fresh, aged},
	}
	if besides != "" {
		c.Caption += " Every point also has " + besides + "."
	}
	if slices.ContainsFunc(fresh.Points, func(p point) bool { return p.Picked }) {
		c.Caption += " The ring marks the pick."
	}
	if l := r.Link; l != nil {
		c.Ceilings = slices.DeleteFunc([]ceiling{
			{Name: "link's ceiling", Class: "many", Rate: max(l.MultiFlow, l.SingleFlow)}, {Name: "one flow", Class: "one", Rate: l.SingleFlow},
		}, func(c ceiling) bool { return c.Rate <= 0 })
	}
	return c.laidOut()
}

func flowChart(l *probe.Link) chart {
	c := chart{Title: "Link rate against TCP flows", XName: "flows", Caption: "Goodput of plain TCP at the receiver, all flows together."}
	if l == nil {
		return c
	}
	for i, sender := range unit.Roles() {
		s := series{Name: fmt.Sprintf("%s to %s", sender, sender.Other()), Class: []string{"first", "second"}[i]}
		for _, sample := range l.FlowsFrom(sender) {
			s.add(point{quantity: float64(sample.Flows), label: strconv.Itoa(sample.Flows)}, unit.EstimateOf([]unit.Rate{sample.Rate}))
		}
		c.Series = append(c.Series, s)
	}
	return c.laidOut()
}

// add leaves out what was not measured, which is not zero.
func (s *series) add(p point, rate unit.Estimate) {
	if rate.Known() && p.quantity > 0 {
		p.Rate, p.Tooltip = rate, fmt.Sprintf("%s, %s: %s Gbit/s", s.Name, p.label, rate)
		s.Points = append(s.Points, p)
	}
}

// laidOut drops the empty series, and places all the rest.
func (c chart) laidOut() chart {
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
			p.X, p.Y, p.Low, p.High = across(p.quantity, least, most), y(p.Rate.Median), y(p.Rate.Low), y(p.Rate.High)
			p.Previous, previous = previous, p
			if label := (tick{p.label, p.X}); !slices.Contains(c.XTicks, label) {
				c.XTicks = append(c.XTicks, label)
			}
		}
	}
	return c
}

// across places a quantity on a logarithmic axis.
func across(quantity, least, most float64) percent {
	const margin = 4
	if least == most {
		return 50
	}
	return percent(margin + (100-2*margin)*math.Log(quantity/least)/math.Log(most/least))
}

// axisSteps gives up to five round steps that pass highest.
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
