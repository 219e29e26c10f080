package shell

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"mvdan.cc/sh/v3/syntax"
)

var (
	assignmentWord = regexp.MustCompile(`^([A-Za-z_]\w*)=`)
	// An assignment anywhere in a word or a here-document, outside its comment lines.
	innerAssignment = regexp.MustCompile(`(?m)^\s*#.*|(?:^|[\s;&|("'=])([A-Z_][A-Z0-9_]*)=`)
	quotedEscape    = strings.NewReplacer(`\"`, `"`, `\\`, `\`, `\$`, `$`, "\\`", "`", "\\\n", "", "\r\n", "\n")
	bareEscape      = regexp.MustCompile(`(?s)\\(.)`)
)

// unquote gives a word's text. Expansions stay as they are written, and make it computed.
func (w *walker) unquote(parts []syntax.WordPart, inQuotes bool) (text string, computed bool) {
	var out strings.Builder
	for _, part := range parts {
		switch part := part.(type) {
		case *syntax.Lit:
			if inQuotes {
				out.WriteString(quotedEscape.Replace(part.Value))
			} else {
				out.WriteString(bareEscape.ReplaceAllString(part.Value, "$1"))
			}
		case *syntax.SglQuoted:
			out.WriteString(part.Value)
			computed = computed || part.Dollar
		case *syntax.DblQuoted:
			inner, innerComputed := w.unquote(part.Parts, true)
			out.WriteString(inner)
			computed = computed || innerComputed
		default:
			out.WriteString(w.source(part))
			computed = true
		}
	}
	return out.String(), computed
}

func (w *walker) source(node syntax.Node) string {
	span := spanOf(node)
	end := min(span.End, len(w.Text))
	return w.Text[min(span.Start, end):end]
}

func (w *walker) assign(node *syntax.Assign) *Assignment {
	a := &Assignment{Span: spanOf(node), Name: node.Name.Value, Statement: w.statement}
	if node.Value != nil {
		a.Value, a.Computed = w.unquote(node.Value.Parts, false)
	}
	for _, element := range cmp.Or(node.Array, &syntax.ArrayExpr{}).Elems {
		if element.Value != nil {
			text, _ := w.unquote(element.Value.Parts, false)
			a.Value += " " + text
		}
	}
	if node.Append {
		a.Value = "${" + a.Name + "}" + a.Value
	}
	a.Computed = a.Computed || node.Append || node.Array != nil || node.Index != nil
	w.Assignments = append(w.Assignments, a)
	return a
}

// assignWord records an argument of export or env that has the form NAME=value. It is nil for any other.
func (w *walker) assignWord(word *syntax.Word) *Assignment {
	text, computed := w.unquote(word.Parts, false)
	match := assignmentWord.FindStringSubmatch(text)
	if match == nil {
		return nil
	}
	a := &Assignment{Span: spanOf(word), Name: match[1], Value: text[len(match[0]):], Computed: computed, Statement: w.statement}
	w.Assignments = append(w.Assignments, a)
	return a
}

func (w *walker) inClause(a *Assignment, clause *Clause, in *region) {
	a.Clause, a.region, a.Exported = clause, in, clause.Exports || w.exportAll
	if !a.Exported {
		w.unexported[a.Name] = append(w.unexported[a.Name], a)
	}
}

func (w *walker) declaration(node *syntax.DeclClause, in *region) {
	clause := &Clause{Span: spanOf(node), Exports: node.Variant.Value == "export", Words: len(node.Args), Nested: in != nil}
	for _, arg := range node.Args {
		switch {
		case !arg.Naked:
			w.inClause(w.assign(arg), clause, in)
		case arg.Name != nil && clause.Exports:
			for _, earlier := range w.unexported[arg.Name.Value] {
				earlier.Exported = true
			}
			delete(w.unexported, arg.Name.Value)
		case arg.Value != nil:
			if a := w.assignWord(arg.Value); a != nil {
				w.inClause(a, clause, in)
			}
		}
	}
}

// Programs that run the rest of their command line with the environment that they got.
var wrappers = []string{"exec", "env", "nohup", "time", "setsid"}

func (w *walker) call(node *syntax.CallExpr, in *region) {
	call := Call{Span: spanOf(node), Statement: w.statement, Function: w.function}
	clause := &Clause{Span: call.Span, Words: len(node.Assigns), Nested: in != nil}
	for _, assign := range node.Assigns {
		if a := w.assign(assign); len(node.Args) == 0 {
			w.inClause(a, clause, in)
		} else {
			a.call, a.Exported = call.Span, true
		}
	}
	for _, arg := range node.Args {
		word, _ := w.unquote(arg.Parts, false)
		if len(call.Words) == 0 {
			if slices.Contains(wrappers, path.Base(word)) {
				continue
			} else if a := w.assignWord(arg); a != nil {
				a.call, a.Exported = call.Span, true
				continue
			}
		}
		if len(call.Words) > 0 && call.Words[0] == "unset" {
			w.Assignments = append(w.Assignments, &Assignment{Span: spanOf(arg), Name: word, Clause: clause, Exported: true, Unsets: true, region: in})
		}
		call.Words, call.Starts = append(call.Words, word), append(call.Starts, spanOf(arg).Start)
	}
	if len(call.Words) == 0 {
		return
	}
	w.exportAll = w.exportAll || slices.Equal(call.Words, []string{"set", "-a"})
	w.Calls = append(w.Calls, call)
	for _, name := range HiddenNames(call.Words) {
		w.Hidden = append(w.Hidden, Mention{name, call.Start})
	}
}

// HiddenNames lists the variables that a command line may set or unset for what it starts.
func HiddenNames(words []string) []string {
	if len(words) == 0 || slices.Contains([]string{"echo", "printf", "grep"}, words[0]) {
		return nil
	}
	var names []string
	for i, word := range words[1:] {
		if words[0] == "unset" || words[i] == "-u" {
			names = append(names, word)
		}
		names = append(names, assignedIn(word)...)
	}
	return names
}

func assignedIn(text string) []string {
	var names []string
	for _, match := range innerAssignment.FindAllStringSubmatch(text, -1) {
		if match[1] != "" {
			names = append(names, match[1])
		}
	}
	return names
}

func (w *walker) hideAssignments(document *syntax.Word) {
	for _, name := range assignedIn(w.source(document)) {
		w.Hidden = append(w.Hidden, Mention{name, spanOf(document).Start})
	}
}

// The script that enters a Python environment sets nothing that matters to transfers.
var pythonSetup = regexp.MustCompile(`(?:activate|conda\.sh)["']?$`)

// UnreadBefore names a file that may change the env of call: one that is sourced before it, or the shell script
// that it runs. It is "" if there is none.
func (s *Script) UnreadBefore(call Call) string {
	for _, earlier := range s.Calls {
		words := earlier.Words
		if earlier.Start < call.Start && len(words) > 1 && (words[0] == "source" || words[0] == ".") && !pythonSetup.MatchString(words[1]) {
			return words[1]
		}
	}
	return FileRun(call.Words)
}

// FileRun names the shell script that a command line runs, or is "".
func FileRun(words []string) string {
	if len(words) > 1 && shellName.MatchString(path.Base(words[0])) {
		words = words[1:]
	}
	if len(words) > 0 && strings.HasSuffix(words[0], ".sh") && !strings.ContainsAny(words[0], " \n") {
		return words[0]
	}
	return ""
}

var hiddenFlags = regexp.MustCompile(`\s--(?:config|extra[-_](?:engine|llm)[\w-]+)[=\s]|\s[^-\s]\S*\s+"?\$|\s"?\$(?:\{?[@*]|\{\w+\[[@*]|[{(]?\w*(?i:args|flags|opts|options))`)

// MayHideFlags reports whether a command line may get flags that it does not spell: from a config file, or from a
// variable that is not just the value of a flag. A flag that it lacks may then be set all the same.
func MayHideFlags(line string) bool { return hiddenFlags.MatchString(line) }

var (
	shellName  = regexp.MustCompile(`^(?:ba|da|a|z)?sh$`)
	scriptFlag = regexp.MustCompile(`^-[a-z]*c[a-z]*$`)
)

// Argument is the index of the script in a command line such as sh -c SCRIPT, or -1.
func Argument(words []string) int {
	shell := slices.IndexFunc(words, func(word string) bool { return shellName.MatchString(path.Base(word)) })
	flagged := false
	for i := shell + 1; shell >= 0 && i < len(words); i++ {
		switch {
		case strings.HasPrefix(words[i], "-"):
			flagged = flagged || scriptFlag.MatchString(words[i])
		case words[i] == "pipefail":
		case flagged:
			return i
		default:
			return -1
		}
	}
	return -1
}
