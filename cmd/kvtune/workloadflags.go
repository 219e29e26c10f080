package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// workloadFlags are the flags that say what is transferred: a workload, or a bare shape.
type workloadFlags struct {
	set    *pflag.FlagSet // these flags alone
	model  string
	preset string
	values profiles.Workload // only the fields whose flags were given count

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
	shapeFlagNames = []string{"descriptors", "descriptor-size"}
	// modelFlagNames mean nothing for a bare shape.
	modelFlagNames = []string{
		"model", "preset", "kv-dtype", "prefill-tp", "decode-tp", "block-size",
		"chunked-prefill-size", "input-tokens", "output-tokens", "shared-prefix-tokens",
	}
)

func (f *workloadFlags) register(flags *pflag.FlagSet) {
	f.values = profiles.DefaultWorkload()
	f.values.Engine, f.values.PrefillTP, f.values.DecodeTP = "", 0, 0
	f.descriptors, f.descriptorSize = defaultDescriptors, defaultDescriptorSize
	v := &f.values

	set := pflag.NewFlagSet("workload", pflag.ContinueOnError)
	set.SortFlags = false
	set.StringVar(&f.model, "model", v.Model.Name, "a built-in `name`, a config.json, its folder, or an id in the Hugging Face cache")
	set.StringVar(&f.preset, "preset", "", "read the workload from a dstack preset `file`; other flags override it")
	set.Var(choiceFlag(&v.Engine, profiles.VLLM, profiles.VLLMPush, profiles.SGLang), "engine", "the engine (default vllm)")
	set.StringVar(&v.EngineVersion, "engine-version", "", "the engine's `release`, which decides its KV layout and the NIXL settings that it takes")
	set.Var(kvDTypeFlag(&v.KVDType), "kv-dtype", kvDTypeUsage)
	set.Var(countFlag(&v.PrefillTP, 1), "prefill-tp", "tensor parallelism of a prefill worker (default 1; in plan, the least that fits)")
	set.Var(countFlag(&v.DecodeTP, 1), "decode-tp", "tensor parallelism of a decode worker (default 1; in plan, the least that fits)")
	set.Var(countFlag(&v.BlockSize, 1), "block-size", "tokens in a vLLM block or an SGLang page (default 16 and 1)")
	set.Var(countFlag(&v.ChunkedPrefillSize, 1), "chunked-prefill-size", "tokens in one of SGLang's prefill chunks (default 8192; in plan, by GPU)")
	set.Var(countFlag(&v.InputTokens, 1), "input-tokens", "tokens in a prompt")
	set.Var(countFlag(&v.OutputTokens, 1), "output-tokens", "tokens in an answer")
	set.Var(countFlag(&v.SharedPrefixTokens, 0), "shared-prefix-tokens", "tokens at the start of the prompt that requests share")
	set.Var(countFlag(&v.Concurrency, 1), "concurrency", "clients, most of which are decoding")
	set.Var(ttftFlag(&v.MaxTTFT), "max-ttft", "cap on the time to first token, such as 1s or 675ms")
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
	shapeFlag, modelFlag := f.firstGiven(shapeFlagNames), f.firstGiven(modelFlagNames)
	switch {
	case shapeFlag != "" && modelFlag != "":
		return tune.Job{}, usagef("--%s gives a bare shape, so --%s would have no effect", shapeFlag, modelFlag)
	case shapeFlag != "":
		j, err = f.shapeJob(engine)
	default:
		j, err = f.workloadJob(base, engine)
	}
	j.Transfer.Inflight = cmp.Or(f.inflight, j.Transfer.Inflight)
	j.EngineVersion = f.values.EngineVersion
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
	// A shape shares the cap, the concurrency and the release with a workload, and so their limits.
	w := profiles.DefaultWorkload()
	w.MaxTTFT, w.Concurrency, w.EngineVersion = f.values.MaxTTFT, f.values.Concurrency, f.values.EngineVersion
	if _, err := w.Transfer(); err != nil {
		return tune.Job{}, usageError{err}
	}
	return tune.Job{Transfer: transfer, Engine: engine, MaxTTFT: w.MaxTTFT, Concurrency: w.Concurrency}, nil
}

func (f *workloadFlags) workloadJob(w profiles.Workload, engine profiles.Engine) (tune.Job, error) {
	var err error
	if f.set.Changed("preset") {
		if err := f.applyPreset(&w); err != nil {
			return tune.Job{}, err
		}
	}
	if f.set.Changed("model") {
		if w.Model, err = profiles.LoadModel(f.model); err != nil {
			return tune.Job{}, modelError(err)
		}
	}
	w.Engine = engine
	f.overlay(&w)
	if f.set.Changed("chunked-prefill-size") && engine != profiles.SGLang {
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

// countFlag takes a whole number of at least least. Unlike pflag's own, it reads 010 as ten.
func countFlag(target *int, least int) pflag.Value {
	return parsedFlag[int]{target, "n", func(text string) (int, error) {
		count, err := strconv.Atoi(text)
		switch {
		case errors.Is(err, strconv.ErrRange):
			return 0, errors.New("the number is too large")
		case err != nil || count < least:
			return 0, fmt.Errorf("want a whole number of at least %d", least)
		}
		return count, nil
	}}
}

// ttftFlag insists on a unit, since a preset counts milliseconds and a person may mean seconds.
func ttftFlag(target *unit.Duration) pflag.Value {
	return parsedFlag[unit.Duration]{target, "duration", func(text string) (unit.Duration, error) {
		duration, err := time.ParseDuration(text)
		if err != nil || duration < time.Millisecond {
			return 0, errors.New("want a time of at least 1ms with its unit, such as 1s or 675ms")
		}
		return unit.Duration(duration), nil
	}}
}

const kvDTypeUsage = "precision of the KV cache: auto, bf16, fp16, fp8 or fp8_ds_mla"

// kvDTypeFlag takes the spellings of both engines' --kv-cache-dtype.
func kvDTypeFlag(target *profiles.KVDType) pflag.Value {
	return parsedFlag[profiles.KVDType]{target, "dtype", func(text string) (profiles.KVDType, error) {
		switch strings.ToLower(text) {
		case "auto", "bf16", "bfloat16", "fp16", "float16", "half":
			return profiles.KV16, nil
		case "fp8", "fp8_e4m3", "fp8_e5m2", "fp8_inc":
			return profiles.KV8, nil
		case "fp8_ds_mla":
			return profiles.KVDeepSeek, nil
		}
		return "", errors.New("want one of auto, bf16, fp16, fp8, fp8_e4m3, fp8_e5m2, fp8_ds_mla")
	}}
}
