package apply

import (
	"cmp"
	"context"
	"errors"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
)

// An InjectRequest is which settings go into which files, and how.
type InjectRequest struct {
	Source
	Paths          []string // files and folders
	Names          deploy.Names
	Rollout        deploy.Rollout
	MultipathImage string
	Write          bool
}

// Inject works out the edits, and makes them if the request says so. After an error or an interrupt, no file is changed.
func Inject(ctx context.Context, r InjectRequest) (*report.Injection, error) {
	loaded, err := r.load("")
	if err != nil {
		return nil, err
	}
	edits, err := deploy.Inject(r.Paths, deploy.Request{
		Tuning: loaded.Tuning, Names: r.Names, Rollout: r.Rollout, MultipathImage: r.MultipathImage,
		Sources: []string{r.Result, r.EnvFiles.Prefill, r.EnvFiles.Decode},
	})
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return nil, err
	}
	if r.GPUs > 0 && !edits.HasPreset {
		return nil, finding.WithHint(errors.New("--gpu and --gpus add advice to a dstack preset's prompt, and none of these files is a preset"),
			"leave them out; kvtune plan prints the split and the router policy")
	}
	if r.Write {
		if err := edits.Write(); err != nil {
			return nil, err
		}
	}
	document := &report.Injection{
		Header: result.HeaderOf("inject"), Warnings: append(loaded.warnings, edits.Warnings...), Pending: edits.Pending, Unapplied: edits.Unapplied,
	}
	for _, change := range edits.Changes {
		document.Files = append(document.Files, report.InjectedFile{Path: change.Path, Changed: change.Changed(), Workers: change.Workers, Diff: change.Diff()})
		document.Changed = document.Changed || change.Changed()
	}
	document.Written = r.Write && document.Changed
	return document, nil
}
