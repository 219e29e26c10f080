package report

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/kvtune/kvtune/internal/result"
)

var markNames = map[result.Mark]string{result.Pasted: "pasted", result.Base: "yours", result.Pick: "PICK"}

// The columns of the table of candidates. A narrow window loses them from the last.
const (
	columnLabel = iota
	columnFresh
	columnAged
	columnRuns
	columnTime
	columnCount
)

// candidates prints the table of what was tried, with bars where there is room.
func (p *Printer) candidates(r *result.Result) {
	p.heading(fmt.Sprintf("Gbit/s, as median (quartiles); basis %s", r.Basis))
	hasAged := slices.ContainsFunc(r.Candidates, func(c result.Candidate) bool { return c.Aged.Known() })
	var lines []string
	const indent, shortestBar, longestBar = 2, 6, 24
	room := 0
	for columns := columnCount; columns > columnFresh; columns-- {
		lines = align(candidateRows(r.Candidates, columns, hasAged, columns > columnAged+1))
		if room = p.width - indent - utf8.RuneCountInString(lines[0]); room >= shortestBar || (room >= -2 && columns <= columnRuns) {
			break
		}
	}
	fastest := 0.0
	for _, c := range r.Candidates {
		fastest = max(fastest, float64(c.Fresh.Median))
	}
	p.line(plain, "  "+lines[0])
	for i, c := range r.Candidates {
		line, lineColour := "  "+lines[i+1], plain
		if room >= shortestBar && len(r.Candidates) > 1 && c.Fresh.Known() {
			line += strings.Repeat("#", int(math.Ceil(float64(c.Fresh.Median)/fastest*float64(min(room, longestBar)))))
		}
		if c.Has(result.Pick) {
			lineColour = green
		}
		p.line(lineColour, line)
		if c.Failure != "" {
			p.wrap(red, "    ", c.Failure)
		}
	}
}

func candidateRows(candidates []result.Candidate, columns int, hasAged, spread bool) [][]string {
	rows := [][]string{{"TX/RX segment, other", "rate", "aged", "runs", "p50 / p99"}}
	if hasAged {
		rows[0][columnFresh] = "fresh"
	}
	for _, c := range candidates {
		label := c.Label
		for _, mark := range c.Marks {
			if name := markNames[mark]; name != "" {
				label += " [" + name + "]"
			}
		}
		row := []string{label, c.Fresh.String(), c.Aged.String(), strconv.Itoa(len(c.Fresh.Samples)), c.P50.String() + " / " + c.P99.String()}
		if !spread && hasAged {
			row[columnFresh], row[columnAged] = c.Fresh.Median.Number(), c.Aged.Median.Number()
		}
		if !c.Fresh.Known() {
			row = []string{label, "failed", "", "", ""}
		}
		rows = append(rows, row)
	}
	for i := range rows {
		if rows[i] = rows[i][:columns]; !hasAged && columns > columnAged {
			rows[i] = slices.Delete(rows[i], columnAged, columnAged+1)
		}
	}
	return rows
}
