package plan

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// An Outcome is how one use of the GPUs serves the workload. Times are means. Where Fits is false, there are no figures.
type Outcome struct {
	Fits      bool   `json:"fits"`
	WhyNot    string `json:"why_not,omitempty"`
	MeetsTTFT bool   `json:"meets_ttft"` // true without a cap, if it fits

	RequestsPerSecond float64       `json:"requests_per_second"`
	TokensPerSecond   float64       `json:"tokens_per_second"` // of output
	TTFT              unit.Duration `json:"ttft_ms,omitzero"`
	Queue             unit.Duration `json:"queue_ms"` // for prefill, the link, and room in decode's KV cache
	PrefillTime       unit.Duration `json:"prefill_ms"`
	TransferTime      unit.Duration `json:"transfer_ms"` // the part that prefill does not hide
	TPOT              unit.Duration `json:"tpot_ms,omitzero"`

	Limit  Stage `json:"limit,omitempty"`
	KVFull bool  `json:"kv_full,omitzero"` // decode's KV cache cannot hold all the clients
	// IdleGPUs are left over because they make no whole worker.
	IdleGPUs int `json:"idle_gpus,omitzero"`
}

// A Split gives some GPUs to prefill and the others to decode.
type Split struct {
	Prefill        int `json:"prefill"`
	Decode         int `json:"decode"`
	PrefillWorkers int `json:"prefill_workers"`
	DecodeWorkers  int `json:"decode_workers"`
	Outcome
	Capacities Capacities `json:"capacity_requests_per_second,omitzero"`
}

// Name is the split as people write it, such as 2P+2D.
func (s Split) Name() string { return fmt.Sprintf("%dP+%dD", s.Prefill, s.Decode) }

// Colocated is the same GPUs as replicas that each do both prefill and decode.
type Colocated struct {
	GPUs     int `json:"gpus"`
	Replicas int `json:"replicas"`
	TP       int `json:"tp"`
	Outcome
}

// A fleet is a Request with everything worked out that all its splits share.
type fleet struct {
	Request
	prefill, decode worker
	transfer        profiles.Transfer
	rate            unit.Rate

	prefillTime, transferTime, overlap seconds
	answers                            []seconds
	leastIdle                          int
	tooSmall                           string // why a worker does not fit in memory, or ""
}

func newFleet(r Request) (*fleet, error) {
	f := &fleet{Request: r}
	load := &f.Workload
	if load.Engine.Traits().ChunkSize > 0 {
		load.ChunkedPrefillSize = cmp.Or(load.ChunkedPrefillSize, sglangChunk(r.GPU))
	}
	// The roofline needs a sound workload before it can choose the tensor parallelism.
	unsharded := *load
	unsharded.PrefillTP, unsharded.DecodeTP, unsharded.PrefillDP, unsharded.DecodeDP = 1, 1, 0, 0
	if _, err := unsharded.Transfer(); err != nil {
		return nil, err
	}
	load.PrefillTP, load.DecodeTP = cmp.Or(load.PrefillTP, load.PrefillDP, f.leastTP()), cmp.Or(load.DecodeTP, load.DecodeDP, f.leastTP())
	var err error
	if f.transfer, err = load.Transfer(); err != nil {
		return nil, err
	}
	if r.Shape != nil {
		f.transfer = *r.Shape
	}
	f.prefill, f.decode = worker{&f.Request, load.PrefillTP, load.PrefillDP}, worker{&f.Request, load.DecodeTP, load.DecodeDP}
	f.tooSmall = cmp.Or(f.prefill.tooSmall(), f.decode.tooSmall())
	f.rate = r.Network.rateFor(f.transfer)
	f.prefillTime = f.prefill.prefillTime()
	f.transferTime = seconds(float64(f.transfer.Bytes) / f.rate.BytesPerSecond())
	f.overlap = f.hiddenTransfer()
	f.answers = f.decode.answerTimes(f.decode.reachableBatch())
	// The two sizes divide one another, so this many GPUs are left over at best.
	f.leastIdle = r.GPUs % min(load.PrefillTP, load.DecodeTP)
	return f, nil
}

