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

// namesJSON looks for --json in a command line that could not be parsed to its end.
func namesJSON(args []string) bool {
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.ParseErrorsAllowlist.UnknownFlags = true
	flags.SetOutput(io.Discard)
	flags.BoolP("help", "h", false, "") // or the parser would stop there
	wanted := flags.Bool("json", false, "")
	_ = flags.Parse(args) // the command's own parser has named the mistake
	return *wanted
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
	return emitJSON(cmd, document)
}

// emitJSON closes the command's stdout behind the document, so that there is never a second one.
func emitJSON[Document any](cmd *cobra.Command, document Document) error {
	data, err := result.Encode(document)
	if err == nil {
		_, err = cmd.OutOrStdout().Write(data)
		cmd.SetOut(io.Discard)
	}
	return err
}

// A failure is the document of a command that could not do its job.
type failure struct {
	result.Header
	Error struct {
		Message string `json:"message"`
		Hint    string `json:"hint,omitempty"`
	} `json:"error"`
}

func emitFailure(cmd *cobra.Command, err error) {
	document := failure{Header: result.HeaderOf(strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" "))}
	document.Error.Message, document.Error.Hint = err.Error(), finding.Hint(err)
	_ = emitJSON(cmd, document) // stderr has the same error, and the exit code tells of it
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
