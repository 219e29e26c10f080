package report

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
)

// An Invocation is what the next command needs to know of the one that made a result.
type Invocation struct {
	Saved   string   // the file that the result goes to, or ""
	Configs []string // the deployment's files, if they were given
}

// Describe writes the sentences of a new result of tune, bench or fleet, and the findings that follow from its figures.
func Describe(r *result.Result, how Invocation) {
	for i := range r.Reasons {
		r.Reasons[i].Why = describeReason(r, r.Reasons[i])
	}
	for i := range r.Families {
		r.Families[i].Outcome = describeFamily(r.Families[i])
	}
	for i := range r.Nodes {
		if n := &r.Nodes[i]; n.Need != nil {
			n.Why = describeNeed(*n.Need, n.Role)
		}
	}
	if r.KV != nil {
		r.KV.Line = describeKV(r.Transfer, *r.KV)
	}
	r.Findings = slices.Concat([]finding.Finding{}, missedCap(r), r.Findings, inconclusive(r))
	finding.Sort(r.Findings)
	r.Notes, r.Next = slices.Concat(workloadNotes(r), replayNotes(r)), nextStep(r, how)
	s := summarise(r)
	r.Verdict = joinSentences(slices.Concat(s.Headline, s.Caveats)...)
}

func joinSentences(sentences ...string) string {
	return strings.Join(withoutEmpty(sentences...), " ")
}

func withoutEmpty(texts ...string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text == "" })
}

// missedCap holds the time that the report leads with against the cap, and then that of a fleet's slowest pair.
func missedCap(r *result.Result) []finding.Finding {
	if r.KV == nil {
		return nil
	}
	if !r.KV.MissesCap() {
		kv := slowestPairKV(r)
		if !kv.MissesCap() {
			return nil
		}
		f := capFinding(r.Transfer, kv)
		f.Summary = fmt.Sprintf("The slowest pair, %s, misses the cap. %s", r.SlowestPair().Ranks, f.Summary)
		return []finding.Finding{f}
	}
	f := capFinding(r.Transfer, *r.KV)
	if b := r.BlockSize; b != nil {
		f.Fix = fmt.Sprintf("Try %s %d first.", b.Flag, b.Tokens)
	}
	for _, b := range slices.Backward(barsOf(r)) {
		if b.Kind == optionalBar && !b.OverCap && !b.AtBest {
			f.Fix = fmt.Sprintf("KV is within the cap %s.", b.Label)
		}
	}
	return []finding.Finding{f}
}

func inconclusive(r *result.Result) []finding.Finding {
	if r.Search == nil || len(r.Search.Undecided) == 0 {
		return nil
	}
	f := finding.Finding{ID: finding.TuneInconclusive, Severity: finding.Warning, Fix: "Tune again on quieter hosts, or with a longer --budget."}
	for _, e := range r.Search.Undecided {
		text := "there was no time to measure it"
		if e.Rounds > 0 {
			text = fmt.Sprintf("%s in %d of the rounds", describeRatio(e), e.Rounds)
		}
		f.Evidence = append(f.Evidence, finding.Evidence{Source: e.Setting, Text: text})
	}
	f.Summary = fmt.Sprintf("The runs were too few or too noisy to decide on %d of the settings.", len(f.Evidence))
	return []finding.Finding{f}
}

func workloadNotes(r *result.Result) []string {
	if r.Workload == nil {
		return nil
	}
	return r.Workload.Notes()
}

// replayNotes say how the figures were taken, where that departs from the real transfer.
func replayNotes(r *result.Result) []string {
	var notes []string
	add := func(applies bool, format string, args ...any) {
		if applies {
			notes = append(notes, fmt.Sprintf(format, args...))
		}
	}
	replay := r.Replay
	add(r.KV != nil, "The time of one request's KV is its size over the rate, with %d in flight.", r.Transfer.Inflight)
	add(r.Tuned(), "UCX's defaults and the marked rows ran in the same rounds. The others ran at other moments, so their rates compare less well.")
	add(r.Tuned() && r.AgedRate > 0, "A setting's ratio is the geometric mean for %s and %s.", freshServer, agedServer)
	add(replay.CopyCost > 0, "No GPU was used: the trials sent host memory as UCX sends GPU memory, and added %d microseconds for each fragment's copy.",
		replay.CopyCost.Std().Microseconds())
	if replay.Share > 0 {
		kept := "the same descriptor size and split"
		if replay.CutDescriptors {
			kept = "the same split, and descriptors cut short"
		}
		add(true, "Trials repeated a slice of the transfer (about 1 part in %.0f) with %s; times are scaled to the whole.", math.Ceil(1/replay.Share), kept)
	}
	add(replay.SharedConnections, "A request that crosses alone may use fewer connections than these did together, and take longer; --inflight 1 measures that.")
	add(replay.Overran > 0, "The run took %s, which is more than --budget: those were the fewest trials that give an answer. "+
		"So few show only large gains, and a longer budget finds smaller ones.", replay.Overran.Std().Round(time.Second))
	return notes
}

func nextStep(r *result.Result, how Invocation) result.Next {
	files := "FILES"
	const mostShown = 60 // characters
	if named := shell.Join(how.Configs...); named != "" && len(named) <= mostShown && !slices.Contains(how.Configs, "-") {
		files = named
	}
	saved, advice := shell.Quote(how.Saved), ""
	if how.Saved == "" && r.IsFleet() {
		saved, advice = "fleet.log", "save this log as fleet.log, and run"
	} else if how.Saved == "" {
		saved, advice = "kv.json", "set these by hand, or tune with --out kv.json and run"
	}
	nothingToAdd := (isEmpty(r.Env) || isDeployed(r)) && r.NIXL == nil && r.Multipath == nil
	switch {
	case finding.HasError(r.Findings):
		return result.Next{Command: "kvtune explain " + string(r.Findings[0].ID)}
	case r.Loopback && !r.IsFleet() && r.Running == nil:
		return result.Next{Advice: "run kvtune serve on a prefill node. It prints the line to run on a decode node."}
	case !r.Tuned():
		return result.Next{Advice: "kvtune tune looks for faster settings, with the same host and workload."}
	case nothingToAdd && len(harmful(r)) > 0:
		return result.Next{Advice: "take those variables out of your deployment."}
	case nothingToAdd:
		return result.Next{Advice: "there is nothing to change. kvtune plan shows what load this link can carry."}
	}
	command := fmt.Sprintf("kvtune inject %s --from %s --write", files, saved)
	if r.Multipath != nil {
		command += " --multipath"
	}
	return result.Next{Advice: advice, Command: command}
}
