// Package alerts writes Prometheus rules that watch KV transfers through the engine's own metrics.
package alerts

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// A File is a Prometheus rules file.
type File struct {
	Text     string   `json:"text"`
	Alerts   []string `json:"alerts"`
	Warnings []string `json:"warnings"` // why an alert is left out
}

// For writes the rules for a tuned result, which was read from path.
func For(tuned *result.Result, path string) (File, error) {
	m := metrics{tuned.TunedEngine().Traits()}
	switch {
	case m.Name == "":
		return File{}, finding.WithHint(errors.New("the result names no engine that kvtune knows"), "tune again, with --engine or --config")
	case len(m.MetricsOf(engine.TransferCount)) == 0:
		return File{}, fmt.Errorf("kvtune knows no metrics of %s's transfers, so it has no alerts for it", m.Title)
	}
	file, rules := File{Warnings: []string{}}, []rule{failing(m), noTransfer(m)}
	if why := whyNoRate(m, tuned); why != "" {
		file.Warnings = append(file.Warnings, "left out the alert on the KV rate: "+why)
	} else {
		rules = append(rules, slow(m, tuned))
	}
	next := "Next: kvtune diagnose --kube{{ with $labels.namespace }} --namespace {{ . }}{{ end }} --from " + literal(shell.Quote(path))
	var items []yamldoc.Value
	for _, r := range rules {
		file.Alerts, items = append(file.Alerts, r.name), append(items, r.yaml(next))
	}
	group := yamldoc.Map().With("name", yamldoc.String("kvtune")).With("rules", yamldoc.List(items...))
	file.Text = "# Written by kvtune env --format alerts.\n" + yamldoc.Map().With("groups", yamldoc.List(group)).Document()
	return file, nil
}

// whyNoRate says why the workers' rate cannot be compared with the result's, or is "".
func whyNoRate(m metrics, tuned *result.Result) string {
	switch {
	case m.ChunkSize > 0:
		return m.Title + "'s transfer time includes prefill compute, so no rate of the link follows from it"
	case tuned.Loopback:
		return "the result is from loopback; tune between a prefill and a decode node"
	case tuned.Basis == unit.Modelled:
		return "the result is an estimate; tune again where the workers run"
	case tuned.Rate <= 0:
		return "the result has no rate"
	}
	return ""
}

// A rule is one alert. Its summary and description are Prometheus templates.
type rule struct {
	name, summary, description string
	expr                       []string // by line
}

func (r rule) yaml(next string) yamldoc.Value {
	text := yamldoc.String
	return yamldoc.Map().With("alert", text(r.name)).With("expr", text(strings.Join(r.expr, "\n"))).With("for", text(promDuration(holdFor))).
		With("labels", yamldoc.Map().With("severity", text("warning"))).
		With("annotations", yamldoc.Map().With("summary", text(r.summary)).With("description", text(r.description+" "+next)))
}

// literal keeps text from being read as part of a template.
func literal(text string) string { return strings.ReplaceAll(finding.Printable(text), "{", `{{"{"}}`) }
