// Package yamldoc is kvtune's one YAML reader. It bounds what a file may cost, refuses what parsers disagree on,
// and edits a file by splicing its text, since no library writes YAML back as it was.
package yamldoc

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

// The limits on one file. Kubernetes stores no object above 1.5 MiB, and its deepest schemas nest about 30 levels.
const (
	MaxSize  = 4 * unit.MiB
	MaxDepth = 100
	// maxAliased caps the nodes that aliases add, and maxAliasedText their text.
	maxAliased     = 200_000
	maxAliasedText = 4 * MaxSize
)

// ErrTemplate is wrapped by the error for a Helm or Jinja template.
var ErrTemplate = errors.New("this is a template, not plain YAML")

// A File is a parsed YAML stream.
type File struct {
	Name       string
	Documents  []*Node // the root of each document that is not empty
	text       string
	aliased    extent // what aliases add, those of embedded files included
	lineStarts []int  // filled when first needed
	host       *Node  // the scalar that an embedded file is the text of
}

// Read parses the file at path, which may have a byte order mark, be UTF-16 or have any line ends.
func Read(path string) (*File, error) {
	text, err := textfile.Read(path, MaxSize)
	if err != nil {
		return nil, err
	}
	return Parse(path, text)
}

// Parse reads UTF-8 text. Errors start with name and, where there is one, the line.
func Parse(name, text string) (*File, error) { return parse(name, text, nil) }

// Embedded parses a scalar's text as YAML, as Kustomize does with a patch. The outer file's Editor can change it.
func (n *Node) Embedded() (*File, error) {
	var err error
	if n.embedded == nil {
		n.structure = new(*n.structure)
		n.embedded, err = parse(n.file.Name, n.text, n)
	}
	return n.embedded, err
}

// outerLine turns a line of f's text into one of the file on disk.
func (f *File) outerLine(line int) int {
	switch {
	case f.host == nil:
		return line
	case f.host.IsLiteral():
		return f.host.Line() + line
	}
	return f.host.Line()
}

func parse(name, text string, host *Node) (*File, error) {
	switch {
	case unit.Bytes(len(text)) > MaxSize:
		return nil, fmt.Errorf("%s is larger than the limit of %s", name, MaxSize)
	case strings.ContainsRune(text, 0):
		return nil, fmt.Errorf("%s is a binary file, not YAML", name)
	case !utf8.ValidString(text):
		return nil, finding.WithHint(fmt.Errorf("%s:%d: the text is not UTF-8", name, firstBadLine(text)), "save the file as UTF-8")
	}
	file := &File{Name: name, text: text, host: host}
	b := builder{file: file, anchors: map[*yaml.Node]anchored{}, aliased: &file.aliased}
	if host != nil {
		b.aliased = &host.file.aliased
	}
	decoder := yaml.NewDecoder(strings.NewReader(text))
	for {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return file, nil
		} else if err != nil {
			return nil, file.syntaxError(err)
		}
		for _, content := range document.Content {
			root, _, err := b.build(content, nil, 1)
			if err != nil {
				return nil, err
			}
			if !root.IsNull() {
				root.eachUse(func(n *Node) { n.uses++ })
				file.Documents = append(file.Documents, root)
			}
		}
	}
}

// Text is what the file was parsed from.
func (f *File) Text() string { return f.text }

// Only is the root of a file that must hold exactly one document.
func (f *File) Only() (*Node, error) {
	switch len(f.Documents) {
	case 0:
		return nil, fmt.Errorf("%s is empty", f.Name)
	case 1:
		return f.Documents[0], nil
	}
	return nil, f.Documents[1].Errorf("a second YAML document starts here, and only one is allowed")
}

func firstBadLine(text string) int {
	number := 0
	for line := range strings.Lines(text) {
		if number++; !utf8.ValidString(line) {
			break
		}
	}
	return number
}

// An action that starts a line or a value. Inside quotes or after "$" it is ordinary text.
var templateAction = regexp.MustCompile(`(?m)(^[ \t]*|[:-][ \t]+)\{[{%]`)

func (f *File) syntaxError(err error) error {
	load, ok := errors.AsType[*yaml.LoadError](err)
	switch action := templateAction.FindStringIndex(f.text); {
	case ok && strings.Contains(load.Message, "depth"):
		return f.tooDeep(load.Mark.Line)
	case action != nil:
		return f.template(1 + strings.Count(f.text[:action[1]], "\n"))
	case !ok:
		return fmt.Errorf("%s is not valid YAML: %w", f.Name, err)
	case load.Mark.Line == 0:
		return fmt.Errorf("%s is not valid YAML: %s", f.Name, load.Message)
	}
	for _, slip := range pasteErrors {
		if at := slip.sign.FindStringIndex(f.text); at != nil {
			if line := 1 + strings.Count(f.text[:at[0]], "\n"); line <= load.Mark.Line && line >= load.Mark.Line-1 {
				return fmt.Errorf("%s:%d: not valid YAML: %s", f.Name, f.outerLine(line), slip.cause)
			}
		}
	}
	return fmt.Errorf("%s:%d: not valid YAML: %s", f.Name, f.outerLine(load.Mark.Line), load.Message)
}

