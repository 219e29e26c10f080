package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
)

// Results go to stdout. Progress, logs, warnings and errors go to stderr.

func wantsJSON(cmd *cobra.Command) bool {
	wanted, _ := cmd.Flags().GetBool("json")
	return wanted
}

func registerDetails(flags *pflag.FlagSet) {
	flags.Bool("details", false, "print the long report")
}

// emit prints a command's document: as JSON under --json, else through asText.
func emit[Document any](cmd *cobra.Command, document Document, asText func(*report.Printer, Document)) error {
	if !wantsJSON(cmd) {
		p := report.NewPrinter(cmd.OutOrStdout())
		p.Details, _ = cmd.Flags().GetBool("details") // false for a command without that flag
		asText(p, document)
		return nil
	}
	data, err := result.Encode(document)
	if err == nil {
		_, err = cmd.OutOrStdout().Write(data)
	}
	return err
}

func printError(stderr io.Writer, err error) {
	lead := "error: "
	for line := range strings.Lines(err.Error()) {
		if line = strings.TrimSpace(line); line != "" {
			fmt.Fprintln(stderr, lead+finding.Printable(line))
			lead = "       "
		}
	}
	if hint := finding.Hint(err); hint != "" {
		fmt.Fprintln(stderr, "hint: "+finding.Printable(hint))
	}
}

func configureLog(cmd *cobra.Command) {
	logrus.SetOutput(report.OverProgress(cmd.ErrOrStderr()))
	logrus.SetFormatter(lineFormatter{})
	if verbose, _ := cmd.Flags().GetBool("verbose"); verbose {
		logrus.SetLevel(logrus.DebugLevel)
	}
}

// lineFormatter writes each entry as one plain line, in the form that errors have.
type lineFormatter struct{}

func (lineFormatter) Format(entry *logrus.Entry) ([]byte, error) {
	lead := ""
	if entry.Level != logrus.InfoLevel {
		lead = entry.Level.String() + ": "
	}
	return []byte(lead + finding.Printable(entry.Message) + "\n"), nil
}
