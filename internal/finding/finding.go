// Package finding is the one form in which kvtune says that something is wrong, or could not be checked.
package finding

import (
	"fmt"
	"slices"
)

// Severity ranks a finding. An Error makes the command exit with 3.
type Severity string

// The severities, from the worst.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Note    Severity = "note"
)

// Rank is 0 for the worst severity and grows from there.
func (s Severity) Rank() int { return slices.Index([]Severity{Error, Warning, Note}, s) }

// A Finding is one cause, with what shows it and what cures it.
type Finding struct {
	ID       ID         `json:"id"`
	Severity Severity   `json:"severity"`
	Summary  string     `json:"summary"`
	Evidence []Evidence `json:"evidence,omitempty"`
	Fix      string     `json:"fix,omitempty"`      // what to do, in a sentence or two
	Commands []string   `json:"commands,omitempty"` // lines to paste; kvtune never runs them
	Gain     string     `json:"gain,omitempty"`     // what the fix should bring, and where that figure comes from
	Symptoms []Finding  `json:"symptoms,omitempty"` // findings that this one explains
}

// Evidence is a quotation or a measurement.
type Evidence struct {
	Source string `json:"source,omitempty"` // a file name, or what measured it
	Line   int    `json:"line,omitempty"`
	Text   string `json:"text"`
}

func (e Evidence) String() string {
	switch {
	case e.Line > 0:
		return fmt.Sprintf("%s:%d: %s", e.Source, e.Line, e.Text)
	case e.Source != "":
		return e.Source + ": " + e.Text
	}
	return e.Text
}

// Unchecked is something that could not be looked at. It is never a pass.
type Unchecked struct {
	What    string `json:"what"`
	Why     string `json:"why,omitempty"`
	Command string `json:"command,omitempty"` // what would settle it
}

// Sort puts the worst first and keeps the order among equals.
func Sort(findings []Finding) {
	slices.SortStableFunc(findings, func(a, b Finding) int { return a.Severity.Rank() - b.Severity.Rank() })
}

// HasError reports whether an error stands.
func HasError(findings []Finding) bool {
	return slices.ContainsFunc(findings, func(f Finding) bool { return f.Severity == Error })
}
