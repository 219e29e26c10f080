package profiles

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

// gatedDeltaState is the state of a Gated DeltaNet layer. A Mamba2 layer has the same parts, with its groups as key heads.
func gatedDeltaState(keyHeads, keyDim, valueHeads, valueDim, kernel int) LinearState {
	return LinearState{
		KeyConv:   keyHeads * keyDim * (kernel - 1),
		ValueConv: valueHeads * valueDim * (kernel - 1),
		Recurrent: valueHeads * valueDim * keyDim,
	}
}

// Models lists the built-in models. Their parameter counts are the nominal ones.
func Models() []Model {
	return []Model{
		{Name: "Llama-3.2-3B", FullLayers: 28, Heads: 24, KVHeads: 8, HeadDim: 128, Weights: dense(3.2), MaxContext: 131072},
		{Name: "Llama-3.1-8B", FullLayers: 32, Heads: 32, KVHeads: 8, HeadDim: 128, Weights: dense(8), MaxContext: 131072},
		{Name: "Llama-3.1-70B", FullLayers: 80, Heads: 64, KVHeads: 8, HeadDim: 128, Weights: dense(70.6), MaxContext: 131072},
		{Name: "Llama-3.3-70B", FullLayers: 80, Heads: 64, KVHeads: 8, HeadDim: 128, Weights: dense(70.6), MaxContext: 131072},
		{Name: "Llama-3.1-405B", FullLayers: 126, Heads: 128, KVHeads: 8, HeadDim: 128, Weights: dense(405), MaxContext: 131072},
		{Name: "Qwen2.5-72B", FullLayers: 80, Heads: 64, KVHeads: 8, HeadDim: 128, Weights: dense(72.7), MaxContext: 131072},
		{Name: "Qwen3-8B", FullLayers: 36, Heads: 32, KVHeads: 8, HeadDim: 128, Weights: dense(8.2), MaxContext: 40960},
		{Name: "Qwen3-32B", FullLayers: 64, Heads: 64, KVHeads: 8, HeadDim: 128, Weights: dense(32.8), MaxContext: 40960},
		{
			Name: "Qwen3-235B-A22B", FullLayers: 94, Heads: 64, KVHeads: 4, HeadDim: 128,
			Weights: mixture(235, 22, 8, 128, 16), MaxContext: 40960,
		},
		{
			Name: "Qwen3-Next-80B-A3B", FullLayers: 12, LinearLayers: 36, Heads: 16, KVHeads: 2, HeadDim: 256,
			State: gatedDeltaState(16, 128, 32, 128, 4), Weights: mixture(80, 3, 10, 512, 16), MaxContext: 262144,
		},
		{
			Name: "Qwen3.5-397B-A17B", FullLayers: 15, LinearLayers: 45, Heads: 32, KVHeads: 2, HeadDim: 256,
			State: gatedDeltaState(16, 128, 64, 128, 4), Weights: mixture(397, 17, 10, 512, 16), MaxContext: 262144,
		},
		{Name: "Mistral-7B-v0.3", FullLayers: 32, Heads: 32, KVHeads: 8, HeadDim: 128, Weights: dense(7.2), MaxContext: 32768},
		{
			Name: "Mixtral-8x7B", FullLayers: 32, Heads: 32, KVHeads: 8, HeadDim: 128,
			Weights: mixture(46.7, 12.9, 2, 8, 16), MaxContext: 32768,
		},
		// gpt-oss keeps its experts in MXFP4 and the rest in bf16; the bits are the mean.
		{
			Name: "gpt-oss-20b", FullLayers: 12, SlidingLayers: 12, Window: 128, Heads: 64, KVHeads: 8, HeadDim: 64,
			Weights: mixture(21, 3.6, 4, 32, 5.25), MaxContext: 131072,
		},
		{
			Name: "gpt-oss-120b", FullLayers: 18, SlidingLayers: 18, Window: 128, Heads: 64, KVHeads: 8, HeadDim: 64,
			Weights: mixture(117, 5.1, 4, 128, 4.46), MaxContext: 131072,
		},
		{Name: "DeepSeek-V3", FullLayers: 61, Heads: 128, HeadDim: 160, LatentDim: 576, Weights: mixture(671, 37, 8, 256, 8), MaxContext: 163840},
		{Name: "DeepSeek-V3.1", FullLayers: 61, Heads: 128, HeadDim: 160, LatentDim: 576, Weights: mixture(671, 37, 8, 256, 8), MaxContext: 163840},
		{Name: "DeepSeek-R1", FullLayers: 61, Heads: 128, HeadDim: 160, LatentDim: 576, Weights: mixture(671, 37, 8, 256, 8), MaxContext: 163840},
		{Name: "Kimi-K2", FullLayers: 61, Heads: 64, HeadDim: 160, LatentDim: 576, Weights: mixture(1026, 32, 8, 384, 8), MaxContext: 131072},
		{
			Name: "GLM-4.5", FullLayers: 92, Heads: 96, KVHeads: 8, HeadDim: 128,
			Weights: mixture(355, 32, 8, 160, 16), MaxContext: 131072,
		},
		{
			Name: "GLM-4.7", FullLayers: 92, Heads: 96, KVHeads: 8, HeadDim: 128,
			Weights: mixture(355, 32, 8, 160, 16), MaxContext: 202752,
		},
		{
			Name: "Gemma-3-27B", FullLayers: 10, SlidingLayers: 52, Window: 1024, Heads: 32, KVHeads: 16, HeadDim: 128,
			Weights: dense(27), MaxContext: 131072,
		},
	}
}
