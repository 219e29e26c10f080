package plan

import (
	"cmp"
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// A Plan is the document of kvtune plan. Its Request has the tensor parallelism that was chosen.
type Plan struct {
	result.Header
	Basis   unit.Basis `json:"basis"` // of every figure but the link's rates, which name their own
	Verdict string     `json:"verdict"`
	Request
	Transfer profiles.Transfer `json:"transfer"`
	KV       KVBudget          `json:"kv"`
	Workers  Workers           `json:"workers,omitzero"` // absent where the model does not fit

	Splits    []Split   `json:"splits"` // the best first
	Colocated Colocated `json:"colocated"`
	Remedies  []Remedy  `json:"remedies,omitempty"` // only where splits fit and none meets the cap

	MeasureFirst  *Measurement      `json:"measure_first,omitempty"`
	Router        RouterAdvice      `json:"router"`
	Justification string            `json:"justification"` // a paragraph for a trial log
	Notes         []string          `json:"notes,omitempty"`
	Findings      []finding.Finding `json:"findings"`
}

// A KVBudget is what the transfer asks of one link.
type KVBudget struct {
	result.KV
	Rate              unit.Rate `json:"gbps"`                 // of one transfer, tuned
	RequestsPerSecond float64   `json:"requests_per_second"`  // the most that one link carries, tuned
	NeededRate        unit.Rate `json:"needed_gbps,omitzero"` // for the cap, even if prefill took no time
}

// Workers are the figures of one worker that the splits rest on, in the form that Measured takes.
type Workers struct {
	Measured
	WeightBytes unit.Bytes `json:"weight_bytes"`
	MaxBatch    int        `json:"decode_max_batch"` // the requests that one decode worker has room for
}

// Make plans a request. An error means that the request is wrong; a workload that cannot be served is a finding.
func Make(r Request) (*Plan, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	f, err := newFleet(r)
	if err != nil {
		return nil, err
	}
	if tokens, longest := r.Measured.DecodeKVTokens, f.decode.longest(); tokens > 0 && tokens < longest {
		return nil, fmt.Errorf("a KV cache of %d tokens cannot hold one request of %d", tokens, longest)
	}
	load := f.Workload
	p := &Plan{
		Header: result.HeaderOf("plan"), Basis: unit.Modelled, Request: f.Request, Transfer: f.transfer,
		KV: KVBudget{
			KV: KV(f.transfer, f.Network.DefaultRate, f.rate, load.MaxTTFT), Rate: f.rate,
			RequestsPerSecond: RequestsPerSecond(f.transfer.Bytes, f.rate), NeededRate: NeededRate(f.transfer.Bytes, load.MaxTTFT),
		},
		Splits: f.splits(), Colocated: f.colocated(), Notes: f.notes(),
	}
	lead := p.lead()
	if lead.Fits {
		p.Workers = f.workers()
		p.MeasureFirst = f.measureFirst(lead)
		if !lead.MeetsTTFT {
			p.Remedies = f.remedies()
		}
	}
	p.Router = Router(Prefixes{Tokens: load.SharedPrefixTokens, Groups: r.PrefixGroups}, lead.PrefillWorkers)
	p.Verdict = p.verdict()
	if obstacles := f.Network.obstacles(f.transfer); len(obstacles) > 0 {
		p.Verdict = fmt.Sprintf("No KV can cross this link until %s is mended. After that: %s", obstacles[0].ID, p.Verdict)
	}
	p.Justification, p.Findings = p.justification(), f.findings(p)
	return p, nil
}

func (p *Plan) lead() Split { return leadOf(p.Splits) }

func (f *fleet) workers() Workers {
	load, batch := f.Workload, len(f.answers)
	decodeRate := cmp.Or(f.Measured.DecodeTokensPerSecond, pool{1, f.answers}.rate(batch)*float64(load.OutputTokens))
	return Workers{
		Measured: Measured{
			PrefillTokensPerSecond: f.newTokens() / float64(f.prefillTime),
			DecodeTokensPerSecond:  decodeRate,
			DecodeBatch:            cmp.Or(f.Measured.DecodeBatch, batch),
			DecodeKVTokens:         f.decode.kvTokens(),
		},
		WeightBytes: unit.Bytes(f.decode.weightBytes()), MaxBatch: f.decode.maxBatch(),
	}
}

func (f *fleet) notes() []string {
	notes := append(f.Workload.Notes(), f.Network.caveats(f.transfer)...)
	if f.prefill.groups > 1 {
		notes = append(notes, "With data-parallel attention a prompt attends on only some of a worker's GPUs. The plan has it use all, so a lone request takes longer than shown.")
	}
	if f.Shape != nil {
		notes = append(notes, fmt.Sprintf("The transfer is the bare shape that was given. Compute and memory are those of %s.", f.Workload.Model.Name))
	}
	if longest, model := f.decode.longest(), f.Workload.Model; model.MaxContext > 0 && longest > model.MaxContext {
		notes = append(notes, fmt.Sprintf("%s is configured for %d tokens of context, and the workload needs %d.",
			model.Name, model.MaxContext, longest))
	}
	if widest := max(f.prefill.tp, f.decode.tp); widest > cmp.Or(f.GPUsPerNode, usualNode) && f.tooSmall == "" {
		notes = append(notes, fmt.Sprintf("A worker of %d GPUs spans nodes. Tensor parallelism over a network is far slower than is assumed here.", widest))
	}
	return notes
}

// usualNode is the most GPUs that common servers hold.
const usualNode = 8
