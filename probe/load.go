package probe

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// chunk is one read or write: few calls, and still within a core's cache.
	chunk = 256 * unit.KiB
	// pacedPacket fits one packet on any path.
	pacedPacket = 500
	sampleEvery = 10 * time.Millisecond
	// startWait allows for a request that has to be retransmitted before the other end begins.
	startWait = 1500 * time.Millisecond
)

// payload is random, so that a tunnel that compresses gains nothing.
var payload = sync.OnceValue(func() []byte {
	data := make([]byte, chunk)
	_, _ = rand.Read(data) // documented never to fail
	return data
})

// A socketState is what the kernel says of one TCP connection.
type socketState struct {
	mss, options Bytes // the payload of a full segment, and the TCP options beside it
	rtt          time.Duration
	retransmits  Loss
	peerFull     time.Duration // the time so far in which the peer's window held it back
	unsent       Bytes
}

// runLoad plays one end of a load, and closes conns. The receiver ends the load by resetting them.
func runLoad(ctx context.Context, conns []*net.TCPConn, l load, role Role, host *survey) loadReport {
	if len(conns) == 0 {
		return loadReport{Failed: "no connection was ready"}
	}
	var pumps sync.WaitGroup
	defer pumps.Wait()
	defer abort(conns...)
	ctx, cancel := context.WithTimeoutCause(ctx, l.Most.Std()+startWait, errors.New("no data arrived"))
	defer cancel()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)

	m := meter{conns: conns, sending: role == l.Sender}
	congestion := congestionControl(conns[0])
	for _, conn := range conns {
		pumps.Go(func() { stop(m.pump(conn, l.Pace)) })
	}
	periodsBefore, ticksBefore := host.cgroup.periods(), host.ticks()
	m.watch(ctx, l)
	if !m.sending && ctx.Err() != nil {
		return loadReport{Failed: context.Cause(ctx).Error()}
	}
	report := m.report(l)
	report.Effort.Throttled = host.cgroup.periods().throttledSince(periodsBefore)
	report.Effort.HostBusy, report.Effort.Interrupts, _ = host.ticks().since(ticksBefore) // the survey lists it if unknown
	report.Congestion = congestion
	return report
}

// A meter moves the data of one end of a load and records how it goes.
type meter struct {
	conns    []*net.TCPConn
	sending  bool
	received atomic.Int64
	history  history
}

func (m *meter) pump(conn *net.TCPConn, pace Rate) error {
	err := conn.SetDeadline(time.Time{})
	switch {
	case !m.sending:
		buffer := make([]byte, chunk)
		for n := 0; err == nil; m.received.Add(int64(n)) {
			n, err = conn.Read(buffer)
		}
	case pace > 0:
		err = sendPaced(conn, payload()[:pacedPacket], pace)
	default:
		for err == nil {
			_, err = conn.Write(payload())
		}
	}
	return err
}

func (m *meter) watch(ctx context.Context, l load) {
	ticker := time.NewTicker(sampleEvery)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		if !m.sending && m.received.Load() == 0 {
			continue
		}
		m.history = append(m.history, m.observe())
		if !m.sending && m.history.complete(l) {
			return
		}
	}
}

func (m *meter) observe() snapshot {
	now := snapshot{received: Bytes(m.received.Load()), at: time.Now(), cpu: processCPUTime()}
	flows := time.Duration(len(m.conns))
	each := 1 / float64(flows)
	for _, conn := range m.conns {
		if !m.sending {
			if backlogged(conn) {
				now.behind += each
			}
			continue
		}
		state, err := readSocket(conn)
		// With nothing left to send, either the process is late or its whole buffer is in flight. TCP_INFO has a timer for
		// the latter, but that does not always advance on such flows.
		if idle := err == nil && state.unsent == 0; idle && writable(conn) {
			now.behind += each
		} else if idle {
			now.bufferFull += each
		}
		now.rtt += state.rtt / flows
		now.peerFull += state.peerFull / flows
		now.retransmits.Sent += state.retransmits.Sent
		now.retransmits.Lost += state.retransmits.Lost
	}
	return now
}

func (m *meter) report(l load) loadReport {
	if len(m.history) < 2 {
		return loadReport{Failed: "the connections broke at once"}
	}
	h := m.history.settled(l.Window.Std())
	first, last := h[0], h[len(h)-1]
	share := func(d time.Duration) float64 { return hundredths(d.Seconds() / h.span().Seconds()) }
	return loadReport{
		Rate:        h.rate(),
		RTT:         Duration(h.medianRTT()),
		Retransmits: last.retransmits,
		PeerFull:    min(share(last.peerFull-first.peerFull), 1),
		Effort: Effort{
			Cores:      share(last.cpu - first.cpu),
			Behind:     h.mean(func(m snapshot) float64 { return m.behind }),
			BufferFull: h.mean(func(m snapshot) float64 { return m.bufferFull }),
		},
	}
}
