package trial

import (
	"context"

	"github.com/kvtune/kvtune/internal/wire"
)

// WithBarrier wraps the channel to the peer, so that each step of a trial, once warmed up, is timed only after hold has returned.
func WithBarrier(peer wire.Channel, hold func()) wire.Channel { return cued{peer, hold} }

// cued watches both directions, since either end can be the one that posts.
type cued struct {
	peer wire.Channel
	hold func()
}

func (c cued) Send(message []byte) error {
	c.watch(message)
	return c.peer.Send(message)
}

func (c cued) Receive(ctx context.Context) ([]byte, error) {
	message, err := c.peer.Receive(ctx)
	c.watch(message)
	return message, err
}

func (c cued) watch(message []byte) {
	if n, err := wire.Parse[note](message); err == nil && wire.IsBarrier(n.Data) {
		c.hold()
	}
}
