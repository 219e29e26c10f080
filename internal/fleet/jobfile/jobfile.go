// Package jobfile writes the dstack task or Kubernetes Job that runs kvtune fleet on a user's own machines.
package jobfile

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/fleet"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A Spec is the job to write.
type Spec struct {
	Name      string
	Workers   Workers
	Nodes     unit.PerRole[int] // zero for as many as Workers has
	Image     string            // "" for the workers'
	Fleets    []string          // dstack's; nil for the workers'
	Secret    string            // the orchestrator's secret that holds the token, or "" for a new token
	Binary    Binary
	Extras    []File        // that the command line names, under ShippedDir
	Flags     []string      // for kvtune fleet
	Multipath bool          // the flags ask for it, which takes rights that the workers lack
	Duration  time.Duration // after which the orchestrator ends the job
}

// TimeLimit is a Spec's Duration for the given --wait and --budget.
// The orchestrator's limit is only a backstop, and Kubernetes counts the pull of the image in it.
func TimeLimit(wait, budget time.Duration) time.Duration { return wait + 2*budget + 20*time.Minute }

// A File is one file of a job, named from the job's folder.
type File struct {
	Name   string
	Data   []byte
	Secret bool // only its owner is to read it
}

// A Job is a folder's worth of files, the task or Job first.
type Job struct {
	Files    []File
	Nodes    int
	Warnings []string

	steps func(paths []string) []string
}

func (j *Job) warnf(format string, args ...any) {
	if warning := fmt.Sprintf(format, args...); !slices.Contains(j.Warnings, warning) {
		j.Warnings = append(j.Warnings, warning)
	}
}

// A Worker is a role's model server in the user's files. The zero value is one of which nothing is known.
type Worker struct {
	deploy.Placement
	server *deploy.Server
}

// Workers are what a job copies its machines from.
type Workers = unit.PerRole[Worker]

// WorkersAmong picks a prefill and a decode worker. If no server shows its role, the first one is used for both.
func WorkersAmong(servers []*deploy.Server) (Workers, error) {
	var workers Workers
	var roleless Worker
	for _, server := range servers {
		w := Worker{server.Placement(), server}
		switch known := workers.Of(server.Role); {
		case w.Holder == nil:
		case server.Role == "":
			roleless = cmp.Or(roleless, w)
		case known.server == nil || known.server.Image == "" && !known.Dstack:
			*known = w
		case w.Dstack:
			known.Replicas += w.Replicas
		}
	}
	either := cmp.Or(workers.Prefill, workers.Decode, roleless)
	if either.server == nil && len(servers) > 0 {
		return workers, finding.WithHint(fmt.Errorf("%s does not say on which machines its server runs", servers[0].File),
			"give the dstack service or the Kubernetes manifests that start the workers, or give no file and use --image")
	}
	either.Replicas = 1
	return Workers{Prefill: cmp.Or(workers.Prefill, either), Decode: cmp.Or(workers.Decode, either)}, nil
}

func (w Worker) image() string {
	if w.server == nil {
		return ""
	}
	return w.server.Image
}

// variable is the zero value where the worker does not set it.
func (w Worker) variable(name string) worker.Variable {
	if w.server == nil {
		return worker.Variable{}
	}
	return w.server.Env()[name]
}

// libraryEnv is the workers' variables that decide which NIXL and UCX are loaded. It warns of those that the job cannot have.
func (s Spec) libraryEnv(job *Job) (env []worker.Variable) {
	isOpen := func(v worker.Variable) bool { return v.Unknown || strings.Contains(v.Value, "$") }
	for _, name := range []string{"LD_LIBRARY_PATH", "UCX_MODULE_DIR", "NIXL_PLUGIN_DIR"} {
		prefill, decode := s.Workers.Prefill.variable(name), s.Workers.Decode.variable(name)
		switch {
		case isOpen(prefill) || isOpen(decode):
			job.warnf("the workers' %s is settled only as they start; set it in the job as they do, or it may load another NIXL or UCX", name)
		case prefill.Value != decode.Value:
			job.warnf("the roles have different values of %s and a job has one env, so all nodes get prefill's", name)
		}
		if prefill.Name != "" && !isOpen(prefill) {
			env = append(env, prefill)
		}
	}
	return env
}

