package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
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

// Patches are Kustomize patch files that were written.
type Patches struct{ Paths, Warnings []string }

// WritePatches saves a Kustomize patch for each role in folder. It writes none if one would replace someone else's
// file, or would not fit the workers that the folder's other files show.
func (b Block) WritePatches(folder string) (Patches, error) {
	workers, err := workersIn(folder)
	if err != nil {
		return Patches{}, err
	}
	warnings, err := b.checkOverlay(folder, workers)
	if err != nil {
		return Patches{}, err
	}
	var paths []string
	for _, role := range b.roles() {
		path := filepath.Join(folder, patchName(role))
		if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
			if text, err := textfile.Read(path, yamldoc.MaxSize); err != nil || !strings.HasPrefix(text, patchHeader) {
				return Patches{}, finding.WithHint(fmt.Errorf("%s exists, and kvtune did not write it", path), "move it, or choose another folder with --dir")
			}
		}
		paths = append(paths, path)
	}
	for i, role := range b.roles() {
		if err := textfile.Write(paths[i], []byte(b.patch(role))); err != nil {
			return Patches{}, err
		}
	}
	return Patches{paths, warnings}, nil
}

// workersIn lists the Kubernetes workers in a folder's files. What cannot be read is left for kustomize to report.
func workersIn(folder string) ([]*Worker, error) {
	entries, err := os.ReadDir(folder)
	var workers []*Worker
	for _, entry := range entries {
		if !yamlName.MatchString(entry.Name()) || !entry.Type().IsRegular() {
			continue
		}
		if f, err := Read(filepath.Join(folder, entry.Name())); err == nil {
			workers = append(workers, slices.DeleteFunc(f.Workers, func(w *Worker) bool { return w.Role == "" || w.identity == "" })...)
		}
	}
	return workers, err
}

func (b Block) checkOverlay(folder string, workers []*Worker) (warnings []string, err error) {
	for _, w := range workers {
		kind, _, _ := strings.Cut(w.identity, "/")
		ours := filepath.Base(w.File) == patchName(w.Role)
		switch container := cmp.Or(b.Container, defaultContainer); {
		case kind != "Deployment":
			return nil, finding.WithHint(errorAt(w, "is a %s, and these patches fit only Deployments; a merge patch would erase its container", kind),
				"edit the files themselves: kvtune inject %s --from FILE --write", Quote(folder))
		case !ours && w.Name == b.name(w.Role) && !slices.Contains(w.aliases, container):
			return nil, finding.WithHint(errorAt(w, "has no container %s, so the patch would add one without an image", container),
				"name the server's container with --container")
		}
		env, patch := inForce(w.all()), b.Env.Of(w.Role)
		after := env.set().With(patch)
		if ours {
			after = patch
		}
		old, oldErr := env.set().Segments()
		if now, err := after.Segments(); err == nil && oldErr == nil && now.RX < old.RX {
			warnings = append(warnings, fmt.Sprintf("%s has an RX segment of %s, which the patch lowers; old workers can crash new ones in a "+
				"rolling update, so restart all together, or use kvtune inject", w, ucxenv.FormatSize(old.RX)))
		}
	}
	return warnings, nil
}
