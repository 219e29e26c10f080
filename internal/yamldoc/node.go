package yamldoc

import (
	"fmt"

	"go.yaml.in/yaml/v4"
)

// A Node is a scalar, a list or a map. Its methods follow aliases and merge keys, and read a nil Node as an
// absent value, so that lookups chain.
type Node struct {
	file         *File
	parent       *Node
	index        int32 // among the parent's children
	line, column int32
	uses         int32 // the places that show this node once aliases are expanded
	kind         yaml.Kind
	style        yaml.Style
	tag, text    string
	*structure
}

// A structure holds the fields that most nodes do not need. Those nodes share noStructure, which halves the memory of a
// large file.
type structure struct {
	anchor   string
	alias    *Node
	children []*Node // as written; in a map, keys and values in turn
	entries  []Entry
	merged   []*Node
	embedded *File
}

var noStructure = &structure{}

// An Entry is one key of a map.
type Entry struct{ Key, Value *Node }

// Name is the key's text.
func (e Entry) Name() string { return e.Key.target().text }

func (n *Node) target() *Node {
	if n.alias != nil {
		return n.alias
	}
	return n
}

// IsMap reports whether n is a map.
func (n *Node) IsMap() bool { return n != nil && n.kind == yaml.MappingNode }

// IsList reports whether n is a list.
func (n *Node) IsList() bool { return n != nil && n.kind == yaml.SequenceNode }

// IsScalar reports whether n is a single value, null included.
func (n *Node) IsScalar() bool { return n != nil && n.kind == yaml.ScalarNode }

// IsNull reports whether n is absent, empty or null.
func (n *Node) IsNull() bool { return n == nil || (n.IsScalar() && n.tag == "!!null") }

func (n *Node) isFlow() bool { return n != nil && n.style&yaml.FlowStyle != 0 }

// Text is a scalar as it was typed, without its quotes: 3.10 stays "3.10". It is "" for anything else and for null.
func (n *Node) Text() string {
	if !n.IsScalar() || n.IsNull() {
		return ""
	}
	return n.text
}

// Line counts from 1. It is 0 for an absent node.
func (n *Node) Line() int {
	if n == nil {
		return 0
	}
	return n.file.outerLine(int(n.line))
}

// Errorf is an error that starts with the file and line of n, which must not be nil.
func (n *Node) Errorf(format string, args ...any) error {
	return fmt.Errorf("%s:%d: %w", n.file.Name, n.Line(), fmt.Errorf(format, args...))
}

// Entries lists a map's keys in order, merged ones last.
func (n *Node) Entries() []Entry {
	if n == nil {
		return nil
	}
	return n.entries
}

// Get walks down through maps. It is nil where a key is absent.
func (n *Node) Get(keys ...string) *Node {
	for _, key := range keys {
		n = n.entry(key).Value
	}
	return n
}

func (n *Node) entry(key string) Entry {
	for _, entry := range n.Entries() {
		if entry.Name() == key {
			return entry
		}
	}
	return Entry{}
}

// Items lists a list's values.
func (n *Node) Items() []*Node {
	if !n.IsList() {
		return nil
	}
	items := make([]*Node, len(n.children))
	for i, child := range n.children {
		items[i] = child.target()
	}
	return items
}

// Texts is the text of each item of a list, or of a scalar alone.
func (n *Node) Texts() []string {
	if n.IsScalar() && !n.IsNull() {
		return []string{n.text}
	}
	var texts []string
	for _, item := range n.Items() {
		texts = append(texts, item.Text())
	}
	return texts
}
