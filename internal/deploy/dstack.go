package deploy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

func (f *File) readDstack(root *yamldoc.Node) error {
	switch kind := root.Get("type").Text(); kind {
	case "preset":
		f.preset = root
		return nil
	case "service", "task":
	default:
		f.advice = fmt.Sprintf("this has type %s; give the dstack service, task or preset", kind)
		return nil
	}
	top := dstackEnv(root)
	common := newCommonEnv(top.settings(f.Path), top)
	groups := slices.Concat(root.Get("groups").Items(), root.Get("replicas").Items())
	if common.sole = len(groups) == 0; common.sole {
		return f.readGroup(root, root, cmp.Or(root.Get("name").Text(), "0"), common)
	}
	for i, group := range groups {
		if err := cmp.Or(f.readGroup(root, group, strconv.Itoa(i), common), f.checkLimits()); err != nil {
			return err
		}
	}
	return nil
}

// readGroup reads one replica or node group. In a run without groups, group is the root.
func (f *File) readGroup(root, group *yamldoc.Node, index string, common *commonEnv) error {
	base := Server{
		Name: cmp.Or(group.Get("name").Text(), index), Line: group.Line(), aliases: []string{index}, common: common,
		manifest: &manifestNode{node: group, object: &manifestNode{node: root}}, owned: &owned{group},
		runsOnce: root.Get("type").Text() == "task",
		Image:    cmp.Or(group.Get("image").Text(), root.Get("image").Text()),
	}
	list := group.Get("commands")
	candidates := []*Server{&base}
	switch {
	case root.Get("entrypoint") != nil:
		base.words = worker.WordsAt(f.wordsOf(group)[0], slices.Concat(root.Get("entrypoint").Texts(), list.Texts()))
		base.insertAt = noInsertionPoint{group, "with entrypoint, dstack runs no shell for the commands", "in the entrypoint's script"}
	case len(list.Items()) == 0:
		base.insertAt = noInsertionPoint{group, "the group has no commands, and adding one would replace the image's entrypoint",
			"under commands, ahead of the command that the image runs"}
	default:
		c, err := f.readCommands(list, list.Items(), dstackInterpolation)
		if err == nil {
			candidates = c.servers(f, base)
		} else if group.Get("router") == nil {
			return err
		}
	}
	if router := group.Get("router"); router != nil && group != root {
		for _, w := range candidates {
			w.File, f.Routers = f.Path, append(f.Routers, w)
		}
		if router.Get("type").Text() == "dynamo" {
			common.caveat = "dstack cannot apply a change to the top-level env in place behind a dynamo router: stop the service, then apply it"
		}
		return nil
	}
	f.add("", candidates...)
	return nil
}

func dstackEnv(root *yamldoc.Node) envKey {
	return envKey{owner: root, key: "env", form: assignmentList, interpolation: dstackInterpolation}
}
