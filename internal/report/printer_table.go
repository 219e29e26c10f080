package report

import (
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	tableIndent = "  "
	columnGap   = "  "
	// narrowestProse is the least room in which a column of sentences still reads well.
	narrowestProse = 20
)

func textWidth(text string) int { return utf8.RuneCountInString(text) }

// table lines up rows, of which the first is the header. In a file or a pipe, each row is one line. A window that is
// too narrow loses nothing: the last column wraps, or the columns come in parts that each repeat the first.
func (p *Printer) table(rows [][]string) {
	widths := columnWidths(rows)
	last := len(widths) - 1
	for last > 0 && widths[last] == 0 {
		last--
	}
	if p.window == 0 || last < 1 {
		p.tablePart(rows, 1, len(widths))
		return
	}
	for from := 1; from <= last; {
		to, used := from, len(tableIndent)+widths[0]
		for to <= last && used+len(columnGap)+widths[to] <= p.window {
			used += len(columnGap) + widths[to]
			to++
		}
		if to == from || (to == last && p.window-used-len(columnGap) >= narrowestProse) {
			to++
		}
		if from > 1 {
			p.gap()
		}
		p.tablePart(rows, from, to)
		from = to
	}
}

// tablePart prints the first column and those in [from, to), and wraps the last of them at the window's edge.
func (p *Printer) tablePart(rows [][]string, from, to int) {
	part := make([][]string, len(rows))
	for i, row := range rows {
		part[i] = slices.Concat(row[:min(1, len(row))], row[min(from, len(row)):min(to, len(row))])
	}
	widths := columnWidths(part)
	lastStart := len(tableIndent)
	for _, width := range widths[:max(0, len(widths)-1)] {
		lastStart += width + len(columnGap)
	}
	for _, line := range align(part) {
		cells := []rune(strings.TrimRight(tableIndent+line, " "))
		if p.window == 0 || len(cells) <= max(p.window, lastStart) {
			p.line(plain, string(cells))
			continue
		}
		lead, last := string(cells[:lastStart]), string(cells[lastStart:])
		if p.window-lastStart < narrowestProse {
			p.line(plain, lead)
			lead = tableIndent + tableIndent
		}
		p.wrapAt(p.window, plain, lead, last)
	}
}

func columnWidths(rows [][]string) []int {
	var widths []int
	for _, row := range rows {
		for column, cell := range row {
			if column == len(widths) {
				widths = append(widths, 0)
			}
			widths[column] = max(widths[column], textWidth(cell))
		}
	}
	return widths
}

// align pads each cell to the width of its column, with a gap after it.
func align(rows [][]string) []string {
	widths := columnWidths(rows)
	lines := make([]string, len(rows))
	for i, row := range rows {
		var line strings.Builder
		for column, cell := range row {
			fmt.Fprintf(&line, "%-*s%s", widths[column], cell, columnGap)
		}
		lines[i] = line.String()
	}
	return lines
}
