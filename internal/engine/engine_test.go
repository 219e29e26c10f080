package engine

import (
	"cmp"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestOnlyAnEnginesOwnImagesShowItsRelease(t *testing.T) {
	for image, want := range map[string]string{
		"vllm/vllm-openai:v0.21.0":                       "vllm 0.21.0",
		"docker.io/vllm/vllm-openai-rocm:v0.9.2-cu128":   "vllm 0.9.2",
		"lmsysorg/sglang:v0.5.5.post3-cu129":             "sglang 0.5.5",
		"lmsysorg+sglang+v0.5.5.sqsh":                    "sglang 0.5.5",
		"lmsysorg/sglang:latest":                         "sglang ",
		"lmcache/vllm-openai:v0.3.9":                     "vllm ",
		"nvcr.io/nvidia/ai-dynamo/vllm-runtime:0.8.0":    "vllm ",
		"nvcr.io/nvidia/ai-dynamo/tensorrtllm-runtime:1": "trtllm ",
		"ghcr.io/llm-d/llm-d-cuda:v0.3.1":                " ",
	} {
		server, release := InImage(image)
		assert.Equal(t, want, string(server)+" "+release, image)
	}
}

func TestEachEngineIsWhole(t *testing.T) {
	flags := map[string]Option{}
	for _, e := range All() {
		server := Of(e.Server)
		assert.NotEmpty(t, e.Initiator, e.Name)
		assert.Positive(t, e.BlockSize, e.Name)
		assert.NotContains(t, []string{e.Title, server.launchers, server.images, server.ToNIXL}, "", e.Name)
		assert.Equal(t, e.Name, e.Server.With(e.connector+"Connector"))
		for name, option := range e.flags {
			assert.Equal(t, cmp.Or(flags[name], option), option, "two engines mean different things by %s", name)
			flags[name] = option
		}
	}
}
