package yamldoc

import (
	"strings"

	"github.com/kvtune/kvtune/internal/textfile"
)

// Remove takes out a list's item, or a map's value with its key. A collection that this empties goes too.
func (e *Editor) Remove(n *Node) {
	e.editorOf(n.parent)
	e.editorOf(n).change(n).removed = true
}

// members are the items of a list or the values of a map.
func (n *Node) members() []*Node {
	var members []*Node
	for i, child := range n.children {
		if n.IsList() || i%2 == 1 {
			members = append(members, child)
		}
	}
	return members
}

func (e *Editor) isRemoved(n *Node) bool { return e.changes[n] != nil && e.changes[n].removed }

// spliceRemovals deletes the members of collection that are to go.
func (e *Editor) spliceRemovals(collection *Node) {
	members := collection.members()
	lastKept := -1
	for i, member := range members {
		if !e.isRemoved(member) {
			lastKept = i
		}
	}
	if lastKept < 0 && collection.parent.IsMap() {
		e.removeEmptied(collection)
		return
	}
	for i, member := range members {
		if e.isRemoved(member) {
			e.spliceRemoval(members, i, i < lastKept)
		}
	}
}

// Emptiness gives the text of a value that is there and holds nothing, such as [] or null.
func (n *Node) Emptiness() (written string, empty bool) {
	switch {
	case n == nil || len(n.children) > 0:
		return "", false
	case n.IsScalar():
		return n.text, n.IsNull()
	}
	return Value{kind: n.kind}.flow(), true
}

// KeepEmptied makes a collection that loses all its members stay, written as Emptiness gave it.
func (e *Editor) KeepEmptied(collection *Node, written string) {
	if collection != nil {
		e.emptied[collection] = written
	}
}

// DropEmptied makes a map go too if its only key does.
func (e *Editor) DropEmptied(wrapper *Node) { e.wrappers[wrapper] = true }

// empty replaces a collection by its empty form, and keeps any comment on the key's line.
func (e *Editor) empty(collection *Node, written string) {
	replacement := valueOf(written)
	replacement.anchor, e.change(collection).replacement = collection.anchor, &replacement
	if collection.anchor != "" {
		written = "&" + collection.anchor + " " + written
	}
	start, written := e.file.past(colon, collection.key().end()), strings.TrimRight(" "+written, " ")
	if collection.isFlow() {
		e.splice(start, collection.end(), written)
		return
	}
	e.splice(start, start, written)
	e.splices = append(e.splices, textfile.DeleteLines(e.file.text, collection.contentStart(), collection.end()))
}

// removeEmptied drops the key too, since dstack rejects an env with nothing under it. A map's only key stays.
func (e *Editor) removeEmptied(collection *Node) {
	if written, kept := e.emptied[collection]; kept {
		e.empty(collection, written)
		return
	}
	siblings := collection.parent.members()
	if len(siblings) == 1 && e.wrappers[collection.parent] {
		e.removeEmptied(collection.parent)
		return
	} else if len(siblings) == 1 {
		e.fill(collection, Value{kind: collection.kind})
		return
	}
	e.change(collection).removed = true
	e.spliceRemoval(siblings, int(collection.index/2), int(collection.index/2) < len(siblings)-1)
}

func (e *Editor) spliceRemoval(members []*Node, i int, followed bool) {
	f, n := e.file, members[i]
	start, end := n.slot(), n.end()
	switch {
	case n.parent.isFlow() && (followed || i == 0):
		e.splice(start, f.past(separator, end), "")
	case n.parent.isFlow():
		e.splice(members[i-1].end(), end, "")
	case f.restOfLine(end) != "" || (!f.startsLine(start) && followed):
		e.splice(start, f.past(leadingSpace, end), "") // a comment, or the next key, moves up into its place
	default:
		e.splices = append(e.splices, textfile.DeleteLines(f.text, start, end))
	}
}
