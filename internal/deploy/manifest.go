package deploy

import (
	"cmp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A manifestNode is a map in a manifest or a values file, with what the maps around it say of any server in it. Workers
// are found by their structure and not by their kind, since every operator has a resource of its own.
type manifestNode struct {
	node   *yamldoc.Node
	parent *manifestNode
	key    string        // the key that it, or the list that holds it, stands under
	object *manifestNode // the Kubernetes object, or the document
	list   *yamldoc.Node // the List that holds the object, if any
	member *member

	identity    string
	role        unit.Role // as declared
	counterpart unit.Role // the opposite of a sibling key's role, such as decode beside a key "prefill"
	envs        []envKey  // the envs around it within its member, the lowest precedence first
	common      *commonEnv
	facts       []worker.Setting // see inheritedOptions
}

// A member is a Kubernetes object, or a named part of one such as a Dynamo service. All its pod templates make one server,
// as with a leader and its Ray workers.
type member struct {
	site    *manifestNode
	name    string
	helper  bool
	servers []*Server
}

// readObject reads a document, which a patch's target may give another name.
func (f *File) readObject(node *yamldoc.Node, name string) { f.readItem(nil, node, name) }

func (f *File) readItem(list, node *yamldoc.Node, name string) {
	kind := node.Get("kind").Text()
	if kind == "List" {
		for _, item := range node.Get("items").Items() {
			f.readItem(node, item, item.Get("metadata", "name").Text())
		}
		return
	}
	s := &manifestNode{node: node, list: list, identity: kind + "/" + name, role: declaredRole(node)}
	s.object, s.member = s, &member{site: s, name: name}
	f.keep(f.visit(s)...)
}

// The keys under which no worker is defined.
var notSearched = []string{"metadata", "status", "initContainers", "env", "envs", "volumes", "openAPIV3Schema"}

// visit gives the candidates at s and below it.
func (f *File) visit(s *manifestNode) (found []*Server) {
	switch node := s.node; {
	case isFalse(node.Get("create")), isFalse(node.Get("enabled")), f.isOverride(s):
		return nil
	case node.Get("containers").IsList():
		for _, container := range f.serverContainers(node.Get("containers").Items()) {
			found = append(found, f.container(s.child(container, "containers"))...)
		}
	case s.parent != nil && isContainer(s):
		found = f.container(s)
	default:
		if found = f.descend(s); len(found) == 0 && s.member.site == s {
			found = f.configured(s)
		}
	}
	if s.member.site == s {
		s.member.shareRole()
	}
	return found
}

func isFalse(n *yamldoc.Node) bool { return strings.EqualFold(n.Text(), "false") }

func isTrue(n *yamldoc.Node) bool { return strings.EqualFold(n.Text(), "true") }

func isContainer(s *manifestNode) bool {
	return slices.Contains([]string{"mainContainer", "runner", "container"}, s.key) ||
		worker.IsServer(slices.Concat(s.node.Get("command").Texts(), s.node.Get("args").Texts()))
}

func (f *File) descend(s *manifestNode) (found []*Server) {
	if env, has := outerEnv(s); has {
		s.envs = append(slices.Clip(s.envs), env)
	}
	var roles []unit.Role
	for _, entry := range s.node.Entries() {
		if role := worker.RoleIn(entry.Name(), true); entry.Value.IsMap() && role != "" && !slices.Contains(roles, role) {
			roles = append(roles, role)
		}
	}
	var parts *manifestNode // s, with its env made common to its members
	for _, entry := range s.node.Entries() {
		if slices.Contains(notSearched, entry.Name()) {
			continue
		}
		if scriptName.MatchString(entry.Name()) && worker.IsCommand(entry.Value.Text()) {
			f.readMountedScript(s, entry)
		}
		var empty []*manifestNode
		before := len(found)
		for _, node := range append(entry.Value.Items(), entry.Value) {
			if !node.IsMap() || f.checkLimits() != nil {
				continue
			}
			child := s.child(node, entry.Name())
			if name := memberName(child, node != entry.Value); name != "" {
				if parts == nil {
					parts = f.shareEnv(*s)
				}
				child.enter(name, parts.common)
			} else if len(roles) == 1 {
				child.counterpart = roles[0].Other()
			}
			servers := f.visit(child)
			if found = append(found, servers...); len(servers) == 0 && child.role != "" && child.member.site == child && node != entry.Value {
				empty = append(empty, child)
			}
		}
		// A role without a container is kept too, so that the edit is refused: left as it is, it could crash beside the
		// edited ones.
		if slices.ContainsFunc(found[before:], func(w *Server) bool { return w.Role != "" && !w.patch }) {
			for _, child := range empty {
				base := child.server()
				base.insertAt = noInsertionPoint{child.node, "it has no container for the server", "in the template that it takes its container from"}
				found = append(found, f.recognised(child, &base)...)
			}
		}
	}
	return found
}

func (s *manifestNode) child(node *yamldoc.Node, key string) *manifestNode {
	child := *s
	child.node, child.parent, child.key, child.identity, child.facts = node, s, key, s.identity+"/"+key, nil
	child.role = cmp.Or(declaredRole(node), s.role)
	return &child
}

// memberName is "" unless s is a named part of its object.
func memberName(s *manifestNode, isItem bool) string {
	switch {
	case isItem:
		return cmp.Or(s.node.Get("name").Text(), string(declaredRole(s.node)))
	case s.parent.key == "services", worker.RoleIn(s.key, true) != "", worker.IsHelper(s.key):
		return s.key
	}
	return ""
}

func (s *manifestNode) enter(name string, common *commonEnv) {
	kind := s.node.Get("type").Text() + " " + s.node.Get("componentType").Text()
	s.member = &member{site: s, name: name, helper: s.member.helper || worker.IsHelper(name+" "+kind)}
	s.identity, s.envs, s.common, s.counterpart = s.identity+"/"+name, nil, common, ""
	if s.role = cmp.Or(declaredRole(s.node), worker.RoleNamed(name), s.role); s.member.helper {
		s.role = declaredRole(s.node)
	}
}

// shareEnv makes the env around s common to its members.
func (f *File) shareEnv(s manifestNode) *manifestNode {
	if len(s.envs) > 0 {
		settings := slices.Clone(cmp.Or(s.common, &commonEnv{}).settings)
		for _, env := range s.envs {
			settings = append(settings, env.settings(f.Path)...)
		}
		s.common = newCommonEnv(settings, nil)
		s.common.key = s.envs[len(s.envs)-1]
	}
	return &s
}

func declaredRole(node *yamldoc.Node) (role unit.Role) {
	for _, label := range node.Get("metadata", "labels").Entries() {
		if strings.HasSuffix(label.Name(), "role") {
			role = cmp.Or(role, worker.RoleNamed(label.Value.Text()))
		}
	}
	for _, key := range []string{"subComponentType", "componentType", "type", "role"} {
		role = cmp.Or(role, worker.RoleNamed(node.Get(key).Text()))
	}
	return role
}

// shareRole gives the role that one template shows to the others.
func (m *member) shareRole() {
	if i := slices.IndexFunc(m.servers, func(w *Server) bool { return w.Role != "" }); i >= 0 {
		for _, w := range m.servers {
			if w.identity != m.servers[i].identity && w.Role == "" {
				w.Role, w.backend = m.servers[i].Role, cmp.Or(w.backend, m.servers[i].backend)
			}
		}
	}
}

// server is what the maps around s say of one there.
func (s *manifestNode) server() Server {
	kind := s.object.node.Get("kind").Text()
	w := Server{
		Name: s.member.name, Line: s.node.Line(), common: s.common, identity: s.identity, manifest: s,
		kind: kind, runsOnce: kind == "Job", owned: &owned{s.node},
	}
	if s.member.site.parent != nil {
		w.hints = []string{string(worker.RoleIn(s.member.site.key, true))}
	}
	return w
}

// recognised gives the candidates that are no router or other helper.
func (f *File) recognised(s *manifestNode, candidates ...*Server) []*Server {
	return slices.DeleteFunc(candidates, func(w *Server) bool {
		w.fields = slices.Concat(f.inheritedOptions(s), w.fields)
		if !f.recognise(w, s.role) || (s.member.helper && !w.serves && len(f.givenRoles(w)) == 0) {
			return true
		}
		if w.Role == "" && (w.sends || w.engine != "" || (s.object.node.Get("kind") != nil && serverName.MatchString(s.node.Get("name").Text()))) {
			w.Role = s.counterpart
		}
		s.member.servers = append(s.member.servers, w)
		return false
	})
}
