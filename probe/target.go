package probe

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"sync"
	"syscall"
	"time"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// connectWait is how long a port may stay silent before it counts as blocked.
	connectWait = 2 * time.Second
	// A lost SYN costs the kernel a second, so a fresh attempt starts this often beside those that are waiting.
	redialEvery = 200 * time.Millisecond
)

var errNoAnswer = fmt.Errorf("no answer in %s", connectWait)

// A target is a port of the other end's dataServer.
type target struct {
	network dataport.Network
	port    uint16
	options dataport.SocketOptions
}

// connect gives a connection that has been answered once.
func (t target) connect(ctx context.Context) (*net.TCPConn, error) {
	var attempts sync.WaitGroup
	defer attempts.Wait()
	ctx, cancel := context.WithTimeoutCause(ctx, connectWait, errNoAnswer)
	defer cancel()
	won, failed := make(chan *net.TCPConn), make(chan error, 1)
	attempt := func() {
		conn, err := t.attempt(ctx)
		if err != nil {
			select {
			case failed <- err:
			default:
			}
			return
		}
		select {
		case won <- conn:
		case <-ctx.Done():
			abort(conn)
		}
	}
	ticker := time.NewTicker(redialEvery)
	defer ticker.Stop()
	for {
		attempts.Go(attempt)
		select {
		case conn := <-won:
			return conn, nil
		case err := <-failed:
			if errno, ok := errors.AsType[syscall.Errno](err); ok {
				return nil, errno // the addresses around it are the caller's to name
			}
			if timeout, ok := errors.AsType[net.Error](err); ctx.Err() == nil && (!ok || !timeout.Timeout()) {
				return nil, err
			}
			<-ctx.Done()
			return nil, context.Cause(ctx)
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		case <-ticker.C:
		}
	}
}

func (t target) attempt(ctx context.Context) (*net.TCPConn, error) {
	conn, err := t.network.Dial(ctx, t.port, t.options)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(ctx, func() { abort(conn) })
	_, err = ask(conn, dataRequest{Op: opPing})
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		abort(conn)
		return nil, err
	}
	return conn, nil
}

// use runs f on a fresh connection, which it closes after the given time at the latest.
func (t target) use(ctx context.Context, within time.Duration, f func(*net.TCPConn) error) error {
	conn, err := t.connect(ctx)
	if err != nil {
		return err
	}
	defer abort(conn)
	defer context.AfterFunc(ctx, func() { abort(conn) })()
	if err := conn.SetDeadline(time.Now().Add(within)); err != nil {
		return err
	}
	return f(conn)
}

// obstacle says why the port cannot be reached, or gives "".
func (t target) obstacle(ctx context.Context) string {
	conn, err := t.connect(ctx)
	if err != nil {
		return err.Error()
	}
	abort(conn)
	return ""
}

// roundTrip is the median time of small exchanges on the idle link.
func (t target) roundTrip(ctx context.Context) (time.Duration, error) {
	const most, fewest, enough = 31, 3, 150 * time.Millisecond
	var times []time.Duration
	err := t.use(ctx, connectWait, func(conn *net.TCPConn) error {
		for start := time.Now(); len(times) < most && (len(times) < fewest || time.Since(start) < enough); {
			sent := time.Now()
			if _, err := ask(conn, dataRequest{Op: opPing}); err != nil {
				return err
			}
			times = append(times, time.Since(sent))
		}
		return nil
	})
	if len(times) == 0 {
		return 0, err
	}
	return unit.Quantile(times, 0.5), nil
}

// ask sends a request and reads its first ack.
func ask(conn *net.TCPConn, o dataRequest) (mss Bytes, err error) {
	if err := binary.Write(conn, binary.BigEndian, o); err != nil {
		return 0, err
	}
	return readAck(conn)
}

func readAck(conn *net.TCPConn) (mss Bytes, err error) {
	var ack uint32
	err = binary.Read(conn, binary.BigEndian, &ack)
	return min(Bytes(ack), maxPacket), err
}
