package report

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// Tune prints what to deploy and, with details, all that was tried.
func Tune(p *Printer, r *result.Result) {
	if !p.Details {
		p.brief(r)
		return
	}
	p.answer(summarise(r))
	p.search(r)
	if r.Tuned() {
		p.advice(r)
	}
	p.multipath(r)
	p.gap()
	p.next(r.Next)
}

// search prints the link, the trials on it, and what they found.
func (p *Printer) search(r *result.Result) {
	p.link(r.Link)
	if r.Tuned() {
		p.replay(r)
		p.candidates(r)
	}
	if len(r.Families) > 0 {
		p.heading("What each kind of setting did")
	}
	for _, family := range r.Families {
		p.wrap(plain, tableIndent, family.Name)
		for _, e := range family.Effects {
			p.wrap(plain, "    - ", e.Setting+": "+describeEffect(e))
		}
		for _, skip := range family.Skipped {
			p.wrap(plain, "    - ", describeSkip(skip))
		}
	}
	p.findings(r.Findings)
	p.unchecked(r.Unchecked)
}

// Bench prints the measurement of one env.
func Bench(p *Printer, r *result.Result) {
	if !p.Details {
		p.brief(r)
		return
	}
	s := summarise(r)
	p.answer(s)
	p.settings(s.Settings, false)
	p.replay(r)
	p.candidates(r)
	p.paragraph(describeHold(r))
	p.multipath(r)
	p.findings(r.Findings)
	p.gap()
	p.next(r.Next)
}

func assignments(env ucxenv.Set) string {
	var words []string
	for _, name := range env.Names() {
		words = append(words, name+"="+env[name])
	}
	return strings.Join(words, " ")
}

// replay says what was replayed, and on what.
func (p *Printer) replay(r *result.Result) {
	p.heading("Replay")
	p.wrap(plain, "  transfer   ", describeTransfer(r))
	p.stated("  workload   ", r.Stated)
	setup := r.Setup
	if setup.Transport == "builtin" {
		p.wrap(plain, "  transport  ", "builtin, which imitates UCX in pure Go")
	}
	prefill, decode := describeEnd(setup.Prefill), describeEnd(setup.Decode)
	if prefill != decode {
		p.wrap(plain, "  prefill    ", prefill)
		p.wrap(plain, "  decode     ", decode)
	} else if prefill != "" {
		p.wrap(plain, "  both ends  ", prefill)
	}
	for role, end := range []result.End{setup.Prefill, setup.Decode} {
		for _, gap := range end.Unconfined {
			p.wrap(yellow, "  exposed    ", fmt.Sprintf("on %s, %s", unit.Roles()[role], gap))
		}
	}
	if setup.Fallback != "" {
		p.wrap(yellow, "  fallback   ", setup.Fallback)
	}
	for _, note := range r.Notes {
		p.wrap(plain, "  note       ", note)
	}
}

// stated says where each part of a workload came from, with a line for each place.
func (p *Printer) stated(lead string, stated []worker.Stated) {
	var places []string
	parts := map[string][]string{}
	for _, s := range stated {
		place := cmp.Or(s.File, s.From)
		part := strings.TrimSpace(s.Flag + " " + s.Value)
		if s.Line > 0 && s.MayChange {
			part += fmt.Sprintf(" (line %d%s)", s.Line, worker.MayChangeNote)
		} else if s.Line > 0 {
			part += fmt.Sprintf(" (line %d)", s.Line)
		}
		if parts[place] = append(parts[place], part); len(parts[place]) == 1 {
			places = append(places, place)
		}
	}
	for _, place := range places {
		title := cmp.Or(map[string]string{worker.FromFlag: "from the command line", worker.FromDefault: "not stated, so by default"}[place], "from "+place)
		p.wrap(plain, lead, title+": "+strings.Join(parts[place], ", "))
		lead = strings.Repeat(" ", len(lead))
	}
}

