package worker

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Stated is one value of a workload, under the name of the flag that sets it, and where that value came from.
type Stated struct {
	Flag  string `json:"flag"`
	Value string `json:"value,omitempty"`
	From  string `json:"from"` // the place in words: a file and line, or one of the constants below

	// File and Line are that place, where it is a line of a file.
	File string `json:"file,omitempty"`
	Line int    `json:"line,omitempty"`
	// MayChange is set where the file gives only a default, which can be overridden as the worker starts.
	MayChange bool `json:"may_change,omitempty"`
}

// MayChangeNote follows the place of a value that may change.
const MayChangeNote = ", unless that is changed at run time"

// A Warning says why the workload may not be that of the workers.
type Warning struct {
	Flag string // the flag that would settle it, or ""
	Text string
}

// Where a part came from, other than a file.
const (
	FromFlag    = "command line"
	FromDefault = "default"
)

// A Workload is what the workers of a deployment say of their transfers.
type Workload struct {
	Stated []Stated
	// Model is nil if the workers name none, or one that cannot be sized. In the second case ModelError says why.
	Model      *profiles.Model
	ModelError error
	Env        ucxenv.Pair // the variables whose values are known
	Warnings   []Warning
}

// WorkloadOf reads the first worker of each role. It fails if the workers are of different engines.
func WorkloadOf(workers unit.PerRole[[]Worker]) (Workload, error) {
	all := slices.Concat(workers.Prefill, workers.Decode)
	load := Workload{Env: ucxenv.Both(nil)}
	server := &engine.Engine{}
	for _, w := range all {
		switch {
		case w.Engine == "":
		case server.Name == "":
			server = engine.Of(w.Variant())
			load.Stated = append(load.Stated, w.stated("engine", string(server.Name), cmp.Or(w.Options[engine.Connector], w.Options[engine.Launcher])))
		case w.Engine != server.Server:
			return load, finding.WithHint(fmt.Errorf("%s: this worker runs %s, and an earlier one %s", w.place(Setting{}), engine.Of(w.Engine).Title, server.Title),
				"give the files of one deployment")
		}
	}
	if i := slices.IndexFunc(all, func(w Worker) bool { return w.Has(hiddenFlags) }); i >= 0 {
		load.warnf("", "%s: the server takes more options from a file or a variable that was not read, so check what is taken by default", all[i].place(Setting{}))
	}
	load.findModel(all)
	load.take("engine-version", all, engine.Version, engine.ImageRelease)
	load.take("kv-dtype", all, engine.KVDType)
	load.take("block-size", all, engine.BlockSize, engine.PageSize)
	for _, role := range unit.Roles() {
		load.takeParallelism(role, *workers.Of(role))
		env, warnings := KnownEnv(*workers.Of(role))
		maps.Copy(load.Env.Of(role), env)
		for _, warning := range warnings {
			load.Warnings = append(load.Warnings, Warning{Text: warning})
		}
	}
	if server.ChunkSize > 0 {
		if chunk := load.take("chunked-prefill-size", workers.Prefill, engine.ChunkSize); chunk.Value == "-1" {
			chunk.Value = strconv.Itoa(profiles.MaxTokens) // the whole prompt at once
		}
		load.take("decode-prefix-cache", workers.Decode, engine.DecodeCache)
	}
	if memory := load.take("memory", all, engine.BufferDevice, engine.Accelerator); memory.Value != "" {
		memory.Value = map[bool]string{true: "host", false: "cuda"}[memory.Value == "cpu"]
	}
	posting := *workers.Of(cmp.Or(server.Initiator, unit.Decode))
	load.take("num-threads", posting, engine.Threads)
	load.take("split-batch-size", posting, engine.Split)
	return load, nil
}

func (w *Worker) place(s Setting) string {
	if line := cmp.Or(s.Line, w.Line); line > 0 {
		return fmt.Sprintf("%s:%d", cmp.Or(s.File, w.Source), line)
	}
	return w.Source
}

// stated is a flag's value, with the place of the setting that gives it.
func (w *Worker) stated(flag, value string, at Setting) Stated {
	s := Stated{Flag: flag, Value: value, From: w.place(at), Line: cmp.Or(at.Line, w.Line)}
	if s.Line > 0 {
		s.File = cmp.Or(at.File, w.Source)
	}
	return s
}

// statedAsWritten is stated for a value that is the setting's own text, and so changes with it.
func (w *Worker) statedAsWritten(flag, value string, at Setting) Stated {
	s := w.stated(flag, value, at)
	if at.Unknown {
		s.From, s.MayChange = s.From+MayChangeNote, true
	}
	return s
}

func (l *Workload) warnf(flag, format string, args ...any) {
	if warning := (Warning{flag, fmt.Sprintf(format, args...)}); !slices.Contains(l.Warnings, warning) {
		l.Warnings = append(l.Warnings, warning)
	}
}

// take records a flag's value from the first worker that has one of the options, and warns if others differ. The pointer
// that it returns is valid until the next call.
func (l *Workload) take(flag string, workers []Worker, options ...engine.Option) *Stated {
	stated, unknownAt := Stated{Flag: flag, From: FromDefault}, ""
	for _, w := range workers {
		i := slices.IndexFunc(options, w.Has)
		if i < 0 {
			continue
		}
		s := w.Options[options[i]]
		switch value := strings.ToLower(s.Value); {
		case value == "":
			unknownAt = w.place(s)
		case stated.Value == "":
			stated = w.statedAsWritten(flag, value, s)
		case value != stated.Value:
			l.warnf(flag, "the workers differ in --%s: %s at %s is taken, and not %s at %s", flag, stated.Value, stated.From, value, w.place(s))
		}
	}
	if stated.Value == "" && unknownAt != "" {
		l.warnf(flag, "%s: the value for --%s is settled only at run time; give it with that flag, or the default is taken", unknownAt, flag)
	}
	l.Stated = append(l.Stated, stated)
	return &l.Stated[len(l.Stated)-1]
}

