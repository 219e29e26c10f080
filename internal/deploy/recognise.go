package deploy

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

var transferVariable = regexp.MustCompile(`^UCX_|NIXL|^SGLANG_DISAGGREGATION_`)

// givenRoles are the roles that the user gave to one of w's names.
func (f *File) givenRoles(w *Server) []unit.Role {
	var roles []unit.Role
	for _, role := range unit.Roles() {
		if slices.ContainsFunc(*f.given.Of(role), func(name string) bool { return name == w.Name || slices.Contains(w.aliases, name) }) {
			roles = append(roles, role)
		}
	}
	return roles
}

// A description is what a server's command, image and engine variables say of it, whatever its place in the file.
type description struct {
	worker.Worker
	serves, routes, hasImage bool
}

// descriptions is a cache, since each round of an edit reads the file again.
type descriptions map[string]*description

func (known descriptions) describe(w *Server, env worker.Env) *description {
	words, variables := worker.Texts(w.words), env.List()
	parts := slices.Concat(words, []string{"", w.Image}, worker.Texts(w.fields))
	for _, v := range variables {
		parts = append(parts, v.Name, v.Value, strconv.FormatBool(v.Unknown))
	}
	key := strings.Join(parts, "\x00")
	if known[key] == nil {
		server, _ := engine.InImage(w.Image)
		serves, routes := worker.Starts(words)
		known[key] = &description{w.describe(variables, worker.NoRedaction), serves, routes, server != ""}
	}
	return known[key]
}

// recognise fills in w's engine, backend and role. The role is the one that its file declares, or else comes from its
// flags, or else from its names. For a router it reports false, and records it.
func (f *File) recognise(w *Server, declared unit.Role) bool {
	if !f.countVariables(len(w.all())) {
		return false
	}
	definitions, engines := slices.Clone(w.locals), worker.Env{}
	for _, s := range w.all() {
		if definitions = append(definitions, s.Definition); engine.OfVariable(s.Name) != "" {
			engines.Define(s.Definition)
		}
	}
	if len(w.words) == 0 {
		w.words = worker.ImpliedFlags(w.Env())
	}
	written := w.words
	w.File, w.words = f.Path, worker.FillIn(w.words, definitions)
	seen := f.known.describe(w, engines)
	if seen.routes {
		f.Routers = append(f.Routers, w)
		return false
	}
	w.called, w.serves, f.names = f.called, seen.serves, append(append(f.names, w.Name), w.aliases...)
	if !w.serves && worker.IsHelper(path.Base(w.Image)) {
		declared = ""
	} else if w.serves || !worker.IsHelper(w.Name) {
		declared = cmp.Or(declared, seen.Role(slices.Concat([]string{w.Name}, w.aliases, w.hints)...))
		// A variable alone may come from an env that all of a run's groups get.
		if w.serves || seen.hasImage || declared != "" || seen.Has(engine.Connector) {
			w.engine, w.backend, w.sends, w.isDynamo = seen.Variant(), seen.Backend(), seen.Transfers(), seen.IsDynamo()
		}
	}
	switch given := f.givenRoles(w); {
	case len(given) > 1 && f.yaml != nil:
		w.Role, w.refusal = given[0], errorAt(w, "is named by both --prefill and --decode")
	case len(given) == 1:
		w.Role = given[0]
	default:
		w.Role = declared
	}
	if engine.Of(w.engine).Server == engine.VLLM {
		f.findConnector(w, written)
	}
	return true
}

// keep adds those of the recognised candidates that are model servers.
func (f *File) keep(candidates ...*Server) {
	for _, w := range candidates {
		if w.Role != "" || w.engine != "" {
			f.Servers = append(f.Servers, w)
		}
	}
}

// add recognises candidates, and keeps the model servers among them.
func (f *File) add(declared unit.Role, candidates ...*Server) {
	for _, w := range candidates {
		if f.recognise(w, declared) {
			f.keep(w)
		}
	}
}
