package deploy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// assignments writes env as the words of one export statement.
func assignments(env ucxenv.Set) string { return strings.Join(shell.Assignments(env), " ") }

// A shellWord is one NAME=value in a script.
type shellWord struct {
	commands *commands
	*shell.Assignment
}

func (w shellWord) excerpts(*File) []excerpt {
	return []excerpt{w.commands.excerpt(w.Span, w.Statement)}
}

func (w shellWord) set(e *editor, value string) error {
	p := w.commands.partAt(w.Start)
	start, end := p.local(w.Start), p.local(w.End)
	old, _ := strings.CutPrefix(p.text()[start:end], w.Name+"=")
	p.replace(e, start, end, w.Name+"="+shell.Requote(old, value))
	return w.commands.interpolation.check(w.Name, value)
}

// written is the whole word but for the name, since quotes can be around that too.
func (w shellWord) written() string {
	p := w.commands.partAt(w.Start)
	return unlessBare(strings.Replace(p.text()[p.local(w.Start):p.local(w.End)], w.Name+"=", "=", 1), w.Value)
}

func unlessBare(written, value string) string {
	if written == "="+value {
		return ""
	}
	return written
}

// assignment is the original NAME=value, as it was written.
func (original originalValue) assignment(name string) string {
	return strings.Replace(cmp.Or(original.written, "="+original.value), "=", name+"=", 1)
}

func (w shellWord) restore(e *editor, original originalValue) error {
	p := w.commands.partAt(w.Start)
	p.replace(e, p.local(w.Start), p.local(w.End), original.assignment(w.Name))
	return nil
}

var (
	blanksAfter    = regexp.MustCompile(`^(?:[ \t]|\\\r?\n)*`)
	separatorAfter = regexp.MustCompile(`^[ \t]*(?:; *|&&\s*)`)
)

// blanksBefore is the offset at which the spaces and continuations ahead of offset start.
func blanksBefore(text string, offset int) int {
	for {
		shorter := len(strings.TrimSuffix(strings.TrimSuffix(strings.TrimRight(text[:offset], " \t"), "\\\n"), "\\\r\n"))
		if shorter == offset {
			return offset
		}
		offset = shorter
	}
}

func (w shellWord) remove(e *editor) {
	p := w.commands.partAt(w.Start)
	text, start, end := p.text(), p.local(w.Start), p.local(w.End)
	siblings := w.commands.clauses[w.Clause]
	switch {
	case w.Clause != nil && len(siblings) == w.Clause.Words &&
		!slices.ContainsFunc(siblings, func(a *shell.Assignment) bool { return !e.leaving[shellWord{w.commands, a}] }):
		w.removeClause(e, p)
	case w.Clause != nil && w.Clause.Exports:
		p.replace(e, blanksBefore(text, start), end, "")
	default:
		p.replace(e, start, end+len(blanksAfter.FindString(text[end:])), "")
	}
}

func (w shellWord) removeClause(e *editor, p scriptPart) {
	text, start, end := p.text(), p.local(w.Clause.Start), p.local(w.Clause.End)
	lineStart := textfile.LineStart(text, start)
	lineEnd, lineBreak := textfile.LineEnd(text, end)
	ownLine := p.hasLines() && strings.TrimSpace(text[lineStart:start]) == "" && lineEnd == end && end < len(text)
	chained := strings.HasSuffix(strings.TrimRight(text[:start], " \t\r\n\\"), "&&")
	switch separator := separatorAfter.FindString(text[end:]); {
	case w.commands.list != nil && p.Span == w.Clause.Span:
		e.yaml.Remove(p.node)
	case separator != "" && !w.Clause.Nested && (!chained || strings.Contains(separator, "&&")):
		p.replace(e, start, end+len(separator), "")
	case ownLine && !w.Clause.Nested && !chained && w.Clause.End < p.End:
		p.replace(e, lineStart, end+len(lineBreak), "")
	default:
		p.replace(e, start, end, "true")
	}
}

// A launch is the command that starts a server in a script. That worker's own new variables are added there.
type launch struct {
	commands        *commands
	call, statement shell.Span
	hasOtherServers bool // the script starts other servers, which an export would reach too
}

func (l launch) add(e *editor, env ucxenv.Set) error {
	c := l.commands
	p := c.partAt(l.call.Start)
	insert := func(offset int, text string) {
		p := c.partAt(offset)
		p.replace(e, p.local(offset), p.local(offset), text)
	}
	switch earlier := l.earlierExport(e.marks); {
	case l.hasOtherServers:
		insert(l.call.Start, assignments(env)+" ")
	case earlier != nil:
		insert(earlier.End, " "+assignments(env))
	case l.statement.Start <= p.Start && c.list != nil:
		e.yaml.InsertBefore(c.list, p.index, yamldoc.String("export "+assignments(env)))
	default:
		// An item of its own would be tied by && to this item's first statement only, and follow it into the background.
		text, start := p.text(), p.local(l.statement.Start)
		separator := "; "
		if indent := text[textfile.LineStart(text, start):start]; p.hasLines() && strings.TrimSpace(indent) == "" {
			separator = "\n" + indent
		}
		insert(l.statement.Start, "export "+assignments(env)+separator)
	}
	return c.interpolation.checkAll(env)
}

// earlierExport is an export statement from an earlier run, which can take more words.
func (l launch) earlierExport(marks ledger) *shell.Clause {
	for _, a := range l.commands.Assignments {
		if a.Clause != nil && a.Clause.Exports && marks.hasForSomeRole(a.Name) && a.Reaches(shell.Call{Span: l.call}) == shell.Always {
			return a.Clause
		}
	}
	return nil
}
