package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sirupsen/logrus"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
)

// outcomeFlags say what becomes of a measurement.
type outcomeFlags struct {
	out     string
	html    string
	minRate unit.Rate
}

func (f *outcomeFlags) register(flags *pflag.FlagSet) {
	flags.StringVarP(&f.out, "out", "o", "", "save the result to this `file`")
	flags.StringVar(&f.html, "html", "", "write the result to this `file`, as one page that needs no other")
	flags.Var(rateFlag(&f.minRate), "min-gbps", "exit with 3 if the rate is below this")
}

// check finds a wrong path before a minute of measuring, not after.
func (f *outcomeFlags) check(cmd *cobra.Command, inputs ...string) error {
	if f.out != "" && (filepath.Clean(f.out) == filepath.Clean(f.html) || textfile.IsAmong(f.out, []string{f.html})) {
		return usagef("--out and --html name the same file")
	}
	return cmp.Or(checkOutput(cmd, "out", f.out, inputs...), checkOutput(cmd, "html", f.html, inputs...))
}

// checkOutput refuses a path that cannot be written, or that the command also reads: through any other flag, or among inputs.
func checkOutput(cmd *cobra.Command, name, path string, inputs ...string) error {
	if path == "" {
		return nil
	}
	inputs = append(inputs, os.Getenv(nixlVariable), os.Getenv(ucxVariable))
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if flag.Name != name && flag.Value.Type() == "string" {
			inputs = append(inputs, flag.Value.String(), filepath.Join(flag.Value.String(), "config.json")) // --model takes a folder
		}
	})
	if textfile.IsAmong(path, inputs) {
		return usagef("--%s would overwrite %s, which is an input of this command", name, path)
	}
	return textfile.CheckWritable(path)
}

// describe completes a result of trials. configs are the files that its workload came from.
func (f *outcomeFlags) describe(cmd *cobra.Command, r *result.Result, configs []string) {
	stamp(cmd, r)
	report.Describe(r, report.Invocation{Saved: f.out, Configs: configs})
}

// deliver prints and saves a result, each even if the other fails, and holds rate against the gate.
func (f *outcomeFlags) deliver(cmd *cobra.Command, r *result.Result, rate unit.Rate, asText func(*report.Printer, *result.Result)) error {
	out, html := f.out, f.html
	if !r.Measured() {
		out = unlessKept(out, func() bool { old, err := result.Load(f.out); return err == nil && old.Measured() })
		html = unlessKept(html, func() bool { return true })
	}
	var saveErr error
	if out != "" {
		saveErr = result.Save(out, r)
	}
	if err := errors.Join(saveErr, savePage(html, r, asText), emit(cmd, r, asText)); err != nil {
		return err
	}
	where := ""
	if r.AgedRate > 0 {
		where = " on a server that has just started"
	}
	return cmp.Or(gate(rate, f.minRate, where), verdictOf(r.Findings))
}

// gate is errVerdict if rate is below that of --min-gbps. where follows the rate in the message.
func gate(rate, least unit.Rate, where string) error {
	switch {
	case rate >= least:
		return nil
	case rate == 0:
		logrus.Errorf("no rate was measured, so --min-gbps %s is not met", least.Number())
	default:
		logrus.Errorf("%s%s is below --min-gbps %s", rate, where, least.Number())
	}
	return errVerdict
}

// unlessKept is path, or "" if a file is there that a run which measured nothing should not replace.
func unlessKept(path string, isWorthKeeping func() bool) string {
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() || info.Size() == 0 || !isWorthKeeping() {
		return path
	}
	logrus.Warnf("%s is left as it was, since this run measured no rate", path)
	return ""
}

func savePage(path string, r *result.Result, asText func(*report.Printer, *result.Result)) error {
	if path == "" {
		return nil
	}
	page, err := report.HTML(r, asText)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, err)
	}
	return textfile.Write(path, page, textfile.Public)
}
