package profiles

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/unit"
)

// An Engine is an inference server together with the way that it moves KV through NIXL.
type Engine string

// The engines.
const (
	VLLM     = Engine(engine.VLLM)     // NixlConnector: decode reads once prefill has ended
	VLLMPush = Engine(engine.VLLMPush) // NixlPushConnector: prefill writes once it has ended
	SGLang   = Engine(engine.SGLang)   // the nixl backend: prefill writes each chunk as it is computed
	LMCache  = Engine(engine.LMCache)  // vLLM with LMCache's connector: prefill writes pages from a buffer
	TensorRT = Engine(engine.TensorRT) // TensorRT-LLM: prefill writes one buffer for each rank
)

// Engines lists them all.
func Engines() (all []Engine) {
	for _, e := range engine.All() {
		all = append(all, Engine(e.Name))
	}
	return all
}

// Traits is all that kvtune knows of the engine.
func (e Engine) Traits() *engine.Engine { return engine.Of(engine.Name(e)) }

// Op is the operation that the engine posts.
func (e Engine) Op() Op {
	if e.Traits().Initiator == unit.Decode {
		return Read
	}
	return Write
}

// Threads is what the engine asks of NIXL at the end that posts, unless told otherwise.
func (e Engine) Threads() Threads {
	return Threads{NumThreads: e.Traits().Threads, SplitBatchSize: engine.SplitBatchSize}
}

// PassiveThreads is what the engine asks of NIXL at the other end.
func (e Engine) PassiveThreads() Threads {
	return Threads{NumThreads: e.Traits().PassiveThreads, SplitBatchSize: engine.SplitBatchSize}
}

// A Setting is Threads in the form that an engine takes: its Value is JSON for its Variable or, without one, for
// the kv_connector_extra_config of vLLM's --kv-transfer-config. It goes on the workers that post.
type Setting = engine.Setting

// Setting spells threads for the engine. It leaves out a split size that is NIXL's default, and is empty if the engine takes no threads.
func (e Engine) Setting(threads Threads) Setting {
	return e.Traits().Setting(threads.NumThreads, threads.SplitBatchSize)
}

func (e Engine) check() error {
	if e.Traits().Initiator == "" {
		return fmt.Errorf("unknown engine %q; the engines are %v", string(e), Engines())
	}
	return nil
}
