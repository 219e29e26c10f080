package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"path/filepath"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// A rewrite takes one file to its goals in rounds: write new values, revert stale ones, set up multipath, and record the
// ledger. Each round starts from a new parse.
type rewrite struct {
	file          *File
	goals         []*goal
	before, after ledger
	// shared is, for each worker, the variables that belong in its common env.
	shared []ucxenv.Set

	multipath  *multipath.Deployment
	redoSetUps bool
}

// rewrite fills in the change's text.
func (p *Plan) rewrite(in *input, request Request, change *Change) error {
	r := rewrite{file: in.File, goals: in.goals, before: in.marks, multipath: request.Multipath}
	r.after = ledger{owned: maps.Clone(in.marks.owned), originals: maps.Clone(in.marks.originals)}
	r.share(request.Env)
	common, commonBefore := in.Servers[0].common, ucxenv.Set(nil)
	if common != nil {
		commonBefore = inForce(common.settings).Set()
	}
	if err := r.apply(r.write, r.revert); err != nil {
		return err
	}
	for i, g := range r.goals {
		if err := g.checkMet(r.file.Servers[i]); err != nil {
			return err
		}
	}
	if err := r.apply(r.removeSetUps, r.addSetUps); err != nil {
		return err
	} else if r.redoSetUps && r.multipath == nil {
		p.warnf("%s: this takes multipath out; --multipath keeps it", in.Path)
	}
	if err := r.record(in, change); err != nil || change.after == in.text {
		return err
	}
	switch {
	case json.Valid([]byte(in.text)):
		return finding.WithHint(fmt.Errorf("%s:1: the file is JSON, which cannot hold the comment that records kvtune's variables", in.Path),
			"convert it to YAML, or paste what `kvtune env --format json` prints")
	case unit.Bytes(len(in.form.Bytes(change.after))) > yamldoc.MaxSize:
		return yamldoc.TooLarge(in.Path)
	case filepath.Base(in.Path) == ".env":
		p.warnf("%s reaches a Compose container only if the service lists it under env_file", in.Path)
	case common != nil && common.caveat != "" && !maps.Equal(commonBefore, inForce(r.file.Servers[0].common.settings).Set()):
		p.warnf("%s: %s", in.Path, common.caveat)
	}
	return nil
}

// apply makes each round's edits, after which the file must have the same workers.
func (r *rewrite) apply(rounds ...func() (revision, error)) error {
	for _, round := range rounds {
		edited, err := round()
		if before := r.file; err == nil && edited.text != before.text {
			before.release()
			r.file, err = read(before.Path, edited, before)
		}
		if err != nil {
			return err
		}
		if !slices.EqualFunc(r.file.Servers, r.goals, func(w *Server, g *goal) bool { return w.Role == g.Role }) {
			return fmt.Errorf("%s: %w", r.file.Path, yamldoc.ErrUnproven)
		}
	}
	return nil
}

// release frees the parse tree that a round has made stale. The workers keep their values.
func (f *File) release() {
	f.yaml, f.scripts, f.anchorHolders, f.images, f.Routers = nil, nil, nil, nil, nil
	for _, w := range f.Servers {
		if w.insertAt, w.manifest, w.owned, w.excerpts, w.connectors, w.connector = nil, nil, nil, nil, nil, nil; w.common != nil {
			w.common.insertAt, w.common.key = nil, envKey{}
		}
		for _, s := range w.all() {
			s.place = nil
		}
	}
}

// edit starts a round. A change may go through a YAML alias only if every user of the anchor is a worker that is being
// edited. checkMet then checks each of them against its own goal.
func (r *rewrite) edit() *editor {
	e, edited := r.file.edit(r.before), map[*owned]bool{}
	for i, w := range r.file.Servers {
		if all, seen := edited[w.owned]; w.owned != nil {
			edited[w.owned] = (all || !seen) && r.goals[i].leftAlone == ""
		}
	}
	for nodes, all := range edited {
		for _, node := range *nodes {
			if all {
				e.yaml.AllowShared(node)
			}
		}
	}
	for _, node := range r.file.anchorHolders {
		e.yaml.AllowShared(node)
	}
	return e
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
			return name == extraConfig || (!forAll && requested.Prefill[name] != requested.Decode[name]) ||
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
	if g.leftAlone != "" || g.additive || !r.before.manages(g.Server, s) {
		return false
	}
	wanted := g.env
	if s.common {
		wanted = r.shared[i]
	}
	_, isWanted := wanted[s.Name]
	return !isWanted
}

// A round collects what is to be written, so that workers which share some text can be checked to want the same there.
type round struct {
	values map[place]string
	places []place
	adds   map[insertionPoint]ucxenv.Set
	points []insertionPoint
}

func (r *rewrite) write() (revision, error) {
	todo := round{values: map[place]string{}, adds: map[insertionPoint]ucxenv.Set{}}
	for i, g := range r.goals {
		for _, name := range g.env.Names() {
			if err := r.planVariable(&todo, i, name); err != nil {
				return revision{}, err
			}
		}
	}
	r.keepOriginals()
	e := r.edit()
	for _, place := range todo.places {
		if err := place.set(e, todo.values[place]); err != nil {
			return revision{}, err
		}
	}
	for _, target := range todo.points {
		if err := target.add(e, todo.adds[target]); err != nil {
			return revision{}, err
		}
	}
	return e.apply()
}

