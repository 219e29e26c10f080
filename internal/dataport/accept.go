package dataport

import (
	"context"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

// acceptRetry is the pause after a failed accept, which is nearly always a passing lack of descriptors.
const acceptRetry = 50 * time.Millisecond

// AcceptLoop accepts TCP connections until socket is closed, and runs handle for each on a goroutine of its own. A
// connection is pending until handle has authenticated it and called admit, which reports whether it is still open. When
// too many are pending the oldest is closed, so that idle connections cannot keep a real peer out. AcceptLoop returns once
// every handler has.
func AcceptLoop(ctx context.Context, socket net.Listener, handle func(conn *net.TCPConn, admit func() bool)) error {
	var (
		handlers sync.WaitGroup
		waiting  pendingConns
	)
	defer handlers.Wait()
	defer waiting.keep(0)
	for {
		accepted, err := socket.Accept()
		if errors.Is(err, net.ErrClosed) {
			return context.Cause(ctx)
		}
		conn, ok := accepted.(*net.TCPConn)
		if !ok {
			time.Sleep(acceptRetry)
			continue
		}
		waiting.keep(maxUnauthenticated - 1)
		waiting.add(conn)
		handlers.Go(func() {
			defer waiting.remove(conn)
			handle(conn, func() bool { return waiting.remove(conn) })
		})
	}
}

type pendingConns struct {
	mu    sync.Mutex
	conns []*net.TCPConn
}

func (w *pendingConns) add(conn *net.TCPConn) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.conns = append(w.conns, conn)
}

func (w *pendingConns) remove(conn *net.TCPConn) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	index := slices.Index(w.conns, conn)
	if index >= 0 {
		w.conns = slices.Delete(w.conns, index, index+1)
	}
	return index >= 0
}

// keep closes all but the newest count connections.
func (w *pendingConns) keep(count int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for len(w.conns) > count {
		_ = w.conns[0].Close()
		w.conns = slices.Delete(w.conns, 0, 1)
	}
}
