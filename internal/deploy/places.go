package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// A place is where one variable is written. Places are comparable, and equal where they are the same text.
type place interface {
	set(e *editor, value string) error
	remove(e *editor)
	// written is what restore needs besides the value to give back the same bytes. It is "" for a value without quotes.
	written() string
	restore(e *editor, original originalValue) error
	// excerpts gives the text of the value, in which a connector's config may stand.
	excerpts(f *File) []excerpt
}

// An insertionPoint is where new variables are added. Insertion points are comparable too.
type insertionPoint interface {
	add(e *editor, env ucxenv.Set) error
}

// An editor collects one round of changes to a file.
type editor struct {
	yaml    *yamldoc.Editor // nil for a script or an env file
	text    string
	splices []textfile.Splice // to such a file
	// leaving is every place that this round removes, so that a statement can be deleted once all of its words are.
	leaving map[place]bool
	marks   ledger
}

func (f *File) edit(marks ledger) *editor {
	e := &editor{text: f.text, leaving: map[place]bool{}, marks: marks}
	if f.yaml != nil {
		e.yaml = f.yaml.Edit()
	}
	return e
}

// A revision is a file's text after a round. A YAML file comes parsed.
type revision struct {
	text string
	yaml *yamldoc.File
}

func (e *editor) apply() (revision, error) {
	if e.yaml == nil {
		text, err := textfile.Apply(e.text, e.splices)
		return revision{text: text}, err
	}
	edited, err := e.yaml.Apply()
	switch {
	case errors.Is(err, yamldoc.ErrTooLarge):
		return revision{}, err
	case errors.Is(err, yamldoc.ErrShared):
		return revision{}, uneditable{err, "in a copy for each worker in place of the alias, or at the anchor; for Compose, --format compose prints an override file"}
	case err != nil:
		return revision{}, uneditable{err, "there by hand, or write that part in plain block style and run again"}
	}
	return revision{edited.Text(), edited}, nil
}

func errorAt(w *Server, format string, args ...any) error {
	return fmt.Errorf("%s "+format, append([]any{w}, args...)...)
}

// A noInsertionPoint refuses new variables, and says why.
type noInsertionPoint struct {
	node       *yamldoc.Node
	why, where string
}

func (h noInsertionPoint) add(_ *editor, env ucxenv.Set) error {
	return uneditable{h.node.Errorf("%s cannot be set for one role here: %s", someOf(env.Names()), h.why), h.where}
}

// An uneditable is an error for an edit that the user can still make by hand, at the place that it names.
type uneditable struct {
	error
	where string
}

func (u uneditable) Unwrap() error { return u.error }

// withBlock adds to such a refusal the lines to paste.
func withBlock(err error, env ucxenv.Pair) error {
	refusal, ok := errors.AsType[uneditable](err)
	if !ok {
		return err
	}
	block := "on both roles, " + cmp.Or(assignments(env.Prefill), "nothing")
	if !maps.Equal(env.Prefill, env.Decode) {
		block = fmt.Sprintf("on prefill, %s; on decode, %s", cmp.Or(assignments(env.Prefill), "nothing"), cmp.Or(assignments(env.Decode), "nothing"))
	}
	return finding.WithHint(err, "set the variables %s, and restart all workers together (`kvtune env` prints them in other forms): %s", refusal.where, block)
}
