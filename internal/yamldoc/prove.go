package yamldoc

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

// ErrUnproven is wrapped by the error for an edit whose result does not parse to the intended values.
var ErrUnproven = errors.New("this cannot be edited without changing something else")

// ErrTooLarge is wrapped by the error for an edit after which the file could not be read again.
var ErrTooLarge = fmt.Errorf("the edit would take the file past the limit of %s", MaxSize)

// TooLarge is that error for a file.
func TooLarge(name string) error {
	return finding.WithHint(fmt.Errorf("%s: %w", name, ErrTooLarge), "move its workers to a file of their own")
}

// Apply gives the edited file, once a second parse has shown that it holds the intended changes and no other.
func (e *Editor) Apply() (*File, error) {
	if e.err != nil || len(e.touched)+len(e.splices) == 0 {
		return e.file, e.err
	}
	for _, host := range e.touched {
		if inner := e.embedded[host.embedded]; inner != nil {
			if _, err := inner.Apply(); err != nil {
				return nil, err
			}
			e.changes[host].rewrites = inner.splices
		}
	}
	thinned := map[*Node]bool{}
	for _, n := range e.touched {
		switch c := e.changes[n]; {
		case c.removed && !thinned[n.parent]:
			thinned[n.parent] = true
			e.spliceRemovals(n.parent)
		case len(c.rewrites) > 0:
			if err := e.spliceRewrites(n, c); err != nil {
				return nil, err
			}
		}
	}
	// Of the lines that go below one line, those of the innermost collection come first.
	slices.SortStableFunc(e.splices, func(a, b textfile.Splice) int {
		return cmp.Or(cmp.Compare(a.Start, b.Start), cmp.Compare(depthBelow(b), depthBelow(a)))
	})
	text, err := textfile.Apply(e.file.text, e.splices)
	switch {
	case err == nil && text == e.file.text && len(e.touched) == 0:
		return e.file, nil
	case unit.Bytes(len(text)) > MaxSize:
		return nil, TooLarge(e.file.Name)
	case err == nil:
		if edited, err := Parse(e.file.Name, text); err == nil && e.holds(edited) {
			return edited, nil
		}
	}
	if len(e.touched) == 0 {
		return nil, fmt.Errorf("%s: %w", e.file.Name, ErrUnproven)
	}
	return nil, e.touched[0].Errorf("%w", ErrUnproven)
}

// depthBelow is the indentation of a splice that starts a new line. Any other goes ahead of those.
func depthBelow(s textfile.Splice) int {
	if lines := strings.TrimLeft(s.Text, "\r\n"); lines != s.Text && s.Start == s.End {
		return len(lines) - len(strings.TrimLeft(lines, " "))
	}
	return math.MaxInt
}

func (e *Editor) holds(edited *File) bool {
	return slices.EqualFunc(e.file.Documents, edited.Documents, e.matchesAfterEdit)
}

// matchesAfterEdit reports whether after equals n as written, with its aliases unexpanded and the changes made.
func (e *Editor) matchesAfterEdit(n, after *Node) bool {
	own := e.changes[n]
	if own != nil && own.replacement != nil {
		return own.replacement.is(after)
	}
	rest := after.children
	takes := func(values []Value) bool {
		taken := rest[:min(len(values), len(rest))]
		rest = rest[len(taken):]
		return slices.EqualFunc(values, taken, Value.is)
	}
	for i, child := range n.children {
		if c := e.changes[child]; c != nil && !takes(c.before) {
			return false
		}
		if n.IsMap() {
			i |= 1 // a key goes with its value
		}
		if e.isRemoved(n.children[i]) {
			continue
		}
		if len(rest) == 0 || !e.matchesAfterEdit(child, rest[0]) {
			return false
		}
		rest = rest[1:]
	}
	return (own == nil || takes(own.after)) && len(rest) == 0 && Value{kind: n.kind, text: n.text, tag: n.tag, anchor: n.anchor}.equalsShallow(after)
}

// equalsShallow compares all but the children.
func (v Value) equalsShallow(n *Node) bool {
	return v.kind == n.kind && v.text == n.text && v.anchor == n.anchor && (v.kind != yaml.ScalarNode || v.tag == n.tag)
}

func (v Value) is(n *Node) bool {
	return v.equalsShallow(n) && slices.EqualFunc(v.children, n.children, Value.is)
}
