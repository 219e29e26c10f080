package report

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/ucxenv"
)

// A summary is the answer of a tune, a bench or a fleet, as the short report and the top of the page both give it.
type summary struct {
	Headline []string // sentences; the first is the answer
	Bars     []timeBar
	Cap      unit.Duration // of TTFT; zero for none
	Settings []settingGroup
	Remarks  []string // sentences on applying the settings
	Caveats  []string // sentences on what the figures do not show
	Measured string   // with what, and for what
	Next     result.Next
}

// summarise takes a result that has been through Describe. A probe has no summary.
func summarise(r *result.Result) summary {
	s := summary{Next: r.Next}
	if r.Assured() == nil || r.KV == nil {
		s.Headline = []string{"Nothing was tuned, since this link can stall a transfer whatever the settings."}
		return s
	}
	s.Bars, s.Cap = barsOf(r), r.KV.Cap
	s.Headline = withoutEmpty(slices.Concat([]string{headline(r), describeCap(r.Transfer, *r.KV), gainOnOtherServer(r)}, furtherGains(r), []string{describeLimit(r), describePairs(r)})...)
	s.Settings, s.Remarks, s.Caveats, s.Measured = settingsOf(r), remarksOf(r), caveatsOf(r), describeMeasurement(r)
	return s
}

// present is the candidate for what the user runs today, as far as that is known. It is nil for a bench.
func present(r *result.Result) *result.Candidate {
	if base := r.Candidate(result.Base); base != nil && base.Fresh.Known() {
		return base
	}
	return r.Candidate(result.Defaults)
}

// withNIXLSetting is all that is recommended, where that is more than the user can count on. Otherwise it is nil.
func withNIXLSetting(r *result.Result) *result.Candidate {
	if all := cmp.Or(r.Candidate(result.Recommended), r.Candidate(result.Pick)); all != r.Assured() && r.NIXL != nil {
		return all
	}
	return nil
}

func headline(r *result.Result) string {
	assured, now, search := r.Assured(), present(r), cmp.Or(r.Search, &result.Search{})
	subject, before := "With these settings", ""
	switch {
	case !r.Tuned() && isEmpty(r.Env):
		subject = "With UCX's defaults"
	case !r.Tuned():
		subject = "With this env"
	case assured.Has(result.Defaults) && search.Replaced:
		subject, before = "With them", "UCX's defaults are recommended, since what was faster on one pair of nodes harms another."
	case assured.Has(result.Defaults):
		subject, before = "With them", "No UCX setting was shown to beat the defaults."
	case assured.Has(result.Base):
		subject, before = "With it", "No UCX setting was shown to beat your present env."
	case withNIXLSetting(r) != nil:
		subject = "With these UCX settings"
	}
	time := describeTime(r.KV.Tuned)
	if r.Basis == unit.Modelled {
		time = "an estimated " + time
	}
	answer := fmt.Sprintf("%s one request's KV (%s) crosses in %s", subject, r.Transfer.Bytes, time)
	if now != nil && now != assured && now.Fresh.Known() {
		then, ahead := describeTime(timeAt(r, now.Slowest())), isAhead(assured.Slowest(), now.Slowest())
		switch unconfirmed := now.Has(result.Base) && search.AgainstBase == result.TiesBase; {
		case ahead && unconfirmed:
			answer += ", against " + then + " now, though the runs did not confirm a gain"
		case ahead:
			answer += ", down from " + then
		default:
			answer += ", against " + then + " now"
		}
	}
	return joinSentences(before, answer+".")
}

// isAhead takes a difference of under 5% for none, as the search does.
func isAhead(rate, other unit.Rate) bool { return rate >= 1.05*other }

func isEmpty(env ucxenv.Pair) bool { return len(env.Prefill)+len(env.Decode) == 0 }

// gainOnOtherServer says why settings are recommended although the time that the report leads with is no shorter. It is "" otherwise.
func gainOnOtherServer(r *result.Result) string {
	assured, now := r.Assured(), present(r)
	if now == nil || !now.Aged.Known() || isAhead(assured.Slowest(), now.Slowest()) {
		return ""
	}
	server, with, without := freshServer, assured.Fresh.Median, now.Fresh.Median
	if assured.Aged.Median > with {
		server, with, without = agedServer, assured.Aged.Median, now.Aged.Median
	}
	if !isAhead(with, without) {
		return ""
	}
	return fmt.Sprintf("The gain is on %s: %s, against %s now.", server, describeTime(timeAt(r, with)), describeTime(timeAt(r, without)))
}

// furtherGains are those that not every user can have.
func furtherGains(r *result.Result) []string {
	var sentences []string
	if all := withNIXLSetting(r); all != nil {
		verb := "takes"
		if r.NIXL.UpperBound {
			verb = "may take as little as"
		}
		sentences = append(sentences, fmt.Sprintf("With the NIXL setting too it %s %s.", verb, describeTime(timeAt(r, all.Slowest()))))
	}
	if m := r.Multipath; m != nil {
		sentences = append(sentences, fmt.Sprintf("With Multipath TCP, which is recommended, it takes %s.", describeTime(timeAt(r, result.Slower(m.Rate, m.AgedRate)))))
	}
	return sentences
}

