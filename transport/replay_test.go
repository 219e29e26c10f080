package transport_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/builtin"
	"github.com/kvtune/kvtune/ucxenv"
)

func smallPlan(op profiles.Op) transport.Plan {
	step := transport.Step{
		List: profiles.List{{Count: 3, Size: 200_001}, {Count: 40, Size: 7}}, Inflight: 2, Duration: transport.Duration(10 * time.Millisecond),
	}
	split := step
	split.Threads = profiles.Threads{NumThreads: 3, SplitBatchSize: 2}
	return transport.Plan{Op: op, Pairs: 2, PrefillRanks: 1, Steps: []transport.Step{step, split}}
}

// replay runs both ends, and gives decode's outcome. wrap may change the backend that posts.
func replay(t *testing.T, env ucxenv.Pair, plan transport.Plan, wrap func(transport.Backend) transport.Backend) ([]transport.Measurement, error) {
	open := func(role transport.Role) transport.Backend {
		backend, err := builtin.Open(loopback{}, role, env.Of(role))
		require.NoError(t, err)
		t.Cleanup(backend.Close)
		return backend
	}
	prefill, decode := open(transport.Prefill), open(transport.Decode)
	if plan.Initiator() == transport.Prefill {
		prefill = wrap(prefill)
	} else {
		decode = wrap(decode)
	}
	toDecode, toPrefill := channels()
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() {
		if _, err := transport.Replay(ctx, toDecode, prefill, transport.Prefill, plan); err != nil {
			cancel()
		}
	})
	return transport.Replay(ctx, toPrefill, decode, transport.Decode, plan)
}

func unchanged(b transport.Backend) transport.Backend { return b }

func TestBuiltinDeliversEveryKindOfTransfer(t *testing.T) {
	for name, c := range map[string]struct {
		op  profiles.Op
		env ucxenv.Set
	}{
		"read":               {profiles.Read, nil},
		"read, odd segments": {profiles.Read, ucxenv.Set{ucxenv.TXSegSize: "1031", ucxenv.RXSegSize: "1039", ucxenv.SendBuffer: "1m"}},
		"direct write":       {profiles.Write, nil},
		"fragmented write":   {profiles.Write, ucxenv.SegmentsOf(128 << 10).With(ucxenv.Set{ucxenv.PutEnable: "n"})},
	} {
		t.Run(name, func(t *testing.T) {
			plan := smallPlan(c.op)
			measurements, err := replay(t, ucxenv.Both(c.env), plan, unchanged)
			require.NoError(t, err)
			require.Len(t, measurements, 2)
			for _, m := range measurements {
				assert.Equal(t, plan.Steps[0].List, m.Slice)
				assert.GreaterOrEqual(t, m.Bytes, 4*m.Slice.Bytes(), "two pairs with two transfers in flight")
				assert.True(t, slices.IsSorted([]transport.Duration{1, m.P50, m.P99, m.Elapsed}))
				assert.Positive(t, m.SenderBusy)
			}
			assert.InDelta(t, 1, measurements[0].SenderThreads, 1e-9, "both pairs share prefill's one rank")
		})
	}
}

// A retransmission timeout is at least 200 ms, and the one here starts as the step ends.
const stalledStep, stall = 50 * time.Millisecond, 250 * time.Millisecond

// straggler holds back one completion of the first step's timed part, until the stall is over.
type straggler struct {
	transport.Backend
	timed, held bool
}

// Busy is asked for just before the clock starts.
func (s *straggler) Busy() []transport.Duration {
	s.timed = true
	return s.Backend.Busy()
}

func (s *straggler) Post(batch transport.Batch) {
	if done := batch.Done; s.timed && !s.held {
		s.held = true
		batch.Done = func(err error) { time.AfterFunc(stalledStep+stall, func() { done(err) }) }
	}
	s.Backend.Post(batch)
}

func TestAStepThatEndsInAStallIsMeasuredAgainForLonger(t *testing.T) {
	plan := smallPlan(profiles.Write)
	plan.Steps = plan.Steps[:1]
	plan.Steps[0].Duration = transport.Duration(stalledStep)
	measurements, err := replay(t, ucxenv.Pair{}, plan, func(b transport.Backend) transport.Backend { return &straggler{Backend: b} })
	require.NoError(t, err)
	assert.Greater(t, measurements[0].Elapsed.Std(), 500*time.Millisecond)
}

