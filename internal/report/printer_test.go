package report

import (
	"fmt"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"pgregory.net/rapid"
)

func TestATableLosesNoWordInAnyWindow(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		rows := make([][]string, rapid.IntRange(1, 5).Draw(t, "rows"))
		var words []string
		for i := range rows {
			rows[i] = []string{fmt.Sprint("row", i)}
			for range rapid.IntRange(0, 8).Draw(t, "cells") {
				from := len(words)
				for range rapid.IntRange(0, 9).Draw(t, "words") {
					words = append(words, fmt.Sprintf("é%d.", len(words)))
				}
				rows[i] = append(rows[i], strings.Join(words[from:], " "))
			}
		}
		columns := rapid.IntRange(narrowest, 120).Draw(t, "columns")
		text := inWindow(columns, func(p *Printer) { p.table(rows) })
		for line := range strings.SplitSeq(text, "\n") {
			assert.LessOrEqual(t, textWidth(line), columns, line)
		}
		for _, word := range words {
			assert.Equal(t, 1, strings.Count(text, word), word)
		}
	})
}

func TestAWideTableIsSplitOnlyInAWindow(t *testing.T) {
	rows := [][]string{{"flows", "Gbit/s", "round trip", "resent", "limited by"}, {"8", "23.1", "1.20 ms", "0.01%", "the link"}}
	assert.Equal(t, "  flows  Gbit/s  round trip  resent\n  8      23.1    1.20 ms     0.01%\n\n  flows  limited by\n  8      the link\n",
		inWindow(40, func(p *Printer) { p.table(rows) }))

	rows[1][4] = strings.Repeat("long ", widest)
	var piped strings.Builder
	NewPrinter(&piped).table(rows)
	assert.Equal(t, 2, strings.Count(piped.String(), "\n"))
}

func TestAnEmptyColumnGetsNoPart(t *testing.T) {
	full := strings.Repeat("x", 35)
	assert.Equal(t, "  a  "+full+"\n", inWindow(40, func(p *Printer) { p.table([][]string{{"a", full, ""}}) }))
}

func TestALongWordMovesLeft(t *testing.T) {
	const word = "--prefill-tokens-per-second-of-all"
	assert.Equal(t, "  the flags\n      "+word+"\n            and\n      "+word+"\n",
		inWindow(40, func(p *Printer) { p.wrap(plain, "  the flags ", word+" and "+word) }))
}

func TestProgressInALog(t *testing.T) {
	var log strings.Builder
	progress := NewProgress(OverProgress(&log))
	for _, step := range []string{"racing", "racing", "\x1b[2Jconfirming"} {
		progress.Step(step)
	}
	progress.Done()
	assert.Regexp(t, `^\[ *\d+ s\] racing\n\[ *\d+ s\] \x{fffd}\[2Jconfirming\n$`, log.String())
}
