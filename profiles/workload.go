// Package profiles knows models, engines, GPUs and workloads, and the KV transfer that they imply.
//
// A [Workload] is a [Model] served by an [Engine]. Its [Workload.Transfer] gives the descriptors that NIXL hands to UCX
// for one request: on a server that has just started (Fresh), and on one whose KV cache has become fragmented (Aged).
package profiles

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// Duration is a time that JSON holds as milliseconds.
type Duration = unit.Duration

// A Workload is a model, an engine and the requests that they serve.
type Workload struct {
	Model         Model   `json:"model"`
	KVDType       KVDType `json:"kv_dtype"`
	Engine        Engine  `json:"engine"`
	EngineVersion string  `json:"engine_version,omitempty"` // empty for the newest
	PrefillTP     int     `json:"prefill_tp"`
	DecodeTP      int     `json:"decode_tp"`
	// PrefillDP and DecodeDP are the groups into which data-parallel attention splits a worker's TP ranks. Zero is one.
	PrefillDP int `json:"prefill_dp_attention,omitzero"`
	DecodeDP  int `json:"decode_dp_attention,omitzero"`
	// DecodePrefixCache means that decode keeps a prefix cache, on an engine that does so only if asked.
	DecodePrefixCache bool `json:"decode_prefix_cache,omitzero"`
	// BlockSize is the tokens in a vLLM block or an SGLang page. Zero is the engine's default.
	BlockSize int `json:"block_size,omitzero"`
	// ChunkedPrefillSize is the tokens that SGLang computes, and then sends, at a time. Zero is its default on an 80 GB GPU.
	ChunkedPrefillSize int `json:"chunked_prefill_size,omitzero"`

	InputTokens        int      `json:"input_tokens"`
	OutputTokens       int      `json:"output_tokens"`
	SharedPrefixTokens int      `json:"shared_prefix_tokens"`        // the start of the input that requests have in common
	Concurrency        int      `json:"concurrency"`                 // clients, most of which are decoding at any moment
	MaxTTFT            Duration `json:"max_ttft_ms,omitzero"`        // zero for no cap
	MinContextLength   int      `json:"min_context_length,omitzero"` // the longest request that a worker must be able to hold
}

// MaxTokens is the longest prompt, answer or chunk.
const MaxTokens = 1 << 24

// The limits of a workload and of a bare shape.
const (
	maxTP             = 64
	maxGroups         = 1024
	maxBlockSize      = 1 << 16
	maxConcurrency    = 1 << 16
	maxTTFT           = Duration(time.Hour)
	maxDescriptors    = 1 << 20
	maxDescriptorSize = 4 * unit.GiB
	maxTransferSize   = 16 * unit.TiB
)

// defaultInflight keeps the link busy while one transfer is being posted or completed.
const defaultInflight = 2

// DefaultWorkload is Llama-3.2-3B on vLLM, with 10,000 tokens in, 512 out and 16 clients.
func DefaultWorkload() Workload {
	return Workload{
		Model: Models()[0], KVDType: KV16, Engine: VLLM, PrefillTP: 1, DecodeTP: 1,
		InputTokens: 10_000, OutputTokens: 512, Concurrency: 16,
	}
}

// OneGroup reduces the workload to the one data-parallel group that serves a request: the ranks that hold its KV, and
// their chunk size.
func (w Workload) OneGroup() Workload {
	prefill, decode, chunk := max(w.PrefillDP, 1), max(w.DecodeDP, 1), w.Engine.Traits().ChunkSize
	if chunk > 0 {
		chunk = max(1, cmp.Or(w.ChunkedPrefillSize, chunk)/prefill)
	}
	w.PrefillTP, w.DecodeTP, w.PrefillDP, w.DecodeDP, w.ChunkedPrefillSize = w.PrefillTP/prefill, w.DecodeTP/decode, 0, 0, chunk
	return w
}

// CachesPrefix reports whether decode keeps a shared prefix, which then does not travel with every request.
func (w Workload) CachesPrefix() bool { return w.DecodePrefixCache || w.Engine.Traits().PrefixCache }

// Notes says, in whole sentences, why the workload's transfer may differ from the engine's.
func (w Workload) Notes() []string {
	if caveat := w.Engine.Traits().Caveat; caveat != "" {
		return append(w.Model.Notes(w.KVDType), caveat)
	}
	return w.Model.Notes(w.KVDType)
}