// What pasting leaves behind, and the parser's own messages do not name.
var pasteErrors = []struct {
	sign  *regexp.Regexp
	cause string
}{
	{regexp.MustCompile("(?m)^```"), "a Markdown code fence was copied with it"},
	{regexp.MustCompile(`(?m)^ *\t`), "the line is indented with a tab, and YAML takes only spaces"},
	{regexp.MustCompile(`(?m)(?:^ *|[:-])\x{a0}`), "the line holds a no-break space where a space belongs"},
}

func (f *File) template(line int) error {
	return finding.WithHint(fmt.Errorf("%s:%d: %w", f.Name, f.outerLine(line), ErrTemplate),
		"give the values file that fills it, or the rendered output")
}

func (f *File) tooDeep(line int) error {
	return fmt.Errorf("%s:%d: nested deeper than the limit of %d levels", f.Name, f.outerLine(line), MaxDepth)
}

// A builder turns the library's nodes into ours, and keeps the file's totals.
type builder struct {
	file    *File
	anchors map[*yaml.Node]anchored // only finished nodes, so that a cycle finds nothing
	aliased *extent
}

type anchored struct {
	node *Node
	cost extent
}

// An extent is the cost of a node with its aliases expanded.
type extent struct {
	nodes, depth int
	text         unit.Bytes
}

func (e *extent) add(inner extent) {
	e.nodes += inner.nodes
	e.text += inner.text
	e.depth = max(e.depth, inner.depth+1)
}

func (b *builder) build(source *yaml.Node, parent *Node, depth int) (*Node, extent, error) {
	n := &Node{
		file: b.file, parent: parent, line: int32(source.Line), column: int32(source.Column), style: source.Style,
		kind: source.Kind, tag: source.ShortTag(), text: source.Value, structure: noStructure,
	}
	if source.Kind != yaml.ScalarNode || source.Anchor != "" {
		n.structure = &structure{anchor: source.Anchor, children: make([]*Node, len(source.Content))}
	}
	cost := extent{nodes: 1, depth: 1, text: unit.Bytes(len(source.Value))}
	if source.Kind == yaml.AliasNode {
		if n.alias, cost = b.anchors[source.Alias].node, b.anchors[source.Alias].cost; n.alias == nil {
			return nil, cost, n.Errorf("the alias *%s refers to a value that holds it", source.Value)
		}
		if b.aliased.add(cost); b.aliased.nodes > maxAliased || b.aliased.text > maxAliasedText {
			return nil, cost, n.Errorf("aliases expand to more than the limit of %d values or %s", maxAliased, maxAliasedText)
		}
	}
	if depth+cost.depth-1 > MaxDepth {
		return nil, cost, b.file.tooDeep(source.Line)
	}
	for i, content := range source.Content {
		child, inner, err := b.build(content, n, depth+1)
		if err != nil {
			return nil, cost, err
		}
		child.index, n.children[i], source.Content[i] = int32(i), child, nil // the library's tree goes as ours grows
		cost.add(inner)
	}
	if source.Anchor != "" {
		b.anchors[source] = anchored{n, cost}
	}
	if n.IsMap() {
		return n, cost, n.resolveEntries()
	}
	return n, cost, nil
}

// resolveEntries lists a map's own entries, then those that it merges in and does not override.
func (n *Node) resolveEntries() error {
	lines := map[string]int32{}
	for i := 0; i < len(n.children); i += 2 {
		key, value := n.children[i].target(), n.children[i+1].target()
		switch first, seen := lines[key.text]; {
		case key.IsMap() && key.isFlow():
			return n.file.template(int(key.line)) // {{ x }} parses as a map whose key is a map
		case !key.IsScalar():
			return key.Errorf("a key must be plain text")
		case key.tag == "!!merge" && value.IsList():
			n.merged = append(n.merged, value.Items()...)
		case key.tag == "!!merge":
			n.merged = append(n.merged, value)
		case seen:
			return finding.WithHint(n.children[i].Errorf("the key %q is already on line %d", key.text, n.file.outerLine(int(first))),
				"keep one of the two; parsers disagree on which counts")
		default:
			lines[key.text] = n.children[i].line
			n.entries = append(n.entries, Entry{Key: n.children[i], Value: value})
		}
	}
	for _, source := range n.merged {
		if !source.IsMap() {
			return source.Errorf("only a map can be merged with <<")
		}
		for _, entry := range source.entries {
			if _, seen := lines[entry.Name()]; !seen {
				lines[entry.Name()] = entry.Key.line
				n.entries = append(n.entries, entry)
			}
		}
	}
	return nil
}
