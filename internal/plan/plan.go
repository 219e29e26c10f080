package plan

import (
	"cmp"
	"fmt"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// A Plan is the figures and the conclusions for a Request, which here has the tensor parallelism that was chosen.
type Plan struct {
	Request
	Transfer profiles.Transfer `json:"transfer"`
	KV       KVBudget          `json:"kv"`
	Workers  Workers           `json:"workers,omitzero"` // absent where the model does not fit

	Splits []Split `json:"splits"` // in the order of rank
	// Best is the split to deploy. It misses the cap, or does not fit, only if all the others do too.
	Best      Split        `json:"-"`
	Choice    Choice       `json:"-"`
	Colocated Colocated    `json:"colocated"`
	Router    RouterAdvice `json:"router"`

	Obstacles []Obstacle `json:"-"`
	Shortage  *Shortage  `json:"-"` // nil if a split fits
	// CapMissedBy is the stage that is most to blame for a missed TTFT cap, or "" if none is missed.
	CapMissedBy Stage    `json:"-"`
	Remedies    []Remedy `json:"-"` // only where splits fit and none meets the cap
	// ColocatedAdvantage is that of the undivided GPUs over the best split. If both miss the cap, there is none.
	ColocatedAdvantage Advantage    `json:"-"`
	MostSensitive      *Sensitivity `json:"-"` // nil if no split fits, or everything was measured
	Caveats            Caveats      `json:"-"`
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

// A Shortage is why no split fits.
type Shortage struct {
	// NeededGPUs is what one prefill and one decode worker take, if they fit in memory and there are too few GPUs.
	NeededGPUs int
	// Misfit is that of the workers, or else that of the widest worker that is too small. It is zero if there is none.
	Misfit Misfit
	// LeastTP is the fewest GPUs on which a worker fits, or zero if it fits on no number of them.
	LeastTP int
}

// Caveats are the ways in which the real deployment may differ from the plan. Each is zero where it does not apply.
type Caveats struct {
	MeasuredTransfer *profiles.Transfer // for which the link's rate was measured, if it is not the plan's
	FlowLimited      bool               // a transfer has too few connections to fill the link
	DataParallel     bool               // a prompt attends on only some of a worker's GPUs, and the plan has it use all
	NeededContext    int                // tokens, if that is more than the model is configured for
	MultiNodeTP      int                // the GPUs of a worker that no node holds
}

// Make plans a request. An error means that the request is wrong. A workload that cannot be served is no error.
func Make(r Request) (*Plan, error) {
	if err := r.check(); err != nil {
		return nil, err
	}
	f, err := newCluster(r)
	if err != nil {
		return nil, err
	}
	if tokens, longest := r.Measured.DecodeKVTokens, f.decode.longest(); tokens > 0 && tokens < longest {
		return nil, fmt.Errorf("a KV cache of %d tokens cannot hold one request of %d", tokens, longest)
	}
	load := f.Workload
	p := &Plan{
		Request: f.Request, Transfer: f.transfer,
		KV: KVBudget{
			KV: KV(f.transfer, f.Network.DefaultRate, f.rate, load.MaxTTFT), Rate: f.rate,
			RequestsPerSecond: RequestsPerSecond(f.transfer.Bytes, f.rate), NeededRate: NeededRate(f.transfer.Bytes, load.MaxTTFT),
		},
		Splits: f.splits(), Colocated: f.colocated(), Obstacles: f.Network.obstacles(f.transfer), Caveats: f.caveats(),
	}
	best := bestOf(p.Splits)
	p.Best, p.Choice = best, choiceOf(best, p.Splits)
	p.Router = Router(Prefixes{Tokens: load.SharedPrefixTokens, Groups: r.PrefixGroups}, best.PrefillWorkers)
	if best.Fits {
		p.Workers, p.MostSensitive = f.workers(), f.mostSensitive(best)
	} else {
		p.Shortage = f.shortage()
	}
	if best.Fits && !best.MeetsTTFT {
		p.CapMissedBy, p.Remedies = f.slowestStage(best), f.remedies()
	}
	// A transfer that alone takes longer than the cap is to blame, whatever else is slow.
	if p.KV.MissesCap() {
		p.CapMissedBy = Link
	}
	if p.Colocated.MeetsTTFT || !best.Fits {
		p.ColocatedAdvantage = p.Colocated.advantageOver(best.Outcome)
	}
	return p, nil
}

func (f *cluster) workers() Workers {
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

func (f *cluster) shortage() *Shortage {
	s := &Shortage{Misfit: f.outOfMemory}
	if least := (worker{Request: &f.Request, tp: f.leastTP()}); least.fits() {
		s.LeastTP = least.tp
	}
	if f.outOfMemory == (Misfit{}) {
		s.NeededGPUs = f.prefill.tp + f.decode.tp
		if s.LeastTP > 1 {
			s.Misfit = worker{Request: &f.Request, tp: s.LeastTP / 2}.misfit()
		}
	}
	return s
}

// slowestStage is the one that adds most to a split's TTFT, with the queue in front of it.
func (f *cluster) slowestStage(s Split) Stage {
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

// usualNode is the most GPUs that common servers hold.
const usualNode = 8

func (f *cluster) caveats() Caveats {
	c := f.Network.caveats(f.transfer)
	c.DataParallel = f.prefill.groups > 1
	if limit := f.Workload.Model.MaxContext; limit > 0 && f.decode.longest() > limit {
		c.NeededContext = f.decode.longest()
	}
	if widest := max(f.prefill.tp, f.decode.tp); widest > cmp.Or(f.GPUsPerNode, usualNode) && f.outOfMemory == (Misfit{}) {
		c.MultiNodeTP = widest
	}
	return c
}
