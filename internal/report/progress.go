package report

import (
	"fmt"
	"io"
	"os"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
)

const eraseLine = "\r\x1b[K"

// Progress is one line that is rewritten on a terminal, and plain lines elsewhere.
type Progress struct {
	out     io.Writer
	started time.Time
	last    string
}

// NewProgress starts the clock.
func NewProgress(out io.Writer) *Progress { return &Progress{out: out, started: time.Now()} }

func (p *Progress) terminal() (width int, ok bool) {
	width, ok = terminalWidth(p.out)
	return width, ok && os.Getenv("TERM") != "dumb"
}

// Step shows what is being done now. In a log, a step that repeats is written once.
func (p *Progress) Step(step string) {
	line := []rune(fmt.Sprintf("[%2.0f s] %s", time.Since(p.started).Seconds(), finding.Printable(step)))
	if width, ok := p.terminal(); ok {
		fmt.Fprint(p.out, eraseLine+string(line[:min(len(line), width-1)]))
	} else if step != p.last {
		fmt.Fprintln(p.out, string(line))
	}
	p.last = step
}

// Done clears the line, for what is printed next.
func (p *Progress) Done() {
	if _, ok := p.terminal(); ok && p.last != "" {
		fmt.Fprint(p.out, eraseLine)
	}
	p.last = ""
}

// OverProgress wraps the stream of a log, so that on a terminal each of its lines replaces the progress line.
func OverProgress(out io.Writer) io.Writer {
	if _, ok := NewProgress(out).terminal(); ok {
		return erasingWriter{out}
	}
	return out
}

type erasingWriter struct{ out io.Writer }

func (w erasingWriter) Write(line []byte) (int, error) {
	fmt.Fprint(w.out, eraseLine)
	return w.out.Write(line)
}
