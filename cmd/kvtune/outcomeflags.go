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
func (f *outcomeFlags) check() error {
	if f.out != "" && filepath.Clean(f.out) == filepath.Clean(f.html) {
		return usagef("--out and --html name the same file")
	}
	return cmp.Or(checkOutputPath(f.out), checkOutputPath(f.html))
}

func checkOutputPath(path string) error {
	if path == "" {
		return nil
	}
	if info, err := os.Stat(path); err == nil && info.IsDir() {
		return fmt.Errorf("cannot write %s: it is a folder", path)
	}
	if info, err := os.Stat(filepath.Dir(path)); err != nil || !info.IsDir() {
		return fmt.Errorf("cannot write %s: there is no folder %s", path, filepath.Dir(path))
	}
	return nil
}

// deliver prints and saves a result, each even if the other fails, and holds rate against the gate.
func (f *outcomeFlags) deliver(cmd *cobra.Command, r *result.Result, rate unit.Rate, asText func(*report.Printer, *result.Result)) error {
	stamp(cmd, r)
	var saveErr error
	if f.out != "" {
		saveErr = result.Save(f.out, r)
	}
	if err := errors.Join(saveErr, f.savePage(r, asText), emit(cmd, r, asText)); err != nil {
		return err
	}
	if rate == 0 && f.minRate > 0 {
		logrus.Errorf("no rate was measured, so --min-gbps %s is not met", f.minRate.Number())
		return errVerdict
	}
	if rate < f.minRate {
		logrus.Errorf("%s is below --min-gbps %s", rate, f.minRate.Number())
		return errVerdict
	}
	return verdictOf(r.Findings)
}

func (f *outcomeFlags) savePage(r *result.Result, asText func(*report.Printer, *result.Result)) error {
	if f.html == "" {
		return nil
	}
	page, err := report.HTML(r, asText)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", f.html, err)
	}
	return textfile.Write(f.html, page)
}