func (l *Workload) takeParallelism(role unit.Role, workers []Worker) {
	tp := l.take(string(role)+"-tp", workers, engine.TP)
	if len(workers) == 0 {
		return
	}
	w := workers[0]
	if tp.Value == "" && w.Lacks(engine.TP) {
		*tp = w.stated(tp.Flag, "1", w.Options[engine.Launcher])
	}
	ranks, _ := strconv.Atoi(cmp.Or(tp.Value, "1")) // the flag refuses what is no number
	if w.Options[engine.DPAttention].Value != "true" {
		return
	}
	groups, _ := strconv.Atoi(w.Options[engine.DP].Value)
	switch engine.Of(w.Engine).DataParallel {
	case engine.BesideTP:
		if groups > 1 && ranks > 0 {
			tp.Value = strconv.Itoa(ranks * groups)
		}
	case engine.EveryRank:
		l.Stated = append(l.Stated, w.stated(string(role)+"-dp-attention", strconv.Itoa(ranks), w.Options[engine.DPAttention]))
		return
	case engine.WithinTP:
		if tp.Value == "" {
			return
		}
	}
	l.take(string(role)+"-dp-attention", workers[:1], engine.DP)
}

// KnownEnv gives the first worker's UCX variables, and a warning for each whose value is not known.
func KnownEnv(workers []Worker) (env ucxenv.Set, warnings []string) {
	env = ucxenv.Set{}
	for _, w := range workers[:min(1, len(workers))] {
		for _, name := range w.Names() {
			switch value, known := w.Value(name); {
			case !strings.HasPrefix(name, "UCX_"):
			case known:
				env[name] = value
			default:
				warnings = append(warnings, fmt.Sprintf("%s: %s is settled only at run time, so it is no part of the present env", w.place(w.Variables[name]), name))
			}
		}
	}
	return env, warnings
}

var (
	scheme = regexp.MustCompile(`^\w+://`)
	hubID  = regexp.MustCompile(`^(?:hf://)?[\w-][\w.-]*/[\w.-]+$`)
)

// findModel finds the workers' model. It falls back on the served model name only where the model is a path or an alias,
// since those say nothing certain.
func (l *Workload) findModel(workers []Worker) {
	stated, tried := Stated{Flag: "model", From: FromDefault}, map[string]bool{}
	for _, w := range workers {
		options := []engine.Option{engine.Model, engine.ServedName}
		if hubID.MatchString(w.Options[engine.Model].Value) || !w.Has(engine.Model) {
			options = options[:1]
		}
		key := w.Options[engine.Model].Value + " " + w.Options[engine.ServedName].Value
		if options = slices.DeleteFunc(options, func(o engine.Option) bool { return !w.Has(o) }); len(options) == 0 || tried[key] {
			continue
		}
		tried[key] = true
		model, at, err := w.servedModel(options)
		switch {
		case err != nil:
			l.ModelError = cmp.Or(l.ModelError, err)
		case l.Model == nil:
			l.Model, stated = &model, w.statedAsWritten("model", scheme.ReplaceAllString(at.Value, ""), at)
		case !slices.Equal(model.Layers, l.Model.Layers):
			l.ModelError = fmt.Errorf("%s: this worker serves %s, and an earlier one %s", w.place(at), model.Name, l.Model.Name)
		}
	}
	if l.ModelError != nil {
		l.Model, stated.Value = nil, ""
	}
	l.Stated = append(l.Stated, stated)
}

func (w *Worker) servedModel(options []engine.Option) (model profiles.Model, at Setting, first error) {
	if w.Served != nil {
		return *w.Served, w.Options[options[0]], nil
	}
	for _, option := range options {
		at = w.Options[option]
		err := errors.New("the model's name is settled only at run time")
		if at.Value != "" {
			if model, err = profiles.ServedModel(scheme.ReplaceAllString(at.Value, "")); err == nil {
				return model, at, nil
			}
		}
		first = cmp.Or(first, fmt.Errorf("%s: %w", w.place(at), err))
	}
	return model, at, first
}

// CheckBackend fails for the first worker whose KV does not cross UCX.
func CheckBackend(workers unit.PerRole[[]Worker]) error {
	for _, w := range slices.Concat(workers.Prefill, workers.Decode) {
		if backend := w.Backend(); backend.IgnoresUCX() {
			return finding.WithHint(fmt.Errorf("the workers move KV with %s, which ignores all that kvtune tunes (%s)", backend, w.QuoteBackend()), "%s", w.HowToSwitch())
		}
	}
	return nil
}

// HowToSwitch tells how a worker on another backend gets to NIXL's UCX plugin.
func (w *Worker) HowToSwitch() string {
	if choice := engine.Of(w.Engine).Backend(w); choice.Variable != "" || choice.Option == engine.Plugins {
		return "to switch to NIXL's UCX plugin, set " + cmp.Or(choice.Variable, string(choice.Option)) + " to UCX on both roles"
	}
	return "to switch to NIXL, " + engine.Of(w.Engine).ToNIXL
}
