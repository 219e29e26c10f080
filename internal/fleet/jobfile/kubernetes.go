package jobfile

import (
	"cmp"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

const (
	// kubernetesPart is within the 1 MiB that a ConfigMap holds.
	kubernetesPart = 960 * unit.KiB
	workingDir     = "/kvtune"
	// scratchDir is a volume for the unpacked binary, since the root may be read-only or another user's.
	scratchDir = "/tmp"
	// Label marks every object of a job, with the job's name as its value. The key is kvtune's own, since
	// users delete by it, and a common one could match their Helm release of the same name.
	Label     = "kvtune/fleet"
	hostLabel = "kubernetes.io/hostname"
	// networksAnnotation gives a pod its further network devices.
	networksAnnotation = "k8s.v1.cni.cncf.io/networks"
)

// podKeys say where the workers' pods run, and with what rights.
var podKeys = []string{"tolerations", "runtimeClassName", "imagePullSecrets", "hostNetwork", "hostUsers", "securityContext"}

// Namespace is the workers', or "".
func (s Spec) Namespace() string {
	return cmp.Or(s.Workers.Prefill.Namespace, s.Workers.Decode.Namespace)
}

// Kubernetes writes an indexed Job, the headless Service by which its pods find each other, and ConfigMaps with what it ships.
func Kubernetes(s Spec) (*Job, error) {
	switch {
	case s.Workers.Prefill.Dstack || s.Workers.Decode.Dstack:
		return nil, finding.WithHint(errors.New("the workers are those of a dstack file"), "run kvtune fleet init dstack")
	case s.image() == "":
		return nil, finding.WithHint(errors.New("the Job needs the workers' image"), "give their manifests, or --image")
	}
	job := s.start()
	job.steps = s.kubernetesSteps
	parts, commands, err := s.Binary.deliver(job, kubernetesPart)
	if err != nil {
		return nil, err
	}
	secret := ""
	if s.Secret == "" {
		// The name is new each time, so that a Secret that was not deleted is in no later job's way.
		s.Secret = s.Name + "-" + strings.ToLower(rand.Text()[:5])
		secret = "---\n" + s.object("v1", "Secret", s.Secret).With("stringData", one("token", rand.Text())).Document()
	}
	var hosts, configMaps []string
	for rank := range job.Nodes {
		hosts = append(hosts, fmt.Sprintf("%s-%d.%[1]s", s.Name, rank))
	}
	commands = append(commands, "exec "+s.command("--hosts", strings.Join(hosts, ",")))
	var sources []yamldoc.Value
	for i, file := range slices.Concat(parts, s.Extras) {
		name := fmt.Sprintf("%s-file%d", s.Name, i)
		data := yamldoc.Map().With(path.Base(file.Name), yamldoc.Quoted(base64.StdEncoding.EncodeToString(file.Data)))
		configMaps = append(configMaps, s.object("v1", "ConfigMap", name).With("binaryData", data).Document())
		sources = append(sources, yamldoc.Map().With("configMap", one("name", name)))
	}
	service := s.object("v1", "Service", s.Name).With("spec",
		one("clusterIP", "None").With("publishNotReadyAddresses", yamldoc.Bool(true)).With("selector", one(Label, s.Name)))
	template := yamldoc.Map().With("metadata", s.podMetadata()).With("spec", s.pod(job, strings.Join(commands, " &&\n"), sources))
	indexed := s.object("batch/v1", "Job", s.Name).With("spec", one("completionMode", "Indexed").
		With("completions", yamldoc.Int(job.Nodes)).With("parallelism", yamldoc.Int(job.Nodes)).
		// A limit for each index lets the other pods go on when one fails.
		With("backoffLimitPerIndex", yamldoc.Int(0)).
		With("activeDeadlineSeconds", yamldoc.Int(int(s.Duration.Seconds()))).With("template", template))

	const header = "# Written by kvtune fleet init. The result is in the log of the pod with index 0, which --from reads.\n"
	job.Files = []File{{Name: "job.yaml", Data: []byte(header + service.Document() + "---\n" + indexed.Document() + secret), Secret: secret != "" || redact.HoldsSecret(s.Binary.URL)}}
	if len(configMaps) > 0 {
		job.Files = append(job.Files, File{Name: "files.yaml", Data: []byte(strings.Join(configMaps, "---\n"))})
	}
	return job, nil
}

func (s Spec) kubernetesSteps(paths []string) []string {
	kubectl, create := "kubectl", ""
	if namespace := s.Namespace(); namespace != "" {
		kubectl += " -n " + shell.Quote(namespace)
	}
	for _, file := range slices.Backward(paths) {
		create += " -f " + shell.Quote(file)
	}
	ours := fmt.Sprintf("-l %s=%s", Label, s.Name)
	first := ours + ",batch.kubernetes.io/job-completion-index=0"
	return []string{
		// apply would copy each ConfigMap into an annotation, which is too small for it.
		kubectl + " create" + create,
		// Any other wait fails at once while there is no pod.
		fmt.Sprintf("%s wait pod %s --for=create --timeout=1m", kubectl, first),
		// A container has a log once it runs or has ended. One that has ended is never Ready.
		fmt.Sprintf("%s wait pod %s --for=jsonpath='{.status.containerStatuses[0].state.*.startedAt}' --timeout=%.0fm", kubectl, first, s.Duration.Minutes()),
		fmt.Sprintf("%s logs -f --tail=-1 %s > fleet.log", kubectl, first),
		readResult,
		kubectl + " delete secret,job,service,configmap " + ours,
	}
}

func one(key, text string) yamldoc.Value { return yamldoc.Map().With(key, yamldoc.String(text)) }

func (s Spec) object(version, kind, name string) yamldoc.Value {
	metadata := one("name", name)
	if s.Namespace() != "" {
		metadata = metadata.With("namespace", yamldoc.String(s.Namespace()))
	}
	return one("apiVersion", version).With("kind", yamldoc.String(kind)).With("metadata", metadata.With("labels", one(Label, s.Name)))
}

func (s Spec) podMetadata() yamldoc.Value {
	metadata := yamldoc.Map().With("labels", one(Label, s.Name))
	if networks := s.Workers.Prefill.Template.Get("metadata", "annotations", networksAnnotation); networks != nil {
		metadata = metadata.With("annotations", yamldoc.Map().With(networksAnnotation, networks.Copy()))
	}
	return metadata
}

func (s Spec) pod(job *Job, script string, sources []yamldoc.Value) yamldoc.Value {
	w, decode := s.Workers.Prefill, s.Workers.Decode
	if w.Pod.Get("nodeSelector").Flow() != decode.Pod.Get("nodeSelector").Flow() || resourcesOf(w).Flow() != resourcesOf(decode).Flow() {
		job.warnf("the roles ask for different machines and a Job has one pod template, so all its pods are placed as prefill's")
	}
	if decode.Namespace != "" && decode.Namespace != s.Namespace() {
		job.warnf("the roles are in different namespaces, so the Job goes in prefill's")
	}
	if w.Holder == nil {
		job.warnf("without the workers' manifests the pods get no securityContext, and a restricted namespace refuses them")
	}
	pod := one("restartPolicy", "Never").With("subdomain", yamldoc.String(s.Name)).With("automountServiceAccountToken", yamldoc.Bool(false))
	pod = copyKeys(withNodeSelector(job, pod, w), podKeys, w.Pod)
	if w.Pod.Get("hostNetwork").Text() == "true" {
		pod = pod.With("dnsPolicy", yamldoc.String("ClusterFirstWithHostNet"))
	}
	// Two pods on one machine would measure no network.
	apart := one("topologyKey", hostLabel).With("labelSelector", yamldoc.Map().With("matchLabels", one(Label, s.Name)))
	pod = pod.With("affinity", copyKeys(yamldoc.Map(), []string{"nodeAffinity"}, w.Pod.Get("affinity")).
		With("podAntiAffinity", yamldoc.Map().With("requiredDuringSchedulingIgnoredDuringExecution", yamldoc.List(apart))))

	container := one("name", "kvtune").With("image", yamldoc.String(s.image())).With("command", texts("sh", "-c", script)).
		With("env", s.containerEnv(job)).With("resources", containerResources(job, w))
	if s.Multipath {
		// Nothing less lets a container write net.ipv4.tcp_rmem, of which the search tries several sizes.
		container = container.With("securityContext", yamldoc.Map().With("privileged", yamldoc.Bool(true)).
			With("runAsUser", yamldoc.Int(0)).With("runAsNonRoot", yamldoc.Bool(false)))
		job.warnf("--multipath makes the Job's pods privileged, and their image must have %s", multipath.LibraryName)
	} else {
		container = copyKeys(container, []string{"securityContext"}, w.Holder)
	}
	mounts := []yamldoc.Value{one("name", "scratch").With("mountPath", yamldoc.String(scratchDir))}
	volumes := []yamldoc.Value{one("name", "scratch").With("emptyDir", yamldoc.Map())}
	if len(sources) > 0 {
		container = container.With("workingDir", yamldoc.String(workingDir))
		mounts = append(mounts, one("name", "files").With("mountPath", yamldoc.String(path.Join(workingDir, ShippedDir))))
		volumes = append(volumes, one("name", "files").With("projected", yamldoc.Map().With("sources", yamldoc.List(sources...))))
	}
	return pod.With("containers", yamldoc.List(container.With("volumeMounts", yamldoc.List(mounts...)))).With("volumes", yamldoc.List(volumes...))
}

// withNodeSelector leaves out a pin to one host, under which only one of the pods could ever start.
func withNodeSelector(job *Job, pod yamldoc.Value, w Worker) yamldoc.Value {
	selector, selects := yamldoc.Map(), false
	for _, entry := range w.Pod.Get("nodeSelector").Entries() {
		if entry.Name() == hostLabel {
			job.warnf("the workers are pinned to a host, and the pods need one each; the pin is left out, so add a nodeAffinity that lists your hosts")
		} else {
			selector, selects = selector.With(entry.Name(), entry.Value.Copy()), true
		}
	}
	if !selects {
		return pod
	}
	return pod.With("nodeSelector", selector)
}

// resourcesOf also finds those of a Dynamo service, which stand outside its container.
func resourcesOf(w Worker) *yamldoc.Node {
	if resources := w.Holder.Get("resources"); resources != nil {
		return resources
	}
	return w.Template.Get("resources")
}

func containerResources(job *Job, w Worker) yamldoc.Value {
	resources, out := resourcesOf(w), yamldoc.Map()
	if resources == nil {
		job.warnf("found no resources to copy, so each pod asks for one NVIDIA GPU")
		return out.With("limits", yamldoc.Map().With("nvidia.com/gpu", yamldoc.Int(1)))
	}
	// Claims are left out, since they name entries of the workers' own pod.
	for _, kind := range []string{"requests", "limits"} {
		amounts := yamldoc.Map()
		for _, entry := range resources.Get(kind).Entries() {
			switch entry.Name() {
			case "gpu": // Dynamo's short name
				amounts = amounts.With("nvidia.com/gpu", entry.Value.Copy())
			case "custom":
				for _, custom := range entry.Value.Entries() {
					amounts = amounts.With(custom.Name(), custom.Value.Copy())
				}
			default:
				amounts = amounts.With(entry.Name(), entry.Value.Copy())
			}
		}
		if resources.Get(kind) != nil {
			out = out.With(kind, amounts)
		}
	}
	if resources.Get("claims") != nil {
		job.warnf("the workers' resource claims are not copied; add them if they bring the GPU or the network")
	}
	return out
}

func (s Spec) containerEnv(job *Job) yamldoc.Value {
	token := yamldoc.Map().With("secretKeyRef", one("name", s.Secret).With("key", yamldoc.String("token")))
	env := []yamldoc.Value{one("name", "KVTUNE_TOKEN").With("valueFrom", token), one("name", "TMPDIR").With("value", yamldoc.String(scratchDir))}
	for _, variable := range s.libraryEnv(job) {
		env = append(env, one("name", variable.Name).With("value", yamldoc.String(variable.Value)))
	}
	return yamldoc.List(env...)
}
