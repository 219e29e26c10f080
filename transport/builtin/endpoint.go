package builtin

import (
	"context"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/kvtune/kvtune/transport"
)

// maxQueued bounds the replies that a peer can have this end owe it.
const maxQueued = 1 << 22

// An endpoint is one socket, with a goroutine for each direction. Both end when the socket closes.
type endpoint struct {
	socket
	conn     *net.TCPConn
	window   []byte
	settings settings
	wake     chan struct{}

	mu      sync.Mutex
	queue   []message
	batches []pendingBatch // oldest first, which is the order in which they complete
	err     error
}

type pendingBatch struct {
	missing transport.Bytes // not yet received, or not yet acknowledged
	done    func(error)
}

func newEndpoint(conn *net.TCPConn, w *worker, window []byte, s settings) (*endpoint, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return nil, err
	}
	e := &endpoint{socket: socket{raw, w}, conn: conn, window: window, settings: s, wake: make(chan struct{}, 1)}
	return e, s.apply(conn)
}

func (e *endpoint) post(batch transport.Batch, write bool) {
	k := getRequest
	if write && e.settings.directPut {
		k = putDirect
	} else if write {
		k = putFragment
	}
	pending, messages := pendingBatch{done: batch.Done}, make([]message, len(batch.Spans))
	for i, span := range batch.Spans {
		messages[i] = message{kind: k, span: span}
		pending.missing += span.Size
	}
	e.mu.Lock()
	err := e.err
	if err == nil {
		e.batches = append(e.batches, pending)
	}
	e.mu.Unlock()
	if err != nil {
		go batch.Done(err)
		return
	}
	e.enqueue(messages...)
}

func (e *endpoint) enqueue(messages ...message) {
	e.mu.Lock()
	overrun := len(e.queue) > maxQueued
	if !overrun {
		e.queue = append(e.queue, messages...)
	}
	e.mu.Unlock()
	if overrun {
		_ = e.conn.Close()
	}
	select {
	case e.wake <- struct{}{}:
	default:
	}
}

// credit counts bytes towards the oldest batch.
func (e *endpoint) credit(size transport.Bytes) error {
	e.mu.Lock()
	if len(e.batches) == 0 || e.batches[0].missing < size {
		e.mu.Unlock()
		return errors.New("the peer answered what was not asked")
	}
	e.batches[0].missing -= size
	oldest := e.batches[0]
	if oldest.missing == 0 {
		e.batches = e.batches[1:]
	}
	e.mu.Unlock()
	if oldest.missing == 0 {
		oldest.done(nil)
	}
	return nil
}

// fail closes the socket and ends every batch with the first error.
func (e *endpoint) fail(cause error) {
	e.mu.Lock()
	if e.err == nil {
		e.err = fmt.Errorf("the transfer failed: %w", cause)
	}
	err, batches := e.err, e.batches
	e.batches = nil
	e.mu.Unlock()
	_ = e.conn.Close()
	for _, batch := range batches {
		batch.done(err)
	}
}

func (e *endpoint) bytesOf(span transport.Span) []byte {
	return e.window[span.Offset : span.Offset+span.Size]
}

func (e *endpoint) sendLoop(ctx context.Context) error {
	segment := make([]byte, e.settings.segments.TX)
	var taken []message
	for {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-e.wake:
		}
		e.mu.Lock()
		taken, e.queue = e.queue, taken[:0]
		e.mu.Unlock()
		for _, m := range taken {
			if err := e.sendMessage(m, segment); err != nil {
				return err
			}
		}
	}
}

func (e *endpoint) sendMessage(m message, segment []byte) error {
	if m.kind == getReply || m.kind == putFragment {
		return e.sendFragments(m, segment)
	}
	m.encode(segment)
	if err := e.send(segment[:headerSize]); err != nil || m.kind != putDirect {
		return err
	}
	return e.send(e.bytesOf(m.span))
}

// sendFragments copies in and sends one segment at a time. A fragment never spans two descriptors.
func (e *endpoint) sendFragments(m message, segment []byte) error {
	payload := segment[headerSize:]
	for rest := m.span; rest.Size > 0; {
		fragment := transport.Span{Offset: rest.Offset, Size: min(rest.Size, transport.Bytes(len(payload)))}
		message{kind: m.kind, span: fragment}.encode(segment)
		e.worker.do(func() { copy(payload, e.bytesOf(fragment)) })
		if err := e.send(segment[:headerSize+fragment.Size]); err != nil {
			return err
		}
		rest.Offset, rest.Size = rest.Offset+fragment.Size, rest.Size-fragment.Size
	}
	return nil
}
