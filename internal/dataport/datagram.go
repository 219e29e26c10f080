package dataport

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"time"
)

const (
	// DatagramOverhead is what the credential adds to each payload.
	DatagramOverhead = len(Credential{})
	maxDatagram      = 1 << 16
)

// A DatagramConn is a UDP socket that exchanges datagrams with the peer alone. Each carries the credential.
type DatagramConn struct {
	network Network
	socket  *net.UDPConn
	buffer  []byte
	unwatch func() bool
}

// ListenUDP binds an allowed port on the local address, until Close or the end of ctx. options may be nil.
func (n Network) ListenUDP(ctx context.Context, options SocketOptions) (*DatagramConn, error) {
	config := net.ListenConfig{Control: options}
	socket, err := Bind(n.Local, n.Ports, func(address netip.AddrPort) (net.PacketConn, error) {
		return config.ListenPacket(ctx, "udp", address.String())
	})
	if err != nil {
		return nil, err
	}
	m := &DatagramConn{network: n, socket: socket.(*net.UDPConn), buffer: make([]byte, maxDatagram)}
	m.unwatch = context.AfterFunc(ctx, func() { _ = socket.Close() })
	return m, nil
}

// Port is the port to tell the peer.
func (m *DatagramConn) Port() uint16 { return AddrPort(m.socket.LocalAddr()).Port() }

// Send writes one datagram to a port of the peer.
func (m *DatagramConn) Send(port uint16, payload []byte) error {
	_, err := m.socket.WriteToUDPAddrPort(slices.Concat(m.network.Credential[:], payload), netip.AddrPortFrom(m.network.Peer, port))
	return err
}

// Receive waits for a datagram that came from the peer's address with the credential, and drops all others.
// The zero deadline means none. The payload is good until the next call.
func (m *DatagramConn) Receive(deadline time.Time) (payload []byte, port uint16, err error) {
	if err := m.socket.SetReadDeadline(deadline); err != nil {
		return nil, 0, err
	}
	for {
		length, from, err := m.socket.ReadFromUDPAddrPort(m.buffer)
		if err != nil {
			return nil, 0, err
		}
		fromPeer := from.Addr().Unmap().WithZone("") == m.network.Peer.WithZone("")
		if fromPeer && length >= DatagramOverhead && m.network.Credential.Matches(m.buffer[:DatagramOverhead]) {
			return m.buffer[DatagramOverhead:length], from.Port(), nil
		}
	}
}

// Close frees the port.
func (m *DatagramConn) Close() {
	m.unwatch()
	_ = m.socket.Close()
}
