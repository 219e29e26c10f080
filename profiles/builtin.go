package profiles

import "slices"

// Models lists the built-in models. Their parameter counts are nominal, or counted from their configs.
func Models() []Model {
	return slices.Concat(llamaModels(), qwenModels(), deepSeekModels(), nemotronModels(), otherModels())
}

// kibi is the unit of the context lengths below, in tokens.
const kibi = 1024

func llamaModels() []Model {
	return []Model{
		builtin("Llama-3.2-3B", dense(3.2), 128*kibi, 24, gqa(28, 8, 128)),
		builtin("Llama-2-7B", dense(6.7), 4*kibi, 32, gqa(32, 32, 128)),
		builtin("Llama-3.1-8B", dense(8), 128*kibi, 32, gqa(32, 8, 128)),
		builtin("Llama-3.1-70B", dense(70.6), 128*kibi, 64, gqa(80, 8, 128)),
		builtin("Llama-3.3-70B", dense(70.6), 128*kibi, 64, gqa(80, 8, 128)),
		builtin("Llama-3.1-405B", dense(405), 128*kibi, 128, gqa(126, 8, 128)),
		builtin("Llama-4-Scout-17B-16E", mixture(109, 17, 1, 16, 16), 10240*kibi, 40, gqa(48, 8, 128)),
		builtin("Llama-4-Maverick-17B-128E", mixture(400, 17, 1, 128, 16), 1024*kibi, 40, gqa(48, 8, 128)),
	}
}

func qwenModels() []Model {
	// Three layers in four are Gated DeltaNet. From Qwen3.5 on, their recurrent state is float32.
	hybrid := func(layers, kvHeads, valueHeads int, inFloat32 bool) []LayerKind {
		return []LayerKind{gqa(layers/4, kvHeads, 256), recurrent(layers-layers/4, stateShape{16, 128, valueHeads, 128, 4, inFloat32})}
	}
	return []Model{
		builtin("Qwen2.5-0.5B", dense(0.49), 32*kibi, 14, gqa(24, 2, 64)),
		builtin("Qwen2.5-1.5B", dense(1.54), 32*kibi, 12, gqa(28, 2, 128)),
		builtin("Qwen2.5-7B", dense(7.6), 32*kibi, 28, gqa(28, 4, 128)),
		builtin("Qwen2.5-32B", dense(32.8), 128*kibi, 40, gqa(64, 8, 128)),
		builtin("Qwen2.5-72B", dense(72.7), 128*kibi, 64, gqa(80, 8, 128)),
		builtin("Qwen3-0.6B", dense(0.6), 40*kibi, 16, gqa(28, 8, 128)),
		builtin("Qwen3-1.7B", dense(1.72), 40*kibi, 16, gqa(28, 8, 128)),
		builtin("Qwen3-8B", dense(8.2), 40*kibi, 32, gqa(36, 8, 128)),
		builtin("Qwen3-32B", dense(32.8), 40*kibi, 64, gqa(64, 8, 128)),
		builtin("Qwen3-30B-A3B", mixture(30.5, 3.3, 8, 128, 16), 40*kibi, 32, gqa(48, 4, 128)),
		builtin("Qwen3-235B-A22B", mixture(235, 22, 8, 128, 16), 40*kibi, 64, gqa(94, 4, 128)),
		builtin("Qwen3-Coder-480B-A35B", mixture(480, 35, 8, 160, 16), 256*kibi, 96, gqa(62, 8, 128)),
		builtin("Qwen3-VL-2B", dense(1.72), 256*kibi, 16, gqa(28, 8, 128)),
		builtin("Qwen3-VL-4B", dense(4), 256*kibi, 32, gqa(36, 8, 128)),
		builtin("Qwen3-VL-8B", dense(8.2), 256*kibi, 32, gqa(36, 8, 128)),
		builtin("Qwen3-VL-32B", dense(32.8), 256*kibi, 64, gqa(64, 8, 128)),
		builtin("Qwen3-VL-30B-A3B", mixture(30.5, 3.3, 8, 128, 16), 256*kibi, 32, gqa(48, 4, 128)),
		builtin("Qwen3-VL-235B-A22B", mixture(235, 22, 8, 128, 16), 256*kibi, 64, gqa(94, 4, 128)),
		builtin("Qwen3-Next-80B-A3B", mixture(80, 3, 10, 512, 16), 256*kibi, 16, hybrid(48, 2, 32, false)...),
		builtin("Qwen3.5-27B", dense(27), 256*kibi, 24, hybrid(64, 4, 48, true)...),
		builtin("Qwen3.5-35B-A3B", mixture(35, 3, 8, 256, 16), 256*kibi, 16, hybrid(40, 2, 32, true)...),
		builtin("Qwen3.5-122B-A10B", mixture(122, 10, 8, 256, 16), 256*kibi, 32, hybrid(48, 2, 64, true)...),
		builtin("Qwen3.5-397B-A17B", mixture(397, 17, 10, 512, 16), 256*kibi, 32, hybrid(60, 2, 64, true)...),
		builtin("Qwen3.6-27B", dense(27), 256*kibi, 24, hybrid(64, 4, 48, true)...),
		builtin("Qwen3.6-35B-A3B", mixture(35, 3, 8, 256, 16), 256*kibi, 16, hybrid(40, 2, 32, true)...),
		builtin("Qwen3.8-27B", dense(27), 256*kibi, 24, hybrid(64, 4, 48, true)...),
		builtin("Qwen3.8-2.4T-A95B", mixture(2420, 95, 10, 512, 16), 256*kibi, 64, hybrid(92, 4, 128, true)...),
	}
}

