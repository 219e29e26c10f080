package main

import (
	"runtime/debug"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/apply"
	"github.com/kvtune/kvtune/internal/unit"
)

type injectFlags struct {
	request apply.InjectRequest // the fields that flags fill directly
	update  rolloutFlags
	gpus    gpuFlags
	check   bool
}

func newInjectCommand() *cobra.Command {
	var f injectFlags
	r := &f.request
	cmd := &cobra.Command{
		Use:   "inject FILE... (--from FILE | --prefill-env FILE --decode-env FILE)",
		Short: "Put the recommendation into your deployment files, and change nothing else",
		Long: `Put the env, and vLLM's connector config, into dstack files, Kubernetes manifests of any operator, Helm
values, Compose files, shell scripts and env files.

It prints a diff, and writes only with --write. A folder means the deployment files in it. Every file is
checked before any is written, and only the lines that set these variables change. A comment records
what kvtune wrote and what it replaced, so that a later run can take it back.

A dstack preset's env is not applied automatically, so there the settings go into its prompt, each with
its reason. With --gpu and --gpus, so do the P:D split and the router policy.

The edit is safe in a rolling update: the TX segment grows only as far as the old workers' RX segment.
--stage tx writes the rest once that step is live, and --restart-together writes all at once.`,
		Example: `  kvtune inject service.dstack.yml --from kv.json           # show the diff
  kvtune inject service.dstack.yml --from kv.json --write
  kvtune inject preset.dstack.yml --from kv.json --gpu L40S --gpus 4 --write
  kvtune inject modelserver/ --from kv.json --stage tx --write  # once the first step is live
  kvtune inject compose.yaml --prefill-env p.env --decode-env d.env --prefill gpu0 --decode gpu1 --check`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) == 0 {
				return usagef("name at least one deployment file or folder")
			}
			return nil
		},
		RunE: f.run,
	}
	flags := cmd.Flags()
	flags.StringVar(&r.Result, "from", "", "the `file` that kvtune tune --out saved")
	flags.StringVar(&r.EnvFiles.Prefill, "prefill-env", "", "an env `file` with the variables for prefill workers")
	flags.StringVar(&r.EnvFiles.Decode, "decode-env", "", "an env `file` with the variables for decode workers")
	flags.BoolVar(&r.WithDevices, "with-devices", false, "also write the result's UCX_NET_DEVICES")
	flags.StringArrayVar(&r.Names.Prefill, "prefill", nil, "the `name` of a prefill group, object, service or env file (repeatable)")
	flags.StringArrayVar(&r.Names.Decode, "decode", nil, "the `name` of a decode group, object, service or env file (repeatable)")
	flags.BoolVar(&r.Multipath, "multipath", false, "write the result's Multipath TCP set-up and env, for dstack and Kubernetes")
	flags.StringVar(&r.MultipathImage, "multipath-image", "", "the `image` of the init container that sets it up (default the one named before, else each worker's)")
	flags.BoolVar(&r.Write, "write", false, "apply the diff")
	flags.BoolVar(&f.check, "check", false, "exit with 3 while any of the recommendation is not applied")
	f.gpus.register(flags)
	f.update.register(cmd)
	cmd.MarkFlagsMutuallyExclusive("write", "check")
	return cmd
}

func (f *injectFlags) resolve(paths []string) (apply.InjectRequest, error) {
	r := f.request
	r.Paths, r.Rollout = paths, f.update.rollout()
	switch {
	case r.MultipathImage != "" && !r.Multipath:
		return r, usagef("--multipath-image goes with --multipath")
	case r.Result != "" && r.EnvFiles == unit.PerRole[string]{}:
	case r.Multipath:
		return r, usagef("--multipath goes with --from alone")
	case r.Result != "" || r.EnvFiles.Prefill == "" || r.EnvFiles.Decode == "":
		return r, usagef("give either --from, or both --prefill-env and --decode-env")
	}
	err := f.gpus.resolve(&r.Source)
	return r, err
}

func (f *injectFlags) run(cmd *cobra.Command, paths []string) error {
	request, err := f.resolve(paths)
	if err != nil {
		return err
	}
	// Parsing a large file leaves much garbage. Collecting it less often is faster, and the limit bounds the memory.
	debug.SetGCPercent(400)
	debug.SetMemoryLimit(int64(265 * unit.MiB))
	document, err := apply.Inject(cmd.Context(), request)
	if err != nil {
		return err
	}
	if err := emitText(cmd, document, document.Diff()); err != nil {
		return err
	}
	warnAll(document.Warnings)
	for _, file := range document.Files {
		for _, w := range file.Workers {
			logrus.Debugf("%s:%d: %s has role %q", file.Path, w.Line, w.Name, w.Role)
		}
		logrus.Info(document.Status(file))
	}
	for _, part := range document.Unapplied {
		logrus.Warn("not applied: " + part)
	}
	logPending(document.Pending)
	if f.check && !document.UpToDate() {
		return errVerdict
	}
	return nil
}
