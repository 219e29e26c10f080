// Package deploy puts env where users deploy: it renders env blocks, finds the workers in deployment files,
// and edits those files.
package deploy

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A File is what a deployment file starts.
type File struct {
	Path    string
	Servers []*Server // model servers, those without a P/D role included
	Routers []*Server

	text   string
	yaml   *yamldoc.File // nil for an env file
	preset *yamldoc.Node
	given  Names
	names  []string // all that --prefill and --decode could name
	bases  []string // what a kustomization builds on
	advice string   // what to try if no worker is found
	// hidden are variables that JSON patches set, for workers that cannot be told.
	hidden   []worker.Variable
	roleless bool // an env file that is taken to serve both roles
	load     int  // see afford
}

// Names are the workers whose role the user gave.
type Names = unit.PerRole[[]string]

// Read finds the workers and routers in a dstack, Kubernetes, Kustomize, Helm values, Compose or env file.
// A file that holds none is no error.
func Read(path string) (*File, error) {
	data, err := textfile.ReadBytes(path, yamldoc.MaxSize)
	if err != nil {
		return nil, err
	}
	text, _ := textfile.Open(data)
	return parse(path, text, Names{})
}

var (
	yamlName = regexp.MustCompile(`(?i)\.ya?ml$`)
	envName  = regexp.MustCompile(`(?i)\.env$|^\.env\.`)
)

func isEnvFile(path, text string) bool {
	if name := filepath.Base(path); yamlName.MatchString(name) || envName.MatchString(name) {
		return !yamlName.MatchString(name)
	}
	found, err := envfile.Scan(path, text)
	return err == nil && len(found) > 0 && onlyAssignments(text, found) == 0
}

func parse(path, text string, given Names) (*File, error) {
	if isEnvFile(path, text) {
		return read(path, revision{text: text}, given)
	}
	document, err := yamldoc.Parse(path, text)
	if err != nil {
		return nil, err
	}
	return read(path, revision{text, document}, given)
}

func read(path string, r revision, given Names) (*File, error) {
	f := &File{Path: path, text: r.text, yaml: r.yaml, given: given}
	defer f.label()
	if f.yaml == nil {
		return f, cmp.Or(f.readEnvFile(), f.checkLoad())
	}
	for _, root := range f.yaml.Documents {
		if err := f.readDocument(root); err != nil {
			return nil, err
		}
	}
	return f, f.checkLoad()
}

// The limits keep the edit of any file within a few seconds.
const maxLoad, maxWorkers = 150_000, 20_000

func (f *File) checkLoad() error {
	switch {
	case f.load > maxLoad:
		return fmt.Errorf("%s: its workers have more than the limit of %d variables in all", f.Path, maxLoad)
	case len(f.Servers) > maxWorkers:
		return fmt.Errorf("%s has more than the limit of %d workers", f.Path, maxWorkers)
	}
	return nil
}

// afford counts the variables that reach each worker, since a small file can give many workers one long env.
// Once it reports false, the file is refused.
func (f *File) afford(variables int) bool {
	f.load += variables
	return f.load <= maxLoad && len(f.Servers) <= maxWorkers
}

func (f *File) readDocument(root *yamldoc.Node) error {
	switch kind := root.Get("kind").Text(); {
	case kind == "Kustomization" || kind == "Component" || (kind == "" && root.Get("patches").IsList()):
		return f.readKustomization(root)
	case kind != "":
		f.readObject(root, root.Get("metadata", "name").Text())
	case root.Get("type").IsScalar():
		return f.readDstack(root)
	case root.Get("services").IsMap():
		f.readCompose(root)
	case root.IsList():
		f.readJSONPatch(root)
	default:
		f.readHelmValues(root)
	}
	return nil
}

const roleSigns = "a model server in a dstack, Kubernetes, Helm values or Compose layout with an llm-d.ai/role label, " +
	"a role or component type, --disaggregation-mode, --is-prefill-worker, a kv_role, or prefill or decode in its name"

// noWorker is the error for a file in which nothing has a role.
func (f *File) noWorker() error {
	lookedFor, advice := roleSigns, f.advice
	switch {
	case strings.TrimSpace(f.text) == "" && f.yaml != nil:
		return fmt.Errorf("%s is empty", f.Path)
	case f.yaml == nil:
		lookedFor = "prefill or decode in the file's name, and UCX or NIXL variables in it"
	}
	if advice == "" && len(f.names) > 0 {
		advice = "name the workers with --prefill NAME and --decode NAME; this file has " + someOf(f.names)
	} else if advice == "" {
		advice = "give the file that defines the workers, or its folder; `kvtune env` prints blocks to paste"
	}
	return finding.WithHint(fmt.Errorf("%s: found no prefill or decode worker; looked for %s", f.Path, lookedFor), "%s", advice)
}

// someOf lists names for a message.
func someOf(names []string) string {
	const most = 12
	names = slices.Compact(slices.Sorted(slices.Values(names)))
	if len(names) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:most], ", "), len(names)-most)
	}
	return strings.Join(names, ", ")
}
