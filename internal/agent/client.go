package agent

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/probe"
)

// A Client drives one run. It does one thing at a time, each until it is done or the run ends.
type Client struct {
	address   string
	control   *wire.Conn
	end       trial.End
	agent     welcome
	stopAgent func() // nil unless the agent is in this process
}

// Loopback reports whether both ends are one host.
func (c *Client) Loopback() bool {
	return c.end.Network.Peer.IsLoopback() || c.end.Network.Peer == c.end.Network.Local
}

// Ports is the range that both ends allow.
func (c *Client) Ports() unit.PortRange { return c.agent.Ports }

// MaxRun is how long the agent lets a run last.
func (c *Client) MaxRun() time.Duration { return c.agent.MaxRun.Std() }

// MaxMemory is what one trial may take on each host.
func (c *Client) MaxMemory() unit.PerRole[unit.Bytes] {
	return byRole(c, c.end.MaxMemory, c.agent.MaxMemory)
}

// Multipath gives what each host can do. It is nil unless this end was given --multipath, and an error if only this end was.
func (c *Client) Multipath() (*unit.PerRole[multipath.Offer], error) {
	here, there := c.end.Multipath.Offer, c.agent.Multipath
	switch {
	case here == nil:
		return nil, nil
	case there == nil:
		return nil, finding.WithHint(fmt.Errorf("the agent at %s was started without --multipath", c.address),
			"start it as kvtune serve --multipath; each host has to agree to a change of its network settings")
	}
	return new(byRole(c, *here, *there)), nil
}

// Addresses are those of the control connection, as this end sees them.
func (c *Client) Addresses() unit.PerRole[netip.Addr] {
	return byRole(c, c.end.Network.Local, c.end.Network.Peer)
}

// Devices are those that the control connection uses.
func (c *Client) Devices() unit.PerRole[string] { return byRole(c, c.end.Device, c.agent.Device) }

func byRole[T any](c *Client, here, there T) unit.PerRole[T] {
	var both unit.PerRole[T]
	*both.Of(c.end.Role), *both.Of(c.end.Role.Other()) = here, there
	return both
}

// Probe measures the link.
func (c *Client) Probe(options probe.Options) (*probe.Link, error) {
	if err := wire.Send(c.control, request{Probe: true}); err != nil {
		return nil, c.explain(err)
	}
	link, err := probe.Measure(c.control.Context(), probeSession(c.end, c.control), options)
	return link, c.explain(err)
}

// Survey finds whether a transport works on each host.
func (c *Client) Survey(q trial.SurveyRequest) (unit.PerRole[trial.Survey], error) {
	if err := wire.Send(c.control, request{Survey: &q}); err != nil {
		return unit.PerRole[trial.Survey]{}, c.explain(err)
	}
	here := c.end.Survey(c.control.Context(), q)
	there, err := wire.Receive[trial.Survey](c.control.Context(), c.control)
	return byRole(c, here, there), c.explain(err)
}

// Trial runs one trial. After a *trial.Failure the run can go on; after any other error it cannot.
func (c *Client) Trial(r trial.Request) (trial.Report, error) {
	if err := wire.Send(c.control, request{Trial: &r}); err != nil {
		return trial.Report{}, c.explain(err)
	}
	report, err := c.end.Run(c.control.Context(), c.control, r)
	return report, c.explain(err)
}

func (c *Client) explain(err error) error {
	if err == nil {
		return nil
	}
	cause := context.Cause(c.control.Context())
	if errors.Is(cause, wire.ErrClosed) || errors.Is(cause, wire.ErrSilent) {
		return finding.WithHint(fmt.Errorf("lost the agent at %s: %w", c.address, cause),
			"see what kvtune serve printed there (-v shows it if kvtune started it); it ends any run after %s (--max-run)", c.MaxRun())
	}
	if _, fromAgent := errors.AsType[wire.PeerError](err); fromAgent {
		return fmt.Errorf("the agent at %s says: %w", c.address, err)
	}
	return err
}

// Close ends the run, and waits a moment for the agent to be free for the next.
func (c *Client) Close() {
	if wire.Send(c.control, request{}) == nil {
		linger(c.control.Context())
	}
	c.control.Close()
	if c.stopAgent != nil {
		c.stopAgent()
	}
}