func deepSeekModels() []Model {
	v3 := mixture(671, 37, 8, 256, 8)
	v4 := func(layers, ratio int) LayerKind {
		return LayerKind{Count: layers, LatentDim: 512, KeyDim: 512, ValueDim: 512, Window: 128, Compression: ratio}
	}
	return []Model{
		builtin("DeepSeek-V2-Lite", mixture(15.7, 2.4, 6, 64, 16), 160*kibi, 16, mla(27, 192, 128)),
		builtin("DeepSeek-V3", v3, 160*kibi, 128, mla(61, 192, 128)),
		builtin("DeepSeek-V3.1", v3, 160*kibi, 128, mla(61, 192, 128)),
		builtin("DeepSeek-V3.2", v3, 160*kibi, 128, indexed(mla(61, 192, 128))),
		builtin("DeepSeek-R1", v3, 160*kibi, 128, mla(61, 192, 128)),
		builtin("DeepSeek-R1-Distill-Qwen-1.5B", dense(1.78), 128*kibi, 12, gqa(28, 2, 128)),
		builtin("DeepSeek-R1-Distill-Qwen-7B", dense(7.6), 128*kibi, 28, gqa(28, 4, 128)),
		builtin("DeepSeek-R1-Distill-Qwen-14B", dense(14.8), 128*kibi, 40, gqa(48, 8, 128)),
		builtin("DeepSeek-R1-Distill-Llama-8B", dense(8), 128*kibi, 32, gqa(32, 8, 128)),
		builtin("DeepSeek-R1-Distill-Llama-70B", dense(70.6), 128*kibi, 64, gqa(80, 8, 128)),
		builtin("DeepSeek-V4-Flash", mixture(284, 13, 6, 256, 4.4), 1024*kibi, 64,
			v4(2, 0), indexed(v4(21, lightCompression)), v4(20, heavyCompression)),
		builtin("DeepSeek-V4-Pro", mixture(1570, 49, 6, 384, 4.3), 1024*kibi, 128,
			indexed(v4(30, lightCompression)), v4(31, heavyCompression)),
	}
}

func nemotronModels() []Model {
	mamba := func(layers, heads int) LayerKind { return recurrent(layers, stateShape{8, 128, heads, 64, 4, true}) }
	return []Model{
		builtin("Llama-3.3-Nemotron-Super-49B-v1", dense(49.9), 128*kibi, 64, gqa(49, 8, 128)),
		builtin("Nemotron-3-Nano-30B-A3B", mixture(31.6, 3.2, 6, 128, 16), 256*kibi, 32, gqa(6, 2, 128), mamba(23, 64)),
		builtin("Nemotron-3-Super-120B-A12B", mixture(120, 12, 22, 512, 16), 256*kibi, 32, gqa(8, 2, 128), mamba(40, 128)),
		builtin("Nemotron-3-Ultra-550B-A55B", mixture(550, 55, 22, 512, 16), 256*kibi, 64, gqa(12, 2, 128), mamba(48, 256)),
		builtin("Nemotron-3.5-Lightning-30B-A3B", mixture(31.6, 3.2, 6, 128, 16), 1024*kibi, 32, gqa(6, 2, 128), mamba(23, 64)),
	}
}

