package probe

import (
	"context"
	"encoding/binary"
	"io"
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
)

// respondHere starts a responder on loopback, and gives the driver's session and a wait for the responder's result.
// The channel outlives ctx, which is the responder's alone.
func respondHere(ctx context.Context, t *testing.T, ports PortRange) (Session, func() error) {
	t.Helper()
	here := netip.MustParseAddr("127.0.0.1")
	near, far := net.Pipe()
	own, peer := wire.NewConn(t.Context(), near), wire.NewConn(t.Context(), far)
	session := Session{Control: own, Role: unit.Decode, Local: here, Peer: here, Ports: ports, Credential: dataport.NewCredential()}
	other := session
	other.Control, other.Role = peer, unit.Prefill
	done := make(chan error, 1)
	go func() { done <- Respond(ctx, other) }()
	return session, func() error {
		defer peer.Close()
		defer own.Close()
		return <-done
	}
}

func exchange[T any](t *testing.T, session Session, r request) (T, error) {
	t.Helper()
	require.NoError(t, wire.Send(session.Control, r))
	return wire.Receive[T](t.Context(), session.Control)
}

func greeted(t *testing.T, session Session) target {
	t.Helper()
	hello, err := exchange[greeting](t, session, request{Start: true})
	require.NoError(t, err)
	return target{network: session.network(), port: hello.TCPPort}
}

func TestLoopbackStaysOnLoopback(t *testing.T) {
	testlab.Shared(t)
	session, wait := respondHere(t.Context(), t, PortRange{})
	var steps []string
	link, err := Measure(t.Context(), session, Options{Quick: true, Progress: func(step string) { steps = append(steps, step) }})
	require.NoError(t, err)
	require.NoError(t, wait())
	assert.True(t, link.Loopback)
	assert.Positive(t, link.SingleFlow)
	assert.Positive(t, link.MultiFlow)
	assert.Len(t, link.Paths, 1)
	assert.Len(t, link.Prefill.Devices, 1)
	assert.Contains(t, steps, "measuring 8 flows")
}

func TestFaultySessionEndsBothSides(t *testing.T) {
	for refusal, spoil := range map[string]func(*Session){
		"must be Prefill or Decode":       func(s *Session) { s.Role = "Decode" },
		"both ends have the role prefill": func(s *Session) { s.Role = Prefill },
		"a Local and a Peer":              func(s *Session) { s.Peer = netip.Addr{} },
		"a random Credential":             func(s *Session) { s.Credential = [16]byte{} },
	} {
		session, wait := respondHere(t.Context(), t, PortRange{})
		spoil(&session)
		_, err := Measure(t.Context(), session, Options{Quick: true})
		require.ErrorContains(t, err, refusal)
		require.ErrorContains(t, wait(), refusal)
	}
}

// A lateChannel cancels as each message arrives.
type lateChannel struct {
	Channel
	cancel func()
}

func (c lateChannel) Receive(ctx context.Context) ([]byte, error) {
	defer c.cancel()
	return c.Channel.Receive(ctx)
}

func TestCancelledResponderDoesNotFinishAProbe(t *testing.T) {
	near, far := net.Pipe()
	own, peer := wire.NewConn(t.Context(), near), wire.NewConn(t.Context(), far)
	defer peer.Close()
	defer own.Close()
	require.NoError(t, wire.Send(own, request{Finish: true}))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	here := netip.MustParseAddr("127.0.0.1")
	session := Session{Control: lateChannel{peer, cancel}, Role: Prefill, Local: here, Peer: here, Credential: dataport.NewCredential()}
	require.ErrorIs(t, Respond(ctx, session), context.Canceled)
}

func TestResponderRefusesWhatIsPastItsLimits(t *testing.T) {
	const second = Duration(time.Second)
	timed := func(sender Role, window, least, most Duration) request {
		return request{Load: &load{Sender: sender, Window: window, Least: least, Most: most}}
	}
	for refusal, r := range map[string]request{
		"over the limit of 4":         timed(unit.Prefill, second, second, 5*second),
		"impossible times":            timed(unit.Prefill, -second, second, second),
		`the sender "both"`:           timed("both", second, second, second),
		"does not allow":              {DialBack: 1023},
		"not the address of a device": {Listen: []netip.Addr{netip.MustParseAddr("127.0.0.9")}},
		"the limit is 16":             {Listen: make([]netip.Addr, maxPaths+1)},
		"out of turn":                 {Start: true},
		"unknown":                     {},
	} {
		t.Run(refusal, func(t *testing.T) {
			session, wait := respondHere(t.Context(), t, PortRange{Low: 24000, High: 24999})
			greeted(t, session)
			_, err := exchange[string](t, session, r)
			require.ErrorContains(t, err, refusal)
			require.ErrorContains(t, wait(), refusal)
		})
	}
}

