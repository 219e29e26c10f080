package plan

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// Figure writes a number to three significant digits, with no exponent.
func Figure(number float64) string { return unit.Rate(number).Number() }

// gain is how much more a serves than b.
func gain(a, b Outcome) string {
	return fmt.Sprintf("%.0f%%", 100*(a.RequestsPerSecond/b.RequestsPerSecond-1))
}

func (p *Plan) verdict() string {
	lead, maxTTFT := p.lead(), p.Workload.MaxTTFT
	switch {
	case !lead.Fits:
		return fmt.Sprintf("No split of %d x %s can run %s.", p.GPUs, p.GPU.Name, p.Workload.Model.Name)
	case !lead.MeetsTTFT:
		return fmt.Sprintf("No split meets the TTFT cap of %s. %s comes closest, at %s.", maxTTFT, lead.Name(), lead.TTFT)
	}
	verdict := fmt.Sprintf("%s is the best split: %s requests/s at a TTFT of %s", lead.Name(), Figure(lead.RequestsPerSecond), lead.TTFT)
	if maxTTFT > 0 {
		verdict += fmt.Sprintf(", within the cap of %s", maxTTFT)
	}
	return verdict + "."
}

// colocatedWins reports whether the GPUs would do better undivided.
func (p *Plan) colocatedWins() bool {
	lead, undivided := p.lead(), p.Colocated
	if lead.MeetsTTFT {
		return undivided.MeetsTTFT && undivided.RequestsPerSecond > lead.RequestsPerSecond*(1+noticeable)
	}
	return undivided.MeetsTTFT || undivided.Fits && !lead.Fits
}

// rivalsNamed is how many other splits the justification compares.
const rivalsNamed = 2

func (p *Plan) justification() string {
	load, lead := p.Workload, p.lead()
	sentences := []string{
		fmt.Sprintf("Modelled from a spec-sheet roofline (kvtune plan): %s on %d x %s, %d tokens in, %d out, concurrency %d.",
			load.Model.Name, p.GPUs, p.GPU.Name, load.InputTokens, load.OutputTokens, load.Concurrency),
		p.Verdict,
	}
	if lead.Fits {
		sentences = append(sentences, fmt.Sprintf("Its limit is %s: prefill could serve %s requests/s, the link %s and decode %s.", lead.Limit.phrase(),
			Figure(lead.Capacities.Prefill), Figure(lead.Capacities.Link), Figure(lead.Capacities.Decode)))
	}
	named := 0
	for _, rival := range p.Splits {
		if rival.Fits && rival.Prefill != lead.Prefill && named < rivalsNamed {
			sentences = append(sentences, p.compare(rival.Name(), rival.Outcome))
			named++
		}
	}
	if p.Colocated.Fits {
		sentences = append(sentences, p.compare("No disaggregation", p.Colocated.Outcome))
	}
	sentences = append(sentences, fmt.Sprintf("Each request moves %s of KV, in %s at %s.", p.Transfer.Bytes, p.KV.Tuned, p.KV.Rate))
	if p.Network.Loopback {
		sentences = append(sentences, "That rate is loopback's, not a network's.")
	}
	return strings.Join(append(sentences, fmt.Sprintf("Router: %s, since %s.", p.Router.Policy, p.Router.Why)), " ")
}

func (p *Plan) compare(name string, o Outcome) string {
	sentence := fmt.Sprintf("%s gives %s requests/s at %s", name, Figure(o.RequestsPerSecond), o.TTFT)
	if !o.MeetsTTFT && p.lead().MeetsTTFT {
		sentence += ", over the cap"
	}
	return sentence + "."
}

func (s Stage) phrase() string {
	if s == Link {
		return "the link"
	}
	return string(s)
}

var stageFindings = map[Stage]finding.ID{Prefill: finding.PrefillBound, Link: finding.LinkTooSlow, Decode: finding.DecodeBound}

func modelled(text string) []finding.Evidence {
	return []finding.Evidence{{Source: string(unit.Modelled), Text: text}}
}

func (f *fleet) findings(p *Plan) []finding.Finding {
	findings := append([]finding.Finding{}, f.Network.obstacles(f.transfer)...)
	lead := p.lead()
	if !lead.Fits {
		findings = append(findings, f.doesNotFit())
	}
	// A transfer that alone passes the cap is a cause whatever else is slow.
	tooSlow := p.Workload.MaxTTFT > 0 && p.KV.Tuned >= p.Workload.MaxTTFT
	if tooSlow || lead.Fits && !lead.MeetsTTFT {
		cause := Link
		if !tooSlow {
			cause = f.slowestStage(lead)
		}
		findings = append(findings, p.missedCap(cause))
	}
	if p.colocatedWins() {
		findings = append(findings, p.colocatedBetter())
	}
	return findings
}

