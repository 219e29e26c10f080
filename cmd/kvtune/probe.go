package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/tune"
)

func newProbeCommand() *cobra.Command {
	var (
		peer    peerFlags
		outcome outcomeFlags
		local   = localFlags{trial.Local{MaxMemory: trial.DefaultMaxMemory}}
	)
	cmd := &cobra.Command{
		Use:   "probe [HOST[:PORT]]",
		Short: "Measure the link to an agent, and name its faults",
		Example: `  kvtune probe 10.0.0.5
  kvtune probe 10.0.0.5 --min-gbps 20 --out link.json
  kvtune probe --ssh gpu-1                     # starts the agent there itself
  kvtune probe --kube                          # between a prefill and a decode pod`,
		Args: cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if optionalHost(args) == "" && !cmd.Flags().Changed("ssh") && !peer.ends.target.Given() {
				return usagef("probe needs a HOST that runs kvtune serve, --kube, --dstack RUN, or --ssh HOST")
			}
			if err := outcome.check(cmd); err != nil {
				return err
			}
			m, err := peer.prepare(cmd, optionalHost(args))
			if err != nil {
				return err
			}
			r, err := m.run(tune.Task{}, local.Local)
			m.close()
			if err != nil {
				return err
			}
			stamp(cmd, r)
			return outcome.deliver(cmd, r, r.Link.MultiFlow, report.Probe)
		},
	}
	peer.register(cmd.Flags())
	peer.ends.registerToMeasure(cmd.Flags())
	outcome.register(cmd.Flags())
	local.registerMultipath(cmd.Flags())
	return cmd
}

// stamp says who made a result, and when.
func stamp(cmd *cobra.Command, r *result.Result) {
	r.Header, r.Version, r.Time = result.HeaderOf(cmd.Name()), version(), time.Now().UTC().Truncate(time.Second)
}
