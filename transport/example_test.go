package transport_test

import (
	"context"
	"fmt"
	"log"
	"net"
	"time"

	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/builtin"
)

// Both ends run in one process here. Between hosts, the channel is a connection that the caller has authenticated.
func ExampleReplay() {
	plan := transport.Plan{Op: profiles.Read, Pairs: 1, Steps: []transport.Step{{
		List: profiles.List{{Count: 16, Size: 64 << 10}}, Inflight: 2, Duration: transport.Duration(20 * time.Millisecond),
	}}}
	end := func(role transport.Role, peer transport.Channel) []transport.Measurement {
		backend, err := builtin.Open(loopback{}, role, nil)
		if err != nil {
			log.Fatal(err)
		}
		defer backend.Close()
		measurements, err := transport.Replay(context.Background(), peer, backend, role, plan)
		if err != nil {
			log.Fatal(err)
		}
		return measurements
	}
	toDecode, toPrefill := channels()
	go end(transport.Prefill, toDecode)
	m := end(transport.Decode, toPrefill)[0]
	fmt.Println(m.Slice.Bytes(), m.Rate() > 0)
	// Output: 1 MiB true
}

type channel struct{ in, out chan []byte }

func channels() (channel, channel) {
	a, b := make(chan []byte, 1), make(chan []byte, 1)
	return channel{a, b}, channel{b, a}
}

func (c channel) Send(message []byte) error { c.out <- message; return nil }

func (c channel) Receive(ctx context.Context) ([]byte, error) {
	select {
	case message := <-c.in:
		return message, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

type loopback struct{}

func (loopback) Listen(ctx context.Context) (uint16, func() (*net.TCPConn, error), error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return 0, nil, err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	return uint16(listener.Addr().(*net.TCPAddr).Port), listener.AcceptTCP, nil
}

func (loopback) Dial(_ context.Context, port uint16) (*net.TCPConn, error) {
	return net.DialTCP("tcp", nil, &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: int(port)})
}
