package deploy

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/aymanbagabas/go-udiff"
	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A source is a file as it was read.
type source struct {
	path     string
	realPath string // the absolute path, through any links
	data     []byte
	content  string // data as UTF-8, without a byte order mark
	form     textfile.Form
}

func readSource(path string) (source, error) {
	data, err := textfile.ReadBytes(path, yamldoc.MaxSize)
	if err != nil {
		return source{}, err
	}
	s := source{path: path, realPath: path, data: data}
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
func (p *Plan) load(paths []string, given Names) ([]*input, error) {
	l := loader{plan: p, given: given, seen: map[string]bool{}}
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
	plan   *Plan
	given  Names
	inputs []*input
	seen   map[string]bool
	names  []string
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
	return &input{source: s, File: f, owned: readLedger(f.text)}, nil
}

func (f *File) hasTarget() bool {
	return f.preset != nil || slices.ContainsFunc(f.Workers, func(w *Worker) bool { return w.Role != "" || w.Backend != "" })
}

func (l *loader) keep(in *input) {
	if !l.seen[in.realPath] {
		l.seen[in.realPath], l.inputs = true, append(l.inputs, in)
	}
}

func (l *loader) readFile(path string) error {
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
		if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || !isDeploymentName(entry.Name()) {
			continue
		}
		switch in, err := l.open(path); {
		case err != nil && (in == nil || roleWord.MatchString(entry.Name()+in.content)):
			return err // it may hold a worker, and editing only the others could break the pair
		case err != nil:
			l.plan.warnf("%v; it names no role, and is passed over", err)
		case in.roleless && len(in.owned) == 0: // most likely Compose's own .env
		case in.hasTarget():
			l.keep(in)
			found = true
		case len(in.hidden) > 0:
			l.keep(in)
		case len(in.Workers) > 0:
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
				return finding.WithHint(fmt.Errorf("--%s %s names no worker in these files", role, Quote(name)),
					"the names are: %s", someOf(l.names))
			}
		}
	}
	return nil
}

// Changed reports whether the file is out of date.
func (c *Change) Changed() bool { return c.after != c.source.content }

// Diff is the change in unified form, or "".
func (c *Change) Diff() string {
	mark := ""
	if bytes.HasPrefix(c.source.data, []byte("\ufeff")) {
		mark = "\ufeff" // so that patch finds the first line
	}
	return udiff.Unified(c.Path, c.Path, mark+c.source.content, mark+c.after)
}

// Write replaces the files that changed. It first checks that all can be, and on a failure puts back those it wrote.
func (p *Plan) Write() error {
	changes := slices.DeleteFunc(slices.Clone(p.Changes), func(c *Change) bool { return !c.Changed() })
	for _, c := range changes {
		if err := c.source.checkReplaceable(); err != nil {
			return finding.WithHint(err, "no file was changed")
		}
	}
	for i, c := range changes {
		if err := textfile.Write(c.Path, c.source.form.Bytes(c.after)); err != nil {
			for _, written := range changes[:i] {
				err = errors.Join(err, textfile.Write(written.Path, written.source.data))
			}
			return err
		}
	}
	return nil
}

func (s source) checkReplaceable() error {
	if info, err := os.Stat(s.path); err != nil || !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, so it cannot be replaced", s.path)
	}
	if err := unix.Access(filepath.Dir(s.realPath), unix.W_OK); err != nil {
		return fmt.Errorf("%s cannot be replaced, since its folder cannot be written: %w", s.path, err)
	}
	if now, err := textfile.ReadBytes(s.path, yamldoc.MaxSize); err != nil || !bytes.Equal(now, s.data) {
		return fmt.Errorf("%s changed while kvtune was editing it", s.path)
	}
	return nil
}
