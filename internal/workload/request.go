// Package workload decides what is transferred, from a command line, a dstack preset, an engine's log and the workers' own settings.
//
// The answer is either a model with its requests, or a bare shape: a number of descriptors of one size, with no model behind them.
package workload

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/profiles"
)

// A Request is the workload flags of one command.
type Request struct {
	// Given reports whether a flag was set. The other fields count only where their flags were.
	Given func(flag string) bool

	Model       string
	ServedModel *profiles.Model // the model that a deployment names, already loaded; it takes the place of Model
	Preset      string
	Log         string
	Values      profiles.Workload

	Op             profiles.Op
	Descriptors    int
	DescriptorSize unit.Bytes
	Inflight       int
	ShapeHasModel  bool // the command needs a model even where a bare shape is given

	// Stated says where each value came from. Reading Log adds to it.
	Stated []worker.Stated
}

// What a bare shape has for the flags that are left out.
const (
	DefaultDescriptors    = 64
	DefaultDescriptorSize = 2 * unit.MiB
)

var (
	// ShapeFlags give a bare shape.
	ShapeFlags = []string{"descriptors", "descriptor-size", "from-log"}
	// ModelFlags mean nothing for a bare shape.
	ModelFlags = append([]string{
		"model", "preset", "kv-dtype", "block-size", "chunked-prefill-size", "decode-prefix-cache", "input-tokens", "output-tokens", "shared-prefix-tokens",
	}, rankFlags...)
	rankFlags = []string{"prefill-tp", "decode-tp", "prefill-dp-attention", "decode-dp-attention"}
	// engineFlags have values that hold for one engine only.
	engineFlags = []string{"engine", "engine-version", "block-size", "chunked-prefill-size", "decode-prefix-cache", "num-threads", "split-batch-size"}
)

// An InvalidError is a mistake in the request itself, and not in a file that it names.
type InvalidError struct{ error }

func (e InvalidError) Unwrap() error { return e.error }

func invalidf(format string, args ...any) error { return InvalidError{fmt.Errorf(format, args...)} }

// ModelMissing adds to the reason why no model is known the ways to name one.
func ModelMissing(cause error) error {
	return finding.WithHint(cause, "give the model's config.json or a built-in name with --model, or the engine's log with --from-log")
}

// FirstGiven is the first of the flags that was set, or "".
func (r *Request) FirstGiven(flags []string) string {
	if i := slices.IndexFunc(flags, r.Given); i >= 0 {
		return flags[i]
	}
	return ""
}

// NeedsModel reports whether the request leaves open what is transferred.
func (r *Request) NeedsModel() bool {
	return r.FirstGiven([]string{"model", "preset"}) == "" && (r.ShapeHasModel || r.FirstGiven(ShapeFlags) == "")
}

// unusedBy lists the flags that mean nothing together with a flag of a bare shape.
// A log has the figures of one rank, so the numbers of ranks still count with --from-log.
func (r *Request) unusedBy(shapeFlag string) []string {
	return slices.DeleteFunc(slices.Clone(ModelFlags), func(name string) bool { return shapeFlag == "from-log" && slices.Contains(rankFlags, name) })
}

// Overrules lists the flags that must not be taken from the workers: those of a model where the request gives a bare shape,
// and those of an engine where it asks for another engine than the workers run.
func (r *Request) Overrules(workers worker.Workload) []string {
	var flags []string
	if shape := r.FirstGiven(ShapeFlags); shape != "" && !r.ShapeHasModel {
		flags = r.unusedBy(shape)
	}
	for _, s := range workers.Stated {
		if runs := profiles.Engine(s.Value); s.Flag == "engine" && (cmp.Or(r.Values.Engine, runs) != runs || cmp.Or(r.Op, runs.Op()) != runs.Op()) {
			flags = slices.Concat(flags, engineFlags)
		}
	}
	return flags
}
