package wire

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
)

func connected(t *testing.T) (*Conn, *Conn) {
	a, b := net.Pipe()
	return NewConn(t.Context(), a), NewConn(t.Context(), b)
}

func TestMessagesAndErrorsArriveInOrderEvenAfterClose(t *testing.T) {
	a, b := connected(t)
	require.NoError(t, Send(a, []int{1, 2}))
	require.NoError(t, SendError(a, errors.New("no such device")))
	a.Close()
	<-b.Context().Done()

	got, err := Receive[[]int](b.Context(), b)
	require.NoError(t, err)
	assert.Equal(t, []int{1, 2}, got)
	_, err = Receive[int](b.Context(), b)
	assert.Equal(t, PeerError("no such device"), err)
	_, err = Receive[int](b.Context(), b)
	assert.ErrorIs(t, err, ErrClosed)
}

func TestAnErrorKeepsItsHint(t *testing.T) {
	a, b := connected(t)
	require.NoError(t, SendError(a, finding.WithHint(errors.New("too narrow"), "open %d%% more ports", 50)))
	_, err := Receive[int](b.Context(), b)
	assert.ErrorIs(t, err, PeerError("too narrow"))
	assert.Equal(t, "open 50% more ports", finding.Hint(err))
}

func TestAnIdlePeerIsKeptAndASilentOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		idle, _ := connected(t)
		near, far := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, far) }()
		abandoned := NewConn(t.Context(), near)

		time.Sleep(MaxSilence + time.Second)
		assert.NoError(t, idle.Context().Err())
		_, err := abandoned.Receive(t.Context())
		assert.ErrorIs(t, err, ErrSilent)
	})
}

func TestAPeerCannotQueueWithoutLimit(t *testing.T) {
	a, b := connected(t)
	for range maxUnread + 1 {
		require.NoError(t, a.Send([]byte("x")))
	}
	<-b.Context().Done()
	assert.ErrorContains(t, b.Send([]byte("x")), "out of turn")
}

// slowToClose holds open the moment between the end of a connection and the closing of its stream.
type slowToClose struct{ net.Conn }

func (slowToClose) Close() error { return nil }

func TestNothingIsSentOnceTheConnectionHasEnded(t *testing.T) {
	near, far := net.Pipe()
	defer func() { _ = near.Close() }()
	NewConn(t.Context(), far)
	ctx, end := context.WithCancelCause(t.Context())
	conn := NewConn(ctx, slowToClose{near})
	require.NoError(t, conn.Send([]byte("x")))

	reason := errors.New("the run is over")
	end(reason)
	assert.ErrorIs(t, conn.Send([]byte("x")), reason)
}

func FuzzReadFrame(f *testing.F) {
	f.Add([]byte("\x00\x00\x00\x02{}"))
	f.Add([]byte("\x00\x00\x00\x09{}"))
	f.Add([]byte("GET / HTTP/1.1\r\n"))
	f.Add(append(binary.BigEndian.AppendUint32(nil, MaxFrame+1), make([]byte, MaxFrame+1)...))
	f.Fuzz(func(t *testing.T, data []byte) {
		message, err := readFrame(bytes.NewReader(data), MaxFrame)
		whole := len(data) >= 4 && int(binary.BigEndian.Uint32(data)) <= min(MaxFrame, len(data)-4)
		require.Equal(t, whole, err == nil)
		if whole {
			assert.Equal(t, data[4:4+binary.BigEndian.Uint32(data)], message)
		}
	})
}
