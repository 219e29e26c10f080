// Package worker is kvtune's one model of a model server: the variables and options that decide how it moves KV, each
// with its place, whether they come from a manifest, a script, an env file, a process or a log.
// Everything else in an environment or a command line is dropped here, so that no secret is ever kept.
package worker

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// An Origin is the kind of source that a Worker was read from. A process or a log is closer to what really runs than a
// file.
type Origin string

// The origins.
const (
	File    Origin = "file"    // an env or deployment file: what the user means it to run with
	Process Origin = "process" // the running process
	Log     Origin = "log"     // what UCX or the engine printed; of the variables, only those that UCX read
)

// A Setting is the value of a variable or an option, or a word of a command line.
type Setting struct {
	Value string `json:"value"`
	File  string `json:"file,omitempty"` // in a Worker, only where that is not its source
	Line  int    `json:"line,omitempty"`
	// Unknown means that the value is settled only at run time: it is passed through, taken from a secret,
	// computed, or set under a condition. Value is then what the file says, if anything.
	Unknown bool `json:"opaque,omitempty"`
}

// A Worker is the configuration of one server or router, according to one source.
type Worker struct {
	Source string `json:"source"`
	Line   int    `json:"line,omitempty"` // where it starts in a file that has several, or UCX's line in a log
	Name   string `json:"name,omitempty"` // in a file that has several
	Origin Origin `json:"origin"`
	// Complete says that a variable that is missing here is unset. Otherwise it is unknown.
	Complete  bool                      `json:"complete"`
	Variables map[string]Setting        `json:"variables,omitempty"`
	Options   map[engine.Option]Setting `json:"options,omitempty"`
	// Engine is the server, where something shows it. Variant gives it together with its connector.
	Engine engine.Name `json:"engine,omitempty"`
	// Served is its model as read from the files beside the running worker, or nil.
	Served *profiles.Model `json:"-"`
}

var (
	relevant      = regexp.MustCompile(`^(?i:UCX_)|^(?:NIXL_|MC_TCP_)|^(?:MC_FORCE_TCP|PYTORCH_(?:CUDA_)?ALLOC_CONF|PYTHONHASHSEED)$`)
	otherHardware = regexp.MustCompile(`\b(?:cpu|[xthn]pu|intel|gaudi|google|neuron)\b`)
	computed      = regexp.MustCompile(`\$[{(\w]|\{\{`)
)

func preloadsMultipath(v Variable) bool {
	return v.Name == multipath.PreloadVariable && multipath.IsLibrary(v.Value)
}

// A Redactor keeps secrets out of a Worker. A [redact.Redactor] is one.
type Redactor interface {
	Learn(secret string)
	Text(text string) string
}

// NoRedaction skips that work, for a Worker whose values are never printed or saved.
var NoRedaction Redactor = verbatim{}

type verbatim struct{}

func (verbatim) Learn(string)            {}
func (verbatim) Text(text string) string { return text }

// maxVariables is more than UCX has options.
const maxVariables = 2000

// SetEnv keeps the variables that bear on transfers, and teaches r the values of secrets.
func (w *Worker) SetEnv(env []Variable, r Redactor) {
	isSecret := func(name string) bool { return redact.IsSecretName(name) && !ucxenv.IsOption(name) }
	// Secrets are learnt first, since another value may repeat one.
	for _, v := range env {
		if isSecret(v.Name) {
			r.Learn(v.Value)
		}
	}
	for _, v := range env {
		server := engine.OfVariable(v.Name)
		if len(w.Variables) > maxVariables || (server == "" && !relevant.MatchString(v.Name) && !preloadsMultipath(v)) {
			continue
		}
		if w.Engine = cmp.Or(w.Engine, server); w.Variables == nil {
			w.Variables = map[string]Setting{}
		}
		if v.Unknown = v.Unknown || (w.Origin == File && computed.MatchString(v.Value)); isSecret(v.Name) {
			v.Value = redact.Mask
		}
		if w.Variables[r.Text(v.Name)] = w.redacted(v.Setting, r); v.Name == engine.SGLangBackendParams {
			w.ReadCommand(WordsAt(v.Setting, []string{"--" + engine.VLLMExtraConfig, v.Value}), r)
		}
	}
}

