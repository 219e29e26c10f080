package profiles

import (
	"encoding/json"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/unit"
)

func workloadOf(t *testing.T, name string, tokens int, change func(*Workload)) Workload {
	t.Helper()
	model, ok := builtinModel(name)
	require.True(t, ok, name)
	w := DefaultWorkload()
	w.Model, w.InputTokens = model, tokens
	if change != nil {
		change(&w)
	}
	return w
}

func TestListsFollowTheEngine(t *testing.T) {
	const KiB, MiB = unit.KiB, unit.MiB
	for _, c := range []struct {
		name, model  string
		tokens       int
		change       func(*Workload)
		ranks, posts int
		bytes        Bytes
		fresh, aged  List
	}{
		{"a public log of vLLM 0.28", "Qwen3-8B", 6000, func(w *Workload) { w.EngineVersion = "v0.28.0" },
			1, 1, 864000 * KiB, List{{36, 375 * 64 * KiB}}, List{{13500, 64 * KiB}}},
		{"one more token is one more block", "Qwen3-8B", 6001, nil,
			1, 1, 846 * MiB, List{{36, 376 * 64 * KiB}}, List{{13536, 64 * KiB}}},
		{"K and V apart up to 0.22", "Llama-3.1-8B", 1024, func(w *Workload) { w.EngineVersion = "0.11.2" },
			1, 1, 128 * MiB, List{{64, 2 * MiB}}, List{{4096, 32 * KiB}}},
		{"0.23 to 0.25 never merge", "Llama-3.1-8B", 1024, func(w *Workload) { w.EngineVersion = "0.25.1rc1" },
			1, 1, 128 * MiB, List{{4096, 32 * KiB}}, List{{4096, 32 * KiB}}},
		{"fp8 halves the bytes and keeps the count", "Llama-3.1-8B", 1024, func(w *Workload) { w.KVDType = KV8 },
			1, 1, 64 * MiB, List{{32, 2 * MiB}}, List{{2048, 32 * KiB}}},
		{"equal TP shares the heads out", "Llama-3.1-8B", 1024, func(w *Workload) { w.PrefillTP, w.DecodeTP = 4, 4 },
			4, 1, 128 * MiB, List{{32, MiB}}, List{{2048, 16 * KiB}}},
		{"more ranks than heads send copies", "Qwen3-235B-A22B", 1024, func(w *Workload) { w.PrefillTP, w.DecodeTP = 4, 8 },
			8, 1, 2 * 1024 * 192512, List{{94, 512 * KiB}}, List{{94 * 64, 8 * KiB}}},
		{"MLA goes whole to every decode rank", "DeepSeek-R1", 1024, func(w *Workload) { w.PrefillTP, w.DecodeTP, w.BlockSize = 16, 8, 64 },
			8, 1, 8 * 1024 * 70272, List{{61, 1152 * KiB}}, List{{61 * 16, 72 * KiB}}},
		{"DeepSeek's engine.Packed latent", "DeepSeek-V3", 16, func(w *Workload) { w.KVDType = KVDeepSeek },
			1, 1, 61 * 16 * 656, List{{61, 16 * 656}}, List{{61, 16 * 656}}},
		{"a window sends its last blocks", "gpt-oss-20b", 1024, nil,
			1, 1, 12 * (64 + 9) * 32 * KiB, List{{12, 2 * MiB}, {12, 9 * 32 * KiB}}, List{{12 * (64 + 9), 32 * KiB}}},
		{"a prompt within the window", "gpt-oss-20b", 64, nil,
			1, 1, 3 * MiB, List{{24, 128 * KiB}}, List{{96, 32 * KiB}}},
		{"linear layers grow vLLM's block to 544 tokens", "Qwen3-Next-80B-A3B", 1000, nil,
			1, 1, 12*2*1088*KiB + 36*1072*KiB,
			List{{12, 2 * 1088 * KiB}, {72, 12 * KiB}, {36, 24 * KiB}, {36, MiB}},
			List{{24, 1088 * KiB}, {72, 12 * KiB}, {36, 24 * KiB}, {36, MiB}}},
		{"smaller heads get longer blocks, so that pages are equal", "Gemma-4-31B", 2048, nil,
			1, 1, (10*64 + 50*65) * 256 * KiB, List{{10, 64 * 256 * KiB}, {50, 65 * 256 * KiB}}, List{{10*64 + 50*65, 256 * KiB}}},
		{"K and V of different sizes", "MiMo-V2-Flash", 128, func(w *Workload) { w.Engine = SGLang },
			1, 1, 128 * 222720, List{{9, 192 * KiB}, {9, 128 * KiB}, {39, 384 * KiB}, {39, 256 * KiB}},
			List{{9 * 128, 1536}, {9 * 128, KiB}, {39 * 128, 3 * KiB}, {39 * 128, 2 * KiB}}},
		{"only some layers send an index key", "GLM-5.2", 64, func(w *Workload) { w.BlockSize = 64 },
			1, 1, 64 * 92628, List{{78, 64 * 1152}, {21, 64 * 132}}, List{{78, 64 * 1152}, {21, 64 * 132}}},
		{"a compressed block holds all layers", "DeepSeek-V4-Flash", 1024, func(w *Workload) { w.KVDType = KVDeepSeek },
			1, 1, 2*128*43*584 + 4*985_664, List{{1, 2 * 128 * 43 * 584}, {1, 4 * 985_664}},
			List{{2, 128 * 43 * 584}, {4, 21*64*(584+132) + 20*2*584}}},
		{"decode keeps the whole blocks of a shared prefix", "Llama-3.1-8B", 1024, func(w *Workload) { w.SharedPrefixTokens = 527 },
			1, 1, 64 * MiB, List{{32, 2 * MiB}}, List{{1024, 64 * KiB}}},
		{"SGLang posts each chunk, prefix and all", "Llama-3.1-8B", 10000,
			func(w *Workload) { w.Engine, w.ChunkedPrefillSize, w.SharedPrefixTokens = SGLang, 4096, 5000 },
			1, 3, 10000 * 128 * KiB, List{{64, 8 * MiB}}, List{{64 * 4096, 2 * KiB}}},
		{"SGLang with pages", "Llama-3.1-8B", 1000, func(w *Workload) { w.Engine, w.BlockSize = SGLang, 64 },
			1, 1, 128 * MiB, List{{64, 2 * MiB}}, List{{1024, 128 * KiB}}},
		{"SGLang with unequal TP sends each token apart", "Llama-3.1-8B", 1024,
			func(w *Workload) { w.Engine, w.BlockSize, w.PrefillTP = SGLang, 64, 2 },
			2, 1, 128 * MiB, List{{65536, KiB}}, List{{65536, KiB}}},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := workloadOf(t, c.model, c.tokens, c.change).Transfer()
			require.NoError(t, err)
			assert.Equal(t, c.bytes, got.Bytes)
			assert.Equal(t, [2]int{c.ranks, c.posts}, [2]int{got.Ranks, got.Posts})
			assert.Equal(t, c.fresh, got.Fresh)
			assert.Equal(t, c.aged, got.Aged)
		})
	}
}

