package deploy

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A pod is what is known of a pod template from the object around it.
type pod struct {
	name       string
	identity   string
	role       unit.Role
	containers []*yamldoc.Node
	common     *commonEnv
	envs       *envKey // Dynamo's env for the main container, which stands outside it
}

func labelledRole(object *yamldoc.Node) unit.Role {
	return worker.RoleNamed(object.Get("metadata", "labels", "llm-d.ai/role").Text())
}

// with is p for one template. It is empty where there is none.
func (p pod) with(template *yamldoc.Node, part string) pod {
	p.role, p.identity = cmp.Or(labelledRole(template), p.role), p.identity+"/"+part
	p.containers = template.Get("spec", "containers").Items()
	return p
}

// member is p for one role or component of its object.
func (p pod) member(name string, role unit.Role) pod {
	return pod{name: name, identity: p.identity + "/" + name, role: cmp.Or(role, p.role), common: p.common}
}

func (p pod) leaderAndWorker(spec *yamldoc.Node) []pod {
	templates := spec.Get("leaderWorkerTemplate")
	return []pod{p.with(templates.Get("leaderTemplate"), "leader"), p.with(templates.Get("workerTemplate"), "worker")}
}

func (f *File) readObject(object *yamldoc.Node, name string) {
	kind, spec := object.Get("kind").Text(), object.Get("spec")
	p := pod{name: name, identity: kind + "/" + name, role: labelledRole(object)}
	switch kind {
	case "List":
		for _, item := range object.Get("items").Items() {
			f.readObject(item, item.Get("metadata", "name").Text())
		}
	case "Pod":
		f.readPods(p.with(object, ""))
	case "Deployment", "StatefulSet", "DaemonSet", "Job":
		f.readPods(p.with(spec.Get("template"), ""))
	case "LeaderWorkerSet":
		f.readPods(p.leaderAndWorker(spec)...)
	case "DisaggregatedSet", "StormService":
		for _, role := range cmp.Or(spec.Get("roles"), spec.Get("template", "spec", "roles")).Items() {
			member := p.member(role.Get("name").Text(), worker.RoleNamed(role.Get("name").Text()))
			f.readPods(append(member.leaderAndWorker(role.Get("spec")), member.with(role.Get("template"), ""))...)
		}
	case "DynamoGraphDeployment":
		f.readGraph(p, spec)
	}
}

// readGraph reads both versions of a DynamoGraphDeployment: services in v1alpha1, components in v1beta1.
func (f *File) readGraph(graph pod, spec *yamldoc.Node) {
	graph.common = newCommonEnv(slices.Concat(kubernetesEnv(spec, "envs").settings(f.Path), kubernetesEnv(spec, "env").settings(f.Path)), nil)
	read := func(p pod, kind string) {
		if kind == "" || kind == "worker" || worker.RoleNamed(kind) != "" {
			f.readPods(p)
		}
	}
	for _, entry := range spec.Get("services").Entries() {
		service := entry.Value
		kind := service.Get("componentType").Text()
		p := graph.member(entry.Name(), cmp.Or(worker.RoleNamed(service.Get("subComponentType").Text()), worker.RoleNamed(kind)))
		p.envs = new(kubernetesEnv(service, "envs"))
		p.containers = []*yamldoc.Node{service.Get("extraPodSpec", "mainContainer")}
		read(p, kind)
	}
	for _, component := range spec.Get("components").Items() {
		kind := component.Get("type").Text()
		p := graph.member(component.Get("name").Text(), worker.RoleNamed(kind)).with(component.Get("podTemplate"), "")
		p.containers = slices.DeleteFunc(p.containers, func(c *yamldoc.Node) bool { return c.Get("name").Text() != "main" })
		if len(p.containers) == 0 && p.role != "" {
			f.add(p.role, &Server{Name: p.name, Line: component.Line(), common: p.common, home: noHome{component,
				"the component has no container named main", "add podTemplate.spec.containers with one named main, and run again"}})
		}
		read(p, kind)
	}
}

func (f *File) readHelmValues(root *yamldoc.Node) {
	for _, role := range unit.Roles() {
		if section := root.Get(string(role)); !strings.EqualFold(section.Get("create").Text(), "false") {
			f.readPods(pod{name: string(role), role: role, containers: section.Get("containers").Items()})
		}
	}
}

func kubernetesEnv(owner *yamldoc.Node, key string) envKey {
	return envKey{owner, key, objectList, kubernetesDialect}
}

// readPods reads the templates of one server. Only one of them may show its role, as when the others join it through Ray.
func (f *File) readPods(pods ...pod) {
	var servers []*Server
	for _, p := range pods {
		for _, container := range f.serverContainers(p) {
			for _, w := range f.containerWorkers(p, container) {
				if f.recognise(w, p.role) {
					servers = append(servers, w)
				}
			}
		}
	}
	if i := slices.IndexFunc(servers, func(w *Server) bool { return w.Role != "" }); i >= 0 {
		for _, w := range servers {
			if w.identity != servers[i].identity && w.Role == "" {
				w.Role, w.backend = servers[i].Role, cmp.Or(w.backend, servers[i].backend)
			}
		}
	}
	f.keep(servers...)
}

