package trial

import (
	"context"

	"github.com/kvtune/kvtune/internal/wire"
)

// WithBarrier wraps the channel to the peer, so that each step of a trial calls wait after its warm-up, and is timed only
// once that has returned.
func WithBarrier(peer wire.Channel, wait func()) wire.Channel { return barrierChannel{peer, wait} }

// A barrierChannel watches both directions, since either end can be the one that posts.
type barrierChannel struct {
	peer wire.Channel
	wait func()
}

func (c barrierChannel) Send(message []byte) error {
	c.watch(message)
	return c.peer.Send(message)
}

func (c barrierChannel) Receive(ctx context.Context) ([]byte, error) {
	message, err := c.peer.Receive(ctx)
	c.watch(message)
	return message, err
}

func (c barrierChannel) watch(message []byte) {
	if n, err := wire.Parse[childMessage](message); err == nil && wire.IsBarrier(n.Data) {
		c.wait()
	}
}
