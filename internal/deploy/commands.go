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
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// commands is a shell script that is a file, or is written in one or more YAML scalars.
type commands struct {
	*shell.Script
	list          *yamldoc.Node // dstack's commands; nil for the one argument of sh -c
	parts         []scriptPart
	interpolation *interpolation
	clauses       map[*shell.Clause][]*shell.Assignment
	lines         map[int]int // by offset; counted once, however many servers ask
}

// A scriptPart is the part of the script that comes from one scalar.
type scriptPart struct {
	shell.Span
	editableText
	index int // in the list
	lead  int // the white space trimmed from the scalar's start
}

// local turns an offset in the script into one in the scalar's text.
func (p scriptPart) local(offset int) int { return min(offset, p.End) - p.Start + p.lead }

// readCommands joins items as dstack does: trimmed, with && between them, and in braces where one ends in &.
// A nil item is the whole file.
func (f *File) readCommands(list *yamldoc.Node, items []*yamldoc.Node, d *interpolation) (*commands, error) {
	if c := f.scripts[cmp.Or(list, items[0])]; c != nil {
		return c, nil // reached again through a YAML alias, so it has the same places
	}
	c := &commands{list: list, interpolation: d, lines: map[int]int{}, clauses: map[*shell.Clause][]*shell.Assignment{}}
	var joined strings.Builder
	for i, item := range items {
		source := editableText{f, item}
		text := strings.TrimSpace(source.text())
		if i > 0 {
			joined.WriteString(" && ")
		}
		opening, closing := "", ""
		if strings.HasSuffix(text, "&") && list != nil {
			opening, closing = "{ ", " }"
		}
		start := joined.Len() + len(opening)
		c.parts = append(c.parts, scriptPart{shell.Span{Start: start, End: start + len(text)}, source, i, strings.Index(source.text(), text)})
		joined.WriteString(opening + text + closing)
	}
	var err error
	if c.Script, err = shell.Parse(joined.String()); err != nil {
		return nil, finding.WithHint(fmt.Errorf("%s:%d: %w", f.Path, max(items[0].Line(), 1), err), "correct the commands, or paste the lines that `kvtune env` prints")
	}
	for _, a := range c.Assignments {
		if a.Clause != nil && !a.Unsets {
			c.clauses[a.Clause] = append(c.clauses[a.Clause], a)
		}
	}
	f.scripts[cmp.Or(list, items[0])] = c
	return c, nil
}

// excerpt locates a span of the script in the file. It is cut off at the end of the part in which it starts.
func (c *commands) excerpt(span, statement shell.Span) excerpt {
	p := c.partAt(span.Start)
	e := excerpt{editableText: p.editableText, Span: shell.Span{Start: p.local(span.Start), End: p.local(span.End)}}
	if p.node == nil {
		e.keyLine = c.lineAt(statement.Start)
	} else {
		e.keyLine = cmp.Or(c.list, p.node).KeyLine()
	}
	return e
}

func (c *commands) partAt(offset int) scriptPart {
	return c.parts[max(sort.Search(len(c.parts), func(i int) bool { return c.parts[i].Start > offset })-1, 0)]
}

func (c *commands) lineAt(offset int) int {
	if _, known := c.lines[offset]; !known {
		p := c.partAt(offset)
		c.lines[offset] = p.lineAt(max(p.local(offset), 0))
	}
	return c.lines[offset]
}

