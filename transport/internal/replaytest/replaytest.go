// Package replaytest runs both ends of a replay in a test's own process.
package replaytest

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/kvtune/kvtune/transport"
)

// OnLoopback holds the UCX of this process to TCP on lo.
func OnLoopback(t *testing.T) {
	t.Setenv("UCX_TLS", "tcp")
	t.Setenv("UCX_NET_DEVICES", "lo")
	t.Setenv("UCX_MEM_MMAP_HOOK_MODE", "none")
}

// Both replays a plan, which includes decode's check of the data, and gives the measurements.
func Both(t *testing.T, prefill, decode transport.Backend, plan transport.Plan) (measurements []transport.Measurement) {
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	ends, ctx := errgroup.WithContext(ctx)
	a, b := make(chan []byte, 1), make(chan []byte, 1)
	ends.Go(func() error {
		_, err := transport.Replay(ctx, channel{a, b}, prefill, transport.Prefill, plan)
		return err
	})
	ends.Go(func() (err error) {
		measurements, err = transport.Replay(ctx, channel{b, a}, decode, transport.Decode, plan)
		return err
	})
	require.NoError(t, ends.Wait())
	require.Len(t, measurements, len(plan.Steps))
	return measurements
}

type channel struct{ in, out chan []byte }

func (c channel) Send(message []byte) error {
	c.out <- message
	return nil
}

func (c channel) Receive(ctx context.Context) ([]byte, error) {
	select {
	case message := <-c.in:
		return message, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