func TestOnlySGLangsLastChunkIsExposed(t *testing.T) {
	for engine, want := range map[Engine]struct {
		op          Op
		exposed     Bytes
		descriptors int
	}{VLLM: {Read, 10000, 28}, VLLMPush: {Write, 10000, 28}, SGLang: {Write, 10000 - 8192, 2 * 56}} {
		got, err := workloadOf(t, "Llama-3.2-3B", 10000, func(w *Workload) { w.Engine = engine }).Transfer()
		require.NoError(t, err)
		assert.Equal(t, want.op, got.Op)
		assert.Equal(t, Bytes(1_146_880_000), got.Bytes)
		assert.Equal(t, want.exposed*114688, got.ExposedBytes)
		assert.Equal(t, want.descriptors, got.Descriptors)
	}
}

// mergedByAddress lists one rank pair's entries with their addresses on both sides, and joins them as NIXL does.
func mergedByAddress(w Workload, layout engine.Layout, blockIDs []int) map[Bytes]int {
	type entry struct{ from, to, size int }
	heads := min(w.Model.headsPerRank(w.PrefillTP), w.Model.headsPerRank(w.DecodeTP))
	halves, size := 2, w.BlockSize*heads*w.Model.Layers[0].KeyDim*2
	if layout == engine.Packed {
		halves, size = 1, 2*size
	}
	address := func(tp, layer, half, block int) int {
		const poolBlocks = 1000
		stride := size / heads * w.Model.headsPerRank(tp)
		if layout == engine.Interleaved {
			return ((layer*poolBlocks+block)*2 + half) * stride
		}
		return ((layer*halves+half)*poolBlocks + block) * stride
	}
	var merged []entry
	for layer := range w.Model.Layers[0].Count {
		for half := range halves {
			for _, block := range blockIDs {
				next := entry{address(w.PrefillTP, layer, half, block), address(w.DecodeTP, layer, half, block), size}
				if n := len(merged) - 1; n >= 0 && merged[n].from+merged[n].size == next.from && merged[n].to+merged[n].size == next.to {
					merged[n].size += size
				} else {
					merged = append(merged, next)
				}
			}
		}
	}
	counts := map[Bytes]int{}
	for _, e := range merged {
		counts[Bytes(e.size)]++
	}
	return counts
}

