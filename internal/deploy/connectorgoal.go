package deploy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// planConnector adds the connector setting to the goals of one deployment, and records each worker that cannot be given
// it.
func (p *Plan) planConnector(goals []*goal, request Request) {
	setting := request.Connector
	if setting.Value == "" || request.Rollout == StageRX {
		return
	}
	edited := map[connector]bool{}
	var unseen []string // workers whose command is not in these files, and which may therefore use a connector that is edited
	for _, e := range deployedWorkers(goals) {
		w := patched(e.servers())[0]
		if w.Role != setting.Role {
			continue
		}
		described := w.describe(nil, worker.NoRedaction)
		variant := cmp.Or(described.Variant(), w.engine, request.Engine, engine.VLLM)
		editable := slices.DeleteFunc(slices.Clone(e.goals), func(g *goal) bool { return g.connector == nil || g.fixed })
		switch release := described.Option(engine.ImageRelease); {
		case variant != cmp.Or(request.Engine, engine.VLLM):
			p.warnf("%s runs %s, so it gets the env and no NIXL threads; the result is for %s", w, engine.Of(variant).Title, engine.Of(cmp.Or(request.Engine, engine.VLLM)).Title)
			continue
		case described.Option(engine.Connector) != "" && described.Backend() != engine.NIXL:
			p.warnf("%s has the connector %s, so it gets no NIXL threads", w, finding.Printable(described.Options[engine.Connector].Value))
			continue
		case setting.IgnoredBy(release):
			p.warnf("%s runs release %s, which ignores %s; that needs %s", w, release, setting.Value, setting.Needs)
		case release == "" && len(editable) > 0:
			p.warnf("%s has an image that does not show its release; %s needs %s, and an older one ignores it", w, setting.Value, setting.Needs)
		}
		for _, g := range editable {
			edited[g.connector] = true
		}
		switch {
		case len(editable) > 0 || setting.isOn(&described):
		case described.Has(engine.Launcher) || described.Transfers():
			p.Unapplied = append(p.Unapplied, setting.byHand(w, &described))
		default:
			unseen = append(unseen, setting.byHand(w, &described))
		}
	}
	if len(edited) == 0 {
		p.Unapplied = append(p.Unapplied, unseen...)
	}
	for _, g := range goals {
		if edited[g.connector] {
			quote := g.connector.quote()
			g.env[extraConfig] = mergeJSON(g.userEnv[extraConfig].Value, strings.ReplaceAll(setting.Value, `"`, quote), quote)
			if g.Role != setting.Role {
				p.warnf("%s shares its --kv-transfer-config with %s, and so gets %s too; it was measured on %[2]s alone", g.Server, setting.Role, setting.Value)
			}
		}
	}
}

// A Connector is a setting for vLLM's kv_connector_extra_config, and the role that needs it.
type Connector struct {
	engine.Setting
	Role unit.Role
	Gain string // what it was measured to bring
}

func (c Connector) isOn(w *worker.Worker) bool {
	for path, value := range leaves(c.Value) {
		if w.Option(worker.OptionOf(path)) != value {
			return false
		}
	}
	return true
}

func (c Connector) byHand(w *Server, described *worker.Worker) string {
	what := fmt.Sprintf("add %q:%s to its --kv-transfer-config", extraConfig, c.Value)
	if described.Has(engine.Launcher) && !described.Has(engine.ConnectorConfig) && !described.Has(engine.KVRole) {
		what = fmt.Sprintf(`give it --kv-transfer-config '{"kv_connector":"NixlConnector","kv_role":"kv_both",%q:%s}'`, extraConfig, c.Value)
	}
	return fmt.Sprintf("%s has no JSON of a NixlConnector that kvtune can edit; %s, which gave %s", w, what, c.Gain)
}
