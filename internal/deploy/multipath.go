package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

// setUpName names everything that kvtune adds for multipath. In the set-up's command, the words after this name are its
// record, which lets it be removed exactly: whatever else was added that cannot carry the name, and KEY=TEXT for each
// collection that was there and empty.
const setUpName = "kvtune-multipath"

// A multipathTarget is where the set-up of one network namespace goes: a dstack group, or a pod.
type multipathTarget interface {
	// node is the same for workers that share the namespace.
	node() *yamldoc.Node
	// has reports whether the target holds exactly this set-up, or with nil, none at all.
	has(s *setUp) bool
	add(e *additions, s *setUp)
	remove(e *yamldoc.Editor)
}

// A setUp is what one target is to run.
type setUp struct {
	multipath.Deployment
	roles []unit.Role
	pod   podFacts
}

// script runs ifMissing if the image lacks the packages, then the set-up's lines, and then ifDone if those succeeded. It
// never fails, so that the worker starts in any case.
func (s *setUp) script(ifMissing, ifDone string) string {
	var folders, lines []string
	for _, pattern := range multipath.LibraryPatterns() {
		folders = append(folders, path.Dir(pattern))
	}
	for _, role := range s.roles {
		lines = append(lines, s.Lines(role)...)
	}
	return strings.Join([]string{
		fmt.Sprintf(`kvtune_ready() { for kvtune_folder in %s; do [ -e "%s" ] && command -v ip > /dev/null && return; done; false; }`, strings.Join(folders, " "), foundLibrary),
		"kvtune_ready || " + ifMissing,
		"if kvtune_ready &&\n  " + strings.Join(lines, " &&\n  "),
		"then " + ifDone,
		"else " + multipath.FailureLine,
		"fi",
	}, "\n")
}

const foundLibrary = "$kvtune_folder/" + multipath.LibraryName

// multipathTargetOf is nil for a worker whose file has no place for a set-up.
func multipathTargetOf(w *Server) multipathTarget {
	switch at := w.Placement(); {
	case at.Holder == nil:
	case at.Dstack && len(at.Holder.Get("commands").Items()) > 0 && at.Root.Get("entrypoint") == nil:
		return dstackGroup{at}
	case !at.Dstack && at.Root.Get("kind") != nil && slices.Contains([]string{"containers", "mainContainer", "runner"}, w.manifest.key):
		return pod{at}
	}
	return nil
}

func cannotSetUp(w *Server, why string) error {
	return finding.WithHint(errorAt(w, "cannot be given multipath: %s", why),
		"run the lines that kvtune tune printed (multipath.setup and multipath.env in its result) ahead of the server, or leave out --multipath")
}

// planMultipath adds the variables that a set-up needs to the goals, and warns of its side effects.
func (p *Plan) planMultipath(inputs []*input, request Request) error {
	if request.Multipath == nil {
		return nil
	} else if err := request.Multipath.Validate(); err != nil {
		return err
	} else if request.Rollout == StageRX {
		return finding.WithHint(errors.New("--stage rx raises only the RX segment, which would leave multipath half set up"), "leave out one of the two")
	}
	layers := map[string][]*goal{} // a container's base and patches
	for _, in := range inputs {
		for _, g := range in.goals {
			if g.identity != "" {
				layers[g.identity] = append(layers[g.identity], g)
			}
		}
	}
	for _, in := range inputs {
		if in.preset != nil {
			return finding.WithHint(errors.New(in.Path+": a preset starts no worker that kvtune could set up for multipath"), "give the service file, or leave out --multipath")
		}
		for _, g := range in.goals {
			if g.fixed || g.leftAlone != "" {
				continue
			}
			// A buffer size that the user has fixed would replace the one that was measured.
			for _, name := range []string{ucxenv.SendBuffer, ucxenv.RecvBuffer} {
				if g.env[name] == "" && g.usersValue(name, layers[g.identity]).Name != "" {
					g.env[name] = "auto"
				}
			}
			var err error
			switch home := multipathTargetOf(g.Server).(type) {
			case dstackGroup:
				err = p.planGroupMultipath(g, home)
			case pod:
				err = p.planPodMultipath(g, home, layers[g.identity], request)
			default:
				err = cannotSetUp(g.Server, "kvtune writes a set-up only into the commands of a dstack group and the pod of a Kubernetes object")
			}
			if err != nil {
				return err
			}
		}
	}
	d := request.Multipath
	p.warnOnce(fmt.Sprintf("with multipath, %s must reach TCP ports %s of %s; all of the engine's sockets become MPTCP, which is untested with NCCL",
		d.Listener.Other(), d.Ports, d.Listener))
	return nil
}

