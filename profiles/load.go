package profiles

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	configName = "config.json"
	// maxConfigSize leaves room for the per-module lists of quantised checkpoints.
	maxConfigSize = 16 * unit.MiB
	maxRefSize    = unit.KiB
)

// ErrUnknownModel is wrapped by the error for a name that is neither a file, nor cached, nor built in.
var ErrUnknownModel = errors.New("unknown model")

// LoadModel finds a model. It tries, in turn: a config.json or a folder that holds one, a Hugging Face id in the local
// cache, and a built-in name. Ids and names match in any letter case, and with suffixes such as -Instruct or -FP8.
// It never uses the network.
func LoadModel(name string) (Model, error) {
	info, statErr := os.Stat(name)
	if statErr == nil && !info.IsDir() {
		return readModel(name, nameOfFile(name))
	}
	if statErr == nil {
		if path, ok := configIn(name); ok {
			return readModel(path, nameOfFile(path))
		}
	}
	builtin, isBuiltin := builtinModel(name)
	// A built-in name without an owner means the same on every machine, whatever the cache holds.
	if !isBuiltin || strings.Contains(name, "/") {
		if paths := cachedConfigs(name); len(paths) > 0 {
			return readCached(paths)
		}
	}
	switch {
	case isBuiltin && !looksLikePath(name):
		return builtin, nil
	case statErr == nil:
		return Model{}, fmt.Errorf("the folder %s has no %s", name, configName)
	case looksLikePath(name) || errors.Is(statErr, fs.ErrPermission):
		return Model{}, statErr
	}
	return Model{}, unknownModel(name, name)
}

// unknownModel is the error for a name as it was written, of which id is the part that was looked up.
func unknownModel(name, id string) error {
	err := fmt.Errorf("%w %.200q: it is not built in, and not in the Hugging Face cache", ErrUnknownModel, name)
	if meant, ok := suggestModel(id); ok {
		return finding.WithHint(err, "if you meant %s, write that; for another model, give its config.json with --model", meant)
	}
	return finding.WithHint(err, "give its config.json with --model; kvtune models lists the built-in names")
}

func looksLikePath(name string) bool {
	return filepath.IsAbs(name) || strings.HasPrefix(name, ".") || strings.EqualFold(filepath.Ext(name), ".json")
}

func readModel(path, name string) (Model, error) {
	text, err := textfile.Read(path, maxConfigSize)
	if err != nil {
		return Model{}, err
	}
	model, err := parseConfig(text)
	if err != nil {
		return Model{}, fmt.Errorf("%s: %w", path, err)
	}
	model.Name = name
	return model, nil
}

// A repository's folder in the cache is models--OWNER--NAME.
const repoPrefix, repoSeparator = "models--", "--"

// nameOfFile names a model after its repository in the cache, its folder, or its file.
func nameOfFile(path string) string {
	if absolute, err := filepath.Abs(path); err == nil {
		path = absolute
	}
	for part := range strings.SplitSeq(path, string(filepath.Separator)) {
		if id, ok := strings.CutPrefix(part, repoPrefix); ok {
			return strings.ReplaceAll(id, repoSeparator, "/")
		}
	}
	if filepath.Base(path) == configName {
		return filepath.Base(filepath.Dir(path))
	}
	return strings.TrimSuffix(filepath.Base(path), filepath.Ext(path))
}

// configIn finds the config of a model's folder, or of a repository's folder in the cache: that of the main
// branch, or else the one fetched last.
func configIn(folder string) (string, bool) {
	direct := filepath.Join(folder, configName)
	if _, err := os.Stat(direct); !errors.Is(err, fs.ErrNotExist) {
		return direct, true
	}
	main, _ := textfile.Read(filepath.Join(folder, "refs", "main"), maxRefSize) // absent where a revision was pinned
	snapshots, _ := os.ReadDir(filepath.Join(folder, "snapshots"))
	found, newest := "", time.Time{}
	for _, snapshot := range snapshots {
		path := filepath.Join(folder, "snapshots", snapshot.Name(), configName)
		info, err := os.Stat(path)
		switch {
		case err != nil:
		case snapshot.Name() == strings.TrimSpace(main):
			return path, true
		case found == "" || info.ModTime().After(newest):
			found, newest = path, info.ModTime()
		}
	}
	return found, found != ""
}

func readCached(paths []string) (Model, error) {
	var ids []string
	for _, path := range paths {
		ids = append(ids, nameOfFile(path))
	}
	if len(ids) > 1 {
		return Model{}, finding.WithHint(fmt.Errorf("the Hugging Face cache has several models of that name: %s", strings.Join(ids, ", ")),
			"give the id with its owner")
	}
	return readModel(paths[0], ids[0])
}

// cachedConfigs looks an id up in the Hugging Face cache. Without its owner, it can match several repositories.
func cachedConfigs(id string) []string {
	cache := hubCache()
	repos, _ := os.ReadDir(cache) // no cache is an empty one
	wanted := strings.ToLower(strings.ReplaceAll(strings.TrimSpace(id), "/", repoSeparator))
	var found []string
	for _, repo := range repos {
		name, isModel := strings.CutPrefix(strings.ToLower(repo.Name()), repoPrefix)
		if isModel && (name == wanted || strings.HasSuffix(name, repoSeparator+wanted)) {
			if path, ok := configIn(filepath.Join(cache, repo.Name())); ok {
				found = append(found, path)
			}
		}
	}
	return found
}

// hubCache follows the variables that the huggingface_hub library reads, in its order.
func hubCache() string {
	home, _ := os.UserHomeDir() // without one, only the variables can name a cache
	caches := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(home, ".cache"))
	hfHome := cmp.Or(os.Getenv("HF_HOME"), filepath.Join(caches, "huggingface"))
	cache := cmp.Or(os.Getenv("HF_HUB_CACHE"), os.Getenv("HUGGINGFACE_HUB_CACHE"), filepath.Join(hfHome, "hub"))
	if rest, ok := strings.CutPrefix(cache, "~/"); ok {
		return filepath.Join(home, rest)
	}
	return cache
}
