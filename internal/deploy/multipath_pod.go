package deploy

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A pod runs its set-up in an init container, which puts the library into a volume only if it succeeds.
// The loader passes over a library that is not there, so the worker then starts on plain TCP.
type pod struct{ Placement }

const (
	libraryFolder = "/" + setUpName
	podLibrary    = libraryFolder + "/" + multipath.LibraryName
	// An init container cannot write this itself, since its /proc/sys is read-only.
	bufferSysctl = "net.ipv4.tcp_rmem"
	leastBuffer  = "4096"
	// namedImage records that the image is not the worker's, so that it stays until another is named.
	namedImage = "named-image"
)

// podFacts come from all the files that define one pod.
type podFacts struct {
	image        string // of the init container
	imageIsNamed bool
	setsBuffer   bool
}

// mergedByName are the kinds whose lists a kustomize patch adds to. In any other it replaces them.
var mergedByName = []string{"Pod", "Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job"}

func named(list *yamldoc.Node, name string) *yamldoc.Node {
	for _, item := range list.Items() {
		if item.Get("name").Text() == name {
			return item
		}
	}
	return nil
}

func (p pod) node() *yamldoc.Node    { return p.Pod }
func (p pod) sysctls() *yamldoc.Node { return p.Pod.Get("securityContext", "sysctls") }

func (p pod) initContainer() *yamldoc.Node { return named(p.Pod.Get("initContainers"), setUpName) }

func (p pod) record() []string {
	words := p.initContainer().Get("command").Texts()
	return words[slices.Index(words, setUpName)+1:]
}

// ownBuffer is the user's own entry for the sysctl, or nil.
func (p pod) ownBuffer() *yamldoc.Node {
	if slices.Contains(p.record(), bufferSysctl) {
		return nil
	}
	return named(p.sysctls(), bufferSysctl)
}

func (p *Plan) planPodMultipath(g *goal, own pod, layers []*goal, request Request) error {
	if len(layers) > 1 && !slices.Contains(mergedByName, own.Root.Get("kind").Text()) {
		return cannotSetUp(g.Server, "it is defined twice, and a patch to its kind would replace the base's volumes and init containers")
	}
	image := request.MultipathImage
	if slices.Contains(own.record(), namedImage) {
		image = cmp.Or(image, own.initContainer().Get("image").Text())
	}
	g.pod = podFacts{image: cmp.Or(image, own.Holder.Get("image").Text()), imageIsNamed: image != "", setsBuffer: request.Multipath.ReceiveBuffer > 0}
	needed, elsewhere := request.Multipath.ReceiveBuffer, ""
	for _, layer := range layers {
		other := pod{layer.Placement()}
		g.pod.image = cmp.Or(g.pod.image, other.Holder.Get("image").Text())
		switch theirs := strings.Fields(other.ownBuffer().Get("value").Text()); {
		case isTrue(other.Pod.Get("hostNetwork")):
			g.pod.setsBuffer = false
			p.warnOnce(fmt.Sprintf("on a host network, multipath's endpoints outlast the pod, and a worker starts on plain TCP unless the second value "+
				"of its node's %s is at least %d", bufferSysctl, int64(needed)))
		case len(theirs) > 1:
			g.pod.setsBuffer = false
			if size, _ := strconv.ParseInt(theirs[1], 10, 64); unit.Bytes(size) < needed {
				elsewhere = "its own entry"
			}
		case own.sysctls() == nil && slices.ContainsFunc(other.sysctls().Items(), func(s *yamldoc.Node) bool { return s.Get("name").Text() != bufferSysctl }):
			g.pod.setsBuffer, elsewhere = false, "its base, whose list a patch would replace"
		}
	}
	if elsewhere != "" && needed > 0 {
		p.Unapplied = append(p.Unapplied, fmt.Sprintf("%s starts on plain TCP until the sysctl %s is \"%s %d\"; set that in %s", g.Server, bufferSysctl, leastBuffer, int64(needed), elsewhere))
	}
	theirs := g.usersValue(multipath.PreloadVariable, layers)
	switch {
	case g.pod.image == "":
		return finding.WithHint(errorAt(g.Server, "shows no image for multipath's init container"), "name one that has %s with --multipath-image", multipath.Packages)
	case theirs.Unknown:
		return cannotSetUp(g.Server, "its "+multipath.PreloadVariable+" is known only at run time")
	}
	g.env[multipath.PreloadVariable] = strings.TrimSuffix(podLibrary+":"+strings.TrimPrefix(strings.TrimPrefix(theirs.Value, podLibrary), ":"), ":")
	p.warnOnce("multipath adds an init container that runs as root with NET_ADMIN alone, which the baseline and restricted Pod Security levels refuse; " +
		"its image must have " + multipath.Packages + " (--multipath-image names another), and an " + multipath.PreloadVariable + " of the worker's image is replaced")
	if g.pod.setsBuffer {
		p.warnOnce("multipath sets the pods' sysctl " + bufferSysctl + ", which a kubelet before 1.32 refuses unless it is listed in allowedUnsafeSysctls")
	}
	return nil
}

