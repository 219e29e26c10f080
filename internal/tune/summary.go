package tune

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// summarise fills the result. emitted is the pick, less what an env cannot carry.
func (t *tuning) summarise(pick, emitted recipe) {
	out, chosen := t.out, emitted.settings(t.Transfer)
	out.Setup, out.Basis, out.Env = t.setup(), t.basis(), chosen.env
	out.Candidates = t.candidates(emitted)
	row := out.Candidate(result.Pick)
	out.Rate, out.AgedRate = row.Fresh.Median, row.Aged.Median
	out.NIXL = t.nixl(pick)
	for _, k := range pick {
		names := k.env.Prefill.Names()
		if k.threads != nil && out.NIXL.InEnv {
			setting := t.Engine.Setting(*k.threads)
			out.Env.Of(out.NIXL.Role)[setting.Variable], names = setting.Value, []string{setting.Variable}
		}
		if len(names) > 0 {
			out.Reasons = append(out.Reasons, result.Reason{Names: names, Why: t.effect(pick, k, len(emitted) < len(pick))})
		}
	}
	addNetworkEnv(out, t.devices, pick.settings(t.Transfer).threads)
	out.MemoryCost = t.memoryCost(chosen)
	out.Inconclusive = t.unconfirmed(pick) != nil
	out.Families = t.families(pick)
	out.Verdict = t.verdict(pick, emitted)
	out.Notes = append(out.Notes, replayNotes(t.rig, t.finalist(emitted))...)
}

func (t *tuning) effect(pick recipe, k knob, needsThreads bool) string {
	with, without := t.finalist(pick), t.finalist(pick.without(k.slot))
	if !without.usable() {
		return "trials without it failed"
	}
	effect := fmt.Sprintf("%s the rate without", times(leadsOf(with, without).ratio()))
	if len(t.shapes()) > 1 {
		effect += ", fresh and aged averaged"
	}
	if needsThreads {
		effect += ", given the NIXL setting"
	}
	return effect
}

func times(ratio float64) string { return fmt.Sprintf("%.2fx", ratio) }

// candidates has one row for each recipe that was tried, with the samples that confirmed it, or else those of its longest race.
func (t *tuning) candidates(emitted recipe) []result.Candidate {
	var rows []result.Candidate
	rowOf := func(r recipe) int {
		return slices.IndexFunc(rows, func(c result.Candidate) bool { return c.Label == r.label() })
	}
	for _, e := range slices.Concat([]*entrant{t.finalist(nil)}, t.steps, t.entrants) {
		if len(e.samples) == 0 && e.failure == "" {
			continue
		}
		if i := rowOf(e.recipe); i < 0 {
			rows = append(rows, candidateOf(e, t.Transfer))
		} else if final := t.finalists[e.label()]; final == e || (final == nil && len(e.samples) > len(rows[i].Fresh.Samples)) {
			rows[i] = candidateOf(e, t.Transfer)
		}
	}
	for _, step := range t.steps {
		rows[rowOf(step.recipe)].Segment = ucxenv.DefaultTXSegment
		if k, set := step.find(familySegments); set {
			rows[rowOf(step.recipe)].Segment = k.segment
		}
	}
	mark := func(r recipe, mark result.Mark) { rows[rowOf(r)].Marks = append(rows[rowOf(r)].Marks, mark) }
	mark(nil, result.Defaults)
	mark(recipe{segmentKnob(pastedSegment)}, result.Pasted)
	if t.base != nil {
		mark(t.base, result.Base)
	}
	mark(emitted, result.Pick)
	return rows
}

func candidateOf(e *entrant, transfer profiles.Transfer) result.Candidate {
	s := e.settings(transfer)
	c := result.Candidate{Label: e.label(), Env: s.env, Threads: s.threads, Failure: e.failure}
	if len(e.recipe) > 0 {
		c.Family = e.recipe[len(e.recipe)-1].family
	}
	if !e.usable() {
		return c
	}
	c.Fresh = unit.EstimateOf(e.rates(0))
	if len(e.samples[0]) > 1 {
		c.Aged = unit.EstimateOf(e.rates(1))
	}
	var p50s []unit.Duration
	for _, readings := range e.samples {
		p50s, c.P99 = append(p50s, readings[0].p50), max(c.P99, readings[0].p99)
	}
	c.P50 = unit.Quantile(p50s, 0.5)
	return c
}

func (t *tuning) nixl(pick recipe) *result.NIXL {
	k, pays := pick.find(slotThreads)
	if !pays {
		return nil
	}
	with, without := candidateOf(t.finalist(pick), t.Transfer), candidateOf(t.finalist(pick.without(slotThreads)), t.Transfer)
	setting := t.Engine.Setting(*k.threads)
	n := &result.NIXL{
		Threads: *k.threads, Rate: with.Fresh.Median, AgedRate: with.Aged.Median, RateWithout: without.Fresh.Median,
		Role: t.request(pick.settings(t.Transfer)).Plan.Initiator(), Setting: setting.Value, Needs: setting.Needs,
	}
	if n.InEnv = setting.Variable != ""; n.InEnv {
		n.Setting = setting.Variable + "=" + setting.Value
	}
	return n
}