func TestResponderCapsFlowsAndPackets(t *testing.T) {
	testlab.Exclusive(t) // its connections must all come about within connectWait
	session, wait := respondHere(t.Context(), t, PortRange{})
	port := greeted(t, session)
	conns, err := park(t.Context(), slices.Repeat([]target{port}, maxFlows), 1)
	require.NoError(t, err)
	defer abort(conns...)
	extra, err := park(t.Context(), []target{port}, 1)
	defer abort(extra...)
	require.Error(t, err)

	require.Error(t, port.use(t.Context(), time.Minute, func(conn *net.TCPConn) error {
		_, err := ask(conn, dataRequest{opPull, uint32(maxPacket + 1)})
		return err
	}))

	_, err = exchange[map[string]uint64](t, session, request{Finish: true})
	require.NoError(t, err)
	require.NoError(t, wait())
	require.NoError(t, conns[0].SetDeadline(time.Now().Add(time.Minute)))
	_, err = io.ReadAll(conns[0])
	require.ErrorIs(t, err, syscall.ECONNRESET, "flows that were never used are reset")
}

func TestCancellingAtAnyStepLeavesNothing(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("counts descriptors in /proc")
	}
	testlab.Shared(t)
	descriptors := func() int {
		entries, err := os.ReadDir("/proc/self/fd")
		require.NoError(t, err)
		return len(entries)
	}
	// One end is cancelled at a time, so that each has one way to fail.
	cancelAt := func(end Role, step int, delay time.Duration) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		contexts := unit.PerRole[context.Context]{Prefill: t.Context(), Decode: t.Context()}
		*contexts.Of(end) = ctx
		session, wait := respondHere(contexts.Prefill, t, PortRange{})
		var errs unit.PerRole[error]
		_, errs.Decode = Measure(contexts.Decode, session, Options{Progress: func(string) {
			if step--; step == 0 {
				time.AfterFunc(delay, cancel)
			}
		}})
		errs.Prefill = wait()
		require.ErrorIs(t, *errs.Of(end), context.Canceled)
		require.ErrorIs(t, *errs.Of(end.Other()), wire.PeerError(context.Canceled.Error()), "the other end is told")
	}
	cancelAt(Decode, 2, 0) // lets the runtime open what it keeps
	goroutines, open := runtime.NumGoroutine(), descriptors()
	for _, end := range unit.Roles() {
		for step := 1; step <= 4; step++ {
			cancelAt(end, step, 0)
			cancelAt(end, step, 30*time.Millisecond)
		}
	}
	for deadline := time.Now().Add(5 * time.Second); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if runtime.NumGoroutine() <= goroutines && descriptors() <= open {
			return
		}
	}
	t.Fatalf("%d goroutines and %d descriptors, up from %d and %d", runtime.NumGoroutine(), descriptors(), goroutines, open)
}

func TestPathIsNotCalledSilentWhereTheSystemHidesSegmentSizes(t *testing.T) {
	here := netip.MustParseAddr("127.0.0.1")
	network := dataport.Network{Local: here, Peer: here, Credential: dataport.NewCredential()}
	listener, err := network.Listen(t.Context(), nil)
	require.NoError(t, err)
	var answerers sync.WaitGroup
	defer answerers.Wait()
	defer listener.Close()
	answerers.Go(func() {
		for conn, err := listener.Accept(t.Context()); err == nil; conn, err = listener.Accept(t.Context()) {
			answerers.Go(func() {
				defer abort(conn)
				for binary.Read(conn, binary.BigEndian, &dataRequest{}) == nil {
					_ = binary.Write(conn, binary.BigEndian, uint32(0))
				}
			})
		}
	})
	d := driver{session: Session{Role: unit.Decode}}
	assert.Equal(t, untried, d.tryPath(t.Context(), target{network: network, port: listener.Port()}))
}

func TestProbeFitsWithinTheResponderLimits(t *testing.T) {
	for _, s := range []schedule{fullSchedule, quickSchedule} {
		assert.LessOrEqual(t, mostWarmUp+2*s.first, maxLoadTime)
		assert.LessOrEqual(t, slices.Max(s.further), maxFlows)
		assert.Less(t, 3*s.budget, maxProbeTime)
	}
}
