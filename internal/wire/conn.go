// Package wire carries capped messages over a stream, and notices when the far end is gone.
package wire

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

const (
	// MaxFrame caps one message. The largest real one is the facts of a host with hundreds of devices.
	MaxFrame = 256 << 10
	// An empty frame goes out this often, so that silence means that the peer is gone, and not merely busy.
	heartbeatEvery = 500 * time.Millisecond
	// MaxSilence is how long a peer may send nothing. It frees an agent within five seconds.
	MaxSilence = 4 * time.Second
	// The protocols are request and reply, so a peer with more unread messages than this is broken.
	maxUnread = 16
)

// Limits bound what a Conn accepts from its peer.
type Limits struct {
	Frame   int // bytes in one message
	Silence time.Duration
	Unread  int // messages that wait for Receive
}

// The ways in which a peer ends a connection.
var (
	ErrClosed = errors.New("the peer closed the connection")
	ErrSilent = errors.New("the peer has been silent")
)

// A Conn exchanges whole messages. Its goroutines end when it is closed or its context ends.
type Conn struct {
	stream  io.ReadWriteCloser
	limits  Limits
	ctx     context.Context
	fail    context.CancelCauseFunc
	inbox   chan []byte
	writing sync.Mutex
}

// NewConn takes over stream, and closes it when ctx ends.
func NewConn(ctx context.Context, stream io.ReadWriteCloser) *Conn {
	return Limits{Frame: MaxFrame, Silence: MaxSilence, Unread: maxUnread}.NewConn(ctx, stream)
}

// NewConn is the function of that name, under other limits.
func (l Limits) NewConn(ctx context.Context, stream io.ReadWriteCloser) *Conn {
	c := &Conn{stream: stream, limits: l, inbox: make(chan []byte, l.Unread)}
	c.ctx, c.fail = context.WithCancelCause(ctx)
	context.AfterFunc(c.ctx, func() { _ = stream.Close() })
	go c.read()
	go c.beat()
	return c
}

// Context ends when the connection does, with the reason as its cause.
func (c *Conn) Context() context.Context { return c.ctx }

// Close ends the connection.
func (c *Conn) Close() {
	c.fail(errors.New("the connection was closed at this end"))
	_ = c.stream.Close()
}

// Send writes one message, which must not be empty.
func (c *Conn) Send(message []byte) error {
	if len(message) == 0 || len(message) > c.limits.Frame {
		return fmt.Errorf("a message of %d bytes is outside 1 to %d", len(message), c.limits.Frame)
	}
	return c.write(message)
}

// Receive returns the next message. Messages that came before the connection ended are still delivered.
func (c *Conn) Receive(ctx context.Context) ([]byte, error) {
	select {
	case message, ok := <-c.inbox:
		if !ok {
			return nil, context.Cause(c.ctx)
		}
		return message, nil
	case <-ctx.Done():
		select {
		case message, ok := <-c.inbox:
			if ok {
				return message, nil
			}
		default:
		}
		return nil, context.Cause(ctx)
	}
}

func (c *Conn) write(message []byte) error {
	frame := binary.BigEndian.AppendUint32(make([]byte, 0, 4+len(message)), uint32(len(message)))
	c.writing.Lock()
	defer c.writing.Unlock()
	// The stream closes a moment after the context ends, and would still take the frame.
	if cause := context.Cause(c.ctx); cause != nil {
		return cause
	}
	if _, err := c.stream.Write(append(frame, message...)); err != nil {
		if cause := context.Cause(c.ctx); cause != nil {
			return cause
		}
		return ErrClosed
	}
	return nil
}

func (c *Conn) read() {
	defer close(c.inbox)
	silence := time.AfterFunc(c.limits.Silence, func() { c.fail(fmt.Errorf("%w for %s", ErrSilent, c.limits.Silence)) })
	defer silence.Stop()
	for {
		message, err := readFrame(c.stream, c.limits.Frame)
		if err != nil {
			c.fail(err)
			return
		}
		silence.Reset(c.limits.Silence)
		if len(message) == 0 {
			continue
		}
		select {
		case c.inbox <- message:
		default:
			c.fail(errors.New("the peer sends messages out of turn"))
			return
		}
	}
}

func (c *Conn) beat() {
	ticker := time.NewTicker(heartbeatEvery)
	defer ticker.Stop()
	for {
		select {
		case <-c.ctx.Done():
			return
		case <-ticker.C:
			if c.write(nil) != nil {
				return
			}
		}
	}
}

func readFrame(r io.Reader, most int) ([]byte, error) {
	var header [4]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return nil, ErrClosed
	}
	length := binary.BigEndian.Uint32(header[:])
	if int64(length) > int64(most) {
		return nil, fmt.Errorf("the peer announced a message of %d bytes; the limit is %d", length, most)
	}
	message := make([]byte, length)
	if _, err := io.ReadFull(r, message); err != nil {
		return nil, ErrClosed
	}
	return message, nil
}

// Pipes joins two pipe ends into one stream.
type Pipes struct {
	io.ReadCloser
	Out io.WriteCloser
}

func (p Pipes) Write(data []byte) (int, error) { return p.Out.Write(data) }

// Close closes both.
func (p Pipes) Close() error { return errors.Join(p.ReadCloser.Close(), p.Out.Close()) }