// A name fits dstack's rule and Kubernetes', and leaves room for a pod's index.
var (
	validName   = regexp.MustCompile(`^[a-z][a-z0-9-]{0,38}[a-z0-9]$`)
	validSecret = regexp.MustCompile(`^[A-Za-z0-9][\w.-]{0,199}$`)
)

// Check refuses names that an orchestrator would, and a fleet past its limit.
func (s Spec) Check() error {
	switch nodes := s.nodes(); {
	case !validName.MatchString(s.Name):
		return fmt.Errorf("the name %q must be 2 to 40 lower-case letters, digits and dashes, and start with a letter", s.Name)
	case s.Secret != "" && !validSecret.MatchString(s.Secret):
		return fmt.Errorf("%q is not the name of a secret", s.Secret)
	case s.Fleets != nil && (len(s.Fleets) == 0 || slices.Contains(s.Fleets, "")):
		return errors.New("the name of a fleet must not be empty")
	case max(nodes.Prefill, nodes.Decode, nodes.Prefill+nodes.Decode) > fleet.MaxNodes:
		return fmt.Errorf("the job would have more nodes than the limit of %d", fleet.MaxNodes)
	}
	return s.Binary.check()
}

func (s Spec) nodes() unit.PerRole[int] {
	return unit.PerRole[int]{
		Prefill: cmp.Or(s.Nodes.Prefill, s.Workers.Prefill.Replicas, 1), Decode: cmp.Or(s.Nodes.Decode, s.Workers.Decode.Replicas, 1),
	}
}

// start is the job without its files.
func (s Spec) start() *Job {
	job := &Job{Nodes: s.nodes().Prefill + s.nodes().Decode}
	if prefill, decode := s.Workers.Prefill.image(), s.Workers.Decode.image(); s.Image == "" && prefill != decode {
		job.warnf("the roles have different images and a job has one, so it runs %s on all nodes", s.image())
	}
	return job
}

func (s Spec) image() string {
	return cmp.Or(s.Image, s.Workers.Prefill.image(), s.Workers.Decode.image())
}

// command is the line that runs kvtune fleet, once the binary is in place.
func (s Spec) command(flags ...string) string {
	nodes := s.nodes()
	ranks := func(first, count int) string {
		if count == 1 {
			return fmt.Sprint(first)
		}
		return fmt.Sprintf("%d-%d", first, first+count-1)
	}
	words := []string{binaryPath, "fleet", "--prefill", ranks(0, nodes.Prefill), "--decode", ranks(nodes.Prefill, nodes.Decode)}
	for _, word := range slices.Concat(s.Flags, flags) {
		words = append(words, quote(word))
	}
	return strings.Join(words, " ")
}

// quote quotes for the shell, and also separates each $ from what follows it, since dstack and Kubernetes expand $$, ${{
// and $( before any shell sees them.
func quote(word string) string { return strings.ReplaceAll(shell.Quote(word), "$", "$''") }

// copyKeys adds to a map each key that one of the sources has, from the first that does.
func copyKeys(to yamldoc.Value, keys []string, sources ...*yamldoc.Node) yamldoc.Value {
	for _, key := range keys {
		if i := slices.IndexFunc(sources, func(source *yamldoc.Node) bool { return !source.Get(key).IsNull() }); i >= 0 {
			to = to.With(key, sources[i].Get(key).Copy())
		}
	}
	return to
}

func texts(items ...string) yamldoc.Value {
	values := make([]yamldoc.Value, len(items))
	for i, item := range items {
		values[i] = yamldoc.String(item)
	}
	return yamldoc.List(values...)
}