func (w *Worker) redacted(s Setting, r Redactor) Setting {
	if s.Value, s.File = r.Text(s.Value), finding.Printable(s.File); s.File == w.Source {
		s.File = ""
	}
	return s
}

// Names lists the variables in alphabetical order.
func (w *Worker) Names() []string { return slices.Sorted(maps.Keys(w.Variables)) }

// Value gives a variable's value, if it is set and known.
func (w *Worker) Value(name string) (string, bool) {
	setting, ok := w.Variables[name]
	return setting.Value, ok && !setting.Unknown
}

// Unset reports whether the worker is known to lack a variable.
func (w *Worker) Unset(name string) bool {
	_, present := w.Variables[name]
	return !present && w.Complete && (w.Origin != Log || ucxenv.IsOption(name))
}

// Size gives a variable's size, or UCX's default where the worker is known to lack it.
func (w *Worker) Size(name string, fallback unit.Bytes) (unit.Bytes, bool) {
	if value, ok := w.Value(name); ok {
		size, err := ucxenv.ParseSize(value)
		return size, err == nil
	}
	return fallback, w.Unset(name)
}

// Quote shows a variable, or its absence.
func (w *Worker) Quote(name string) finding.Evidence {
	setting, ok := w.Variables[name]
	switch {
	case !ok && w.Origin == Log:
		return finding.Evidence{Source: w.Source, Line: w.Line, Text: name + " is not among the variables that UCX read"}
	case !ok && w.Name != "":
		return finding.Evidence{Source: w.Source, Line: w.Line, Text: name + " is not set for " + w.Name}
	case !ok:
		return finding.Evidence{Source: w.Source, Text: name + " is not set"}
	}
	return w.quote(name, setting)
}

func (w *Worker) quote(name string, s Setting) finding.Evidence {
	return finding.Evidence{Source: cmp.Or(s.File, w.Source), Line: s.Line, Text: name + "=" + s.Value}
}

// Option gives an option's value in lower case. It is "" if that is not given or not known.
func (w *Worker) Option(option engine.Option) string {
	if w.Options[option].Unknown {
		return ""
	}
	return strings.ToLower(w.Options[option].Value)
}

// Has reports whether an option is given, with a value that is known or not.
func (w *Worker) Has(option engine.Option) bool {
	_, given := w.Options[option]
	return given
}

// Lacks reports whether an option is known to be absent, which needs the worker's whole command line.
func (w *Worker) Lacks(option engine.Option) bool {
	return !w.Has(option) && w.Option(engine.Launcher) != "" && !w.Has(hiddenFlags)
}

// QuoteOption shows an option, or its absence.
func (w *Worker) QuoteOption(option engine.Option) finding.Evidence {
	if !w.Has(option) {
		return finding.Evidence{Source: w.Source, Line: w.Line, Text: string(option) + " is not set"}
	}
	return w.quote(string(option), w.Options[option])
}

// Variant is the engine together with its connector, or "".
func (w *Worker) Variant() engine.Name { return w.Engine.With(w.Option(engine.Connector)) }

// MayHaveCUDA is false where the worker is known to run on a CPU, or on an accelerator whose KV can only be sent from host memory.
func (w *Worker) MayHaveCUDA() bool { return !otherHardware.MatchString(w.Option(engine.Accelerator)) }

// Backend is what moves the worker's KV.
func (w *Worker) Backend() engine.Backend { return engine.Of(w.Engine).Backend(w).Backend }

// QuoteBackend shows what chooses the backend.
func (w *Worker) QuoteBackend() finding.Evidence {
	choice := engine.Of(w.Engine).Backend(w)
	if choice.Variable != "" {
		return w.Quote(choice.Variable)
	}
	at := w.QuoteOption(choice.Option)
	if !w.Has(choice.Option) {
		at.Text = "--" + strings.ReplaceAll(string(choice.Option), "_", "-") + " is not given, and defaults to " + strings.ToLower(string(choice.Backend))
	}
	return at
}
