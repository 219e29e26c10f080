package deploy

import (
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// A goal is the env that one worker is to have.
type goal struct {
	*Worker
	leftAlone string
	env       ucxenv.Set // to be in force afterwards
	// kept is what stands once kvtune's earlier variables are taken back; env goes over it.
	kept variables
	// joint names the variables whose value is partly the user's, and so never kvtune's to take back.
	joint    []string
	additive bool // nothing is taken back
}

func (p *Plan) newGoal(w *Worker, owned ledger, request Request) (*goal, error) {
	g := &goal{Worker: w}
	switch {
	case w.Backend.IgnoresUCX():
		g.leftAlone = fmt.Sprintf("it moves KV with %s, which ignores UCX variables", w.Backend)
		if w.Backend == "mooncake" && !sglangBackendFlag.MatchString(commandLine(w.Words)) && !connectorFlag.MatchString(commandLine(w.Words)) {
			g.leftAlone += " (SGLang's default; --disaggregation-transfer-backend nixl uses UCX)"
		}
	case w.Role == "" && w.Backend == NIXL:
		// Left with the default RX segment, it would crash when an edited worker sent to it.
		return nil, finding.WithHint(errorAt(w, "uses NIXL, but nothing shows whether it is a prefill or a decode worker"),
			"say which with --prefill %[1]s or --decode %[1]s", Quote(w.Name))
	case w.Role == "":
		g.leftAlone = "nothing shows that it is a prefill or a decode worker; --prefill or --decode would say so"
	case w.refusal != nil:
		return nil, w.refusal
	}
	if g.leftAlone != "" {
		p.warnf("%s is left alone: %s", w, g.leftAlone)
		return g, nil
	}
	if w.unread != "" {
		p.warnf("%s also takes env from %s, which was not read; segment sizes set there are not checked", w, w.unread)
	}
	g.kept = inForce(slices.DeleteFunc(slices.Clone(w.all()), func(s *setting) bool { return s.place != nil && owned[s.entry(w.Role)] }))
	g.env = request.Env.Of(w.Role).With(nil)
	for name, value := range g.env {
		if merged, ok := mergeObjects(g.kept[name].Value, value); ok {
			g.env[name], g.joint = merged, append(g.joint, name)
		}
	}
	return g, nil
}

// mergeObjects lays ours over the user's value, where both are JSON objects and theirs has other keys.
func mergeObjects(theirs, ours string) (string, bool) {
	var old, wanted map[string]json.RawMessage
	if json.Unmarshal([]byte(theirs), &old) != nil || json.Unmarshal([]byte(ours), &wanted) != nil || old == nil || wanted == nil {
		return "", false
	}
	maps.Copy(old, wanted)
	merged, err := json.Marshal(old)
	return string(merged), err == nil && len(old) > len(wanted)
}

// after is the worker's whole env once the goal is met.
func (g *goal) after() variables {
	env := maps.Clone(g.kept)
	for name, value := range g.env {
		env[name] = Variable{Name: name, Value: value, File: g.File, Line: g.Line}
	}
	return env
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