// memoryCost is what the env adds to one rank's process: segments for each of its workers, and pinned fragments.
func (t *tuning) memoryCost(s settings) unit.Bytes {
	tuned, _ := s.env.Prefill.Segments() // its trials ran, so the sizes are valid
	untuned, _ := ucxenv.Set{}.Segments()
	workers := unit.Bytes((s.threads.NumThreads + 1) * max(1, len(t.link.Paths)))
	cost := workers * max(0, trial.SegmentMemory(tuned, 1)-trial.SegmentMemory(untuned, 1))
	if t.gpu {
		cost += pinnedInProduction(t.Job, s.env)
	}
	return cost
}

func (t *tuning) verdict(pick, emitted recipe) string {
	out := t.out
	var sentences []string
	if t.hasWorkingRDMA() {
		sentences = append(sentences, "Both hosts have working RDMA, so tuning TCP may be beside the point: see first why UCX does not use that.")
	}
	defaults, chosen := out.Candidate(result.Defaults), out.Candidate(result.Pick)
	if len(emitted) == 0 {
		sentences = append(sentences, fmt.Sprintf("No UCX setting was shown to beat the defaults, which give %s.", describeRate(out)))
	} else {
		sentences = append(sentences, fmt.Sprintf("The tuned env gives %s%s.", describeRate(out), versus(chosen, defaults, "UCX's defaults")))
	}
	if base := out.Candidate(result.Base); base != nil && t.pays(t.finalist(emitted), t.finalist(t.base)) {
		sentences = append(sentences, "It beats your env"+versus(chosen, base, "its rate")+".")
	} else if base != nil && t.pays(t.finalist(t.base), t.finalist(emitted)) && !t.base.mayBeEmitted() {
		sentences = append(sentences, "Your env is faster, but on an aged server it could pin more than --max-pinned.")
	} else if base != nil {
		sentences = append(sentences, "That is no gain over your env beyond noise.")
	}
	if n := out.NIXL; n != nil && !n.InEnv {
		sentences = append(sentences, fmt.Sprintf("With the NIXL setting below it is %s.", n.Rate))
	}
	if ahead := t.unconfirmed(pick); ahead != nil {
		sentences = append(sentences, fmt.Sprintf("%s was ahead, but the runs were too few or too noisy to confirm that: "+
			"tune again on quieter hosts, or with a longer --budget.", ahead.label()))
	}
	if limit := t.limit(); limit != "" {
		sentences = append(sentences, limit)
	}
	if out.Loopback {
		sentences = append(sentences, "Both ends ran on this host, so no network was measured.")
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

func describeRate(r *result.Result) string {
	if r.AgedRate > 0 {
		return fmt.Sprintf("%s on a fresh server and %s on an aged one (%s)", r.Rate, r.AgedRate.Number(), r.Basis)
	}
	return fmt.Sprintf("%s (%s)", r.Rate, r.Basis)
}

func (t *tuning) hasWorkingRDMA() bool {
	active := func(d probe.RDMADevice) bool { return d.Active && !d.NoAccess }
	return slices.ContainsFunc(t.link.Prefill.RDMA, active) && slices.ContainsFunc(t.link.Decode.RDMA, active)
}

// limit says what holds the rate down, where that is the network.
func (t *tuning) limit() string {
	const nearly = 0.9
	link, rate := t.link, t.out.Rate
	switch {
	case link.Loopback:
	case len(link.Paths) > 1 && stripes(t.rig) && link.AllPaths > 0 && rate >= nearly*link.AllPaths:
		return fmt.Sprintf("The %d links are the limit: this write uses them all, and together they carry %s.", len(link.Paths), link.AllPaths)
	case link.MultiFlowLimit == probe.LimitLink && rate >= nearly*link.MultiFlow:
		return fmt.Sprintf("The link is the limit: plain TCP gets %s from it.", max(link.MultiFlow, link.SingleFlow))
	case link.SingleFlowLimit == probe.LimitFlow && rate >= nearly*link.SingleFlow && rate < link.SingleFlow/nearly:
		return fmt.Sprintf("The link is the limit for one connection: it caps each flow at %s.", link.SingleFlow)
	}
	return ""
}

// replayNotes say where the replay departed from the real transfer.
func replayNotes(r *rig, e *entrant) []string {
	var notes []string
	if r.modelsGPU() {
		notes = append(notes, fmt.Sprintf("GPU memory is modelled: the trials used its protocol in host memory, "+
			"and %d microseconds were added for each fragment's copy.", copyCost.Microseconds()))
	}
	const nearlyWhole = 0.99
	if last := e.samples[len(e.samples)-1][0]; last.share < nearlyWhole {
		kept := "the same descriptor size and split"
		if last.cut {
			kept = "the same split, and descriptors cut to no less than 8 MiB"
		}
		notes = append(notes, fmt.Sprintf("Trials repeated a slice of the transfer (about 1 part in %.0f) with %s; times are scaled to the whole.", math.Ceil(1/last.share), kept))
	}
	return notes
}
