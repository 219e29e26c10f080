package profiles

import (
	"os"
	"path"
	"regexp"
	"slices"
	"strings"
)

// ServedModel finds the model that a deployment names, by an id or by a path that may exist only in the worker's
// container. It tries, in turn: a config at that path, the Hugging Face cache, and the built-in model that the path names.
func ServedModel(name string) (Model, error) {
	if hasLocalConfig(name) {
		return LoadModel(name)
	}
	id := idInPath(name)
	paths := cachedConfigs(id)
	builtin, isBuiltin := builtinModel(id)
	if len(paths) == 0 && !isBuiltin && looksLikePath(name) {
		paths = cachedConfigs(path.Base(id)) // the folder above it need not be its owner
	}
	switch {
	case len(paths) == 1 || len(paths) > 1 && !isBuiltin:
		return readCached(paths)
	case isBuiltin:
		return builtin, nil
	}
	return Model{}, unknownModel(name, id)
}

func hasLocalConfig(name string) bool {
	info, err := os.Stat(name)
	if err != nil || !info.IsDir() {
		return err == nil && path.Ext(name) == ".json"
	}
	_, ok := configIn(name)
	return ok
}

// namesNoModel matches the parts of a path that can follow a model's name: a revision, a version or a file.
var namesNoModel = regexp.MustCompile(`^(\.?|snapshots|main|master|latest|hf|models?|weights|config\.json|v?\d+|[0-9a-f]{7,64})$`)

// idInPath is the last part of a path that can name a model, with the part before it as its owner.
func idInPath(name string) string {
	parts := strings.Split(strings.TrimSpace(name), "/")
	if i := slices.Index(parts, "snapshots"); i > 0 && len(parts)-i <= 3 {
		parts = parts[:i]
	}
	for len(parts) > 1 && namesNoModel.MatchString(parts[len(parts)-1]) {
		parts = parts[:len(parts)-1]
	}
	last, _, _ := strings.Cut(parts[len(parts)-1], "@") // a revision
	last = strings.TrimPrefix(last, repoPrefix)
	if strings.Contains(last, repoSeparator) || len(parts) == 1 {
		return strings.ReplaceAll(last, repoSeparator, "/")
	}
	return path.Join(parts[len(parts)-2], last)
}
