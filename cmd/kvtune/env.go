package main

import (
	"fmt"
	"maps"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/alerts"
	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// An envDocument is the output of env.
type envDocument struct {
	result.Header
	Format   deploy.Format `json:"format"`
	Role     unit.Role     `json:"role,omitempty"`
	Env      ucxenv.Pair   `json:"env"`
	Text     string        `json:"text"`
	Files    []string      `json:"files,omitempty"` // the Kustomize patches that were written
	Warnings []string      `json:"warnings"`
	Pending  string        `json:"pending,omitempty"` // what is left for --stage tx
}

// alertsFormat is the one format that holds no env.
const alertsFormat deploy.Format = "alerts"

// An alertsDocument is the output of env in that format.
type alertsDocument struct {
	result.Header
	Format deploy.Format `json:"format"`
	alerts.File
}

func newEnvCommand() *cobra.Command {
	block := deploy.Block{Format: deploy.Shell}
	var (
		source envSource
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
  kvtune env --from kv.json --format dstack-prompt
  kvtune env --from kv.json --format kustomize --dir overlays/tcp
  kvtune env --from kv.json --format compose --prefill p0 --decode d0 > compose.override.yaml
  kvtune env --from kv.json --format alerts > kv-rules.yaml`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := checkEnvFlags(cmd, block); err != nil {
				return err
			}
			if block.Format == alertsFormat {
				return runAlerts(cmd, source.result)
			}
			block.Rollout = update.rollout()
			return runEnv(cmd, source, folder, block)
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&source.result, "from", "", "the `file` that kvtune tune --out saved")
	flags.BoolVar(&source.withDevices, "with-devices", false, "keep the result's UCX_NET_DEVICES in a block for containers")
	flags.Var(choiceFlag(&block.Format, append(deploy.Formats(), alertsFormat)...), "format", "the block's `format`: shell, dotenv, dstack, dstack-prompt, k8s, kustomize, compose, json or alerts")
	flags.Var(roleFlag(&block.Role), "role", "print one role only (default both)")
	flags.StringVar(&block.Names.Prefill, "prefill", "prefill", "the `name` of the prefill Compose service or Deployment")
	flags.StringVar(&block.Names.Decode, "decode", "decode", "the `name` of the decode Compose service or Deployment")
	flags.StringVar(&block.Container, "container", "modelserver", "kustomize: the `name` of the server's container")
	flags.StringVar(&folder, "dir", ".", "kustomize: the `folder` for the patches")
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
		if block.Format == alertsFormat && cmd.Flags().Changed(name) {
			return usagef("--%s has no meaning with --format %s", name, block.Format)
		}
	}
	if block.Role == "" && block.Names.Prefill == block.Names.Decode {
		return usagef("--prefill and --decode name the same worker")
	}
	return nil
}

func runEnv(cmd *cobra.Command, source envSource, folder string, block deploy.Block) (err error) {
	document := envDocument{Header: result.HeaderOf("env"), Format: block.Format, Role: block.Role}
	source.withDevices = source.withDevices || !block.Format.ForContainers()
	var tuned *result.Result
	if block.Tuning, tuned, document.Warnings, err = source.loadResult(); err != nil {
		return err
	}
	if caveat := report.ConnectorCaveat(tuned); caveat != "" {
		document.Warnings = append(document.Warnings, caveat)
	}
	document.Warnings = append(document.Warnings, blockCaveats(block)...)
	step, pending, err := block.Step()
	if err == nil {
		document.Text, err = step.Text()
	}
	if err != nil {
		return fmt.Errorf("%s: %w", source.result, err)
	}
	if document.Env, document.Pending = step.Env, pending; block.Format == deploy.Kustomize {
		if err := writePatches(block, folder, &document); err != nil {
			return err
		}
	}
	warnAll(document.Warnings)
	for _, path := range document.Files {
		logrus.Infof("wrote %s", path)
	}
	logPending(document.Pending)
	return emitText(cmd, document, document.Text)
}

func runAlerts(cmd *cobra.Command, path string) error {
	tuned, err := loadTuned(path)
	if err != nil {
		return err
	}
	file, err := alerts.For(tuned, path)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	warnAll(file.Warnings)
	return emitText(cmd, alertsDocument{result.HeaderOf("env"), alertsFormat, file}, file.Text)
}

func writePatches(block deploy.Block, folder string, document *envDocument) error {
	plan, err := block.Patches(folder)
	if err != nil {
		return err
	}
	env := unit.PerRole[ucxenv.Set](document.Env)
	for _, change := range plan.Changes {
		patch := change.Workers[0]
		document.Files, *env.Of(patch.Role) = append(document.Files, change.Path), patch.Env
	}
	document.Env, document.Pending, document.Warnings = ucxenv.Pair(env), plan.Pending, append(document.Warnings, plan.Warnings...)
	return plan.Write()
}

func blockCaveats(block deploy.Block) []string {
	var caveats []string
	if caveat := block.Caveat(); caveat != "" {
		caveats = append(caveats, caveat)
	}
	if block.Env.Prefill[ucxenv.NetDevices]+block.Env.Decode[ucxenv.NetDevices] != "" {
		caveats = append(caveats, ucxenv.NetDevices+" names the interfaces of the tuned hosts; drop it if the workers see others")
	}
	if (block.Format == deploy.Shell || block.Format == deploy.Dotenv) && block.Role == "" && !maps.Equal(block.Env.Prefill, block.Env.Decode) {
		caveats = append(caveats, "the roles differ, so load only one of the two sections; --role prints one alone")
	}
	return caveats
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
