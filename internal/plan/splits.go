package plan

import (
	"cmp"
	"fmt"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// An Outcome is how one use of the GPUs serves the workload. Times are means. Where Fits is false, there are no figures.
type Outcome struct {
	Fits      bool   `json:"fits"`
	Misfit    Misfit `json:"-"`          // why not, if it does not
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

// A Misfit is why a use of the GPUs cannot run.
type Misfit struct {
	Cause     MisfitCause
	Footprint Footprint // for OutOfMemory
}

// A MisfitCause is a kind of Misfit.
type MisfitCause int

// The causes. All but the first are about GPUs that make no whole worker.
const (
	OutOfMemory MisfitCause = iota + 1
	NoPrefillWorker
	NoDecodeWorker
	NoReplica
	GPUsLeftOver
)

// A Footprint is the memory that a worker needs for its weights and its longest request, and the memory that it has.
type Footprint struct {
	GPUs, Tokens        int
	Weights, KV, Usable unit.Bytes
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

// A cluster is a Request with everything worked out that all its splits share.
type cluster struct {
	Request
	prefill, decode worker
	transfer        profiles.Transfer
	rate            unit.Rate

	prefillTime, transferTime, overlap seconds
	answers                            []seconds
	leastIdle                          int
	outOfMemory                        Misfit // zero if both kinds of worker fit
}

func newCluster(r Request) (*cluster, error) {
	f := &cluster{Request: r}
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
	f.outOfMemory = cmp.Or(f.prefill.misfit(), f.decode.misfit())
	f.rate = r.Network.rateFor(f.transfer)
	f.prefillTime = f.prefill.prefillTime()
	f.transferTime = seconds(float64(f.transfer.Bytes) / f.rate.BytesPerSecond())
	f.overlap = f.hiddenTransfer()
	f.answers = f.decode.answerTimes(f.decode.reachableBatch())
	// One size of worker is a multiple of the other, so no split leaves fewer GPUs idle than this.
	f.leastIdle = r.GPUs % min(load.PrefillTP, load.DecodeTP)
	return f, nil
}

// hiddenTransfer is how much of the transfer passes during prefill. Sending starts once the first chunk is computed,
// and the last chunk leaves only at the end.
func (f *cluster) hiddenTransfer() seconds {
	if f.transfer.Posts == 1 {
		return 0
	}
	afterFirstChunk := f.prefillTime * seconds(max(0, 1-float64(f.Workload.OneGroup().ChunkedPrefillSize)/f.newTokens()))
	early := f.transferTime * seconds(1-float64(f.transfer.ExposedBytes)/float64(f.transfer.Bytes))
	return min(afterFirstChunk, early)
}

// links is how many transfers can run at full rate at once: each needs a sending node and a receiving one.
func (f *cluster) links(s Split) int {
	nodes := func(workers, tp int) int {
		if f.GPUsPerNode == 0 {
			return workers
		}
		return min(workers, (workers*tp+f.GPUsPerNode-1)/f.GPUsPerNode)
	}
	return min(nodes(s.PrefillWorkers, f.prefill.tp), nodes(s.DecodeWorkers, f.decode.tp))
}

// misfit is zero if the worker can hold the model and the longest request.
func (w worker) misfit() Misfit {
	if w.fits() {
		return Misfit{}
	}
	return Misfit{OutOfMemory, Footprint{
		GPUs: w.tp, Tokens: w.longest(),
		Weights: unit.Bytes(w.weightBytes()), KV: unit.Bytes(w.cacheBytes(w.longest())), Usable: unit.Bytes(w.usableBytes()),
	}}
}

// divide lays out the split with so many prefill GPUs. It fits if memory allows, and its GPUs make whole workers.
func (f *cluster) divide(prefillGPUs int) Split {
	s := Split{Prefill: prefillGPUs, Decode: f.GPUs - prefillGPUs}
	s.PrefillWorkers, s.DecodeWorkers = s.Prefill/f.prefill.tp, s.Decode/f.decode.tp
	s.IdleGPUs = s.Prefill%f.prefill.tp + s.Decode%f.decode.tp
	switch {
	case f.outOfMemory != Misfit{}:
		s.Misfit = f.outOfMemory
	case s.PrefillWorkers == 0:
		s.Misfit.Cause = NoPrefillWorker
	case s.DecodeWorkers == 0:
		s.Misfit.Cause = NoDecodeWorker
	case s.IdleGPUs != f.leastIdle:
		s.Misfit.Cause = GPUsLeftOver
	default:
		s.Fits = true
	}
	return s
}

func (f *cluster) loopOf(s Split) loop {
	return loop{
		clients: f.Workload.Concurrency,
		prefill: station{s.PrefillWorkers, f.prefillTime},
		link:    station{f.links(s), f.transferTime},
		overlap: f.overlap,
		decode:  pool{s.DecodeWorkers, f.answers},
	}
}

func (f *cluster) split(prefillGPUs int) Split {
	s := f.divide(prefillGPUs)
	if !s.Fits {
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

func (f *cluster) fill(o *Outcome, rate float64, queue, prefill, transfer seconds) {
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

func (f *cluster) colocated() Colocated {
	replica, load := f.decode, f.Workload
	c := Colocated{GPUs: f.GPUs, Replicas: f.GPUs / replica.tp, TP: replica.tp}
	c.IdleGPUs = f.GPUs % replica.tp
	c.Misfit = replica.misfit()
	if c.Misfit == (Misfit{}) && c.Replicas == 0 {
		c.Misfit.Cause = NoReplica
	}
	c.Fits = c.Misfit == Misfit{}
	if !c.Fits {
		return c
	}
	prefillTime := f.prefillTime * seconds(f.prefill.speedup()/replica.speedup())
	// A replica stops decoding for the prefill of each request in its batch.
	stalled := make([]seconds, len(f.answers))
	for i, answer := range f.answers {
		stalled[i] = answer + seconds(i+1)*prefillTime
	}
	rate, waiting := pool{c.Replicas, stalled}.serve(float64(load.Concurrency), 0)

	// Prompts also wait for each other within a replica. That is the same queueing problem with time counted in
	// engine steps: one station prefills a chunk in each step, and an answer takes one step for each token.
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
func (f *cluster) splits() []Split {
	splits := make([]Split, 0, f.GPUs-1)
	for prefillGPUs := 1; prefillGPUs < f.GPUs; prefillGPUs++ {
		splits = append(splits, f.split(prefillGPUs))
	}
	rank(splits)
	return splits
}

// mostSampled bounds the splits that are solved for each what-if, so that many GPUs are planned as fast as a few.
const mostSampled = 48

// sampledBest is the best of the splits that fit. Where there are many, it looks at an even sample of them.
func (f *cluster) sampledBest() Split {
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
	return bestOf(sample)
}
