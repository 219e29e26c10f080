package deploy

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A Placement is the parts of a file that decide on which machines a worker runs. Those that the file lacks are nil.
type Placement struct {
	Dstack   bool
	Root     *yamldoc.Node // the dstack run, or the Kubernetes object
	Holder   *yamldoc.Node // the dstack group, or the container
	Pod      *yamldoc.Node // the spec that holds the container
	Template *yamldoc.Node // what holds that spec, and the pod's metadata
	Replicas int           // the fewest that run; at least 1
	// Namespace is an overlay's, or else the nearest around the worker, or "".
	Namespace string
}

// Placement finds where a worker of a dstack or Kubernetes file runs. Its Holder is nil for any other.
func (w *Server) Placement() Placement {
	s := w.manifest
	if s == nil {
		return Placement{}
	}
	p := Placement{Dstack: s.member == nil, Root: s.object.node, Holder: s.node}
	if p.Dstack {
		p.Replicas = fewest(cmp.Or(s.node.Get("replicas"), s.node.Get("count"), s.node.Get("nodes")))
		return p
	}
	pod := cmp.Or(s.parent, s)
	p.Pod, p.Template = pod.node, cmp.Or(pod.parent, pod).node
	p.Namespace = w.namespace
	var size *yamldoc.Node
	for ; s != nil; s = s.parent {
		p.Namespace = cmp.Or(p.Namespace, s.node.Get("metadata", "namespace").Text())
		size = cmp.Or(size, s.node.Get("replicas"), s.node.Get("replicaCount"))
	}
	p.Replicas, p.Namespace = fewest(size), cmp.Or(p.Namespace, w.manifest.list.Get("metadata", "namespace").Text())
	return p
}

// fewest reads 2, 2..8 or {min: 2}.
func fewest(size *yamldoc.Node) int {
	low, _, _ := strings.Cut(cmp.Or(size.Get("min"), size).Text(), "..")
	count, _ := strconv.Atoi(strings.TrimSpace(low)) // an open range, or none, runs one
	return max(1, count)
}
