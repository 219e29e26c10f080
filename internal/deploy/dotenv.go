package deploy

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// readEnvFile reads the file as one worker. If it shows no role but plainly belongs to a P/D worker, it is read as one
// worker of each role.
func (f *File) readEnvFile() error {
	found, err := envfile.Scan(f.Path, f.text)
	if err != nil {
		return err
	}
	name := filepath.Base(f.Path)
	end := envFileEnd{exported: len(found) > 0}
	base := Server{Name: name, Line: 1, aliases: []string{f.Path}}
	for _, a := range found {
		base.settings = append(base.settings, &setting{Definition: definitionOf(f.Path, a.Entry), place: envLine{a, f.text[a.ValueStart:a.End]}, keyLine: a.Line})
		end.exported = end.exported && a.Exported
	}
	base.insertAt = end
	if line := onlyAssignments(f.text, found); line > 0 {
		base.refusal = uneditable{fmt.Errorf("%s:%d: this line is no assignment, so this is a script and not an env file", f.Path, line), "ahead of the server's command"}
	}
	f.recognise(&base, worker.RoleIn(name, true))
	f.advice = fmt.Sprintf("if a worker loads this file, say which with --prefill %[1]s, --decode %[1]s or both; "+
		"Compose's own .env only fills in ${...} and reaches no container", shell.Quote(name))
	f.roleless = base.Role == ""
	f.keepForRoles(&base, len(marksIn(f.text)) > 0 || slices.ContainsFunc(found, func(a envfile.Assignment) bool { return transferVariable.MatchString(a.Name) }))
	return nil
}

func definitionOf(path string, entry envfile.Entry) worker.Definition {
	return worker.Definition{Variable: variable(entry.Name, entry.Value, path, entry.Line, strings.Contains(entry.Value, "$"))}
}

// What may stand between the assignments of an env file.
var filler = regexp.MustCompile(`^(?:[\s;&\\\x{a0}]|#.*|set [-+].*|(?:export|declare|typeset)(?: +-\w+)*(?: +\w+)*|[A-Z_][A-Z0-9_]*)*`)

// onlyAssignments is 0 if text holds nothing else, and otherwise the line of the first command.
func onlyAssignments(text string, found []envfile.Assignment) int {
	at := 0
	for _, a := range append(slices.Clip(found), envfile.Assignment{Start: len(text)}) {
		if at += len(filler.FindString(text[at:a.Start])); at < a.Start {
			return 1 + strings.Count(text[:at], "\n")
		}
		at = a.End
	}
	return 0
}

// An envLine is one assignment in an env file.
type envLine struct {
	envfile.Assignment
	source string // the value as it is written
}

func (l envLine) excerpts(f *File) []excerpt {
	return []excerpt{{editableText{file: f}, shell.Span{Start: l.ValueStart, End: l.End}, l.Line}}
}

func (l envLine) written() string { return unlessBare("="+l.source, l.Value) }

func (l envLine) restore(e *editor, original originalValue) error {
	e.splices = append(e.splices, textfile.Splice{Start: l.ValueStart, End: l.End, Text: strings.TrimPrefix(original.assignment(""), "=")})
	return nil
}

func (l envLine) set(e *editor, value string) error {
	e.splices = append(e.splices, textfile.Splice{Start: l.ValueStart, End: l.End, Text: shell.Requote(l.source, value)})
	return dotenvInterpolation.check(l.Name, value)
}

func (l envLine) remove(e *editor) {
	start := textfile.LineStart(e.text, l.Start)
	end, _ := textfile.LineEnd(e.text, l.End)
	before, after := strings.TrimSpace(e.text[start:l.Start]), strings.TrimSpace(e.text[l.End:end])
	first := before == "" || before == "export"
	switch {
	case first && after == "":
		e.splices = append(e.splices, textfile.DeleteLines(e.text, l.Start, l.End))
	case first && after[0] == '#':
		e.splices = append(e.splices, textfile.Splice{Start: start, End: l.End + strings.IndexByte(e.text[l.End:], '#')})
	default:
		e.splices = append(e.splices, textfile.Splice{Start: max(blanksBefore(e.text, l.Start), start), End: l.End})
	}
}

// An envFileEnd is the end of an env file.
type envFileEnd struct{ exported bool }

func (h envFileEnd) add(e *editor, env ucxenv.Set) error {
	lines := dotenvLines(env)
	if h.exported {
		lines = shell.Exports(env)
	}
	end, lineBreak := textfile.LineEnd(e.text, len(e.text))
	if e.text != "" && !strings.HasSuffix(e.text, "\n") {
		lines = "\n" + strings.TrimSuffix(lines, "\n")
	}
	e.splices = append(e.splices, textfile.Splice{Start: end, End: end, Text: strings.ReplaceAll(lines, "\n", lineBreak)})
	return dotenvInterpolation.checkAll(env)
}

func dotenvLines(env ucxenv.Set) string {
	return strings.Join(append(shell.Assignments(env), ""), "\n")
}
