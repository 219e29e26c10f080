// Package report turns results into text for people.
package report

import (
	"fmt"
	"io"
	"os"
	"strings"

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
	// Details asks for the long report, from a command that has a short one too.
	Details bool

	out      io.Writer
	width    int // of prose
	window   int // of the terminal, or 0 for a file or a pipe
	coloured bool
	started  bool
	dense    bool // leaves out the blank lines between parts
}

// NewPrinter fits the output to the terminal, if out is one. It honours NO_COLOR.
func NewPrinter(out io.Writer) *Printer {
	p := &Printer{out: out, width: widest}
	if columns, ok := terminalWidth(out); ok {
		p.window = max(columns, narrowest)
		p.width = min(p.window, widest)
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
	if p.started && !p.dense {
		p.line(plain, "")
	}
}

func (p *Printer) heading(text string) {
	p.gap()
	p.wrap(bold, "", text)
}

// wrap breaks text at spaces. The first line starts with lead, and the others line up under its end.
func (p *Printer) wrap(c colour, lead, text string) { p.wrapAt(p.width, c, lead, text) }

func (p *Printer) wrapAt(width int, c colour, lead, text string) {
	room, indent := width-textWidth(lead), strings.Repeat(" ", textWidth(lead))
	for _, line := range fold(text, room, room) {
		// A long word moves left, rather than have the terminal cut it.
		if excess := textWidth(line) - room; excess > 0 && textWidth(line) <= p.window {
			if lead != indent {
				p.line(c, lead)
			}
			lead = indent[min(excess, len(indent)):]
		}
		p.line(c, lead+line)
		lead = indent
	}
}

// fold breaks text at spaces into at least one line. A word is never cut, since it may be a path or a value to copy.
func fold(text string, firstWidth, laterWidth int) []string {
	lines, width := []string{""}, firstWidth
	for word := range strings.FieldsSeq(text) {
		switch current := &lines[len(lines)-1]; {
		case *current == "":
			*current = word
		case textWidth(*current)+1+textWidth(word) <= width:
			*current += " " + word
		default:
			lines, width = append(lines, word), laterWidth
		}
	}
	return lines
}
