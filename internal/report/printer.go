// Package report turns results into text for people.
package report

import (
	"fmt"
	"io"
	"os"
	"strings"
	"unicode/utf8"

	"golang.org/x/term"

	"github.com/kvtune/kvtune/internal/finding"
)

const (
	// widest keeps prose readable in wide windows, and is the width used for files and pipes.
	widest    = 100
	narrowest = 40
)

type colour string

const (
	plain  colour = ""
	bold   colour = "1"
	red    colour = "1;31"
	green  colour = "32"
	yellow colour = "1;33"
)

// A Printer writes to a terminal or a file. No control character in the text that it is given gets through.
type Printer struct {
	out      io.Writer
	width    int
	coloured bool
	started  bool
}

// NewPrinter fits the output to the terminal, if out is one. It honours NO_COLOR.
func NewPrinter(out io.Writer) *Printer {
	p := &Printer{out: out, width: widest}
	if columns, ok := terminalWidth(out); ok {
		p.width = min(max(columns, narrowest), widest)
		p.coloured = os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
	}
	return p
}

func terminalWidth(out io.Writer) (int, bool) {
	file, ok := out.(*os.File)
	if !ok {
		return 0, false
	}
	columns, _, err := term.GetSize(int(file.Fd()))
	if columns == 0 {
		columns = widest
	}
	return columns, err == nil
}

func (p *Printer) line(c colour, text string) {
	p.started = true
	text = strings.TrimRight(finding.Printable(text), " ")
	if p.coloured && c != plain {
		text = "\x1b[" + string(c) + "m" + text + "\x1b[0m"
	}
	fmt.Fprintln(p.out, text)
}

// gap separates two parts.
func (p *Printer) gap() {
	if p.started {
		p.line(plain, "")
	}
}

func (p *Printer) heading(text string) {
	p.gap()
	p.wrap(bold, "", text)
}

// wrap breaks text at spaces. The first line starts with lead, and the others line up under its end.
func (p *Printer) wrap(c colour, lead, text string) {
	indent := strings.Repeat(" ", utf8.RuneCountInString(lead))
	current, empty := lead, true
	for word := range strings.FieldsSeq(text) {
		if !empty && utf8.RuneCountInString(current+word) > p.width {
			p.line(c, current)
			current = indent
		}
		current, empty = current+word+" ", false
	}
	p.line(c, current)
}

// table lines up rows under an indent of two. The first row is the header.
func (p *Printer) table(rows [][]string) {
	for _, line := range align(rows) {
		p.line(plain, "  "+line)
	}
}

func align(rows [][]string) []string {
	var widths []int
	for _, row := range rows {
		for column, cell := range row {
			if column == len(widths) {
				widths = append(widths, 0)
			}
			widths[column] = max(widths[column], utf8.RuneCountInString(cell))
		}
	}
	lines := make([]string, len(rows))
	for i, row := range rows {
		for column, cell := range row {
			lines[i] += fmt.Sprintf("%-*s  ", widths[column], cell)
		}
	}
	return lines
}