// servers gives a copy of base for each server or router that the script starts.
func (c *commands) servers(f *File, base Server) []*Server {
	launches, err := worker.Launches(c.Script, func(offset int) worker.Setting { return worker.Setting{File: f.Path, Line: c.lineAt(offset)} })
	if err != nil {
		base.refusal = fmt.Errorf("%s:%d: %w", f.Path, c.lineAt(0), err)
	}
	for _, mention := range c.Hidden {
		base.hidden = append(base.hidden, variable(mention.Name, "", f.Path, c.lineAt(mention.Offset), true))
	}
	hasOtherServers := len(slices.DeleteFunc(slices.Clone(launches), func(l worker.Launch) bool { return worker.IsRouter(worker.Texts(l.Words)) })) > 1
	var servers []*Server
	for _, l := range launches {
		if !f.countVariables(len(c.Assignments)) {
			break
		}
		w := base.launched(l, c)
		// Comments and log names around a command hint at its role. They are not used for the only server of a manifest,
		// where they may name the peer that it waits for.
		if w.excerpts = []excerpt{c.excerpt(l.Call.Span, l.Call.Statement)}; hasOtherServers || base.manifest == nil {
			w.hints = slices.Concat(l.Hints, w.hints)
		}
		if len(l.Call.Words) > 0 && l.Call.Words[0] == "eval" && hasOtherServers && w.insertAt == nil && !bashScript.MatchString(c.Text) {
			w.refusal = uneditable{fmt.Errorf("%s:%d: the server starts through eval, to which only bash exports a prefix", f.Path, c.lineAt(l.Call.Start)), "inside that command"}
		}
		if w.insertAt == nil {
			w.insertAt = launch{c, l.Call.Span, l.Call.Statement, hasOtherServers}
		}
		servers = append(servers, w)
	}
	return servers
}

var bashScript = regexp.MustCompile(`^#!.*bash`)

// launched is a copy of w with the command line and env of one launch. c is the script around that, or nil.
func (w Server) launched(l worker.Launch, c *commands) *Server {
	w.words, w.unread, w.settings = l.Words, cmp.Or(w.unread, l.Unread), slices.Clip(w.settings)
	if l.EnvDroppedBy != "" {
		w.refusal = uneditable{fmt.Errorf("%s:%d: the server starts through %s, which does not pass on the env of this shell script or command",
			l.Words[0].File, l.Words[0].Line, l.EnvDroppedBy), "inside that command"}
		for _, s := range w.all() {
			w.locals = append(w.locals, s.Definition)
		}
		w.settings, w.common = nil, nil
	}
	for _, d := range l.Env {
		s := &setting{Definition: d}
		if d.Assignment != nil {
			s.place, s.keyLine = shellWord{c, d.Assignment}, c.excerpt(d.Assignment.Span, d.Assignment.Statement).keyLine
		} else {
			w.hidden = append(slices.Clip(w.hidden), worker.Variable{Name: d.Name, Setting: worker.Setting{File: d.File, Line: d.Line}})
		}
		if d.Outside {
			w.locals = append(w.locals, d)
		} else {
			w.settings = append(w.settings, s)
		}
	}
	return &w
}

// commandServers reads a command and its arguments, which may be sh -c SCRIPT. Each is a list of words, or one string to be split.
func (f *File) commandServers(base Server, command, args *yamldoc.Node, d *interpolation) (servers []*Server) {
	var words []worker.Setting
	for _, part := range []*yamldoc.Node{command, args} {
		base.excerpts = slices.Concat(base.excerpts, f.excerptsOf(append(part.Items(), part)...))
		if words = append(words, f.wordsOf(part.Items()...)...); part.Text() != "" {
			words = append(words, worker.WordsAt(f.wordsOf(part)[0], shell.Split(part.Text()))...)
		}
	}
	argv, i := slices.Concat(command.Items(), args.Items()), shell.Argument(worker.Texts(words))
	if i < 0 && len(words) == 1 && strings.Contains(words[0].Value, "\n") {
		i = 0 // the sh -c is in a base that this file patches
	}
	if i < 0 || len(argv) != len(words) {
		base.hide(words)
		base.unread = cmp.Or(base.unread, shell.FileRun(worker.Texts(words)))
		for _, l := range worker.LaunchesOf(words) {
			servers = append(servers, base.launched(l, nil))
		}
		return servers
	}
	base.hide(slices.Delete(slices.Clone(words), i, i+1))
	c, err := f.readCommands(nil, argv[i:i+1], d)
	if err != nil || len(c.Calls) == 0 {
		base.words, base.refusal = words, err
		return []*Server{&base}
	}
	servers = c.servers(f, base)
	for _, w := range servers {
		// The words after the script are its arguments.
		if slices.ContainsFunc(w.words, func(word worker.Setting) bool { return strings.Contains(word.Value, "$@") }) && i+2 < len(words) {
			w.words, w.excerpts = slices.Concat(w.words, words[i+2:]), slices.Concat(w.excerpts, f.excerptsOf(argv[i+2:]...))
		}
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
