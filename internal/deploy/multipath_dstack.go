package deploy

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A dstackGroup runs its set-up as its first command, which preloads the library only if it succeeds.
type dstackGroup struct{ Placement }

const privilegedKey = "privileged"

func (g dstackGroup) node() *yamldoc.Node { return g.Holder }

// rights is the map that says whether the group is privileged. A task's node groups cannot say that for themselves.
func (g dstackGroup) rights() *yamldoc.Node {
	if g.Root.Get("type").Text() == "task" || g.Root.Get(privilegedKey) != nil {
		return g.Root
	}
	return g.Holder
}

func (p *Plan) planGroupMultipath(g *goal, group dstackGroup) error {
	if given := group.rights().Get(privilegedKey); given != nil && !isTrue(given) {
		return cannotSetUp(g.Server, fmt.Sprintf("its set-up needs privileged: true, and line %d says otherwise", given.Line()))
	}
	for _, s := range g.settings {
		if s.Name == multipath.PreloadVariable && !slices.Contains(worker.Refers(s.Value), s.Name) && !multipath.IsLibrary(s.Value) {
			p.Unapplied = append(p.Unapplied, fmt.Sprintf(`%s:%d: this %s replaces the one that multipath needs; add "$%[3]s" to its value`, s.File, s.Line, s.Name))
		}
	}
	p.warnOnce("multipath makes the workers privileged, since dstack cannot add NET_ADMIN alone, and installs " + multipath.Packages +
		" with apt-get where the image lacks them; on a host network its settings outlast the run")
	return nil
}

// command finds the set-up, and gives its record and its script.
func (g dstackGroup) command() (item *yamldoc.Node, record []string, script string) {
	for _, item := range g.Holder.Get("commands").Items() {
		first, rest, _ := strings.Cut(item.Text(), "\n")
		if record, found := strings.CutPrefix(first, ": "+setUpName); found {
			return item, strings.Fields(record), rest
		}
	}
	return nil, nil, ""
}

// dstackScript ends in a statement of its own, since dstack ties the next command to it with &&, and that may go to the background.
func dstackScript(s *setUp) string {
	return s.script(
		"timeout 300 sh -c \"apt-get update -qq && apt-get install -y -qq --no-install-recommends "+multipath.Packages+"\" < /dev/null",
		fmt.Sprintf(`export %s="%s $%[1]s"`, multipath.PreloadVariable, foundLibrary)) + "\ntrue"
}

func (g dstackGroup) has(s *setUp) bool {
	item, _, script := g.command()
	if s == nil {
		return item == nil
	}
	return script == dstackScript(s) && isTrue(g.rights().Get(privilegedKey))
}

func (g dstackGroup) add(e *additions, s *setUp) {
	first := ": " + setUpName
	if g.rights().Get(privilegedKey) == nil {
		first += " " + privilegedKey
		e.extend(g.rights(), privilegedKey, yamldoc.Bool(true), "commands", "groups")
	}
	if item := yamldoc.String(first + "\n" + dstackScript(s)); e.isNew(g.Holder, "commands", item) {
		e.InsertBefore(g.Holder.Get("commands"), 0, item)
	}
}

func (g dstackGroup) remove(e *yamldoc.Editor) {
	item, record, _ := g.command()
	if item != nil {
		e.Remove(item)
	}
	if granted := g.rights().Get(privilegedKey); granted != nil && slices.Contains(record, privilegedKey) {
		e.Remove(granted)
	}
}
