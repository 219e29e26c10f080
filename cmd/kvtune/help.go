package main

import (
	"strings"

	"github.com/spf13/cobra"
)

// pflag writes this after every switch, where it only gets in the way.
const switchValues = "[=true|false]"

func init() {
	cobra.AddTemplateFunc("plainSwitches", func(usages string) string {
		return strings.ReplaceAll(usages, switchValues, strings.Repeat(" ", len(switchValues)))
	})
}

// tidyHelp applies to root and all its commands.
func tidyHelp(root *cobra.Command) {
	root.SetUsageTemplate(strings.ReplaceAll(root.UsageTemplate(), ".FlagUsages", ".FlagUsages | plainSwitches"))
}
