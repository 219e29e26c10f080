package report

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
)

// A resultPage is what the template shows of a result.
type resultPage struct {
	*result.Result
	Tiles     []tile
	Charts    []lineChart
	Tried     triedTable
	Matrix    *pairMatrix
	EnvBlocks []envBlock
	NodeEnv   []envBlock
	Caveats   []string
	Remarks   []string
	Facts     []fact

	MultipathVerdict, MultipathNeeds string
	MultipathBlocks                  []envBlock
}

// A tile is one headline figure.
type tile struct{ Name, Figure, Detail string }

type fact struct{ Name, Text string }

// HTML is one page that loads nothing else. It ends with the report that asText prints.
func HTML(r *result.Result, asText func(*Printer, *result.Result)) ([]byte, error) {
	p := resultPage{
		Result: r, Tiles: tilesOf(r),
		Charts: append(segmentCharts(r), flowCharts(r.Link)...),
		Tried:  triedTableOf(r), Matrix: pairMatrixOf(&r.Fleet), Facts: factsOf(r),
	}
	if p.MultipathVerdict = MultipathVerdict(r); r.Multipath != nil {
		p.MultipathNeeds = multipathNeeds(r.Multipath)
		for _, role := range unit.Roles() {
			p.MultipathBlocks = append(p.MultipathBlocks, envBlock{Title: string(role) + ", in place of the env above", Text: multipathScript(r, role)})
		}
	}
	if r.Tuned() {
		p.EnvBlocks, p.NodeEnv, p.Caveats = envBlocksOf(r), nodeEnvOf(r.Nodes), TuningCaveats(r)
		p.Remarks = slices.DeleteFunc([]string{blockSizeAdvice(r), describeHold(r)}, func(remark string) bool { return remark == "" })
	}
	return render("result.html", frame[resultPage]{
		Title: fmt.Sprintf("kvtune %s: %s", r.Command, subjectOf(r)), Version: r.Version, Time: r.Time,
		Headline: cmp.Or(r.Verdict, probeHeadline(r)), Body: p, Text: textOf(func(p *Printer) { asText(p, r) }),
	})
}

// probeHeadline stands in for the verdict, which a probe does not give.
func probeHeadline(r *result.Result) string {
	switch {
	case len(r.Findings) > 0 && r.Findings[0].Severity != finding.Note:
		return r.Findings[0].Summary
	case r.Loopback:
		return "Both ends ran on one host, so no network was measured."
	}
	return "No fault found in what was checked."
}

func subjectOf(r *result.Result) string {
	switch {
	case r.IsFleet():
		return fmt.Sprintf("%d nodes", len(r.Nodes))
	case r.Loopback:
		return "loopback"
	case r.Link != nil:
		return r.Link.Prefill.Name + " to " + r.Link.Decode.Name
	}
	return "one pair"
}

func tilesOf(r *result.Result) []tile {
	var tiles []tile
	addRate := func(name string, rate, aged unit.Rate) {
		var detail phrase
		detail.addIf(r.TunedOn != nil, "%s", r.TunedOn)
		detail.addIf(aged > 0, "%s on an aged server", aged.Number())
		detail.addIf(true, "basis %s", r.Basis)
		if rate > 0 {
			tiles = append(tiles, tile{name, rate.String(), detail.String()})
		}
	}
	addRate("KV with this env", r.Rate, r.AgedRate)
	if c := r.Candidate(result.Defaults); c != nil && r.Tuned() && !c.Has(result.Pick) {
		addRate("KV with UCX's defaults", c.Fresh.Median, c.Aged.Median)
	}
	if kv := r.KV; kv != nil {
		var detail phrase
		detail.addIf(kv.Default > 0 && kv.Default != kv.Tuned, "%s with the defaults", kv.Default)
		detail.addIf(kv.Cap > 0, "TTFT cap %s", kv.Cap)
		detail.addIf(true, "basis %s", r.Basis)
		tiles = append(tiles, tile{"One request's KV", kv.Tuned.String(), detail.String()})
	}
	if l := r.Link; l != nil && l.MultiFlow > 0 {
		name := "Link, many flows"
		if l.Loopback {
			name = "Loopback, many flows"
		}
		tiles = append(tiles, tile{name, l.MultiFlow.String(), "one flow: " + limitedRate(l.SingleFlow, "", "")})
	}
	return tiles
}

func factsOf(r *result.Result) []fact {
	var facts []fact
	if r.TunedOn != nil {
		facts = append(facts, fact{"Tuned on", r.TunedOn.String()})
	}
	if l := r.Link; l != nil {
		facts = append(facts,
			fact{"Link", fmt.Sprintf("prefill %s to decode %s", linkEnd(&l.Prefill), linkEnd(&l.Decode))},
			fact{"Path MTU", pathMTU(l)}, fact{"Round trip", roundTrip(l)},
			fact{"One flow", limitedRate(l.SingleFlow, "", l.SingleFlowLimit)},
			fact{"Many flows", limitedRate(l.MultiFlow, "", l.MultiFlowLimit)})
	}
	if len(r.Candidates) > 0 {
		facts = append(facts,
			fact{"Transfer", describeTransfer(r)}, fact{"Transport", r.Setup.Transport},
			fact{"Prefill", describeEnd(r.Setup.Prefill)}, fact{"Decode", describeEnd(r.Setup.Decode)},
			fact{"Fallback", r.Setup.Fallback})
	}
	if len(r.Candidates) > 0 && !r.Tuned() {
		for _, role := range unit.Roles() {
			facts = append(facts, fact{"Env of " + string(role), cmp.Or(assignments(r.Env.Of(role)), "UCX's defaults")})
		}
	}
	for _, note := range r.Notes {
		facts = append(facts, fact{"Note", note})
	}
	return slices.DeleteFunc(facts, func(f fact) bool { return f.Text == "" })
}
