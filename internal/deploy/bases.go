package deploy

import (
	"maps"
	"os"
	"path/filepath"
	"slices"

	"github.com/kvtune/kvtune/internal/textfile"
)

// workersUnder lists the Kubernetes workers in a folder's files, and in the local bases that its kustomization names.
// What cannot be read is left for kustomize to report.
func workersUnder(folder string) ([]*Server, error) {
	if _, err := os.ReadDir(folder); err != nil {
		return nil, err
	}
	var workers []*Server
	seen := map[string]bool{}
	var visit func(path string)
	visit = func(path string) {
		resolved, err := filepath.EvalSymlinks(path)
		info, statErr := os.Stat(path)
		if err != nil || statErr != nil || seen[resolved] {
			return
		}
		if seen[resolved] = true; info.IsDir() {
			entries, _ := os.ReadDir(path)
			for _, entry := range entries {
				if yamlName.MatchString(entry.Name()) && !entry.IsDir() {
					visit(filepath.Join(path, entry.Name()))
				}
			}
			return
		}
		if !info.Mode().IsRegular() {
			return
		}
		if f, err := Read(path); err == nil {
			for _, base := range f.bases {
				visit(filepath.Join(filepath.Dir(path), base))
			}
			workers = append(workers, slices.DeleteFunc(f.Servers, func(w *Server) bool { return w.Role == "" || w.identity == "" })...)
		}
	}
	visit(folder)
	return workers, nil
}

// withBases puts ahead of the inputs what their patches lie over, so that the segments there count too.
func withBases(inputs []*input) []*input {
	patched, folders := map[string]bool{}, map[string]bool{}
	var paths []string
	for _, in := range inputs {
		paths = append(paths, in.Path)
		for _, w := range in.Servers {
			if w.patch {
				patched[w.identity], folders[filepath.Dir(in.Path)] = true, true
			}
		}
	}
	bases, isInput := &File{}, map[string]bool{}
	for _, folder := range slices.Sorted(maps.Keys(folders)) {
		workers, _ := workersUnder(folder) // a folder that cannot be listed shows none
		for _, w := range workers {
			if _, known := isInput[w.File]; !known {
				isInput[w.File] = textfile.IsAmong(w.File, paths)
			}
			if patched[w.identity] && !isInput[w.File] {
				bases.Servers = append(bases.Servers, w)
			}
		}
	}
	return slices.Insert(inputs, 0, &input{File: bases, fixed: true})
}