func otherModels() []Model {
	glm5, kimiK2 := mixture(744, 40, 8, 256, 16), mixture(1026, 32, 8, 384, 4.3)
	return []Model{
		builtin("Mistral-7B-v0.3", dense(7.2), 32*kibi, 32, gqa(32, 8, 128)),
		builtin("Mixtral-8x7B", mixture(46.7, 12.9, 2, 8, 16), 32*kibi, 32, gqa(32, 8, 128)),
		builtin("Mixtral-8x22B", mixture(141, 39, 2, 8, 16), 64*kibi, 48, gqa(56, 8, 128)),
		// gpt-oss keeps its experts in MXFP4 and the rest in bf16; the bits are the mean.
		builtin("gpt-oss-20b", mixture(21, 3.6, 4, 32, 5.25), 128*kibi, 64, gqa(12, 8, 64), windowed(128, gqa(12, 8, 64))),
		builtin("gpt-oss-120b", mixture(117, 5.1, 4, 128, 4.46), 128*kibi, 64, gqa(18, 8, 64), windowed(128, gqa(18, 8, 64))),
		builtin("Kimi-K2", mixture(1026, 32, 8, 384, 8), 128*kibi, 64, mla(61, 192, 128)),
		builtin("Kimi-K2.5", kimiK2, 256*kibi, 64, mla(61, 192, 128)),
		builtin("Kimi-K2.6", kimiK2, 256*kibi, 64, mla(61, 192, 128)),
		builtin("Kimi-K2.7-Code", kimiK2, 256*kibi, 64, mla(61, 192, 128)),
		builtin("Kimi-K3", mixture(2780, 104, 16, 896, 4.3), 1024*kibi, 96,
			mla(24, 192, 128), recurrent(69, stateShape{96, 128, 96, 128, 4, true})),
		builtin("Kimi-Linear-48B-A3B", mixture(48, 3, 8, 256, 16), 1024*kibi, 32,
			mla(7, 192, 128), recurrent(20, stateShape{32, 128, 32, 128, 4, true})),
		builtin("GLM-4.5", mixture(355, 32, 8, 160, 16), 128*kibi, 96, gqa(92, 8, 128)),
		builtin("GLM-4.5-Air", mixture(106, 12, 8, 128, 16), 128*kibi, 96, gqa(46, 8, 128)),
		builtin("GLM-4.7", mixture(355, 32, 8, 160, 16), 198*kibi, 96, gqa(92, 8, 128)),
		builtin("GLM-5", glm5, 198*kibi, 64, indexed(mla(78, 256, 256))),
		builtin("GLM-5.1", glm5, 198*kibi, 64, indexed(mla(78, 256, 256))),
		builtin("GLM-5.2", glm5, 1024*kibi, 64, mla(57, 256, 256), indexed(mla(21, 256, 256))),
		builtin("GLM-5.3", glm5, 1024*kibi, 64, mla(57, 256, 256), indexed(mla(21, 256, 256))),
		builtin("MiniMax-M2.5", mixture(229, 10, 8, 256, 8), 192*kibi, 48, gqa(62, 8, 128)),
		builtin("MiniMax-M2.7", mixture(229, 10, 8, 256, 8), 200*kibi, 48, gqa(62, 8, 128)),
		builtin("MiniMax-M3", mixture(426, 24, 4, 128, 16), 1024*kibi, 64,
			gqa(3, 4, 128), LayerKind{Count: 57, KVHeads: 4, KeyDim: 128, ValueDim: 128, Index: Index{Dim: 128}}),
		builtin("MiMo-V2-Flash", mixture(309, 15, 8, 256, 8), 256*kibi, 64,
			LayerKind{Count: 9, KVHeads: 4, KeyDim: 192, ValueDim: 128},
			LayerKind{Count: 39, KVHeads: 8, KeyDim: 192, ValueDim: 128, Window: 128}),
		builtin("Gemma-3-27B", dense(27), 128*kibi, 32, gqa(10, 16, 128), windowed(1024, gqa(52, 16, 128))),
		builtin("Gemma-4-26B-A4B", mixture(25.2, 3.8, 8, 128, 16), 256*kibi, 16, gqa(5, 2, 512), windowed(1024, gqa(25, 8, 256))),
		builtin("Gemma-4-31B", dense(30.7), 256*kibi, 32, gqa(10, 4, 512), windowed(1024, gqa(50, 16, 256))),
	}
}

func builtin(name string, weights Weights, maxContext, heads int, layers ...LayerKind) Model {
	return Model{Name: name, Layers: layers, Heads: heads, Weights: weights, MaxContext: maxContext}
}

const billion = 1e9

func dense(total float64) Weights {
	return Weights{Total: int64(total * billion), Active: int64(total * billion), Bits: 16}
}

func mixture(total, active float64, activeExperts, experts int, bits float64) Weights {
	return Weights{
		Total: int64(total * billion), Active: int64(active * billion), Bits: bits,
		Experts: experts, ActiveExperts: activeExperts,
	}
}

func gqa(layers, kvHeads, headDim int) LayerKind {
	return LayerKind{Count: layers, KVHeads: kvHeads, KeyDim: headDim, ValueDim: headDim}
}

// mla has DeepSeek's latent of 512 values and 64 rotary ones.
func mla(layers, keyDim, valueDim int) LayerKind {
	return LayerKind{Count: layers, LatentDim: 512 + 64, KeyDim: keyDim, ValueDim: valueDim}
}

func recurrent(layers int, shape stateShape) LayerKind {
	return LayerKind{Count: layers, State: shape.state()}
}

func windowed(window int, kind LayerKind) LayerKind {
	kind.Window = window
	return kind
}

// indexed adds the key of DeepSeek's sparse attention.
func indexed(kind LayerKind) LayerKind {
	kind.Index = Index{Dim: 128, FP8: true}
	return kind
}
