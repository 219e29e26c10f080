package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// describeRatio gives a small change a second decimal, so that it does not read as none.
func describeRatio(e result.Effect) string {
	const large = 1.25
	text := fmt.Sprintf("%.2fx", e.Ratio)
	if e.Ratio >= large {
		text = fmt.Sprintf("%.1fx", e.Ratio)
	}
	if e.UpperBound {
		text = "at most " + text
	}
	if e.Against != "" {
		text += " the rate of " + e.Against
	}
	if e.OnlyAged {
		text += " with a fragmented KV cache"
	}
	return text
}

var harmWords = map[result.Harm]string{
	result.DelaysSmall: "delays a small transfer",
	result.HoldsEngine: "blocks vLLM's engine thread for longer than your present settings do",
	result.SlowsAll:    "is slower than your present settings",
	result.SlowsFresh:  "is slower than your present settings on " + freshServer,
	result.SlowsAged:   "is slower than your present settings on " + agedServer,
}

var leftOutWords = map[result.EffectVerdict]string{
	result.Slowed: "slower", result.Faster: "faster", result.ProbablyFaster: "probably faster",
	result.NoGain: "no gain", result.NoGainShown: "no gain shown", result.TooNoisy: "runs too few or too noisy to tell",
}

// describeEffect says what a setting did. It follows the setting's name and a colon.
func describeEffect(e result.Effect) string {
	ratio := describeRatio(e)
	if e.BesideNIXL {
		ratio += " with the NIXL setting"
	}
	switch {
	case e.Verdict == result.Confirmed:
		return ratio
	case e.Verdict == result.Unconfirmed:
		return ratio + " (not confirmed)"
	case e.Verdict == result.KnownSafe:
		return "safe and usually faster, but not confirmed in this run"
	case e.Verdict == result.Kept:
		return "kept from your env, as nothing else was as fast"
	case e.Verdict == result.Required:
		return "trials without it failed"
	case e.Verdict == result.NotTried:
		return "not tried within the budget"
	case e.Verdict == result.Failed:
		return "failed"
	case e.Harm != "":
		return fmt.Sprintf("left out (%s), since it %s", ratio, harmWords[e.Harm])
	case e.Verdict == result.Faster && e.Instead != "":
		return fmt.Sprintf("faster (%s), but %s was taken", ratio, e.Instead)
	}
	return fmt.Sprintf("%s (%s)", leftOutWords[e.Verdict], ratio)
}

func describeSkip(s result.Skip) string {
	why := map[result.SkipCause]string{
		result.Refused:         s.Detail,
		result.NeedsRelease:    "it needs " + s.Detail,
		result.NeedsNIXL:       "only real NIXL shows what it does",
		result.NeedsUCX:        "only real UCX shows what it does",
		result.NeedsOwnMemory:  "it needs real NIXL or UCX on the kind of memory that the workers use",
		result.NeedsHostWrite:  "it applies only to writes from host memory",
		result.NeedsSecondLink: "it needs a second link between the hosts",
		result.UsesOneLink:     "UCX spreads only writes from host memory, so this transfer uses one of the links",
		result.NeedsMorePorts:  "it needs more ports than --ports allows",
		result.EngineLacksIt:   "this engine has no setting for it",
		result.PinsTooMuch:     fmt.Sprintf("with all clients at once it could pin %s for each rank, which is more than --max-pinned", s.Size),
		result.KernelClamps:    fmt.Sprintf("net.core.wmem_max and rmem_max would cut them to %s, which is no more than the TCP window has now", s.Size),
	}[s.Cause]
	if s.Cause == result.PinsTooMuch {
		return s.Setting + ": ruled out, as " + why
	}
	return s.Setting + ": not tried, as " + why
}

func describeFamily(f result.Family) string {
	var clauses []string
	for _, e := range f.Effects {
		clauses = append(clauses, e.Setting+": "+describeEffect(e))
	}
	for _, s := range f.Skipped {
		clauses = append(clauses, describeSkip(s))
	}
	return strings.Join(clauses, "; ") + "."
}

// mechanisms say how a variable changes the transfer. Of variables that go together, one is listed.
var mechanisms = map[string]string{
	ucxenv.TXSegSize:   "fewer, larger messages",
	ucxenv.UseMutex:    "threads stop spinning on a lock",
	ucxenv.RMAPipeline: "GPU copies are pipelined with the sends",
	ucxenv.PutEnable:   "writes go as ordinary messages",
	ucxenv.MaxIOV:      "more pieces in each send",
	ucxenv.MaxRMARails: "a write uses all the links",
	ucxenv.SendBuffer:  "a larger TCP window",
	ucxenv.NetDevices:  "keeps UCX on the fastest link",
}

// describeGain is what a recommended setting brought, and how if that is known.
func describeGain(e result.Effect, mechanism string) string {
	if mechanism == "" {
		return describeEffect(e)
	}
	return describeEffect(e) + ": " + mechanism
}

func describeThreadsGain(r *result.Result, n *result.NIXL) string {
	mechanism := "more connections share each transfer"
	if n.NumThreads < r.Transfer.Threads.NumThreads && n.SplitBatchSize == 0 {
		mechanism = "fewer threads compete for locks and cores"
	}
	if n.Effect == nil {
		return mechanism
	}
	return describeGain(*n.Effect, mechanism)
}

// isOfNIXL reports whether a reason is that of the NIXL setting, which some engines take as a variable.
func isOfNIXL(r *result.Result, reason result.Reason) bool {
	return r.NIXL != nil && r.NIXL.Effect != nil && reason.Effect != nil && reason.Effect.Setting == r.NIXL.Effect.Setting
}

func describeReason(r *result.Result, reason result.Reason) string {
	switch {
	case reason.Need != nil:
		return describeNeed(*reason.Need, reason.Role)
	case reason.Effect == nil:
		return reason.Why
	case isOfNIXL(r, reason):
		return describeThreadsGain(r, r.NIXL)
	}
	mechanism := ""
	for _, name := range reason.Names {
		mechanism = cmp.Or(mechanism, mechanisms[name])
	}
	return describeGain(*reason.Effect, mechanism)
}

func describeNeed(n result.Need, role unit.Role) string {
	devices := strings.Join(n.Devices, ", ")
	switch n.Kind {
	case result.AvoidDevices:
		return fmt.Sprintf("keeps UCX on %s off %s, with no known path to %s", role, devices, role.Other())
	case result.UseBridge:
		return fmt.Sprintf("lets UCX on %s use the bridge %s, over which its route goes", role, devices)
	case result.KeepToPorts:
		return fmt.Sprintf("keeps UCX within --ports; a replica uses %d of the %d, so a host has room for %d", n.PortsUsed, n.PortsAllowed, n.PortsAllowed/n.PortsUsed)
	}
	return mechanisms[ucxenv.NetDevices]
}
