package yamldoc

import (
	"errors"
	"fmt"
	"slices"

	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/textfile"
)

// ErrUnproven is wrapped by the error for an edit whose result does not parse to the intended values.
var ErrUnproven = errors.New("this cannot be edited without changing something else")

// Apply gives the edited text, once a second parse has shown that it holds the intended changes and no other.
func (e *Editor) Apply() (string, error) {
	if e.err != nil || len(e.touched) == 0 {
		return e.file.text, e.err
	}
	for _, host := range e.touched {
		if inner := e.embedded[host.embedded]; inner != nil {
			if _, err := inner.Apply(); err != nil {
				return "", err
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
				return "", err
			}
		}
	}
	text, err := textfile.Apply(e.file.text, e.splices)
	if err != nil || !e.holds(text) {
		return "", e.touched[0].Errorf("%w", ErrUnproven)
	}
	return text, nil
}

// SameAs returns an error unless text differs from the file in comments and white space at most.
func (f *File) SameAs(text string) error {
	if !f.Edit().holds(text) {
		return fmt.Errorf("%s: %w", f.Name, ErrUnproven)
	}
	return nil
}

func (e *Editor) holds(text string) bool {
	edited, err := Parse(e.file.Name, text)
	if err != nil {
		return false
	}
	unchanged := edited.Edit()
	return slices.EqualFunc(e.file.Documents, edited.Documents, func(before, after *Node) bool {
		return e.expected(before).equal(unchanged.expected(after))
	})
}

// expected is n as written, aliases unexpanded, with the changes made.
func (e *Editor) expected(n *Node) Value {
	own := e.changes[n]
	if own != nil && own.replacement != nil {
		return *own.replacement
	}
	v := Value{kind: n.kind, text: n.text, anchor: n.anchor}
	if n.kind == yaml.ScalarNode {
		v.tag = n.tag
	}
	for i, child := range n.children {
		if c := e.changes[child]; c != nil {
			v.children = append(v.children, c.before...)
		}
		if n.IsMap() {
			i |= 1 // a key goes with its value
		}
		if !e.isRemoved(n.children[i]) {
			v.children = append(v.children, e.expected(child))
		}
	}
	if own != nil {
		v.children = append(v.children, own.after...)
	}
	return v
}

func (v Value) equal(other Value) bool {
	return v.kind == other.kind && v.text == other.text && v.tag == other.tag && v.anchor == other.anchor &&
		slices.EqualFunc(v.children, other.children, Value.equal)
}
