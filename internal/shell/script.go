// Package shell is kvtune's one reader and quoter of shell text. It finds the commands in a script, and the
// assignments that reach each of them.
package shell

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"mvdan.cc/sh/v3/syntax"

	"github.com/kvtune/kvtune/internal/unit"
)

// MaxSize is the longest argument that Linux passes to a program, and so the longest script of `sh -c`.
const MaxSize = 128 * unit.KiB

// A Span is a range of the script's bytes.
type Span struct{ Start, End int }

// Holds reports whether offset lies in s.
func (s Span) Holds(offset int) bool { return s.Start <= offset && offset < s.End }

func spanOf(node syntax.Node) Span { return Span{int(node.Pos().Offset()), int(node.End().Offset())} }

// A Script is what a shell script runs and sets, in the order written.
type Script struct {
	Calls       []Call
	Assignments []*Assignment
	// Hidden are names that the script may set or unset in a way that is no plain assignment.
	Hidden []Mention
	// Inner are the here-documents and command substitutions, which may be scripts too.
	Inner []Span
	Text  string
}

// A Call is one command. Its words are unquoted, and nothing in them is expanded.
type Call struct {
	Span
	Words     []string
	Starts    []int  // of the words
	Statement Span   // the top-level statement around it
	Function  string // the one that it is in, so that it may run after any later line
}

// A Mention is a variable's name at an offset.
type Mention struct {
	Name   string
	Offset int
}

// An Assignment is one NAME=value word, or one name that unset takes away.
type Assignment struct {
	Span
	Name, Value string
	Computed    bool    // Value holds an expansion
	Clause      *Clause // nil for a prefix such as A=1 command, and for env A=1 command
	Exported    bool    // otherwise it reaches a command only if the name is in the environment already
	Unsets      bool
	Statement   Span // the top-level statement around it
	call        Span // for a prefix such as A=1 command, that command
	onFunction  bool // that command is one of the script's functions
	region      *region
}

// A Clause is a statement that only assigns.
type Clause struct {
	Span
	Exports bool // it starts with export
	Words   int  // what it assigns or exports
	Nested  bool // it is inside a compound command, which must not be left empty
}

// A region is a part of the script whose assignments may not hold after it, such as a branch, a loop or a subshell.
type region struct {
	Span
	outer    *region
	isolated bool // it runs in a shell of its own
	choice   Span // the if or case of which it is one branch
}

// Choice is the innermost if or case of which the assignment is in one branch. It is the zero Span if there is none.
func (a *Assignment) Choice() Span { return cmp.Or(a.region, &region{}).choice }

// Reach says whether an assignment is in force when a command starts.
type Reach int

// The answers of Assignment.Reaches.
const (
	Never Reach = iota
	Maybe
	Always
)

// Reaches judges a by the structure of the script, whether it is exported or not.
func (a *Assignment) Reaches(call Call) Reach {
	switch {
	case a.Clause == nil && a.call == call.Span:
		return Always
	case call.Function != "" && (a.onFunction || (a.Clause != nil && a.Start > call.Start)):
		return Maybe
	case a.Clause == nil, a.Start > call.Start:
		return Never
	}
	reach := Always
	for r := a.region; r != nil && !r.Holds(call.Start); r = r.outer {
		if r.isolated || r.choice.Holds(call.Start) {
			return Never
		}
		reach = Maybe
	}
	return reach
}

// dstack fills in ${{ ... }} before the shell sees it, and some operators {{ ... }}.
var placeholder = regexp.MustCompile(`\$\{\{[^{}\n]*\}\}|\{\{-? [^{}\n]*\}\}`)

// Parse reads text as bash would, which covers POSIX sh.
func Parse(text string) (*Script, error) {
	if unit.Bytes(len(text)) > MaxSize {
		return nil, fmt.Errorf("the script is longer than the limit of %s", MaxSize)
	}
	if nestsTooDeep(text) {
		return nil, fmt.Errorf("the script nests deeper than the limit of %d brackets", maxNesting)
	}
	masked := placeholder.ReplaceAllStringFunc(text, func(match string) string { return "$" + strings.Repeat("_", len(match)-1) })
	file, err := syntax.NewParser().Parse(strings.NewReader(masked), "")
	if err != nil {
		return nil, fmt.Errorf("a shell cannot read the script: %w", err)
	}
	w := walker{Script: &Script{Text: text}, unexported: map[string][]*Assignment{}, functions: map[string]bool{}}
	for _, statement := range file.Stmts {
		w.statement = spanOf(statement)
		w.walk(statement, nil)
	}
	callsFunction := map[Span]bool{}
	for _, call := range w.Calls {
		callsFunction[call.Span] = w.functions[call.Words[0]] || strings.Contains(call.Words[0], "$")
	}
	for _, a := range w.Assignments {
		a.onFunction = callsFunction[a.call]
	}
	return w.Script, nil
}

// maxNesting bounds the parser's stack, which takes several kilobytes for each level.
const maxNesting = 1000

func nestsTooDeep(text string) bool {
	depth := 0
	for _, c := range []byte(text) {
		switch c {
		case '(', '{':
			if depth++; depth > maxNesting {
				return true
			}
		case ')', '}':
			depth = max(depth-1, 0)
		}
	}
	return false
}
