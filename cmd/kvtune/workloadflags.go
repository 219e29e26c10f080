package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/diagnose/collect"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/profiles"
)

// workloadFlags are the flags that say what is transferred: a workload, or a bare shape.
type workloadFlags struct {
	set    *pflag.FlagSet // these flags alone
	model  string
	preset string
	log    string
	values profiles.Workload // only the fields whose flags were given count

	shapeHasModel bool            // the command needs a model beside a bare shape
	served        *profiles.Model // the one that a deployment file names
	stated        []worker.Stated

	op             profiles.Op
	descriptors    int
	descriptorSize unit.Bytes
	inflight       int
}

// What a bare shape has for the flags that are left out.
const (
	defaultDescriptors    = 64
	defaultDescriptorSize = 2 * unit.MiB
)

const maxInflight = 256

var (
	shapeFlagNames = []string{"descriptors", "descriptor-size", "from-log"}
	// modelFlagNames mean nothing for a bare shape.
	modelFlagNames = append([]string{
		"model", "preset", "kv-dtype", "block-size", "chunked-prefill-size", "decode-prefix-cache", "input-tokens", "output-tokens", "shared-prefix-tokens",
	}, rankFlagNames...)
	rankFlagNames = []string{"prefill-tp", "decode-tp", "prefill-dp-attention", "decode-dp-attention"}
)

// unusedBy lists the flags that mean nothing beside one of a bare shape. A log has the figures of one rank.
func (f *workloadFlags) unusedBy(shapeFlag string) []string {
	return slices.DeleteFunc(slices.Clone(modelFlagNames), func(name string) bool { return shapeFlag == "from-log" && slices.Contains(rankFlagNames, name) })
}

func (f *workloadFlags) register(flags *pflag.FlagSet) {
	f.values = profiles.DefaultWorkload()
	f.values.Engine, f.values.PrefillTP, f.values.DecodeTP = "", 0, 0
	f.descriptors, f.descriptorSize = defaultDescriptors, defaultDescriptorSize
	v := &f.values

	set := pflag.NewFlagSet("workload", pflag.ContinueOnError)
	set.SortFlags = false
	set.StringVar(&f.model, "model", v.Model.Name, "a built-in `name`, a config.json, its folder, or an id in the Hugging Face cache")
	set.StringVar(&f.preset, "preset", "", "read the workload from a dstack preset `file`; other flags override it")
	set.Var(choiceFlag(&v.Engine, profiles.Engines()...), "engine", "the engine (default vllm)")
	set.StringVar(&v.EngineVersion, "engine-version", "", "the engine's `release`, which decides its KV layout and the NIXL settings that it takes")
	set.Var(kvDTypeFlag(&v.KVDType), "kv-dtype", kvDTypeUsage)
	set.Var(countFlag(&v.PrefillTP, 1), "prefill-tp", "tensor parallelism of a prefill worker (default 1; in plan, the least that fits)")
	set.Var(countFlag(&v.DecodeTP, 1), "decode-tp", "tensor parallelism of a decode worker (default 1; in plan, the least that fits)")
	set.Var(countFlag(&v.PrefillDP, 1), "prefill-dp-attention", "groups into which data-parallel attention splits a prefill worker's ranks (default 1)")
	set.Var(countFlag(&v.DecodeDP, 1), "decode-dp-attention", "the same for a decode worker (default 1)")
	set.BoolVar(&v.DecodePrefixCache, "decode-prefix-cache", false, "SGLang's decode keeps a prefix cache, as vLLM's always does")
	set.Var(countFlag(&v.BlockSize, 1), "block-size", "tokens in a vLLM block or an SGLang page (default 16 and 1)")
	set.Var(countFlag(&v.ChunkedPrefillSize, 1), "chunked-prefill-size", "tokens in one of SGLang's prefill chunks (default 8192; in plan, by GPU)")
	set.Var(countFlag(&v.InputTokens, 1), "input-tokens", "tokens in a prompt")
	set.Var(countFlag(&v.OutputTokens, 1), "output-tokens", "tokens in an answer")
	set.Var(countFlag(&v.SharedPrefixTokens, 0), "shared-prefix-tokens", "tokens at the start of the prompt that requests share")
	set.Var(countFlag(&v.Concurrency, 1), "concurrency", "clients, most of which are decoding")
	set.Var(ttftFlag(&v.MaxTTFT), "max-ttft", "cap on the time to first token, such as 1s or 675ms")
	set.StringVar(&f.log, "from-log", "", "in place of a model, take the bytes and descriptors that vLLM measured from this log `file`")
	set.Var(choiceFlag(&f.op, profiles.Read, profiles.Write), "op", "bare shape: decode reads, or prefill writes (default: as the engine does)")
	set.Var(countFlag(&f.descriptors, 1), "descriptors", "bare shape: descriptors in one transfer")
	set.Var(sizeFlag(&f.descriptorSize), "descriptor-size", "bare shape: size of each descriptor")
	set.Var(countFlag(&f.inflight, 1), "inflight", "transfers under way at once (default 2)")
	flags.AddFlagSet(set)
	f.set = set
}

