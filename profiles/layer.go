package profiles

import (
	"cmp"
	"errors"
	"slices"
)

// A LayerKind is Count layers that cache the same things. A layer has exactly one of KVHeads, LatentDim and State.
type LayerKind struct {
	Count int `json:"count"`

	// KVHeads keep a key and a value for each token, and are shared out among the ranks.
	KVHeads int `json:"kv_heads,omitzero"`
	// LatentDim is what MLA keeps for a token in place of K and V, whole on every rank.
	LatentDim int `json:"latent_dim,omitzero"`
	// State is what a linear-attention or Mamba2 layer keeps for a request, however long the prompt.
	State LinearState `json:"state,omitzero"`

	// KeyDim and ValueDim are the sizes of a head. With MLA they size only the compute.
	KeyDim   int `json:"key_dim,omitzero"`
	ValueDim int `json:"value_dim,omitzero"`
	// Window is how many of the last tokens are kept. Zero keeps them all.
	Window int `json:"window,omitzero"`
	// Compression adds, beside the window, one entry for every so many tokens of the whole prompt.
	Compression int   `json:"compression,omitzero"`
	Index       Index `json:"index,omitzero"`
}

// An Index is the key by which sparse attention picks tokens. There is one for each entry of the cache, on every rank.
type Index struct {
	Dim int `json:"dim"`
	// FP8 keys have a float32 scale for each 128 values. Other keys have 16 bits, whatever the precision of the KV.
	FP8 bool `json:"fp8,omitzero"`
}

// LinearState is what one linear-attention or Mamba2 layer keeps for a request, in elements.
type LinearState struct {
	KeyConv   int  `json:"key_conv"` // kept twice: for queries and keys, or for Mamba's B and C
	ValueConv int  `json:"value_conv"`
	Recurrent int  `json:"recurrent"`
	Float32   bool `json:"float32,omitzero"` // the model asks for the recurrent part in four bytes
}

// Attends reports an attention layer, whose cache grows with the prompt.
func (k LayerKind) Attends() bool { return k.State == LinearState{} }

func (k LayerKind) latent() bool { return k.LatentDim > 0 }

func (k LayerKind) headsPerRank(tp int) int { return max(1, k.KVHeads/tp) }

func (i Index) bytes() Bytes {
	const scaleGroup, scaleBytes = 128, 4
	if i.FP8 {
		return Bytes(i.Dim + i.Dim/scaleGroup*scaleBytes)
	}
	return 2 * Bytes(i.Dim)
}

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

// A stateShape is the dimensions of a Gated DeltaNet or Kimi Delta Attention layer.
// A Mamba2 layer has the same parts, with its groups as key heads.
type stateShape struct {
	keyHeads, keyDim, valueHeads, valueDim, kernel int
	inFloat32                                      bool
}

func (s stateShape) state() LinearState {
	return LinearState{
		KeyConv:   s.keyHeads * s.keyDim * (s.kernel - 1),
		ValueConv: s.valueHeads * s.valueDim * (s.kernel - 1),
		Recurrent: s.valueHeads * s.valueDim * s.keyDim,
		Float32:   s.inFloat32,
	}
}

// groupLayers counts equal layers together, and drops those with a count of zero. The order is always the same:
// full attention, then windows, then state.
func groupLayers(layers ...LayerKind) []LayerKind {
	var kinds []LayerKind
	for _, layer := range layers {
		i := slices.IndexFunc(kinds, func(kind LayerKind) bool {
			kind.Count = layer.Count
			return kind == layer
		})
		if i >= 0 {
			kinds[i].Count += layer.Count
		} else if layer.Count != 0 {
			kinds = append(kinds, layer)
		}
	}
	slices.SortStableFunc(kinds, func(a, b LayerKind) int {
		return cmp.Or(cmp.Compare(a.State.Recurrent, b.State.Recurrent), cmp.Compare(a.Window, b.Window),
			cmp.Compare(a.Compression, b.Compression), cmp.Compare(a.Index.Dim, b.Index.Dim), cmp.Compare(a.KVHeads, b.KVHeads))
	})
	return kinds
}

func (k LayerKind) check() error {
	count := bound{"the layers of one kind", k.Count, 1, maxLayers}
	if !k.Attends() {
		if k != (LayerKind{Count: k.Count, State: k.State}) {
			return errors.New("a layer that keeps a state cannot also keep KV")
		}
		return firstOutOfRange(count,
			bound{"the key convolution state", k.State.KeyConv, 1, maxState},
			bound{"the value convolution state", k.State.ValueConv, 1, maxState},
			bound{"the recurrent state", k.State.Recurrent, 1, maxState})
	}
	heads := bound{"KV heads", k.KVHeads, 1, maxHeads}
	if k.latent() {
		heads = bound{"KV heads beside a latent", k.KVHeads, 0, 0}
	}
	return firstOutOfRange(count, heads,
		bound{"the head size", k.KeyDim, 1, maxDim},
		bound{"the size of a value head", k.ValueDim, 1, maxDim},
		bound{"the latent size", k.LatentDim, 0, maxDim},
		bound{"the index size", k.Index.Dim, 0, maxDim},
		bound{"the compression ratio", k.Compression, 0, maxBlockSize},
		bound{"the sliding window", k.Window, min(k.Compression, 1), MaxTokens})
}
