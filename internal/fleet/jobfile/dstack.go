package jobfile

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// dstackPart leaves room within dstack's 2 MiB for the tar archive that it wraps each item in.
const dstackPart = 2*unit.MiB - 64*unit.KiB

var (
	// dstackImageKeys stand in for an image, and dstack refuses them beside one.
	dstackImageKeys = []string{"python", "nvcc", "docker"}
	dstackPlaceKeys = []string{
		"backends", "regions", "availability_zones", "instance_types", "reservation", "spot_policy",
		"max_price", "creation_policy", "backend_options",
	}
	installsPackages = regexp.MustCompile(`\b(?:pip3?|apt(?:-get)?|conda) +(?:-\S+ +)*install\b`)
	wholeReference   = regexp.MustCompile(`^\$\{\{ *(?:env|secrets)\.[\w-]+ *}}$`)
	envReference     = regexp.MustCompile(`\$\{\{ *env\.(\w+) *}}`)
)

// Dstack writes a task.
func Dstack(s Spec) (*Job, error) {
	w := s.Workers.Prefill
	if w.Holder != nil && (!w.Dstack || !s.Workers.Decode.Dstack) {
		return nil, finding.WithHint(errors.New("the workers are not those of a dstack file"), "for Kubernetes manifests, run kvtune fleet init k8s")
	}
	job := s.start()
	job.steps = s.dstackSteps
	parts, commands, err := s.Binary.deliver(job, dstackPart)
	if err != nil {
		return nil, err
	}
	shipped, flags := slices.Concat(parts, s.Extras), []string(nil)
	if s.Secret == "" {
		// As a file, since all who can list a run can read its env.
		token := File{Name: path.Join(ShippedDir, "token"), Data: []byte(rand.Text() + "\n"), Secret: true}
		shipped, flags = append(shipped, token), []string{"--token-file", token.Name}
	}
	// dstack ends a run when any job fails, so only rank 0 may fail: a lost node must not cost its result.
	commands = append(commands, fmt.Sprintf(`{ %s || test "$DSTACK_NODE_RANK" != 0; }`, s.command(flags...)))

	task := yamldoc.Map().With("type", yamldoc.String("task")).With("name", yamldoc.String(s.Name))
	task = s.dstackMachines(job, task)
	task = task.With("stop_criteria", yamldoc.String("master-done")).With("max_duration", yamldoc.Int(int(s.Duration.Seconds())))
	if env := s.dstackEnv(job); len(env) > 0 {
		task = task.With("env", texts(env...))
	}
	var files []yamldoc.Value
	for _, file := range shipped {
		files = append(files, yamldoc.Map().With("local_path", yamldoc.String(file.Name)).With("path", yamldoc.String(file.Name)))
	}
	if len(files) > 0 {
		task = task.With("files", yamldoc.List(files...))
	}
	task = s.dstackNodes(job, task, texts(commands...))
	const header = "# Written by kvtune fleet init. The result is in the log of rank 0, which --from reads.\n"
	job.Files = append([]File{{Name: "fleet.dstack.yml", Data: []byte(header + task.Document()), Secret: redact.HoldsSecret(s.Binary.URL)}}, shipped...)
	return job, nil
}

func (s Spec) dstackSteps(paths []string) []string {
	return []string{"dstack apply -f " + shell.Quote(paths[0]), "dstack logs " + s.Name + " > fleet.log", readResult}
}

func (s Spec) dstackMachines(job *Job, task yamldoc.Value) yamldoc.Value {
	w := s.Workers.Prefill
	switch {
	case s.image() != "":
		task = task.With("image", yamldoc.String(s.image()))
	case w.Holder == nil:
		job.warnf("with no service file and no --image the task runs dstack's default image, not the engine's UCX")
	default:
		task = copyKeys(task, dstackImageKeys, w.Holder, w.Root)
	}
	if auth, _ := s.registryAuth(job); w.Root.Get("registry_auth").IsMap() {
		task = task.With("registry_auth", auth)
	}
	if s.Multipath {
		task = task.With("privileged", yamldoc.Bool(true))
		job.warnf("--multipath makes the task privileged, and its image must have %s", multipath.LibraryName)
	} else {
		task = copyKeys(task, []string{"privileged"}, w.Holder, w.Root)
	}
	task = copyKeys(task, dstackPlaceKeys, w.Holder, w.Root)
	switch {
	case s.Fleets != nil:
		task = task.With("fleets", texts(s.Fleets...))
	case len(w.Root.Get("fleets").Items())+len(w.Root.Get("instances").Items()) > 0:
		task = copyKeys(task, []string{"fleets", "instances"}, w.Root)
	default:
		job.warnf("no fleet is named, so dstack may take any with placement: cluster; --fleet names the workers'")
	}
	for _, role := range unit.Roles() {
		for _, command := range s.Workers.Of(role).Holder.Get("commands").Items() {
			if installsPackages.MatchString(command.Text()) {
				job.warnf("the workers install packages as they start, and the task does not; if NIXL or UCX is among them, copy those commands into it")
			}
		}
	}
	return task
}

func (s Spec) dstackEnv(job *Job) []string {
	var env []string
	if s.Secret != "" {
		env = append(env, "KVTUNE_TOKEN=${{ secrets."+s.Secret+" }}")
	}
	for _, variable := range s.libraryEnv(job) {
		env = append(env, variable.Name+"="+variable.Value)
	}
	_, passed := s.registryAuth(job)
	return append(env, passed...)
}

// registryAuth is the workers', and the variables that it needs passed through. A password that is written out is not copied.
func (s Spec) registryAuth(job *Job) (auth yamldoc.Value, passed []string) {
	auth = yamldoc.Map()
	for _, entry := range s.Workers.Prefill.Root.Get("registry_auth").Entries() {
		value := entry.Value.Text()
		if (entry.Name() != "username" || redact.HoldsSecret(value)) && !wholeReference.MatchString(value) {
			name := "REGISTRY_" + strings.ToUpper(entry.Name())
			value = "${{ env." + name + " }}"
			job.warnf("the registry's %s is not copied; export it as %s before dstack apply", entry.Name(), name)
		}
		for _, match := range envReference.FindAllStringSubmatch(value, -1) {
			if !slices.Contains(passed, match[1]) {
				passed = append(passed, match[1])
			}
		}
		auth = auth.With(entry.Name(), yamldoc.String(value))
	}
	return auth, passed
}

// dstackNodes uses node groups only where the roles' machines differ, since dstack before 0.21.2 has none.
func (s Spec) dstackNodes(job *Job, task, commands yamldoc.Value) yamldoc.Value {
	group := func(to yamldoc.Value, nodes int, w Worker) yamldoc.Value {
		return copyKeys(to.With("nodes", yamldoc.Int(nodes)), []string{"resources"}, w.Holder).With("commands", commands)
	}
	prefill, decode := s.Workers.Prefill, s.Workers.Decode
	if prefill.Holder == nil {
		return task.With("nodes", yamldoc.Int(job.Nodes)).With("resources", yamldoc.Map().With("gpu", yamldoc.Quoted("1.."))).With("commands", commands)
	}
	if prefill.Holder.Get("resources").Flow() == decode.Holder.Get("resources").Flow() {
		return group(task, job.Nodes, prefill)
	}
	return task.With("groups", yamldoc.List(
		group(yamldoc.Map().With("name", yamldoc.String(string(unit.Prefill))), s.nodes().Prefill, prefill),
		group(yamldoc.Map().With("name", yamldoc.String(string(unit.Decode))), s.nodes().Decode, decode)))
}
