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

// A dataRequest is what the dialling end writes on a data connection. An ack is the answering end's MSS, in four bytes.
type dataRequest struct {
	Op    opcode
	Value uint32
}

type opcode uint8

const (
	opPing opcode = iota + 1 // an ack
	opPush                   // an ack, then Value bytes from the dialler, then an ack
	opPull                   // Value bytes from the answerer
	opPark                   // an ack; the connection then belongs to the load of round Value
)

// A dataServer answers the data connections and datagrams of one probe. All its goroutines end with its context.
type dataServer struct {
	network dataport.Network
	ctx     context.Context
	cancel  func()
	workers sync.WaitGroup
	slots   chan struct{}

	mu     sync.Mutex
	round  uint32
	parked []*net.TCPConn
}

func newDataServer(ctx context.Context, network dataport.Network) *dataServer {
	s := &dataServer{network: network, slots: make(chan struct{}, maxConnections)}
	s.ctx, s.cancel = context.WithCancel(ctx)
	return s
}

// close returns once every socket is closed.
func (s *dataServer) close() {
	s.cancel()
	s.workers.Wait()
	abort(s.takeParked(s.round)...)
}

func noDataPort(err error) error {
	return finding.WithHint(fmt.Errorf("opening a data port: %w", err), "give --ports a range with free ports")
}

func (s *dataServer) listen(address netip.Addr) (uint16, error) {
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
				s.workers.Go(func() { s.serveConn(conn); <-s.slots })
			default:
				abort(conn)
			}
		}
	})
	return listener.Port(), nil
}

func (s *dataServer) serveConn(conn *net.TCPConn) {
	defer context.AfterFunc(s.ctx, func() { abort(conn) })()
	for {
		var next dataRequest
		err := binary.Read(conn, binary.BigEndian, &next)
		if err == nil && next.Op == opPark && s.park(conn, next.Value) {
			_ = sendAck(conn) // a failure shows in the load
			return
		}
		if err != nil || handleRequest(conn, next) != nil {
			abort(conn)
			return
		}
	}
}

func handleRequest(conn *net.TCPConn, o dataRequest) error {
	size := Bytes(o.Value)
	switch {
	case o.Op == opPing:
		return sendAck(conn)
	case o.Op == opPull && size <= maxPacket:
		_, err := conn.Write(payload()[:size])
		return err
	case o.Op == opPush && size <= maxPacket:
		if err := sendAck(conn); err != nil {
			return err
		}
		if _, err := io.CopyN(io.Discard, conn, int64(size)); err != nil {
			return err
		}
		return sendAck(conn)
	}
	return fmt.Errorf("order %d of %d is refused", o.Op, o.Value)
}

func sendAck(conn *net.TCPConn) error {
	state, _ := readSocket(conn) // an MSS of 0 says that it is unknown
	return binary.Write(conn, binary.BigEndian, uint32(state.mss))
}

// park keeps conn for a load. A new round drops what is left of the one before.
func (s *dataServer) park(conn *net.TCPConn, round uint32) bool {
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

func (s *dataServer) takeParked(round uint32) []*net.TCPConn {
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