// given reports whether the command line has any of these flags.
func (f *workloadFlags) given() bool {
	given := false
	f.set.VisitAll(func(flag *pflag.Flag) { given = given || flag.Changed })
	return given
}

// firstGiven is the first of the named flags that the command line has, or "".
func (f *workloadFlags) firstGiven(names []string) string {
	if i := slices.IndexFunc(names, f.set.Changed); i >= 0 {
		return names[i]
	}
	return ""
}

// resolve lays the flags over the preset, or else over the default workload.
// The job says what is transferred, and not yet with what.
func (f *workloadFlags) resolve() (tune.Job, error) {
	base := profiles.DefaultWorkload()
	engine, err := f.engine(base.Engine)
	if err != nil {
		return tune.Job{}, err
	}
	if f.inflight > maxInflight {
		return tune.Job{}, usagef("--inflight must be from 1 to %d, not %d", maxInflight, f.inflight)
	}
	var j tune.Job
	shapeFlag := f.firstGiven(shapeFlagNames)
	switch modelFlag := f.firstGiven(f.unusedBy(shapeFlag)); {
	case shapeFlag != "" && modelFlag != "":
		return tune.Job{}, usagef("--%s gives a bare shape, so --%s would have no effect", shapeFlag, modelFlag)
	case shapeFlag != "":
		j, err = f.shapeJob(engine)
	default:
		j, err = f.workloadJob(base, engine)
	}
	j.Transfer.Inflight = cmp.Or(f.inflight, j.Transfer.Inflight)
	j.EngineVersion, j.Stated = f.values.EngineVersion, f.stated
	return j, err
}

// engine is the one that was named, or else one that posts --op.
func (f *workloadFlags) engine(base profiles.Engine) (profiles.Engine, error) {
	engine := cmp.Or(f.values.Engine, base)
	switch {
	case f.op == "" || f.op == engine.Op():
		return engine, nil
	case f.values.Engine != "":
		return "", usagef("--engine %s posts a %s, not a %s", engine, engine.Op(), f.op)
	case f.op == profiles.Read:
		return profiles.VLLM, nil
	}
	return profiles.VLLMPush, nil
}

func (f *workloadFlags) shapeJob(engine profiles.Engine) (tune.Job, error) {
	transfer, err := profiles.Shape(engine, f.descriptors, f.descriptorSize)
	if err != nil {
		return tune.Job{}, usageError{err}
	}
	if f.set.Changed("from-log") {
		if transfer, err = f.loggedTransfer(engine); err != nil {
			return tune.Job{}, err
		}
	}
	// A shape shares the cap, the concurrency and the release with a workload, and so their limits.
	w := profiles.DefaultWorkload()
	w.MaxTTFT, w.Concurrency, w.EngineVersion = f.values.MaxTTFT, f.values.Concurrency, f.values.EngineVersion
	if _, err := w.Transfer(); err != nil {
		return tune.Job{}, usageError{err}
	}
	return tune.Job{Transfer: transfer, Engine: engine, MaxTTFT: w.MaxTTFT, Concurrency: w.Concurrency}, nil
}