func podScript(s *setUp) string {
	return "rm -f " + podLibrary + "\n" + s.script(`echo "kvtune: this image lacks one of `+multipath.Packages+`" >&2`,
		fmt.Sprintf(`cp "%s" %s.part && mv %[2]s.part %[2]s || :`, foundLibrary, podLibrary))
}

// lists are those that get an item called setUpName.
func (p pod) lists() []listKey {
	return []listKey{{p.Pod, "initContainers"}, {p.Pod, "volumes"}, {p.Holder, "volumeMounts"}}
}

func (p pod) has(s *setUp) bool {
	if slices.ContainsFunc(p.lists(), func(l listKey) bool { return (named(l.owner.Get(l.key), setUpName) == nil) != (s == nil) }) {
		return false
	} else if s == nil {
		return true
	}
	container := p.initContainer()
	setsBuffer := slices.Contains(p.record(), bufferSysctl) && named(p.sysctls(), bufferSysctl) != nil
	return slices.Contains(container.Get("command").Texts(), podScript(s)) && container.Get("image").Text() == s.pod.image && setsBuffer == s.pod.setsBuffer
}

func (p pod) add(e *additions, s *setUp) {
	text, name := yamldoc.String, func(name string) yamldoc.Value { return yamldoc.Map().With("name", yamldoc.String(name)) }
	command := []yamldoc.Value{text("sh"), text("-c"), text(podScript(s)), text(setUpName)}
	if s.pod.imageIsNamed {
		command = append(command, text(namedImage))
	}
	collections := p.lists()
	if s.pod.setsBuffer {
		context := p.Pod.Get("securityContext")
		command, collections = append(command, text(bufferSysctl)), append(collections, listKey{p.Pod, "securityContext"}, listKey{context, "sysctls"})
		// With two values, the third stays as the node has it.
		entry := yamldoc.List(name(bufferSysctl).With("value", yamldoc.Quoted(fmt.Sprint(leastBuffer, " ", int64(s.ReceiveBuffer)))))
		if len(context.Entries()) > 0 {
			e.extend(context, "sysctls", entry)
		} else {
			e.extend(p.Pod, "securityContext", yamldoc.Map().With("sysctls", entry), "containers")
		}
	}
	for _, l := range collections {
		if written, empty := l.owner.Get(l.key).Emptiness(); empty {
			command = append(command, text(l.key+"="+written))
		}
	}
	mount := func() yamldoc.Value { return name(setUpName).With("mountPath", text(libraryFolder)) }
	// Equal requests and limits leave the pod's QoS class as it is, and satisfy a quota.
	amounts := func() yamldoc.Value { return yamldoc.Map().With("cpu", text("100m")).With("memory", text("64Mi")) }
	rights := yamldoc.Map().With("runAsUser", yamldoc.Int(0)).With("runAsNonRoot", yamldoc.Bool(false)).
		With("allowPrivilegeEscalation", yamldoc.Bool(false)).With("readOnlyRootFilesystem", yamldoc.Bool(true)).
		With("capabilities", yamldoc.Map().With("drop", yamldoc.List(text("ALL"))).With("add", yamldoc.List(text("NET_ADMIN"))))
	container := name(setUpName).With("image", text(s.pod.image))
	if policy := p.Holder.Get("imagePullPolicy"); policy != nil && s.pod.image == p.Holder.Get("image").Text() {
		container = container.With("imagePullPolicy", policy.Copy())
	}
	container = container.With("command", yamldoc.List(command...)).With("securityContext", rights).
		With("resources", yamldoc.Map().With("requests", amounts()).With("limits", amounts())).With("volumeMounts", yamldoc.List(mount()))
	if _, done := e.items[listKey{p.Pod, setUpName}]; !done { // by another worker of the pod
		e.items[listKey{p.Pod, setUpName}] = ""
		e.extend(p.Pod, "initContainers", yamldoc.List(container), "containers")
		e.extend(p.Pod, "volumes", yamldoc.List(name(setUpName).With("emptyDir", yamldoc.Map())), "containers")
	}
	e.extend(p.Holder, "volumeMounts", yamldoc.List(mount().With("readOnly", yamldoc.Bool(true))))
}

func (p pod) remove(e *yamldoc.Editor) {
	context := p.Pod.Get("securityContext")
	for _, l := range p.lists() {
		if item := named(l.owner.Get(l.key), setUpName); item != nil {
			e.Remove(item)
		}
	}
	if entry := named(p.sysctls(), bufferSysctl); entry != nil && p.ownBuffer() == nil {
		e.Remove(entry)
		e.DropEmptied(context)
	}
	for _, word := range p.record() {
		if key, written, found := strings.Cut(word, "="); found {
			if collection := cmp.Or(p.Pod.Get(key), context.Get(key), p.Holder.Get(key)); collection != nil {
				e.KeepEmptied(collection, written)
			}
		}
	}
}
