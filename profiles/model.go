package profiles

import (
	"errors"
	"fmt"
)

// A Model is the part of a language model's architecture that decides the size of its KV cache and the cost of a token.
type Model struct {
	Name string `json:"name"`

	FullLayers    int `json:"full_layers"`             // keep KV for every token
	SlidingLayers int `json:"sliding_layers,omitzero"` // keep KV for the last Window tokens
	Window        int `json:"window,omitzero"`
	LinearLayers  int `json:"linear_layers,omitzero"` // keep one State, however long the prompt

	Heads   int `json:"heads"`             // query heads
	KVHeads int `json:"kv_heads,omitzero"` // zero with MLA
	// HeadDim is the size of a head. With MLA it is the mean of the key's and the value's, and sizes only the compute.
	HeadDim int `json:"head_dim"`
	// LatentDim is what MLA keeps for a token and layer in place of K and V: kv_lora_rank + qk_rope_head_dim.
	LatentDim int `json:"latent_dim,omitzero"`
	// IndexDim is the key that sparse attention keeps for a token and layer beside the latent.
	IndexDim int         `json:"index_dim,omitzero"`
	State    LinearState `json:"state,omitzero"`

	Weights    Weights `json:"weights,omitzero"`     // zero where a config.json does not give enough to count them
	MaxContext int     `json:"max_context,omitzero"` // as configured; engines can stretch it
}

// LinearState is what one linear-attention or Mamba2 layer keeps for a request, in elements.
type LinearState struct {
	KeyConv   int  `json:"key_conv"` // kept twice: for queries and keys, or for Mamba's B and C
	ValueConv int  `json:"value_conv"`
	Recurrent int  `json:"recurrent"`
	Float32   bool `json:"float32,omitzero"` // the model asks for the recurrent part in four bytes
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

const (
	// A packed latent is 512 fp8 values, four float32 scales and 64 bf16 rotary values.
	packedLatentDim         = 512 + 64
	packedLatentBytes Bytes = 512 + 4*4 + 64*2
	// An index key is fp8, with a float32 scale for each 128 values.
	indexScaleGroup = 128
)

// Limits far above any real model, and low enough that no size overflows.
const (
	maxLayers = 1024
	maxHeads  = 1024
	maxDim    = 16384
	maxState  = 1 << 30
)

// BytesPerToken is the KV of one token in all attention layers, as if none had a window.
func (m Model) BytesPerToken(dtype KVDType) Bytes {
	return Bytes(m.FullLayers+m.SlidingLayers) * (m.tokenBytes(m.KVHeads, dtype) + m.indexBytes())
}

// CacheBytes is the cache that a request of so many tokens holds on all tp ranks of a worker together.
// It grows with tp where ranks keep copies: with MLA, or with more ranks than KV heads.
func (m Model) CacheBytes(tokens, tp int, dtype KVDType) Bytes {
	kept := Bytes(m.FullLayers)*Bytes(tokens) + Bytes(m.SlidingLayers)*Bytes(min(tokens, m.Window))
	perRank := kept * (m.tokenBytes(m.headsPerRank(tp), dtype) + m.indexBytes())
	return Bytes(tp)*perRank + Bytes(m.LinearLayers)*m.State.bytes()
}

// CheckTP reports why the model's heads cannot be spread over tp ranks, or nil.
func (m Model) CheckTP(tp int) error {
	switch {
	case tp < 1 || tp > maxTP:
		return fmt.Errorf("tensor parallelism must be from 1 to %d, not %d", maxTP, tp)
	case m.Heads%tp != 0:
		return fmt.Errorf("the %d attention heads of %s do not divide among %d ranks", m.Heads, m.Name, tp)
	case !m.latent() && m.KVHeads%tp != 0 && tp%m.KVHeads != 0:
		return fmt.Errorf("the %d KV heads of %s do not divide among %d ranks", m.KVHeads, m.Name, tp)
	}
	return nil
}

// CheckKVDType reports why the model's cache cannot have that precision, or nil.
func (m Model) CheckKVDType(dtype KVDType) error {
	switch {
	case dtype != KV16 && dtype != KV8 && dtype != KVDeepSeek:
		return fmt.Errorf("unknown KV precision %q; the precisions are %s, %s and %s", string(dtype), KV16, KV8, KVDeepSeek)
	case dtype == KVDeepSeek && m.LatentDim != packedLatentDim:
		return fmt.Errorf("%s needs DeepSeek's latent attention, which %s does not have", KVDeepSeek, m.Name)
	}
	return nil
}

func (m Model) latent() bool { return m.LatentDim > 0 }

func (m Model) headsPerRank(tp int) int { return max(1, m.KVHeads/tp) }

// tokenBytes is K and V together, or the latent, of one token in one layer.
func (m Model) tokenBytes(heads int, dtype KVDType) Bytes {
	element := Bytes(2)
	switch dtype {
	case KVDeepSeek:
		return packedLatentBytes
	case KV8:
		element = 1
	}
	if m.latent() {
		return Bytes(m.LatentDim) * element
	}
	return 2 * Bytes(heads*m.HeadDim) * element
}

func (m Model) indexBytes() Bytes { return Bytes(m.IndexDim + m.IndexDim/indexScaleGroup*4) }

// The convolution state has the model's own 16 bits, whatever the precision of the KV cache.
func (s LinearState) convBytes() (key, value Bytes) {
	return 2 * Bytes(s.KeyConv), 2 * Bytes(s.ValueConv)
}

func (s LinearState) recurrentBytes() Bytes {
	if s.Float32 {
		return 4 * Bytes(s.Recurrent)
	}
	return 2 * Bytes(s.Recurrent)
}

func (s LinearState) bytes() Bytes {
	key, value := s.convBytes()
	return 2*key + value + s.recurrentBytes()
}

// check guards the arithmetic against a Model that was written by hand or read from a damaged file.
func (m Model) check() error {
	present := func(needed bool) int {
		if needed {
			return 1
		}
		return 0
	}
	linear := present(m.LinearLayers > 0)
	err := firstOutOfRange(
		bound{"full-attention layers", m.FullLayers, 0, maxLayers},
		bound{"sliding-window layers", m.SlidingLayers, 0, maxLayers},
		bound{"linear-attention layers", m.LinearLayers, 0, maxLayers},
		bound{"the sliding window", m.Window, present(m.SlidingLayers > 0), maxTokens},
		bound{"attention heads", m.Heads, 1, maxHeads},
		bound{"KV heads", m.KVHeads, present(!m.latent()), maxHeads},
		bound{"the head size", m.HeadDim, 1, maxDim},
		bound{"the latent size", m.LatentDim, 0, maxDim},
		bound{"the index size", m.IndexDim, 0, maxDim},
		bound{"the key convolution state", m.State.KeyConv, linear, maxState},
		bound{"the value convolution state", m.State.ValueConv, linear, maxState},
		bound{"the recurrent state", m.State.Recurrent, linear, maxState},
	)
	switch {
	case err != nil:
		return err
	case m.FullLayers+m.SlidingLayers == 0:
		return errors.New("the model has no attention layer, and so no KV cache")
	case m.KVHeads > m.Heads:
		return fmt.Errorf("%d KV heads are more than the model's %d attention heads", m.KVHeads, m.Heads)
	}
	return nil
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
