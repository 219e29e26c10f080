package main

import (
	"cmp"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

// An injectDocument is the output of inject.
type injectDocument struct {
	result.Header
	Changed   bool           `json:"changed"`
	Written   bool           `json:"written"`
	Files     []injectedFile `json:"files"`
	Warnings  []string       `json:"warnings"`
	Pending   string         `json:"pending,omitempty"`   // what is left for --stage tx
	Unapplied []string       `json:"unapplied,omitempty"` // what is left to do by hand
}

type injectedFile struct {
	Path    string           `json:"path"`
	Changed bool             `json:"changed"`
	Workers []deploy.Outcome `json:"workers,omitempty"`
	Diff    string           `json:"diff,omitempty"`
}

type injectOptions struct {
	source envSource
	names  deploy.Names
	rolloutFlags
	write, check bool
	image        string
}

func newInjectCommand() *cobra.Command {
	var o injectOptions
	cmd := &cobra.Command{
		Use:   "inject FILE... (--from FILE | --prefill-env FILE --decode-env FILE)",
		Short: "Put the recommendation into your deployment files, and change nothing else",
		Long: `Put the env, and vLLM's connector config, into dstack files, Kubernetes manifests of any operator, Helm
values, Compose files, shell scripts and env files.

It prints a diff, and writes only with --write. A folder means the deployment files in it. Every file is
checked before any is written, and only the lines that set these variables change. A comment records
what kvtune wrote and what it replaced, so that a later run can take it back.

The edit is safe in a rolling update: the TX segment grows only as far as the old workers' RX segment.
--stage tx writes the rest once that step is live, and --restart-together writes all at once.`,
		Example: `  kvtune inject service.dstack.yml --from kv.json           # show the diff
  kvtune inject service.dstack.yml --from kv.json --write
  kvtune inject modelserver/ --from kv.json --stage tx --write  # once the first step is live
  kvtune inject compose.yaml --prefill-env p.env --decode-env d.env --prefill gpu0 --decode gpu1 --check`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usagef("name at least one deployment file or folder")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, paths []string) error { return runInject(cmd, paths, o) },
	}
	flags := cmd.Flags()
	flags.StringVar(&o.source.result, "from", "", "the `file` that kvtune tune --out saved")
	flags.StringVar(&o.source.envFiles.Prefill, "prefill-env", "", "an env `file` with the variables for prefill workers")
	flags.StringVar(&o.source.envFiles.Decode, "decode-env", "", "an env `file` with the variables for decode workers")
	flags.BoolVar(&o.source.withDevices, "with-devices", false, "also write the result's UCX_NET_DEVICES")
	flags.StringArrayVar(&o.names.Prefill, "prefill", nil, "the `name` of a prefill group, object, service or env file (repeatable)")
	flags.StringArrayVar(&o.names.Decode, "decode", nil, "the `name` of a decode group, object, service or env file (repeatable)")
	flags.BoolVar(&o.source.multipath, "multipath", false, "write the result's Multipath TCP set-up and env, for dstack and Kubernetes")
	flags.StringVar(&o.image, "multipath-image", "", "the `image` of the init container that sets it up (default the one named before, else each worker's)")
	flags.BoolVar(&o.write, "write", false, "apply the diff")
	flags.BoolVar(&o.check, "check", false, "exit with 3 while any of the recommendation is not applied")
	o.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("write", "check")
	return cmd
}

func runInject(cmd *cobra.Command, paths []string, o injectOptions) error {
	if o.image != "" && !o.source.multipath {
		return usagef("--multipath-image goes with --multipath")
	}
	// Most of what a large file takes is garbage from its parses, so collect late but within a bound.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(int64(265 * unit.MiB))
	tuning, caveats, err := o.source.load()
	if err != nil {
		return err
	}
	plan, err := deploy.Inject(paths, deploy.Request{Tuning: tuning, Names: o.names, Rollout: o.rollout(), Sources: o.source.files(), MultipathImage: o.image})
	if err = cmp.Or(cmd.Context().Err(), err); err == nil && o.write {
		err = plan.Write()
	}
	if err != nil {
		return err
	}
	document := injectDocument{Header: result.HeaderOf("inject"), Warnings: append(caveats, plan.Warnings...), Pending: plan.Pending, Unapplied: plan.Unapplied}
	var diff strings.Builder
	for _, change := range plan.Changes {
		file := injectedFile{Path: change.Path, Changed: change.Changed(), Workers: change.Workers, Diff: change.Diff()}
		document.Files, document.Changed = append(document.Files, file), document.Changed || file.Changed
		diff.WriteString(file.Diff)
	}
	document.Written = o.write && document.Changed
	if err := emitText(cmd, document, diff.String()); err != nil {
		return err
	}
	warnAll(document.Warnings)
	o.logFiles(document)
	for _, part := range document.Unapplied {
		logrus.Warn("not applied: " + part)
	}
	logPending(document.Pending)
	if o.check && (document.Changed || len(document.Unapplied) > 0) {
		return errVerdict
	}
	return nil
}

func (o injectOptions) logFiles(document injectDocument) {
	for _, file := range document.Files {
		for _, w := range file.Workers {
			logrus.Debugf("%s:%d: %s has role %q", file.Path, w.Line, w.Name, w.Role)
		}
		switch {
		case !file.Changed && (len(document.Unapplied) > 0 || slices.ContainsFunc(file.Workers, func(w deploy.Outcome) bool { return w.LeftAlone != "" })):
			logrus.Infof("%s has nothing more that kvtune can change", file.Path)
		case !file.Changed:
			logrus.Infof("%s needs no change", file.Path)
		case o.write:
			logrus.Infof("wrote %s", file.Path)
		case strings.Contains(file.Diff, redact.Mask):
			logrus.Infof("%s is out of date; --write applies the change, and patch cannot, as the diff hides what may be secret", file.Path)
		default:
			logrus.Infof("%s is out of date; --write applies the diff", file.Path)
		}
	}
}
