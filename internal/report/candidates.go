package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	shortestBar, longestBar = 10, 24
	// shortestLabel holds two segment sizes and a mark. A longer label wraps before a figure is given up.
	shortestLabel = 20
	labelHeader   = "TX/RX segment, other"
)

var markNames = map[result.Mark]string{result.Base: "your present env", result.Pick: "recommended env", result.Recommended: "recommended, with NIXL setting"}

func markedLabel(c *result.Candidate) string {
	label := c.Label
	for _, mark := range c.Marks {
		if name := markNames[mark]; name != "" {
			label += " (" + name + ")"
		}
	}
	return label
}

// A comparison is the candidates of a result, as the terminal and the page both show them.
type comparison struct {
	candidates []result.Candidate
	hasAged    bool
	fastest    unit.Rate
}

func compare(candidates []result.Candidate) comparison {
	all := comparison{candidates: candidates}
	for _, c := range candidates {
		all.hasAged = all.hasAged || c.Aged.Known()
		all.fastest = max(all.fastest, c.Fresh.Median, c.Aged.Median)
	}
	return all
}

// header names the figures. The rates come first, and the others follow by falling importance.
func (all comparison) header() (names []string, rates int) {
	if all.hasAged {
		return []string{freshColumn, agedColumn, "runs", "p50 / p99"}, 2
	}
	return []string{"rate", "runs", "p50 / p99"}, 1
}

func (all comparison) figures(c *result.Candidate) []string {
	figures := []string{c.Fresh.String(), c.Aged.String(), strconv.Itoa(len(c.Fresh.Samples)), ""}
	if c.P50 > 0 {
		figures[3] = c.P50.String() + " / " + c.P99.String()
	}
	if !c.Fresh.Known() {
		figures = []string{"failed", "", "", ""}
	}
	if !all.hasAged {
		return slices.Delete(figures, 1, 2)
	}
	return figures
}

// bar draws a rate in at most room cells. One candidate alone has nothing to be compared with.
func (all comparison) bar(rate unit.Rate, room int) string {
	if len(all.candidates) < 2 || rate <= 0 || room < 1 {
		return ""
	}
	return strings.Repeat("#", max(1, int(math.Round(float64(rate/all.fastest)*float64(min(room, longestBar))))))
}

func (p *Printer) tableWidth() int { return max(p.width, p.window) }

func colourOf(c *result.Candidate) colour {
	if c.Has(result.Pick) || c.Has(result.Recommended) {
		return green
	}
	return plain
}

// candidates prints what was tried. In any window, each rate keeps its spread and its bar.
func (p *Printer) candidates(r *result.Result) {
	p.heading(fmt.Sprintf("Gbit/s as median (quartiles), %s", r.Basis.Describe()))
	all := compare(r.Candidates)
	names, fewest := all.header()
	barRoom := shortestBar
	if len(r.Candidates) == 1 {
		fewest, barRoom = len(names), 0
	}
	longestLabel := len(labelHeader)
	for _, c := range r.Candidates {
		longestLabel = max(longestLabel, textWidth(markedLabel(&c)))
	}
	for shown := len(names); shown >= fewest; shown-- {
		rows := [][]string{names[:shown]}
		for _, c := range r.Candidates {
			rows = append(rows, all.figures(&c)[:shown])
		}
		figures := align(rows)
		if room := p.tableWidth() - len(tableIndent) - len(columnGap) - textWidth(figures[0]) - barRoom; room >= shortestLabel {
			p.candidateRows(all, figures, min(room, longestLabel))
			return
		}
	}
	p.candidateBlocks(all, fewest)
}

// candidateRows gives each candidate a row. The figures are lined up, and start with their header.
func (p *Printer) candidateRows(all comparison, figures []string, labelWidth int) {
	start := func(label string) string { return fmt.Sprintf("%s%-*s%s", tableIndent, labelWidth, label, columnGap) }
	p.line(plain, start(labelHeader)+figures[0])
	room := p.tableWidth() - textWidth(start("")+figures[0])
	twoToned := false
	for i, c := range all.candidates {
		slower, faster := all.bar(c.Slowest(), room), all.bar(max(c.Fresh.Median, c.Aged.Median), room)
		twoToned = twoToned || slower != faster
		label := fold(markedLabel(&c), labelWidth, labelWidth-1)
		p.line(colourOf(&c), start(label[0])+figures[i+1]+slower+strings.Repeat("-", len(faster)-len(slower)))
		for _, rest := range label[1:] {
			p.line(colourOf(&c), tableIndent+" "+rest)
		}
		p.failure(&c)
	}
	if twoToned {
		p.wrap(plain, tableIndent, "Bars: # up to the slower of the two rates, - up to the faster.")
	}
}

// candidateBlocks gives each of the first figures a line of its own, for a narrow window.
func (p *Printer) candidateBlocks(all comparison, shown int) {
	names, rates := all.header()
	var rows [][]string
	for _, c := range all.candidates {
		for i, figure := range all.figures(&c)[:shown] {
			rows = append(rows, []string{tableIndent + tableIndent + names[i], figure})
		}
	}
	lines := align(rows)
	stacked := textWidth(lines[0]) >= p.tableWidth() // there is no room for a bar, so each name goes above its figure
	if stacked {
		for i := range rows {
			rows[i][0] = tableIndent + tableIndent
		}
		lines = align(rows)
	}
	for i, c := range all.candidates {
		p.wrap(colourOf(&c), tableIndent, markedLabel(&c))
		for j, line := range lines[i*shown : (i+1)*shown] {
			if j < rates {
				line += all.bar([]unit.Rate{c.Fresh.Median, c.Aged.Median}[j], p.tableWidth()-textWidth(line))
			}
			if !c.Fresh.Known() && j > 0 {
				break
			}
			if stacked {
				p.line(colourOf(&c), tableIndent+tableIndent+names[j])
			}
			p.line(colourOf(&c), line)
		}
		p.failure(&c)
	}
}

func (p *Printer) failure(c *result.Candidate) {
	if c.Failure != "" {
		p.wrap(red, tableIndent+tableIndent, c.Failure)
	}
}
