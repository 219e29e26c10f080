package diagnose

import (
	"cmp"
	_ "embed"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/kvtune/kvtune/internal/finding"
)

// An Explanation describes one kind of finding.
type Explanation struct {
	ID      finding.ID `json:"id"`
	Group   string     `json:"group"`
	Title   string     `json:"title"`
	Meaning string     `json:"meaning"`
	Raised  string     `json:"raised"` // on what evidence, and how severely
	Fix     string     `json:"fix"`
}

// explanationText has a "# group" line before each group, and for each finding a line "## id: title" and
// three paragraphs: the meaning, when it is raised, and the fix. docs/findings.md is generated from it.
//
//go:embed explanations.txt
var explanationText string

// Explanations describes every finding.
func Explanations() []Explanation {
	var all []Explanation
	group := ""
	paragraphs := strings.Split(explanationText, "\n\n")
	text := func(i int) string { return strings.Join(strings.Fields(paragraphs[i]), " ") }
	for i := range paragraphs {
		if name, ok := strings.CutPrefix(text(i), "# "); ok {
			group = name
		}
		if heading, ok := strings.CutPrefix(text(i), "## "); ok {
			id, title, _ := strings.Cut(heading, ": ")
			all = append(all, Explanation{finding.ID(id), group, title, text(i + 1), text(i + 2), text(i + 3)})
		}
	}
	return all
}

// Explain gives the finding whose id is nearest to name, and whether name is that id.
func Explain(name string) (nearest Explanation, exact bool) {
	name = strings.ReplaceAll(strings.ToLower(strings.TrimSpace(name)), "_", "-")
	distance := func(e Explanation) int {
		if name != "" && name != string(e.ID) && strings.Contains(string(e.ID), name) {
			return 1
		}
		return levenshtein.ComputeDistance(name, string(e.ID))
	}
	nearest = slices.MinFunc(Explanations(), func(a, b Explanation) int { return cmp.Compare(distance(a), distance(b)) })
	return nearest, string(nearest.ID) == name
}