func TestVLLMListsMatchAMergeByAddress(t *testing.T) {
	versions := map[engine.Layout]string{engine.Separate: "0.21", engine.Interleaved: "0.24", engine.Packed: "0.30"}
	rapid.Check(t, func(t *rapid.T) {
		w := DefaultWorkload()
		w.Model = Model{Layers: []LayerKind{gqa(rapid.IntRange(1, 4).Draw(t, "layers"), 4, 8)}, Heads: 16}
		w.PrefillTP, w.DecodeTP = 1<<rapid.IntRange(0, 4).Draw(t, "prefill"), 1<<rapid.IntRange(0, 4).Draw(t, "decode")
		w.BlockSize, w.InputTokens = rapid.IntRange(1, 32).Draw(t, "block"), rapid.IntRange(65, 400).Draw(t, "tokens")
		layout := rapid.SampledFrom([]engine.Layout{engine.Separate, engine.Interleaved, engine.Packed}).Draw(t, "layout")
		w.EngineVersion = versions[layout]
		got, err := w.Transfer()
		require.NoError(t, err)

		var rising, scattered []int
		for block := range ceilDiv(w.InputTokens, w.BlockSize) {
			rising, scattered = append(rising, block), append(scattered, 900-2*block)
		}
		require.Equal(t, mergedByAddress(w, layout, rising), map[Bytes]int{got.Fresh[0].Size: got.Fresh.Count()})
		require.Equal(t, mergedByAddress(w, layout, scattered), map[Bytes]int{got.Aged[0].Size: got.Aged.Count()})
		// What arrives is exactly what the decode ranks then hold.
		require.Equal(t, w.Model.CacheBytes(len(rising)*w.BlockSize, w.DecodeTP, KV16), got.Bytes)
	})
}

