package live

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// A pod is the part of Kubernetes' object that the worker model does not read.
type pod struct {
	Metadata struct {
		Name, Namespace, UID string
		Labels, Annotations  map[string]string
		DeletionTimestamp    *time.Time
		OwnerReferences      []struct{ Kind, Name string }
	}
	Spec struct {
		NodeName                        string
		Containers, EphemeralContainers []container
		SecurityContext                 securityContext
		Volumes                         []struct {
			Name     string
			EmptyDir *struct{}
		}
	}
	Status struct {
		Phase, Reason, PodIP                          string
		ContainerStatuses, EphemeralContainerStatuses []containerStatus
	}

	text string // the whole object
}

type container struct {
	Name, Image         string
	TargetContainerName string // of an ephemeral one
	Env                 []struct{ Name, Value string }
	Ports               []struct {
		Name          string
		ContainerPort uint16
	}
	Resources struct {
		Limits struct{ Memory json.RawMessage }
	}
	VolumeMounts []struct {
		Name, MountPath string
		ReadOnly        bool
	}
	SecurityContext                             securityContext
	ReadinessProbe, LivenessProbe, StartupProbe struct {
		HTTPGet struct{ Port json.RawMessage } // a number or a name
	}
}

type securityContext struct {
	RunAsUser    *int64
	RunAsNonRoot bool
}

type containerStatus struct {
	Name             string
	Ready            bool
	RestartCount     int
	State, LastState struct {
		Running    *struct{}
		Waiting    *struct{ Reason string }
		Terminated *struct {
			ExitCode   int
			Reason     string
			FinishedAt time.Time
		}
	}
}

func parsePod(text []byte) (*pod, error) {
	p := &pod{text: string(text)}
	if err := json.Unmarshal(text, p); err != nil {
		return nil, fmt.Errorf("kubectl printed something other than a pod: %w", err)
	}
	return p, nil
}

func (p *pod) container(name string) (container, containerStatus) {
	var found container
	var status containerStatus
	for _, c := range slices.Concat(p.Spec.Containers, p.Spec.EphemeralContainers) {
		if c.Name == name {
			found = c
		}
	}
	for _, s := range slices.Concat(p.Status.ContainerStatuses, p.Status.EphemeralContainerStatuses) {
		if s.Name == name {
			status = s
		}
	}
	return found, status
}

// over reports whether the pod has ended for good, as one does that was evicted.
func (p *pod) over() bool { return p.Status.Phase == "Succeeded" || p.Status.Phase == "Failed" }

func (p *pod) instance(name, containerName string) worker.Instance {
	c, status := p.container(containerName)
	i := worker.Instance{
		Name: name, Node: p.Spec.NodeName, Image: c.Image,
		Running: status.State.Running != nil, Ready: status.Ready, Restarts: status.RestartCount,
	}
	if exit := cmp.Or(status.State.Terminated, status.LastState.Terminated); exit != nil {
		i.LastExit = &worker.Exit{
			Code: exit.ExitCode, Reason: exit.Reason, OOMKilled: exit.Reason == "OOMKilled", Ago: ago(exit.FinishedAt),
		}
	}
	switch {
	case status.State.Waiting != nil:
		i.State = status.State.Waiting.Reason
	case status.State.Terminated != nil:
		i.State = "exited"
	case !i.Running:
		i.State = cmp.Or(p.Status.Reason, p.Status.Phase)
	}
	return i
}

func ago(then time.Time) unit.Duration {
	return unit.Duration(max(time.Since(then), 0).Round(time.Second))
}

func (p *pod) address() netip.Addr {
	address, _ := netip.ParseAddr(p.Status.PodIP) // a pod that has not started has none
	return address
}

// httpPorts are those that the pod declares for metrics, and the others on which it declares HTTP.
func (p *pod) httpPorts(c container) (forMetrics, others []uint16) {
	forMetrics = []uint16{port(p.Metadata.Annotations["prometheus.io/port"])}
	for _, v := range c.Env {
		if v.Name == "DYN_SYSTEM_PORT" {
			forMetrics = append(forMetrics, port(v.Value))
		}
	}
	named := map[string]uint16{}
	for _, declared := range c.Ports {
		named[declared.Name] = declared.ContainerPort
		if strings.Contains(declared.Name, "metrics") {
			forMetrics = append(forMetrics, declared.ContainerPort)
		}
	}
	for _, probed := range []json.RawMessage{c.ReadinessProbe.HTTPGet.Port, c.LivenessProbe.HTTPGet.Port, c.StartupProbe.HTTPGet.Port} {
		if text := strings.Trim(string(probed), `"`); text != "" {
			others = append(others, cmp.Or(named[text], port(text)))
		}
	}
	return forMetrics, append(others, named["http"])
}

// scratchFolders are the container's emptyDirs.
func (p *pod) scratchFolders(c container) (folders []string) {
	for _, mount := range c.VolumeMounts {
		for _, volume := range p.Spec.Volumes {
			if volume.Name == mount.Name && volume.EmptyDir != nil && !mount.ReadOnly {
				folders = append(folders, mount.MountPath)
			}
		}
	}
	return folders
}
