package deploy

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// commands is a shell script that is written in one or more YAML scalars.
type commands struct {
	*shell.Script
	list    *yamldoc.Node // dstack's commands; nil for the one argument of sh -c
	pieces  []piece
	dialect *dialect
	clauses map[*shell.Clause][]*shell.Assignment
	lines   map[int]int // by offset; counted once, however many servers ask
}

// A piece is one scalar's part of the script.
type piece struct {
	shell.Span
	node  *yamldoc.Node
	index int // in the list
	lead  int // the white space trimmed from the scalar's start
}

// local turns an offset in the script into one in the scalar's text.
func (p piece) local(offset int) int { return min(offset, p.End) - p.Start + p.lead }

// readCommands joins items as dstack does: trimmed, with && between them, and in braces where one ends in &.
func readCommands(list *yamldoc.Node, items []*yamldoc.Node, d *dialect) (*commands, error) {
	c := &commands{list: list, dialect: d, lines: map[int]int{}, clauses: map[*shell.Clause][]*shell.Assignment{}}
	var joined strings.Builder
	for i, item := range items {
		text := strings.TrimSpace(item.Text())
		if i > 0 {
			joined.WriteString(" && ")
		}
		opening, closing := "", ""
		if strings.HasSuffix(text, "&") {
			opening, closing = "{ ", " }"
		}
		start := joined.Len() + len(opening)
		c.pieces = append(c.pieces, piece{shell.Span{Start: start, End: start + len(text)}, item, i, strings.Index(item.Text(), text)})
		joined.WriteString(opening + text + closing)
	}
	var err error
	if c.Script, err = shell.Parse(joined.String()); err != nil {
		return nil, finding.WithHint(items[0].Errorf("%w", err), "mend the commands, or paste the lines that `kvtune env` prints")
	}
	for _, a := range c.Assignments {
		if a.Clause != nil && !a.Unsets {
			c.clauses[a.Clause] = append(c.clauses[a.Clause], a)
		}
	}
	return c, nil
}

func (c *commands) pieceAt(offset int) piece {
	return c.pieces[max(sort.Search(len(c.pieces), func(i int) bool { return c.pieces[i].Start > offset })-1, 0)]
}

func (c *commands) lineAt(offset int) int {
	if _, known := c.lines[offset]; !known {
		p := c.pieceAt(offset)
		c.lines[offset] = p.node.LineAt(max(p.local(offset), 0))
	}
	return c.lines[offset]
}

// servers gives a copy of base for each server or router that the script starts.
func (c *commands) servers(f *File, base Server) []*Server {
	launches, err := worker.Launches(c.Script, func(offset int) worker.Setting { return worker.Setting{File: f.Path, Line: c.lineAt(offset)} })
	if err != nil {
		base.refusal = c.pieces[0].node.Errorf("%w", err)
	}
	for _, mention := range c.Hidden {
		base.hidden = append(base.hidden, variable(mention.Name, "", f.Path, c.lineAt(mention.Offset), true))
	}
	accompanied := len(slices.DeleteFunc(slices.Clone(launches), func(l worker.Launch) bool { return worker.IsRouter(worker.Texts(l.Words)) })) > 1
	var servers []*Server
	for _, l := range launches {
		if !f.afford(len(c.Assignments)) {
			break
		}
		w := base.launched(l, c)
		if w.home == nil {
			w.home = launch{c, l.Call.Span, l.Call.Statement, accompanied}
		}
		servers = append(servers, w)
	}
	return servers
}

