package live

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
)

// A workload is the pods of one role under one controller, old and new.
type workload struct {
	role   unit.Role
	labels map[string]string // that all of its pods have
}

// Controllers number the groups of one workload, and hash its revisions.
var (
	ordinal     = regexp.MustCompile(`-\d+\b`)
	perPodLabel = regexp.MustCompile(`hash|revision|index|generation|uid|pod-name|group-key|^topology\.`)
)

func (p *pod) owner() string {
	name := p.Metadata.Name
	for _, owner := range p.Metadata.OwnerReferences {
		name = strings.TrimSuffix(owner.Name, "-"+p.Metadata.Labels["pod-template-hash"])
	}
	return ordinal.ReplaceAllString(name, "")
}

// checkOneDeployment refuses pods that may be of several deployments, whose workers never meet.
func (d *Deployment) checkOneDeployment() error {
	workloads := map[string]*workload{}
	var count unit.PerRole[int]
	for _, r := range d.listed {
		on, _ := r.platform.(*inPod)
		name, labels := fmt.Sprintf("%s (%s)", on.pod.owner(), r.Role), on.pod.Metadata.Labels
		if r.ending {
			continue
		} else if workloads[name] == nil {
			workloads[name] = &workload{r.Role, maps.Clone(labels)}
			*count.Of(r.Role)++
		}
		maps.DeleteFunc(workloads[name].labels, func(key, value string) bool { return labels[key] != value || perPodLabel.MatchString(key) })
	}
	whole := wholeDeployments(workloads)
	// One role may well have several workloads, such as one for each kind of GPU. A selector says that this is so.
	if max(count.Prefill, count.Decode) < 2 || (d.target.Kubectl.Selector != "" && len(whole) < 2) {
		return nil
	}
	var lines []string
	for _, selector := range slices.Sorted(maps.Keys(whole)) {
		lines = append(lines, fmt.Sprintf("--selector %s: %s", shell.Quote(strings.TrimPrefix(d.target.Kubectl.Selector+","+selector, ",")), finding.Some(whole[selector])))
	}
	if len(whole) == 0 {
		for _, name := range slices.Sorted(maps.Keys(workloads)) {
			lines = append(lines, name+": "+strings.Join(shell.Assignments(workloads[name].labels), " "))
		}
	}
	return finding.WithHint(fmt.Errorf("%s has the workers of several deployments\n%s", d.Name, strings.Join(lines, "\n")),
		"choose one with a --selector that matches its prefill and its decode pods, as in --selector 'app in (a-prefill,a-decode)'")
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
