package yamldoc

import (
	"errors"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/textfile"
)

// ErrShared is wrapped by the error for a change that would show in more than one place.
var ErrShared = errors.New("is shared through a YAML alias, so a change to it would reach every user of the anchor")

// An Editor collects changes to one file and to the files embedded in it. Apply makes them, or reports the first
// that cannot be made. Do not add to and remove from one collection in the same Editor.
type Editor struct {
	file        *File
	err         error
	splices     []textfile.Splice
	changes     map[*Node]*change
	touched     []*Node // the keys of changes, in order
	embedded    map[*File]*Editor
	emptied     map[*Node]string // see KeepEmptied
	wrappers    map[*Node]bool   // see DropEmptied
	allowedUses map[*Node]int32
}

// A change is what the second parse must show of one node.
type change struct {
	rewrites      []textfile.Splice // to a scalar's text
	replacement   *Value
	before, after []Value // new siblings ahead of the node, and new children at its end
	removed       bool
}

// Edit starts a set of changes.
func (f *File) Edit() *Editor {
	return &Editor{file: f, changes: map[*Node]*change{}, embedded: map[*File]*Editor{}, emptied: map[*Node]string{}, wrappers: map[*Node]bool{}, allowedUses: map[*Node]int32{}}
}

// editorOf checks that n may change, and gives the editor of the file that it is in.
func (e *Editor) editorOf(n *Node) *Editor {
	if n.uses > max(1, e.allowedUses[n]) && e.err == nil {
		e.err = n.Errorf("%s %w", n.describe(), ErrShared)
	}
	if n.file == e.file {
		return e
	}
	if e.embedded[n.file] == nil {
		e.embedded[n.file] = n.file.Edit()
		e.embedded[n.file].emptied = e.emptied
		e.editorOf(n.file.host).change(n.file.host)
	}
	return e.embedded[n.file]
}

func (n *Node) describe() string {
	for ; n.parent != nil; n = n.parent {
		if n.parent.IsMap() {
			return "this value under " + n.key().text
		}
	}
	return "this value"
}

func (e *Editor) change(n *Node) *change {
	if e.changes[n] == nil {
		e.changes[n] = &change{}
		e.touched = append(e.touched, n)
	}
	return e.changes[n]
}

func (e *Editor) splice(start, end int, text string) {
	e.splices = append(e.splices, textfile.Splice{Start: start, End: end, Text: text})
}

// Rewrite changes part of a scalar's text, and leaves the way that the rest is written.
func (e *Editor) Rewrite(scalar *Node, part textfile.Splice) {
	c := e.editorOf(scalar).change(scalar)
	c.rewrites = append(c.rewrites, part)
}

// Set gives a scalar another text, in the quotes that it has. It adds quotes where the text needs them.
func (e *Editor) Set(scalar *Node, text string) {
	e.Rewrite(scalar, textfile.Splice{End: len(scalar.text), Text: text})
}

// SetPlain writes a scalar without quotes, so that its text has whatever type YAML gives it.
func (e *Editor) SetPlain(scalar *Node, text string) {
	plain := valueOf(text)
	plain.anchor = scalar.anchor
	in := e.editorOf(scalar)
	in.change(scalar).replacement = &plain
	in.splice(scalar.contentStart(), scalar.end(), text)
}

// valueOf is what YAML reads a scalar or an empty collection as. For any other text the edit fails its verification.
func valueOf(written string) Value {
	if alone, err := Parse("", "k: "+written); err == nil && alone.Documents[0].Get("k") != nil {
		n := alone.Documents[0].Get("k")
		return Value{kind: n.kind, text: n.text, tag: n.tag}
	}
	return String(written)
}

// Comment makes splices to the file's own text, which may change comments and white space only.
func (e *Editor) Comment(splices []textfile.Splice) { e.splices = append(e.splices, splices...) }

// Replace writes a map's value anew.
func (e *Editor) Replace(value *Node, content Value) { e.editorOf(value).fill(value, content) }

// Extend adds the items or entries of content to the collection at key in the map owner. If there is none, the key
// is made, ahead of the first of the keys in before that owner has, or else last. Only then may content be a scalar.
func (e *Editor) Extend(owner *Node, key string, content Value, before ...string) {
	existing := owner.Get(key)
	switch {
	case existing == nil:
		var next *Node
		if i := slices.IndexFunc(owner.entries, func(entry Entry) bool {
			return entry.Key.parent == owner && slices.Contains(before, entry.Name())
		}); i >= 0 {
			next = owner.entries[i].Key
		}
		e.editorOf(owner).add(owner, next, Map().With(key, content))
	case existing.IsNull(), existing.kind == content.kind && len(existing.children) == 0 && existing.anchor == "":
		e.editorOf(existing).fill(existing, content)
	case existing.kind == content.kind:
		e.editorOf(existing).add(existing, nil, content)
	case e.err == nil:
		e.err = existing.Errorf("%s does not have the form that it should", key)
	}
}

// InsertBefore puts a new item ahead of the one at index in list.
func (e *Editor) InsertBefore(list *Node, index int, item Value) {
	e.editorOf(list).add(list, list.children[index], List(item))
}

