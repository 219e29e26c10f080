package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
)

type explainDocument struct {
	result.Header
	Explanations []diagnose.Explanation `json:"explanations"`
}

func newExplainCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "explain [ID]",
		Short: "Describe a finding, or list them all",
		Example: `  kvtune explain
  kvtune explain small-segments`,
		Args: cobra.MaximumNArgs(1),
		ValidArgsFunction: func(*cobra.Command, []string, string) (ids []cobra.Completion, _ cobra.ShellCompDirective) {
			for _, e := range diagnose.Explanations() {
				ids = append(ids, cobra.CompletionWithDesc(string(e.ID), e.Title))
			}
			return ids, cobra.ShellCompDirectiveNoFileComp
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			document := explainDocument{result.HeaderOf(cmd.Name()), diagnose.Explanations()}
			if len(args) == 0 {
				return emit(cmd, document, func(p *report.Printer, d explainDocument) { p.Explanations(d.Explanations) })
			}
			nearest, exact := diagnose.Explain(args[0])
			if !exact {
				return usageError{finding.WithHint(fmt.Errorf("there is no finding %q", args[0]), "the nearest is %s; kvtune explain lists them all", nearest.ID)}
			}
			document.Explanations = []diagnose.Explanation{nearest}
			return emit(cmd, document, func(p *report.Printer, _ explainDocument) { p.Explanation(nearest) })
		},
	}
}
