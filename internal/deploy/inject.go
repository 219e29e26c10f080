package deploy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Request is the env to deploy, and how.
type Request struct {
	Tuning
	Names   Names
	Rollout Rollout
	// Sources are the files that the env was read from, which are never edited.
	Sources []string
	// MultipathImage is the image of the init containers that set up multipath, or "" for each worker's own.
	MultipathImage string
}

// A Plan is the outcome of a Request on some files. Nothing is written until Write.
type Plan struct {
	Changes  []*Change
	Warnings []string
	Pending  string // what a rolling update leaves for a second one, or ""
	// Unapplied has an instruction for each part of the request that has to be done by hand.
	Unapplied []string
	HasPreset bool // one of the files is a dstack preset

	editedSinceRun bool
}

// A Change is one file before and after. The two may be the same.
type Change struct {
	Path    string
	Workers []Outcome
	source  source
	after   string
	offsets []workerOffset
	prompt  string // the text that kvtune wrote into a preset's prompt, which holds no secret
}

// An Outcome is what became of one worker.
type Outcome struct {
	Name string    `json:"name"`
	Line int       `json:"line"` // before the edit
	Role unit.Role `json:"role,omitempty"`
	// Env is the requested variables as the edit sets them, without the user's own keys in a JSON value.
	Env ucxenv.Set `json:"env,omitempty"`
	// Connector is the keys that the edit sets in vLLM's kv_connector_extra_config, as JSON.
	Connector string `json:"kv_connector_extra_config,omitempty"`
	LeftAlone string `json:"left_alone,omitempty"` // why
}

func (p *Plan) warnf(format string, args ...any) {
	p.Warnings = append(p.Warnings, fmt.Sprintf(format, args...))
}

// Inject works out the edits to the files and folders at paths, and verifies them by parsing the result. If one file is
// refused, none is edited.
func Inject(paths []string, request Request) (*Plan, error) {
	if err := checkEnv(request.Env); err != nil {
		return nil, err
	}
	plan, l := &Plan{}, newLoader(request.Names, request.Sources)
	err := l.load(paths)
	if plan.Warnings = l.warnings; err == nil {
		err = plan.edit(l.withBases(l.inputs, request), request)
	}
	return plan, withBlock(err, request.Env)
}

func (p *Plan) edit(inputs []*input, request Request) error {
	if err := p.setGoals(inputs, request); err != nil {
		return err
	}
	for _, in := range inputs {
		if in.fixed || !in.hasTarget() {
			continue // it was read only for what it sets
		}
		change, err := p.change(in, request)
		if err != nil {
			return err
		}
		if in.isBase && change.Changed() {
			p.warnf("%s is a base of the overlay, and holds what the overlay does not; any other overlay on it gets this change too", in.Path)
		}
		if !slices.ContainsFunc(p.Changes, func(c *Change) bool { return c.source.realPath == change.source.realPath }) {
			p.Changes = append(p.Changes, change)
		}
	}
	return nil
}

// An input is a file that was read, and what is wanted of each of its workers.
type input struct {
	source
	*File
	marks  ledger
	isBase bool    // the user named an overlay on it
	fixed  bool    // it is not to be edited
	goals  []*goal // one for each of File.Servers
}

// setGoals decides the env that each worker is to have.
func (p *Plan) setGoals(inputs []*input, request Request) error {
	backends := map[string]engine.Backend{}
	for _, in := range inputs {
		// If a file was edited after the run, the workers seen in that run do not show that the edit is live.
		p.editedSinceRun = p.editedSinceRun || in.modified.After(request.Found)
		for _, w := range in.Servers {
			if w.identity != "" && w.backend != "" {
				backends[w.identity] = w.backend
			}
		}
	}
	var pooled []*goal
	var deployments [][]*goal
	for _, in := range inputs {
		for _, w := range in.Servers {
			if w.patch && w.backend == "" {
				w.backend = backends[w.identity]
			}
			if in.fixed {
				in.goals = append(in.goals, &goal{Server: w, userEnv: inForce(w.all()), additive: true, fixed: true})
				continue
			}
			g, err := p.newGoal(w, in.marks, request)
			if err != nil {
				return err
			}
			in.goals = append(in.goals, g)
		}
		active := slices.DeleteFunc(slices.Clone(in.goals), func(g *goal) bool { return g.leftAlone != "" })
		// A file that defines both roles, with no patch, is a deployment of its own. All other files together make one.
		if len(rolesOf(active)) == 2 && !slices.ContainsFunc(active, func(g *goal) bool { return g.patch }) {
			deployments = append(deployments, active)
		} else {
			pooled = append(pooled, active...)
		}
	}
	if err := p.planMultipath(inputs, request); err != nil {
		return err
	}
	for _, goals := range joinPatched(deployments, pooled) {
		p.planConnector(goals, request)
		if err := p.keepPairRules(goals, request); err != nil {
			return err
		}
	}
	if p.Pending != "" && request.Multipath != nil {
		p.Pending += "; give --multipath with either"
	}
	return checkHidden(inputs)
}

// joinPatched makes one more deployment of the pool, merged with any deployment that a patch in the pool applies to.
func joinPatched(deployments [][]*goal, pool []*goal) [][]*goal {
	patched := map[string]bool{}
	for _, g := range pool {
		patched[g.identity] = patched[g.identity] || g.patch
	}
	deployments = slices.DeleteFunc(deployments, func(goals []*goal) bool {
		joins := slices.ContainsFunc(goals, func(g *goal) bool { return patched[g.identity] })
		if joins {
			pool = append(pool, goals...)
		}
		return joins
	})
	if len(pool) > 0 {
		deployments = append(deployments, pool)
	}
	return deployments
}

// checkHidden refuses where something that cannot be edited may override a variable that matters.
func checkHidden(inputs []*input) error {
	matter := ucxenv.Set{}
	var patched []worker.Variable
	for _, in := range inputs {
		patched = append(patched, in.hidden...)
		for _, g := range in.goals {
			for name := range g.env {
				matter[name] = ""
			}
			if err := checkNotHidden(g.hidden, g.env); err != nil {
				return err
			}
		}
	}
	return checkNotHidden(patched, matter)
}

func checkNotHidden(hidden []worker.Variable, env ucxenv.Set) error {
	for _, v := range hidden {
		if _, wanted := env[v.Name]; wanted || (isSegment(v.Name) && setsSegment(env)) {
			return finding.WithHint(fmt.Errorf("%s:%d: %s %s in a form that kvtune cannot edit", v.File, v.Line, cmp.Or(v.Value, "the command sets or unsets"), v.Name),
				"move that variable to the worker's env, or to a plain export, and run again")
		}
	}
	return nil
}

func (p *Plan) change(in *input, request Request) (*Change, error) {
	if in.preset != nil {
		return p.changePreset(in, request)
	}
	change := &Change{Path: in.Path, source: in.source}
	for _, g := range in.goals {
		shown, connector := maps.Clone(g.env), ""
		if delete(shown, extraConfig); g.env[extraConfig] != "" {
			connector = request.Connector.Value
		}
		for name, value := range shown {
			if wholeJSON(value) != nil {
				shown[name] = request.Env.Of(g.Role)[name]
			}
		}
		change.Workers = append(change.Workers, Outcome{Name: g.Name, Line: g.Line, Role: g.Role, Env: shown, Connector: connector, LeftAlone: g.leftAlone})
	}
	return change, p.rewrite(in, request, change)
}
