package fleet

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/wire"
)

// redial is the pause between tries to reach a node that has not started.
const redial = 250 * time.Millisecond

// A member is a node as rank 0 sees it.
type member struct {
	survey
	orders *wire.Conn // nil for one that never joined
	absent error      // why it did not
}

// failure says why the member is dead, or is nil.
func (m *member) failure() error {
	switch {
	case m.orders == nil:
		return m.absent
	case m.orders.Context().Err() != nil:
		return fmt.Errorf("was lost during the run: %w", context.Cause(m.orders.Context()))
	}
	return nil
}

// ask gives an order and waits for its reply. All that a node does has a deadline, and a node that dies falls silent.
func (m *member) ask(o order, progress func(string)) (reply, error) {
	if err := wire.Send(m.orders, o); err != nil {
		return reply{}, err
	}
	for {
		r, err := wire.Receive[reply](m.orders.Context(), m.orders)
		switch {
		case err != nil:
			return r, err
		case r.Progress == "":
			return r, r.answers(o)
		case progress != nil:
			progress(r.Progress)
		}
	}
}

func (r reply) answers(o order) error {
	if o.Survey != (r.Survey != nil) || (o.Probe != nil) != (r.Link != nil) || (o.Check != nil) != (r.Checked != nil) ||
		(o.FanIn != nil) != (r.FanIn != nil) || (o.Multipath != nil) != (r.Multipath != nil) || (o.Tune != nil) != (r.Tuned != nil && r.Tuned.Link != nil) {
		return errors.New("the node's reply does not fit the order")
	}
	return nil
}

// release lets the node exit with 0. It gives the member's failure, if it had not lived to the end.
func (m *member) release() error {
	if m.orders == nil {
		return m.absent
	}
	defer m.orders.Close()
	if _, err := m.ask(order{}, nil); err != nil {
		return fmt.Errorf("was lost during the run: %w", err)
	}
	return nil
}

// A dialer connects rank 0 to one node, which may start late.
type dialer struct {
	rank    int
	address string

	mu      sync.Mutex
	member  member
	entered bool // the node has answered, and is worth waiting for past the deadline
	closed  bool
	settled chan struct{}
}

// connect dials until the node answers or ctx ends. One that comes after the dialer has closed is released,
// so that it does not wait in vain and then fail the job.
func (d *dialer) connect(ctx context.Context, config agent.Config, job tune.Job) {
	defer close(d.settled)
	for {
		orders, err := agent.Lead(ctx, d.address, config)
		d.mu.Lock()
		d.entered, d.member.absent = err == nil, err
		late := d.closed
		d.mu.Unlock()
		switch {
		case err == nil && late:
			_ = (&member{orders: orders}).release() // it is reported as absent either way
			return
		case err == nil:
			m := introduce(orders, d.rank, job)
			d.mu.Lock()
			d.member = m
			d.mu.Unlock()
			return
		case errors.Is(err, agent.ErrWrongToken), errors.As(err, new(wire.PeerError)):
			return // it runs, and waiting will not change its answer
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(redial):
		}
	}
}

func introduce(orders *wire.Conn, rank int, job tune.Job) member {
	m := member{orders: orders}
	r, err := m.ask(order{Job: job, Survey: true}, nil)
	if err == nil && r.Survey.Rank != rank {
		err = fmt.Errorf("it takes itself for rank %d", r.Survey.Rank)
	}
	if err != nil {
		_ = m.release() // the first error is the one to report
		return member{absent: err}
	}
	m.survey = *r.Survey
	return m
}

// close gives the member, or the reason why there is none.
func (d *dialer) close() *member {
	d.mu.Lock()
	d.closed = true
	entered := d.entered
	d.mu.Unlock()
	if entered {
		<-d.settled
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	m := d.member
	if m.orders == nil && m.absent == nil {
		m.absent = errors.New(d.address + " did not answer")
	}
	if m.orders == nil {
		m.absent = fmt.Errorf("never joined: %w", m.absent)
	}
	return &m
}

// gather waits for every node, for as long as config allows. Its goroutines end with ctx.
func gather(ctx context.Context, config Config, own string) []*member {
	dialers := make([]*dialer, len(config.Roster.Hosts))
	for rank, address := range config.Roster.addresses {
		d := &dialer{rank: rank, address: address, settled: make(chan struct{})}
		if rank == 0 {
			d.address = own
		}
		if dialers[rank] = d; d.address == "" {
			d.member.absent = errors.New("it has no internal address")
			close(d.settled)
		} else {
			go d.connect(ctx, config.Agent, config.Job)
		}
	}
	waiting, cancel := context.WithTimeout(ctx, config.Wait)
	defer cancel()
	config.Progress(fmt.Sprintf("rank 0 of %d, gathering the nodes", len(dialers)))
	members := make([]*member, len(dialers))
	for rank, d := range dialers {
		select {
		case <-d.settled:
		case <-waiting.Done():
		case <-time.After(time.Second):
			config.Progress(fmt.Sprintf("waiting for rank %d at %s, for up to %s in all", rank, d.address, config.Wait))
			select {
			case <-d.settled:
			case <-waiting.Done():
			}
		}
		members[rank] = d.close()
	}
	return members
}
