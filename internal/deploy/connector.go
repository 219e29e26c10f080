package deploy

import (
	"regexp"
	"slices"
	"strings"

	"github.com/aymanbagabas/go-udiff"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// extraConfig is the key of vLLM's --kv-transfer-config that takes NIXL's settings. Under this name it is edited, recorded
// and reverted as if it were one of the worker's variables.
const extraConfig = engine.VLLMExtraConfig

// A connector is the config of vLLM's NixlConnector, where it can be edited.
type connector interface {
	insertionPoint
	// extra is the definition of its extraConfig, or nil.
	extra(path string) *setting
	quote() string
	role() string
}

func isNIXLConnector(name string) bool { return strings.HasPrefix(strings.Trim(name, `\"`), "Nixl") }

var connectorKey = regexp.MustCompile(`"kv_connector\\*"(?:\s|\\\n)*:(?:\s|\\\n)*\\*"Nixl`)

// findConnector looks in w's command line, and in the variables that this refers to.
func (f *File) findConnector(w *Server, words []worker.Setting) {
	referred := map[string]bool{}
	refer := func(text string) {
		for _, name := range worker.Refers(text) {
			referred[name] = true
		}
	}
	refer(strings.Join(worker.Texts(words), " "))
	excerpts := slices.Clone(w.excerpts)
	for _, s := range slices.Backward(w.all()) {
		if !referred[s.Name] {
			continue
		}
		// An earlier definition counts only if this one may not run, or builds on it.
		referred[s.Name] = s.Branch
		if refer(s.Value); s.place != nil {
			excerpts = append(excerpts, s.place.excerpts(f)...)
		}
	}
	found := slices.Clone(w.connectors)
	for _, e := range excerpts {
		text := e.text()[e.Start:e.End]
		for _, key := range connectorKey.FindAllStringIndex(text, 8) {
			if c, ok := enclosing(e, text, key[0]); ok && !slices.Contains(found, connector(c)) {
				found = append(found, c)
			}
		}
	}
	if len(found) > 1 { // one for each role, as a script's branches have them
		found = slices.DeleteFunc(found, func(c connector) bool { return engine.Of(engine.VLLM).RoleWords[c.role()] != w.Role })
	}
	if len(found) != 1 {
		return
	}
	switch extra := found[0].extra(f.Path); {
	case extra == nil:
		w.connector = found[0]
	// A variable in place of an object holds keys of the user's, which a new value would drop.
	case extra.Value == "null", wholeJSON(extra.Value) != nil && !strings.Contains(leaves(extra.Value)["ucx_backend_params"], "$"):
		w.connector, w.settings = found[0], append(slices.Clip(w.settings), extra)
	}
}

// enclosing finds the innermost object around an offset in an excerpt's text.
func enclosing(e excerpt, text string, offset int) (connectorText, bool) {
	start := offset
	for range 16 {
		if start = strings.LastIndexByte(text[:start], '{'); start < 0 {
			break
		}
		if o := parseJSON(text[start:]); o != nil && start+len(o.text) > offset {
			e.Span = shell.Span{Start: e.Start + start, End: e.Start + start + len(o.text)}
			return connectorText{e}, isNIXLConnector(o.value("kv_connector"))
		}
	}
	return connectorText{}, false
}

// A connectorText is the config as JSON. It is also the place of its extraConfig.
type connectorText struct{ excerpt }

func (c connectorText) object() *jsonObject { return parseJSON(c.text()[c.Start:c.End]) }
func (c connectorText) quote() string       { return c.object().quote }
func (c connectorText) role() string        { return strings.Trim(c.object().value("kv_role"), `\"`) }
func (c connectorText) written() string     { return "" }

func (c connectorText) excerpts(*File) []excerpt { return nil }

func (c connectorText) extra(path string) *setting {
	return extraSetting(c, c.object().value(extraConfig), path, c.lineAt(c.Start), c.keyLine)
}

func extraSetting(at place, value, path string, line, keyLine int) *setting {
	if value == "" {
		return nil
	}
	return &setting{Definition: worker.Definition{Variable: variable(extraConfig, value, path, line, false)}, place: at, keyLine: keyLine}
}

func (c connectorText) add(e *editor, env ucxenv.Set) error { return c.set(e, env[extraConfig]) }

func (c connectorText) restore(e *editor, original originalValue) error {
	return c.set(e, original.value)
}

// set changes only what differs, so that a scalar's folded lines stay as they are.
func (c connectorText) set(e *editor, value string) error {
	s := c.object().setting(extraConfig, value)
	at := c.Start + s.Start
	for _, edit := range udiff.Strings(c.text()[at:c.Start+s.End], s.Text) {
		c.replace(e, at+edit.Start, at+edit.End, edit.New)
	}
	return nil
}

func (c connectorText) remove(e *editor) {
	gone := c.object().removal(extraConfig)
	c.replace(e, c.Start+gone.Start, c.Start+gone.End, "")
}

// A connectorMap is the config as a YAML map. It is also the place of its extraConfig.
type connectorMap struct{ node *yamldoc.Node }

func (c connectorMap) quote() string   { return `"` }
func (c connectorMap) role() string    { return c.node.Get("kv_role").Text() }
func (c connectorMap) written() string { return "" }

func (c connectorMap) excerpts(*File) []excerpt { return nil }

func (c connectorMap) extra(path string) *setting {
	extra := c.node.Get(extraConfig)
	return extraSetting(c, extra.JSON(), path, extra.Line(), c.node.KeyLine())
}

func (c connectorMap) add(e *editor, env ucxenv.Set) error { return c.set(e, env[extraConfig]) }
func (c connectorMap) restore(e *editor, original originalValue) error {
	return c.set(e, original.value)
}
func (c connectorMap) remove(e *editor) { e.yaml.Remove(c.node.Get(extraConfig)) }

func (c connectorMap) set(e *editor, value string) error {
	wanted, err := yamldoc.Parse(extraConfig, value)
	if err == nil {
		e.yaml.Match(c.node, extraConfig, wanted.Documents[0])
	}
	return err
}
