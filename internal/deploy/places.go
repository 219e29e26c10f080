package deploy

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// A place is where one variable is written. Places are comparable, and equal where they are the same text.
type place interface {
	set(e *editor, value string) error
	remove(e *editor)
	// written is what restore needs besides the value to give back the same bytes. It is "" for a value without quotes.
	written() string
	restore(e *editor, was former) error
}

// A home takes new variables. Homes are comparable too.
type home interface {
	add(e *editor, env ucxenv.Set) error
}

// An editor collects one round of changes to a file.
type editor struct {
	yaml    *yamldoc.Editor // nil for an env file
	text    string
	splices []textfile.Splice // to an env file
	// leaving is every place that this round removes, so that the last word of a statement can take the statement along.
	leaving map[place]bool
	marks   ledger
}

func (f *File) edit(marks ledger) *editor {
	e := &editor{text: f.text, leaving: map[place]bool{}, marks: marks}
	if f.yaml != nil {
		e.yaml = f.yaml.Edit()
	}
	return e
}

// A revision is a file's text after a round. A YAML file comes parsed.
type revision struct {
	text string
	yaml *yamldoc.File
}

func (e *editor) apply() (revision, error) {
	if e.yaml == nil {
		text, err := textfile.Apply(e.text, e.splices)
		return revision{text: text}, err
	}
	edited, err := e.yaml.Apply()
	switch {
	case errors.Is(err, yamldoc.ErrTooLarge):
		return revision{}, err
	case errors.Is(err, yamldoc.ErrShared):
		return revision{}, finding.WithHint(err, "give each worker its own copy in place of the alias, or paste the block "+
			"that `kvtune env` prints at the anchor; for Compose, --format compose prints an override file")
	case err != nil:
		return revision{}, finding.WithHint(err, "write that part in plain block style, or paste the block that `kvtune env` prints")
	}
	return revision{edited.Text(), edited}, nil
}

func errorAt(w *Server, format string, args ...any) error {
	return fmt.Errorf("%s "+format, append([]any{w}, args...)...)
}

// A dialect is how one kind of file reads the values in its env.
type dialect struct {
	name   string
	active *regexp.Regexp // what it would not take as text
}

var (
	dstackDialect     = &dialect{"dstack", regexp.MustCompile(`\$\$|\$\{`)}
	kubernetesDialect = &dialect{"Kubernetes", regexp.MustCompile(`\$[$(]|\{\{`)} // the braces are Helm's
	composeDialect    = &dialect{"Compose", regexp.MustCompile(`\$`)}
	// Readers of env files agree on single quotes only where these are absent.
	dotenvDialect = &dialect{"an env file", regexp.MustCompile(`['\\\r\n]|\$\{`)}
)

func (d *dialect) check(name, value string) error {
	if active := d.active.FindString(value); active != "" {
		return finding.WithHint(fmt.Errorf("the value of %s holds %q, which %s would not keep as text", name, active, d.name),
			"set that variable by hand; `kvtune env --format shell` can quote any value")
	}
	return nil
}

func (d *dialect) checkAll(env ucxenv.Set) error {
	for _, name := range env.Names() {
		if err := d.check(name, env[name]); err != nil {
			return err
		}
	}
	return nil
}

// An envForm is a way of writing env in YAML.
type envForm int

const (
	assignmentList envForm = iota // - NAME=value
	valueMap                      // NAME: value
	objectList                    // - {name: NAME, value: value}
)

func (form envForm) write(env ucxenv.Set) yamldoc.Value {
	var items []yamldoc.Value
	entries := yamldoc.Map()
	for _, name := range env.Names() {
		switch value := yamldoc.Quoted(env[name]); form {
		case assignmentList:
			items = append(items, yamldoc.String(name+"="+env[name]))
		case objectList:
			items = append(items, yamldoc.Map().With("name", yamldoc.String(name)).With("value", value))
		case valueMap:
			entries = entries.With(name, value)
		}
	}
	if form == valueMap {
		return entries
	}
	return yamldoc.List(items...)
}

