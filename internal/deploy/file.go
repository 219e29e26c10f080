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
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A File is what a deployment file starts.
type File struct {
	Path    string
	Servers []*Server // model servers, those without a P/D role included
	Routers []*Server

	text          string
	yaml          *yamldoc.File // nil for a script or an env file
	known         descriptions
	syntax        syntax
	called        string // what messages call this kind of file, such as "shell script"
	scripts       map[*yamldoc.Node]*commands
	anchorHolders []*yamldoc.Node // nodes that exist only to hold YAML anchors
	images        []*yamldoc.Node // a kustomization's rules for them
	namespace     string          // that a kustomization gives all its objects
	unedited      error           // why a script has no worker
	preset        *yamldoc.Node
	given         Names
	names         []string // all that --prefill and --decode could name
	bases         []string // what a kustomization builds on
	advice        string   // what to try if no worker is found
	// hidden are variables that a patch or an override sets, for workers that cannot be identified. Each one's value says
	// what sets it.
	hidden        []worker.Variable
	roleless      bool // an env file that is taken to serve both roles
	variableCount int  // see countVariables
}

// Names are the workers whose role the user gave.
type Names = unit.PerRole[[]string]

var (
	yamlName = regexp.MustCompile(`(?i)\.ya?ml$`)
	envName  = regexp.MustCompile(`(?i)\.env$|^\.env\.`)
)

// A syntax is the language of a file.
type syntax int

const (
	yamlSyntax syntax = iota
	envSyntax
	scriptSyntax
)

// A line that only YAML starts with.
var yamlStart = regexp.MustCompile(`\A(?:\s*#.*\n|\s*\n)*\s*(?:---|- |[{\[]|["']?[\w./-]+["']?:\s)`)

func syntaxOf(path, text string) syntax {
	name := filepath.Base(path)
	if yamlName.MatchString(name) {
		return yamlSyntax
	}
	found, err := envfile.Scan(path, text)
	switch onlyAssigns := err == nil && onlyAssignments(text, found) == 0; {
	case envName.MatchString(name), onlyAssigns && len(found) > 0:
		return envSyntax
	case scriptName.MatchString(name), strings.HasPrefix(text, "#!"), !yamlStart.MatchString(text) && worker.IsCommand(text):
		return scriptSyntax
	}
	return yamlSyntax
}

func parse(path, text string, given Names) (*File, error) {
	r, language := revision{text: text}, syntaxOf(path, text)
	if language == yamlSyntax {
		var err error
		if r.yaml, err = yamldoc.Parse(path, text); err != nil {
			return nil, err
		}
	}
	return read(path, r, &File{syntax: language, given: given, known: descriptions{}})
}

// read reads a revision with the same syntax and role names as the file like.
func read(path string, r revision, like *File) (*File, error) {
	f := &File{Path: path, text: r.text, yaml: r.yaml, syntax: like.syntax, given: like.given, known: like.known, scripts: map[*yamldoc.Node]*commands{}}
	defer f.label()
	switch f.syntax {
	case envSyntax:
		return f, cmp.Or(f.readEnvFile(), f.checkLimits())
	case scriptSyntax:
		return f, cmp.Or(f.readScript(), f.checkLimits())
	}
	for _, root := range f.yaml.Documents {
		if err := f.readDocument(root); err != nil {
			return nil, err
		}
	}
	return f, f.checkLimits()
}

// The limits keep the edit of any file within a few seconds.
const maxTotalVariables, maxWorkers = 150_000, 20_000

func (f *File) checkLimits() error {
	switch {
	case f.variableCount > maxTotalVariables:
		return fmt.Errorf("%s: its workers have more than the limit of %d variables in all", f.Path, maxTotalVariables)
	case len(f.Servers) > maxWorkers:
		return fmt.Errorf("%s has more than the limit of %d workers", f.Path, maxWorkers)
	}
	return nil
}

// countVariables adds to the total of variables that reach the file's workers, since a small file can give many workers
// one long env. Once it reports false, the file is refused.
func (f *File) countVariables(variables int) bool {
	f.variableCount += variables
	return f.variableCount <= maxTotalVariables && len(f.Servers) <= maxWorkers
}

func (f *File) readDocument(root *yamldoc.Node) error {
	switch kind := root.Get("kind").Text(); {
	case kind == "Kustomization" || kind == "Component" || (kind == "" && (root.Get("patches").IsList() || kustomizationName.MatchString(filepath.Base(f.Path)))):
		return f.readKustomization(root)
	case kind != "":
		f.readObject(root, root.Get("metadata", "name").Text())
	case root.Get("type").IsScalar():
		return f.readDstack(root)
	case root.Get("run").Text() != "":
		return f.readSkyPilot(root)
	case root.Get("services").IsMap():
		f.readCompose(root)
	case root.IsList():
		f.readJSONPatch(root)
	default:
		f.readObject(root, "")
	}
	return nil
}

const roleSigns = "a model server's container, command or options, with a role label, " +
	"a role or component type, --disaggregation-mode, --is-prefill-worker, a kv_role, or prefill or decode in its name"

// noWorker is the error for a file in which nothing has a role.
func (f *File) noWorker() error {
	lookedFor, advice := roleSigns, f.advice
	switch {
	case strings.TrimSpace(f.text) == "" && f.yaml != nil:
		return fmt.Errorf("%s is empty", f.Path)
	case f.unedited != nil:
		return f.unedited
	case f.syntax == envSyntax:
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
	return finding.UpTo(12, slices.Compact(slices.Sorted(slices.Values(names))))
}
