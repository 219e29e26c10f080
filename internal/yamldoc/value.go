package yamldoc

import (
	"regexp"
	"strings"
	"unicode"

	"go.yaml.in/yaml/v4"
)

const (
	defaultIndent = 2
	keysConsulted = 32 // how many keys of each map are looked at for the file's indentation
	stringTag     = "!!str"
)

// A Value is YAML that is to be written.
type Value struct {
	kind              yaml.Kind
	text, tag, anchor string
	quoted            bool
	children          []Value
}

// String is text, quoted only if some reader would take it for something else.
func String(text string) Value { return Value{kind: yaml.ScalarNode, text: text, tag: stringTag} }

// Quoted is text in quotes.
func Quoted(text string) Value {
	v := String(text)
	v.quoted = true
	return v
}

// List is a list of items.
func List(items ...Value) Value { return Value{kind: yaml.SequenceNode, children: items} }

// Map is a map without entries. With adds them.
func Map() Value { return Value{kind: yaml.MappingNode} }

// With is the map v with one more entry. As with append, v is not to be used again.
func (v Value) With(key string, value Value) Value {
	v.children = append(v.children, String(key), value)
	return v
}

// Document writes v as a block document.
func (v Value) Document() string {
	return strings.Join(v.block(layout{mapIndent: defaultIndent, listIndent: defaultIndent, dash: "- "}), "\n") + "\n"
}

// Flow writes n on one line, with its aliases expanded. It is "" for an absent node.
func (n *Node) Flow() string {
	if n == nil {
		return ""
	}
	return n.expanded().flow()
}

func (n *Node) expanded() Value {
	v := Value{kind: n.kind, text: n.text, tag: n.tag, quoted: n.isQuoted()}
	for _, entry := range n.entries {
		v = v.With(entry.Name(), entry.Value.expanded())
	}
	for _, item := range n.Items() {
		v.children = append(v.children, item.expanded())
	}
	return v
}

var (
	plainStart = regexp.MustCompile(`^(?:[A-Za-z_/]|\d+[kmgKMG][bB]?$)`)
	plainBreak = regexp.MustCompile(`: | #|[: ]$`)
	// Words that YAML 1.1, which dstack and Helm read, does not take as text.
	keywords = regexp.MustCompile(`^(?i:y|n|yes|no|on|off|true|false|null)$`)
)

// staysPlain reports whether text can follow the start of a scalar without quotes.
func staysPlain(text string, inFlow bool) bool {
	return !plainBreak.MatchString(text) && !keywords.MatchString(text) && printable(text) &&
		(!inFlow || !strings.ContainsAny(text, ",[]{}:?"))
}

func printable(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) })
}

func (v Value) scalar(inFlow bool) string {
	switch {
	case v.tag == "!!null":
		return "null"
	case !v.quoted && v.tag != stringTag && printable(v.text), !v.quoted && plainStart.MatchString(v.text) && staysPlain(v.text, inFlow):
		return v.text
	case strings.Contains(v.text, `"`) && !strings.Contains(v.text, "'") && printable(v.text):
		return "'" + v.text + "'"
	}
	return `"` + escaped(v.text) + `"`
}

func (v Value) flow() string {
	switch v.kind {
	case yaml.SequenceNode:
		return "[" + v.flowContent() + "]"
	case yaml.MappingNode:
		return "{" + v.flowContent() + "}"
	}
	return v.scalar(true)
}

func (v Value) flowContent() string {
	var out strings.Builder
	for i, child := range v.children {
		if v.kind == yaml.MappingNode && i%2 == 1 {
			out.WriteString(": ")
		} else if i > 0 {
			out.WriteString(", ")
		}
		out.WriteString(child.flow())
	}
	return out.String()
}

// A layout is a file's style of indentation.
type layout struct {
	mapIndent, listIndent int    // from a key to the map or the dashes under it
	dash                  string // with the spaces after it
}

// isParagraphs reports whether v reads best as a | block.
func (v Value) isParagraphs() bool {
	return strings.Contains(v.text, "\n") && strings.TrimSpace(v.text) == v.text && printable(strings.ReplaceAll(v.text, "\n", ""))
}

// block gives v's lines. A scalar's first line belongs after its key or dash.
func (v Value) block(l layout) []string {
	switch {
	case v.isParagraphs():
		return append([]string{"|-"}, indented(strings.Split(v.text, "\n"), defaultIndent)...)
	case v.kind == yaml.ScalarNode:
		return []string{v.scalar(false)}
	case len(v.children) == 0:
		return []string{v.flow()}
	}
	var lines []string
	for i := 0; i < len(v.children); i++ {
		if v.kind == yaml.SequenceNode {
			item := v.children[i].block(l)
			lines = append(append(lines, l.dash+item[0]), indented(item[1:], len(l.dash))...)
			continue
		}
		inline, below := v.children[i+1].underKey(l)
		lines = append(append(lines, v.children[i].scalar(false)+":"+inline), below...)
		i++
	}
	return lines
}

// underKey splits v into what follows the colon and the lines below.
func (v Value) underKey(l layout) (inline string, below []string) {
	lines := v.block(l)
	switch {
	case len(v.children) == 0:
		return " " + lines[0], lines[1:]
	case v.kind == yaml.SequenceNode:
		return "", indented(lines, l.listIndent)
	}
	return "", indented(lines, l.mapIndent)
}

func indented(lines []string, spaces int) []string {
	out := make([]string, len(lines))
	for i, line := range lines {
		if line != "" {
			out[i] = strings.Repeat(" ", spaces) + line
		}
	}
	return out
}

// layout copies the indentation of the nearest lists and maps around n.
func (n *Node) layout() layout {
	l := layout{mapIndent: -1, listIndent: -1, dash: "- "}
	f := n.file
	if n.IsList() && !n.isFlow() && n.children[0].line == n.line {
		l.dash = "-" + strings.Repeat(" ", max(n.children[0].start()-n.contentStart()-1, 1))
	}
	for ; n != nil && (l.mapIndent < 0 || l.listIndent < 0); n = n.parent {
		for i := 1; n.IsMap() && i < min(len(n.children), 2*keysConsulted); i += 2 {
			value, indent := n.children[i], &l.mapIndent
			if value.IsList() {
				indent = &l.listIndent
			}
			if *indent < 0 && len(value.children) > 0 && !value.isFlow() {
				*indent = f.column(value.contentStart()) - f.column(n.contentStart())
			}
		}
	}
	if l.mapIndent < 1 {
		l.mapIndent = defaultIndent
	}
	if l.listIndent < 0 {
		l.listIndent = l.mapIndent
	}
	return l
}
