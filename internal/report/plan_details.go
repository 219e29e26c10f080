package report

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
)

// mostSplitRows keeps the table of many GPUs on one screen.
const mostSplitRows = 15

// planDetails is the long report.
func (p *Printer) planDetails(doc *Plan) {
	p.planAnswer(doc)
	p.planSettings(doc)
	p.paragraph(planBasis(doc))
	p.stated("  ", doc.Stated)
	for _, note := range doc.Notes {
		p.wrap(yellow, "note: ", note)
	}
	p.kvBudget(doc)
	p.splits(doc)
	p.findings(doc.Findings)
	p.assumptions(doc)
	if first := doc.MeasureFirst; first != nil {
		p.heading("Measure first: " + first.What)
		p.wrap(plain, "  why: ", first.Why)
		p.wrap(plain, "  how: ", first.How)
	}
	p.heading("Where to run the router")
	p.wrap(plain, "  ", doc.Router.Placement)
	p.heading("For the trial log")
	p.wrap(plain, "  ", doc.Justification)
	p.gap()
	p.next(doc.Next)
}

func (p *Printer) kvBudget(doc *Plan) {
	link, kv := doc.Network, doc.KV
	p.heading("KV transfer")
	size := fmt.Sprintf("%s (%s)", doc.Transfer.Bytes, gigabytes(doc.Transfer.Bytes))
	if doc.Transfer.ExposedBytes < doc.Transfer.Bytes {
		size += fmt.Sprintf(", of which all but the last %s can overlap prefill", doc.Transfer.ExposedBytes)
	} else {
		size += ", sent once prefill has ended"
	}
	p.wrap(plain, "  per request    ", size)
	p.wrap(plain, "  in this plan   ", fmt.Sprintf("%s at %s", describeTime(kv.Tuned), kv.Rate))
	if link.DeployedRate > 0 {
		p.wrap(plain, "  present env    ", fmt.Sprintf("%s at %s", describeTime(plan.TransferTime(doc.Transfer, link.DeployedRate)), link.DeployedRate))
	}
	origin := link.DefaultBasis.Describe()
	if link.DefaultAssumed {
		origin = "assumed; see --default-gbps"
	}
	p.wrap(plain, "  UCX defaults   ", fmt.Sprintf("%s at %s (%s)", describeTime(kv.Default), link.DefaultRate, origin))
	p.wrap(plain, "  link carries   ", fmt.Sprintf("at most %s requests/s into or out of one node", threeDigits(kv.RequestsPerSecond)))
	if kv.Cap > 0 {
		p.wrap(plain, "  cap needs      ", fmt.Sprintf("%s for %s, even if prefill took no time", kv.NeededRate, describeTime(kv.Cap)))
	}
}

func (p *Printer) splits(doc *Plan) {
	p.heading("Splits by request rate, those within the cap first (estimates; times are means in ms)")
	rows := [][]string{{"GPUs", "req/s", "tokens/s", "TTFT", "= queue", "+ prefill", "+ transfer", "TPOT", "limit", ""}}
	var reasons []string
	unfit, hidden := map[string][]string{}, 0
	for _, split := range doc.Splits {
		switch {
		case !split.Fits:
			if !slices.Contains(reasons, split.WhyNot) {
				reasons = append(reasons, split.WhyNot)
			}
			unfit[split.WhyNot] = append(unfit[split.WhyNot], split.Name())
		case len(rows) > mostSplitRows:
			hidden++
		default:
			rows = append(rows, outcomeRow(split.Name(), split.Outcome))
		}
	}
	if doc.Colocated.Fits {
		rows = append(rows, outcomeRow("not split", doc.Colocated.Outcome))
	}
	if len(rows) > 1 {
		p.table(rows)
	}
	if hidden > 0 {
		p.wrap(plain, "  ", fmt.Sprintf("%d more splits rank lower; --json lists them all.", hidden))
	}
	for _, reason := range reasons {
		p.wrap(plain, "  does not fit: ", fmt.Sprintf("%s: %s", finding.Some(unfit[reason]), reason))
	}
	if !doc.Colocated.Fits {
		p.wrap(plain, "  does not fit: ", "not split: "+doc.Colocated.WhyNot)
	}
}

