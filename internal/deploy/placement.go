package deploy

import (
	"cmp"
	"slices"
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
}

// Placement finds where a worker of a dstack or Kubernetes file runs. Its Holder is nil for any other.
func (f *File) Placement(w *Server) Placement {
	if f.yaml == nil {
		return Placement{}
	}
	for _, root := range f.yaml.Documents {
		if root.Get("kind") == nil && root.Get("type").IsScalar() {
			return dstackPlacement(root, w)
		}
		if path := pathToContainer(root, w, nil); path != nil {
			return podPlacement(path)
		}
	}
	return Placement{}
}

func dstackPlacement(root *yamldoc.Node, w *Server) Placement {
	p := Placement{Dstack: true, Root: root, Holder: root}
	for i, group := range slices.Concat(root.Get("groups").Items(), root.Get("replicas").Items()) {
		if slices.Contains(w.aliases, strconv.Itoa(i)) {
			p.Holder = group
		}
	}
	p.Replicas = fewest(cmp.Or(p.Holder.Get("replicas"), p.Holder.Get("count"), p.Holder.Get("nodes")))
	return p
}

// fewest reads 2, 2..8 or {min: 2}.
func fewest(size *yamldoc.Node) int {
	low, _, _ := strings.Cut(cmp.Or(size.Get("min"), size).Text(), "..")
	count, _ := strconv.Atoi(strings.TrimSpace(low)) // an open range, or none, runs one
	return max(1, count)
}

// pathToContainer lists the maps from n down to the worker's container: the one that it starts at or, for
// Dynamo's services, the main one below that.
func pathToContainer(n *yamldoc.Node, w *Server, above []*yamldoc.Node) []*yamldoc.Node {
	children := n.Items()
	if n.IsMap() {
		above = append(above, n)
		if main := n.Get("extraPodSpec", "mainContainer"); main != nil && n.Line() == w.Line {
			return append(above, n.Get("extraPodSpec"), main)
		}
		if n.Line() == w.Line && len(above) > 1 && slices.Contains(above[len(above)-2].Get("containers").Items(), n) {
			return above
		}
		for _, entry := range n.Entries() {
			children = append(children, entry.Value)
		}
	}
	for _, child := range children {
		if path := pathToContainer(child, w, above); path != nil {
			return path
		}
	}
	return nil
}

func podPlacement(path []*yamldoc.Node) Placement {
	last := len(path) - 1
	p := Placement{Root: path[0], Template: path[max(0, last-2)], Pod: path[last-1], Holder: path[last], Replicas: 1}
	for _, n := range path {
		if size := n.Get("replicas"); size != nil {
			p.Replicas = fewest(size)
		}
	}
	return p
}
