package profiles

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"github.com/agnivade/levenshtein"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A Preset is what a dstack preset says of a workload. Numbers that it leaves out are zero.
type Preset struct {
	Model string // a Hugging Face id, for LoadModel
	// Dataset is empty for dstack's random prompts. A preset that names another gives no token counts.
	Dataset string

	InputTokens, OutputTokens, SharedPrefixTokens int
	Concurrency, MinContextLength                 int
	MaxTTFT                                       Duration
}

// presetTokens is dstack's default for both the input and the output.
const presetTokens = 1024

// LoadPreset reads a dstack file of type preset.
func LoadPreset(path string) (Preset, error) {
	file, err := yamldoc.Read(path)
	if err != nil {
		return Preset{}, err
	}
	root, err := file.Only()
	if err != nil {
		return Preset{}, err
	}
	if kind := root.Get("type"); !strings.EqualFold(kind.Text(), "preset") {
		return Preset{}, finding.WithHint(cmp.Or(kind, root).Errorf("this is not a dstack preset, which has type: preset"),
			"give the workload with --model, --input-tokens and the like")
	}

	var preset Preset
	if preset.Model, err = presetModel(root); err != nil {
		return Preset{}, err
	}
	if dataset := root.Get("dataset"); dataset.IsNull() || dataset.Text() == "random" {
		preset.InputTokens, preset.OutputTokens = presetTokens, presetTokens
	} else {
		preset.Dataset = cmp.Or(dataset.Text(), "of its own")
	}
	var milliseconds int
	for _, field := range []struct {
		key       string
		target    *int
		low, high int
	}{
		{"input_tokens", &preset.InputTokens, 1, MaxTokens},
		{"output_tokens", &preset.OutputTokens, 1, MaxTokens},
		{"shared_prefix_tokens", &preset.SharedPrefixTokens, 0, MaxTokens},
		{"concurrency", &preset.Concurrency, 1, maxConcurrency},
		{"min_context_length", &preset.MinContextLength, 1, MaxTokens},
		{"max_ttft", &milliseconds, 1, int(maxTTFT.Milliseconds())},
	} {
		if err := misspelt(root, field.key); err != nil {
			return Preset{}, err
		}
		node := root.Get(field.key)
		if node.IsNull() {
			continue
		}
		// YAML 1.1, which dstack reads, allows 10_000.
		number, err := strconv.ParseFloat(strings.ReplaceAll(node.Text(), "_", ""), 64)
		if inRange := number >= float64(field.low) && number <= float64(field.high); err != nil || !inRange || number != float64(int(number)) {
			return Preset{}, node.Errorf("%s must be a whole number from %d to %d, not %q", field.key, field.low, field.high, node.Text())
		}
		*field.target = int(number)
	}
	preset.MaxTTFT = Duration(time.Duration(milliseconds) * time.Millisecond)
	return preset, nil
}

// misspelt refuses a key that is nearly the given one. dstack refuses it too, and ignoring it would leave a default in
// place of the user's number. Other unknown keys may be those of a newer dstack.
func misspelt(root *yamldoc.Node, key string) error {
	for _, entry := range root.Entries() {
		name := entry.Name()
		if name != key && len(name) <= longestCompared &&
			levenshtein.ComputeDistance(strings.ToLower(strings.ReplaceAll(name, "-", "_")), key) <= 1 {
			return finding.WithHint(entry.Key.Errorf("unknown key %s", name), "did you mean %s?", key)
		}
	}
	return nil
}

func presetModel(root *yamldoc.Node) (string, error) {
	name := ""
	for _, keys := range [][]string{{"repo"}, {"base"}, {"model"}, {"model", "repo"}, {"model", "base"}} {
		node := root.Get(keys...)
		if node.Text() == "" {
			continue
		}
		if name != "" {
			return "", node.Errorf("a preset names its model once, with repo, base or model")
		}
		name = node.Text()
	}
	if name == "" {
		return "", root.Errorf("the preset names no model: it needs repo, base or model")
	}
	return name, nil
}
