package report

import (
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/result"
)

// An Injection is the document of kvtune inject.
type Injection struct {
	result.Header
	Changed   bool           `json:"changed"`
	Written   bool           `json:"written"`
	Files     []InjectedFile `json:"files"`
	Warnings  []string       `json:"warnings"`
	Pending   string         `json:"pending,omitempty"`   // what is left for --stage tx
	Unapplied []string       `json:"unapplied,omitempty"` // what is left to do by hand
}

// An InjectedFile is what became of one file.
type InjectedFile struct {
	Path    string           `json:"path"`
	Changed bool             `json:"changed"`
	Workers []deploy.Outcome `json:"workers,omitempty"`
	Diff    string           `json:"diff,omitempty"`
}

// UpToDate reports whether the files had all of the recommendation already.
func (d *Injection) UpToDate() bool { return !d.Changed && len(d.Unapplied) == 0 }

// Diff is the changes to all files, as one patch.
func (d *Injection) Diff() string {
	var diff strings.Builder
	for _, file := range d.Files {
		diff.WriteString(file.Diff)
	}
	return diff.String()
}

// Status says in one line what became of a file.
func (d *Injection) Status(file InjectedFile) string {
	leftAlone := slices.ContainsFunc(file.Workers, func(w deploy.Outcome) bool { return w.LeftAlone != "" })
	switch {
	case !file.Changed && (len(d.Unapplied) > 0 || leftAlone):
		return file.Path + " has nothing more that kvtune can change"
	case !file.Changed:
		return file.Path + " needs no change"
	case d.Written:
		return "wrote " + file.Path
	case strings.Contains(file.Diff, redact.Mask):
		return file.Path + " is out of date; --write applies the change (the diff hides what may be secret, so patch cannot apply it)"
	}
	return file.Path + " is out of date; --write applies the diff"
}
