package transport

import (
	"context"
	"time"

	"github.com/kvtune/kvtune/internal/wire"
)

// What the two ends tell each other, in this order.
type (
	// The target offers its address once its window is ready.
	offer struct {
		Address []byte `json:"address"`
	}
	// The initiator asks for the target's busy time around each step. Its last message has the outcome.
	request struct {
		wire.Barrier
		Measurements []Measurement `json:"measurements,omitempty"`
		Reached      Bytes         `json:"reached,omitempty"`
	}
	answer struct {
		Busy []Duration `json:"busy_ms"`
	}
)

// Replay runs one end of a plan, while the peer runs the other. Both get the measurements, one for each step.
// Afterwards decode checks every byte of its window that was written, and fails if one is wrong.
func Replay(ctx context.Context, peer Channel, backend Backend, role Role, plan Plan) ([]Measurement, error) {
	if err := plan.Validate(); err != nil {
		return nil, err
	}
	if _, ok := backend.(Agent); ok {
		plan = plan.fitted()
	}
	if err := prepare(backend, role); err != nil {
		return nil, err
	}
	run := serve
	if role == plan.Initiator() {
		run = initiate
	}
	outcome, err := run(ctx, peer, backend, plan)
	if err == nil && role == Decode {
		err = verify(backend, outcome.Reached)
	}
	if err != nil {
		return nil, err
	}
	return outcome.Measurements, nil
}

func serve(ctx context.Context, peer Channel, backend Backend, plan Plan) (request, error) {
	address, err := backend.Serve(ctx, plan.Layout(plan.Initiator().Other()))
	if err != nil {
		return request{}, err
	}
	if err := wire.Send(peer, offer{Address: address}); err != nil {
		return request{}, err
	}
	for {
		r, err := wire.Receive[request](ctx, peer)
		if err == nil {
			err = wire.Send(peer, answer{Busy: backend.Busy()})
		}
		if err != nil || r.Measurements != nil {
			return r, err
		}
	}
}

func initiate(ctx context.Context, peer Channel, backend Backend, plan Plan) (request, error) {
	if agent, ok := backend.(Agent); ok {
		if err := agent.Start(plan.Layout(plan.Initiator())); err != nil {
			return request{}, err
		}
	}
	o, err := wire.Receive[offer](ctx, peer)
	if err != nil {
		return request{}, err
	}
	if err := backend.Connect(ctx, o.Address, plan.Layout(plan.Initiator())); err != nil {
		return request{}, err
	}
	in := initiator{peer: peer, backend: backend, plan: plan}
	var outcome request
	for _, step := range plan.Steps {
		m, err := in.measure(ctx, step)
		if err != nil {
			return request{}, err
		}
		outcome.Measurements = append(outcome.Measurements, m)
	}
	outcome.Reached = in.reached
	_, err = in.ask(ctx, outcome)
	return outcome, err
}

type initiator struct {
	peer    Channel
	backend Backend
	plan    Plan
	reached Bytes // everything below has been part of a descriptor
}

func (in *initiator) measure(ctx context.Context, step Step) (Measurement, error) {
	r, err := in.warmUp(ctx, step)
	if err != nil {
		return Measurement{}, err
	}
	if _, err := in.ask(ctx, request{Barrier: wire.Barrier{AtBarrier: true}}); err != nil {
		return Measurement{}, err
	}
	m, err := in.timed(ctx, step, r, step.Duration.Std())
	// One retransmission timeout while the last transfers drain can halve a short step's rate.
	const dilution, longestRepeat, shortestTimeout = 10, 2 * time.Second, 150 * time.Millisecond
	tail := (m.Elapsed - step.Duration - m.P50).Std()
	if err == nil && tail > max(step.Duration.Std()/2, m.P50.Std(), shortestTimeout) && step.Duration.Std() < longestRepeat/2 {
		return in.timed(ctx, step, r, min(dilution*tail, longestRepeat))
	}
	return m, err
}

func (in *initiator) timed(ctx context.Context, step Step, r *ring, duration time.Duration) (Measurement, error) {
	before, err := in.senderBusy(ctx)
	if err != nil {
		return Measurement{}, err
	}
	// No exchange with the peer may come between the lead-in and the clock, since a shaper's allowance would build up
	// again meanwhile.
	untimed, err := in.leadIn(ctx, step, r)
	if err != nil {
		return Measurement{}, err
	}
	m, err := in.pump(ctx, step, r, step.Inflight, duration)
	if err != nil {
		return Measurement{}, err
	}
	after, err := in.senderBusy(ctx)
	timedShare := float64(m.Bytes) / float64(m.Bytes+untimed)
	var total Duration
	for thread := range min(len(before), len(after)) {
		busy := min(Duration(timedShare*float64(after[thread]-before[thread])), m.Elapsed)
		m.SenderBusy, total = max(m.SenderBusy, busy), total+busy
	}
	m.SenderThreads = max(1, float64(total)/float64(max(1, m.SenderBusy)))
	return m, err
}

func (in *initiator) senderBusy(ctx context.Context) ([]Duration, error) {
	if in.plan.Initiator() == Prefill {
		return in.backend.Busy(), nil
	}
	a, err := in.ask(ctx, request{})
	return a.Busy, err
}

func (in *initiator) ask(ctx context.Context, r request) (answer, error) {
	if err := wire.Send(in.peer, r); err != nil {
		return answer{}, err
	}
	return wire.Receive[answer](ctx, in.peer)
}
