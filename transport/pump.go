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
func warmUp(ctx context.Context, backend Backend, at *cursor, pairs int, step Step) ([]profiles.List, error) {
	const (
		repeats       = 4
		fastestGrowth = 8
	)
	target := step.Duration.Std() / time.Duration(repeats*step.Inflight)
	whole, largest := float64(step.List.Bytes()), step.largestShare(pairs)
	share := min(largest, float64(firstSlice)/whole)
	for round := 0; ; round++ {
		chunks := step.slice(share)
		m, err := pump(ctx, backend, at, pairs, step, chunks, 1, 0)
		if err != nil {
			return nil, err
		}
		elapsed := m.Elapsed.Std()
		// The first round pays for connecting, so only a link that is far too slow ends the search there.
		if elapsed >= step.Duration.Std() || (round > 0 && (share == largest || elapsed >= target/2)) {
			return chunks, nil
		}
		replayed := max(share, float64(m.Slice.Bytes())/whole)
		share = min(largest, replayed*min(fastestGrowth, max(1, float64(target)/float64(elapsed))))
	}
}

// leadIn spends what a shaper has saved up, and gives the bytes that it moved.
func leadIn(ctx context.Context, backend Backend, at *cursor, pairs int, step Step, chunks []profiles.List) (Bytes, error) {
	// The rate is judged over a stretch of time, since one late wake-up makes a short transfer look slow.
	const errorOfSustained, stretches = 1.02, 16
	var moved Bytes
	for start := time.Now(); time.Since(start) < step.LeadIn.Std(); {
		m, err := pump(ctx, backend, at, pairs, step, chunks, 1, step.LeadIn.Std()/stretches)
		if moved += m.Bytes; err != nil || m.Rate() <= errorOfSustained*step.Sustained {
			return moved, err
		}
	}
	return moved, nil
}

// pump keeps inflight transfers of chunks going on every pair for at least duration, and waits for the last.
func pump(ctx context.Context, backend Backend, at *cursor, pairs int, step Step,
	chunks []profiles.List, inflight int, duration time.Duration,
) (Measurement, error) {
	p := &pumping{backend: backend, cursor: at, chunks: chunks, ended: make(chan error, 1)}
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
	slice := joined(chunks)
	return Measurement{
		Slice:   slice,
		Bytes:   slice.Bytes() * Bytes(p.completed),
		Elapsed: Duration(p.lastDone.Sub(start)),
		P50:     unit.Quantile(p.times, 0.5),
		P99:     unit.Quantile(p.times, 0.99),
	}, nil
}

// maxTimes bounds the transfer times kept, when a tiny transfer repeats millions of times.
const maxTimes = 1 << 17

// pumping posts the next transfer from the completion of the last, so that no goroutine has to wake in between.
type pumping struct {
	backend   Backend
	chunks    []profiles.List
	postUntil time.Time
	ended     chan error

	mu        sync.Mutex
	cursor    *cursor
	loads     [][]int // chunks under way, by pair and pool worker
	underWay  int
	completed int
	times     []Duration
	lastDone  time.Time
	failed    bool
}

func (p *pumping) post(pair int) {
	p.underWay++
	posted, left := time.Now(), len(p.chunks)
	for _, chunk := range p.chunks {
		worker := p.takeWorker(pair)
		p.backend.Post(Batch{Pair: pair, Worker: worker, Spans: p.cursor.lay(chunk), Done: func(err error) {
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
