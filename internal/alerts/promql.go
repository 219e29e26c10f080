package alerts

import (
	"fmt"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/unit"
)

// A scope is the labels by which series are summed. Prometheus ignores those that a target lacks.
type scope string

const (
	worker scope = "namespace, pod, instance, model_name"
	// deployment has no job, since each role may be scraped as one of its own.
	deployment scope = "namespace, model_name"
)

func (s scope) sum(series string) string { return fmt.Sprintf("sum by (%s) (%s)", s, series) }

// rise is how far counters rose in the window.
func (s scope) rise(selector string) string {
	return s.sum(fmt.Sprintf("increase(%s[%s])", selector, promDuration(window)))
}

func promDuration(d time.Duration) string { return fmt.Sprintf("%.0fm", d.Minutes()) }

// metrics spells an engine's figures in PromQL.
type metrics struct{ *engine.Engine }

// selectors has one for each name of a figure. The engines put a colon after their prefix, and some exporters an underscore.
func (m metrics) selectors(metric engine.Metric, matchers ...string) (all []string) {
	for _, key := range m.MetricsOf(metric) {
		name, value, labelled := strings.Cut(key, "/")
		parts := []string{fmt.Sprintf("__name__=~%q", strings.Replace(name, "_", "[:_]", 1))}
		if labelled {
			_, label, _ := strings.Cut(strings.TrimSuffix(name, "_total"), "_by_")
			parts = append(parts, fmt.Sprintf("%s=%q", label, value))
		}
		all = append(all, "{"+strings.Join(append(parts, matchers...), ", ")+"}")
	}
	return all
}

// of selects a figure that has one name.
func (m metrics) of(metric engine.Metric) string { return m.selectors(metric)[0] }

// inRole selects a gauge that every worker of a role has.
func (m metrics) inRole(role unit.Role) string {
	return m.selectors(engine.Running, fmt.Sprintf("%s=%q", m.RoleLabel, role))[0]
}

// anyRose gives the workers on which a counter of these figures rose. Each name has a term of its own,
// since increase drops the name, and fails on series that differ in nothing else.
func (m metrics) anyRose(wanted ...engine.Metric) string {
	var terms []string
	for _, metric := range wanted {
		for _, selector := range m.selectors(metric) {
			terms = append(terms, worker.rise(selector)+" > 0")
		}
	}
	return "(" + strings.Join(terms, "\n  or ") + ")"
}
