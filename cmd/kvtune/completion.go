package main

import (
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

type completionDocument struct {
	result.Header
	Shell  string `json:"shell"`
	Script string `json:"script"`
}

// addCompletion gives root the completion command, and every flag its values. It comes after all other commands.
func addCompletion(root *cobra.Command) {
	generators := map[string]func(io.Writer) error{
		"bash": func(out io.Writer) error { return root.GenBashCompletionV2(out, true) },
		"zsh":  root.GenZshCompletion,
		"fish": func(out io.Writer) error { return root.GenFishCompletion(out, true) },
	}
	root.AddCommand(&cobra.Command{
		Use:   "completion bash|zsh|fish",
		Short: "Print the script that completes kvtune's commands, flags and values in a shell",
		Example: `  source <(kvtune completion bash)             # needs the bash-completion package
  kvtune completion zsh > "${fpath[1]}/_kvtune"
  kvtune completion fish > ~/.config/fish/completions/kvtune.fish`,
		ValidArgs: []cobra.Completion{"bash", "zsh", "fish"},
		RunE: func(cmd *cobra.Command, args []string) error {
			if len(args) != 1 || generators[args[0]] == nil {
				return usagef("name one shell: %s", strings.Join(cmd.ValidArgs, ", "))
			}
			if !wantsJSON(cmd) {
				return generators[args[0]](cmd.OutOrStdout())
			}
			var script strings.Builder
			if err := generators[args[0]](&script); err != nil {
				return err
			}
			return emit(cmd, completionDocument{result.HeaderOf(cmd.Name()), args[0], script.String()}, nil)
		},
	})
	completeValues(root)
}

// completeValues derives completions from what --help shows of each flag and argument, so a new flag needs no code here.
func completeValues(cmd *cobra.Command) {
	cmd.Flags().VisitAll(func(flag *pflag.Flag) {
		if complete := valuesOf(flag); complete != nil {
			_ = cmd.RegisterFlagCompletionFunc(flag.Name, complete) // fails, harmlessly, where the command has its own
		}
	})
	_, arguments, _ := strings.Cut(cmd.Use, " ")
	takesFiles := strings.HasPrefix(strings.TrimPrefix(arguments, "["), "FILE")
	if !takesFiles && cmd.ValidArgsFunction == nil && cmd.ValidArgs == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	for _, sub := range cmd.Commands() {
		completeValues(sub)
	}
}

// valuesOf is nil where the shell's own completion of paths is right.
func valuesOf(flag *pflag.Flag) cobra.CompletionFunc {
	kind, _ := pflag.UnquoteUsage(flag)
	switch {
	case flag.Name == "model":
		return completeModels
	case flag.Name == "gpu":
		return completeGPUs
	case flag.Name == "kv-dtype":
		dtypes := []cobra.Completion{"auto", string(profiles.KV16), string(profiles.KV8), string(profiles.KVDeepSeek)}
		return cobra.FixedCompletions(dtypes, cobra.ShellCompDirectiveNoFileComp)
	case flag.Name == "ssh":
		return completeSSHHosts
	case flag.Name == "env" && kind == "NAME=VALUE":
		return completeUCXOptions
	case strings.Contains(flag.Value.Type(), "|"):
		return cobra.FixedCompletions(strings.Split(flag.Value.Type(), "|"), cobra.ShellCompDirectiveNoFileComp)
	case flag.Name == "stage": // a choice of one
		return cobra.FixedCompletions([]cobra.Completion{flag.Value.Type()}, cobra.ShellCompDirectiveNoFileComp)
	case kind == "folder":
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	case kind == "" || kind == "path" || strings.Contains(strings.ToLower(kind), "file"):
		return nil
	}
	return cobra.NoFileCompletions
}

// completeModels falls back to paths, for a config.json.
func completeModels(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var names []string
	for _, model := range profiles.Models() {
		names = append(names, model.Name)
	}
	return startingWith(typed, names), cobra.ShellCompDirectiveDefault
}

func completeGPUs(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var names []string
	for _, gpu := range profiles.GPUs() {
		names = append(names, gpu.Name)
	}
	return startingWith(typed, names), cobra.ShellCompDirectiveNoFileComp
}

func completeUCXOptions(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	names := []string{
		ucxenv.TXSegSize, ucxenv.RXSegSize, ucxenv.SendBuffer, ucxenv.RecvBuffer, ucxenv.MaxIOV, ucxenv.PutEnable,
		ucxenv.RndvScheme, ucxenv.RMAPipeline, ucxenv.MaxRMARails, ucxenv.NetDevices,
	}
	for i := range names {
		names[i] += "="
	}
	return startingWith(typed, names), cobra.ShellCompDirectiveNoFileComp | cobra.ShellCompDirectiveNoSpace
}

func completeSSHHosts(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	home, _ := os.UserHomeDir() // without one, no config is found
	return startingWith(typed, remote.Aliases(filepath.Join(home, ".ssh"))), cobra.ShellCompDirectiveNoFileComp
}

func startingWith(typed string, names []string) []cobra.Completion {
	return slices.DeleteFunc(names, func(name string) bool { return !strings.HasPrefix(strings.ToLower(name), strings.ToLower(typed)) })
}
