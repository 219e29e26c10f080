package profiles

import (
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/agnivade/levenshtein"
)

// sameArchitecture are the words of a model id that leave its geometry alone, as a date does. Any other word, such as
// Air, Distill or Vision, may name another architecture, and so is never dropped.
var sameArchitecture = strings.Fields(
	"meta nvidia instruct it pt chat base thinking hf terminus dynamic static pertensor quantized unsloth bnb block v0.1")

// weightBitsOfWord gives the size of a parameter for the words that name a checkpoint's precision.
// Four-bit formats also store a scale for each small group.
var weightBitsOfWord = map[string]float64{
	"bf16": 16, "fp16": 16, "fp8": 8, "mxfp8": 8, "int8": 8, "w8a8": 8, "w8a16": 8, "8bit": 8,
	"awq": fourBits, "gptq": fourBits, "int4": fourBits, "w4a16": fourBits, "w4a8": fourBits, "4bit": fourBits,
	"fp4": fourBits, "nvfp4": fourBits, "mxfp4": fourBits,
}

const fourBits = 4.25

var (
	dateWord     = regexp.MustCompile(`^[0-2]\d[0-3]\d$`)
	revisionWord = regexp.MustCompile(`^v\d$`)
	// underscoredVersion is 3_3 in Llama-3_3-Nemotron.
	underscoredVersion = regexp.MustCompile(`(\d)_(\d)\b`)
	lettersOrNumber    = regexp.MustCompile(`[\d.]+|[^\d.]+`)
	letterRun          = regexp.MustCompile(`[a-z]+`)
	activeSize         = regexp.MustCompile(` a [\d.]+ b$`)
)

// A modelName is what a name or a Hugging Face id says.
type modelName struct {
	// key is the words and numbers that decide the architecture. It is the same for llama3.1-8b and Llama-3.1-8B.
	key         string
	weightBits  float64 // zero if the name does not say
	quantizedKV bool
}

func parseName(name string) modelName {
	var parsed modelName
	var kept []string
	name = strings.ReplaceAll(strings.ToLower(path.Base(strings.TrimSpace(name))), "quantized.", "quantized-")
	name = underscoredVersion.ReplaceAllString(name, "$1.$2")
	for word := range strings.FieldsFuncSeq(name, func(r rune) bool { return r == '-' || r == '_' || r == ' ' }) {
		// After a precision, KV and a revision such as v2 describe the quantised checkpoint.
		switch quantised := parsed.weightBits > 0; {
		case weightBitsOfWord[word] > 0:
			parsed.weightBits = weightBitsOfWord[word]
		case quantised && word == "kv":
			parsed.quantizedKV = true
		case quantised && revisionWord.MatchString(word), dateWord.MatchString(word), slices.Contains(sameArchitecture, word):
		default:
			kept = append(kept, lettersOrNumber.FindAllString(word, -1)...)
		}
	}
	parsed.key = strings.Join(kept, " ")
	return parsed
}

func builtinModel(name string) (Model, bool) {
	if len(path.Base(name)) > longestCompared {
		return Model{}, false
	}
	parsed := parseName(name)
	key := unspaced(parsed.key)
	for _, model := range Models() {
		if unspaced(parseName(model.Name).key) == key {
			if parsed.weightBits != 0 {
				model.Weights.Bits = parsed.weightBits
			}
			model.QuantizedKV = parsed.quantizedKV
			return model, true
		}
	}
	return Model{}, false
}

var spaceByLetter = regexp.MustCompile(` ?([a-z]+) ?`)

// unspaced keeps only the spaces between numbers, so gptoss is gpt-oss, but Qwen-38B is not Qwen3-8B.
func unspaced(key string) string { return spaceByLetter.ReplaceAllString(key, "$1") }

// BuiltinLike finds a built-in model with the same transfer as m: the one of its name, or else the first.
func BuiltinLike(m Model) (Model, bool) {
	candidates := Models()
	if named, ok := builtinModel(m.Name); ok {
		candidates = append([]Model{named}, candidates...)
	}
	for _, builtin := range candidates {
		if builtin.Heads == m.Heads && slices.Equal(builtin.Layers, m.Layers) && len(m.UnknownKeys) == 0 {
			return builtin, true
		}
	}
	return Model{}, false
}

// longestCompared keeps the comparison of names cheap. No model's name is as long.
const longestCompared = 200

// suggestModel finds the built-in model that name would be but for a typo, a missing B or a missing count of active
// parameters. A different number or short word names a different model, and so gets no suggestion.
func suggestModel(name string) (meant string, ok bool) {
	if len(name) > longestCompared {
		return "", false
	}
	words := slices.Clone(sameArchitecture)
	for _, model := range Models() {
		words = append(words, letterRun.FindAllString(strings.ToLower(model.Name), -1)...)
	}
	key := parseName(letterRun.ReplaceAllStringFunc(strings.ToLower(name), func(typed string) string {
		i := slices.IndexFunc(words, func(word string) bool { return isTypo(typed, word) })
		if i < 0 || slices.Contains(words, typed) {
			return typed
		}
		return words[i]
	})).key
	for _, model := range Models() {
		known := parseName(model.Name).key
		if known == key || known == key+" b" || activeSize.ReplaceAllString(known, "") == key {
			return model.Name, true
		}
	}
	return "", false
}

// isTypo reports whether typed is a long word with a letter dropped or doubled, or with two swapped. A letter that was
// changed or added can make a real name, as Llava and MLlama are.
func isTypo(typed, word string) bool {
	const shortest = 4
	distance, have, want := levenshtein.ComputeDistance(typed, word), []byte(typed), []byte(word)
	switch {
	case len(word) < shortest:
		return false
	case len(typed) == len(word):
		slices.Sort(have)
		slices.Sort(want)
		return distance == 2 && slices.Equal(have, want)
	}
	return distance == 1 && (len(typed) < len(word) || slices.Equal(slices.Compact(have), slices.Compact(want)))
}
