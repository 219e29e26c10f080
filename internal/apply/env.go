package apply

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/alerts"
	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// An EnvDocument is the output of kvtune env.
type EnvDocument struct {
	result.Header
	Format   deploy.Format `json:"format"`
	Role     unit.Role     `json:"role,omitempty"`
	Env      ucxenv.Pair   `json:"env"`
	Text     string        `json:"text"`
	Files    []string      `json:"files,omitempty"` // the Kustomize patches that were written
	Warnings []string      `json:"warnings"`
	Pending  string        `json:"pending,omitempty"` // what is left for --stage tx
}

// Env fills block with the settings of source, and renders it. For Kustomize it also writes the patches into folder.
func Env(source Source, block deploy.Block, folder string) (*EnvDocument, error) {
	source.WithDevices = source.WithDevices || !block.Format.ForContainers()
	loaded, err := source.load(block.Role)
	if err != nil {
		return nil, err
	}
	block.Tuning = loaded.Tuning
	document := &EnvDocument{
		Header: result.HeaderOf("env"), Format: block.Format, Role: block.Role,
		Warnings: append(loaded.warnings, report.BlockCaveats(block)...),
	}
	step, pending, err := block.Step()
	if err == nil {
		document.Text, err = step.Text()
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", source.Result, err)
	}
	document.Env, document.Pending = step.Env, pending
	if block.Format == deploy.Kustomize {
		err = document.writePatches(block, folder)
	}
	return document, err
}

func (d *EnvDocument) writePatches(block deploy.Block, folder string) error {
	edits, err := block.Patches(folder)
	if err != nil {
		return err
	}
	env := unit.PerRole[ucxenv.Set](d.Env)
	for _, change := range edits.Changes {
		patch := change.Workers[0]
		d.Files, *env.Of(patch.Role) = append(d.Files, change.Path), patch.Env
	}
	d.Env, d.Pending, d.Warnings = ucxenv.Pair(env), edits.Pending, append(d.Warnings, edits.Warnings...)
	return edits.Write()
}

// AlertsFormat is the one format of kvtune env that holds no env.
const AlertsFormat deploy.Format = "alerts"

// An AlertsDocument is the output of kvtune env in that format.
type AlertsDocument struct {
	result.Header
	Format deploy.Format `json:"format"`
	alerts.File
}

// Alerts makes Prometheus rules from the saved result at path.
func Alerts(path string) (*AlertsDocument, error) {
	tuned, err := loadTuned(path)
	if err != nil {
		return nil, err
	}
	file, err := alerts.For(tuned, path)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &AlertsDocument{result.HeaderOf("env"), AlertsFormat, file}, nil
}
