package main

import (
	"fmt"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/apply"
	"github.com/kvtune/kvtune/internal/deploy"
)

func newEnvCommand() *cobra.Command {
	block := deploy.Block{Format: deploy.Shell}
	var (
		source apply.Source
		gpus   gpuFlags
		folder string
		update rolloutFlags
	)
	cmd := &cobra.Command{
		Use:   "env --from FILE",
		Short: "Print the env of a saved result, for a shell or a deployment file",
		Long: `Print the env of a saved result, quoted for the reader that --format names.

--format kustomize also writes kvtune-prefill.yaml and kvtune-decode.yaml, patches for llm-d's Deployments.
For dstack, k8s, kustomize and compose, the TX segment grows only as far as is safe beside running workers.
To edit your own files, and to have the new values checked against those in them, use kvtune inject.

--format alerts prints no env, but Prometheus rules that fire when KV transfers are slow, fail or stop.`,
		Example: `  eval "$(kvtune env --from kv.json --role decode)"
  kvtune env --from kv.json --format dstack-prompt --gpu L40S --gpus 4
  kvtune env --from kv.json --format kustomize --dir overlays/tcp
  kvtune env --from kv.json --format compose --prefill p0 --decode d0 > compose.override.yaml
  kvtune env --from kv.json --format alerts > kv-rules.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkEnvFlags(cmd, block); err != nil {
				return err
			}
			if block.Format == apply.AlertsFormat {
				return runAlerts(cmd, source.Result)
			}
			if err := gpus.resolve(&source); err != nil {
				return err
			}
			block.Rollout = update.rollout()
			return runEnv(cmd, source, block, folder)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&source.Result, "from", "", "the `file` that kvtune tune --out saved")
	flags.BoolVar(&source.WithDevices, "with-devices", false, "keep the result's UCX_NET_DEVICES in a block for containers")
	flags.Var(choiceFlag(&block.Format, append(deploy.Formats(), apply.AlertsFormat)...), "format", "the block's `format`: shell, dotenv, dstack, dstack-prompt, k8s, kustomize, compose, json or alerts")
	flags.Var(roleFlag(&block.Role), "role", "print one role only (default both)")
	flags.StringVar(&block.Names.Prefill, "prefill", "prefill", "the `name` of the prefill Compose service or Deployment")
	flags.StringVar(&block.Names.Decode, "decode", "decode", "the `name` of the decode Compose service or Deployment")
	flags.StringVar(&block.Container, "container", "modelserver", "kustomize: the `name` of the server's container")
	flags.StringVar(&folder, "dir", ".", "kustomize: the `folder` for the patches")
	gpus.register(flags)
	update.register(cmd)
	cobra.CheckErr(cmd.MarkFlagRequired("from"))
	return cmd
}

func checkEnvFlags(cmd *cobra.Command, block deploy.Block) error {
	for _, name := range []string{"prefill", "decode", "container", "dir"} {
		used := block.Format == deploy.Kustomize || (block.Format == deploy.Compose && (name == "prefill" || name == "decode"))
		switch flag := cmd.Flags().Lookup(name); {
		case flag.Changed && !used:
			return usagef("--%s has no meaning with --format %s", name, block.Format)
		case flag.Value.String() == "":
			return usagef("--%s needs a value", name)
		}
	}
	for _, name := range []string{"role", "with-devices", "stage", "restart-together"} {
		if block.Format == apply.AlertsFormat && cmd.Flags().Changed(name) {
			return usagef("--%s has no meaning with --format %s", name, block.Format)
		}
	}
	for _, name := range []string{"gpu", "gpus"} {
		if block.Format != deploy.DstackPrompt && cmd.Flags().Changed(name) {
			return usagef("--%s adds advice to a dstack preset's prompt, so it needs --format %s", name, deploy.DstackPrompt)
		}
	}
	if cmd.Flags().Lookup("from").Value.String() == "" {
		return usagef("--from needs a value")
	}
	if block.Role == "" && block.Names.Prefill == block.Names.Decode {
		return usagef("--prefill and --decode name the same worker")
	}
	return nil
}

func runEnv(cmd *cobra.Command, source apply.Source, block deploy.Block, folder string) error {
	document, err := apply.Env(source, block, folder)
	if err != nil {
		return err
	}
	warnAll(document.Warnings)
	for _, path := range document.Files {
		logrus.Infof("wrote %s", path)
	}
	logPending(document.Pending)
	return emitText(cmd, document, document.Text)
}

func runAlerts(cmd *cobra.Command, path string) error {
	document, err := apply.Alerts(path)
	if err != nil {
		return err
	}
	warnAll(document.Warnings)
	return emitText(cmd, document, document.Text)
}

// emitText prints text byte for byte, since a program reads it, or the document under --json.
func emitText[Document any](cmd *cobra.Command, document Document, text string) error {
	if wantsJSON(cmd) {
		return emit(cmd, document, nil)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), text)
	return err
}

func warnAll(warnings []string) {
	for _, warning := range warnings {
		logrus.Warn(warning)
	}
}