func TestEveryTransferIsConsistentAndSurvivesJSON(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		w := DefaultWorkload()
		w.Model = rapid.SampledFrom(Models()).Draw(t, "model")
		w.Engine = rapid.SampledFrom([]Engine{VLLM, VLLMPush, SGLang}).Draw(t, "engine")
		w.KVDType = rapid.SampledFrom([]KVDType{KV16, KV8}).Draw(t, "dtype")
		w.PrefillTP, w.DecodeTP = 1<<rapid.IntRange(0, 3).Draw(t, "prefill"), 1<<rapid.IntRange(0, 3).Draw(t, "decode")
		for w.Model.CheckTP(w.PrefillTP) != nil || w.Model.CheckTP(w.DecodeTP) != nil {
			w.PrefillTP, w.DecodeTP = max(1, w.PrefillTP/2), max(1, w.DecodeTP/2)
		}
		w.InputTokens = rapid.IntRange(1, 1<<20).Draw(t, "tokens")
		w.SharedPrefixTokens = rapid.IntRange(0, w.InputTokens-1).Draw(t, "prefix")
		w.BlockSize, w.ChunkedPrefillSize = rapid.IntRange(0, 256).Draw(t, "block"), rapid.IntRange(0, 16384).Draw(t, "chunk")
		w.MaxTTFT = Duration(rapid.Int64Range(0, int64(time.Hour)).Draw(t, "cap"))
		got, err := w.Transfer()
		require.NoError(t, err)

		require.Positive(t, got.ExposedBytes)
		require.LessOrEqual(t, got.ExposedBytes, got.Bytes)
		require.Equal(t, got.Fresh.Bytes(), got.Aged.Bytes())
		require.GreaterOrEqual(t, got.AgedDescriptors, got.Descriptors)
		require.GreaterOrEqual(t, got.Fresh.Bytes()*Bytes(got.Ranks*got.Posts), got.Bytes, "Fresh is the largest list")
		if got.Posts == 1 {
			require.Equal(t, got.Bytes, got.Fresh.Bytes()*Bytes(got.Ranks))
		}

		data, err := json.Marshal(w)
		require.NoError(t, err)
		var read Workload
		require.NoError(t, json.Unmarshal(data, &read))
		require.Equal(t, w, read)
	})
}

func TestDecodeReceivesWhatItHoldsForAnyMixOfLayers(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		power := func(low, high int, label string) int { return 1 << rapid.IntRange(low, high).Draw(t, label) }
		w := DefaultWorkload()
		w.Model = Model{Heads: 16}
		for range rapid.IntRange(1, 4).Draw(t, "kinds") {
			kind := LayerKind{Count: power(0, 3, "layers"), KVHeads: power(0, 3, "heads"), KeyDim: power(5, 7, "key")}
			kind.ValueDim = kind.KeyDim
			if rapid.Bool().Draw(t, "latent") {
				kind.KVHeads, kind.LatentDim = 0, 512
			}
			kind.Index.Dim = rapid.SampledFrom([]int{0, 128}).Draw(t, "index")
			w.Model.Layers = append(w.Model.Layers, kind)
		}
		w.Engine = rapid.SampledFrom([]Engine{VLLM, SGLang}).Draw(t, "engine")
		w.EngineVersion = rapid.SampledFrom([]string{"0.21", "0.24", ""}).Draw(t, "release")
		// No block is longer than 1,024 tokens, so none is partly filled.
		w.PrefillTP, w.DecodeTP, w.InputTokens = power(0, 4, "prefill"), power(0, 4, "decode"), 1024*rapid.IntRange(1, 20).Draw(t, "tokens")
		got, err := w.Transfer()
		require.NoError(t, err)
		require.Equal(t, w.Model.CacheBytes(w.InputTokens, w.DecodeTP, KV16), got.Bytes)
	})
}

func TestAWrongWorkloadIsRefused(t *testing.T) {
	for want, change := range map[string]func(*Workload){
		"input tokens must be from 1":          func(w *Workload) { w.InputTokens = 0 },
		"output tokens must be from 1":         func(w *Workload) { w.OutputTokens = -1 },
		"part of the input, must be from 0 to": func(w *Workload) { w.SharedPrefixTokens = w.InputTokens },
		"concurrency must be":                  func(w *Workload) { w.Concurrency = 1 << 30 },
		"8 KV heads of Llama-3.2-3B":           func(w *Workload) { w.DecodeTP = 3 },
		"24 attention heads":                   func(w *Workload) { w.PrefillTP = 16 },
		"tensor parallelism must be from 1":    func(w *Workload) { w.PrefillTP = 0 },
		"multiple of the other's":              func(w *Workload) { w.Model.Layers[0].KVHeads, w.PrefillTP, w.DecodeTP = 6, 2, 3 },
		"unknown engine":                       func(w *Workload) { w.Engine = "tgi" },
		"not an engine version":                func(w *Workload) { w.EngineVersion = "latest" },
		"unknown KV precision":                 func(w *Workload) { w.KVDType = "" },
		"needs DeepSeek's latent":              func(w *Workload) { w.KVDType = KVDeepSeek },
		"the TTFT cap":                         func(w *Workload) { w.MaxTTFT = -1 },
		"no attention layer":                   func(w *Workload) { w.Model.Layers = nil },
		"cannot also keep KV": func(w *Workload) {
			w.Model.Layers = append(w.Model.Layers, LayerKind{Count: 1, KVHeads: 1, State: LinearState{Recurrent: 1}})
		},
		"larger than the limit": func(w *Workload) {
			w.Model, w.InputTokens = Model{Layers: []LayerKind{gqa(maxLayers, maxHeads, maxDim)}, Heads: maxHeads}, MaxTokens
		},
	} {
		_, err := workloadOf(t, "Llama-3.2-3B", 10000, change).Transfer()
		assert.ErrorContains(t, err, want)
	}
}

