package report

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

func inWindow(columns int, draw func(*Printer)) string {
	var out strings.Builder
	draw(&Printer{out: &out, window: columns, width: min(columns, widest)})
	return out.String()
}

func assertFitsWindow(t *testing.T, columns int, text string) {
	t.Helper()
	for line := range strings.SplitSeq(text, "\n") {
		assert.LessOrEqual(t, textWidth(line), columns, line)
	}
}

func TestCandidatesKeepSpreadAndBarsInEveryWindow(t *testing.T) {
	slow, ageless := drawnPair(), drawnPair()
	for i, c := range slow.Candidates {
		if c.Fresh.Known() {
			slow.Candidates[i].Fresh, slow.Candidates[i].Aged = spreadAround(c.Fresh.Median/1000), spreadAround(c.Aged.Median/1000)
		}
		ageless.Candidates[i].Aged = unit.Estimate{}
	}
	for _, r := range []*result.Result{drawnPair(), slow, ageless} {
		for columns := narrowest; columns <= 120; columns++ {
			text := inWindow(columns, func(p *Printer) { p.candidates(r) })
			assertFitsWindow(t, columns, text)
			for _, c := range r.Candidates {
				for _, rate := range []unit.Estimate{c.Fresh, c.Aged} {
					if rate.Known() {
						_, after, found := strings.Cut(text, rate.String())
						line, _, _ := strings.Cut(after, "\n")
						assert.True(t, found && strings.Contains(line, "#"), "%s in:\n%s", rate, text)
					}
				}
			}
			for _, word := range []string{"(recommended", "put_zcopy", "threads", "killed"} {
				assert.Contains(t, text, word)
			}
		}
	}
}

func TestCandidatesAt80And40Columns(t *testing.T) {
	r := drawnPair()
	r.Candidates = append(r.Candidates[:1], r.Candidates[6:]...)
	assert.Equal(t, `Gbit/s as median (quartiles), measured with UCX on host memory
  TX/RX segment, other      just started      fragmented        runs
  UCX defaults              4.00 (3.60-4.40)  3.00 (2.70-3.30)  5     ##
  2m/2m                     failed
    the trial process crashed: signal: killed
  512k/512k,                20.0 (18.0-22.0)  12.5 (11.2-13.8)  5     ######----
   RNDV_SCHEME=put_zcopy,
   8 threads
  Bars: # up to the slower of the two rates, - up to the faster.
`, inWindow(80, func(p *Printer) { p.candidates(r) }))
	assert.Contains(t, inWindow(40, func(p *Printer) { p.candidates(r) }), `
  UCX defaults
    just started  4.00 (3.60-4.40)  #
    fragmented    3.00 (2.70-3.30)  #
  2m/2m
    just started  failed
`)
}

func TestOneCandidateKeepsEveryFigure(t *testing.T) {
	r := drawnPair()
	r.Candidates = r.Candidates[:1]
	for columns := narrowest; columns <= 120; columns++ {
		text := inWindow(columns, func(p *Printer) { p.candidates(r) })
		assertFitsWindow(t, columns, text)
		assert.Contains(t, text, "2147 ms / 2863 ms")
		assert.NotContains(t, text, "#")
	}
}