func (w Workload) check() error {
	err := cmp.Or(w.Model.check(), w.Engine.check(), firstOutOfRange(
		bound{"input tokens", w.InputTokens, 1, MaxTokens},
		bound{"output tokens", w.OutputTokens, 1, MaxTokens},
		bound{"shared prefix tokens, which are part of the input,", w.SharedPrefixTokens, 0, w.InputTokens - 1},
		bound{"concurrency", w.Concurrency, 1, maxConcurrency},
		bound{"the block size", w.BlockSize, 0, maxBlockSize},
		bound{"the chunked prefill size", w.ChunkedPrefillSize, 0, MaxTokens},
		bound{"the context length", w.MinContextLength, 0, MaxTokens},
	))
	if err != nil {
		return err
	}
	for _, side := range [][2]int{{w.PrefillTP, w.PrefillDP}, {w.DecodeTP, w.DecodeDP}} {
		if ranks, groups := side[0], side[1]; groups < 0 || groups > maxGroups || (groups > 0 && ranks%groups != 0) {
			return fmt.Errorf("a tensor parallelism of %d does not divide into %d groups of data-parallel attention", ranks, groups)
		}
	}
	w = w.OneGroup()
	if err := cmp.Or(w.Model.CheckTP(w.PrefillTP), w.Model.CheckTP(w.DecodeTP)); err != nil {
		return err
	}
	prefillHeads, decodeHeads := w.Model.headsPerRank(w.PrefillTP), w.Model.headsPerRank(w.DecodeTP)
	switch {
	case max(w.PrefillTP, w.DecodeTP)%min(w.PrefillTP, w.DecodeTP) != 0,
		max(prefillHeads, decodeHeads)%min(prefillHeads, decodeHeads) != 0:
		return fmt.Errorf("one side's tensor parallelism must be a multiple of the other's, unlike %d and %d", w.PrefillTP, w.DecodeTP)
	case w.MaxTTFT < 0 || w.MaxTTFT > maxTTFT:
		return fmt.Errorf("the TTFT cap must be above zero and at most %s, not %s", maxTTFT.Std(), w.MaxTTFT.Std())
	}
	return w.Model.CheckKVDType(w.KVDType)
}

// Shape is a transfer with no model behind it: one list of equal descriptors, posted as the engine would post it.
func Shape(engine Engine, descriptors int, size Bytes) (Transfer, error) {
	if err := cmp.Or(engine.check(), firstOutOfRange(bound{"descriptors", descriptors, 1, maxDescriptors})); err != nil {
		return Transfer{}, err
	}
	if size < 1 || size > maxDescriptorSize {
		return Transfer{}, fmt.Errorf("the descriptor size must be from 1 B to %s, not %s", maxDescriptorSize, size)
	}
	list := List{{Count: descriptors, Size: size}}
	if list.Bytes() > maxTransferSize {
		return Transfer{}, errTooLarge
	}
	return Transfer{
		Op: engine.Op(), Bytes: list.Bytes(), ExposedBytes: list.Bytes(),
		Descriptors: descriptors, AgedDescriptors: descriptors,
		Ranks: 1, Posts: 1, Fresh: list, Aged: List{list[0]},
		Inflight: defaultInflight, Threads: engine.Threads(),
	}, nil
}

var errTooLarge = fmt.Errorf("one transfer would be larger than the limit of %s", maxTransferSize)

// Measured is a transfer as an engine logged it: the bytes of one rank, in the fewest and in the most descriptors that it took.
func Measured(engine Engine, size Bytes, fewest, most, ranks int) (Transfer, error) {
	if err := firstOutOfRange(bound{"descriptors", fewest, 1, most}, bound{"ranks", ranks, 1, maxTP}); err != nil {
		return Transfer{}, err
	}
	t, err := Shape(engine, fewest, Bytes(size.CeilDiv(Bytes(fewest))))
	aged, agedErr := Shape(engine, most, Bytes(size.CeilDiv(Bytes(most))))
	t.Bytes, t.ExposedBytes, t.Ranks = t.Bytes*Bytes(ranks), t.Bytes*Bytes(ranks), ranks
	t.Descriptors, t.AgedDescriptors, t.Aged = fewest*ranks, most*ranks, aged.Aged
	return t, cmp.Or(err, agedErr)
}
