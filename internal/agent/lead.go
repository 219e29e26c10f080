package agent

import (
	"context"
	"errors"

	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
)

// A Follower serves the connection on which a fleet's rank 0 sends its requests. That connection does not count as a run,
// so the agent stays free for runs with other nodes. end describes this host, as seen from rank 0.
type Follower func(orders *wire.Conn, end trial.End)

var errNoFleet = errors.New("this agent is kvtune serve, and no node of a fleet")

// Lead connects to the Follower of the agent at HOST:PORT.
func Lead(ctx context.Context, address string, config Config) (*wire.Conn, error) {
	client, err := dial(ctx, address, hello{Role: unit.Decode, Leads: true}, config)
	if err != nil {
		return nil, err
	}
	return client.control, nil
}

// TrialWithBarrier is Trial, but calls the given function after each step's warm-up, and times the step only once that has
// returned.
func (c *Client) TrialWithBarrier(r trial.Request, hold func()) (trial.Report, error) {
	if err := wire.Send(c.control, request{Trial: &r}); err != nil {
		return trial.Report{}, c.explain(err)
	}
	report, err := c.end.Run(c.control.Context(), trial.WithBarrier(c.control, hold), r)
	return report, c.explain(err)
}

// Lost reports whether the connection to the agent has ended.
func (c *Client) Lost() bool { return c.control.Context().Err() != nil }
