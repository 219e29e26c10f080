package live

import (
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// choose keeps the replicas that may move KV as the deployment's workers. It clears the role of one that is not shown to be a worker.
func (d *Deployment) choose(replicas []*Replica) {
	servers, owners := map[unit.Role]bool{}, map[string]bool{}
	for _, r := range replicas {
		if r.isServer {
			servers[r.Role], owners[r.owner] = true, r.owner != ""
		}
	}
	for _, r := range replicas {
		if r.mayDecode && servers[unit.Prefill] {
			r.Role = unit.Decode
		}
		// The other nodes of a worker may only join its first. With a dstack group or a selector, the user has said which are workers.
		chosen := d.target.Dstack != "" || (d.target.Kubectl.Selector != "" && !servers[r.Role])
		why := ""
		switch {
		case r.Role == "" && (r.Spec.IsDynamo() && !r.mayDecode || !r.Spec.Transfers()):
			continue
		case r.Role == "":
			why = "it moves KV, and nothing shows in which role"
		case !r.isServer && !owners[r.owner] && !chosen:
			why, r.Role = "only its name suggests that it is a worker", ""
		case r.ending:
			why = "it is shutting down"
		}
		d.listed = append(d.listed, r)
		if why != "" {
			d.Unchecked = append(d.Unchecked, finding.Unchecked{What: r.Name, Why: why})
		}
	}
}
