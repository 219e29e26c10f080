package report

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
)

// planFindings is never nil. The errors come first.
func planFindings(p *plan.Plan) []finding.Finding {
	findings := []finding.Finding{}
	for _, obstacle := range p.Obstacles {
		findings = append(findings, obstacleFinding(obstacle))
	}
	if p.Shortage != nil {
		findings = append(findings, shortageFinding(p))
	}
	if p.CapMissedBy != "" {
		findings = append(findings, slowStageFinding(p), overCapFinding(p))
	}
	if p.ColocatedAdvantage != plan.NoAdvantage {
		findings = append(findings, colocatedFinding(p))
	}
	return findings
}

func obstacleFinding(o plan.Obstacle) finding.Finding {
	f := o.Finding
	if initiator := o.BlockedInitiator; initiator != "" {
		f.Severity, f.Fix = finding.Error, "Run kvtune probe for the cause and its cure."
		f.Summary = fmt.Sprintf("Connections from %s to the data ports of %s fail, and with this engine %[1]s starts the transfer.", initiator, initiator.Other())
	}
	return f
}

func shortageFinding(p *plan.Plan) finding.Finding {
	s := p.Shortage
	f := finding.Finding{ID: finding.DoesNotFit, Severity: finding.Error, Summary: "A worker cannot hold the model and its longest request."}
	if misfit := describeMisfit(p, s.Misfit); misfit != "" {
		f.Evidence = []finding.Evidence{{Source: "estimate", Text: misfit}}
	}
	switch {
	case s.NeededGPUs > 0:
		f.Summary = fmt.Sprintf("A prefill worker of %s and a decode worker of %d need %d, and there are %d.",
			gpuCount(p.Workload.PrefillTP), p.Workload.DecodeTP, s.NeededGPUs, p.GPUs)
		f.Fix = fmt.Sprintf("Use %d GPUs, GPUs with more memory, or quantised weights (--weight-bits).", s.NeededGPUs)
	case s.LeastTP > 0:
		f.Fix = fmt.Sprintf("Workers of %d GPUs would fit: leave out --prefill-tp and --decode-tp, or raise them.", s.LeastTP)
	default:
		f.Fix = "Use GPUs with more memory, quantised weights (--weight-bits), an fp8 KV cache or a shorter context."
	}
	return f
}

var slowStages = map[plan.Stage]finding.Finding{
	plan.Prefill: {ID: finding.PrefillBound, Summary: "Prefill, with its queue, takes the largest part of the TTFT."},
	plan.Link:    {ID: finding.LinkTooSlow, Summary: "The KV transfer, with its queue, takes the largest part of the TTFT."},
	plan.Decode:  {ID: finding.DecodeBound, Summary: "Waiting for room in decode's KV cache takes the largest part of the TTFT."},
}

// slowStageFinding is the cause of a missed cap, with what would meet it.
func slowStageFinding(p *plan.Plan) finding.Finding {
	f, best := slowStages[p.CapMissedBy], p.Best
	f.Severity = finding.Error
	if p.KV.MissesCap() {
		f.Summary = fmt.Sprintf("The KV transfer alone takes %s. The cap needs %s even if prefill took no time.", describeTime(p.KV.Tuned), p.KV.NeededRate)
	}
	var changes []string
	for _, remedy := range p.Remedies {
		changes = append(changes, describeRemedy(remedy).String())
	}
	if p.Colocated.MeetsTTFT {
		changes = append(changes, fmt.Sprintf("no disaggregation (%s)", describeTime(p.Colocated.TTFT)))
	}
	switch {
	case !best.Fits:
	case len(changes) > 0:
		f.Fix = fmt.Sprintf("Any one of these would meet the cap: %s.", strings.Join(changes, "; "))
	default:
		f.Fix = fmt.Sprintf("No one change to the link, the number of GPUs, the KV precision or the concurrency is enough. "+
			"Use faster GPUs together with a faster link, shorten the prompts, or raise the cap above %s.", describeTime(best.TTFT))
	}
	return f
}

func overCapFinding(p *plan.Plan) finding.Finding {
	f, best := finding.Finding{ID: finding.TTFTOverCap, Severity: finding.Error}, p.Best
	f.Summary = fmt.Sprintf("TTFT is at least %s, and the cap is %s.", describeTime(p.KV.Tuned), describeTime(p.KV.Cap))
	if best.Fits {
		f.Summary = fmt.Sprintf("TTFT is %s over the cap: %s in queues, %s in prefill and %s in the transfer.",
			describeTime(best.TTFT-p.KV.Cap), describeTime(best.Queue), describeTime(best.PrefillTime), describeTime(best.TransferTime))
	}
	return f
}

func colocatedFinding(p *plan.Plan) finding.Finding {
	return finding.Finding{
		ID: finding.ColocatedBetter, Severity: finding.Note, Summary: describeColocated(p),
		Fix: fmt.Sprintf("Try plain replicas first, unless answers must stream evenly: each new prompt slows a replica's other answers for %s.",
			describeTime(p.Colocated.PrefillTime)),
	}
}

func describeColocated(p *plan.Plan) string {
	text := "Without disaggregation the same GPUs give " + describeOutcome(p.Colocated.Outcome)
	if p.ColocatedAdvantage == plan.HigherRate {
		text += fmt.Sprintf(", %s more than %s", rateGain(p.Colocated.Outcome, p.Best.Outcome), p.Best.Name())
	}
	if !p.Colocated.MeetsTTFT {
		text += ", over the cap"
	}
	return text + "."
}