// add puts content into a collection, ahead of the key or item next, or last if that is nil.
func (e *Editor) add(collection, next *Node, content Value) {
	f := e.file
	// What follows a block scalar can change how many line breaks it ends with.
	if next == nil && collection.lastLeaf().isBlockScalar() {
		if next = collection.children[len(collection.children)-1]; collection.IsMap() {
			next = next.key()
		}
	}
	if next != nil {
		e.change(next).before = append(e.change(next).before, content.children...)
	} else {
		e.change(collection).after = append(e.change(collection).after, content.children...)
	}
	switch {
	case collection.isFlow() && next != nil:
		e.splice(next.start(), next.start(), content.flowContent()+", ")
	case collection.isFlow() && len(collection.children) == 0:
		e.splice(collection.end()-1, collection.end()-1, content.flowContent())
	case collection.isFlow():
		end := collection.children[len(collection.children)-1].end()
		e.splice(end, end, ", "+content.flowContent())
	case next != nil:
		e.insertAbove(next.slot(), content.block(collection.layout()))
	default:
		e.insertBelow(collection.end(), indented(content.block(collection.layout()), f.column(collection.contentStart())))
	}
}

var commentsAbove = regexp.MustCompile(`^ *#`)

// insertAbove puts lines ahead of the dash or key at offset, and of the comment that describes it.
func (e *Editor) insertAbove(offset int, lines []string) {
	text, column := e.file.text, e.file.column(offset)
	_, lineBreak := textfile.LineEnd(text, offset)
	for e.file.startsLine(offset) && offset > column {
		above := textfile.LineStart(text, offset-column-1)
		if len(commentsAbove.FindString(text[above:])) != column+1 || above == 0 {
			break
		}
		offset = above + column
	}
	block := strings.Join(indented(lines, column), lineBreak)[column:]
	e.splice(offset, offset, block+lineBreak+strings.Repeat(" ", column))
}

// insertBelow puts lines under the line that holds offset. The break comes first, so a missing final one stays missing.
func (e *Editor) insertBelow(offset int, lines []string) {
	end, lineBreak := textfile.LineEnd(e.file.text, offset)
	e.splice(end, end, strings.Join(append([]string{""}, lines...), lineBreak))
}

// fill replaces a map's value.
func (e *Editor) fill(old *Node, content Value) {
	f := e.file
	e.change(old).replacement = &content
	start := f.past(colon, old.key().end())
	if old.inFlow() {
		e.splice(start, old.end(), " "+content.flow())
		return
	}
	inline, below := content.underKey(old.parent.layout())
	e.splice(start, old.end(), inline)
	e.insertBelow(old.end(), indented(below, f.column(old.slot())))
}

var (
	leadingSpace = regexp.MustCompile(`^\s*`)
	lineFeeds    = regexp.MustCompile(`\n+`)
)

// spliceRewrites writes the changed parts of a scalar in the scalar's own style.
func (e *Editor) spliceRewrites(n *Node, c *change) error {
	text, err := textfile.Apply(n.text, c.rewrites)
	if err != nil {
		return n.Errorf("%w", err)
	}
	replacement := String(text)
	replacement.anchor = n.anchor
	c.replacement = &replacement
	// Text with a space or a quote is a string whatever it starts with, as long as its first character is unchanged.
	keepsStart := plainStart.MatchString(text) || (strings.ContainsAny(text, ` "`) && n.text != "" && text[0] == n.text[0])
	switch {
	case n.isBlank() && n.parent.IsMap():
		replacement.quoted = true
		e.fill(n, replacement)
		return nil
	case !n.isQuoted() && !n.isBlockScalar() && (n.tag != stringTag || !keepsStart || !staysPlain(text, n.inFlow())):
		e.requote(n, text)
		return nil
	}
	starts, ends := n.align()
	_, lineBreak := textfile.LineEnd(e.file.text, n.start())
	indent := strings.Repeat(" ", n.blockIndent())
	for _, part := range c.rewrites {
		start, end := starts[part.Start], ends[part.End]
		if part.Start == part.End && part.Start > 0 && n.text[part.Start-1] != '\n' {
			start = end
		} else if part.Start == part.End || (part.End > 0 && part.End < len(n.text) && n.text[part.End-1] == '\n') {
			end = starts[part.End]
		}
		written := n.encode(part.Text, lineBreak, indent)
		if line := n.text[textfile.LineStart(n.text, part.Start):]; n.style&yaml.FoldedStyle != 0 && strings.IndexAny(line, " \t") == 0 {
			written = strings.TrimPrefix(written, lineBreak) // the break after an indented line is not folded
		}
		e.splice(start, end, written)
	}
	return nil
}

// requote writes a plain scalar anew, since its text now needs quotes.
func (e *Editor) requote(n *Node, text string) {
	v := Quoted(text)
	if v.isParagraphs() && n.parent.IsMap() && !n.inFlow() && n.anchor == "" && e.file.restOfLine(n.end()) == "" {
		e.fill(n, v)
		return
	}
	e.splice(n.contentStart(), n.end(), v.scalar(true))
}

func (n *Node) encode(text, lineBreak, indent string) string {
	if n.style&yaml.DoubleQuotedStyle != 0 {
		return escaped(text)
	}
	if n.style&yaml.SingleQuotedStyle != 0 {
		text = strings.ReplaceAll(text, "'", "''")
	}
	return lineFeeds.ReplaceAllStringFunc(text, func(feeds string) string {
		if !n.IsLiteral() {
			feeds += "\n" // folding turns a lone break into a space
		}
		return strings.Repeat(lineBreak, len(feeds)) + indent
	})
}
