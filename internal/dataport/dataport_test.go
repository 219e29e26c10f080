package dataport

import (
	"context"
	"io"
	"net"
	"net/netip"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/unit"
)

func onLoopback() Network {
	here := netip.MustParseAddr("127.0.0.1")
	return Network{Local: here, Peer: here, Credential: NewCredential()}
}

func listen(t *testing.T, n Network) *Listener {
	t.Helper()
	listener, err := n.Listen(t.Context(), nil)
	require.NoError(t, err)
	t.Cleanup(listener.Close)
	return listener
}

func dial(t *testing.T, n Network, port uint16) *net.TCPConn {
	t.Helper()
	conn, err := n.Dial(t.Context(), port, nil)
	require.NoError(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	return conn
}

func TestOnlyTheCredentialGetsIn(t *testing.T) {
	n := onLoopback()
	listener := listen(t, n)
	_, err := dial(t, onLoopback(), listener.Port()).Read(make([]byte, 1))
	require.ErrorIs(t, err, io.EOF, "a connection of another run is closed without a word")

	known := dial(t, n, listener.Port())
	accepted, err := listener.Accept(t.Context())
	require.NoError(t, err)
	defer func() { _ = accepted.Close() }()
	assert.Equal(t, known.LocalAddr().String(), accepted.RemoteAddr().String())
}

func TestIdleConnectionsDoNotKeepThePeerOut(t *testing.T) {
	n := onLoopback()
	listener := listen(t, n)
	for range maxUnauthenticated + 20 {
		idle, err := net.Dial("tcp", netip.AddrPortFrom(n.Local, listener.Port()).String())
		require.NoError(t, err)
		t.Cleanup(func() { _ = idle.Close() })
	}
	dial(t, n, listener.Port())
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	accepted, err := listener.Accept(ctx)
	require.NoError(t, err)
	require.NoError(t, accepted.Close())
}

func TestPortsStayInTheirRange(t *testing.T) {
	n := onLoopback()
	taken := listen(t, n).Port()
	n.Ports = unit.PortRange{Low: taken + 1, High: taken + 1}
	_, err := n.Dial(t.Context(), taken, nil)
	require.ErrorContains(t, err, "does not allow")

	n.Ports = unit.PortRange{Low: taken, High: taken}
	_, err = n.Listen(t.Context(), nil)
	require.ErrorContains(t, err, "is free")
}

func TestCloseEndsAccept(t *testing.T) {
	listener := listen(t, onLoopback())
	listener.Close()
	_, err := listener.Accept(t.Context())
	require.ErrorIs(t, err, net.ErrClosed)
}

func TestADatagramConnTakesOnlyThePeersDatagrams(t *testing.T) {
	open := func(n Network) *DatagramConn {
		mailbox, err := n.ListenUDP(t.Context(), nil)
		require.NoError(t, err)
		t.Cleanup(mailbox.Close)
		return mailbox
	}
	n := onLoopback()
	inbox, peer := open(n), open(n)
	require.NoError(t, open(onLoopback()).Send(inbox.Port(), []byte("of another run")))
	_, err := peer.socket.WriteTo(n.Credential[:3], inbox.socket.LocalAddr())
	require.NoError(t, err)
	require.NoError(t, peer.Send(inbox.Port(), []byte("hello")))
	payload, from, err := inbox.Receive(time.Now().Add(10 * time.Second))
	require.NoError(t, err)
	assert.Equal(t, "hello", string(payload))
	assert.Equal(t, peer.Port(), from)

	n.Peer = netip.MustParseAddr("127.0.0.2")
	expectsAnother := open(n)
	require.NoError(t, peer.Send(expectsAnother.Port(), []byte("from the wrong address")))
	_, _, err = expectsAnother.Receive(time.Now().Add(50 * time.Millisecond))
	require.ErrorIs(t, err, os.ErrDeadlineExceeded)
}
