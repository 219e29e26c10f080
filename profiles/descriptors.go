package profiles

import (
	"cmp"
	"slices"

	"github.com/kvtune/kvtune/internal/engine"
)

// The engines' defaults.
const (
	vllmBlockSize   = 16
	sglangPageSize  = 1
	sglangChunkSize = 8192
)

// Transfer works out what crosses the link for one request.
func (w Workload) Transfer() (Transfer, error) {
	if err := w.check(); err != nil {
		return Transfer{}, err
	}
	layout, err := w.Engine.Traits().Layout(w.EngineVersion)
	if err != nil {
		return Transfer{}, err
	}
	pair := w.rankPair(layout)
	// Checked in floating point, before any sum can overflow.
	padded := float64(ceilDiv(w.InputTokens, pair.blockSize) * pair.blockSize)
	layers := float64(w.Model.FullLayers + w.Model.SlidingLayers)
	if padded*layers*float64(pair.tokenBytes)*float64(pair.count) > float64(maxTransferSize) {
		return Transfer{}, errTooLarge
	}

	early, earlyPosts, last := pair.posts()
	largest := last
	if earlyPosts > 0 && early.fresh.Bytes() > last.fresh.Bytes() {
		largest = early
	}
	return Transfer{
		Op:              w.Engine.Op(),
		Bytes:           Bytes(pair.count) * (Bytes(earlyPosts)*early.fresh.Bytes() + last.fresh.Bytes()),
		Descriptors:     pair.count * (earlyPosts*early.fresh.Count() + last.fresh.Count()),
		AgedDescriptors: pair.count * (earlyPosts*early.aged.Count() + last.aged.Count()),
		ExposedBytes:    Bytes(pair.count) * last.fresh.Bytes(),
		Ranks:           pair.count,
		Posts:           earlyPosts + 1,
		Fresh:           largest.fresh,
		Aged:            largest.aged,
		Inflight:        defaultInflight,
		Threads:         w.Engine.Threads(),
	}, nil
}

// A rankPair is one prefill rank and one decode rank that share heads. All pairs of a request send the same.
type rankPair struct {
	Workload
	count      int
	blockSize  int
	tokenBytes Bytes // of one token in one layer
	regions    int   // for each layer
	// entryTokens is how many tokens one entry of the engine's list holds, before NIXL merges.
	entryTokens int
	// strided entries have gaps between them on one side, so NIXL can never merge them.
	strided bool
}

func (w Workload) rankPair(layout engine.Layout) rankPair {
	prefillHeads, decodeHeads := w.Model.headsPerRank(w.PrefillTP), w.Model.headsPerRank(w.DecodeTP)
	heads := min(prefillHeads, decodeHeads)
	pair := rankPair{
		Workload: w,
		// Every decode rank needs all its heads, even where another rank holds a copy of them.
		count:      w.DecodeTP * decodeHeads / heads,
		blockSize:  w.tokensPerBlock(),
		tokenBytes: w.Model.tokenBytes(heads, w.KVDType),
		regions:    1,
	}
	pair.entryTokens = pair.blockSize
	if w.Model.latent() {
		return pair
	}
	if layout != engine.Packed {
		pair.regions = 2
	}
	pair.strided = layout == engine.Interleaved || prefillHeads != decodeHeads
	if w.Engine == SGLang && w.PrefillTP != w.DecodeTP {
		// SGLang keeps a token's heads together, so a slice of the heads is one entry for each token.
		pair.entryTokens, pair.strided = 1, true
	}
	return pair
}

func (w Workload) tokensPerBlock() int {
	if w.Engine == SGLang {
		return cmp.Or(w.BlockSize, sglangPageSize)
	}
	size := cmp.Or(w.BlockSize, vllmBlockSize)
	if w.Model.LinearLayers == 0 {
		return size
	}
	// vLLM gives all layers pages of one size, so it grows the block until a page can hold a linear layer's state.
	state := Bytes(w.Model.State.bytes().CeilDiv(Bytes(w.DecodeTP)))
	token := w.Model.tokenBytes(w.Model.headsPerRank(w.DecodeTP), w.KVDType)
	return max(size, vllmBlockSize*int(state.CeilDiv(vllmBlockSize*token)))
}

// A post is one list, at both ends of a server's life.
type post struct{ fresh, aged List }

// posts gives the list of a chunk that is sent while prefill goes on, how many such chunks there are, and the last list.
func (p rankPair) posts() (early post, earlyPosts int, last post) {
	blocks := ceilDiv(p.InputTokens, p.blockSize)
	window := ceilDiv(p.Model.Window, p.blockSize)
	lastBlocks := blocks
	if p.Engine == SGLang {
		// Its decode workers keep no prefix cache, so a shared prefix travels with every request.
		chunk := max(1, cmp.Or(p.ChunkedPrefillSize, sglangChunkSize)/p.blockSize)
		earlyPosts = (blocks - 1) / chunk
		lastBlocks -= earlyPosts * chunk
		if earlyPosts > 0 {
			p.addAttention(&early, p.Model.FullLayers, chunk)
		}
	} else {
		// Decode leaves out the whole blocks that its prefix cache holds, and a window can straddle one more block.
		blocks -= p.SharedPrefixTokens / p.blockSize
		lastBlocks = blocks
		window++
	}
	p.addAttention(&last, p.Model.FullLayers, lastBlocks)
	p.addAttention(&last, p.Model.SlidingLayers, min(blocks, window))
	p.addState(&last)
	return early, earlyPosts, last
}

func (p rankPair) addAttention(to *post, layers, blocks int) {
	tokens := blocks * p.blockSize
	p.addRegions(to, layers*p.regions, tokens, p.tokenBytes/Bytes(p.regions))
	p.addRegions(to, layers, tokens, p.Model.indexBytes())
}

// addRegions applies NIXL's rule: entries merge only where they are adjacent on both sides. A fresh server hands
// out blocks in rising order, so each region merges whole. On an aged one, nothing does.
func (p rankPair) addRegions(to *post, regions, tokens int, tokenBytes Bytes) {
	entries := Group{Count: regions * (tokens / p.entryTokens), Size: Bytes(p.entryTokens) * tokenBytes}
	merged := Group{Count: regions, Size: Bytes(tokens) * tokenBytes}
	if p.strided {
		merged = entries
	}
	to.fresh, to.aged = to.fresh.with(merged), to.aged.with(entries)
}

// addState adds the linear layers, whose state is shared out among the pairs and does not scatter with age.
func (p rankPair) addState(to *post) {
	state := p.Model.State
	key, value := state.convBytes()
	parts := []Bytes{key, key, value}
	if p.Engine == SGLang {
		// SGLang has one convolution buffer a layer, and keeps the recurrent part in float32.
		parts, state.Float32 = []Bytes{2*key + value}, true
	}
	for _, part := range append(parts, state.recurrentBytes()) {
		group := Group{Count: p.Model.LinearLayers, Size: Bytes(part.CeilDiv(Bytes(p.count)))}
		to.fresh, to.aged = to.fresh.with(group), to.aged.with(group)
	}
}

// with adds a group, keeping one group for each size.
func (l List) with(group Group) List {
	if group.Count == 0 || group.Size == 0 {
		return l
	}
	if i := slices.IndexFunc(l, func(g Group) bool { return g.Size == group.Size }); i >= 0 {
		l[i].Count += group.Count
		return l
	}
	return append(l, group)
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
