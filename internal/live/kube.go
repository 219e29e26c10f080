package live

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
)

// Kubectl is what the user's kubectl is told. What is left empty is its own default.
type Kubectl struct{ Context, Namespace, Selector string }

// command joins each value to its flag, so that none can be taken for a flag itself.
func (k Kubectl) command(args ...string) []string {
	words := []string{"kubectl"}
	if k.Context != "" {
		words = append(words, "--context="+k.Context)
	}
	if k.Namespace != "" {
		words = append(words, "--namespace="+k.Namespace)
	}
	return append(words, args...)
}

var forbidden = regexp.MustCompile(`cannot (\w+) resource "([\w/]+)"`)

// explain words kubectl's own failures. It gives nil for any other.
func (k Kubectl) explain(err error) error {
	if errors.Is(err, exec.ErrNotFound) {
		return finding.WithHint(err, "install kubectl, or put it on PATH")
	}
	match := forbidden.FindStringSubmatch(err.Error())
	if match == nil {
		return nil
	}
	verb, resource := match[1], match[2]
	check := k.command("auth", "can-i", verb, "pods")
	if _, subresource, found := strings.Cut(resource, "/"); found {
		check = append(check, "--subresource="+subresource)
	}
	return finding.WithHint(fmt.Errorf("RBAC forbids it: you need the verb %s on %s", verb, resource), "%s  # ask the cluster's admin until this says yes", shell.Join(check...))
}

func (k Kubectl) get(ctx context.Context, args ...string) ([]byte, error) {
	printed, err := output(ctx, k.command(slices.Concat([]string{"get", "--output=json"}, args)...))
	if err != nil {
		err = cmp.Or(k.explain(err), finding.WithHint(err, "check that %s works", shell.Join(k.command("get", "pods")...)))
		return nil, fmt.Errorf("kubectl get %s: %w", args[0], err)
	}
	return printed, nil
}

// pod is nil if there is none of that name.
func (k Kubectl) pod(ctx context.Context, name string) (*pod, error) {
	printed, err := k.get(ctx, "pod/"+name, "--ignore-not-found")
	if err != nil || strings.TrimSpace(string(printed)) == "" {
		return nil, err
	}
	return parsePod(printed)
}

func (d *Deployment) findPods(ctx context.Context) error {
	k := d.target.Kubectl
	printed, err := k.get(ctx, "pods", "--selector="+k.Selector)
	if err != nil {
		return err
	}
	var list struct{ Items []json.RawMessage }
	if err := json.Unmarshal(printed, &list); err != nil {
		return fmt.Errorf("kubectl printed something other than a list of pods: %w", err)
	}
	var replicas []*Replica
	for _, item := range list.Items {
		p, err := parsePod(item)
		if err != nil {
			return err
		}
		k.Namespace = p.Metadata.Namespace
		if p.over() {
			continue
		}
		servers, routers, err := deploy.InPod("pod/"+p.Metadata.Name, p.text, d.secrets)
		if err != nil {
			d.Unchecked = append(d.Unchecked, finding.Unchecked{What: "pod/" + p.Metadata.Name, Why: d.secrets.Text(err.Error())})
		}
		d.Routers = append(d.Routers, routers...)
		replicas = append(replicas, d.replicasOf(p, servers)...)
	}
	d.Name = "namespace " + k.Namespace
	if k.Namespace == "" {
		d.Name = "the current namespace"
	}
	if k.Selector != "" {
		d.Name += " with " + k.Selector
	}
	d.choose(replicas)
	return d.checkOneDeployment()
}

// replicasOf gives one for each container, which holds the first server in it.
func (d *Deployment) replicasOf(p *pod, servers []deploy.Container) (replicas []*Replica) {
	servers = slices.CompactFunc(servers, func(a, b deploy.Container) bool { return a.Name == b.Name })
	for _, server := range servers {
		name := "pod/" + p.Metadata.Name
		if len(servers) > 1 {
			name += "/" + server.Name
		}
		c, _ := p.container(server.Name)
		on := &inPod{kubectl: Kubectl{Context: d.target.Kubectl.Context, Namespace: p.Metadata.Namespace}, pod: p, container: c}
		r := &Replica{Instance: p.instance(name, c.Name), platform: on, address: p.address(), ending: p.Metadata.DeletionTimestamp != nil}
		server.Worker.Source, r.owner, r.limited = name, p.owner(), c.Resources.Limits.Memory != nil
		forMetrics, others := p.httpPorts(c)
		r.take(server, forMetrics, others)
		replicas = append(replicas, r)
	}
	return replicas
}

// findPod takes NAME or NAME/CONTAINER for a worker, whether or not the worker model finds one there.
func (d *Deployment) findPod(ctx context.Context, named string, role unit.Role) (*Replica, error) {
	name, containerName, _ := strings.Cut(named, "/")
	p, err := d.target.Kubectl.pod(ctx, name)
	if err != nil {
		return nil, err
	} else if p == nil {
		return nil, finding.WithHint(fmt.Errorf("there is no pod %s", name), "%s lists them; --namespace looks elsewhere", shell.Join(d.target.Kubectl.command("get", "pods")...))
	}
	d.Name = cmp.Or(d.Name, "namespace "+p.Metadata.Namespace)
	servers, _, err := deploy.InPod("pod/"+name, p.text, d.secrets)
	if err != nil {
		return nil, err
	}
	var names []string
	for _, c := range p.Spec.Containers {
		names = append(names, c.Name)
		servers = append(servers, deploy.Container{Name: c.Name})
	}
	if containerName == "" && len(names) > 1 && len(servers) == len(names) {
		return nil, finding.WithHint(fmt.Errorf("nothing shows which container of pod/%s is the worker", name), "name it as pod:%s/CONTAINER; it has %s", name, finding.Some(names))
	}
	i := slices.IndexFunc(servers, func(c deploy.Container) bool { return c.Name == containerName || containerName == "" })
	if i < 0 {
		return nil, finding.WithHint(fmt.Errorf("pod/%s has no container %s", name, containerName), "it has %s", finding.Some(names))
	}
	r := d.replicasOf(p, servers[i:i+1])[0]
	r.Role = role
	return r, nil
}

