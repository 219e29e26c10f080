package deploy

import (
	"strings"

	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// An editableText is text that an edit can change: a YAML scalar, or the whole of a file that is not YAML.
type editableText struct {
	file *File
	node *yamldoc.Node // nil for the whole file
}

func (p editableText) text() string {
	if p.node == nil {
		return p.file.text
	}
	return p.node.Text()
}

func (p editableText) lineAt(offset int) int {
	if p.node == nil {
		return 1 + strings.Count(p.file.text[:offset], "\n")
	}
	return p.node.LineAt(offset)
}

// hasLines reports whether the text's lines are those of the file.
func (p editableText) hasLines() bool { return p.node == nil || p.node.IsLiteral() }

func (p editableText) replace(e *editor, start, end int, text string) {
	if p.node != nil {
		e.yaml.Rewrite(p.node, textfile.Splice{Start: start, End: end, Text: text})
		return
	}
	_, lineBreak := textfile.LineEnd(p.file.text, start)
	e.splices = append(e.splices, textfile.Splice{Start: start, End: end, Text: strings.NewReplacer("\r\n", lineBreak, "\n", lineBreak).Replace(text)})
}

// An excerpt is a part of an editableText.
type excerpt struct {
	editableText
	shell.Span
	keyLine int // the line above which a comment about it can stand
}

func (f *File) excerptsOf(scalars ...*yamldoc.Node) (excerpts []excerpt) {
	for _, scalar := range scalars {
		if scalar.Text() != "" {
			excerpts = append(excerpts, excerpt{editableText{f, scalar}, shell.Span{End: len(scalar.Text())}, scalar.KeyLine()})
		}
	}
	return excerpts
}
