package plan

import (
	"cmp"
	"math"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// seconds is a time inside the model, where a Duration would round or overflow.
type seconds float64

func (s seconds) duration() unit.Duration {
	const longest = 100 * 365 * 24 * 3600
	return unit.Duration(min(float64(s), longest) * 1e9)
}

// A worker is one engine instance on tp GPUs. Each step takes as long as its compute or its memory traffic, whichever is longer.
type worker struct {
	*Request
	tp     int
	groups int // of data-parallel attention, each of which holds its own requests; zero is one
}

func (w worker) model() *profiles.Model { return &w.Workload.Model }

func (w worker) weightBytes() float64 {
	return float64(w.model().Weights.Total) * w.model().Weights.Bits / 8
}

func (w worker) cacheBytes(tokens int) float64 {
	return float64(w.model().CacheBytes(tokens, max(1, w.tp/max(1, w.groups)), w.Workload.KVDType))
}

// longest is the most tokens that one request can need room for.
func (w worker) longest() int {
	return max(w.Workload.MinContextLength, w.Workload.InputTokens+w.Workload.OutputTokens)
}

// usableBytes is the memory for weights and KV together.
func (w worker) usableBytes() float64 {
	return float64(w.tp) * max(0, w.GPU.MemoryGB*w.Assumptions.MemoryUtilization-w.Assumptions.ReservedGB) * giga
}

func (w worker) fits() bool { return w.weightBytes()+w.cacheBytes(w.longest()) <= w.usableBytes() }

// leastTP is the smallest power of two at which a worker fits, or else the largest that the model's heads allow.
func (r *Request) leastTP() int {
	tp := 1
	for !(worker{Request: r, tp: tp}).fits() && r.Workload.Model.CheckTP(2*tp) == nil {
		tp *= 2
	}
	return tp
}

// kvTokens is the size of the worker's KV cache as engines log it, for requests of this workload's length.
func (w worker) kvTokens() int {
	if measured := w.Measured.DecodeKVTokens; measured > 0 {
		return measured
	}
	tokens := w.Workload.InputTokens + w.Workload.OutputTokens
	return int(max(0, w.usableBytes()-w.weightBytes()) / w.cacheBytes(tokens) * float64(tokens))
}

// maxBatch is how many requests the worker's KV cache holds at their full length.
func (w worker) maxBatch() int {
	load := w.Workload
	tokens := load.InputTokens + load.OutputTokens
	each := w.cacheBytes(tokens)
	room := each * float64(w.kvTokens()) / float64(tokens)
	batch := float64(w.kvTokens()) / float64(tokens)
	if load.CachesPrefix() && load.Model.Window() == 0 {
		// Decode keeps each shared prefix once.
		prefix := w.cacheBytes(load.SharedPrefixTokens) - w.cacheBytes(0)
		batch = max(batch, (room-prefix*float64(max(w.PrefixGroups, 1)))/(each-prefix))
	}
	return int(min(max(batch, 1), math.MaxInt32))
}

// speedup is the worker's speed over that of one GPU. It is less than tp, since the ranks wait for each other.
func (w worker) speedup() float64 {
	return float64(w.tp) * math.Pow(w.Assumptions.TPEfficiency, math.Log2(float64(w.tp)))
}

// UsesFP8 reports whether the weights run on fp8 units. Eight-bit checkpoints do, though their embeddings lift the mean
// above 8 bits. Four-bit ones are mostly unpacked to 16 bits first.
func (r *Request) UsesFP8() bool {
	bits := r.Workload.Model.Weights.Bits
	return r.GPU.FP8TFLOPS > 0 && bits > 7 && bits < 12
}

// computeTime is how long it takes to multiply so many tokens by the weights, and to do so many FLOPs of attention.
// Attention runs in 16 bits even where the weights have 8.
func (w worker) computeTime(tokens, attentionFLOPs float64) seconds {
	weights, weightTFLOPS := w.model().Weights, w.GPU.TFLOPS
	if w.UsesFP8() {
		weightTFLOPS = max(w.GPU.FP8TFLOPS, w.GPU.TFLOPS)
	}
	ideal := (2*float64(weights.Active)*tokens/weightTFLOPS + attentionFLOPs/w.GPU.TFLOPS) / 1e12
	return seconds(ideal / w.speedup() / w.Assumptions.ComputeEfficiency)
}

// memoryTime is how long it takes to read so much KV and the weights that so many tokens need. In a mixture of
// experts, that is only the experts to which at least one of the tokens is routed.
func (w worker) memoryTime(tokens, kvBytes float64) seconds {
	weights := w.model().Weights
	reached := float64(weights.Total)
	if weights.Experts > weights.ActiveExperts {
		// An expert stays unread only if every token misses it.
		missed := 1 - float64(weights.ActiveExperts)/float64(weights.Experts)
		reached -= float64(weights.Total-weights.Active) * math.Pow(missed, tokens-1)
	}
	return seconds((reached*weights.Bits/8 + kvBytes) / (w.GPU.MemoryGBs * giga * w.speedup() * w.Assumptions.BandwidthEfficiency))
}

// attentionFLOPs is the work of so many pairs of a query and a key in each layer of a kind. Each pair takes a multiply
// and an add for every dimension of the key and of the value.
func (w worker) attentionFLOPs(kind profiles.LayerKind, pairs float64) float64 {
	return 2 * pairs * float64(kind.Count) * float64(w.model().Heads*(kind.KeyDim+kind.ValueDim))
}

// keysSeen is how many keys the last of so many tokens attends to in one layer. Sparse attention counts as dense.
func keysSeen(kind profiles.LayerKind, tokens int) float64 {
	keys := float64(min(tokens, cmp.Or(kind.Window, tokens)))
	if kind.Compression > 0 {
		keys += float64(tokens) / float64(kind.Compression)
	}
	return keys
}

// pairsIn adds keysSeen up over all tokens of a prompt.
func pairsIn(kind profiles.LayerKind, tokens int) float64 {
	length, window := float64(tokens), float64(min(tokens, cmp.Or(kind.Window, tokens)))
	compressed := keysSeen(kind, tokens) - window
	return window*(length-window/2) + compressed*length/2
}

// newTokens is the part of a prompt that is computed, once the shared prefix is cached.
func (r *Request) newTokens() float64 {
	return float64(r.Workload.InputTokens - r.Workload.SharedPrefixTokens)
}

func (w worker) prefillTime() seconds {
	if rate := w.Measured.PrefillTokensPerSecond; rate > 0 {
		return seconds(w.newTokens() / rate)
	}
	attention := 0.0
	for _, kind := range w.model().Layers {
		attention += w.attentionFLOPs(kind, pairsIn(kind, w.Workload.InputTokens)-pairsIn(kind, w.Workload.SharedPrefixTokens))
	}
	return max(w.computeTime(w.newTokens(), attention), w.memoryTime(w.newTokens(), 0))
}

// stepTime is the roofline of one decode step, with each request halfway through its answer.
func (w worker) stepTime(batch int) seconds {
	requests, context := float64(batch), w.Workload.InputTokens+w.Workload.OutputTokens/2
	attention := 0.0
	for _, kind := range w.model().Layers {
		if kind.LatentDim > 0 {
			// MLA decodes on the latent itself.
			kind.KeyDim, kind.ValueDim = kind.LatentDim, kind.LatentDim
		}
		attention += w.attentionFLOPs(kind, requests*keysSeen(kind, context))
	}
	return max(w.computeTime(requests, attention), w.memoryTime(requests, requests*w.cacheBytes(context)))
}

// reachableBatch is the largest batch that memory and the number of clients allow.
func (w worker) reachableBatch() int { return min(w.maxBatch(), w.Workload.Concurrency) }

// answerTimes is how long a whole answer takes in a batch of 1, 2, and so on up to largest.
// A measured rate scales the roofline's curve, so that the curve passes through it.
func (w worker) answerTimes(largest int) []seconds {
	scale := seconds(w.Workload.OutputTokens)
	if rate := w.Measured.DecodeTokensPerSecond; rate > 0 {
		batch := cmp.Or(w.Measured.DecodeBatch, w.reachableBatch())
		scale *= seconds(float64(batch)/rate) / w.stepTime(batch)
	}
	times := make([]seconds, largest)
	for i := range times {
		times[i] = scale * w.stepTime(i+1)
	}
	return times
}

// sglangChunk is SGLang's default --chunked-prefill-size, which goes by the GPU's memory.
func sglangChunk(gpu profiles.GPU) int {
	switch {
	case gpu.MemoryGB < 35:
		return 2048
	case gpu.MemoryGB < 60:
		return 4096
	case gpu.MemoryGB < 160:
		return 8192
	}
	return 16384
}
