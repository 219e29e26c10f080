package deploy

import (
	"bytes"
	"fmt"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"
)

// A workerOffset is where a worker's first line starts, before and after an edit.
type workerOffset struct{ before, after int }

// Diff is the change in unified form, or "". To keep secrets out, it has no context lines, and masks the user's words on a
// changed line that may hold one. It is written here because the library gives wrong ranges without context.
func (c *Change) Diff() string {
	if !c.Changed() {
		return ""
	}
	var out strings.Builder
	fmt.Fprintf(&out, "--- %s\n+++ %[1]s\n", c.Path)
	mark := ""
	if bytes.HasPrefix(c.source.data, []byte("\ufeff")) {
		mark = "\ufeff" // so that patch finds the first line
	}
	before, at, line, grown := mark+c.source.content, 0, 1, 0
	for _, edit := range c.edits(mark) {
		line, at = line+strings.Count(before[at:edit.Start], "\n"), edit.Start
		removed, added := slices.Collect(strings.Lines(before[edit.Start:edit.End])), slices.Collect(strings.Lines(edit.New))
		hideSecrets(removed, added, c.prompt)
		fmt.Fprintf(&out, "@@ -%s +%s @@\n", lineRange(line, len(removed)), lineRange(line+grown, len(added)))
		grown += len(added) - len(removed)
		for i, text := range slices.Concat(removed, added) {
			out.WriteString(map[bool]string{true: "-", false: "+"}[i < len(removed)] + text)
			if !strings.HasSuffix(text, "\n") {
				out.WriteString("\n\\ No newline at end of file\n")
			}
		}
	}
	return out.String()
}

// lineRange formats a hunk's range. An empty one is named by the line before it, as in diff.
func lineRange(first, count int) string { return fmt.Sprintf("%d,%d", first-1+min(count, 1), count) }

// edits compares the texts worker by worker, since past a hundred differences the library reports unchanged lines as
// changed.
func (c *Change) edits(mark string) (edits []udiff.Edit) {
	before, after := mark+c.source.content, mark+c.after
	var from workerOffset
	for _, to := range append(slices.Clip(c.offsets), workerOffset{len(c.source.content), len(c.after)}) {
		if to.before == 0 && len(c.source.content) > 0 {
			continue // the mark is part of the first line
		}
		if to = (workerOffset{to.before + len(mark), to.after + len(mark)}); to.before < from.before || to.after < from.after || to.before > len(before) {
			continue
		}
		for _, edit := range udiff.Lines(before[from.before:to.before], after[from.after:to.after]) {
			edit.Start, edit.End = from.before+edit.Start, from.before+edit.End
			if last := len(edits) - 1; last >= 0 && edits[last].End == edit.Start {
				edits[last].End, edits[last].New = edit.End, edits[last].New+edit.New
			} else {
				edits = append(edits, edit)
			}
		}
		from = to
	}
	return edits
}

// lineStarts ends with the length of the text.
func lineStarts(text string) []int {
	starts := make([]int, 1, strings.Count(text, "\n")+2)
	for line := range strings.Lines(text) {
		starts = append(starts, starts[len(starts)-1]+len(line))
	}
	return starts
}
