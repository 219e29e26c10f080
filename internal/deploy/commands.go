package deploy

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"sort"
	"strings"

	"github.com/kvtune/kvtune/internal/deploy/script"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// commands is a shell script that is written in one or more YAML scalars.
type commands struct {
	*script.Script
	list    *yamldoc.Node // dstack's commands; nil for the one argument of sh -c
	pieces  []piece
	dialect *dialect
	clauses map[*script.Clause][]*script.Assignment
	lines   map[int]int // by offset; counted once, however many servers ask
}

// A piece is one scalar's part of the script.
type piece struct {
	script.Span
	node  *yamldoc.Node
	index int // in the list
	lead  int // the white space trimmed from the scalar's start
}

// local turns an offset in the script into one in the scalar's text.
func (p piece) local(offset int) int { return min(offset, p.End) - p.Start + p.lead }

// readCommands joins items as dstack does: trimmed, with && between them, and in braces where one ends in &.
func readCommands(list *yamldoc.Node, items []*yamldoc.Node, d *dialect) (*commands, error) {
	c := &commands{list: list, dialect: d, lines: map[int]int{}, clauses: map[*script.Clause][]*script.Assignment{}}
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
		c.pieces = append(c.pieces, piece{script.Span{Start: start, End: start + len(text)}, item, i, strings.Index(item.Text(), text)})
		joined.WriteString(opening + text + closing)
	}
	var err error
	if c.Script, err = script.Parse(joined.String()); err != nil {
		return nil, finding.WithHint(items[0].Errorf("%w", err), "mend the commands, or paste the lines that `kvtune env` prints")
	}
	for _, a := range c.Assignments {
		if a.Clause != nil {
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

// maxServers bounds the work on one script. A node has at most a few dozen GPUs.
const maxServers = 64

// workers gives a copy of base for each server that the script starts. If it shows none, a router or else
// the last command that starts anything stands for it.
func (c *commands) workers(f *File, base Worker) []*Worker {
	var launches, routers []script.Call
	for _, call := range c.Calls {
		if isServer(call.Words) {
			launches = append(launches, call)
		} else if isRouter(call.Words) {
			routers = append(routers, call)
		}
	}
	if len(launches) > maxServers {
		launches = launches[:maxServers]
		base.refusal = c.pieces[0].node.Errorf("the script starts more than the limit of %d servers", maxServers)
	}
	if len(launches)+len(routers) == 0 && len(c.Calls) > 0 {
		last := len(c.Calls) - 1
		for last > 0 && commandLine(c.Calls[last].Words) == "" {
			last--
		}
		launches = c.Calls[last : last+1]
	}
	for _, mention := range c.Hidden {
		base.hidden = append(base.hidden, Variable{Name: mention.Name, File: f.Path, Line: c.lineAt(mention.Offset)})
	}
	var workers []*Worker
	for _, call := range append(launches, routers[:min(len(routers), maxServers)]...) {
		w := base
		if !f.afford(len(c.Assignments)) {
			break
		}
		w.Words, w.settings = innerWords(call.Words), slices.Concat(base.settings, c.settings(f.Path, call))
		w.unread = cmp.Or(w.unread, c.UnreadBefore(call))
		if w.home == nil {
			w.home = launch{c, call.Span, call.Statement, len(launches) > 1}
		}
		if program := path.Base(call.Words[0]); slices.Contains(isolating, program) {
			w.refusal = finding.WithHint(c.pieceAt(call.Start).node.Errorf("the server starts through %s, which does not pass the env on",
				strings.Replace(program, "-i", "env -i", 1)), "add the variables that `kvtune env` prints to that command")
		}
		workers = append(workers, &w)
	}
	return workers
}

var isolating = []string{"docker", "podman", "sudo", "ssh", "-i"}

// innerWords is the server's command line where words start a shell that starts it.
func innerWords(words []string) []string {
	if i := script.Argument(words); i >= 0 {
		if inner, err := script.Parse(words[i]); err == nil {
			for _, call := range inner.Calls {
				if isServer(call.Words) || isRouter(call.Words) {
					return call.Words
				}
			}
		}
	}
	return words
}

func (c *commands) settings(path string, call script.Call) []*setting {
	var settings []*setting
	for _, a := range c.Assignments {
		if reach := a.Reaches(call); reach != script.Never {
			settings = append(settings, &setting{
				Variable:    Variable{Name: a.Name, Value: a.Value, File: path, Line: c.lineAt(a.Start), Unknown: a.Computed},
				place:       shellWord{c, a},
				conditional: reach == script.Maybe,
				keyLine:     cmp.Or(c.list, c.pieces[0].node).KeyLine(),
			})
		}
	}
	return settings
}

// argvWorkers reads a command line that is a list of words, which may be sh -c SCRIPT.
func (f *File) argvWorkers(base Worker, argv []*yamldoc.Node, d *dialect) []*Worker {
	for _, word := range argv {
		base.Words = append(base.Words, word.Text())
	}
	i := script.Argument(base.Words)
	if i < 0 && len(argv) == 1 && strings.Contains(base.Words[0], "\n") {
		i = 0 // the shell is in a base that this file patches
	}
	words := base.Words
	if i >= 0 {
		words = slices.Concat(words[:i], words[i+1:])
	}
	for _, name := range script.HiddenNames(words) {
		base.hidden = append(base.hidden, Variable{Name: name, File: f.Path, Line: argv[0].Line()})
	}
	if i < 0 {
		base.unread = cmp.Or(base.unread, script.FileRun(words))
		return []*Worker{&base}
	}
	c, err := readCommands(nil, argv[i:i+1], d)
	if err != nil || len(c.Calls) == 0 {
		base.refusal = err
		return []*Worker{&base}
	}
	return c.workers(f, base)
}

// assignments writes env as the words of one export statement.
func assignments(env ucxenv.Set) string {
	words := make([]string, 0, len(env))
	for _, name := range env.Names() {
		words = append(words, name+"="+Quote(env[name]))
	}
	return strings.Join(words, " ")
}

// requoted writes value in the quotes of the text that it replaces, where those are enough.
func requoted(old, value string) string {
	if old != "" && (old[0] == '"' || old[0] == '\'') && bareWord.MatchString(value) {
		return old[:1] + value + old[:1]
	}
	return Quote(value)
}

// A shellWord is one NAME=value in a script.
type shellWord struct {
	commands *commands
	*script.Assignment
}

func (w shellWord) set(e *editor, value string) error {
	p := w.commands.pieceAt(w.Start)
	start, end := p.local(w.Start), p.local(w.End)
	old, _ := strings.CutPrefix(p.node.Text()[start:end], w.Name+"=")
	e.yaml.Rewrite(p.node, textfile.Splice{Start: start, End: end, Text: w.Name + "=" + requoted(old, value)})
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
		!slices.ContainsFunc(siblings, func(a *script.Assignment) bool { return !e.leaving[shellWord{w.commands, a}] }):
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
	call, statement script.Span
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
func (l launch) earlierExport(marks ledger) *script.Clause {
	for _, a := range l.commands.Assignments {
		if a.Clause != nil && a.Clause.Exports && marks.hasForSomeRole(a.Name) && a.Reaches(script.Call{Span: l.call}) == script.Always {
			return a.Clause
		}
	}
	return nil
}
