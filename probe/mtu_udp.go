package probe

import (
	"context"
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"time"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	udpHeader Bytes = 8
	tcpHeader Bytes = 20
	// smallestPacket crosses any IP path, and has room for all headers.
	smallestPacket Bytes = 100
	// datagramCopies go out together, so that a lost one does not read as too large.
	datagramCopies = 3
	// overtakeWait is how long a large datagram may trail the small one that was sent after it.
	overtakeWait = 5 * time.Millisecond
)

var errUDPFiltered = errors.New("UDP does not get through")

func ipHeader(address netip.Addr) Bytes {
	if address.Is4() {
		return 20
	}
	return 40
}

// An echo heads each datagram. It comes back in an IP packet of the size that it asks for.
type echo struct {
	Serial uint32
	Size   uint16
}

// packed pads e so that its IP packet has the given size.
func (e echo) packed(peer netip.Addr, size Bytes) []byte {
	data := make([]byte, max(size, smallestPacket)-ipHeader(peer)-udpHeader-Bytes(dataport.DatagramOverhead))
	_, _ = binary.Encode(data, binary.BigEndian, e) // smallestPacket leaves room
	return data
}

// echo starts to answer the peer's datagrams, and gives the port, or 0 if there is none to be had.
func (s *dataServer) echo() uint16 {
	datagrams, err := s.network.ListenUDP(s.ctx, neverFragment)
	if err != nil {
		return 0
	}
	port := datagrams.Port()
	s.workers.Go(func() {
		defer datagrams.Close()
		for range maxDatagrams {
			data, from, err := datagrams.Receive(time.Time{})
			if err != nil {
				return
			}
			var e echo
			if _, err := binary.Decode(data, binary.BigEndian, &e); err == nil {
				_ = datagrams.Send(from, e.packed(s.network.Peer, Bytes(e.Size))) // a datagram that is too large to send counts as lost
			}
		}
	})
	return port
}

// A udpMTUProber finds the path MTU with datagrams that must not be fragmented. It needs no ICMP.
type udpMTUProber struct {
	datagrams *dataport.DatagramConn
	peer      netip.Addr
	port      uint16
	wait      time.Duration
	serial    uint32
}

// udpMTUs measures both directions, up to ceiling.
func (d *driver) udpMTUs(ctx context.Context, port uint16, ceiling Bytes) (mtus unit.PerRole[Bytes], err error) {
	if port == 0 || !d.session.Ports.Contains(port) {
		return mtus, errUDPFiltered
	}
	ctx, cancel := context.WithTimeout(ctx, 4*time.Second)
	defer cancel()
	network := d.control.network
	network.Ports = PortRange{} // like a connection that is dialled, this end only gets replies
	datagrams, err := network.ListenUDP(ctx, neverFragment)
	if err != nil {
		return mtus, err
	}
	defer datagrams.Close()
	s := udpMTUProber{datagrams: datagrams, peer: network.Peer, port: port, wait: 100*time.Millisecond + 2*d.link.RTT.Std()}
	for _, sender := range unit.Roles() {
		*mtus.Of(sender), err = largestPassing(smallestPacket, ceiling, 1, func(sizes []Bytes) (Bytes, error) {
			for _, size := range sizes {
				if passed, err := s.passes(size, sender == d.session.Role); passed || err != nil {
					return size, err
				}
			}
			return 0, nil
		})
		if err != nil {
			return unit.PerRole[Bytes]{}, err
		}
	}
	return mtus, nil
}

// passes sends datagrams of the size in question with small ones behind them. A small one that comes
// back alone settles the matter in one round trip, with no timeout to wait for.
func (s *udpMTUProber) passes(size Bytes, outbound bool) (bool, error) {
	const attempts = 4
	out, back := size, smallestPacket
	if !outbound {
		out, back = back, out
	}
	s.serial += 2
	large, small := echo{s.serial, uint16(back)}, echo{s.serial + 1, uint16(smallestPacket)}
	for range attempts {
		s.send(large.packed(s.peer, out))
		s.send(small.packed(s.peer, smallestPacket))
		first, err := s.await(s.wait, large, small)
		if errors.Is(err, os.ErrDeadlineExceeded) {
			continue
		}
		if err == nil && first == small {
			first, _ = s.await(overtakeWait, large, large)
		}
		return first == large, err
	}
	return false, errUDPFiltered
}

func (s *udpMTUProber) send(data []byte) {
	for range datagramCopies {
		_ = s.datagrams.Send(s.port, data) // a datagram that is too large to send counts as lost
	}
}

func (s *udpMTUProber) await(wait time.Duration, a, b echo) (echo, error) {
	deadline := time.Now().Add(wait)
	for {
		data, _, err := s.datagrams.Receive(deadline)
		if err != nil {
			return echo{}, err
		}
		var e echo
		if _, err := binary.Decode(data, binary.BigEndian, &e); err == nil && (e == a || e == b) {
			return e, nil
		}
	}
}
