package deploy

import (
	"cmp"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

var serverName = regexp.MustCompile(`(?i)^(?:main|worker|leader|engine|model-?server|\w+-container)$|vllm|sglang|trtllm|prefill|decode`)

// serverContainers picks the model server from among a pod's sidecars, by the strongest sign that any container shows.
// Being the only container counts only if it has an image, since a patch may hold just a sidecar.
func (f *File) serverContainers(containers []*yamldoc.Node) []*yamldoc.Node {
	best, strongest := []*yamldoc.Node(nil), 1
	for _, container := range containers {
		name, image := container.Get("name").Text(), container.Get("image").Text()
		words := slices.Concat(container.Get("command").Texts(), container.Get("args").Texts())
		strength := 0
		server, _ := engine.InImage(image)
		switch serves, routes := worker.Starts(words); {
		case serves, slices.Contains(f.given.Prefill, name), slices.Contains(f.given.Decode, name):
			strength = 4
		case routes:
			strength = 1
		case worker.IsHelper(name + " " + path.Base(image)):
		case serverName.MatchString(name):
			strength = 3
		case server != "", strings.Contains(container.Get("resources").Flow(), "gpu"), setsTransferVariable(container):
			strength = 2
		case image != "" && len(containers) == 1:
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

func kubernetesEnv(owner *yamldoc.Node, key string) envKey {
	return envKey{owner: owner, key: key, form: objectList, interpolation: kubernetesInterpolation}
}

var rdmaResource = regexp.MustCompile(`(?i)rdma|roce|/efa$|/ib\b|infiniband|mellanox|hca`)

func (f *File) container(s *manifestNode) []*Server {
	node, base := s.node, s.server()
	env, name := kubernetesEnv(node, "env"), node.Get("name").Text()
	base.Name, base.Image, base.insertAt = cmp.Or(base.Name, name, s.key), node.Get("image").Text(), env
	if name != "" {
		base.aliases = []string{name}
	}
	if s.object.node.Get("kind") != nil {
		base.identity, base.patch = s.identity+"/"+name, base.Image == ""
	}
	// Releases have differed on whether a container's own env beats the env around it, so a name that is in both is
	// updated in both.
	for _, outer := range s.envs {
		base.settings = append(base.settings, outer.settings(f.Path)...)
		if s.key == "mainContainer" {
			base.Line, base.owned = outer.owner.Line(), &owned{outer.owner}
			if node.Get("env") == nil || outer.collection() != nil {
				base.insertAt = outer
			}
		}
	}
	base.settings = append(base.settings, env.settings(f.Path)...)
	for _, source := range node.Get("envFrom").Items() {
		if name := source.Get("configMapRef", "name").Text(); name != "" {
			base.unread = "ConfigMap " + name
		}
	}
	for _, limit := range slices.Concat(node.Get("resources", "requests").Entries(), node.Get("resources", "limits").Entries()) {
		if rdmaResource.MatchString(limit.Name()) && limit.Value.Text() != "0" {
			base.fields = append(base.fields, f.field(string(engine.RDMAResource), limit.Name(), limit.Key))
		}
	}
	return f.recognised(s, f.commandServers(base, node.Get("command"), node.Get("args"), kubernetesInterpolation)...)
}