func TestShape(t *testing.T) {
	got, err := Shape(SGLang, 3, unit.KiB)
	require.NoError(t, err)
	list := List{{3, unit.KiB}}
	assert.Equal(t, Transfer{
		Op: Write, Bytes: 3072, ExposedBytes: 3072, Descriptors: 3, AgedDescriptors: 3,
		Ranks: 1, Posts: 1, Fresh: list, Aged: list, Inflight: 2, Threads: Threads{8, 1024},
	}, got)

	for _, wrong := range []Group{{0, 1}, {1, 0}, {maxDescriptors + 1, 1}, {1, maxDescriptorSize + 1}, {maxDescriptors, maxDescriptorSize}} {
		_, err := Shape(VLLM, wrong.Count, wrong.Size)
		assert.Error(t, err, wrong)
	}
}

func transferOf(t *testing.T, model string, change func(*Workload)) Transfer {
	w := DefaultWorkload()
	var err error
	w.Model, err = LoadModel(model)
	require.NoError(t, err)
	change(&w)
	transfer, err := w.Transfer()
	require.NoError(t, err)
	return transfer
}

func TestUnderDataParallelAttentionOneGroupHoldsARequest(t *testing.T) {
	const latent = 61 * 576 * 2 * 10_000
	for groups, want := range map[int]Bytes{0: 8 * latent, 4: 2 * latent, 8: latent} {
		transfer := transferOf(t, "DeepSeek-V3.1", func(w *Workload) {
			w.Engine, w.PrefillTP, w.DecodeTP, w.PrefillDP, w.DecodeDP = SGLang, 8, 8, groups, groups
		})
		assert.Equal(t, want, transfer.Bytes, groups)
		assert.Equal(t, ceilDiv(10_000, 8192/max(groups, 1)), transfer.Posts, "SGLang divides its chunk among the groups")
	}
	w := DefaultWorkload()
	w.DecodeDP = 3
	_, err := w.Transfer()
	assert.ErrorContains(t, err, "does not divide into 3 groups")
}

func TestSGLangSendsASharedPrefixUnlessDecodeCachesIt(t *testing.T) {
	const token = 36 * 2 * 8 * 128 * 2
	for caches, want := range map[bool]Bytes{false: 20_000 * token, true: 5000 * token} {
		transfer := transferOf(t, "Qwen3-8B", func(w *Workload) {
			w.Engine, w.InputTokens, w.SharedPrefixTokens, w.DecodePrefixCache = SGLang, 20_000, 15_000, caches
		})
		assert.Equal(t, want, transfer.Bytes)
	}
}

func TestEnginesThatStageKVWriteFewLargeDescriptors(t *testing.T) {
	for e, want := range map[Engine]List{LMCache: {{Count: 4, Size: 32 << 20}}, TensorRT: {{Count: 1, Size: 128 << 20}}} {
		transfer := transferOf(t, "Llama-3.1-8B", func(w *Workload) { w.Engine, w.InputTokens = e, 1024 })
		assert.Equal(t, []List{want, want}, []List{transfer.Fresh, transfer.Aged})
		assert.Equal(t, Write, transfer.Op)
		assert.Empty(t, e.Setting(Threads{NumThreads: 4}).Value)
	}
}
