package transport

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// firstSlice is small enough for a slow link, and the warm-up grows it from there.
const firstSlice = unit.MiB

// warmUp opens the connections and their windows, and finds the slice that repeats a few times within the step.
func (in *initiator) warmUp(ctx context.Context, step Step) (*ring, error) {
	const (
		repeats       = 4
		fastestGrowth = 8
	)
	if agent, ok := in.backend.(Agent); ok {
		return in.warmUpAgent(ctx, agent, step)
	}
	target := step.Duration.Std() / time.Duration(repeats*step.Inflight)
	whole, largest := float64(step.List.Bytes()), step.largestShare(in.plan.Pairs)
	share := min(largest, float64(firstSlice)/whole)
	for round := 0; ; round++ {
		r := newRing(step.slice(share))
		m, err := in.pump(ctx, step, r, 1, 0)
		if err != nil {
			return nil, err
		}
		elapsed := m.Elapsed.Std()
		// The first round pays for connecting, so only a link that is far too slow ends the search there.
		if elapsed >= step.Duration.Std() || (round > 0 && (share == largest || elapsed >= target/2)) {
			return r, nil
		}
		replayed := max(share, float64(m.Slice.Bytes())/whole)
		share = min(largest, replayed*min(fastestGrowth, max(1, float64(target)/float64(elapsed))))
	}
}

// warmUpAgent need not search for a slice, since the plan has been fitted. It posts as many descriptors as the slice has,
// so that they reach the same workers. For a short step it makes them smaller, to save time. A longer step may be for a
// long path, whose TCP windows need the full size to open.
func (in *initiator) warmUpAgent(ctx context.Context, agent Agent, step Step) (*ring, error) {
	shorter := Bytes(1)
	if step.Duration.Std() <= shortestPooled {
		shorter = 4
	}
	brief := slices.Clone(step.List)
	for i := range brief {
		brief[i].Size = Bytes(brief[i].Size.CeilDiv(shorter))
	}
	r := newRing([]profiles.List{brief})
	if err := agent.Prepare(r.spans); err != nil {
		return nil, err
	}
	if _, err := in.pump(ctx, step, r, 1, 0); err != nil {
		return nil, err
	}
	r = newRing([]profiles.List{step.List})
	return r, agent.Prepare(r.spans)
}

// leadIn uses up a traffic shaper's burst allowance before the clock starts, and gives the bytes that it moved.
func (in *initiator) leadIn(ctx context.Context, step Step, r *ring) (Bytes, error) {
	// The rate is judged over a stretch of time, since one late wake-up makes a short transfer look slow.
	const errorOfSustained, stretches = 1.02, 16
	var moved Bytes
	for start := time.Now(); time.Since(start) < step.LeadIn.Std(); {
		m, err := in.pump(ctx, step, r, 1, step.LeadIn.Std()/stretches)
		if moved += m.Bytes; err != nil || m.Rate() <= errorOfSustained*step.Sustained {
			return moved, err
		}
	}
	return moved, nil
}

// pump keeps inflight transfers of the ring's slice going on every pair for at least duration, and waits for the last.
func (in *initiator) pump(ctx context.Context, step Step, r *ring, inflight int, duration time.Duration) (Measurement, error) {
	p, pairs := &pumping{backend: in.backend, ring: r, ended: make(chan error, 1)}, in.plan.Pairs
	heldBefore := held(in.backend)
	for range pairs {
		p.loads = append(p.loads, make([]int, step.PoolWorkers()))
	}
	start := time.Now()
	p.postUntil = start.Add(duration)
	p.mu.Lock()
	for transfer := range pairs * inflight {
		p.post(transfer % pairs)
	}
	p.mu.Unlock()
	select {
	case <-ctx.Done():
		return Measurement{}, context.Cause(ctx)
	case err := <-p.ended:
		if err != nil {
			return Measurement{}, err
		}
	}
	in.reached = max(in.reached, r.reached)
	slice := joined(r.chunks)
	return Measurement{
		Slice:   slice,
		Bytes:   slice.Bytes() * Bytes(p.completed),
		Elapsed: Duration(p.lastDone.Sub(start)),
		P50:     unit.Quantile(p.times, 0.5),
		P99:     unit.Quantile(p.times, 0.99),
		Slowest: slices.Max(p.times),
		Held:    (held(in.backend) - heldBefore) / Duration(p.completed),
	}, nil
}

func held(backend Backend) Duration {
	if agent, ok := backend.(Agent); ok {
		return agent.Held()
	}
	return 0
}

// maxTimes bounds the transfer times kept, when a tiny transfer repeats millions of times.
const maxTimes = 1 << 17

// pumping posts the next transfer from the completion of the last, so that no goroutine has to wake in between.
type pumping struct {
	backend   Backend
	postUntil time.Time
	ended     chan error

	mu        sync.Mutex
	ring      *ring
	loads     [][]int // chunks under way, by pair and pool worker
	underWay  int
	completed int
	times     []Duration
	lastDone  time.Time
	failed    bool
}

func (p *pumping) post(pair int) {
	p.underWay++
	posted, left := time.Now(), len(p.ring.chunks)
	for _, chunk := range p.ring.chunks {
		worker := p.takeWorker(pair)
		first, spans := p.ring.take(chunk.Count())
		p.backend.Post(Batch{Pair: pair, Worker: worker, Spans: spans, First: first, Done: func(err error) {
			p.mu.Lock()
			defer p.mu.Unlock()
			if worker > 0 {
				p.loads[pair][worker-1]--
			}
			switch left--; {
			case p.failed:
			case err != nil:
				p.failed = true
				p.ended <- err
			case left == 0:
				p.complete(pair, posted)
			}
		}})
	}
}

// takeWorker picks the pool worker with the least to do, or the shared worker if the list is not split.
func (p *pumping) takeWorker(pair int) int {
	loads := p.loads[pair]
	if len(loads) == 0 {
		return 0
	}
	idlest := slices.Index(loads, slices.Min(loads))
	loads[idlest]++
	return idlest + 1
}

func (p *pumping) complete(pair int, posted time.Time) {
	p.lastDone = time.Now()
	p.completed++
	p.underWay--
	if len(p.times) < maxTimes {
		p.times = append(p.times, Duration(p.lastDone.Sub(posted)))
	}
	p.backend.Notify(pair)
	if p.lastDone.Before(p.postUntil) {
		p.post(pair)
	} else if p.underWay == 0 {
		p.ended <- nil
	}
}