func (f *fleet) doesNotFit() finding.Finding {
	unfit := finding.Finding{ID: finding.DoesNotFit, Severity: finding.Error}
	least := worker{Request: &f.Request, tp: f.leastTP()}
	switch {
	case f.tooSmall == "":
		needed := f.prefill.tp + f.decode.tp
		unfit.Summary = fmt.Sprintf("A prefill worker of %d GPUs and a decode worker of %d need %d, and there are %d.",
			f.prefill.tp, f.decode.tp, needed, f.GPUs)
		unfit.Fix = fmt.Sprintf("Use %d GPUs, GPUs with more memory, or quantised weights (--weight-bits).", needed)
		if least.tp > 1 {
			unfit.Evidence = modelled(worker{Request: &f.Request, tp: least.tp / 2}.tooSmall())
		}
		return unfit
	case least.fits():
		unfit.Fix = fmt.Sprintf("Workers of %d GPUs would fit: leave out --prefill-tp and --decode-tp, or raise them.", least.tp)
	default:
		unfit.Fix = "Use GPUs with more memory, quantised weights (--weight-bits), an fp8 KV cache or a shorter context."
	}
	unfit.Summary, unfit.Evidence = "A worker cannot hold the model and its longest request.", modelled(f.tooSmall)
	return unfit
}

// slowestStage is the one that adds most to a split's TTFT, with the queue in front of it.
func (f *fleet) slowestStage(s Split) Stage {
	l := f.loopOf(s)
	steady := l.solve()
	prefill, link := f.prefillTime, f.transferTime-f.overlap
	if l.link.capacity() < l.prefill.capacity() {
		link += steady.queue
	} else {
		prefill += steady.queue
	}
	switch {
	case steady.room > max(prefill, link):
		return Decode
	case link > prefill:
		return Link
	}
	return Prefill
}

func (p *Plan) missedCap(cause Stage) finding.Finding {
	lead, maxTTFT := p.lead(), p.Workload.MaxTTFT
	missed := finding.Finding{ID: stageFindings[cause], Severity: finding.Error}
	missed.Summary = fmt.Sprintf("No split meets the TTFT cap of %s, and %s.", maxTTFT, map[Stage]string{
		Prefill: "prefill takes the largest part of the time",
		Link:    "the KV transfer takes the largest part of the time",
		Decode:  "most of the time is spent waiting for room in decode's KV cache",
	}[cause])
	if p.KV.Tuned >= maxTTFT {
		missed.Summary = fmt.Sprintf("The KV transfer alone takes %s, and the TTFT cap is %s. It needs %s even if prefill took no time.",
			p.KV.Tuned, maxTTFT, p.KV.NeededRate)
	}
	if !lead.Fits {
		return missed
	}
	missed.Evidence = modelled(fmt.Sprintf("%s has a TTFT of %s: queue %s, prefill %s, transfer %s",
		lead.Name(), lead.TTFT, lead.Queue, lead.PrefillTime, lead.TransferTime))
	var changes []string
	for _, remedy := range p.Remedies {
		changes = append(changes, fmt.Sprintf("%s (%s, %s)", remedy.Change, remedy.Split, remedy.TTFT))
	}
	if p.Colocated.MeetsTTFT {
		changes = append(changes, fmt.Sprintf("no disaggregation (%s)", p.Colocated.TTFT))
	}
	missed.Fix = fmt.Sprintf("Any one of these would meet it: %s.", strings.Join(changes, "; "))
	if len(changes) == 0 {
		missed.Fix = fmt.Sprintf("No one change to the link, the number of GPUs, the KV precision or the concurrency is enough: "+
			"prefill alone takes %s, and the transfer %s. Use faster GPUs together with a faster link, shorten the prompts, or raise the cap to %s.",
			lead.PrefillTime, lead.TransferTime, lead.TTFT)
	}
	return missed
}

func (p *Plan) colocatedBetter() finding.Finding {
	lead, undivided := p.lead(), p.Colocated
	better := finding.Finding{
		ID: finding.ColocatedBetter, Severity: finding.Note,
		Summary: fmt.Sprintf("Without disaggregation the same GPUs give %s requests/s at a TTFT of %s",
			Figure(undivided.RequestsPerSecond), undivided.TTFT),
		Fix: fmt.Sprintf("Try plain replicas first, unless answers must stream evenly: each new prompt slows a replica's other answers for %s.",
			undivided.PrefillTime),
	}
	if lead.MeetsTTFT {
		better.Summary += fmt.Sprintf(", which is %s more than %s", gain(undivided.Outcome, lead.Outcome), lead.Name())
	}
	better.Summary += "."
	return better
}