// An envKey is the key of a map that holds env, or would.
type envKey struct {
	owner   *yamldoc.Node
	key     string
	form    envForm // where the key is absent
	dialect *dialect
}

func (k envKey) currentForm() envForm {
	switch existing := k.owner.Get(k.key); {
	case k.form == objectList || existing.IsNull():
		return k.form
	case existing.IsMap():
		return valueMap
	}
	return assignmentList
}

func (k envKey) add(e *editor, env ucxenv.Set) error {
	var before []string
	if k.dialect == dstackDialect {
		before = []string{"groups", "replicas", "commands"}
	}
	e.yaml.Extend(k.owner, k.key, k.currentForm().write(env), before...)
	return k.dialect.checkAll(env)
}

// settings reads the variables under the key.
func (k envKey) settings(path string) []*setting {
	var settings []*setting
	env, form := k.owner.Get(k.key), k.currentForm()
	found := func(node *yamldoc.Node, line int, name, value string, given bool) {
		settings = append(settings, &setting{
			Definition: worker.Definition{Variable: variable(name, value, path, line, !given || k.dialect.active.MatchString(value))},
			place:      envEntry{node, name, form, k.dialect},
			keyLine:    env.KeyLine(), passedThrough: !given,
		})
	}
	for _, entry := range env.Entries() {
		if form == valueMap {
			found(entry.Value, entry.Key.Line(), entry.Name(), entry.Value.Text(), entry.Value.IsScalar() && !entry.Value.IsNull())
		}
	}
	for _, item := range env.Items() {
		if name, value, given := strings.Cut(item.Text(), "="); form == assignmentList && name != "" {
			found(item, item.Line(), name, value, given)
		} else if name := item.Get("name").Text(); form == objectList && name != "" {
			found(item, item.Line(), name, item.Get("value").Text(), item.Get("valueFrom").IsNull())
		}
	}
	return settings
}

// An envEntry is one variable under an envKey.
type envEntry struct {
	node    *yamldoc.Node // the list's item, or the map's value
	name    string
	form    envForm
	dialect *dialect
}

func (p envEntry) set(e *editor, value string) error {
	switch {
	case p.form == assignmentList:
		e.yaml.Set(p.node, p.name+"="+value)
	case p.scalar().IsScalar():
		e.yaml.Set(p.scalar(), value)
	case p.scalar() == nil:
		e.yaml.Extend(p.node, "value", yamldoc.Quoted(value))
	default:
		return p.node.Errorf("the value of %s is a list or a map, and should be text", p.name)
	}
	return p.dialect.check(p.name, value)
}

func (p envEntry) remove(e *editor) { e.yaml.Remove(p.node) }

func (p envEntry) scalar() *yamldoc.Node {
	if p.form == objectList {
		return p.node.Get("value")
	}
	return p.node
}

// written says only that there are quotes, since set keeps those.
func (p envEntry) written() string {
	switch {
	case p.scalar() == nil:
		return withoutValue
	case p.scalar().IsPlain():
		return ""
	}
	return "in quotes"
}

const withoutValue = "without a value"

func (p envEntry) restore(e *editor, was former) error {
	text := was.value
	if p.form == assignmentList {
		text = p.name + "=" + text
	}
	switch {
	case !p.scalar().IsScalar():
		return p.node.Errorf("the value of %s is no longer text", p.name)
	case was.written == withoutValue:
		e.yaml.Remove(p.scalar())
	case was.written == "" && text != "":
		e.yaml.SetPlain(p.scalar(), text)
	default:
		e.yaml.Set(p.scalar(), text)
	}
	return nil
}

// A noHome refuses new variables.
type noHome struct {
	node      *yamldoc.Node
	why, hint string
}

func (h noHome) add(_ *editor, env ucxenv.Set) error {
	return finding.WithHint(h.node.Errorf("%s cannot be set for one role here: %s", someOf(env.Names()), h.why), "%s", h.hint)
}
