package profiles

import (
	"fmt"
	"regexp"
	"strconv"
)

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

func (e Engine) check() error {
	if e != VLLM && e != VLLMPush && e != SGLang {
		return fmt.Errorf("unknown engine %q; the engines are %s, %s and %s", string(e), VLLM, VLLMPush, SGLang)
	}
	return nil
}

// A Setting is Threads in the form that an engine takes. It goes on the workers that post.
type Setting struct {
	// Variable is the environment variable that holds Value. It is empty for vLLM, where Value is the
	// kv_connector_extra_config object of --kv-transfer-config.
	Variable string `json:"variable,omitempty"`
	Value    string `json:"value"` // JSON
	Needs    string `json:"needs"` // the first release that takes it, or "release not verified"
}

const releaseNotVerified = "release not verified"

// Setting spells threads for the engine.
func (e Engine) Setting(threads Threads) Setting {
	// SGLang refuses values that are not strings. vLLM has a key of its own for the threads, and takes
	// NIXL's other parameters under ucx_backend_params, which is newer and so is used only where needed.
	switch {
	case e == SGLang:
		return Setting{
			Variable: "SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS",
			Value:    fmt.Sprintf(`{"num_threads":"%d","split_batch_size":"%d"}`, threads.NumThreads, threads.SplitBatchSize),
			Needs:    releaseNotVerified,
		}
	case threads.SplitBatchSize == nixlSplitBatchSize:
		return Setting{Value: fmt.Sprintf(`{"num_threads":%d}`, threads.NumThreads), Needs: releaseNotVerified}
	}
	return Setting{
		Value: fmt.Sprintf(`{"num_threads":%d,"ucx_backend_params":{"split_batch_size":"%d"}}`,
			threads.NumThreads, threads.SplitBatchSize),
		Needs: releaseNotVerified,
	}
}

// A layout is how an engine lays K and V out in memory, which decides what NIXL can merge.
type layout int

const (
	packed      layout = iota // one region a layer, with K and V of a block side by side
	separate                  // one region for K and one for V
	interleaved               // K and V of a block side by side, but listed apart, so that no entries are adjacent
)

// The minor versions of vLLM 0.x at which FlashAttention's layout changed.
const (
	vllmInterleavedFrom = 23
	vllmPackedFrom      = 26
)

var versionSyntax = regexp.MustCompile(`^[vV]?(\d{1,4})\.(\d{1,4})([.+\-a-zA-Z][.+\-\w]*)?$`)

// layout is that of the given release, or of the newest for "".
func (e Engine) layout(version string) (layout, error) {
	match := versionSyntax.FindStringSubmatch(version)
	switch {
	case version != "" && match == nil:
		return 0, fmt.Errorf("%q is not an engine version such as 0.28 or v0.28.0", version)
	case e == SGLang:
		return separate, nil
	case version == "":
		return packed, nil
	}
	major, _ := strconv.Atoi(match[1]) // the syntax admits only short numbers
	minor, _ := strconv.Atoi(match[2])
	switch {
	case major > 0 || minor >= vllmPackedFrom:
		return packed, nil
	case minor >= vllmInterleavedFrom:
		return interleaved, nil
	}
	return separate, nil
}
