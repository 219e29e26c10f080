package deploy

import (
	"bytes"
	"fmt"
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

// A source is a file as it was read.
type source struct {
	realPath string // the absolute path, through any links
	data     []byte
	content  string // data as UTF-8, without a byte order mark
	form     textfile.Form
	absent   bool // the file is yet to be made
}

func readSource(path string) (source, error) {
	data, err := textfile.ReadBytes(path, yamldoc.MaxSize)
	if err != nil {
		return source{}, err
	}
	s := source{realPath: path, data: data}
	if absolute, err := filepath.Abs(path); err == nil {
		s.realPath = absolute
	}
	if resolved, err := filepath.EvalSymlinks(s.realPath); err == nil {
		s.realPath = resolved
	}
	if s.content, s.form = textfile.Open(data); !bytes.Equal(s.form.Bytes(s.content), data) {
		return source{}, finding.WithHint(fmt.Errorf("%s is not valid UTF-16", path), "save the file as UTF-8")
	}
	return s, nil
}

// load reads the files that hold a worker or a preset.
func (p *Plan) load(paths []string, request Request) ([]*input, error) {
	l := loader{plan: p, given: request.Names, sources: request.Sources, seen: map[string]bool{}}
	for _, path := range paths {
		read := l.readFile
		if info, err := os.Stat(path); err == nil && info.IsDir() {
			read = l.readFolder
		}
		if err := read(path); err != nil {
			return nil, err
		}
	}
	return l.inputs, l.checkNames()
}

type loader struct {
	plan    *Plan
	given   Names
	sources []string
	inputs  []*input
	seen    map[string]bool
	names   []string
}

func (l *loader) open(path string) (*input, error) {
	s, err := readSource(path)
	if err != nil {
		return nil, err
	}
	f, err := parse(path, s.content, l.given)
	if err != nil {
		return &input{source: s}, err
	}
	l.names = append(l.names, f.names...)
	marks, err := readLedger(path, f.text)
	return &input{source: s, File: f, marks: marks}, err
}

func (f *File) hasTarget() bool {
	return f.preset != nil || slices.ContainsFunc(f.Servers, func(w *Server) bool { return len(w.Roles()) > 0 })
}

func (l *loader) keep(in *input) {
	if !l.seen[in.realPath] {
		l.seen[in.realPath], l.inputs = true, append(l.inputs, in)
	}
}

func (l *loader) readFile(path string) error {
	if textfile.IsAmong(path, l.sources) {
		return fmt.Errorf("%s is where the env comes from, so it cannot be edited too", path)
	}
	in, err := l.open(path)
	if err != nil {
		return err
	}
	if !in.hasTarget() {
		return in.noWorker()
	}
	l.keep(in)
	return nil
}

var roleWord = regexp.MustCompile(`(?i)prefill|decode`)

// readFolder does not go into subfolders, since those of a Kustomize tree are other deployments.
func (l *loader) readFolder(folder string) error {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return err
	}
	found := false
	advice := "name the files, or the folder that holds them; subfolders are not searched"
	for _, entry := range entries {
		path := filepath.Join(folder, entry.Name())
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || !isDeploymentName(entry.Name()) || textfile.IsAmong(path, l.sources) {
			continue
		}
		switch in, err := l.open(path); {
		case err != nil && (in == nil || roleWord.MatchString(entry.Name()+in.content)):
			return err // it may hold a worker, and editing only the others could break the pair
		case err != nil:
			l.plan.warnf("%v; it names no role, and is passed over", err)
		case in.roleless && len(in.marks.owned) == 0: // most likely Compose's own .env
		case in.hasTarget():
			l.keep(in)
			found = true
		case len(in.hidden) > 0:
			l.keep(in)
		case len(in.Servers) > 0:
			advice = finding.Hint(in.noWorker())
		}
	}
	if !found {
		return finding.WithHint(fmt.Errorf("%s: found no prefill or decode worker in its .yaml, .yml and .env files; looked for %s",
			folder, roleSigns), "%s", advice)
	}
	return nil
}

var notDeployed = regexp.MustCompile(`(?i)^\._|\.(?:example|sample|template|bak|orig|swp)$|~$`)

func isDeploymentName(name string) bool {
	return (yamlName.MatchString(name) || envName.MatchString(name)) && !notDeployed.MatchString(name)
}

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
