// Package live finds the workers of a running deployment through the user's own kubectl, dstack or ssh, and reaches into them.
// It changes no object of a cluster.
package live

import (
	"context"
	"fmt"
	"io"
	"maps"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// The ways in which an end is named.
const (
	SSHPrefix = "ssh:"
	PodPrefix = "pod:"
)

// A Target says where to find workers.
type Target struct {
	Kube   bool
	Dstack string // a service's name
	// On names a role's one end, in place of those that are found.
	On      unit.PerRole[string]
	Kubectl Kubectl
	SSH     SSH
	Binary  string // the kvtune to copy, or "" to choose one
}

// SSH is how hosts are reached, and what kvtune is given there.
type SSH struct {
	Command   []string // ssh and the user's options
	Env       []string
	Libraries trial.Libraries
}

// Given reports whether the target names anything.
func (t Target) Given() bool { return t.Kube || t.Dstack+t.On.Prefill+t.On.Decode != "" }

// Flags name the target again, in a command that kvtune suggests.
func (t Target) Flags() string {
	var words []string
	if t.Kube {
		words = append(words, "--kube")
	}
	for _, flag := range [][]string{
		{"--context", t.Kubectl.Context}, {"--namespace", t.Kubectl.Namespace}, {"--selector", t.Kubectl.Selector},
		{"--dstack", t.Dstack}, {"--prefill-on", t.On.Prefill}, {"--decode-on", t.On.Decode},
	} {
		if flag[1] != "" {
			words = append(words, flag...)
		}
	}
	return shell.Join(words...)
}

// A Deployment is the workers that were found. It must be closed.
type Deployment struct {
	Name    string // such as "namespace llm"
	Workers unit.PerRole[[]*Replica]
	Routers []worker.Worker
	// Unchecked are those that may be workers, and were left out.
	Unchecked []finding.Unchecked

	listed  []*Replica // all that may move KV, also those that are ending, have no role, or that a named end replaces
	builds  remote.Builds
	detach  []func()
	target  Target
	secrets *redact.Redactor
}

// A Replica is one worker, or a host that was named as an end.
type Replica struct {
	worker.Instance
	Role unit.Role
	Spec worker.Worker // zero for a host

	platform  platform
	address   netip.Addr
	ports     []uint16 // on which it is declared to speak HTTP, the likeliest for metrics first
	ending    bool
	owner     string // what runs it and its like
	isServer  bool   // more than its name shows that it is a worker
	mayDecode bool   // it is Dynamo's, and has no role
	limited   bool   // its spec has a memory limit
	shell     remote.Shell
	beside    bool // the shell is not in the worker's own container
}

// A platform runs a replica.
type platform interface {
	// attach readies the replica's shell, and gives what undoes that, or nil.
	attach(context.Context, *Replica) (detach func(), err error)
	// log is the command that prints a log, or nil where there is none.
	log(previous bool) []string
	// pages are the ways to the metrics that need no shell.
	pages(ports []uint16) []metrics.Page
	// explain words a failure, without the replica's name, and gives it a hint.
	explain(context.Context, error) error
}

// IsHost reports whether the replica is a plain host, of which no platform says what it runs.
func (r *Replica) IsHost() bool { _, is := r.platform.(host); return is }

// Find lists the target's workers, and teaches r the secrets in their specs. It runs nothing in them.
func Find(ctx context.Context, t Target, r *redact.Redactor) (d *Deployment, err error) {
	d = &Deployment{target: t, builds: remote.Builds{Named: t.Binary}, secrets: r}
	switch {
	case t.Kube:
		err = d.findPods(ctx)
	case t.Dstack != "":
		err = d.findJobs(ctx)
	}
	if err != nil {
		return nil, err
	}
	for _, role := range unit.Roles() {
		workers := d.Workers.Of(role)
		*workers = slices.DeleteFunc(slices.Clone(d.listed), func(r *Replica) bool { return r.Role != role || r.ending })
		if name, isPod := strings.CutPrefix(*t.On.Of(role), PodPrefix); isPod {
			*workers = make([]*Replica, 1)
			if (*workers)[0], err = d.findPod(ctx, name, role); err != nil {
				return nil, err
			}
		} else if name, isHost := strings.CutPrefix(name, SSHPrefix); isHost {
			*workers = []*Replica{t.SSH.host(name, role)}
		}
	}
	return d, nil
}

// IsListed reports whether the workers were found, and not just named.
func (d *Deployment) IsListed() bool { return d.target.Kube || d.target.Dstack != "" }

// IsWhole reports whether Workers has everything that may move KV.
func (d *Deployment) IsWhole() bool {
	return d.IsListed() && len(d.Unchecked) == 0 && d.target.On == unit.PerRole[string]{}
}

// Missing is the error for a role without workers, where workers were listed. It is nil for a role that has some.
func (d *Deployment) Missing(role unit.Role) error {
	if len(*d.Workers.Of(role)) > 0 || !d.IsListed() {
		return nil
	}
	hint := "name one with --" + string(role) + "-on pod:NAME, or look elsewhere with --namespace, --selector or --context"
	if slices.ContainsFunc(d.listed, func(r *Replica) bool { return !r.isServer }) {
		hint = "pods that only their name marks as workers are taken if a --selector matches them"
	}
	if d.target.Dstack != "" {
		hint = "dstack ps shows its replicas; name one that you have attached to with --" + string(role) + "-on ssh:HOST"
	}
	if others := len(*d.Workers.Of(role.Other())); others > 0 {
		return finding.WithHint(fmt.Errorf("%s has no %s worker, and %d for %s", d.Name, role, others, role.Other()), "%s", hint)
	}
	return finding.WithHint(fmt.Errorf("%s has no prefill or decode worker", d.Name), "%s", hint)
}

// Describe says which workers were taken.
func (d *Deployment) Describe() string {
	var parts []string
	for _, role := range unit.Roles() {
		var names []string
		for _, r := range *d.Workers.Of(role) {
			names = append(names, r.Name)
		}
		if len(names) > 0 {
			parts = append(parts, fmt.Sprintf("%s: %s", role, finding.Some(names)))
		}
	}
	return strings.Join(parts, "; ")
}

var (
	portFlag = regexp.MustCompile(`\s--port[= ]+(\d+)\b`)
	// The stages of a multimodal graph that come before prefill.
	otherStage = regexp.MustCompile(`(?i)^\S*(?:encode|processor)|--multimodal-(?:encode|processor)`)
)

// take makes a replica of a container, as the worker model reads it. Its platform's ports for metrics come before the engine's own.
func (r *Replica) take(c deploy.Container, metricsPorts, otherPorts []uint16) {
	command := " " + strings.Join(c.Command, " ")
	r.Role, r.Spec, r.ports = c.Role, c.Worker, metricsPorts
	r.isServer = c.Declared || c.Worker.Has(engine.Launcher) || c.Worker.Transfers() || len(c.Worker.Variables) > 0
	r.mayDecode = c.Role == "" && c.Worker.IsDynamo() && !otherStage.MatchString(r.Name+command)
	if match := portFlag.FindStringSubmatch(command); match != nil {
		r.ports = append(r.ports, port(match[1]))
	}
	r.ports = slices.DeleteFunc(append(r.ports, otherPorts...), func(p uint16) bool { return p == 0 })
	if usual := engine.Of(c.Worker.Engine).Port; len(r.ports) == 0 && usual > 0 && c.Worker.Option(engine.Launcher) != "" && !c.Worker.IsDynamo() {
		r.ports = []uint16{usual}
	}
}

// port is 0 for text that is none.
func port(text string) uint16 {
	if number, err := strconv.ParseUint(text, 10, 16); err == nil {
		return uint16(number)
	}
	return 0
}

// Attach readies a replica for Visit. Only one call may run at a time, and no Visit beside it.
func (d *Deployment) Attach(ctx context.Context, r *Replica) error {
	detach, err := r.platform.attach(ctx, r)
	if detach != nil {
		d.detach = append(d.detach, detach)
	}
	return err
}

// Close undoes each Attach.
func (d *Deployment) Close() {
	for _, detach := range d.detach {
		detach()
	}
}

// Visit starts kvtune in a replica.
func (d *Deployment) Visit(ctx context.Context, r *Replica) (*remote.End, error) {
	end, err := remote.Start(ctx, r.shell, &d.builds)
	return end, r.Explain(ctx, err)
}

// Explain says what a failure in the replica comes from, without the replica's name.
func (r *Replica) Explain(ctx context.Context, err error) error {
	if err == nil || ctx.Err() != nil {
		return err
	}
	return r.platform.explain(ctx, err)
}

// Look is what to watch in the replica.
func (r *Replica) Look(window time.Duration) remote.InspectRequest {
	look := remote.InspectRequest{Name: r.Name, Window: window, Spec: r.Spec, Contained: !r.beside}
	for _, address := range []netip.Addr{r.address, netip.AddrFrom4([4]byte{127, 0, 0, 1})} {
		for _, port := range r.ports {
			if at := netip.AddrPortFrom(address, port); address.IsValid() && !slices.Contains(look.Metrics, at) {
				look.Metrics = append(look.Metrics, at)
			}
		}
	}
	return look
}

// Pages are the ways to the replica's metrics that need no shell in it.
func (r *Replica) Pages() []metrics.Page { return r.platform.pages(r.ports) }

// ReadLog hands the log of the container, or of the one before it, to read. It reports whether the platform keeps such a log.
func (r *Replica) ReadLog(ctx context.Context, previous bool, read func(io.Reader) error) (kept bool, err error) {
	command := r.platform.log(previous)
	if command == nil {
		return false, nil
	}
	return true, r.Explain(ctx, stream(ctx, command, read))
}

// account is the worker's spec, with the env and the command line of its process as far as those were seen.
func (r *Replica) account(view remote.Inspection) worker.Worker {
	account := r.Spec
	if i := slices.IndexFunc(view.Processes, func(p process.Snapshot) bool { return p.Config.Complete }); i >= 0 {
		running := view.Processes[i].Config
		account.Variables, account.Complete = running.Variables, true
		if running.Has(engine.Launcher) {
			account.Engine, account.Options = running.Engine, maps.Clone(running.Options)
			if r.Spec.Has(engine.ImageRelease) {
				account.SetOption(engine.ImageRelease, r.Spec.Options[engine.ImageRelease])
			}
		}
	}
	account.Served = view.Model
	return account
}
