package deploy

import (
	"cmp"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/deploy/script"
	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

func (f *File) readCompose(root *yamldoc.Node) {
	envFiles := map[string][]*setting{}
	for _, entry := range root.Get("services").Entries() {
		service := entry.Value
		if !service.IsMap() {
			continue
		}
		env := envKey{service, "environment", valueMap, composeDialect}
		base := Worker{Name: entry.Name(), Line: entry.Key.Line(), Image: service.Get("image").Text(), home: env}
		if name := service.Get("container_name").Text(); name != "" {
			base.aliases = []string{name}
		}
		if service.Get("extends") != nil {
			base.unread = "the service that it extends"
		}
		f.readEnvFiles(&base, service.Get("env_file"), envFiles)
		base.settings = append(base.settings, env.settings(f.Path)...)
		f.add("", f.serviceWorkers(base, service.Get("entrypoint"), service.Get("command"))...)
	}
}

// readEnvFiles gives w the values of a service's env_file. They are weaker than environment, so they need no edit.
func (f *File) readEnvFiles(w *Worker, list *yamldoc.Node, read map[string][]*setting) {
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
		if f.afford(len(read[path])) {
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
		settings = append(settings, &setting{Variable: variableOf(path, entry)})
	}
	return settings
}

func variableOf(path string, entry envfile.Entry) Variable {
	return Variable{Name: entry.Name, Value: entry.Value, File: path, Line: entry.Line, Unknown: strings.Contains(entry.Value, "$")}
}

// serviceWorkers reads entrypoint and command, each of which is a list of words or one string that Compose splits.
func (f *File) serviceWorkers(base Worker, entrypoint, command *yamldoc.Node) []*Worker {
	if entrypoint.Text() == "" && command.Text() == "" {
		return f.argvWorkers(base, slices.Concat(entrypoint.Items(), command.Items()), composeDialect)
	}
	words := slices.Concat(splitWords(entrypoint), splitWords(command))
	for _, name := range script.HiddenNames(words) {
		base.hidden = append(base.hidden, Variable{Name: name, File: f.Path, Line: cmp.Or(command, entrypoint).Line()})
	}
	base.Words = innerWords(words)
	return []*Worker{&base}
}

func splitWords(value *yamldoc.Node) []string {
	if value.Text() == "" {
		return value.Texts()
	}
	// A made-up first word keeps the shell's reader from taking env A=1 for an assignment.
	parsed, err := script.Parse(": " + strings.NewReplacer("\\\n", " ", "\n", " ").Replace(value.Text()))
	if err != nil || len(parsed.Calls) != 1 {
		return strings.Fields(value.Text())
	}
	return parsed.Calls[0].Words[1:]
}
