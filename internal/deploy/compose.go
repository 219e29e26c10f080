package deploy

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

func (f *File) readCompose(root *yamldoc.Node) {
	for _, entry := range root.Entries() {
		if strings.HasPrefix(entry.Name(), "x-") {
			f.anchorHolders = append(f.anchorHolders, entry.Value)
		}
	}
	envFiles := map[string][]*setting{}
	for _, entry := range root.Get("services").Entries() {
		service := entry.Value
		if !service.IsMap() {
			continue
		}
		env := envKey{owner: service, key: "environment", form: valueMap, interpolation: composeInterpolation}
		base := Server{Name: entry.Name(), Line: entry.Key.Line(), Image: service.Get("image").Text(), insertAt: env, owned: &owned{service}}
		if name := service.Get("container_name").Text(); name != "" {
			base.aliases = []string{name}
		}
		if service.Get("extends") != nil {
			base.unread = "the service that it extends"
		}
		f.readEnvFiles(&base, service.Get("env_file"), envFiles)
		base.settings = append(base.settings, env.settings(f.Path)...)
		f.add("", f.commandServers(base, service.Get("entrypoint"), service.Get("command"), composeInterpolation)...)
	}
}

// readEnvFiles gives w the values of a service's env_file. They are weaker than environment, so they need no edit.
func (f *File) readEnvFiles(w *Server, list *yamldoc.Node, read map[string][]*setting) {
	paths := list.Texts()
	for i, item := range list.Items() {
		paths[i] = cmp.Or(paths[i], item.Get("path").Text())
	}
	for _, path := range slices.Compact(paths) {
		if !filepath.IsAbs(path) {
			path = filepath.Join(filepath.Dir(f.Path), path)
		}
		if _, done := read[path]; !done {
			read[path] = readOnlySettings(path)
		}
		if read[path] == nil {
			w.unread = path
		}
		if f.countVariables(len(read[path])) {
			w.settings = append(w.settings, read[path]...)
		}
	}
}

// readOnlySettings is nil where the file cannot be read.
func readOnlySettings(path string) []*setting {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
		return nil
	}
	entries, err := envfile.Read(path)
	if err != nil && !errors.Is(err, envfile.ErrEmpty) {
		return nil
	}
	settings := []*setting{}
	for _, entry := range entries {
		settings = append(settings, &setting{Definition: definitionOf(path, entry)})
	}
	return settings
}
