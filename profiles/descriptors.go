package profiles

import (
	"cmp"
	"slices"

	"github.com/kvtune/kvtune/internal/engine"
)

// compressedBlockSize is the block of a model with compressed attention, which must hold whole compressed entries.
const compressedBlockSize = 256

// Transfer works out what crosses the link for one request.
func (w Workload) Transfer() (Transfer, error) {
	if err := w.check(); err != nil {
		return Transfer{}, err
	}
	w = w.OneGroup()
	layout, err := w.Engine.Traits().Layout(w.EngineVersion)
	if err != nil {
		return Transfer{}, err
	}
	pair := w.rankPair(layout)
	if pair.roughBytes()*float64(pair.count) > float64(maxTransferSize) {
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
	count     int
	blockSize int
	streams   []stream
}

// A stream is the regions of memory that hold one part of the cache, such as K, in all layers of one kind.
type stream struct {
	regions    int
	blockSize  int // in tokens
	window     int // in tokens; zero for the whole prompt
	entries    int // of the engine's list for one block of one region, before NIXL merges
	entryBytes Bytes
	// strided entries have gaps between them on one side, so NIXL can never merge them.
	strided bool
}

func (w Workload) rankPair(layout engine.Layout) rankPair {
	// Every decode rank needs all its heads, even where another rank holds a copy of them.
	sources := max(1, w.Model.headsPerRank(w.DecodeTP)/w.Model.headsPerRank(w.PrefillTP))
	caches, onPrefill := w.Model.caches(w.DecodeTP, w.KVDType), w.Model.caches(w.PrefillTP, w.KVDType)
	var widest Bytes
	for _, c := range caches {
		widest = max(widest, c.slotBytes())
	}
	pair := rankPair{Workload: w, count: w.DecodeTP * sources, blockSize: w.tokensPerBlock(widest)}
	for i, c := range caches {
		s := stream{regions: c.layers, blockSize: pair.blockOf(c, widest), window: c.window, entries: 1}
		parts := []Bytes{c.slotBytes()}
		if c.byHead() {
			if layout != engine.Packed {
				parts = []Bytes{c.keyBytes, c.valueBytes}
			}
			s.strided = layout == engine.Interleaved || c.keyBytes != onPrefill[i].keyBytes
			if w.Engine.Traits().ByToken && w.PrefillTP != w.DecodeTP {
				// A slice of the heads is one entry for each token.
				s.entries, s.strided = s.blockSize, true
			}
		}
		for _, part := range parts {
			s.entryBytes = Bytes(part.CeilDiv(Bytes(sources))) * Bytes(ceilDiv(s.blockSize/s.entries, c.slotTokens))
			pair.streams = append(pair.streams, s)
		}
	}
	if layout == engine.Packed && w.Model.compression() > 0 {
		pair.streams = acrossLayers(pair.streams)
	}
	return pair
}

// tokensPerBlock is the engine's block, given the most bytes that a token takes in one layer of a decode rank.
func (w Workload) tokensPerBlock(widest Bytes) int {
	if ratio := w.Model.compression(); ratio > 0 {
		return ratio * ceilDiv(cmp.Or(w.BlockSize, compressedBlockSize), ratio)
	}
	step := w.Engine.Traits().BlockSize
	size := cmp.Or(w.BlockSize, step)
	if !w.Engine.Traits().EqualPages {
		return size
	}
	// The block grows until a page can hold a linear layer's state.
	for _, kind := range w.Model.Layers {
		state := Bytes(kind.State.bytes().CeilDiv(Bytes(w.DecodeTP)))
		size = max(size, step*int(state.CeilDiv(Bytes(step)*widest)))
	}
	return size
}

// blockOf is the tokens in a block of one cache.
func (p rankPair) blockOf(c cache, widest Bytes) int {
	switch {
	case p.Model.compression() > 0 && c.window > 0:
		return min(p.blockSize, c.window)
	case p.Engine.Traits().EqualPages && c.byHead() && widest%c.slotBytes() == 0:
		// A layer with fewer or smaller heads has more tokens in its blocks.
		return p.blockSize * int(widest/c.slotBytes())
	}
	return p.blockSize
}

// acrossLayers lays the layers of a block side by side in one region, as vLLM does for compressed attention.
func acrossLayers(streams []stream) []stream {
	var joined []stream
	for _, s := range streams {
		s.regions, s.entryBytes = 1, Bytes(s.regions)*s.entryBytes
		if i := slices.IndexFunc(joined, func(j stream) bool { return j.window == s.window }); i >= 0 {
			joined[i].entryBytes += s.entryBytes
		} else {
			joined = append(joined, s)
		}
	}
	return joined
}

// roughBytes is at least the KV that the pair sends. It is in floating point, so that it cannot overflow.
func (p rankPair) roughBytes() float64 {
	size := 0.0
	for _, s := range p.streams {
		size += float64(s.regions) * float64(ceilDiv(p.InputTokens, s.blockSize)*s.entries) * float64(s.entryBytes)
	}
	return size
}

// A post is one descriptor list, on a server that has just started (fresh) and on one whose KV cache is fragmented (aged).
type post struct{ fresh, aged List }

// posts gives the list of a chunk that is sent while prefill goes on, how many such chunks there are, and the last list.
func (p rankPair) posts() (early post, earlyPosts int, last post) {
	// Decode leaves out the whole blocks that its prefix cache holds, and a window can straddle one more block.
	chunkBlocks, cachedTokens, straddled := 0, 0, 1
	if p.CachesPrefix() {
		cachedTokens = p.SharedPrefixTokens
	}
	if p.ChunkedPrefillSize > 0 {
		chunkBlocks, straddled = max(1, p.ChunkedPrefillSize/p.blockSize), 0
		earlyPosts = (ceilDiv(p.InputTokens, p.blockSize) - cachedTokens/p.blockSize - 1) / chunkBlocks
	}
	for _, s := range p.streams {
		blocks := ceilDiv(p.InputTokens, s.blockSize) - cachedTokens/s.blockSize
		if s.window > 0 {
			last.add(s, min(blocks, ceilDiv(s.window, s.blockSize)+straddled))
			continue
		}
		if earlyPosts > 0 {
			early.add(s, chunkBlocks)
		}
		last.add(s, blocks-earlyPosts*chunkBlocks)
	}
	for _, kind := range p.Model.Layers {
		p.addState(&last, kind)
	}
	if staging := p.Engine.Traits().Staging; staging != engine.InPlace {
		size, pages := last.fresh.Bytes(), ceilDiv(p.InputTokens, p.blockSize)
		if staging == engine.ByRequest {
			pages = int(size.CeilDiv(maxDescriptorSize))
		}
		last.fresh = List{{Count: pages, Size: Bytes(size.CeilDiv(Bytes(pages)))}}
		last.aged = last.fresh
	}
	return early, earlyPosts, last
}

// add applies NIXL's rule: entries merge only where they are adjacent on both sides. A server that has just started hands
// out blocks in rising order, so each region merges whole. Once its cache is fragmented, nothing merges.
func (to *post) add(s stream, blocks int) {
	entries := Group{Count: s.regions * blocks * s.entries, Size: s.entryBytes}
	merged := Group{Count: s.regions, Size: Bytes(blocks*s.entries) * s.entryBytes}
	if s.strided {
		merged = entries
	}
	to.fresh, to.aged = to.fresh.with(merged), to.aged.with(entries)
}

// addState adds the linear layers, whose state is divided among the pairs and does not become fragmented.
func (p rankPair) addState(to *post, kind LayerKind) {
	state := kind.State
	key, value := state.convBytes()
	parts := []Bytes{key, key, value}
	if p.Engine.Traits().ByToken {
		// Such an engine also keeps the recurrent part in float32.
		parts, state.Float32 = []Bytes{2*key + value}, true
	}
	for _, part := range append(parts, state.recurrentBytes()) {
		group := Group{Count: kind.Count, Size: Bytes(part.CeilDiv(Bytes(p.count)))}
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