// keepOriginals records the user's value of every definition that kvtune now manages, changed or not.
func (r *rewrite) keepOriginals() {
	for _, g := range r.goals {
		r.after.olderRX = max(r.after.olderRX, g.olderRX)
		for _, s := range g.all() {
			if !r.after.manages(g.Server, s) {
				continue
			}
			if original := r.before.original(g.Server, s); original != nil {
				r.after.originals[g.slot(s)] = *original
			}
		}
	}
}

// planVariable updates each definition that could beat the wanted value, and adds one unless some definition
// is sure to hold. It fails where another worker wants another value in the same text.
func (r *rewrite) planVariable(todo *round, i int, name string) error {
	g := r.goals[i]
	value := g.env[name]
	_, isShared := r.shared[i][name]
	holds := false
	for _, s := range g.all() {
		right := s.Value == value && !s.Unknown
		switch {
		case s.Name != name || r.stale(i, s):
		case right:
			holds = holds || !s.Conditional()
		case s.place == nil || (s.common && (!isShared || s.passedThrough)):
			holds, isShared = false, isShared && !s.passedThrough // it stays, so the worker needs a definition of its own that overrides it
		case s.passedThrough:
			return finding.WithHint(fmt.Errorf("%s:%d: %s takes its value from outside this file, and kvtune leaves such an entry alone", s.File, s.Line, name),
				"set it to %s at its source, or delete this entry and run again", shell.Quote(value))
		default:
			if other, planned := todo.values[s.place]; planned && other != value {
				return g.sharedByRoles(name)
			} else if !planned {
				todo.values[s.place], todo.places = value, append(todo.places, s.place)
			}
			holds = holds || !s.Conditional()
			r.after.owned[s.entry(g.Role)] = true
		}
	}
	if holds {
		return nil
	}
	target, owner := g.insertAt, scope(g.Role)
	if isShared && g.common.insertAt != nil {
		target, owner = g.common.insertAt, bothRoles
	}
	if name == extraConfig {
		target = g.connector
	}
	if key, isKey := target.(envKey); isKey {
		target = key.atAnchor()
		if written, empty := key.collection().Emptiness(); empty {
			r.after.originals[g.emptyEnvSlot(owner == bothRoles)] = originalValue{value: written}
		}
	}
	if todo.adds[target] == nil {
		todo.adds[target], todo.points = ucxenv.Set{}, append(todo.points, target)
	}
	if other, planned := todo.adds[target][name]; planned && other != value {
		return g.sharedByRoles(name)
	}
	todo.adds[target][name], r.after.owned[entryOf(owner, name)] = value, true
	return nil
}

// record writes the ledger, and so gives the change its text.
func (r *rewrite) record(in *input, change *Change) error {
	e := r.file.edit(r.before)
	if e.splices = r.after.record(r.file); e.yaml != nil {
		e.yaml.Comment(e.splices)
	}
	before, after := lineStarts(in.text), lineStarts(r.file.text)
	for i, w := range r.file.Servers {
		start := after[min(w.Line, len(after))-1]
		at := workerOffset{before[min(r.goals[i].Line, len(before))-1], start}
		for _, s := range e.splices {
			if s.End <= start {
				at.after += len(s.Text) - (s.End - s.Start)
			}
		}
		change.offsets = append(change.offsets, at)
	}
	recorded, err := e.apply()
	change.after = recorded.text
	if original := r.file.scripts[nil]; err == nil && original != nil {
		// A comment must not have landed inside a command.
		now, err := shell.Parse(recorded.text)
		if err != nil || !slices.EqualFunc(original.Calls, now.Calls, func(a, b shell.Call) bool { return slices.Equal(a.Words, b.Words) }) {
			return uneditable{fmt.Errorf("%s: %w", in.Path, yamldoc.ErrUnproven), "ahead of each server's command"}
		}
	}
	return err
}

func (g *goal) sharedByRoles(name string) error {
	return uneditable{errorAt(g.Server, "shares its env with another worker, which needs a different %s", name),
		"in an env of each role's own (for Compose, --format compose prints one; for a script or env file that only one role runs, give --prefill or --decode)"}
}

// checkMet checks the edited worker against the goal: it has the wanted values, and everything else is as it was.
func (g *goal) checkMet(edited *Server) error {
	if len(edited.words) != len(g.words) {
		return errorAt(g.Server, "%w", yamldoc.ErrUnproven)
	}
	if g.leftAlone != "" {
		return nil
	}
	want := maps.Clone(g.userEnv)
	if g.additive {
		want = inForce(g.all())
	}
	for name := range g.env {
		want[name] = g.after(name)
	}
	got := inForce(edited.all())
	for _, env := range []worker.Env{want, got} {
		for name := range env {
			w, v := want[name], got[name]
			if name != extraConfig && connectorKey.MatchString(w.Value) && connectorKey.MatchString(v.Value) {
				continue // it changes with the connector that it holds
			}
			if w.Name != v.Name || w.Value != v.Value || w.Unknown != v.Unknown {
				return g.sharedByRoles(name)
			}
		}
	}
	return nil
}
