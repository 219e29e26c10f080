package profiles

import (
	"errors"
	"fmt"
	"slices"
)

// A Model is the part of a language model's architecture that decides the size of its KV cache and the cost of a token.
type Model struct {
	Name string `json:"name"`
	// Layers has one entry for each kind of layer. Layers that cache nothing of their own are left out.
	Layers []LayerKind `json:"layers"`
	Heads  int         `json:"heads"` // query heads

	Weights    Weights `json:"weights,omitzero"`     // zero where a config.json does not give enough to count them
	MaxContext int     `json:"max_context,omitzero"` // as configured; engines can stretch it

	// UnknownKeys are the keys of its config.json that may change the cache, and that the sizes leave out.
	UnknownKeys []string `json:"unknown_keys,omitempty"`
	// QuantizedKV marks a checkpoint that asks for a quantised cache, which an engine may then choose unasked.
	QuantizedKV bool `json:"quantized_kv,omitzero"`
}

// Weights counts a model's parameters.
type Weights struct {
	Total  int64   `json:"total"`
	Active int64   `json:"active"` // used for one token
	Bits   float64 `json:"bits"`   // of one parameter, as the checkpoint stores it
	// A mixture of experts sends each token to ActiveExperts of its Experts. Both are zero in a dense model.
	Experts       int `json:"experts,omitzero"`
	ActiveExperts int `json:"active_experts,omitzero"`
}

// A KVDType is the precision of the KV cache: an engine's --kv-cache-dtype.
type KVDType string

// The precisions. Quantised weights do not change the cache.
const (
	KV16       KVDType = "bf16"       // any 16-bit type, which is what engines choose unasked
	KV8        KVDType = "fp8"        // any 8-bit type
	KVDeepSeek KVDType = "fp8_ds_mla" // DeepSeek's packed latent
)

// Limits far above any real model, and low enough that no size overflows.
const (
	maxLayers = 1024
	maxHeads  = 1024
	maxDim    = 16384
	maxState  = 1 << 30
)

// BytesPerToken is the KV that a token adds to all layers while the prompt is within every window.
func (m Model) BytesPerToken(dtype KVDType) Bytes {
	return m.bytesPerToken(dtype, func(cache) bool { return true })
}

// BytesPerTokenPastWindow is the KV that a token adds once the prompt is longer than every window.
func (m Model) BytesPerTokenPastWindow(dtype KVDType) Bytes {
	return m.bytesPerToken(dtype, func(c cache) bool { return c.window == 0 })
}

func (m Model) bytesPerToken(dtype KVDType, counts func(cache) bool) Bytes {
	var size Bytes
	for _, c := range m.caches(1, dtype) {
		if counts(c) {
			size += Bytes((Bytes(c.layers) * c.slotBytes()).CeilDiv(Bytes(c.slotTokens)))
		}
	}
	return size
}

// StateBytes is what the linear-attention and Mamba layers keep for a request, however long it is.
func (m Model) StateBytes() Bytes {
	var size Bytes
	for _, kind := range m.Layers {
		size += Bytes(kind.Count) * kind.State.bytes()
	}
	return size
}

// CacheBytes is the cache that a request of so many tokens holds on all tp ranks of a worker together.
// It grows with tp where ranks keep copies: with MLA, or with more ranks than KV heads.
func (m Model) CacheBytes(tokens, tp int, dtype KVDType) Bytes {
	var perRank Bytes
	for _, c := range m.caches(tp, dtype) {
		perRank += Bytes(c.layers) * Bytes(c.slots(tokens)) * c.slotBytes()
	}
	return Bytes(tp)*perRank + m.StateBytes()
}

// Window is the longest sliding window of any layer, or zero.
func (m Model) Window() int { return m.largest(func(kind LayerKind) int { return kind.Window }) }

func (m Model) compression() int {
	return m.largest(func(kind LayerKind) int { return kind.Compression })
}

func (m Model) largest(number func(LayerKind) int) int {
	most := 0
	for _, kind := range m.Layers {
		most = max(most, number(kind))
	}
	return most
}

// CheckTP reports why the model's heads cannot be spread over tp ranks, or nil.
func (m Model) CheckTP(tp int) error {
	switch {
	case tp < 1 || tp > maxTP:
		return fmt.Errorf("tensor parallelism must be from 1 to %d, not %d", maxTP, tp)
	case m.Heads%tp != 0:
		return fmt.Errorf("the %d attention heads of %s do not divide among %d ranks", m.Heads, m.Name, tp)
	}
	for _, kind := range m.Layers {
		if kind.KVHeads%tp != 0 && tp%kind.KVHeads != 0 {
			return fmt.Errorf("the %d KV heads of %s do not divide among %d ranks", kind.KVHeads, m.Name, tp)
		}
	}
	return nil
}

// headsPerRank is the most KV heads that one of tp ranks holds in any layer.
func (m Model) headsPerRank(tp int) int {
	return m.largest(func(kind LayerKind) int { return kind.headsPerRank(tp) })
}

// CheckKVDType reports why the model's cache cannot have that precision, or nil.
func (m Model) CheckKVDType(dtype KVDType) error {
	unpackable := func(kind LayerKind) bool { return kind.Attends() && m.packedLatentBytes(kind) == 0 }
	switch {
	case dtype != KV16 && dtype != KV8 && dtype != KVDeepSeek:
		return fmt.Errorf("unknown KV precision %q; the precisions are %s, %s and %s", string(dtype), KV16, KV8, KVDeepSeek)
	case dtype == KVDeepSeek && slices.ContainsFunc(m.Layers, unpackable):
		return fmt.Errorf("%s needs DeepSeek's latent attention, which %s does not have", KVDeepSeek, m.Name)
	}
	return nil
}

// check guards the arithmetic against a Model that was written by hand or read from a damaged file.
func (m Model) check() error {
	if !slices.ContainsFunc(m.Layers, LayerKind.Attends) {
		return errors.New("the model has no attention layer, and so no KV cache")
	}
	layers := 0
	for _, kind := range m.Layers {
		if err := kind.check(); err != nil {
			return err
		}
		if kind.KVHeads > m.Heads {
			return fmt.Errorf("%d KV heads are more than the model's %d attention heads", kind.KVHeads, m.Heads)
		}
		layers += kind.Count
	}
	return firstOutOfRange(bound{"attention heads", m.Heads, 1, maxHeads}, bound{"layers", layers, 1, maxLayers})
}

// A bound is a named number and the range that it must lie in.
type bound struct {
	name             string
	value, low, high int
}

func firstOutOfRange(bounds ...bound) error {
	for _, b := range bounds {
		if b.value < b.low || b.value > b.high {
			return fmt.Errorf("%s must be from %d to %d, not %d", b.name, b.low, b.high, b.value)
		}
	}
	return nil
}
