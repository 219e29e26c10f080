package probe

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/finding"
)

// An order is what the dialling end writes on a data connection. A receipt is the answerer's MSS in four bytes.
type order struct {
	Verb  verb
	Value uint32
}

type verb uint8

const (
	verbPing verb = iota + 1 // a receipt
	verbPush                 // a receipt, then Value bytes from the dialler, then a receipt
	verbPull                 // Value bytes from the answerer
	verbPark                 // a receipt; the connection then belongs to the load of round Value
)

// A station answers the data connections and datagrams of one probe. All its goroutines end with its context.
type station struct {
	network dataport.Network
	ctx     context.Context
	cancel  func()
	workers sync.WaitGroup
	slots   chan struct{}

	mu     sync.Mutex
	round  uint32
	parked []*net.TCPConn
}

func newStation(ctx context.Context, network dataport.Network) *station {
	s := &station{network: network, slots: make(chan struct{}, maxConnections)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// close returns once every socket is closed.
func (s *station) close() {
	s.cancel()
	s.workers.Wait()
	abort(s.takeParked(s.round)...)
}

func noDataPort(err error) error {
	return finding.WithHint(fmt.Errorf("opening a data port: %w", err), "give --ports a range with free ports")
}

func (s *station) listen(address netip.Addr) (uint16, error) {
	network := s.network
	network.Local = address
	listener, err := network.Listen(s.ctx, nil)
	if err != nil {
		return 0, err
	}
	s.workers.Go(func() {
		defer listener.Close()
		for {
			conn, err := listener.Accept(s.ctx)
			if err != nil {
				return
			}
			select {
			case s.slots <- struct{}{}:
				s.workers.Go(func() { s.attend(conn); <-s.slots })
			default:
				abort(conn)
			}
		}
	})
	return listener.Port(), nil
}

func (s *station) attend(conn *net.TCPConn) {
	defer context.AfterFunc(s.ctx, func() { abort(conn) })()
	for {
		var next order
		err := binary.Read(conn, binary.BigEndian, &next)
		if err == nil && next.Verb == verbPark && s.park(conn, next.Value) {
			_ = sendReceipt(conn) // a failure shows in the load
			return
		}
		if err != nil || obey(conn, next) != nil {
			abort(conn)
			return
		}
	}
}

func obey(conn *net.TCPConn, o order) error {
	size := Bytes(o.Value)
	switch {
	case o.Verb == verbPing:
		return sendReceipt(conn)
	case o.Verb == verbPull && size <= maxPacket:
		_, err := conn.Write(payload()[:size])
		return err
	case o.Verb == verbPush && size <= maxPacket:
		if err := sendReceipt(conn); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, conn, int64(size)); err != nil {
			return err
		}
		return sendReceipt(conn)
	}
	return fmt.Errorf("order %d of %d is refused", o.Verb, o.Value)
}

func sendReceipt(conn *net.TCPConn) error {
	state, _ := readSocket(conn) // an MSS of 0 says that it is unknown
	return binary.Write(conn, binary.BigEndian, uint32(state.mss))
}

// park keeps conn for a load. A new round drops what is left of the one before.
func (s *station) park(conn *net.TCPConn, round uint32) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if round > s.round {
		abort(s.parked...)
		s.round, s.parked = round, nil
	}
	if round < s.round || len(s.parked) == maxFlows {
		return false
	}
	s.parked = append(s.parked, conn)
	return true
}

func (s *station) takeParked(round uint32) []*net.TCPConn {
	s.mu.Lock()
	defer s.mu.Unlock()
	if round != s.round {
		return nil
	}
	conns := s.parked
	s.parked = nil
	return conns
}

// abort closes with a reset, so that the kernel keeps nothing to send and no port lingers in TIME_WAIT.
func abort(conns ...*net.TCPConn) {
	for _, conn := range conns {
		_ = conn.SetLinger(0)
		_ = conn.Close()
	}
}
