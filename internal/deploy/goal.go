package deploy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// A goal is the env that one worker is to have.
type goal struct {
	*Server
	leftAlone string
	env       ucxenv.Set // the variables to be in force after the edit
	// userEnv is the env with all of kvtune's earlier values reverted. Unless the goal is additive, env is laid over it.
	userEnv  worker.Env
	additive bool       // nothing is reverted
	fixed    bool       // it is the base of a patch, and is only read
	olderRX  unit.Bytes // for the ledger
	pod      podFacts   // for a multipath set-up
}

func (p *Plan) newGoal(w *Server, marks ledger, request Request) (*goal, error) {
	g := &goal{Server: w, olderRX: marks.olderRX}
	switch {
	case w.backend.IgnoresUCX():
		g.leftAlone = fmt.Sprintf("it moves KV with %s, which ignores UCX variables", strings.ToLower(string(w.backend)))
		if described := w.Worker(new(redact.Redactor)); described.Backend() != "" { // a patch may leave that to its base
			g.leftAlone += "; " + described.HowToSwitch()
		}
	case w.refusal != nil && len(w.Roles()) > 0:
		return nil, w.refusal
	case w.Role == "" && w.backend == engine.NIXL:
		// Left with the default RX segment, it would crash when an edited worker sent to it.
		return nil, finding.WithHint(errorAt(w, "uses NIXL, but nothing shows whether it is a prefill or a decode worker"),
			"say which with --prefill %[1]s or --decode %[1]s", shell.Quote(w.Name))
	case w.Role == "":
		g.leftAlone = "nothing shows that it is a prefill or a decode worker; --prefill or --decode would say so"
	case request.Engine != "" && w.engine != "" && engine.Of(w.engine).Server != engine.Of(request.Engine).Server:
		return nil, finding.WithHint(errorAt(w, "runs %s, and the result was tuned for %s, which moves KV in another way", engine.Of(w.engine).Title, engine.Of(request.Engine).Title),
			"tune for these workers with --config %s; --prefill-env and --decode-env write any env", shell.Quote(w.File))
	}
	if g.leftAlone != "" {
		p.warnf("%s is left alone: %s", w, g.leftAlone)
		return g, nil
	}
	if w.unread != "" {
		p.warnf("%s also takes env from %s, which was not read; its old segment sizes are taken to be at most 1m, so if they are larger, write them in this file first", w, w.unread)
	}
	var theirs []*setting
	for _, s := range w.all() {
		if !marks.manages(w, s) {
			theirs = append(theirs, s)
		} else if original := marks.original(w, s); original != nil {
			restored := *s
			restored.Value, restored.Unknown = original.value, original.computed
			theirs = append(theirs, &restored)
		}
	}
	g.userEnv, g.env = inForce(theirs), request.Env.Of(w.Role).With(nil)
	for _, s := range theirs {
		// The ledger, or a merged value, would hold a copy of it.
		if _, wanted := g.env[s.Name]; (wanted || (s.Name == extraConfig && request.Connector.Role == w.Role) || marks.manages(w, s)) && holdsSecret(s.Value) {
			return nil, finding.WithHint(fmt.Errorf("%s:%d: the value of %s holds a secret, which kvtune does not copy", s.File, s.Line, s.Name),
				"add what `kvtune env` prints to it by hand")
		}
	}
	for name, value := range g.env {
		g.env[name] = mergeJSON(g.userEnv[name].Value, value, `"`)
	}
	return g, nil
}

// before is a variable as the file has it. It has no name if it is not set.
func (g *goal) before(name string) (v worker.Variable) {
	for _, s := range g.all() {
		if s.Name == name {
			v = s.Over(v)
		}
	}
	return v
}

// after is a variable once the goal is met.
func (g *goal) after(name string) worker.Variable {
	if value, set := g.env[name]; set {
		return variable(name, value, g.File, g.Line, false)
	} else if g.additive {
		return g.before(name)
	}
	return g.userEnv[name]
}

func rolesOf(goals []*goal) []unit.Role {
	var roles []unit.Role
	for _, g := range goals {
		if !slices.Contains(roles, g.Role) {
			roles = append(roles, g.Role)
		}
	}
	return roles
}

// checkNames refuses a name that would not stay a name in every format.
func checkNames(env ucxenv.Pair) error {
	for _, name := range env.Prefill.With(env.Decode).Names() {
		if !envfile.ValidName(name) {
			return fmt.Errorf("%q is not a variable name: it may hold only letters, digits and underscores", name)
		}
	}
	return nil
}

// maxVariables is far above any tuned env, and bounds the work for each worker.
const maxVariables = 1000

// checkEnv refuses what no deployment file should be given.
func checkEnv(env ucxenv.Pair) error {
	for _, role := range unit.Roles() {
		if len(env.Of(role)) > maxVariables {
			return fmt.Errorf("the env for %s has more than the limit of %d variables", role, maxVariables)
		}
		for name, value := range env.Of(role) {
			if strings.Contains(value, "\t") || finding.Printable(value) != value {
				return finding.WithHint(fmt.Errorf("the value of %q for %s holds a line break or another control character", name, role),
					"no UCX setting needs one; check where the value came from")
			}
		}
		if _, err := env.Of(role).Segments(); err != nil {
			return fmt.Errorf("the env for %s: %w", role, err)
		}
	}
	return checkNames(env)
}