// hiddenTransfer is how much of the transfer passes during prefill. Sending starts once the first chunk is computed,
// and the last chunk leaves only at the end.
func (f *fleet) hiddenTransfer() seconds {
	if f.transfer.Posts == 1 {
		return 0
	}
	afterFirstChunk := f.prefillTime * seconds(max(0, 1-float64(f.Workload.OneGroup().ChunkedPrefillSize)/f.newTokens()))
	early := f.transferTime * seconds(1-float64(f.transfer.ExposedBytes)/float64(f.transfer.Bytes))
	return min(afterFirstChunk, early)
}

// links is how many transfers can run at full rate at once: each needs a sending node and a receiving one.
func (f *fleet) links(s Split) int {
	nodes := func(workers, tp int) int {
		if f.GPUsPerNode == 0 {
			return workers
		}
		return min(workers, (workers*tp+f.GPUsPerNode-1)/f.GPUsPerNode)
	}
	return min(nodes(s.PrefillWorkers, f.prefill.tp), nodes(s.DecodeWorkers, f.decode.tp))
}

// tooSmall says why the worker cannot hold the model and the longest request, or is "".
func (w worker) tooSmall() string {
	if w.fits() {
		return ""
	}
	return fmt.Sprintf("the weights (%s) and the KV of %d tokens (%s) do not fit in the %s usable on %d x %s",
		gigabytes(unit.Bytes(w.weightBytes())), w.longest(), gigabytes(unit.Bytes(w.cacheBytes(w.longest()))),
		gigabytes(unit.Bytes(w.usableBytes())), w.tp, w.GPU.Name)
}

// divide lays out the split with so many prefill GPUs. It fits if memory allows, and its GPUs make whole workers.
func (f *fleet) divide(prefillGPUs int) Split {
	s := Split{Prefill: prefillGPUs, Decode: f.GPUs - prefillGPUs}
	s.PrefillWorkers, s.DecodeWorkers = s.Prefill/f.prefill.tp, s.Decode/f.decode.tp
	s.IdleGPUs = s.Prefill%f.prefill.tp + s.Decode%f.decode.tp
	s.Fits = f.tooSmall == "" && s.PrefillWorkers > 0 && s.DecodeWorkers > 0 && s.IdleGPUs == f.leastIdle
	return s
}

func (f *fleet) whyNot(s Split) string {
	switch {
	case f.tooSmall != "":
		return f.tooSmall
	case s.PrefillWorkers == 0:
		return fmt.Sprintf("a prefill worker needs %d GPUs", f.prefill.tp)
	case s.DecodeWorkers == 0:
		return fmt.Sprintf("a decode worker needs %d GPUs", f.decode.tp)
	}
	return fmt.Sprintf("the GPUs do not divide into prefill workers of %d and decode workers of %d", f.prefill.tp, f.decode.tp)
}

func (f *fleet) loopOf(s Split) loop {
	return loop{
		clients: f.Workload.Concurrency,
		prefill: station{s.PrefillWorkers, f.prefillTime},
		link:    station{f.links(s), f.transferTime},
		overlap: f.overlap,
		decode:  pool{s.DecodeWorkers, f.answers},
	}
}

func (f *fleet) split(prefillGPUs int) Split {
	s := f.divide(prefillGPUs)
	if !s.Fits {
		s.WhyNot = f.whyNot(s)
		return s
	}
	l := f.loopOf(s)
	steady := l.solve()
	f.fill(&s.Outcome, steady.rate, steady.queue+steady.room, f.prefillTime, f.transferTime-f.overlap)
	// Decode's rate rises with its batch, so its capacity is what it would serve if it held every client.
	decodeRate, waiting := l.decode.serve(float64(l.clients), 0)
	s.Capacities = Capacities{Prefill: l.prefill.capacity(), Link: l.link.capacity(), Decode: decodeRate}
	s.Limit, _ = s.Capacities.Limit()
	s.KVFull = waiting > 0
	return s
}

func (f *fleet) fill(o *Outcome, rate float64, queue, prefill, transfer seconds) {
	load := f.Workload
	o.RequestsPerSecond, o.TokensPerSecond = rate, rate*float64(load.OutputTokens)
	o.Queue, o.PrefillTime, o.TransferTime = queue.duration(), prefill.duration(), transfer.duration()
	ttft := queue + prefill + transfer
	o.TTFT = ttft.duration()
	o.MeetsTTFT = load.MaxTTFT == 0 || o.TTFT <= load.MaxTTFT
	// A client's whole cycle, by Little's law, is its TTFT and its answer.
	o.TPOT = (max(0, seconds(float64(load.Concurrency)/rate)-ttft) / seconds(load.OutputTokens)).duration()
}

