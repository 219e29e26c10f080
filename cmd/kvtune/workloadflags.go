package main

import (
	"errors"

	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/workload"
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

var shapeFlagNames, modelFlagNames = workload.ShapeFlags, workload.ModelFlags

func (f *workloadFlags) register(flags *pflag.FlagSet) {
	f.values = profiles.DefaultWorkload()
	f.values.Engine, f.values.PrefillTP, f.values.DecodeTP = "", 0, 0
	f.descriptors, f.descriptorSize = workload.DefaultDescriptors, workload.DefaultDescriptorSize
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
	set.Var(choiceFlag(&f.op, profiles.Read, profiles.Write), "op", "without a model: decode reads, or prefill writes (default: as the engine does)")
	set.Var(countFlag(&f.descriptors, 1), "descriptors", "without a model: descriptors in one transfer")
	set.Var(sizeFlag(&f.descriptorSize), "descriptor-size", "without a model: size of each descriptor")
	set.Var(countFlag(&f.inflight, 1), "inflight", "transfers under way at once (default 2)")
	flags.AddFlagSet(set)
	f.set = set
}

// given reports whether the command line has any workload flag.
func (f *workloadFlags) given() bool {
	given := false
	f.set.VisitAll(func(flag *pflag.Flag) { given = given || flag.Changed })
	return given
}

// firstGiven is the first of the named flags that the command line has, or "".
func (f *workloadFlags) firstGiven(names []string) string {
	return f.request().FirstGiven(names)
}

func (f *workloadFlags) request() *workload.Request {
	return &workload.Request{
		Given: f.set.Changed, Model: f.model, ServedModel: f.served, Preset: f.preset, Log: f.log, Values: f.values, Stated: f.stated,
		Op: f.op, Descriptors: f.descriptors, DescriptorSize: f.descriptorSize, Inflight: f.inflight, ShapeHasModel: f.shapeHasModel,
	}
}

// needsModel reports whether the command line leaves open what is transferred.
func (f *workloadFlags) needsModel() bool { return f.request().NeedsModel() }

// resolve gives what is transferred. The job does not yet say with which transport and memory.
func (f *workloadFlags) resolve() (tune.Job, error) {
	request := f.request()
	job, err := request.Job()
	f.stated = request.Stated
	return job, workloadError(err)
}

// resolveOver gives the workload that the flags make of base, and the bare shape if they give one too.
func (f *workloadFlags) resolveOver(base profiles.Workload) (profiles.Workload, *profiles.Transfer, error) {
	request := f.request()
	w, shape, err := request.WorkloadAndShape(base)
	f.stated = request.Stated
	return w, shape, workloadError(err)
}

// workloadError tells a mistake in the command line, such as a wrong model name, from a file that cannot be used.
func workloadError(err error) error {
	if _, invalid := errors.AsType[workload.InvalidError](err); invalid {
		return usageError{err}
	}
	return err
}
