package profiles

import (
	"path"
	"regexp"
	"strings"

	"github.com/agnivade/levenshtein"
)

// sameArchitecture matches the words of a model id that leave its geometry alone. Any other word, such as
// Air, Distill or Vision, may name another architecture, and so is never dropped.
var sameArchitecture = regexp.MustCompile(
	`^(meta|instruct|it|pt|chat|base|thinking|hf|terminus|dynamic|quantized|bnb|block|v0\.1|[0-2]\d[0-3]\d)$`)

// weightBitsOfWord gives the size of a parameter for the words that name a checkpoint's precision.
// Four-bit formats also store a scale for each small group.
var weightBitsOfWord = map[string]float64{
	"bf16": 16, "fp16": 16, "fp8": 8, "int8": 8, "w8a8": 8, "w8a16": 8, "8bit": 8,
	"awq": fourBits, "gptq": fourBits, "int4": fourBits, "w4a16": fourBits, "4bit": fourBits,
	"fp4": fourBits, "nvfp4": fourBits, "mxfp4": fourBits,
}

const fourBits = 4.25

// modelKey reduces a name or a Hugging Face id to the words that decide the architecture. The bits are
// those of the weights, or zero if the name does not say.
func modelKey(name string) (key string, bits float64) {
	var kept []string
	name = strings.ReplaceAll(strings.ToLower(path.Base(strings.TrimSpace(name))), "quantized.", "quantized-")
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '-' || r == '_' || r == ' ' }) {
		if wordBits, ok := weightBitsOfWord[word]; ok {
			bits = wordBits
		} else if !sameArchitecture.MatchString(word) {
			kept = append(kept, word)
		}
	}
	// Joined without a separator, llama3.1-8b and Llama-3.1-8B are one name.
	return strings.Join(kept, ""), bits
}

func builtinModel(name string) (Model, bool) {
	key, bits := modelKey(name)
	for _, model := range Models() {
		if known, _ := modelKey(model.Name); known == key {
			if bits != 0 {
				model.Weights.Bits = bits
			}
			return model, true
		}
	}
	return Model{}, false
}

// longestCompared keeps the edit distance cheap for a name of any length.
const longestCompared = 64

// nearest is the name whose key is the fewest edits from the key of text.
func nearest(text string, names []string, keyOf func(string) string) string {
	key := keyOf(text)
	key = key[:min(len(key), longestCompared)]
	best, least := "", -1
	for _, name := range names {
		if distance := levenshtein.ComputeDistance(key, keyOf(name)); least < 0 || distance < least {
			best, least = name, distance
		}
	}
	return best
}

func nearestModel(name string) string {
	var names []string
	for _, model := range Models() {
		names = append(names, model.Name)
	}
	return nearest(name, names, func(text string) string {
		key, _ := modelKey(text)
		return key
	})
}