// colocatedChunk is the tokens that a replica prefills in one step, unless the workload says otherwise.
const colocatedChunk = 8192

func (f *fleet) colocated() Colocated {
	replica, load := f.decode, f.Workload
	c := Colocated{GPUs: f.GPUs, Replicas: f.GPUs / replica.tp, TP: replica.tp}
	c.IdleGPUs = f.GPUs % replica.tp
	if c.WhyNot = replica.tooSmall(); c.WhyNot == "" && c.Replicas == 0 {
		c.WhyNot = fmt.Sprintf("a replica needs %d GPUs", replica.tp)
	}
	if c.Fits = c.WhyNot == ""; !c.Fits {
		return c
	}
	prefillTime := f.prefillTime * seconds(f.prefill.gpus()/replica.gpus())
	// A replica stops decoding for the prefill of each request in its batch.
	stalled := make([]seconds, len(f.answers))
	for i, answer := range f.answers {
		stalled[i] = answer + seconds(i+1)*prefillTime
	}
	rate, waiting := pool{c.Replicas, stalled}.serve(float64(load.Concurrency), 0)

	// Counted in engine steps, a replica is a loop of its own: prompts take turns, and answers are a plain delay.
	batch := min(len(stalled), (load.Concurrency+c.Replicas-1)/c.Replicas)
	chunk := cmp.Or(load.ChunkedPrefillSize, colocatedChunk)
	steps := seconds((int(f.newTokens()) + chunk - 1) / chunk)
	turns := queueAt(station{1, steps}, steps, pool{batch, []seconds{seconds(load.OutputTokens)}}, batch)

	f.fill(&c.Outcome, rate, turns.queue/steps*prefillTime+seconds(waiting/rate), prefillTime, 0)
	c.Limit, c.KVFull = Decode, waiting > 0
	if seconds(batch)*prefillTime > f.answers[batch-1] {
		c.Limit = Prefill
	}
	return c
}

// splits is every split, the best first.
func (f *fleet) splits() []Split {
	splits := make([]Split, 0, f.GPUs-1)
	for prefillGPUs := 1; prefillGPUs < f.GPUs; prefillGPUs++ {
		splits = append(splits, f.split(prefillGPUs))
	}
	slices.SortStableFunc(splits, byMerit)
	return splits
}

// mostSampled bounds the splits that are solved for each what-if, so that a large fleet is planned as fast as a small one.
const mostSampled = 48

// sampledLead is the lead of the splits that fit. In a large fleet it looks at an even sample of them.
func (f *fleet) sampledLead() Split {
	var runnable []int
	for prefillGPUs := 1; prefillGPUs < f.GPUs; prefillGPUs++ {
		if f.divide(prefillGPUs).Fits {
			runnable = append(runnable, prefillGPUs)
		}
	}
	var sample []Split
	for i := range min(len(runnable), mostSampled) {
		sample = append(sample, f.split(runnable[i*len(runnable)/min(len(runnable), mostSampled)]))
	}
	if len(sample) == 0 {
		return Split{}
	}
	return leadOf(sample)
}

// leadOf is the split that a plan speaks of: the best one, or where all miss the cap, the one that comes closest.
func leadOf(splits []Split) Split {
	if best := slices.MinFunc(splits, byMerit); best.MeetsTTFT {
		return best
	}
	return slices.MinFunc(splits, func(a, b Split) int { return cmp.Or(trueFirst(a.Fits, b.Fits), cmp.Compare(a.TTFT, b.TTFT)) })
}

// byMerit puts what fits before what does not, then what meets the cap, and then the higher throughput.
func byMerit(a, b Split) int {
	return cmp.Or(trueFirst(a.Fits, b.Fits), trueFirst(a.MeetsTTFT, b.MeetsTTFT), cmp.Compare(b.RequestsPerSecond, a.RequestsPerSecond))
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	}
	return 1
}
