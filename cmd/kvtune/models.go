package main

import (
	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/workload"
	"github.com/kvtune/kvtune/profiles"
)

func newModelsCommand() *cobra.Command {
	dtype := profiles.KV16
	cmd := &cobra.Command{
		Use:   "models [MODEL...]",
		Short: "List the built-in models and GPUs, or size the KV cache of your own model",
		Example: `  kvtune models
  kvtune models --kv-dtype fp8 Qwen/Qwen3-32B ./my-model/config.json`,
		RunE: func(cmd *cobra.Command, names []string) error {
			list := report.ModelList{Header: result.HeaderOf("models"), KVDType: dtype}
			if len(names) == 0 {
				list.GPUs = profiles.GPUs()
				for _, model := range profiles.Models() {
					if model.CheckKVDType(dtype) == nil {
						list.Models = append(list.Models, report.ListModel(model, dtype))
					}
				}
			}
			for _, name := range names {
				model, err := workload.LoadModel(name)
				if err != nil {
					return workloadError(err)
				}
				if err := model.CheckKVDType(dtype); err != nil {
					return usageError{err}
				}
				list.Models = append(list.Models, report.ListModel(model, dtype))
			}
			return emit(cmd, list, (*report.Printer).Models)
		},
	}
	cmd.Flags().Var(kvDTypeFlag(&dtype), "kv-dtype", kvDTypeUsage)
	return cmd
}
