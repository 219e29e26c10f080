package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/result"
)

// release is set by scripts/release. Other builds have the version that Go derives from git.
var release string

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok && release == "" && info.Main.Version != "(devel)" {
		return cmp.Or(info.Main.Version, "devel")
	}
	return cmp.Or(release, "devel")
}

// A build describes this binary.
type build struct {
	result.Header
	Version  string `json:"kvtune_version"`
	Commit   string `json:"commit,omitempty"`
	Go       string `json:"go"`
	Platform string `json:"platform"`
	LoadsUCX bool   `json:"loads_ucx"`
}

func thisBuild() build {
	settings := map[string]string{}
	if info, ok := debug.ReadBuildInfo(); ok {
		for _, setting := range info.Settings {
			settings[setting.Key] = setting.Value
		}
	}
	return build{
		Header: result.HeaderOf("version"), Version: version(), Commit: settings["vcs.revision"],
		Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		LoadsUCX: runtime.GOOS == "linux" && !slices.Contains(strings.Split(settings["-tags"], ","), "noucx"),
	}
}

func (b build) String() string {
	ability := "This build can load NIXL and UCX."
	if !b.LoadsUCX {
		ability = "This build cannot load NIXL or UCX: its trials use the builtin transport."
	}
	return fmt.Sprintf("kvtune %s (%s, %s)\n%s\n", b.Version, b.Platform, b.Go, ability)
}

func printVersion(cmd *cobra.Command, _ []string) error {
	if wantsJSON(cmd) {
		return emit(cmd, thisBuild(), nil)
	}
	_, err := fmt.Fprint(cmd.OutOrStdout(), thisBuild())
	return err
}

// addVersion gives root the version command, and --version.
func addVersion(root *cobra.Command) {
	root.AddCommand(&cobra.Command{
		Use:   "version",
		Short: "Print the version, and whether this build can load NIXL and UCX",
		Example: `  kvtune version
  kvtune version --json`,
		Args: cobra.NoArgs,
		RunE: printVersion,
	})
	// Cobra's own --version knows nothing of --json.
	wanted := root.Flags().Bool("version", false, "print the version")
	root.RunE = func(cmd *cobra.Command, args []string) error {
		if *wanted {
			return printVersion(cmd, args)
		}
		return cmd.Help()
	}
}
