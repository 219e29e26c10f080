package workload

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/kvtune/kvtune/internal/diagnose/collect"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/profiles"
)

const maxInflight = 256

// Job lays the flags over the preset, or else over the default workload.
// The job does not yet say with which transport and memory.
func (r *Request) Job() (tune.Job, error) {
	base := profiles.DefaultWorkload()
	engine, err := r.engine(base.Engine)
	if err != nil {
		return tune.Job{}, err
	}
	if r.Inflight > maxInflight {
		return tune.Job{}, invalidf("--inflight must be from 1 to %d, not %d", maxInflight, r.Inflight)
	}
	var j tune.Job
	shapeFlag := r.FirstGiven(ShapeFlags)
	switch modelFlag := r.FirstGiven(r.unusedBy(shapeFlag)); {
	case shapeFlag != "" && modelFlag != "":
		return tune.Job{}, invalidf("--%s describes the transfer without a model, so --%s would have no effect", shapeFlag, modelFlag)
	case shapeFlag != "":
		j, err = r.shapeJob(engine)
	default:
		j, err = r.workloadJob(base, engine)
	}
	j.Transfer.Inflight = cmp.Or(r.Inflight, j.Transfer.Inflight)
	j.EngineVersion, j.Stated = r.Values.EngineVersion, r.Stated
	return j, err
}

// WorkloadAndShape lays the flags over base. Unlike Job it takes a bare shape together with a model, since a plan needs
// the model's compute either way. The shape is nil if none was given.
func (r *Request) WorkloadAndShape(base profiles.Workload) (profiles.Workload, *profiles.Transfer, error) {
	engine, err := r.engine(base.Engine)
	if err != nil {
		return base, nil, err
	}
	j, err := r.workloadJob(base, engine)
	if err != nil {
		return base, nil, err
	}
	if r.FirstGiven(ShapeFlags) == "" {
		return *j.Workload, nil, nil
	}
	shape, err := r.shapeJob(engine)
	return *j.Workload, &shape.Transfer, err
}

// engine is the one that was named, or else one that posts --op.
func (r *Request) engine(base profiles.Engine) (profiles.Engine, error) {
	engine := cmp.Or(r.Values.Engine, base)
	switch {
	case r.Op == "" || r.Op == engine.Op():
		return engine, nil
	case r.Values.Engine != "":
		return "", invalidf("--engine %s posts a %s, not a %s", engine, engine.Op(), r.Op)
	case r.Op == profiles.Read:
		return profiles.VLLM, nil
	}
	return profiles.VLLMPush, nil
}

func (r *Request) shapeJob(engine profiles.Engine) (tune.Job, error) {
	transfer, err := profiles.Shape(engine, r.Descriptors, r.DescriptorSize)
	if err != nil {
		return tune.Job{}, InvalidError{err}
	}
	if r.Given("from-log") {
		if transfer, err = r.loggedTransfer(engine); err != nil {
			return tune.Job{}, err
		}
	}
	// A shape shares the cap, the concurrency and the release with a workload, and so their limits.
	w := profiles.DefaultWorkload()
	w.MaxTTFT, w.Concurrency, w.EngineVersion = r.Values.MaxTTFT, r.Values.Concurrency, r.Values.EngineVersion
	if _, err := w.Transfer(); err != nil {
		return tune.Job{}, InvalidError{err}
	}
	return tune.Job{Transfer: transfer, Engine: engine, MaxTTFT: w.MaxTTFT, Concurrency: w.Concurrency}, nil
}

func (r *Request) loggedTransfer(engine profiles.Engine) (profiles.Transfer, error) {
	if other := r.FirstGiven(ShapeFlags); other != "from-log" {
		return profiles.Transfer{}, invalidf("--from-log gives the number and size of the descriptors, so --%s would have no effect", other)
	}
	logged, err := collect.LoggedShape(r.Log)
	if err != nil {
		return profiles.Transfer{}, err
	}
	ranks := cmp.Or(r.Values.OneGroup().DecodeTP, logged.Ranks)
	if engine.Op() == profiles.Write {
		ranks = cmp.Or(r.Values.OneGroup().PrefillTP, logged.Ranks)
	}
	r.Stated = append(r.Stated, worker.Stated{Flag: "from-log", Value: fmt.Sprintf("%s a rank, at TP %d", logged.Size, ranks), From: r.Log})
	return profiles.Measured(engine, logged.Size, logged.Fewest, logged.Most, ranks)
}

func (r *Request) workloadJob(w profiles.Workload, engine profiles.Engine) (tune.Job, error) {
	var err error
	if r.Given("preset") {
		if err := r.applyPreset(&w); err != nil {
			return tune.Job{}, err
		}
	}
	if r.ServedModel != nil {
		w.Model = *r.ServedModel
	} else if r.Given("model") {
		if w.Model, err = LoadModel(r.Model); err != nil {
			return tune.Job{}, err
		}
	}
	w.Engine = engine
	r.overlay(&w)
	if r.Given("chunked-prefill-size") && engine.Traits().ChunkSize == 0 {
		return tune.Job{}, InvalidError{finding.WithHint(
			fmt.Errorf("--chunked-prefill-size has no effect on %s, which sends once prefill has ended", engine),
			"leave it out, or add --engine sglang")}
	}
	transfer, err := w.Transfer()
	if err != nil {
		return tune.Job{}, InvalidError{err}
	}
	return tune.Job{Workload: &w, Transfer: transfer, Engine: engine, MaxTTFT: w.MaxTTFT, Concurrency: w.Concurrency}, nil
}

// LoadModel is profiles.LoadModel, with an InvalidError for a name that it does not know.
func LoadModel(name string) (profiles.Model, error) {
	model, err := profiles.LoadModel(name)
	if errors.Is(err, profiles.ErrUnknownModel) {
		err = InvalidError{err}
	}
	return model, err
}

func (r *Request) applyPreset(w *profiles.Workload) error {
	preset, err := profiles.LoadPreset(r.Preset)
	if err != nil {
		return err
	}
	if !r.Given("model") {
		if w.Model, err = profiles.LoadModel(preset.Model); err != nil {
			return fmt.Errorf("%s: %w", r.Preset, err)
		}
	}
	if preset.Dataset != "" && (!r.Given("input-tokens") || !r.Given("output-tokens")) {
		return finding.WithHint(fmt.Errorf("%s: the preset uses the dataset %s, and so gives no token counts", r.Preset, preset.Dataset),
			"add the dataset's typical --input-tokens and --output-tokens")
	}
	w.InputTokens, w.OutputTokens, w.SharedPrefixTokens = preset.InputTokens, preset.OutputTokens, preset.SharedPrefixTokens
	w.MaxTTFT, w.MinContextLength = preset.MaxTTFT, preset.MinContextLength
	w.Concurrency = cmp.Or(preset.Concurrency, w.Concurrency)
	return nil
}

// overlay copies the values of the flags that were given.
func (r *Request) overlay(w *profiles.Workload) {
	v := r.Values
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
		if r.Given(name) {
			apply()
		}
	}
}
