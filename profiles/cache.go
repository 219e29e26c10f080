package profiles

// A cache is one thing that the layers of a kind keep for the tokens of a request, as one rank holds it.
// Each of its slots holds a token, or several tokens compressed.
type cache struct {
	layers     int
	window     int // in tokens; zero for the whole prompt
	slotTokens int
	// A latent or an index key counts as a key with no value.
	keyBytes, valueBytes Bytes
}

func (c cache) slotBytes() Bytes { return c.keyBytes + c.valueBytes }

// byHead reports whether the cache has K and V, whose heads are divided among the ranks. Every rank has a whole copy of
// any other cache.
func (c cache) byHead() bool { return c.valueBytes > 0 }

func (c cache) slots(tokens int) int {
	if c.window > 0 {
		tokens = min(tokens, c.window)
	}
	return tokens / c.slotTokens
}

// caches lists what one of tp ranks keeps for the tokens of a request.
func (m Model) caches(tp int, dtype KVDType) []cache {
	element := Bytes(2)
	if dtype == KV8 {
		element = 1
	}
	var caches []cache
	for _, kind := range m.Layers {
		c := cache{layers: kind.Count, window: kind.Window, slotTokens: 1}
		switch {
		case !kind.Attends():
			continue
		case dtype == KVDeepSeek:
			c.keyBytes = m.packedLatentBytes(kind)
		case kind.latent():
			c.keyBytes = Bytes(kind.LatentDim) * element
		default:
			heads := Bytes(kind.headsPerRank(tp))
			c.keyBytes, c.valueBytes = heads*Bytes(kind.KeyDim)*element, heads*Bytes(kind.ValueDim)*element
		}
		caches = append(caches, c)
		if kind.Compression > 0 {
			c.window, c.slotTokens = 0, kind.Compression
			caches = append(caches, c)
		}
		if kind.Index.Dim > 0 {
			c.keyBytes, c.valueBytes = kind.Index.bytes(), 0
			caches = append(caches, c)
		}
	}
	return caches
}

// packedLatentBytes is the size of a latent in fp8_ds_mla, or zero for a layer that has no such form.
func (m Model) packedLatentBytes(kind LayerKind) Bytes {
	const rotaryDim, rotaryBytes = 64, 64 * 2 // the rotary part stays in bf16
	switch {
	case kind.LatentDim == 512+rotaryDim:
		return 512 + 4*4 + rotaryBytes // with four float32 scales
	case kind.LatentDim == 448+rotaryDim && m.compression() > 0:
		return 448 + 8 + rotaryBytes // DeepSeek V4's, with eight bytes of scales
	}
	return 0
}
