package profiles

import (
	"bytes"
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// A role is what a layer does. Model families list the roles of their layers in many ways.
type role int

const (
	fullAttention role = iota + 1
	slidingAttention
	linearAttention // or Mamba2
	// Nemotron-H has its feed-forward blocks as layers of their own. They cache nothing.
	feedForward
	mixtureOfExperts
)

const (
	blockTypesKey   = "layers_block_type"
	mambaPatternKey = "hybrid_override_pattern"
	kimiLinearKey   = "linear_attn_config"
)

var (
	roleOfName = map[string]role{
		"full_attention": fullAttention, "attention": fullAttention, "deepseek_sparse_attention": fullAttention,
		"chunked_attention": fullAttention, // engines keep every block of a chunked layer
		"sliding_attention": slidingAttention, "linear_attention": linearAttention, "mamba": linearAttention,
		"mlp": feedForward, "moe": mixtureOfExperts,
	}
	roleOfLetter = map[string]role{"*": fullAttention, "M": linearAttention, "-": feedForward, "E": mixtureOfExperts}
	roleOfNumber = map[string]role{"0": fullAttention, "1": slidingAttention}

	plainWindowFamily = regexp.MustCompile(`^(|mistral|mixtral|phi3|phimoe|starcoder2|qwen[23](_moe)?)$`)

	// fullLayerEvery gives the period of full-attention layers for the families whose configs may leave it out.
	fullLayerEvery = map[string]int{"gemma2": 2, "gpt_oss": 2, "gemma3": 6, "gemma4": 6, "cohere2": 4}
)

func (c *config) readRoles(layers int) []role {
	// A list of the layers overrides these.
	c.understand("full_attention_interval", "sliding_window_pattern", "_sliding_window_pattern", "max_window_layers")
	// Qwen's configs name a window that is used only on request.
	windowed := c.optional("sliding_window") > 0
	windowed = c.flag("use_sliding_window", !strings.HasPrefix(c.family(), "qwen")) && windowed
	switch list := c.firstKey("layer_types", blockTypesKey); {
	case c.isSet(compressionKey):
		c.understand("layer_types")
		return slices.Repeat([]role{slidingAttention}, layers)
	case list != "":
		c.understand(mambaPatternKey, "hybrid_layer_pattern")
		return c.rolesOf(list, perLayer[string](c, list, layers), roleOfName)
	case c.has(mambaPatternKey):
		return c.rolesOf(mambaPatternKey, c.letters(mambaPatternKey, layers), roleOfLetter)
	case c.has("hybrid_layer_pattern"):
		var numbers []string
		for _, number := range perLayer[int](c, "hybrid_layer_pattern", layers) {
			numbers = append(numbers, strconv.Itoa(number))
		}
		return c.rolesOf("hybrid_layer_pattern", numbers, roleOfNumber)
	case c.has(kimiLinearKey):
		return c.readKimiRoles(layers)
	case c.has("full_attention_interval") || c.has("linear_num_value_heads"):
		return fullEvery(c.required("full_attention_interval"), linearAttention, layers)
	case c.has("sliding_window_pattern") && windowed || fullLayerEvery[c.family()] > 0:
		return fullEvery(cmp.Or(c.slidingPeriod(), fullLayerEvery[c.family()], 1), slidingAttention, layers)
	}
	roles := slices.Repeat([]role{fullAttention}, layers)
	if windowed {
		// Qwen keeps full attention in its first layers, and Mistral in none. Another family may choose its layers in code.
		if !plainWindowFamily.MatchString(c.family()) {
			c.guessed = append(c.guessed, c.prefix+"sliding_window")
		}
		for i := c.optional("max_window_layers"); i < layers; i++ {
			roles[i] = slidingAttention
		}
	}
	return roles
}

func (c *config) rolesOf(key string, names []string, roleOf map[string]role) []role {
	roles := make([]role, len(names))
	for i, name := range names {
		if roles[i] = roleOf[name]; roles[i] == 0 {
			c.unmodelled(key, fmt.Sprintf("has %.100q", name))
		}
	}
	return roles
}

// letters reads a string with a letter for each layer. After a fault the letters are empty.
func (c *config) letters(key string, layers int) []string {
	letters := strings.Split(c.text(key), "")
	if len(letters) != layers {
		c.fail("%s%s must have a letter for each of the %d layers, and has %d", c.prefix, key, layers, len(letters))
		return make([]string, layers)
	}
	return letters
}

// fullEvery makes the last layer of each period a full one.
func fullEvery(period int, others role, layers int) []role {
	roles := slices.Repeat([]role{others}, layers)
	for i := period - 1; i < layers; i += period {
		roles[i] = fullAttention
	}
	return roles
}

// slidingPeriod reads the pattern as a number, or as letters such as LLLG.
func (c *config) slidingPeriod() int {
	const key = "sliding_window_pattern"
	if !bytes.HasPrefix(c.keys[key], []byte(`"`)) {
		return c.optional(key, "_"+key)
	}
	pattern := c.text(key)
	if strings.TrimLeft(pattern, "L") != "G" {
		c.unmodelled(key, fmt.Sprintf("is %.100q", pattern))
	}
	return len(pattern)
}

// readKimiRoles reads two lists of layer numbers, which count from one.
func (c *config) readKimiRoles(layers int) []role {
	const want = "a list of layer numbers"
	lists := c.section(kimiLinearKey, c.keys[kimiLinearKey])
	full, linear := read[[]int](lists, "full_attn_layers", want), read[[]int](lists, "kda_layers", want)
	roles := make([]role, layers)
	for i := range roles {
		switch isFull := slices.Contains(full, i+1); {
		case isFull == slices.Contains(linear, i+1):
			c.fail("%s%s must have layer %d in either full_attn_layers or kda_layers", c.prefix, kimiLinearKey, i+1)
		case isFull:
			roles[i] = fullAttention
		default:
			roles[i] = linearAttention
		}
	}
	return roles
}
