package report

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

var multipathObstacles = map[result.MultipathOutcome]string{
	result.MultipathOneHost:   "was not tried, since both ends are one host",
	result.MultipathNoFlowCap: "is not recommended: the probe found no limit on each flow for it to lift, and it costs CPU",
	result.MultipathNoLibrary: "was not tried, since only real NIXL or UCX shows whether it stalls",
	result.MultipathStripped:  "does not work here: its TCP option does not get across",
	result.MultipathBlocked:   "does not work here: its extra ports cannot be reached",
}

func describeRates(r result.Rates) string {
	if r.AgedRate > 0 {
		return fmt.Sprintf("%s (%s with a fragmented KV cache)", r.Rate, r.AgedRate.Number())
	}
	return r.Rate.String()
}

// MultipathVerdict says what came of --multipath. It is "" for a run without that.
func MultipathVerdict(r *result.Result) string {
	t := r.MultipathTrial
	if t == nil {
		return ""
	} else if obstacle, found := multipathObstacles[t.Outcome]; found {
		return "Multipath TCP " + obstacle + "."
	}
	flows := fmt.Sprintf("%d of a connection's %d flows carried data", t.Flows, t.Wanted)
	rates := fmt.Sprintf("%s, against %s on plain TCP", describeRates(t.Rates), describeRates(t.Plain))
	slowest := fmt.Sprintf("slowest transfer took %s, against %s", t.Slowest, t.PlainSlowest)
	switch t.Outcome {
	case result.MultipathRecommended:
		return fmt.Sprintf("Multipath TCP is recommended: it gave %s. In that long run %s, nothing was dropped, and the %s.", rates, flows, slowest)
	case result.MultipathNoGain:
		return fmt.Sprintf("Multipath TCP is not recommended, since it did not clearly win both with and without a fragmented KV cache: %s; %s.", rates, flows)
	case result.MultipathSlowerTail:
		return fmt.Sprintf("Multipath TCP is not recommended: it gave %s, but its %s.", rates, slowest)
	case result.MultipathFailed:
		return fmt.Sprintf("Multipath TCP is not recommended: %s.", t.Failure)
	}
	if t.Plain.Rate > 0 {
		return fmt.Sprintf("With Multipath TCP one socket carried %s; %s.", rates, flows)
	}
	return fmt.Sprintf("This ran over Multipath TCP: %s, and the kernels dropped %d packets.", flows, t.Drops)
}

// multipathScript is what one role runs ahead of its engine. Where a line fails, the role has the env of plain TCP.
func multipathScript(r *result.Result, role unit.Role) string {
	indented := func(text string) string {
		return "  " + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n  ") + "\n"
	}
	env := r.Multipath.Env.Of(role)
	// It still meets workers on multipath, and a TX segment above an RX segment crashes the receiver.
	plain := r.Env.Of(role).With(ucxenv.Set{ucxenv.TXSegSize: env[ucxenv.TXSegSize], ucxenv.RXSegSize: env[ucxenv.RXSegSize]})
	return "if\n" + indented(strings.Join(r.Multipath.Kernel.Lines(role), " &&\n")) + "then\n" + indented(shell.Exports(env)) +
		"else\n" + indented(multipath.FailureLine+"\n"+shell.Exports(plain)) + "fi\n"
}

func multipathNeeds(m *result.Multipath) string {
	needs := fmt.Sprintf("Each worker needs CAP_NET_ADMIN while it is set up, and the packages %s; %s listens on %d of the ports %s.",
		strings.ReplaceAll(multipath.Packages, " ", " and "), m.Kernel.Listener, m.Kernel.Flows-1, m.Kernel.Ports)
	if n := m.NIXL; n != nil && !n.InEnv {
		needs += fmt.Sprintf(" On %s, put %s in kv_connector_extra_config, which needs %s.", n.Role, n.Setting, n.Needs)
	}
	return needs + " NCCL is untested under the preloaded library. `kvtune inject FILES --from RESULT --multipath` writes all this into a deployment."
}

func (p *Printer) multipath(r *result.Result) {
	if r.MultipathTrial == nil {
		return
	}
	p.heading("Multipath TCP")
	if tried := r.MultipathTrial.Candidates; len(tried) > 0 {
		p.candidates(&result.Result{Basis: r.Basis, Candidates: tried})
	}
	if r.Multipath == nil {
		p.wrap(plain, "", MultipathVerdict(r))
		return
	}
	for _, role := range unit.Roles() {
		p.heading("# " + string(role) + " with multipath, in place of the env above")
		for line := range strings.Lines(multipathScript(r, role)) {
			p.line(green, line)
		}
	}
	p.gap()
	p.wrap(plain, "", multipathNeeds(r.Multipath))
	p.gap()
	p.wrap(bold, "", MultipathVerdict(r))
}
