package main

import (
	"github.com/spf13/cobra"
)

func newRootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "kvtune",
		Short: "Tune UCX for KV cache transfers between prefill and decode workers over plain TCP",
		Example: `  kvtune serve                                     # on the prefill node; prints the next line
  KVTUNE_TOKEN=... kvtune tune HOST --out kv.json  # on the decode node
  kvtune tune --ssh HOST --html kv.html            # or both in one, from the decode node
  kvtune tune --kube --out kv.json                 # or in running pods, from anywhere
  kvtune inject service.dstack.yml --from kv.json --write`,
		SilenceErrors: true,
		SilenceUsage:  true,
	}
	root.PersistentFlags().Bool("json", false, "print one JSON document in place of text")
	root.PersistentFlags().BoolP("verbose", "v", false, "log each step to stderr")
	root.AddCommand(
		newServeCommand(),
		newAttendCommand(),
		newProbeCommand(),
		newTuneCommand(),
		newBenchCommand(),
		newFleetCommand(),
		newEnvCommand(),
		newInjectCommand(),
		newDiagnoseCommand(),
		newExplainCommand(),
		newPlanCommand(),
		newModelsCommand(),
	)
	addVersion(root)
	addCompletion(root)
	tidyHelp(root)
	return root
}
