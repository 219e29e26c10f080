package deploy

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// A Deployment is what some files start.
type Deployment struct {
	Workers   unit.PerRole[[]worker.Worker]
	Routers   []worker.Worker
	Unchecked []finding.Unchecked
}

// Describe reads files as Find does, and teaches r their secrets.
func Describe(paths []string, stdin io.Reader, r *redact.Redactor) (d Deployment, err error) {
	servers, routers, err := Find(paths, stdin)
	if err != nil {
		// A parser's message may quote the line that it stumbled on.
		return d, finding.WithHint(errors.New(r.Text(err.Error())), "%s", cmp.Or(finding.Hint(err), "give the file that starts the servers"))
	}
	for _, router := range routers {
		d.Routers = append(d.Routers, router.Worker(r))
	}
	d.Workers = WorkersOf(servers, r)
	for _, server := range servers {
		if server.unread != "" && len(server.Roles()) > 0 {
			d.Unchecked = append(d.Unchecked, finding.Unchecked{
				What: "the rest of the env of " + r.Text(server.Name), Why: "it comes from " + r.Text(server.unread),
				Command: "kvtune diagnose --pid auto  # in the worker's container",
			})
		}
	}
	if len(d.Workers.Prefill)+len(d.Workers.Decode)+len(d.Routers) == 0 {
		return d, finding.WithHint(fmt.Errorf("%s: found no prefill or decode worker; looked for %s", strings.Join(paths, ", "), roleSigns),
			"give the files that start the disaggregated servers")
	}
	return d, nil
}

// WorkersOf describes the servers of each role.
func WorkersOf(servers []*Server, r *redact.Redactor) (workers unit.PerRole[[]worker.Worker]) {
	for _, server := range servers {
		w := server.Worker(r)
		for _, role := range server.Roles() {
			*workers.Of(role) = append(*workers.Of(role), w)
		}
	}
	return workers
}