// launched is w as one command starts it, from the script c if there is one.
func (w Server) launched(l worker.Launch, c *commands) *Server {
	w.words, w.hints, w.unread, w.settings = l.Words, l.Hints, cmp.Or(w.unread, l.Unread), slices.Clip(w.settings)
	if l.Barrier != "" {
		w.refusal = finding.WithHint(fmt.Errorf("%s:%d: the server starts through %s, which does not pass the env on", l.Words[0].File, l.Words[0].Line, l.Barrier),
			"add the variables that `kvtune env` prints to that command")
		for _, s := range w.all() {
			w.locals = append(w.locals, s.Definition)
		}
		w.settings, w.common = nil, nil
	}
	for _, d := range l.Env {
		s := &setting{Definition: d}
		if d.Assignment != nil {
			s.place, s.keyLine = shellWord{c, d.Assignment}, cmp.Or(c.list, c.pieces[0].node).KeyLine()
		}
		if d.Outside {
			w.locals = append(w.locals, d)
		} else {
			w.settings = append(w.settings, s)
		}
	}
	return &w
}

// argvServers reads a command line that is a list of words, which may be sh -c SCRIPT.
func (f *File) argvServers(base Server, argv []*yamldoc.Node, d *dialect) []*Server {
	words := f.wordsOf(argv...)
	i := shell.Argument(worker.Texts(words))
	if i < 0 && len(argv) == 1 && strings.Contains(words[0].Value, "\n") {
		i = 0 // the shell is in a base that this file patches
	}
	if i < 0 {
		return f.lineServers(base, words)
	}
	base.hide(slices.Delete(slices.Clone(words), i, i+1))
	c, err := readCommands(nil, argv[i:i+1], d)
	if err != nil || len(c.Calls) == 0 {
		base.words, base.refusal = words, err
		return []*Server{&base}
	}
	return c.servers(f, base)
}

// lineServers reads a command line whose words cannot be edited.
func (f *File) lineServers(base Server, words []worker.Setting) (servers []*Server) {
	base.hide(words)
	base.unread = cmp.Or(base.unread, shell.FileRun(worker.Texts(words)))
	for _, l := range worker.LaunchesOf(words) {
		servers = append(servers, base.launched(l, nil))
	}
	return servers
}

func (w *Server) hide(words []worker.Setting) {
	for _, name := range shell.HiddenNames(worker.Texts(words)) {
		w.hidden = append(w.hidden, worker.Variable{Name: name, Setting: words[0]})
	}
}

func (f *File) wordsOf(scalars ...*yamldoc.Node) (words []worker.Setting) {
	for _, scalar := range scalars {
		words = append(words, worker.Setting{Value: scalar.Text(), File: f.Path, Line: scalar.Line()})
	}
	return words
}

// assignments writes env as the words of one export statement.
func assignments(env ucxenv.Set) string { return strings.Join(shell.Assignments(env), " ") }

// A shellWord is one NAME=value in a script.
type shellWord struct {
	commands *commands
	*shell.Assignment
}

func (w shellWord) set(e *editor, value string) error {
	p := w.commands.pieceAt(w.Start)
	start, end := p.local(w.Start), p.local(w.End)
	old, _ := strings.CutPrefix(p.node.Text()[start:end], w.Name+"=")
	e.yaml.Rewrite(p.node, textfile.Splice{Start: start, End: end, Text: w.Name + "=" + shell.Requote(old, value)})
	return w.commands.dialect.check(w.Name, value)
}

// written is the whole word but for the name, since quotes can be around that too.
func (w shellWord) written() string {
	p := w.commands.pieceAt(w.Start)
	return unlessBare(strings.Replace(p.node.Text()[p.local(w.Start):p.local(w.End)], w.Name+"=", "=", 1), w.Value)
}

func unlessBare(written, value string) string {
	if written == "="+value {
		return ""
	}
	return written
}

// assignment is the former value's NAME=value, as it was written.
func (was former) assignment(name string) string {
	return strings.Replace(cmp.Or(was.written, "="+was.value), "=", name+"=", 1)
}

func (w shellWord) restore(e *editor, was former) error {
	p := w.commands.pieceAt(w.Start)
	e.yaml.Rewrite(p.node, textfile.Splice{Start: p.local(w.Start), End: p.local(w.End), Text: was.assignment(w.Name)})
	return nil
}