func outcomeRow(name string, o plan.Outcome) []string {
	var remarks []string
	if !o.MeetsTTFT {
		remarks = append(remarks, "over the cap")
	}
	if o.IdleGPUs > 0 {
		remarks = append(remarks, fmt.Sprintf("%d idle", o.IdleGPUs))
	}
	limit := string(o.Limit)
	if o.Limit == plan.Decode && o.KVFull {
		limit += " KV"
	}
	whole := func(number float64) string { return fmt.Sprintf("%.0f", number) }
	return []string{
		name, threeDigits(o.RequestsPerSecond), threeDigits(o.TokensPerSecond), whole(o.TTFT.Milliseconds()),
		"  " + whole(o.Queue.Milliseconds()), "  " + whole(o.PrefillTime.Milliseconds()), "  " + whole(o.TransferTime.Milliseconds()),
		threeDigits(o.TPOT.Milliseconds()), limit, strings.Join(remarks, ", "),
	}
}

func (p *Printer) assumptions(doc *Plan) {
	gpu, assumed, weights := doc.GPU, doc.Assumptions, doc.Workload.Model.Weights
	nodes := "a node for each worker"
	if doc.GPUsPerNode > 0 {
		nodes = fmt.Sprintf("%d GPUs share a link", doc.GPUsPerNode)
	}
	rows := [][]string{
		{"compute", fmt.Sprintf("%v of %v TFLOPS", assumed.ComputeEfficiency, gpu.TFLOPS), "--compute-efficiency, --gpu-tflops"},
		{"bandwidth", fmt.Sprintf("%v of %v GB/s", assumed.BandwidthEfficiency, gpu.MemoryGBs), "--bandwidth-efficiency, --gpu-bandwidth-gbs"},
		{"memory", fmt.Sprintf("%v of %v GB", assumed.MemoryUtilization, gpu.MemoryGB), "--memory-utilization, --gpu-memory-gb"},
		{"activations", fmt.Sprintf("%v GB a GPU", assumed.ReservedGB), "--reserved-gb"},
		{"weights", fmt.Sprintf("%s at %.3g bits", parameters(weights), weights.Bits), "--billion-parameters, --weight-bits"},
		{"nodes", nodes, "--gpus-per-node"},
	}
	if doc.UsesFP8() {
		rows = slices.Insert(rows, 1, []string{"fp8 compute", fmt.Sprintf("%v of %v TFLOPS", assumed.ComputeEfficiency, gpu.FP8TFLOPS), "--gpu-fp8-tflops"})
	}
	if max(doc.Workload.PrefillTP, doc.Workload.DecodeTP) > 1 {
		rows = append(rows, []string{"TP", fmt.Sprintf("each doubling keeps %v", assumed.TPEfficiency), "--tp-efficiency"})
	}
	if worker := doc.Workers; worker.MaxBatch > 0 {
		origin := func(measured bool) string {
			if measured {
				return ", measured"
			}
			return ""
		}
		rows = append(rows,
			[]string{
				"prefill worker", threeDigits(worker.PrefillTokensPerSecond) + " tokens/s" + origin(doc.Measured.PrefillTokensPerSecond > 0),
				"--prefill-tokens-per-second",
			},
			[]string{
				"decode worker", fmt.Sprintf("%s tokens/s at batch %d%s", threeDigits(worker.DecodeTokensPerSecond), worker.DecodeBatch,
					origin(doc.Measured.DecodeTokensPerSecond > 0)),
				"--decode-tokens-per-second, --decode-batch",
			},
			[]string{
				"its KV cache", fmt.Sprintf("%d tokens%s", worker.DecodeKVTokens, origin(doc.Measured.DecodeKVTokens > 0)),
				"--decode-kv-tokens",
			})
	}
	p.heading("Assumptions, and the flags that replace them")
	p.table(rows)
	p.wrap(plain, "  ", "Answers vary in length, so requests arrive at random; a benchmark with one fixed length queues less. "+
		"The router's and the engine's own overheads are left out.")
}
