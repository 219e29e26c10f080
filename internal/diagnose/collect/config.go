package collect

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/finding"
)

func (c *collector) configs(context.Context) error {
	var servers []*deploy.Server
	for _, given := range c.Configs {
		found, routers := 0, len(c.facts.Routers)
		for _, path := range deploymentFiles(given) {
			file, err := deploy.Read(path)
			if err != nil {
				// A parser's message may quote the line that it stumbled on.
				return finding.WithHint(errors.New(c.redactor.Text(err.Error())), "%s", finding.Hint(err))
			}
			for _, router := range file.Routers {
				c.facts.Routers = append(c.facts.Routers, router.Worker(&c.redactor))
			}
			servers = append(servers, file.Servers...)
			found += len(slices.DeleteFunc(slices.Clone(file.Servers), func(s *deploy.Server) bool { return len(s.Roles()) == 0 }))
		}
		if found == 0 && routers == len(c.facts.Routers) {
			return finding.WithHint(fmt.Errorf("%s: found no prefill or decode worker in it", given),
				"--config takes dstack, Kubernetes, Helm values and Compose files; give a worker's env or command line with --prefill-env or --decode-env")
		}
	}
	for _, server := range deploy.Patched(servers) {
		w := server.Worker(&c.redactor)
		for _, role := range server.Roles() {
			c.add(role, w)
		}
		if server.Unread() != "" && len(server.Roles()) > 0 {
			c.facts.Unchecked = append(c.facts.Unchecked, finding.Unchecked{
				What:    "the rest of the env of " + w.Name,
				Why:     "it comes from " + c.redactor.Text(server.Unread()),
				Command: "kvtune diagnose --pid auto  # in the worker's container",
			})
		}
	}
	return nil
}

// deploymentFiles gives the YAML files in a folder, or else the path itself.
func deploymentFiles(path string) []string {
	entries, err := os.ReadDir(path)
	if err != nil {
		return []string{path}
	}
	var files []string
	for _, entry := range entries {
		if kind := strings.ToLower(filepath.Ext(entry.Name())); (kind == ".yaml" || kind == ".yml") && !strings.HasPrefix(entry.Name(), "._") {
			files = append(files, filepath.Join(path, entry.Name()))
		}
	}
	return files
}
