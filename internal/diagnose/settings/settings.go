// Package settings is how a worker is set up: the variables and engine options that rules read, each with its place.
// Everything else in an environment or a command line is dropped here, so that no secret is ever kept.
package settings

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/ucxenv"
)

// An Origin says how close a Sheet is to what the worker really runs with.
type Origin string

// The origins.
const (
	File    Origin = "file"    // an env or deployment file: what the user means it to run with
	Process Origin = "process" // the running process
	Log     Origin = "log"     // what UCX or the engine printed; of the variables, only those that UCX read
)

// A Setting is the value of a variable or an engine option.
type Setting struct {
	Value string `json:"value"`
	File  string `json:"file,omitempty"` // where that is not the sheet's source
	Line  int    `json:"line,omitempty"`
	// Opaque says that the value is decided elsewhere, as with $VAR or valueFrom.
	Opaque bool `json:"opaque,omitempty"`
}

// A Sheet is one worker's settings as one source gives them.
type Sheet struct {
	Source string `json:"source"`
	Line   int    `json:"line,omitempty"` // where the worker starts in a file that has several, or UCX's line in a log
	Name   string `json:"name,omitempty"` // the worker's, in a file that has several
	Origin Origin `json:"origin"`
	// Complete says that a variable that is missing here is unset. Otherwise it is unknown.
	Complete  bool               `json:"complete"`
	Variables map[string]Setting `json:"variables,omitempty"`
	Options   map[Option]Setting `json:"options,omitempty"`
	// Engine is "vllm" or "sglang" where the sheet shows it.
	Engine string `json:"engine,omitempty"`
}

// The engines.
const (
	VLLM   = "vllm"
	SGLang = "sglang"
)

var (
	relevant = regexp.MustCompile(`^(?i:UCX_)|^(?:NIXL_|VLLM_NIXL_|SGLANG_DISAGG|MC_(?:FORCE_TCP|TCP_ENABLE_CONNECTION_POOL)$)`)
	// A line that is no assignment may be anything, a secret too.
	quotedLine = regexp.MustCompile(`".*"`)
	reference  = regexp.MustCompile(`\$[{(\w]|\{\{`)
)

// maxVariables is more than UCX has options.
const maxVariables = 2000

// SetVariable keeps a variable if a rule may read it, and teaches r the value if it is a secret.
func (s *Sheet) SetVariable(name string, setting Setting, r *redact.Redactor) {
	if redact.IsSecretName(name) && !ucxenv.IsOption(name) {
		r.Learn(setting.Value)
		setting.Value = redact.Mask
	}
	switch {
	case strings.HasPrefix(name, "VLLM_NIXL_"):
		s.Engine = VLLM
	case strings.HasPrefix(name, "SGLANG_DISAGG"):
		s.Engine = SGLang
	}
	if len(s.Variables) > maxVariables || !relevant.MatchString(name) {
		return
	}
	if s.Variables == nil {
		s.Variables = map[string]Setting{}
	}
	setting.Opaque = setting.Opaque || (s.Origin == File && reference.MatchString(setting.Value))
	setting.Value = r.Text(setting.Value)
	s.Variables[r.Text(name)] = setting
}

// SetEntries keeps what SetVariable keeps of an env file. Secrets are learnt first, since another value may repeat one.
func (s *Sheet) SetEntries(entries []envfile.Entry, r *redact.Redactor) {
	for _, entry := range entries {
		if redact.IsSecretName(entry.Name) && !ucxenv.IsOption(entry.Name) {
			r.Learn(entry.Value)
		}
	}
	for _, entry := range entries {
		s.SetVariable(entry.Name, Setting{Value: entry.Value, Line: entry.Line}, r)
	}
}

// Names lists the variables in alphabetical order.
func (s *Sheet) Names() []string { return slices.Sorted(maps.Keys(s.Variables)) }

// Value gives a variable's value, if the sheet has it and it is not opaque.
func (s *Sheet) Value(name string) (string, bool) {
	setting, ok := s.Variables[name]
	return setting.Value, ok && !setting.Opaque
}

// Unset reports whether the worker is known to lack a variable.
func (s *Sheet) Unset(name string) bool {
	_, present := s.Variables[name]
	return !present && s.Complete && (s.Origin != Log || ucxenv.IsOption(name))
}

// Quote shows a variable, or its absence.
func (s *Sheet) Quote(name string) finding.Evidence {
	setting, ok := s.Variables[name]
	switch {
	case !ok && s.Origin == Log:
		return finding.Evidence{Source: s.Source, Line: s.Line, Text: name + " is not among the variables that UCX read"}
	case !ok && s.Name != "":
		return finding.Evidence{Source: s.Source, Line: s.Line, Text: name + " is not set for " + s.Name}
	case !ok:
		return finding.Evidence{Source: s.Source, Text: name + " is not set"}
	}
	return finding.Evidence{Source: cmp.Or(setting.File, s.Source), Line: setting.Line, Text: name + "=" + setting.Value}
}

// Overwritten reports whether a process has put its title where its NUL-separated environment was.
func Overwritten(environ []byte) bool {
	if len(environ) == 0 {
		return false
	}
	for entry := range bytes.SplitSeq(bytes.TrimSuffix(environ, []byte{0}), []byte{0}) {
		if name, _, found := bytes.Cut(entry, []byte("=")); !found || bytes.ContainsRune(name, ' ') {
			return true
		}
	}
	return false
}

// Parse reads an env file, a worker's command line, or a launch script that has both.
func Parse(name string, data []byte, r *redact.Redactor) (Sheet, error) {
	sheet := Sheet{Source: name, Origin: File}
	text := strings.ReplaceAll(textfile.Clean(data), "\u00a0", " ")
	entries, err := envfile.Parse(name, data)
	sheet.SetEntries(entries, r)
	isEnviron := strings.ContainsRune(text, 0)
	command := launchLine.MatchString(strings.ReplaceAll(text, "\x00", " "))
	if (command || imageCommand.MatchString(text)) && !isEnviron && sheet.scanInlineVariables(text, r) {
		err = nil
	}
	if command || err == nil {
		sheet.ScanOptions(strings.ReplaceAll(text, "\x00", " "), 1, r)
	}
	switch {
	case err != nil && command && len(sheet.Options) > 0 && !strings.Contains(text, "UCX_"):
		return sheet, nil // a command alone says nothing about the variables
	case errors.Is(err, envfile.ErrEmpty) && isEnviron:
		return sheet, finding.WithHint(fmt.Errorf("%s is blank: the process wrote its title over its environment", name),
			"use --pid, which looks at the parent too, or start the worker with UCX_LOG_LEVEL=info and pass its log")
	case err != nil:
		return sheet, finding.WithHint(errors.New(r.Text(quotedLine.ReplaceAllString(err.Error(), "this"))), "%s", finding.Hint(err))
	case len(sheet.Variables) > maxVariables:
		return sheet, fmt.Errorf("%s sets more than the limit of %d UCX and NIXL variables", name, maxVariables)
	}
	if isEnviron {
		sheet.Complete = !Overwritten(data)
	} else {
		sheet.Complete = !sourcesAnotherFile(text)
	}
	return sheet, nil
}
