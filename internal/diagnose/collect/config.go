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
	"github.com/kvtune/kvtune/internal/diagnose/settings"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

func (c *collector) configs(context.Context) error {
	var workers []*deploy.Worker
	for _, given := range c.Configs {
		found, routers := 0, len(c.facts.Routers)
		for _, path := range deploymentFiles(given) {
			file, err := deploy.Read(path)
			if err != nil {
				// A parser's message may quote the line that it stumbled on.
				return finding.WithHint(errors.New(c.redactor.Text(err.Error())), "%s", finding.Hint(err))
			}
			for _, router := range file.Routers {
				sheet := settings.Sheet{Source: finding.Printable(path), Origin: settings.File}
				c.scanCommand(&sheet, router.Words, router.Line)
				c.facts.Routers = append(c.facts.Routers, sheet)
			}
			workers = append(workers, file.Workers...)
			found += len(slices.DeleteFunc(slices.Clone(file.Workers), func(w *deploy.Worker) bool { return len(rolesOf(w)) == 0 }))
		}
		if found == 0 && routers == len(c.facts.Routers) {
			return finding.WithHint(fmt.Errorf("%s: found no prefill or decode worker in it", given),
				"--config takes dstack, Kubernetes, Helm values and Compose files; give a worker's env or command line with --prefill-env or --decode-env")
		}
	}
	for _, worker := range deploy.Patched(workers) {
		for _, role := range rolesOf(worker) {
			c.addSheet(role, c.sheetOf(worker))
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

// rolesOf gives both roles to a worker that transfers KV and does not say which way.
func rolesOf(worker *deploy.Worker) []unit.Role {
	switch {
	case worker.Role != "":
		return []unit.Role{worker.Role}
	case worker.Backend != "":
		return []unit.Role{unit.Prefill, unit.Decode}
	}
	return nil
}

func (c *collector) sheetOf(worker *deploy.Worker) settings.Sheet {
	sheet := settings.Sheet{
		Source: finding.Printable(worker.File), Line: worker.Line, Name: c.redactor.Text(worker.Name),
		Origin: settings.File, Complete: worker.Unread() == "",
	}
	for _, v := range worker.Env() {
		setting := settings.Setting{Value: v.Value, Line: v.Line, Opaque: v.Unknown}
		if v.File != worker.File {
			setting.File = finding.Printable(v.File)
		}
		sheet.SetVariable(v.Name, setting, &c.redactor)
	}
	c.scanCommand(&sheet, worker.Words, worker.Line)
	if !sheet.Complete {
		c.facts.Unchecked = append(c.facts.Unchecked, finding.Unchecked{
			What:    "the rest of the env of " + sheet.Name,
			Why:     "it comes from " + c.redactor.Text(worker.Unread()),
			Command: "kvtune diagnose --pid auto  # in the worker's container",
		})
	}
	return sheet
}

// scanCommand places every option at the line where its worker starts.
func (c *collector) scanCommand(sheet *settings.Sheet, words []string, line int) {
	sheet.ScanOptions(strings.ReplaceAll(strings.Join(words, " "), "\n", " "), line, &c.redactor)
}
