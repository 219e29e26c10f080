package report

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
)

// Fleet prints what to deploy and, with details, how every pair fares with it and the search on one pair.
func Fleet(p *Printer, r *result.Result) {
	if !p.Details {
		p.brief(r)
		return
	}
	p.answer(summarise(r))
	p.fleetNodes(&r.Fleet)
	p.fleetMatrix(r)
	p.fleetFanIn(r)
	p.heading("The search, on " + r.TunedOn.String())
	p.search(r)
	if !r.Tuned() {
		return
	}
	p.advice(r)
	p.multipath(r)
	for _, n := range r.Nodes {
		if len(n.Env) > 0 {
			p.gap()
			p.comment(bold, fmt.Sprintf("%s alone, besides the env of %s", n, n.Role))
			p.comment(plain, n.Why)
			for line := range strings.Lines(shell.Exports(n.Env)) {
				p.line(green, line)
			}
		}
	}
}

// comment marks every line, so that a shell runs none of the text when the block is pasted.
func (p *Printer) comment(c colour, text string) {
	const mark = "# "
	for _, line := range fold(text, p.width-len(mark), p.width-len(mark)) {
		p.line(c, mark+line)
	}
}

func (p *Printer) fleetNodes(f *result.Fleet) {
	p.heading("Nodes")
	rows := [][]string{{"rank", "host", "role", "state", "UCX", "GPU"}}
	for _, n := range f.Nodes {
		rows = append(rows, []string{
			strconv.Itoa(n.Rank), cmp.Or(n.Host, "-"), cmp.Or(string(n.Role), "left out"), nodeState(f, n), cmp.Or(n.UCX, "-"), cmp.Or(n.GPU, "-"),
		})
	}
	p.table(rows)
}

func nodeState(f *result.Fleet, n result.Node) string {
	isOwn := func(pair result.Pair) bool { return pair.Of(n.Role) == n.Rank }
	hasLivingPartner := func(pair result.Pair) bool { return isOwn(pair) && f.Nodes[pair.Of(n.Role.Other())].Dead == "" }
	switch {
	case n.Dead != "":
		return "DEAD"
	case n.Slow:
		return "SLOW"
	case n.Role == "":
		return "-"
	case slices.ContainsFunc(f.Pairs, isOwn):
		return "ok"
	case slices.ContainsFunc(f.FailedPairs, hasLivingPartner):
		return "FAILED"
	}
	return "untried"
}

// fleetMatrix has a row for each prefill node, and as many blocks of columns as the width asks for.
func (p *Printer) fleetMatrix(r *result.Result) {
	if r.Coverage.Tried == 0 {
		return
	}
	const labelWidth, cellWidth = 14, 13
	p.heading("Gbit/s with the recommended env on " + freshServer + ", from prefill (rows) to decode (columns)")
	for i, columns := range slices.Collect(slices.Chunk(r.NodesOf(unit.Decode), max(1, (p.width-labelWidth)/cellWidth))) {
		rows := [][]string{{""}}
		for _, decode := range columns {
			rows[0] = append(rows[0], fmt.Sprint("rank ", decode.Rank))
		}
		for _, prefill := range r.NodesOf(unit.Prefill) {
			row := []string{fmt.Sprint("rank ", prefill.Rank)}
			for _, decode := range columns {
				row = append(row, fleetCell(r, prefill, decode))
			}
			rows = append(rows, row)
		}
		if i > 0 {
			p.gap()
		}
		p.table(rows)
	}
	p.wrap(plain, "  ", fleetLegend(r))
}

func fleetCell(r *result.Result, prefill, decode result.Node) string {
	pair := r.Pair(prefill.Rank, decode.Rank)
	if pair == nil || pair.Failure != "" {
		switch {
		case prefill.Dead+decode.Dead != "":
			return "dead"
		case pair == nil:
			return "-"
		}
		return "FAILED"
	}
	cell := pair.Rate.Number()
	if pair.Basis != r.Basis {
		cell += "*"
	}
	if pair.Slow {
		cell += " SLOW"
	}
	return cell
}

func fleetLegend(r *result.Result) string {
	legend := fmt.Sprintf("Pairs that share no node ran at the same time. Each rate is %s.", r.Basis.Describe())
	var spread float64
	var untuned []unit.Rate
	for _, pair := range r.Pairs {
		spread, untuned = max(spread, float64((pair.Fresh.High-pair.Fresh.Low)/pair.Rate)), append(untuned, pair.DefaultRate)
	}
	if spread > 0 {
		legend += fmt.Sprintf(" The quartiles of a pair's samples are at most %.0f%% apart.", 100*spread)
	}
	if len(untuned) > 0 {
		rates := slices.Max(untuned).String()
		if lowest := slices.Min(untuned); lowest.String() != rates {
			rates = lowest.Number() + " to " + rates
		}
		legend += " UCX's defaults give " + rates + "."
	}
	if slices.ContainsFunc(r.Pairs, func(pair result.Pair) bool { return pair.Basis != r.Basis }) {
		legend += " A * marks one that was measured with other software or memory."
	}
	if r.Coverage.Sampled {
		legend += " A - is a pair outside the sample."
	}
	return legend
}

func (p *Printer) fleetFanIn(r *result.Result) {
	f := r.FanIn
	if f == nil {
		return
	}
	p.heading(fmt.Sprintf("%d senders into rank %d at once: %s in all (%s)", len(f.Senders), f.Decode, f.Rate, f.Basis.Describe()))
	rows := [][]string{{"sender", "at once", "alone"}}
	for _, sender := range f.Senders {
		alone := "-"
		if pair := r.Pair(sender.Prefill, f.Decode); pair != nil && pair.Failure == "" {
			alone = pair.Rate.Number()
		}
		rows = append(rows, []string{fmt.Sprint("rank ", sender.Prefill), sender.Rate.Number(), alone})
	}
	p.table(rows)
}

// fleetCaveats are what an env for a whole role cannot carry.
func fleetCaveats(r *result.Result) []string {
	var caveats []string
	for _, n := range r.Nodes {
		if len(n.Env) > 0 {
			caveats = append(caveats, fmt.Sprintf("%s also needs %s, which %s; set that on the node itself", n, assignments(n.Env), n.Why))
		}
	}
	return caveats
}

// A FleetJob is what kvtune fleet init wrote.
type FleetJob struct {
	result.Header
	Files []string `json:"files"` // the task or Job first
	Nodes int      `json:"nodes"`
	Next  []string `json:"next"` // the lines to run
}

// FleetInit prints the files and what to do with them.
func FleetInit(p *Printer, job FleetJob) {
	text := fmt.Sprintf("Wrote %s for %d nodes", job.Files[0], job.Nodes)
	if len(job.Files) > 1 {
		text += ", and beside it the files that it ships"
	}
	p.wrap(bold, "", text+". Next:")
	for _, line := range job.Next {
		p.line(green, "  "+line)
	}
}