var serverName = regexp.MustCompile(`(?i)^(?:main|worker|leader|engine|model-?server)$|vllm|sglang|trtllm|prefill|decode`)

// serverContainers picks the model server from among a pod's sidecars, by the strongest sign that any container shows.
// A patch may hold a sidecar alone, so the only container counts only if it is whole.
func (f *File) serverContainers(p pod) []*yamldoc.Node {
	if p.envs != nil {
		return p.containers
	}
	best, strongest := []*yamldoc.Node(nil), 1
	for _, container := range p.containers {
		name, image := container.Get("name").Text(), container.Get("image").Text()
		words := slices.Concat(container.Get("command").Texts(), container.Get("args").Texts())
		strength := 0
		server, _ := engine.InImage(image)
		switch {
		case worker.IsServer(words), slices.Contains(f.given.Prefill, name), slices.Contains(f.given.Decode, name):
			strength = 4
		case worker.IsRouter(words):
			strength = 1
		case worker.IsHelper(name + " " + path.Base(image)):
		case serverName.MatchString(name):
			strength = 3
		case server != "", strings.Contains(container.Get("resources").Flow(), "gpu"), setsTransferVariable(container):
			strength = 2
		case image != "" && len(p.containers) == 1:
			strength = 1
		}
		if strength > strongest {
			best, strongest = nil, strength
		}
		if strength == strongest {
			best = append(best, container)
		}
	}
	return best
}

func setsTransferVariable(container *yamldoc.Node) bool {
	return slices.ContainsFunc(container.Get("env").Items(), func(entry *yamldoc.Node) bool {
		return transferVariable.MatchString(entry.Get("name").Text())
	})
}

func (f *File) containerWorkers(p pod, container *yamldoc.Node) []*Server {
	env, name := kubernetesEnv(container, "env"), container.Get("name").Text()
	base := Server{
		Name: cmp.Or(p.name, name), Line: container.Line(), Image: container.Get("image").Text(),
		settings: env.settings(f.Path), home: env, common: p.common, runsOnce: strings.HasPrefix(p.identity, "Job/"),
	}
	if name != "" {
		base.aliases = []string{name}
	}
	if p.identity != "" {
		base.identity, base.patch = p.identity+"/"+name, base.Image == ""
	}
	if p.envs != nil {
		// Which of the two wins has differed between releases, so a name that is in both is updated in both.
		base.Line, base.settings = p.envs.owner.Line(), append(p.envs.settings(f.Path), base.settings...)
		if container.Get("env") == nil || p.envs.owner.Get("envs") != nil {
			base.home = *p.envs
		}
	}
	for _, source := range container.Get("envFrom").Items() {
		if name := source.Get("configMapRef", "name").Text(); name != "" {
			base.unread = "ConfigMap " + name
		}
	}
	return f.argvServers(base, slices.Concat(container.Get("command").Items(), container.Get("args").Items()), kubernetesDialect)
}

// readKustomization reads the patches that are written inside the file.
func (f *File) readKustomization(root *yamldoc.Node) error {
	f.advice = "give this kustomization's folder, so that its patch files are read"
	f.bases = slices.Concat(root.Get("resources").Texts(), root.Get("bases").Texts(), root.Get("components").Texts())
	for _, patch := range slices.Concat(root.Get("patches").Items(), root.Get("patchesJson6902").Items(), root.Get("patchesStrategicMerge").Items()) {
		text := cmp.Or(patch.Get("patch"), patch)
		if !text.IsScalar() {
			continue
		}
		embedded, err := text.Embedded()
		if err != nil {
			return err
		}
		for _, document := range embedded.Documents {
			f.readJSONPatch(document)
			f.readObject(document, cmp.Or(patch.Get("target", "name").Text(), document.Get("metadata", "name").Text()))
		}
	}
	return nil
}

func (f *File) readJSONPatch(operations *yamldoc.Node) {
	for _, operation := range operations.Items() {
		f.noteJSONPatch(operation.Get("value"))
	}
}

// noteJSONPatch records the env entries in the value of a JSON patch operation.
func (f *File) noteJSONPatch(value *yamldoc.Node) {
	if name := value.Get("name"); name != nil && cmp.Or(value.Get("value"), value.Get("valueFrom")) != nil {
		f.hidden = append(f.hidden, variable(name.Text(), "", f.Path, name.Line(), true))
	}
	for _, inner := range append(value.Items(), value.Get("env").Items()...) {
		f.noteJSONPatch(inner)
	}
}