// inPod is the platform of one container.
type inPod struct {
	kubectl   Kubectl
	pod       *pod
	container container
}

// guestName starts the name of an ephemeral container that the user has added for kvtune.
const guestName = "kvtune-"

func (p *inPod) name() string { return "pod/" + p.pod.Metadata.Name }

func (p *inPod) attach(_ context.Context, r *Replica) (func(), error) {
	c := p.container
	for _, guest := range p.pod.Spec.EphemeralContainers {
		if _, status := p.pod.container(guest.Name); strings.HasPrefix(guest.Name, guestName) && guest.TargetContainerName == p.container.Name && status.State.Running != nil {
			c, r.beside = guest, true
		}
	}
	r.shell = remote.Shell{Command: p.kubectl.command("exec", "--stdin", p.name(), "--container="+c.Name, "--", "sh"), Folders: p.pod.scratchFolders(c)}
	return nil, nil
}

func (p *inPod) log(previous bool) []string {
	return p.kubectl.command("logs", p.name(), "--container="+p.container.Name, fmt.Sprintf("--previous=%t", previous))
}

func (p *inPod) pages(ports []uint16) (pages []metrics.Page) {
	for _, port := range ports {
		path := fmt.Sprintf("/api/v1/namespaces/%s/pods/%s:%d/proxy/metrics", url.PathEscape(p.pod.Metadata.Namespace), url.PathEscape(p.pod.Metadata.Name), port)
		pages = append(pages, func(ctx context.Context) (scrape *metrics.Scrape, err error) {
			err = stream(ctx, p.kubectl.command("get", "--raw="+path), func(page io.Reader) error {
				scrape, err = metrics.Parse("its page", page)
				return err
			})
			if err != nil {
				return nil, cmp.Or(p.kubectl.explain(err), err)
			}
			return scrape, nil
		})
	}
	return pages
}

var noShell = regexp.MustCompile(`"sh": executable file not found|\b(?:mktemp|chmod|head|wc|uname): (?:command )?not found`)

func (p *inPod) explain(ctx context.Context, err error) error {
	exit, ended := errors.AsType[*remote.Exit](err)
	switch own := p.kubectl.explain(err); {
	case own != nil:
		return own
	case !ended:
		return err
	case exit.NoFolder():
		return finding.WithHint(errors.New("no folder in its container can hold a program, so only an ephemeral container would do"), "%s", p.debugCommand(p.container.Image))
	case noShell.MatchString(exit.Output):
		return finding.WithHint(errors.New("its image has no shell with the usual tools, so only an ephemeral container would do"), "%s", p.debugCommand("IMAGE_WITH_SH_AND_NIXL"))
	}
	return cmp.Or(p.fate(ctx), err)
}

// fate is the error for a worker that has gone since it was listed, or nil.
func (p *inPod) fate(ctx context.Context) error {
	const hint = "run this again once the workers have settled"
	_, then := p.pod.container(p.container.Name)
	// The kubelet reports an exit a moment after it has ended the stream.
	for _, wait := range []time.Duration{0, 2 * time.Second} {
		time.Sleep(wait)
		now, err := p.kubectl.pod(ctx, p.pod.Metadata.Name)
		if err != nil {
			return nil
		} else if now == nil || now.Metadata.UID != p.pod.Metadata.UID || now.Metadata.DeletionTimestamp != nil {
			return finding.WithHint(errors.New("it was deleted while kvtune ran"), hint)
		}
		if _, status := now.container(p.container.Name); status.RestartCount > then.RestartCount || (then.State.Running != nil && status.State.Running == nil) {
			return finding.WithHint(errors.New("its container exited while kvtune ran"), hint+"; kvtune diagnose says why it did")
		}
	}
	return nil
}

// debugCommand adds a container that shares the worker's processes and network, as the worker's user.
func (p *inPod) debugCommand(image string) string {
	own, pods := p.container.SecurityContext, p.pod.Spec.SecurityContext
	profile, user := "baseline", cmp.Or(own.RunAsUser, pods.RunAsUser)
	if own.RunAsNonRoot || pods.RunAsNonRoot || (user != nil && *user != 0) {
		profile = "restricted"
	}
	lead, args := "", []string{
		"debug", p.name(), "--target=" + p.container.Name, "--image=" + image, "--profile=" + profile,
		fmt.Sprintf("--container=%s%d", guestName, len(p.pod.Spec.EphemeralContainers)),
	}
	if own.RunAsUser != nil {
		lead, args = fmt.Sprintf(`echo '{"securityContext":{"runAsUser":%d}}' | `, *own.RunAsUser), append(args, "--custom=/dev/stdin")
	}
	return lead + shell.Join(p.kubectl.command(append(args, "--", "sleep", "3600")...)...) + "  # then run kvtune again; that container has no GPU"
}
