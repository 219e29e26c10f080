package profiles

import "fmt"

// An Engine is an inference server together with the way that it moves KV through NIXL.
type Engine string

// The engines.
const (
	VLLM     Engine = "vllm"      // NixlConnector: decode reads once prefill has ended
	VLLMPush Engine = "vllm-push" // NixlPushConnector: prefill writes once it has ended
	SGLang   Engine = "sglang"    // the nixl backend: prefill writes each chunk as it is computed
)

// Op is the operation that the engine posts.
func (e Engine) Op() Op {
	if e == VLLM {
		return Read
	}
	return Write
}

// nixlSplitBatchSize is NIXL's default, which neither engine changes.
const nixlSplitBatchSize = 1024

// Threads is what the engine asks of NIXL at the end that posts, unless told otherwise.
func (e Engine) Threads() Threads {
	if e == SGLang {
		return Threads{NumThreads: 8, SplitBatchSize: nixlSplitBatchSize}
	}
	return Threads{NumThreads: 4, SplitBatchSize: nixlSplitBatchSize}
}

// PassiveThreads is what the engine asks of NIXL at the other end.
func (e Engine) PassiveThreads() Threads {
	if e == SGLang {
		return Threads{SplitBatchSize: nixlSplitBatchSize}
	}
	return e.Threads()
}

func (e Engine) check() error {
	if e != VLLM && e != VLLMPush && e != SGLang {
		return fmt.Errorf("unknown engine %q; the engines are %s, %s and %s", string(e), VLLM, VLLMPush, SGLang)
	}
	return nil
}

// A layout is how an engine lays K and V out in memory, which decides what NIXL can merge.
type layout int

const (
	packed      layout = iota // one region a layer, with K and V of a block side by side
	separate                  // one region for K and one for V
	interleaved               // K and V of a block side by side, but listed apart, so that no entries are adjacent
)

// The releases of vLLM at which FlashAttention's layout changed.
var (
	vllmInterleavedFrom = release{0, 23}
	vllmPackedFrom      = release{0, 26}
)

// layout is that of the given release, or of the newest for "".
func (e Engine) layout(version string) (layout, error) {
	r, err := parseRelease(version)
	switch {
	case e == SGLang:
		return separate, err
	case version == "" || r.atLeast(vllmPackedFrom):
		return packed, err
	case r.atLeast(vllmInterleavedFrom):
		return interleaved, err
	}
	return separate, err
}