func (f *workloadFlags) loggedTransfer(engine profiles.Engine) (profiles.Transfer, error) {
	if other := f.firstGiven(shapeFlagNames); other != "from-log" {
		return profiles.Transfer{}, usagef("--from-log gives the shape, so --%s would have no effect", other)
	}
	logged, err := collect.LoggedShape(f.log)
	if err != nil {
		return profiles.Transfer{}, err
	}
	ranks := cmp.Or(f.values.OneGroup().DecodeTP, logged.Ranks)
	if engine.Op() == profiles.Write {
		ranks = cmp.Or(f.values.OneGroup().PrefillTP, logged.Ranks)
	}
	f.stated = append(f.stated, worker.Stated{Flag: "from-log", Value: fmt.Sprintf("%s a rank, at TP %d", logged.Size, ranks), From: f.log})
	return profiles.Measured(engine, logged.Size, logged.Fewest, logged.Most, ranks)
}

func (f *workloadFlags) workloadJob(w profiles.Workload, engine profiles.Engine) (tune.Job, error) {
	var err error
	if f.set.Changed("preset") {
		if err := f.applyPreset(&w); err != nil {
			return tune.Job{}, err
		}
	}
	if f.served != nil {
		w.Model = *f.served
	} else if f.set.Changed("model") {
		if w.Model, err = profiles.LoadModel(f.model); err != nil {
			return tune.Job{}, modelError(err)
		}
	}
	w.Engine = engine
	f.overlay(&w)
	if f.set.Changed("chunked-prefill-size") && engine.Traits().ChunkSize == 0 {
		return tune.Job{}, usageError{finding.WithHint(
			fmt.Errorf("--chunked-prefill-size has no effect on %s, which sends once prefill has ended", engine),
			"leave it out, or add --engine sglang")}
	}
	transfer, err := w.Transfer()
	if err != nil {
		return tune.Job{}, usageError{err}
	}
	return tune.Job{Workload: &w, Transfer: transfer, Engine: engine, MaxTTFT: w.MaxTTFT, Concurrency: w.Concurrency}, nil
}

// modelError tells a wrong name, which is a mistake in the command line, from a file that cannot be used.
func modelError(err error) error {
	if errors.Is(err, profiles.ErrUnknownModel) {
		return usageError{err}
	}
	return err
}

func (f *workloadFlags) applyPreset(w *profiles.Workload) error {
	preset, err := profiles.LoadPreset(f.preset)
	if err != nil {
		return err
	}
	if !f.set.Changed("model") {
		if w.Model, err = profiles.LoadModel(preset.Model); err != nil {
			return fmt.Errorf("%s: %w", f.preset, err)
		}
	}
	if preset.Dataset != "" && (!f.set.Changed("input-tokens") || !f.set.Changed("output-tokens")) {
		return finding.WithHint(fmt.Errorf("%s: the preset uses the dataset %s, and so gives no token counts", f.preset, preset.Dataset),
			"add the dataset's typical --input-tokens and --output-tokens")
	}
	w.InputTokens, w.OutputTokens, w.SharedPrefixTokens = preset.InputTokens, preset.OutputTokens, preset.SharedPrefixTokens
	w.MaxTTFT, w.MinContextLength = preset.MaxTTFT, preset.MinContextLength
	w.Concurrency = cmp.Or(preset.Concurrency, w.Concurrency)
	return nil
}

// overlay copies the values of the flags that were given.
func (f *workloadFlags) overlay(w *profiles.Workload) {
	v := f.values
	for name, apply := range map[string]func(){
		"kv-dtype":             func() { w.KVDType = v.KVDType },
		"engine-version":       func() { w.EngineVersion = v.EngineVersion },
		"prefill-tp":           func() { w.PrefillTP = v.PrefillTP },
		"decode-tp":            func() { w.DecodeTP = v.DecodeTP },
		"prefill-dp-attention": func() { w.PrefillDP = v.PrefillDP },
		"decode-dp-attention":  func() { w.DecodeDP = v.DecodeDP },
		"decode-prefix-cache":  func() { w.DecodePrefixCache = v.DecodePrefixCache },
		"block-size":           func() { w.BlockSize = v.BlockSize },
		"chunked-prefill-size": func() { w.ChunkedPrefillSize = v.ChunkedPrefillSize },
		"input-tokens":         func() { w.InputTokens = v.InputTokens },
		"output-tokens":        func() { w.OutputTokens = v.OutputTokens },
		"shared-prefix-tokens": func() { w.SharedPrefixTokens = v.SharedPrefixTokens },
		"concurrency":          func() { w.Concurrency = v.Concurrency },
		"max-ttft":             func() { w.MaxTTFT = v.MaxTTFT },
	} {
		if f.set.Changed(name) {
			apply()
		}
	}
}
