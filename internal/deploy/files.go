package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// Stdin is the path that stands for standard input.
const Stdin = "-"

// Find gives the model servers and the routers in files and folders, and in the bases of an overlay among them.
// Each patch is laid over its container. A path that yields neither is an error.
func Find(paths []string, stdin io.Reader) (servers, routers []*Server, err error) {
	l := newLoader(Names{}, nil)
	l.stdin = stdin
	if err := l.load(paths); err != nil {
		return nil, nil, err
	}
	// Of two patches, the later one wins.
	slices.Reverse(l.below)
	inputs := slices.DeleteFunc(l.inputs, func(in *input) bool { return slices.Contains(l.below, in) })
	for _, in := range append(inputs, l.below...) {
		servers, routers = append(servers, in.Servers...), append(routers, in.Routers...)
	}
	return patched(servers), routers, nil
}

// A loader reads the files that hold a worker or a preset.
type loader struct {
	given   Names
	sources []string
	stdin   io.Reader // nil if the files are to be edited
	opened  map[string]*input

	inputs   []*input
	below    []*input // the layers of the overlays that were named, the topmost first
	names    []string
	warnings []string
}

func newLoader(given Names, sources []string) *loader {
	return &loader{given: given, sources: sources, opened: map[string]*input{}}
}

func (l *loader) load(paths []string) error {
	for _, path := range paths {
		read := l.readFile
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			read = l.readFolder
		}
		if err := read(path); err != nil {
			return err
		}
	}
	return l.checkNames()
}

func (l *loader) open(path string) (*input, error) {
	if in := l.opened[realPath(path)]; in != nil {
		return in, nil
	}
	s, err := l.readSource(path)
	if err != nil {
		return nil, err
	}
	if path == Stdin {
		path = "stdin"
	}
	f, err := parse(path, s.content, l.given)
	if err != nil {
		return &input{source: s}, err
	}
	l.names = append(l.names, f.names...)
	in := &input{source: s, File: f}
	if in.marks, err = readLedger(path, f.text); err != nil && l.stdin == nil {
		return in, err
	}
	l.opened[s.realPath] = in
	return in, nil
}

func (l *loader) readSource(path string) (source, error) {
	switch {
	case path != Stdin:
		return readSource(path)
	case l.stdin == nil:
		return source{}, finding.WithHint(errors.New("standard input cannot be edited"), "name the files, or the folder, that it is made from")
	}
	data, err := io.ReadAll(io.LimitReader(l.stdin, int64(yamldoc.MaxSize)+1))
	return source{realPath: realPath(path), content: textfile.Clean(data)}, err
}

func (f *File) hasTarget() bool {
	return f.preset != nil || slices.ContainsFunc(f.Servers, func(w *Server) bool { return len(w.Roles()) > 0 })
}

func (l *loader) isUseful(in *input) bool {
	if l.stdin != nil {
		return len(in.Servers)+len(in.Routers) > 0
	}
	return in.hasTarget()
}

// take keeps a file if it defines anything of use, and reports whether it or one of its bases does.
func (l *loader) take(in *input) bool {
	if (l.isUseful(in) || len(in.hidden) > 0) && !slices.Contains(l.inputs, in) {
		l.inputs = append(l.inputs, in)
	}
	if len(in.bases) == 0 {
		return l.isUseful(in)
	}
	layers := l.layers(in.Path, kustomizationName, map[*input]bool{})
	for _, layer := range layers {
		if !slices.Contains(l.below, layer) {
			l.below = append(l.below, layer)
		}
	}
	return slices.ContainsFunc(layers, l.isUseful)
}

func (l *loader) readFile(path string) error {
	if textfile.IsAmong(path, l.sources) {
		return fmt.Errorf("%s is where the env comes from, so it cannot be edited too", path)
	}
	in, err := l.open(path)
	if err != nil || l.take(in) {
		return err
	} else if l.stdin != nil {
		return finding.WithHint(in.noWorker(), "give the file that starts the servers, or its folder")
	}
	return in.noWorker()
}

var roleWord = regexp.MustCompile(`(?i)prefill|decode`)

// readFolder does not go into subfolders, since those of a Kustomize tree are other deployments.
// Scripts count only where nothing else holds a worker, as those beside manifests are mostly tools.
func (l *loader) readFolder(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	found := false
	advice := "name the files, or the folder that holds them; subfolders are not searched"
	for _, names := range []*regexp.Regexp{yamlName, envName, scriptName} {
		// An env file has only part of a worker's env, so it is not used to describe a worker that another file shows.
		if found && (names == scriptName || l.stdin != nil) {
			break
		}
		for _, entry := range entries {
			path := filepath.Join(folder, entry.Name())
			if !names.MatchString(entry.Name()) || notDeployed.MatchString(entry.Name()) || textfile.IsAmong(path, l.sources) {
				continue
			} else if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() {
				continue
			}
			switch in, err := l.open(path); {
			case err != nil && (in == nil || roleWord.MatchString(entry.Name()+in.content)):
				return err // it may hold a worker, and editing only the others could break the pair
			case err != nil:
				l.warnings = append(l.warnings, fmt.Sprintf("%v; it names no role, so it is skipped", err))
			case in.roleless && len(in.marks.owned) == 0: // most likely Compose's own .env
			case l.take(in):
				found = true
			case len(in.Servers)+len(in.bases) > 0:
				advice = cmp.Or(finding.Hint(in.noWorker()), advice)
			}
		}
	}
	if !found {
		return finding.WithHint(fmt.Errorf("%s: found no prefill or decode worker in its YAML files, env files and scripts; looked for %s",
			folder, roleSigns), "%s", advice)
	}
	return nil
}

var notDeployed = regexp.MustCompile(`(?i)^\._|\.(?:example|sample|template|bak|orig|swp)$|~$`)

// checkNames catches a misspelt --prefill or --decode.
func (l *loader) checkNames() error {
	for _, role := range unit.Roles() {
		for _, name := range *l.given.Of(role) {
			if !slices.Contains(l.names, name) {
				return finding.WithHint(fmt.Errorf("--%s %s names no worker in these files", role, shell.Quote(name)),
					"the names are: %s", someOf(l.names))
			}
		}
	}
	return nil
}
