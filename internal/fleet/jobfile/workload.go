package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/profiles"
)

// ExpandPreset replaces "preset" among a job's flags by the flags for w, the workload that it led to.
// The preset's file may hold secrets, so it is not shipped.
func ExpandPreset(flags map[string]string, w profiles.Workload) error {
	preset, err := profiles.LoadPreset(flags["preset"])
	if err != nil {
		return err
	}
	delete(flags, "preset")
	flags["model"] = cmp.Or(flags["model"], preset.Model)
	for name, count := range map[string]int{
		"input-tokens": w.InputTokens, "output-tokens": w.OutputTokens, "shared-prefix-tokens": w.SharedPrefixTokens, "concurrency": w.Concurrency,
	} {
		flags[name] = strconv.Itoa(count)
	}
	if w.MaxTTFT > 0 {
		flags["max-ttft"] = w.MaxTTFT.Std().String()
	}
	return nil
}

// ErrOnlyCached is wrapped by the error for a model that is known only from this machine's Hugging Face cache.
var ErrOnlyCached = errors.New("is in this machine's cache, which the nodes lack")

var unsafeInName = regexp.MustCompile(`[^\w.-]+`)

// ShipModel gives the value of --model by which the nodes find a model that was loaded here from source.
// If source is a path, it adds that config.json to the job's files.
func (s *Spec) ShipModel(source string, model profiles.Model) (string, error) {
	info, err := os.Stat(source)
	if err != nil {
		// A built-in model with the same transfer can stand in for one from the cache.
		if builtin, ok := profiles.BuiltinLike(model); ok {
			return builtin.Name, nil
		}
		return "", finding.WithHint(fmt.Errorf("%s %w", source, ErrOnlyCached), "give the path of its config.json with --model, and the job ships that")
	}
	if info.IsDir() {
		source = filepath.Join(source, "config.json")
	}
	data, err := textfile.ReadBytes(source, maxExtraSize)
	if err != nil {
		return "", err
	}
	name := path.Join(ShippedDir, fmt.Sprintf("%.60s.json", strings.Trim(unsafeInName.ReplaceAllString(model.Name, "-"), ".-")))
	s.Extras = append(s.Extras, File{Name: name, Data: data})
	return name, nil
}
