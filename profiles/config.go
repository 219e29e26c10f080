package profiles

import (
	"cmp"
	"strings"
)

// The names that model families give to one number.
var (
	layerKeys  = []string{"num_hidden_layers", "n_layer", "n_layers", "num_layers"}
	headKeys   = []string{"num_attention_heads", "n_head", "n_heads"}
	hiddenKeys = []string{"hidden_size", "n_embd", "d_model"}
)

// parseConfig sizes a model from the text of its Hugging Face config.json.
func parseConfig(text string) (Model, error) {
	root, err := decodeConfig(text)
	if err != nil {
		return Model{}, err
	}
	c := root.languageModel()
	c.refuseUnsized()
	root.refuseUnsized()
	// The objects around the language model describe the other towers, so their keys are not judged.
	c.opened = []*config{c}
	count := c.layerCount()
	if count > maxLayers {
		c.fail("%s%s must be at most %d, not %d", c.prefix, layerKeys[0], maxLayers, count)
		return Model{}, c.err
	}
	model := Model{Heads: c.required(headKeys...), MaxContext: c.optional("max_position_embeddings", "n_positions", "seq_length")}
	roles := c.readRoles(count)
	model.Layers = groupLayers(c.readLayers(roles, model.Heads)...)
	if err := cmp.Or(c.err, model.check()); err != nil {
		return Model{}, err
	}
	model.UnknownKeys = c.unknownKeys(count)
	quantisation := cmp.Or(root.object("quantization_config"), c.object("quantization_config"))
	model.QuantizedKV = quantisation != nil && quantisation.quantisesKV()
	model.Weights = countWeights(root, c, quantisation, model, roles)
	return model, nil
}

func (c *config) layerCount() int {
	switch {
	case c.isLongCat():
		c.understand(layerKeys...)
		return 2 * c.required("num_layers")
	case c.firstKey(layerKeys...) == "" && c.isSet(blockTypesKey):
		return max(1, len(read[[]string](c, blockTypesKey, "a list of strings")))
	}
	return c.required(layerKeys...)
}

// quantisesKV reads a quantization_config, as compressed-tensors, ModelOpt and Quark write it.
func (c *config) quantisesKV() bool {
	return c.isSet("kv_cache_scheme") || c.isSet("kv_cache_quant_algo") || c.isSet("kv_cache_quant_config")
}

// languageModel is the object that describes the text decoder. A multimodal config nests it.
func (c *config) languageModel() *config {
	for _, key := range []string{"text_config", "llm_config", "language_config", "thinker_config"} {
		if inner := c.object(key); inner != nil {
			return inner.languageModel()
		}
	}
	return c
}

// isLongCat reports a model that has two attention blocks in each of its layers. Some of its configs name no family.
func (c *config) isLongCat() bool {
	return strings.HasPrefix(c.family(), "longcat_flash") || c.has("zero_expert_num")
}

func (c *config) family() string { return strings.TrimSuffix(c.text("model_type"), "_text") }
