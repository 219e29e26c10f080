package deploy

import (
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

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
	owner         *yamldoc.Node
	within        string // the key of a map between the two, or ""
	key           string
	form          envForm // where the key is absent
	interpolation *interpolation
}

func (k envKey) holder() *yamldoc.Node {
	if k.within != "" {
		return k.owner.Get(k.within)
	}
	return k.owner
}

func (k envKey) collection() *yamldoc.Node { return k.holder().Get(k.key) }

// atAnchor is the same for all the keys that show one collection through an alias.
func (k envKey) atAnchor() envKey {
	if owner, key := k.collection().Holder(); owner != nil {
		k.owner, k.within, k.key = owner, "", key
	}
	return k
}

func (k envKey) currentForm() envForm {
	switch existing := k.collection(); {
	case existing.IsMap():
		return valueMap
	case existing.IsNull(), k.form == objectList && !slices.ContainsFunc(existing.Items(), (*yamldoc.Node).IsScalar):
		return k.form
	}
	return assignmentList
}

func (k envKey) add(e *editor, env ucxenv.Set) error {
	var before []string
	if k.interpolation == dstackInterpolation {
		before = []string{"groups", "replicas", "commands"}
	}
	written := ucxenv.Set{}
	for name, value := range env {
		written[name] = k.interpolation.write(value)
	}
	if content := k.currentForm().write(written); k.holder().IsNull() {
		e.yaml.Extend(k.owner, k.within, yamldoc.Map().With(k.key, content))
	} else {
		e.yaml.Extend(k.holder(), k.key, content, before...)
	}
	return k.interpolation.checkAll(env)
}

// settings reads the variables under the key.
func (k envKey) settings(path string) []*setting {
	var settings []*setting
	env, form := k.collection(), k.currentForm()
	found := func(node *yamldoc.Node, line int, name, value string, given bool) {
		value = k.interpolation.read(value)
		settings = append(settings, &setting{
			Definition: worker.Definition{Variable: variable(name, value, path, line, !given || k.interpolation.special.MatchString(value))},
			place:      envEntry{node, name, form, k.interpolation},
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
	node          *yamldoc.Node // the list's item, or the map's value
	name          string
	form          envForm
	interpolation *interpolation
}

func (p envEntry) set(e *editor, value string) error {
	switch {
	case p.form == assignmentList:
		e.yaml.Set(p.node, p.name+"="+value)
	case p.scalar().IsScalar():
		e.yaml.Set(p.scalar(), p.interpolation.write(value))
	case p.scalar() == nil:
		e.yaml.Extend(p.node, "value", yamldoc.Quoted(value))
	default:
		return p.node.Errorf("the value of %s is a list or a map, and should be text", p.name)
	}
	return p.interpolation.check(p.name, value)
}

func (p envEntry) excerpts(f *File) []excerpt { return f.excerptsOf(p.scalar()) }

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

func (p envEntry) restore(e *editor, original originalValue) error {
	text := p.interpolation.write(original.value)
	if p.form == assignmentList {
		text = p.name + "=" + text
	}
	switch {
	case !p.scalar().IsScalar():
		return p.node.Errorf("the value of %s is no longer text", p.name)
	case original.written == withoutValue:
		e.yaml.Remove(p.scalar())
	case original.written == "" && text != "":
		e.yaml.SetPlain(p.scalar(), text)
	default:
		e.yaml.Set(p.scalar(), text)
	}
	return nil
}
