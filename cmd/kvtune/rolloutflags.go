package main

import (
	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/deploy"
)

// rolloutFlags say how new workers will replace the running ones.
type rolloutFlags struct {
	stage    string
	together bool
}

func (f *rolloutFlags) register(cmd *cobra.Command) {
	cmd.Flags().Var(choiceFlag(&f.stage, "rx", "tx"), "stage", "tx: the first step is live on every worker, so raise TX too; rx: raise only the RX segment")
	cmd.Flags().BoolVar(&f.together, "restart-together", false, "no old worker will meet a new one, so set everything at once")
	cmd.MarkFlagsMutuallyExclusive("stage", "restart-together")
}

func (f rolloutFlags) rollout() deploy.Rollout {
	switch {
	case f.stage == "rx":
		return deploy.StageRX
	case f.stage == "tx":
		return deploy.StageTX
	case f.together:
		return deploy.Together
	}
	return deploy.Rolling
}

func logPending(pending string) {
	if pending != "" {
		logrus.Info(pending)
	}
}
