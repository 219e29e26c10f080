package tune

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

// verdict takes all its figures from the rounds that the pick and its rivals ran together.
func (t *tuning) verdict() string {
	var sentences []string
	say := func(format string, args ...any) { sentences = append(sentences, fmt.Sprintf(format, args...)) }
	if t.hasWorkingRDMA() {
		say("Both hosts have working RDMA, so tuning TCP may be beside the point: see first why UCX does not use that.")
	}
	pick, assured := t.outcome.Pick, t.assured()
	rates, defaults := describeRate(t.candidate(assured), t.basis()), t.candidate(nil)
	subject := "The tuned env gives"
	if len(assured) < len(t.emitted()) {
		subject = "Without its NIXL setting the tuned env gives"
	} else if len(assured) > len(t.emitted()) {
		subject = "The tuned env and the NIXL setting give"
	}
	if len(assured) == 0 {
		say("No UCX setting was shown to beat the defaults, which give %s.", rates)
	} else {
		say("%s %s%s.", subject, rates, versus(t.candidate(assured), defaults, "UCX's defaults"))
	}
	if n := t.out.NIXL; len(assured) < len(pick) {
		bound := map[bool]string{true: "at most "}[n.UpperBound]
		say("With the NIXL setting below, which needs %s, it is %s%s.", n.Needs, bound, describeRate(t.candidate(pick), t.basis()))
	}
	beats := func(a, b race.Config) bool {
		return t.outcome.Candidate(b).Usable() && t.outcome.Compare(a, b).Verdict == race.Gain
	}
	if !t.threadsAreBound() && beats(pick, t.pasted) {
		say("All that is recommended beats 1m/1m alone%s.", versus(t.candidate(pick), t.candidate(t.pasted), "its rate"))
	}
	if len(pick.Required()) < len(pick) && beats(t.pasted, pick.Required()) {
		say("If you cannot apply the NIXL setting, 1m/1m alone is faster than the rest of this env.")
	}
	switch {
	case t.base == nil:
	case !t.outcome.Candidate(t.base).Usable():
		say("The trials of your env failed.")
	case beats(assured, t.base):
		say("It beats your env%s.", versus(t.candidate(assured), t.candidate(t.base), "its rate"))
	case beats(t.base, assured) && !t.base.MayBePicked():
		say("Your env is faster, but on an aged server it could pin more than --max-pinned.")
	case len(assured) < len(pick):
		say("Without the NIXL setting, no gain over your env was shown.")
	default:
		say("No gain over your env was shown.")
	}
	for _, k := range t.knobs {
		if e := t.outcome.Effects[k.Name]; e.Regression != nil && e.Likely() {
			say("%s was faster, but is %s.", k.Name, t.whyLeftOut(k.Knob, e))
		}
	}
	if t.out.Inconclusive {
		say("The runs were too few or too noisy to decide on %s.", strings.Join(t.outcome.Unsettled, "; "))
	}
	if limit := t.limit(); limit != "" {
		say("%s", limit)
	}
	if t.out.Loopback {
		say("Both ends ran on this host, so no network was measured.")
	}
	return strings.Join(sentences, " ")
}

func versus(pick, other *result.Candidate, name string) string {
	if !other.Fresh.Known() {
		return ""
	}
	ratios := times(float64(pick.Fresh.Median / other.Fresh.Median))
	if pick.Aged.Known() {
		ratios += " and " + times(float64(pick.Aged.Median/other.Aged.Median))
	}
	return ", " + ratios + " " + name
}

func describeRate(c *result.Candidate, basis unit.Basis) string {
	if c.Aged.Known() {
		return fmt.Sprintf("%s on a fresh server and %s on an aged one (%s)", c.Fresh.Median, c.Aged.Median.Number(), basis)
	}
	return fmt.Sprintf("%s (%s)", c.Fresh.Median, basis)
}

func (t *tuning) hasWorkingRDMA() bool {
	active := func(d probe.RDMADevice) bool { return d.Active && !d.NoAccess }
	return slices.ContainsFunc(t.link.Prefill.RDMA, active) && slices.ContainsFunc(t.link.Decode.RDMA, active)
}

// nearLimit is the share of a limit from which a rate counts as held down by it.
const nearLimit = 0.9

// limit says what holds the rate down, where that is the network.
func (t *tuning) limit() string {
	link, rate := t.link, t.candidate(t.assured()).Fresh.Median
	switch {
	case link.Loopback:
	case len(link.Paths) > 1 && stripes(t.rig) && link.AllPaths > 0 && rate >= nearLimit*link.AllPaths:
		return fmt.Sprintf("The %d links are the limit: this write uses them all, and together they carry %s.", len(link.Paths), link.AllPaths)
	case link.MultiFlowLimit == probe.LimitLink && rate >= nearLimit*link.MultiFlow:
		return fmt.Sprintf("The link is the limit: plain TCP gets %s from it.", max(link.MultiFlow, link.SingleFlow))
	case link.SingleFlowLimit == probe.LimitFlow && rate >= nearLimit*link.SingleFlow && rate < link.SingleFlow/nearLimit:
		return fmt.Sprintf("The link is the limit for one connection: it caps each flow at %s.", link.SingleFlow)
	}
	return ""
}
