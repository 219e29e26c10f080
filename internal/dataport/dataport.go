// Package dataport opens kvtune's own data connections. Each starts with the credential of its run,
// stays inside the allowed ports, and is dialled only to a port that the run allows.
package dataport

import (
	"context"
	"crypto/rand"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"syscall"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// A real peer sends the credential with its first packet; this allows for a few retransmissions.
	credentialWait = 2 * time.Second
	// maxUnauthenticated caps the connections that have not yet sent the credential. Beyond it, the oldest is closed.
	maxUnauthenticated = 256
)

// A Credential is a random value that authenticates the data connections of one run. It is not derived from the token.
type Credential [16]byte

// NewCredential draws one.
func NewCredential() Credential {
	var c Credential
	_, _ = rand.Read(c[:]) // documented never to fail
	return c
}

// Matches compares in constant time.
func (c Credential) Matches(presented []byte) bool {
	return subtle.ConstantTimeCompare(c[:], presented) == 1
}

// SocketOptions runs on a socket before it binds or connects.
type SocketOptions func(network, address string, socket syscall.RawConn) error

// A Network is one end's view of a run.
type Network struct {
	Local, Peer netip.Addr // the two ends of the control connection
	Ports       unit.PortRange
	Credential  Credential
	Multipath   bool // its connections ask for Multipath TCP
}

// Bind calls open with each allowed address on local until one is free.
func Bind[T any](local netip.Addr, ports unit.PortRange, open func(netip.AddrPort) (T, error)) (T, error) {
	for port := ports.Low; ; port++ {
		socket, err := open(netip.AddrPortFrom(local, port))
		if !errors.Is(err, syscall.EADDRINUSE) {
			return socket, err
		}
		if port == ports.High {
			return socket, fmt.Errorf("no port in %s is free on %s", ports, local)
		}
	}
}

// Dial connects to a port of the peer and shows the credential. options may be nil.
func (n Network) Dial(ctx context.Context, port uint16, options SocketOptions) (*net.TCPConn, error) {
	if port == 0 || !n.Ports.Contains(port) {
		return nil, fmt.Errorf("the peer named port %d, which this run does not allow", port)
	}
	dialer := net.Dialer{Control: options}
	dialer.SetMultipathTCP(n.Multipath)
	conn, err := dialer.DialTCP(ctx, "tcp", netip.AddrPortFrom(n.Local, 0), netip.AddrPortFrom(n.Peer, port))
	if err != nil {
		return nil, err
	}
	if _, err := conn.Write(n.Credential[:]); err != nil {
		_ = conn.Close()
		return nil, err
	}
	return conn, nil
}

// A Listener hands out only connections that showed the credential.
type Listener struct {
	port          uint16
	authenticated chan *net.TCPConn
	ctx           context.Context
	close         func()
}

// Listen opens a port on the local address, until Close or the end of ctx. options may be nil.
func (n Network) Listen(ctx context.Context, options SocketOptions) (*Listener, error) {
	config := net.ListenConfig{Control: options}
	config.SetMultipathTCP(n.Multipath) // Go's default is on, and MPTCP sockets refuse some options
	socket, err := Bind(n.Local, n.Ports, func(address netip.AddrPort) (net.Listener, error) {
		return config.Listen(ctx, "tcp", address.String())
	})
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	l := &Listener{port: AddrPort(socket.Addr()).Port(), authenticated: make(chan *net.TCPConn), ctx: ctx}
	l.close = func() { cancel(); _ = socket.Close() }
	context.AfterFunc(ctx, l.close)
	go func() {
		_ = AcceptLoop(ctx, socket, func(conn *net.TCPConn, admit func() bool) {
			if !n.checkCredential(conn) || !admit() {
				_ = conn.Close()
				return
			}
			select {
			case l.authenticated <- conn:
			case <-ctx.Done():
				_ = conn.Close()
			}
		})
	}()
	return l, nil
}

func (n Network) checkCredential(conn *net.TCPConn) bool {
	var presented Credential
	_ = conn.SetReadDeadline(time.Now().Add(credentialWait))
	_, err := io.ReadFull(conn, presented[:])
	return err == nil && n.Credential.Matches(presented[:]) && conn.SetReadDeadline(time.Time{}) == nil
}

// Port is the port to tell the peer.
func (l *Listener) Port() uint16 { return l.port }

// Accept waits for the next connection that showed the credential.
func (l *Listener) Accept(ctx context.Context) (*net.TCPConn, error) {
	select {
	case conn := <-l.authenticated:
		return conn, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	case <-l.ctx.Done():
		return nil, net.ErrClosed
	}
}

// Close frees the port. Connections that were accepted stay open.
func (l *Listener) Close() { l.close() }

// AddrPort gives a TCP or UDP address, with IPv4 in its plain form.
func AddrPort(address net.Addr) netip.AddrPort {
	parsed, _ := netip.ParseAddrPort(address.String())
	return netip.AddrPortFrom(parsed.Addr().Unmap(), parsed.Port())
}
