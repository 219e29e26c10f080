package report

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

// A Plan is the document of kvtune plan: a plan's figures, and its conclusions in words.
// In JSON, a field here takes the place of the plan's field of the same name.
type Plan struct {
	result.Header
	Basis   unit.Basis `json:"basis"` // of every figure but the link's rates, which name their own
	Verdict string     `json:"verdict"`
	plan.Plan

	Link          planLink          `json:"link"`
	Splits        []planSplit       `json:"splits"`
	Colocated     planColocated     `json:"colocated"`
	Remedies      []planRemedy      `json:"remedies,omitempty"`
	MeasureFirst  *planMeasurement  `json:"measure_first,omitempty"`
	Router        planRouter        `json:"router"`
	Justification string            `json:"justification"` // a paragraph for a trial log
	Notes         []string          `json:"notes,omitempty"`
	Next          result.Next       `json:"next"`
	Findings      []finding.Finding `json:"findings"`
}

type planLink struct {
	plan.Network
	Source string `json:"source"`
}

type planSplit struct {
	plan.Split
	WhyNot string `json:"why_not,omitempty"`
}

type planColocated struct {
	plan.Colocated
	WhyNot string `json:"why_not,omitempty"`
}

type planRemedy struct {
	Change string        `json:"change"`
	Flags  string        `json:"flags"` // that plan for it
	Split  string        `json:"split"`
	TTFT   unit.Duration `json:"ttft_ms"`
}

type planMeasurement struct {
	What     string `json:"what"`
	How      string `json:"how"`
	Decisive bool   `json:"decisive"`
	Why      string `json:"why"`
}

type planRouter struct {
	plan.RouterAdvice
	Why       string `json:"why"`
	Placement string `json:"placement"`
}

// DescribePlan puts a plan's conclusions into words.
func DescribePlan(p *plan.Plan) *Plan {
	doc := &Plan{
		Header: result.HeaderOf("plan"), Basis: unit.Modelled, Verdict: planVerdict(p), Plan: *p,
		Link:      planLink{p.Network, describeOrigin(p.Network)},
		Colocated: planColocated{p.Colocated, describeMisfit(p, p.Colocated.Misfit)},
		Router:    planRouter{p.Router, routerReason(p), routerPlacement},
		Notes:     planNotes(p), Next: planNext(p), Findings: planFindings(p),
	}
	doc.KV.Line = planKVLine(p)
	for _, split := range p.Splits {
		doc.Splits = append(doc.Splits, planSplit{split, describeMisfit(p, split.Misfit)})
	}
	for _, remedy := range p.Remedies {
		doc.Remedies = append(doc.Remedies, describeRemedy(remedy))
	}
	if p.MostSensitive != nil {
		doc.MeasureFirst = describeSensitivity(*p.MostSensitive)
	}
	doc.Justification = doc.justification()
	return doc
}

// rivalsNamed is how many other splits the justification compares.
const rivalsNamed = 2

func (doc *Plan) justification() string {
	sentences := []string{fmt.Sprintf("Estimated by kvtune plan from spec sheets, for %s.", describePlanned(&doc.Plan)), doc.Verdict}
	if doc.Best.Fits {
		sentences = append(sentences, fmt.Sprintf("Its limit is %s: prefill could serve %s requests/s, the link %s and decode %s.",
			stageName(doc.Best.Limit), threeDigits(doc.Best.Capacities.Prefill), threeDigits(doc.Best.Capacities.Link), threeDigits(doc.Best.Capacities.Decode)))
	}
	compare := func(name string, o plan.Outcome) {
		sentence := name + " gives " + describeOutcome(o)
		if doc.Best.MeetsTTFT && !o.MeetsTTFT {
			sentence += ", over the cap"
		}
		sentences = append(sentences, sentence+".")
	}
	for _, rival := range doc.rivals(rivalsNamed) {
		compare(rival.Name(), rival.Outcome)
	}
	if doc.Colocated.Fits {
		compare("No disaggregation", doc.Colocated.Outcome)
	}
	sentences = append(sentences, fmt.Sprintf("Each request moves %s of KV, in %s at %s.", doc.Transfer.Bytes, describeTime(doc.KV.Tuned), doc.KV.Rate))
	if doc.Network.Loopback {
		sentences = append(sentences, "That rate is loopback's, not a network's.")
	}
	return strings.Join(append(sentences, fmt.Sprintf("Router: %s, since %s.", doc.Router.Policy, doc.Router.Why)), " ")
}

// rivals are the first few splits that fit, other than the best.
func (doc *Plan) rivals(most int) []plan.Split {
	var rivals []plan.Split
	for _, s := range doc.Plan.Splits {
		if s.Fits && s.Prefill != doc.Best.Prefill && len(rivals) < most {
			rivals = append(rivals, s)
		}
	}
	return rivals
}
