package fleet

import (
	"context"
	"fmt"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
)

// maxSenders bounds the trial processes on the decode node, each of which has a window of its own.
const maxSenders = 16

// A share is what one sender delivered.
type share struct {
	tune.Load
	basis unit.Basis
}

// fanIn runs a trial with every sender. All warm up first, and then start together: each spends a shaper's burst, and is timed.
func (n *node) fanIn(ctx context.Context, job tune.Job, o fanInOrder) (*result.FanIn, error) {
	if len(o.Routes) == 0 || len(o.Routes) > maxSenders {
		return nil, fmt.Errorf("a fan-in takes 1 to %d senders", maxSenders)
	}
	shares := make([]share, len(o.Routes))
	var warmingUp sync.WaitGroup
	warmingUp.Add(len(o.Routes))
	senders, ctx := errgroup.WithContext(ctx)
	for i, to := range o.Routes {
		senders.Go(func() (err error) {
			ready := sync.OnceFunc(warmingUp.Done)
			defer ready() // one that fails must not hold up the rest
			shares[i], err = withPrefill(ctx, n, to.Prefill, func(client *agent.Client) (s share, err error) {
				gauge, err := tune.NewGauge(client, job, o.Step.Std())
				if err == nil {
					s.basis = gauge.Basis()
					s.Load, err = gauge.TrialOnCue(to.Env, o.Threads, func() { ready(); warmingUp.Wait() })
				}
				return s, err
			})
			if err != nil {
				return fmt.Errorf("from rank %d: %w", to.Prefill, err)
			}
			return nil
		})
	}
	if err := senders.Wait(); err != nil {
		return nil, err
	}
	// Every share is over the time from the first clock's start to the last one's end, so that the sum is what the node
	// really took in. A sender whose clock started later was already sending then, and one that ended sooner was not.
	start, end := shares[0].Start, shares[0].End
	for _, s := range shares {
		start, end = min(start, s.Start), max(end, s.End)
	}
	out := &result.FanIn{Decode: n.Roster.Rank, Basis: shares[0].basis}
	for i, s := range shares {
		rate := s.Rate * unit.Rate(s.End-start) / unit.Rate(end-start)
		out.Senders, out.Rate = append(out.Senders, result.Sender{Prefill: o.Routes[i].Prefill, Rate: rate}), out.Rate+rate
		if s.basis != out.Basis {
			out.Basis = unit.Modelled
		}
	}
	return out, nil
}
