package probe_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"net/netip"

	"github.com/kvtune/kvtune/probe"
)

// A pipe is one end of a Channel within a process. Between hosts, use a connection that is authenticated.
type pipe struct{ out, in chan []byte }

func pipes() (a, b pipe) {
	there, back := make(chan []byte, 4), make(chan []byte, 4)
	return pipe{there, back}, pipe{back, there}
}

func (p pipe) Send(message []byte) error {
	p.out <- message
	return nil
}

func (p pipe) Receive(ctx context.Context) ([]byte, error) {
	select {
	case message := <-p.in:
		return message, nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}

func Example() {
	here := netip.MustParseAddr("127.0.0.1")
	prefill := probe.Session{Role: probe.Prefill, Local: here, Peer: here}
	_, _ = rand.Read(prefill.Credential[:])
	decode := prefill
	decode.Role = probe.Decode
	prefill.Control, decode.Control = pipes()

	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	go func() { _ = probe.Respond(ctx, prefill) }()
	link, err := probe.Measure(ctx, decode, probe.Options{Quick: true})
	if err != nil {
		fmt.Println(err)
		return
	}
	fmt.Println("loopback:", link.Loopback, "impassable:", link.Impassable(), "measured:", link.SingleFlow > 0)
}