// metered counts what is posted once the warm-up is over, and calls each byte a nanosecond of work.
type metered struct {
	transport.Backend
	warm   bool
	posted transport.Bytes
}

func (m *metered) Busy() []transport.Duration {
	m.warm = true
	return []transport.Duration{transport.Duration(m.posted)}
}

func (m *metered) Post(batch transport.Batch) {
	for _, span := range batch.Spans {
		if m.warm {
			m.posted += span.Size
		}
	}
	m.Backend.Post(batch)
}

func TestTheLeadInIsNoPartOfTheMeasurement(t *testing.T) {
	untimed := func(leadIn time.Duration, sustained transport.Rate) transport.Bytes {
		plan := transport.Plan{Op: profiles.Write, Pairs: 1, Steps: []transport.Step{{
			List: profiles.List{{Count: 1, Size: 100}}, Inflight: 1,
			// A step this long is never taken again for a stall.
			Duration: transport.Duration(time.Second), LeadIn: transport.Duration(leadIn), Sustained: sustained,
		}}}
		var meter metered
		measurements, err := replay(t, ucxenv.Pair{}, plan, func(b transport.Backend) transport.Backend { meter.Backend = b; return &meter })
		require.NoError(t, err)
		m := measurements[0]
		assert.InDelta(t, float64(m.Bytes), float64(m.SenderBusy), 1)
		return meter.posted - m.Bytes
	}
	assert.Zero(t, untimed(0, 0))
	assert.Positive(t, untimed(100*time.Millisecond, 0))

	const longest = 16 * time.Second
	start := time.Now()
	assert.Positive(t, untimed(longest, 1000))
	assert.Less(t, time.Since(start), longest, "it ends once the rate is no more than the link's")
}

// shortReads leaves out the last byte of each batch.
type shortReads struct{ transport.Backend }

func (s shortReads) Post(batch transport.Batch) {
	batch.Spans[len(batch.Spans)-1].Size--
	s.Backend.Post(batch)
}

func TestOneByteThatNeverArrivesFailsTheReplay(t *testing.T) {
	_, err := replay(t, ucxenv.Pair{}, smallPlan(profiles.Read), func(b transport.Backend) transport.Backend { return shortReads{b} })
	assert.ErrorContains(t, err, "the data that arrived is wrong")
}

func TestBuiltinFailsWhereUCXWouldCrash(t *testing.T) {
	_, err := replay(t, ucxenv.Pair{Prefill: ucxenv.SegmentsOf(1 << 20)}, smallPlan(profiles.Read), unchanged)
	assert.ErrorContains(t, err, "does not fit the RX segment of 64 KiB")
}

func TestPlansPastALimitAreRefused(t *testing.T) {
	for want, spoil := range map[string]func(*transport.Plan){
		"neither read nor write": func(p *transport.Plan) { p.Op = "copy" },
		"tensor parallelism":     func(p *transport.Plan) { p.Pairs = 1000 },
		"in flight":              func(p *transport.Plan) { p.Steps[0].Inflight = 0 },
		"num_threads":            func(p *transport.Plan) { p.Steps[1].Threads.NumThreads = 1 << 20 },
		"split_batch_size":       func(p *transport.Plan) { p.Steps[1].Threads.SplitBatchSize = 0 },
		"descriptor size":        func(p *transport.Plan) { p.Steps[0].List = profiles.List{{Count: 1 << 30, Size: 1 << 40}} },
		"lead-in":                func(p *transport.Plan) { p.Steps[0].LeadIn = transport.Duration(time.Hour) },
		"time":                   func(p *transport.Plan) { p.Steps[0].Duration = transport.Duration(time.Hour) },
	} {
		plan := smallPlan(profiles.Read)
		require.NoError(t, plan.Validate())
		spoil(&plan)
		assert.ErrorContains(t, plan.Validate(), want)
	}
}
