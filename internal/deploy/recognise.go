package deploy

import (
	"cmp"
	"path"
	"regexp"
	"slices"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/redact"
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

// recognise fills in what w is, from the role that its file declares for it, then its flags, then its names.
// It reports false for a router, which it records.
func (f *File) recognise(w *Server, declared unit.Role) bool {
	if !f.afford(len(w.all())) {
		return false
	}
	definitions, engines := slices.Clone(w.locals), worker.Env{}
	for _, s := range w.all() {
		if definitions = append(definitions, s.Definition); engine.OfVariable(s.Name) != "" {
			engines.Define(s.Definition)
		}
	}
	if len(w.words) == 0 {
		w.words = worker.Implied(w.Env())
	}
	written := w.words
	w.File, w.words = f.Path, worker.FillIn(w.words, definitions)
	words := worker.Texts(w.words)
	if worker.IsRouter(words) {
		f.Routers = append(f.Routers, w)
		return false
	}
	w.called = f.called
	f.names = append(append(f.names, w.Name), w.aliases...)
	if w.serves = worker.IsServer(words); !w.serves && worker.IsHelper(path.Base(w.Image)) {
		declared = ""
	} else if w.serves || !worker.IsHelper(w.Name) {
		described := w.describe(engines.List(), new(redact.Redactor))
		declared = cmp.Or(declared, described.Role(slices.Concat([]string{w.Name}, w.aliases, w.hints)...))
		// A variable alone may come from an env that all of a run's groups get.
		if server, _ := engine.InImage(w.Image); w.serves || server != "" || declared != "" || described.Has(engine.Connector) {
			w.engine, w.backend, w.sends = described.Variant(), described.Backend(), described.Transfers()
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