func describeTransfer(r *result.Result) string {
	t := r.Transfer
	verb := "decode reads"
	if t.Op == profiles.Write {
		verb = "prefill writes"
	}
	text := fmt.Sprintf("%s %s of %s memory in %d descriptors", verb, t.Bytes, r.Setup.Memory, t.Descriptors)
	if t.Descriptors == 1 {
		text = strings.TrimSuffix(text, "s")
	}
	if t.AgedDescriptors != t.Descriptors {
		text += fmt.Sprintf(" (%d once the KV cache is fragmented)", t.AgedDescriptors)
	}
	if t.Ranks > 1 {
		text += fmt.Sprintf(", over %d pairs of ranks", t.Ranks)
	}
	text += fmt.Sprintf(", %d in flight", t.Inflight)
	if w := r.Workload; w != nil {
		text = fmt.Sprintf("%s on %s, %d tokens: %s", w.Model.Name, w.Engine.Traits().Title, w.InputTokens, text)
	}
	return text
}

func describeEnd(end result.End) string {
	var parts []string
	if end.NIXL != "" {
		parts = append(parts, "NIXL from "+end.NIXL)
	}
	if end.Version != "" {
		version := "UCX " + end.Version
		if end.Untested {
			version += " (untested with kvtune)"
		}
		parts = append(parts, version+" from "+end.Library)
	}
	if end.GPU != "" {
		parts = append(parts, "GPU "+end.GPU)
	}
	if len(end.Held) > 0 {
		parts = append(parts, "set only in the trials: "+assignments(end.Held))
	}
	return strings.Join(parts, "; ")
}

// advice prints the env as lines to paste, and all that goes with it.
func (p *Printer) advice(r *result.Result) {
	for _, role := range unit.Roles() {
		p.heading("# " + string(role))
		env := r.Env.Of(role)
		if len(env) == 0 {
			p.line(plain, "# nothing to set")
		}
		for line := range strings.Lines(shell.Exports(env)) {
			p.line(green, line)
		}
	}
	if len(r.Reasons) > 0 {
		p.gap()
	}
	for _, reason := range r.Reasons {
		p.wrap(plain, "", strings.Join(reason.Names, " and "))
		p.wrap(plain, tableIndent, reason.Why)
	}
	if env := harmful(r); len(env) > 0 {
		p.paragraph("Remove " + shellAssignments(env) + " by hand: the faster time is without them.")
	}
	if r.MemoryCost > 0 {
		p.wrap(plain, "", describeMemoryCost(r))
	}
	if n := r.NIXL; n != nil {
		p.heading("NIXL threads")
		where := "Add this to kv_connector_extra_config on " + string(n.Role)
		if n.InEnv {
			where = "The env of " + string(n.Role) + " above holds this"
		}
		p.wrap(plain, "  ", fmt.Sprintf("This gives %s. It needs %s; an older release ignores it. %s:", n.Gain(), n.Needs, where))
		p.line(green, "    "+n.Setting)
	}
	if advice := blockSizeAdvice(r); advice != "" {
		p.heading("Block size")
		p.wrap(plain, "  ", advice)
	}
	p.paragraph(describeHold(r))
}

func describeMemoryCost(r *result.Result) string {
	return fmt.Sprintf("This env takes up to %s more host memory for each rank.", r.MemoryCost)
}

// blockSizeAdvice is "" where a larger block was not shown to pay.
func blockSizeAdvice(r *result.Result) string {
	b := r.BlockSize
	if b == nil {
		return ""
	}
	where := ""
	if r.AgedRate > 0 {
		where = " with a fragmented KV cache"
	}
	return fmt.Sprintf("With %s %d on both prefill and decode, KV moved %.1f times as fast%s, on top of these settings. "+
		"The prefix cache then works in steps of %[2]d tokens, and the attention backend must take that size.", b.Flag, b.Tokens, b.Ratio, where)
}

// describeHold says how long a request stalls vLLM, which posts and polls a read on the thread that runs decode.
// It is "" for other engines, and where NIXL did not run.
func describeHold(r *result.Result) string {
	if r.Transfer.Op != profiles.Read || len(r.Candidates) == 0 {
		return ""
	}
	const start = "One request holds vLLM's engine thread, and so every running request, for "
	chosen := cmp.Or(r.Candidate(result.Recommended), r.Candidate(result.Pick), &r.Candidates[0])
	today, name := r.Candidate(result.Defaults), "UCX's defaults"
	if base := r.Candidate(result.Base); base != nil {
		today, name = base, "your env"
	}
	switch {
	case chosen.Held == 0:
		return ""
	case today == nil || today == chosen || today.Held == 0:
		return start + chosen.Held.String() + " in all."
	}
	return fmt.Sprintf("%s%s in all with what is recommended, against %s with %s.", start, chosen.Held, today.Held, name)
}
