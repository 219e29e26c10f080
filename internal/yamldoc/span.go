package yamldoc

import (
	"regexp"
	"strconv"
	"strings"
	"unicode/utf8"

	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/textfile"
)

// The parser gives only a line and a column for each node, so ends are found by scanning. A wrong guess here cannot do
// harm: the editor verifies each result by parsing it.

// start is the offset of n, at its anchor or tag if it has one.
func (n *Node) start() int {
	f := n.file
	if f.lineStarts == nil {
		f.lineStarts = []int{0}
		for i, r := range f.text {
			if r == '\n' || r == '\u0085' || r == '\u2028' || r == '\u2029' || (r == '\r' && !strings.HasPrefix(f.text[i:], "\r\n")) {
				f.lineStarts = append(f.lineStarts, i+utf8.RuneLen(r))
			}
		}
	}
	if n.line < 1 || int(n.line) > len(f.lineStarts) {
		return len(f.text)
	}
	offset := f.lineStarts[n.line-1]
	for range n.column - 1 {
		_, size := utf8.DecodeRuneInString(f.text[offset:])
		offset += size
	}
	return offset
}

var (
	gap        = regexp.MustCompile(`^(?:\s|#[^\r\n]*)*`)
	properties = regexp.MustCompile(`^(?:[&!][^\s,\[\]{}]*(?:\s|#[^\r\n]*)*)*`)
	flowEnd    = regexp.MustCompile(`^(?:[\s,]|#[^\r\n]*)*[\]}]`)
	separator  = regexp.MustCompile(`^(?:\s|#[^\r\n]*)*,[ \t]*`)
	colon      = regexp.MustCompile(`^\s*:`)
	quotation  = regexp.MustCompile(`^(?:'(?:[^']|'')*'|"(?s:[^"\\]|\\.)*")`)
)

// past is the offset after what pattern matches at offset.
func (f *File) past(pattern *regexp.Regexp, offset int) int {
	return offset + len(pattern.FindString(f.text[offset:]))
}

func (f *File) column(offset int) int { return offset - textfile.LineStart(f.text, offset) }

func (f *File) startsLine(offset int) bool {
	return strings.Trim(f.text[textfile.LineStart(f.text, offset):offset], " ") == ""
}

func (f *File) restOfLine(offset int) string {
	end, _ := textfile.LineEnd(f.text, offset)
	return strings.TrimSpace(f.text[offset:end])
}

func (n *Node) contentStart() int {
	if n.IsMap() && !n.isFlow() {
		return n.children[0].start()
	}
	return n.file.past(properties, n.start())
}

func (n *Node) isBlockScalar() bool { return n.style&(yaml.LiteralStyle|yaml.FoldedStyle) != 0 }
func (n *Node) isQuoted() bool      { return n.style&(yaml.SingleQuotedStyle|yaml.DoubleQuotedStyle) != 0 }
func (n *Node) isBlank() bool       { return n.IsScalar() && n.text == "" && n.style == 0 }

// IsPlain reports whether n is a scalar that has no quotes, and is no block.
func (n *Node) IsPlain() bool { return n.IsScalar() && n.style == 0 }

// IsLiteral reports whether n is a | block, whose lines are the file's lines.
func (n *Node) IsLiteral() bool { return n != nil && n.style&yaml.LiteralStyle != 0 }

// LineAt is the line of the byte at offset in a scalar's text. It is exact in a | block, and else the first line.
func (n *Node) LineAt(offset int) int {
	if !n.IsLiteral() {
		return n.Line()
	}
	return n.Line() + 1 + strings.Count(n.text[:offset], "\n")
}

// KeyLine is the line of the nearest key that n stands under, in the outermost file.
func (n *Node) KeyLine() int {
	if n.file.host != nil {
		return n.file.host.KeyLine()
	}
	for ; n.parent != nil; n = n.parent {
		if n.parent.IsMap() {
			return n.key().Line()
		}
	}
	return n.Line()
}

// key is the key of a map's value.
func (n *Node) key() *Node { return n.parent.children[n.index&^1] }

func (n *Node) inFlow() bool { return n.parent != nil && (n.parent.isFlow() || n.parent.inFlow()) }

func (n *Node) lastLeaf() *Node {
	for len(n.children) > 0 {
		n = n.children[len(n.children)-1]
	}
	return n
}

