package deploy

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
	"unicode"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// outerEnv gives the env key of a map that is not a container, as operators and charts define them.
func outerEnv(s *manifestNode) (envKey, bool) {
	switch node := s.node; {
	case s.parent != nil && s.parent.key == "services" && s.object.node.Get("kind") != nil: // Dynamo
		return kubernetesEnv(node, "envs"), true
	case node.Get("runtime_env") != nil, node.Get("engine_kwargs") != nil, node.Get("model_loading_config") != nil: // Ray Serve
		return envKey{owner: node, within: "runtime_env", key: "env_vars", form: valueMap, interpolation: plainInterpolation}, true
	case s.key == "modelSpec", node.Get("modelURI") != nil: // production-stack, and Kthena's backend
		return kubernetesEnv(node, "env"), true
	}
	for _, key := range []string{"env", "envs"} {
		if env := s.node.Get(key); env.IsList() || env.IsMap() {
			return kubernetesEnv(s.node, key), true
		}
	}
	return envKey{}, false
}

// configured reads a member that has no container, but gives an engine's options as keys for an operator or a chart to
// pass on.
func (f *File) configured(s *manifestNode) []*Server {
	base, node := s.server(), s.node
	base.Image = cmp.Or(node.Get("image").Text(), node.Get("image", "repository").Text(), node.Get("repository").Text())
	if tag := cmp.Or(node.Get("tag"), node.Get("image", "tag")); tag != nil {
		base.Image += ":" + tag.Text()
	}
	f.readFields(&base, node, "", fieldDepth)
	envs, isKnownForm := s.envs, len(s.envs) > 0 && (s.envs[0].within != "" || s.key == "modelSpec" || s.parent != nil && s.parent.key == "services")
	isKnownForm = isKnownForm || (s.key == "workers" && s.common != nil)
	if server := recipeEngine(s); server != "" {
		// srt-slurm starts the engine through Dynamo. Its top-level environment wins over a role's.
		base.fields = append(base.fields, f.field("launcher", "dynamo."+string(server), node), f.field(string(engine.Mode), s.key, node))
		own := envKey{owner: s.parent.parent.node, key: s.key + "_environment", form: valueMap, interpolation: srtSlurmInterpolation}
		recipe := cmp.Or(s.parent.parent.parent, s).node
		envs, isKnownForm = []envKey{own, {owner: recipe, key: "environment", form: valueMap, interpolation: srtSlurmInterpolation}}, true
		base.Image, base.owned = recipe.Get("model", "container").Text(), &owned{node, own.collection()}
	}
	if lmcache := node.Get("lmcacheConfig", "kvRole"); lmcache != nil {
		base.fields = append(base.fields, f.field(string(engine.Connector), "LMCacheConnectorV1", lmcache))
	}
	server, _ := engine.InImage(base.Image)
	hasRole := cmp.Or(s.role, worker.RoleIn(base.Name, true)) != ""
	isServer := isKnownForm || (hasRole && server != "") || worker.IsServer(worker.Texts(base.fields))
	if !isServer || (s.parent == nil && node.Get("kind") == nil) { // the second may be an engine's own config file
		return nil
	}
	base.insertAt = noInsertionPoint{node, "it has no env of its own that kvtune knows of", "where this operator or chart takes that worker's env"}
	for _, env := range slices.Backward(envs) {
		base.settings, base.insertAt = append(env.settings(f.Path), base.settings...), env
	}
	if len(envs) == 0 && s.common != nil {
		s.common.insertAt = s.common.key
	}
	return f.recognised(s, &base)
}

// recipeEngine is "" unless s is a role in an srt-slurm recipe, such as backend.vllm_config.prefill.
func recipeEngine(s *manifestNode) engine.Name {
	if s.parent == nil || s.parent.parent == nil || s.parent.parent.key != "backend" || worker.RoleNamed(s.key) == "" {
		return ""
	}
	return engine.Of(engine.Name(strings.TrimSuffix(s.parent.key, "_config"))).Name
}

