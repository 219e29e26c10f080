package live

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
)

// A workload is the pods of one role under one controller, old and new.
type workload struct {
	role   unit.Role
	model  string
	labels map[string]string // that all of its pods have
}

// Controllers number the groups of one workload, and hash its revisions.
var (
	ordinal     = regexp.MustCompile(`(?:-\d+)+$`)
	perPodLabel = regexp.MustCompile(`hash|revision|index|generation|uid|pod-name|group-key|^topology\.`)
)

// owner is "" for a pod that has none.
func (p *pod) owner() string {
	if len(p.Metadata.OwnerReferences) == 0 {
		return ""
	}
	name := p.Metadata.OwnerReferences[0].Name
	if deployment, found := strings.CutSuffix(name, "-"+p.Metadata.Labels["pod-template-hash"]); found {
		return deployment
	}
	return ordinal.ReplaceAllString(name, "")
}

// checkOneDeployment refuses pods that may be of several deployments, whose workers never meet.
func (d *Deployment) checkOneDeployment() error {
	workloads := map[string]*workload{}
	var shared map[string]string
	for _, r := range d.listed {
		if r.ending || r.Role == "" {
			continue
		}
		on, _ := r.platform.(*inPod)
		model := r.Spec.Option(engine.Model)
		name, labels := fmt.Sprintf("%s (%s)", cmp.Or(r.owner, model, "pods"), r.Role), on.pod.Metadata.Labels
		if workloads[name] == nil {
			workloads[name] = &workload{role: r.Role, labels: maps.Clone(labels)}
		}
		workloads[name].model = cmp.Or(workloads[name].model, model)
		if shared == nil {
			shared = maps.Clone(labels)
		}
		for _, kept := range []map[string]string{workloads[name].labels, shared} {
			maps.DeleteFunc(kept, func(key, value string) bool { return labels[key] != value || perPodLabel.MatchString(key) })
		}
	}
	several, modelsDiffer := false, false
	for _, a := range workloads {
		for _, b := range workloads {
			if a != b && a.role == b.role {
				several, modelsDiffer = true, modelsDiffer || (a.model != b.model && a.model != "" && b.model != "")
			}
		}
	}
	// One role may well have several workloads, such as one for each kind of GPU. A selector says that this is so.
	if !modelsDiffer && (!several || d.target.Kubectl.Selector != "") {
		return nil
	}
	whole, rest := wholeDeployments(workloads), maps.Clone(workloads)
	var lines []string
	for _, selector := range slices.Sorted(maps.Keys(whole)) {
		lines = append(lines, fmt.Sprintf("--selector %s: %s", shell.Quote(strings.TrimPrefix(d.target.Kubectl.Selector+","+selector, ",")), finding.Some(whole[selector])))
		maps.DeleteFunc(rest, func(name string, _ *workload) bool { return slices.Contains(whole[selector], name) })
	}
	for _, name := range slices.Sorted(maps.Keys(rest)) {
		lines = append(lines, name+": "+cmp.Or(strings.Join(shell.Assignments(rest[name].labels), " "), "no labels"))
	}
	hint := "choose one with a --selector that matches its prefill and its decode pods, as in --selector 'app in (a-prefill,a-decode)'"
	if common := shell.Assignments(shared); len(common) > 0 && !modelsDiffer {
		hint += "; if all these are one, say so with --selector " + common[0]
	}
	return finding.WithHint(fmt.Errorf("%s may have several deployments\n%s", d.Name, strings.Join(lines, "\n")), "%s", hint)
}

// wholeDeployments finds the label that parts the workloads into the most groups with both roles, and gives those by their selector.
func wholeDeployments(workloads map[string]*workload) (best map[string][]string) {
	groups := map[string]map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(workloads)) {
		for key, value := range workloads[name].labels {
			if groups[key] == nil {
				groups[key] = map[string][]string{}
			}
			groups[key][key+"="+value] = append(groups[key][key+"="+value], name)
		}
	}
	for _, key := range slices.Sorted(maps.Keys(groups)) {
		maps.DeleteFunc(groups[key], func(_ string, names []string) bool {
			return len(names) == len(workloads) || !slices.ContainsFunc(names, func(name string) bool { return workloads[name].role != workloads[names[0]].role })
		})
		if len(groups[key]) > len(best) {
			best = groups[key]
		}
	}
	return best
}