var (
	blanksAfter    = regexp.MustCompile(`^(?:[ \t]|\\\n)*`)
	separatorAfter = regexp.MustCompile(`^[ \t]*(?:; *|&&\s*)`)
)

// blanksBefore is the offset at which the spaces and continuations ahead of offset start.
func blanksBefore(text string, offset int) int {
	for {
		shorter := len(strings.TrimSuffix(strings.TrimRight(text[:offset], " \t"), "\\\n"))
		if shorter == offset {
			return offset
		}
		offset = shorter
	}
}

func (w shellWord) remove(e *editor) {
	p := w.commands.pieceAt(w.Start)
	text, start, end := p.node.Text(), p.local(w.Start), p.local(w.End)
	siblings := w.commands.clauses[w.Clause]
	switch {
	case w.Clause != nil && len(siblings) == w.Clause.Words &&
		!slices.ContainsFunc(siblings, func(a *shell.Assignment) bool { return !e.leaving[shellWord{w.commands, a}] }):
		w.removeClause(e, p)
	case w.Clause != nil && w.Clause.Exports:
		e.yaml.Rewrite(p.node, textfile.Splice{Start: blanksBefore(text, start), End: end})
	default:
		e.yaml.Rewrite(p.node, textfile.Splice{Start: start, End: end + len(blanksAfter.FindString(text[end:]))})
	}
}

func (w shellWord) removeClause(e *editor, p piece) {
	text, start, end := p.node.Text(), p.local(w.Clause.Start), p.local(w.Clause.End)
	lineStart := textfile.LineStart(text, start)
	ownLine := p.node.IsLiteral() && strings.TrimSpace(text[lineStart:start]) == "" && strings.HasPrefix(text[end:], "\n")
	chained := strings.HasSuffix(strings.TrimRight(text[:start], " \t\n\\"), "&&")
	switch separator := separatorAfter.FindString(text[end:]); {
	case w.commands.list != nil && p.Span == w.Clause.Span:
		e.yaml.Remove(p.node)
	case separator != "" && !w.Clause.Nested && (!chained || strings.Contains(separator, "&&")):
		e.yaml.Rewrite(p.node, textfile.Splice{Start: start, End: end + len(separator)})
	case ownLine && !w.Clause.Nested && !chained && w.Clause.End < p.End:
		e.yaml.Rewrite(p.node, textfile.Splice{Start: lineStart, End: end + 1})
	default:
		e.yaml.Rewrite(p.node, textfile.Splice{Start: start, End: end, Text: "true"})
	}
}

// A launch is the command that starts a server in a dstack group. It is the home of that worker's own variables.
type launch struct {
	commands        *commands
	call, statement shell.Span
	accompanied     bool // the script starts other servers, which an export would reach too
}

func (l launch) add(e *editor, env ucxenv.Set) error {
	c := l.commands
	p := c.pieceAt(l.call.Start)
	insert := func(offset int, text string) {
		p := c.pieceAt(offset)
		e.yaml.Rewrite(p.node, textfile.Splice{Start: p.local(offset), End: p.local(offset), Text: text})
	}
	switch earlier := l.earlierExport(e.marks); {
	case l.accompanied:
		insert(l.call.Start, assignments(env)+" ")
	case earlier != nil:
		insert(earlier.End, " "+assignments(env))
	case l.statement.Start <= p.Start:
		e.yaml.InsertBefore(c.list, p.index, yamldoc.String("export "+assignments(env)))
	default:
		// An item of its own would be tied by && to this item's first statement only, and follow it into the background.
		text, start := p.node.Text(), p.local(l.statement.Start)
		separator := "; "
		if indent := text[textfile.LineStart(text, start):start]; p.node.IsLiteral() && strings.TrimSpace(indent) == "" {
			separator = "\n" + indent
		}
		insert(l.statement.Start, "export "+assignments(env)+separator)
	}
	return c.dialect.checkAll(env)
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