// usersValue is the worker's own, or else that of a base or a patch of it.
func (g *goal) usersValue(name string, layers []*goal) worker.Variable {
	for _, layer := range append([]*goal{g}, layers...) {
		if v := layer.userEnv[name]; v.Name != "" {
			return v
		}
	}
	return worker.Variable{}
}

// setUpNeeds reports whether a set-up goes wrong without a variable.
func setUpNeeds(name string) bool {
	return name == multipath.PreloadVariable || name == ucxenv.SendBuffer || name == ucxenv.RecvBuffer
}

func (p *Plan) warnOnce(warning string) {
	if !slices.Contains(p.Warnings, warning) {
		p.Warnings = append(p.Warnings, warning)
	}
}

// setUps gives the file's targets that are to be edited, and what each is to have: nil for no set-up.
func (r *rewrite) setUps() (targets []multipathTarget, wanted map[*yamldoc.Node]*setUp) {
	wanted = map[*yamldoc.Node]*setUp{}
	for i, w := range r.file.Servers {
		g, target := r.goals[i], multipathTargetOf(w)
		if target == nil || g.leftAlone != "" || (g.additive && r.multipath == nil) {
			continue
		}
		if targets = append(targets, target); r.multipath != nil {
			s := cmp.Or(wanted[target.node()], &setUp{Deployment: *r.multipath, pod: g.pod})
			if wanted[target.node()] = s; !slices.Contains(s.roles, g.Role) {
				s.roles = append(s.roles, g.Role)
			}
		}
	}
	return targets, wanted
}

// removeSetUps removes every set-up if any is not as wanted, since they may share a key. addSetUps then writes them anew.
func (r *rewrite) removeSetUps() (revision, error) {
	if r.multipath == nil && !strings.Contains(r.file.text, setUpName) {
		return revision{text: r.file.text}, nil
	}
	targets, wanted := r.setUps()
	if r.redoSetUps = slices.ContainsFunc(targets, func(h multipathTarget) bool { return !h.has(wanted[h.node()]) }); !r.redoSetUps {
		return revision{text: r.file.text}, nil
	}
	return r.editTargets(targets, func(e *yamldoc.Editor, h multipathTarget) { h.remove(e) })
}

func (r *rewrite) addSetUps() (revision, error) {
	if r.multipath == nil || !r.redoSetUps {
		return revision{text: r.file.text}, nil
	}
	targets, wanted := r.setUps()
	added := &additions{items: map[listKey]string{}}
	edited, err := r.editTargets(targets, func(e *yamldoc.Editor, h multipathTarget) {
		if added.Editor = e; wanted[h.node()] != nil {
			h.add(added, wanted[h.node()])
		}
	})
	return edited, cmp.Or(added.err, err)
}

func (r *rewrite) editTargets(targets []multipathTarget, edit func(*yamldoc.Editor, multipathTarget)) (revision, error) {
	e := r.edit()
	for _, target := range targets {
		e.yaml.AllowShared(target.node())
		edit(e.yaml, target)
	}
	return e.apply()
}

// additions makes each addition once, however many workers share the collection through an alias.
type additions struct {
	*yamldoc.Editor
	items map[listKey]string
	err   error
}

// A listKey is a collection, by the map that holds it and its key there.
type listKey struct {
	owner *yamldoc.Node
	key   string
}

// isNew reports whether content has yet to be added at key. It records an error if two workers need different content
// there.
func (a *additions) isNew(owner *yamldoc.Node, key string, content yamldoc.Value) bool {
	at := listKey{owner, key}
	if existing := owner.Get(key); existing != nil {
		at = listKey{existing, ""}
	}
	earlier, seen := a.items[at]
	if a.items[at] = content.Document(); seen && earlier != a.items[at] {
		a.err = finding.WithHint(owner.Errorf("this %s is shared by workers that need different multipath set-ups", key), "give each role its own, and run again")
	}
	return !seen
}

func (a *additions) extend(owner *yamldoc.Node, key string, content yamldoc.Value, before ...string) {
	if a.isNew(owner, key, content) {
		a.Extend(owner, key, content, before...)
	}
}
