package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// patchHeader starts each patch file, and shows a later run that the file is kvtune's to replace.
const patchHeader = "# Written by kvtune env --format kustomize, which replaces this file when it runs again."

// llm-d's name for the container of the model server.
const defaultContainer = "modelserver"

func patchName(role unit.Role) string { return "kvtune-" + string(role) + ".yaml" }

func (b Block) patchList() string {
	var patches []yamldoc.Value
	for _, role := range b.roles() {
		patches = append(patches, yamldoc.Map().With("path", yamldoc.String(patchName(role))))
	}
	return "# Last in kustomization.yaml's patches. They fit Deployments only: on any other kind a merge patch\n" +
		"# erases the container, so use kvtune inject there.\n" + yamldoc.Map().With("patches", yamldoc.List(patches...)).Document()
}

func (b Block) patch(role unit.Role) string {
	text, object := yamldoc.String, yamldoc.Map
	env, owned := b.Env.Of(role), ledger{}
	container := object().With("name", text(cmp.Or(b.Container, defaultContainer)))
	header := patchHeader + "\n"
	if len(env) > 0 {
		for name := range env {
			owned[entryOf(scope(role), name)] = true
		}
		container, header = container.With("env", objectList.write(env)), header+owned.comment(scope(role))+"\n"
	}
	return header + object().
		With("apiVersion", text("apps/v1")).
		With("kind", text("Deployment")).
		With("metadata", object().With("name", text(b.name(role)))).
		With("spec", object().With("template", object().With("spec", object().With("containers", yamldoc.List(container))))).Document()
}

// WritePatches saves a Kustomize patch for each role in folder, and gives their paths. It writes none if one would
// replace someone else's file, or if the folder's workers are not the Deployments that the patches name.
func (b Block) WritePatches(folder string) ([]string, error) {
	if err := b.checkOverlay(folder); err != nil {
		return nil, err
	}
	var paths []string
	for _, role := range b.roles() {
		path := filepath.Join(folder, patchName(role))
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			if text, err := textfile.Read(path, yamldoc.MaxSize); err != nil || !strings.HasPrefix(text, patchHeader) {
				return nil, finding.WithHint(fmt.Errorf("%s exists, and kvtune did not write it", path), "move it, or choose another folder with --dir")
			}
		}
		paths = append(paths, path)
	}
	for i, role := range b.roles() {
		if err := textfile.Write(paths[i], []byte(b.patch(role))); err != nil {
			return nil, err
		}
	}
	return paths, nil
}

func (b Block) checkOverlay(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	for _, entry := range entries {
		if !yamlName.MatchString(entry.Name()) || !entry.Type().IsRegular() {
			continue
		}
		f, err := Read(filepath.Join(folder, entry.Name()))
		if err != nil {
			continue // it is no part of this job, and kustomize will report it
		}
		for _, w := range f.Workers {
			if kind, _, _ := strings.Cut(w.identity, "/"); w.Role != "" && kind != "" && kind != "Deployment" {
				return finding.WithHint(errorAt(w, "is a %s, and these patches fit only Deployments; a merge patch would erase its container", kind),
					"edit the files themselves: kvtune inject %s --from FILE --write", Quote(folder))
			}
		}
	}
	return nil
}