// end is the offset after n's last character that is not white space.
func (n *Node) end() int {
	f := n.file
	switch {
	case n.alias != nil:
		return min(n.start()+len("*")+len(n.text), len(f.text))
	case n.isFlow() && len(n.children) == 0:
		return f.past(flowEnd, min(n.contentStart()+1, len(f.text)))
	case n.isFlow():
		return f.past(flowEnd, n.children[len(n.children)-1].end())
	case len(n.children) > 0:
		return n.children[len(n.children)-1].end()
	case n.isQuoted():
		return f.past(quotation, n.contentStart())
	case n.isBlank() && n.parent.IsMap() && n.key() != n:
		return f.past(colon, n.key().end())
	case n.isBlank():
		return n.start()
	}
	_, ends := n.align()
	return ends[len(strings.TrimRight(n.text, whiteSpace))]
}

// slot is where a list's item or a map's value starts together with its dash or key.
func (n *Node) slot() int {
	switch {
	case n.parent.IsMap():
		return n.key().start()
	case n.parent.isFlow():
		return n.start()
	case n.index == 0:
		return n.parent.contentStart()
	}
	return n.file.past(gap, n.parent.children[n.index-1].end())
}

const whiteSpace = " \t\r\n"

// align maps a scalar's text to the file: the byte at i is written at starts[i], and the one before it ends at ends[i].
func (n *Node) align() (starts, ends []int) {
	source, at := n.file.text, n.contentStart()
	switch {
	case n.isQuoted():
		at++
	case n.isBlockScalar():
		at, _ = textfile.LineEnd(source, at)
	}
	at = min(at, len(source))
	starts, ends = make([]int, len(n.text)+1), make([]int, len(n.text)+1)
	ends[0] = at
	if n.isBlockScalar() {
		at = n.file.past(oneBreak, at)
	}
	indent := n.blockIndent()
	for i := 0; i < len(n.text); {
		if n.isBlockScalar() && (i == 0 || n.text[i-1] == '\n') {
			for limit := min(at+indent, len(source)); at < limit && source[at] == ' '; {
				at++
			}
		}
		from, to, size := n.match(at, n.text[i:])
		for ; size > 0 && i < len(n.text); size, i = size-1, i+1 {
			starts[i], ends[i+1] = from, to
		}
		at = to
	}
	starts[len(n.text)] = at
	return starts, ends
}

var (
	oneBreak = regexp.MustCompile(`^\r?\n`)
	escape   = regexp.MustCompile(`^\\(?:x..|u....|U........|.)`)
)

// match finds the source of the first size bytes of want, at or after offset.
func (n *Node) match(offset int, want string) (from, to, size int) {
	source := n.file.text
	blank := strings.IndexByte(whiteSpace, want[0]) >= 0
	for ; offset < len(source); offset++ {
		rest := source[offset:]
		switch c := rest[0]; {
		case c == '\\' && n.style&yaml.DoubleQuotedStyle != 0:
			if written := escape.FindString(rest); written != "" && written != "\\\r" {
				_, size = utf8.DecodeRuneInString(want)
				return offset, offset + len(written), size
			}
		case c == '\'' && n.style&yaml.SingleQuotedStyle != 0 && !blank:
			return offset, min(offset+2, len(source)), 1
		case blank && strings.HasPrefix(rest, "\r\n"):
			return offset, offset + 2, 1
		case c == want[0], blank && c == '\n':
			return offset, offset + 1, 1
		case strings.IndexByte(whiteSpace, c) < 0:
			return offset, offset, 1 // folding made this white space
		}
	}
	return offset, offset, 1
}

// blockIndent is the indentation of a block scalar's lines, and for another scalar one that a further line may have.
func (n *Node) blockIndent() int {
	f := n.file
	if content := strings.TrimLeft(n.text, whiteSpace); n.isBlockScalar() && content != "" {
		header, _ := textfile.LineEnd(f.text, n.contentStart())
		first := len(f.text) - len(strings.TrimLeft(f.text[header:], whiteSpace))
		own := len(n.text) - len(content)
		return max(f.column(first)-(own-textfile.LineStart(n.text, own)), 0)
	}
	if n.parent == nil || n.inFlow() {
		return f.column(n.start())
	}
	return f.column(n.parent.contentStart()) + defaultIndent
}

// escaped is text as it is written inside double quotes. Go's escapes are all YAML's too.
func escaped(text string) string {
	quoted := strconv.Quote(text)
	return quoted[1 : len(quoted)-1]
}
