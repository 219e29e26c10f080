package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// A rewrite takes one file to its goals in rounds: write, take back, record. Each round starts from a new parse.
type rewrite struct {
	file   *File
	goals  []*goal
	before ledger
	owned  ledger
	// shared is, for each worker, the variables that belong in its common env.
	shared []ucxenv.Set
}

func (p *Plan) rewrite(in *input, requested ucxenv.Pair) (string, error) {
	r := rewrite{file: in.File, goals: in.goals, before: in.owned, owned: maps.Clone(in.owned)}
	r.share(requested)
	for _, round := range []func() (string, error){r.write, r.takeBack, func() (string, error) { return r.owned.record(r.file) }} {
		text, err := round()
		if err == nil && text != r.file.text {
			r.file, err = parse(in.Path, text, in.given)
		}
		if err != nil {
			return "", err
		}
		if len(r.file.Workers) != len(r.goals) {
			return "", fmt.Errorf("%s: %w", in.Path, yamldoc.ErrUnproven)
		}
	}
	if r.file.text != in.text && json.Valid([]byte(in.text)) {
		return "", finding.WithHint(fmt.Errorf("%s:1: the file is JSON, which cannot hold the comment that records kvtune's variables", in.Path),
			"convert it to YAML, or paste what `kvtune env --format json` prints")
	}
	if r.file.text != in.text && filepath.Base(in.Path) == ".env" {
		p.warnf("%s reaches a Compose container only if the service lists it under env_file", in.Path)
	}
	for i, g := range r.goals {
		if err := g.checkMet(r.file.Workers[i]); err != nil {
			return "", err
		}
	}
	if common := in.Workers[0].common; common != nil && common.caveat != "" &&
		!maps.Equal(inForce(common.settings).set(), inForce(r.file.Workers[0].common.settings).set()) {
		p.warnf("%s: %s", in.Path, common.caveat)
	}
	return r.file.text, nil
}

// share finds the values on which all the workers of a common env agree.
func (r *rewrite) share(requested ucxenv.Pair) {
	members := map[*commonEnv][]*goal{}
	for _, g := range r.goals {
		if g.common != nil && g.leftAlone == "" {
			members[g.common] = append(members[g.common], g)
		}
	}
	agreed := map[*commonEnv]ucxenv.Set{}
	for common, goals := range members {
		agreed[common] = goals[0].env.With(nil)
		forAll := common.sole || len(rolesOf(goals)) == 2
		maps.DeleteFunc(agreed[common], func(name, value string) bool {
			return (!forAll && requested.Prefill[name] != requested.Decode[name]) ||
				slices.ContainsFunc(goals, func(g *goal) bool { other, set := g.env[name]; return !set || other != value })
		})
	}
	for _, g := range r.goals {
		r.shared = append(r.shared, agreed[g.common])
	}
}

// stale reports whether worker i's setting is one that kvtune wrote and no longer wants.
func (r *rewrite) stale(i int, s *setting) bool {
	g := r.goals[i]
	if g.leftAlone != "" || g.additive || s.place == nil || !r.before[s.entry(g.Role)] {
		return false
	}
	wanted := g.env
	if s.common {
		wanted = r.shared[i]
	}
	_, isWanted := wanted[s.Name]
	return !isWanted
}

// A round collects what is to be written, so that workers which share some text can be held to agree on it.
type round struct {
	values map[place]string
	places []place
	adds   map[home]ucxenv.Set
	homes  []home
}

func (r *rewrite) write() (string, error) {
	todo := round{values: map[place]string{}, adds: map[home]ucxenv.Set{}}
	for i, g := range r.goals {
		for _, name := range g.env.Names() {
			if !r.planVariable(&todo, i, name) {
				return "", g.sharedByRoles(name)
			}
		}
	}
	e := r.file.edit(r.before)
	for _, place := range todo.places {
		if err := place.set(e, todo.values[place]); err != nil {
			return "", err
		}
	}
	for _, home := range todo.homes {
		if err := home.add(e, todo.adds[home]); err != nil {
			return "", err
		}
	}
	return e.apply()
}

// planVariable updates each definition that could beat the wanted value, and adds one unless some definition
// is sure to hold. It reports false where another worker wants another value in the same text.
func (r *rewrite) planVariable(todo *round, i int, name string) bool {
	g := r.goals[i]
	value := g.env[name]
	_, isShared := r.shared[i][name]
	claim := func(e entry) {
		if !slices.Contains(g.joint, name) {
			r.owned[e] = true
		}
	}
	holds := false
	for _, s := range g.all() {
		right := s.Value == value && !s.Unknown
		switch {
		case s.Name != name || r.stale(i, s):
		case right:
			holds = holds || !s.conditional
		case s.place == nil || (s.common && !isShared):
			holds = false // it stays, and one of the worker's own must beat it
		default:
			if other, planned := todo.values[s.place]; planned && other != value {
				return false
			} else if !planned {
				todo.values[s.place], todo.places = value, append(todo.places, s.place)
			}
			holds = holds || !s.conditional
			claim(s.entry(g.Role))
		}
	}
	if holds {
		return true
	}
	home, owner := g.home, scope(g.Role)
	if isShared && g.common.home != nil {
		home, owner = g.common.home, bothRoles
	}
	if todo.adds[home] == nil {
		todo.adds[home], todo.homes = ucxenv.Set{}, append(todo.homes, home)
	}
	other, planned := todo.adds[home][name]
	todo.adds[home][name] = value
	claim(entryOf(owner, name))
	return !planned || other == value
}

func (r *rewrite) takeBack() (string, error) {
	e := r.file.edit(r.before)
	var places []place
	inUse, settled := ledger{}, map[scope]bool{}
	for i, w := range r.file.Workers {
		if g := r.goals[i]; g.leftAlone != "" || g.additive {
			continue
		}
		settled[scope(w.Role)], settled[bothRoles] = true, true
		for _, s := range w.all() {
			if !r.stale(i, s) {
				inUse[s.entry(w.Role)] = true
			} else if !e.leaving[s.place] {
				e.leaving[s.place], places = true, append(places, s.place)
			}
		}
	}
	maps.DeleteFunc(r.owned, func(e entry, _ bool) bool { return settled[e.scope] && !inUse[e] })
	for _, place := range places {
		place.remove(e)
	}
	return e.apply()
}

func (g *goal) sharedByRoles(name string) error {
	return finding.WithHint(errorAt(g.Worker, "shares its env with another worker, which needs a different %s", name),
		"give each role an env of its own; for an env file that only one role loads, name it with --prefill or --decode")
}

// checkMet holds the worker as it now reads to the goal: the wanted values, and everything else as it was.
func (g *goal) checkMet(edited *Worker) error {
	if edited.Role != g.Role || len(edited.Words) != len(g.Words) {
		return errorAt(g.Worker, "%w", yamldoc.ErrUnproven)
	}
	if g.leftAlone != "" {
		return nil
	}
	want, got := g.after(), inForce(edited.all())
	for _, name := range want.set().With(got.set()).Names() {
		if w, v := want[name], got[name]; w.Name != v.Name || w.Value != v.Value || w.Unknown != v.Unknown {
			return g.sharedByRoles(name)
		}
	}
	return nil
}
