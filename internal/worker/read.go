package worker

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

// Read gives the workers of one role in an env file, a command line or a launch script, and the script's routers.
func Read(name string, data []byte, role unit.Role, r *redact.Redactor) (workers, routers []Worker, err error) {
	text := strings.ReplaceAll(textfile.Clean(data), "\u00a0", " ")
	if script, err := shell.Parse(text); err == nil && !strings.ContainsRune(text, 0) {
		workers, routers, err = readScript(name, script, role, r)
		if err != nil || len(workers)+len(routers) > 0 {
			return workers, routers, err
		}
	}
	w, err := readEnv(name, data, text, r)
	if err == nil && len(w.Variables) > maxVariables {
		err = fmt.Errorf("%s sets more than the limit of %d UCX and NIXL variables", name, maxVariables)
	}
	return []Worker{w}, nil, err
}

// IsBareCommand reports whether a script is one command line alone, which says nothing about the variables.
func IsBareCommand(script *shell.Script) bool {
	return len(script.Calls) == 1 && !strings.HasPrefix(script.Text, "#!") && len(script.Assignments)+len(script.Hidden) == 0
}

var scriptSign = regexp.MustCompile(`(?m)\A#!|^\s*export\s`)

func readScript(name string, script *shell.Script, role unit.Role, r *redact.Redactor) (workers, routers []Worker, err error) {
	launches, err := Launches(script, func(offset int) Setting { return Setting{Line: 1 + strings.Count(script.Text[:offset], "\n")} })
	if err != nil {
		return nil, nil, fmt.Errorf("%s: %w", name, err)
	}
	// Pasted output of env with a command below it is not a script: all of its variables count as exported.
	isPaste := !scriptSign.MatchString(script.Text) && !strings.HasSuffix(name, ".sh")
	var others []Worker
	for _, l := range launches {
		env, words := Env{}, FillIn(l.Words, l.Env)
		for _, d := range l.Env {
			d.Unexported = d.Unexported && !isPaste
			env.Define(d)
		}
		w := Worker{Source: name, Origin: File, Complete: l.Unread == "" && !IsBareCommand(script)}
		w.SetEnv(env.List(), r)
		w.ReadCommand(words, r)
		switch texts := Texts(words); {
		case !startsAny(texts):
		case IsRouter(texts):
			routers = append(routers, w)
		case w.Role(l.Hints...) == role.Other(), w.Role(l.Hints...) == "" && w.IsDynamo() && role == unit.Prefill:
			others = append(others, w)
		default:
			workers = append(workers, w)
		}
	}
	if len(workers) == 0 {
		return others, routers, nil // trust the role that the user gave over the one that was inferred
	}
	return workers, routers, nil
}

// readEnv also takes a copy of a process's environ or cmdline, and a command that no shell can read.
func readEnv(name string, data []byte, text string, r *redact.Redactor) (Worker, error) {
	w, isEnviron := Worker{Source: name, Origin: File}, strings.ContainsRune(text, 0)
	entries, err := envfile.Parse(name, data)
	w.SetEnv(Variables("", entries), r)
	text = strings.ReplaceAll(text, "\x00", " ")
	isCommand := IsCommand(commentLine.ReplaceAllString(text, ""))
	if isCommand || err == nil {
		w.ReadText(text, 1, r)
	}
	switch {
	case err != nil && isCommand && !strings.Contains(text, "UCX_"):
		return w, nil
	case errors.Is(err, envfile.ErrEmpty) && isEnviron:
		return w, finding.WithHint(fmt.Errorf("%s is blank: the process wrote its title over its environment", name),
			"use --pid, which looks at the parent too, or start the worker with UCX_LOG_LEVEL=info and UCX_LOG_FILE=stderr and pass its log")
	case err != nil:
		return w, finding.WithHint(errors.New(r.Text(err.Error())), "%s", finding.Hint(err))
	}
	if w.Complete = !isEnviron || !Overwritten(data); !isEnviron && strings.Contains(text, " ") {
		script, err := shell.Parse(text)
		w.Complete = err != nil || script.UnreadBefore(shell.Call{Span: shell.Span{Start: len(text)}}) == ""
	}
	return w, nil
}

// IsCommand reports whether text starts an engine or a router.
func IsCommand(text string) bool { return startsAny([]string{"exec", text}) }

// Variables gives the entries of an env file their place.
func Variables(file string, entries []envfile.Entry) []Variable {
	variables := make([]Variable, len(entries))
	for i, entry := range entries {
		variables[i] = Variable{entry.Name, Setting{Value: entry.Value, File: file, Line: entry.Line}}
	}
	return variables
}

// Overwritten reports whether a process has put its title where its NUL-separated environment was.
func Overwritten(environ []byte) bool {
	return len(environ) > 0 && slices.ContainsFunc(bytes.Split(bytes.TrimSuffix(environ, []byte{0}), []byte{0}), func(entry []byte) bool {
		name, _, found := bytes.Cut(entry, []byte("="))
		return !found || bytes.ContainsRune(name, ' ')
	})
}
