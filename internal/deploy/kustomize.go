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
	"github.com/kvtune/kvtune/internal/shell"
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

// emptyPatch names a role's container, and sets nothing.
func (b Block) emptyPatch(role unit.Role) string {
	text, object := yamldoc.String, yamldoc.Map
	container := object().With("name", text(b.container()))
	return patchHeader + "\n" + object().
		With("apiVersion", text("apps/v1")).
		With("kind", text("Deployment")).
		With("metadata", object().With("name", text(b.name(role)))).
		With("spec", object().With("template", object().With("spec", object().With("containers", yamldoc.List(container))))).Document()
}

func (b Block) container() string { return cmp.Or(b.Container, defaultContainer) }

// Patches plans a Kustomize patch for each role in folder. It is an injection into kvtune's own files, over the
// workers that the folder and its bases show. It fails if a patch would replace someone else's file, or not fit those workers.
func (b Block) Patches(folder string) (*Plan, error) {
	l := newLoader(Names{}, nil)
	var workers []*Server
	for _, in := range l.layers(folder, yamlName, map[*input]bool{}) {
		workers = append(workers, in.Servers...)
	}
	_, err := os.ReadDir(folder)
	if err := cmp.Or(err, checkEnv(b.Env), b.checkOverlay(folder, workers)); err != nil {
		return nil, err
	}
	var inputs []*input
	for _, role := range b.roles() {
		patch, err := b.openPatch(filepath.Join(folder, patchName(role)), role)
		if err != nil {
			return nil, err
		}
		inputs = append(inputs, patch)
	}
	plan := &Plan{}
	return plan, plan.edit(l.withBases(inputs, Request{}), Request{Tuning: Tuning{Env: b.Env, Uncertainty: b.Uncertainty}, Rollout: b.Rollout})
}

// openPatch reads the patch of an earlier run. It starts anew if there is none for this Deployment and container.
func (b Block) openPatch(path string, role unit.Role) (*input, error) {
	var given Names
	*given.Of(role) = []string{b.name(role), b.container()}
	empty, err := parse(path, b.emptyPatch(role), given)
	if err != nil || len(empty.Servers) != 1 {
		return nil, cmp.Or(err, fmt.Errorf("%s is no name for a model server", shell.Quote(b.name(role))))
	}
	in := &input{source: source{realPath: realPath(path), absent: true}, File: empty}
	if _, err := os.Lstat(path); !errors.Is(err, fs.ErrNotExist) {
		if in.source, err = readSource(path); err != nil || !strings.HasPrefix(in.content, patchHeader) {
			return nil, finding.WithHint(fmt.Errorf("%s exists, and kvtune did not write it", path), "move it, or choose another folder with --dir")
		}
		if earlier, err := parse(path, in.content, given); err == nil && len(earlier.Servers) == 1 && earlier.Servers[0].identity == empty.Servers[0].identity {
			in.File = earlier
		}
	}
	in.marks, err = readLedger(path, in.text)
	return in, err
}

func (b Block) checkOverlay(folder string, workers []*Server) error {
	for _, w := range workers {
		switch kind := w.kind; {
		case w.Role == "" || kind == "":
		case kind != "Deployment":
			return finding.WithHint(errorAt(w, "is a %s, and these patches fit only Deployments; a merge patch would erase its container", kind),
				"edit the files themselves: kvtune inject %s --from FILE --write", shell.Quote(folder))
		case filepath.Base(w.File) != patchName(w.Role) && w.Name == b.name(w.Role) && !slices.Contains(w.aliases, b.container()):
			return finding.WithHint(errorAt(w, "has no container %s, so the patch would add one without an image", b.container()),
				"name the server's container with --container")
		}
	}
	return nil
}