func describeLimit(r *result.Result) string {
	if r.Search == nil || r.Search.Limit == nil || r.Multipath != nil {
		return ""
	}
	switch limit := r.Search.Limit; limit.Of {
	case result.AllLinks:
		return fmt.Sprintf("The links are the limit: this write uses them all, and together they carry %s.", limit.Rate)
	case result.EachFlow:
		return fmt.Sprintf("The link is the limit for one connection: it caps each flow at %s.", limit.Rate)
	default:
		return fmt.Sprintf("The link is the limit: plain TCP gets %s from it.", limit.Rate)
	}
}

func describePairs(r *result.Result) string {
	if !r.IsFleet() {
		return ""
	} else if len(r.Pairs) == 0 {
		return "No pair of nodes was measured with this env."
	}
	text := fmt.Sprintf("The env was checked on %d of %d pairs of nodes", len(r.Pairs), r.Coverage.Pairs)
	if r.Coverage.Sampled {
		text += " (a sample, as --budget had no room for all)"
	}
	if slowestPairKV(r).MissesCap() && !r.KV.MissesCap() {
		text += ", and the slowest misses the cap"
	}
	return text + "."
}

// slowestPairKV has no time where no pair was measured.
func slowestPairKV(r *result.Result) result.KV {
	kv := result.KV{Cap: r.KV.Cap}
	if pair := r.SlowestPair(); pair != nil {
		kv.Tuned = timeAt(r, pair.Slowest())
	}
	return kv
}

func caveatsOf(r *result.Result) []string {
	var caveats []string
	add := func(applies bool, text string) {
		if applies {
			caveats = append(caveats, text)
		}
	}
	search := cmp.Or(r.Search, &result.Search{})
	add(r.Loopback, "Both ends ran on one host, so no network was measured.")
	add(r.Tuned() && r.Link != nil && hasRDMA(r.Link.Prefill) && hasRDMA(r.Link.Decode),
		"Both hosts have working RDMA, so tuning TCP may be beside the point: see first why UCX does not use that.")
	add(search.AgainstBase == result.BaseFailed, "The trials of your present env failed.")
	add(search.AgainstBase == result.BasePinsTooMuch, "Your present env is faster, but with a fragmented KV cache it could pin more memory than --max-pinned.")
	add(search.PastedBeatsEnv, "If you cannot apply the NIXL setting, set only the TX and RX segment sizes, to 1m, which is then faster.")
	add(len(r.Replay.Unmeasured) > 0, "These had no part in the figure, as they need real NIXL or UCX on the workers' own memory: "+strings.Join(r.Replay.Unmeasured, ", ")+".")
	add(r.Replay.ImitatedThreads, "Real NIXL did not run, and its threads may bring less than these did.")
	add(slices.ContainsFunc(r.Pairs, func(p result.Pair) bool { return p.Basis != r.Basis }), "The pairs were not all measured with the same software and memory.")
	add(r.Multipath == nil && r.MultipathTrial != nil, MultipathVerdict(r))
	return append(caveats, workloadNotes(r)...)
}

func hasRDMA(host probe.Host) bool {
	return slices.ContainsFunc(host.RDMA, func(d probe.RDMADevice) bool { return d.Active && !d.NoAccess })
}

// describeMeasurement says what ran, where, and which server the times are for.
func describeMeasurement(r *result.Result) string {
	software := "UCX " + r.Setup.Decode.Version + ", without NIXL,"
	if r.Setup.Transport == "nixl" {
		software = "your NIXL"
	}
	var how string
	switch {
	case r.Setup.Transport == "builtin":
		how = "Estimated with kvtune's imitation of UCX, not with real NIXL or UCX"
	case r.Basis == unit.Modelled:
		how = "Estimated with " + software + " on host memory in place of a GPU's"
	case r.Setup.Decode.GPU != "":
		how = "Measured with " + software + " on the GPU " + r.Setup.Decode.GPU
	default:
		how = "Measured with " + software + " on host memory"
	}
	if r.TunedOn != nil {
		how += ", from " + r.TunedOn.String()
	}
	if w := r.Workload; w != nil {
		how += fmt.Sprintf(", for %s on %s with %d input tokens", w.Model.Name, w.Engine.Traits().Title, w.InputTokens)
	}
	if !slices.ContainsFunc(r.Reasons, func(reason result.Reason) bool { return reason.Effect != nil }) && r.NIXL == nil {
		return joinSentences(how+".", describeServer(r))
	}
	ratios := "A ratio is the rate with a setting over that without it"
	if r.AgedRate > 0 {
		ratios += ", averaged over both cases"
	}
	return joinSentences(how+".", describeServer(r), ratios+".")
}

// describeServer says which of a fresh and an aged server the bars show. It is "" where they are alike.
func describeServer(r *result.Result) string {
	var servers []string
	for _, c := range shownCandidates(r) {
		if c.Aged.Known() && c.Aged.Median < c.Fresh.Median {
			servers = append(servers, agedServer)
		} else if c.Aged.Known() {
			servers = append(servers, freshServer)
		}
	}
	switch servers = slices.Compact(servers); len(servers) {
	case 0:
		return ""
	case 1:
		return "Times are for the slower of two cases, " + servers[0] + "."
	}
	return "Each time is for the slower of " + freshServer + " and one with a fragmented KV cache."
}
