package fleet

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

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
	bytes   unit.Bytes
	elapsed time.Duration
	basis   unit.Basis
}

// fanIn runs a trial with every sender. All warm up and spend any shaper's burst first, and are then timed from the same moment.
func (n *node) fanIn(ctx context.Context, job tune.Job, o fanInOrder) (*result.FanIn, error) {
	if len(o.Routes) == 0 || len(o.Routes) > maxSenders {
		return nil, fmt.Errorf("a fan-in takes 1 to %d senders", maxSenders)
	}
	shares := make([]share, len(o.Routes))
	var awaited [tune.Cues]sync.WaitGroup
	for cue := range awaited {
		awaited[cue].Add(len(o.Routes))
	}
	senders, ctx := errgroup.WithContext(ctx)
	for i, to := range o.Routes {
		senders.Go(func() (err error) {
			var ready [tune.Cues]func()
			for cue := range ready {
				ready[cue] = sync.OnceFunc(awaited[cue].Done)
				defer ready[cue]() // one that fails must not hold up the rest
			}
			shares[i], err = withPrefill(ctx, n, to.Prefill, func(client *agent.Client) (s share, err error) {
				trials, err := tune.NewSampler(client, job, o.Step.Std())
				if err == nil {
					s.basis = trials.Basis()
					s.bytes, s.elapsed, err = trials.TrialOnCue(to.Env, o.Threads, len(o.Routes), func(cue int) { ready[cue](); awaited[cue].Wait() })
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
	// Every share is over the time until the last sender ended, so that the sum is what the node really took in.
	longest := slices.MaxFunc(shares, func(a, b share) int { return int(a.elapsed - b.elapsed) }).elapsed
	out := &result.FanIn{Decode: n.Roster.Rank, Basis: shares[0].basis}
	for i, s := range shares {
		rate := unit.RateOf(s.bytes, longest)
		out.Senders, out.Rate = append(out.Senders, result.Sender{Prefill: o.Routes[i].Prefill, Rate: rate}), out.Rate+rate
		if s.basis != out.Basis {
			out.Basis = unit.Modelled
		}
	}
	return out, nil
}