// isOverride reports whether s is a variant of an srt-slurm recipe, which gets its env from the recipe's base. It records
// the variables that the variant overrides.
func (f *File) isOverride(s *manifestNode) bool {
	if s.parent != s.object || s.parent == nil || !strings.Contains(s.key, "override_") || s.parent.node.Get("base") == nil {
		return false
	}
	for _, role := range unit.Roles() {
		for _, entry := range s.node.Get("backend", string(role)+"_environment").Entries() {
			f.hidden = append(f.hidden, variable(entry.Name(), "an override sets", f.Path, entry.Key.Line(), true))
		}
	}
	return true
}

// fieldDepth reaches from a member to the innermost key of its connector.
const fieldDepth = 6

// readFields gives w the options among the keys below node, as flags.
func (f *File) readFields(w *Server, node *yamldoc.Node, path string, depth int) {
	for _, entry := range node.Entries() {
		name, value := path+snakeCase(entry.Name()), entry.Value
		texts := value.Texts()
		switch {
		case value.IsMap() && depth > 1 && !isFalse(value.Get("enabled")) && !slices.Contains(notSearched, entry.Name()):
			if f.readFields(w, value, name+".", depth-1); isNIXLConnector(value.Get("kv_connector").Text()) {
				w.connectors = append(w.connectors, connectorMap{value})
			}
		case len(texts) == 0:
		case strings.HasPrefix(texts[0], "--"): // more flags
			scalars := append(value.Items(), value)[:len(texts)]
			w.fields, w.excerpts = append(w.fields, f.wordsOf(scalars...)...), append(w.excerpts, f.excerptsOf(scalars...)...)
		case worker.OptionOf(name) != "" && value.IsList():
			w.fields = append(w.fields, f.field(name, "["+strings.Join(texts, ",")+"]", value))
		case worker.OptionOf(name) != "":
			w.fields, w.excerpts = append(w.fields, f.field(name, texts[0], value)), append(w.excerpts, f.excerptsOf(value)...)
		}
	}
}

func (f *File) field(name, value string, at *yamldoc.Node) worker.Setting {
	return worker.Setting{Value: "--" + name + "=" + value, File: f.Path, Line: at.Line()}
}

// snakeCase spells tensorParallelSize, modelURL and kv-role as the engines' own names are spelt.
func snakeCase(key string) string {
	var out strings.Builder
	for i, c := range key {
		if unicode.IsUpper(c) && i > 0 && unicode.IsLower(rune(key[i-1])) {
			out.WriteByte('_')
		}
		out.WriteRune(unicode.ToLower(c))
	}
	return strings.ReplaceAll(out.String(), "-", "_")
}

// inheritedOptions gives the options that the maps around a server set for everything below them, as flags, the outermost
// first.
func (f *File) inheritedOptions(server *manifestNode) (fields []worker.Setting) {
	inMember := true
	for s := server; s.parent != nil; s = s.parent {
		inMember = inMember && s != server.member.site
		fields = append(slices.DeleteFunc(slices.Clone(f.factsOf(s.parent)), func(fact worker.Setting) bool {
			return !inMember && strings.HasPrefix(fact.Value, "--parallelism.") // that belongs to another role
		}), fields...)
	}
	if kind := server.object.node.Get("kind"); kind != nil {
		fields = append(fields, f.field(string(engine.ObjectKind), kind.Text(), kind))
	}
	return fields
}

var statedKey = regexp.MustCompile(`^(?:model\w*|parallelism|accelerator|connector)$`)

func (f *File) factsOf(s *manifestNode) []worker.Setting {
	if s.facts == nil {
		s.facts = []worker.Setting{}
		for _, entry := range s.node.Entries() {
			if !statedKey.MatchString(entry.Name()) {
				continue
			}
			for _, inner := range append(slices.Clip(entry.Value.Entries()), yamldoc.Entry{Value: entry.Value}) {
				name := snakeCase(entry.Name())
				if inner.Key != nil {
					name += "." + snakeCase(inner.Name())
				}
				if engine.OptionNamed(name) != "" && inner.Value.Text() != "" {
					s.facts = append(s.facts, f.field(name, inner.Value.Text(), inner.Value))
				}
			}
		}
	}
	return s.facts
}
