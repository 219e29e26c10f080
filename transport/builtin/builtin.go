// Package builtin is the transport backend for hosts without UCX. It is pure Go, and chunks a transfer as
// UCX does over TCP: one socket for each endpoint, a request for each descriptor that is read, and
// fragments of the TX segment size that are each copied in, sent, and copied out. Its figures are modelled.
package builtin

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/window"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Network opens the connections of one replay. It is the caller's job to let only the peer in.
type Network interface {
	// Listen opens a port until ctx ends. Each call of accept waits for the peer's next connection.
	Listen(ctx context.Context) (port uint16, accept func() (*net.TCPConn, error), err error)
	// Dial connects to a port of the peer.
	Dial(ctx context.Context, port uint16) (*net.TCPConn, error)
}

// Open makes one end. It obeys the segment sizes, socket buffers and UCX_TCP_PUT_ENABLE of env.
func Open(network Network, role transport.Role, env ucxenv.Set) (transport.Backend, error) {
	settings, err := settingsOf(env)
	if err != nil {
		return nil, err
	}
	memory, err := window.New()
	if err != nil {
		return nil, err
	}
	b := &backend{Host: memory, network: network, settings: settings, writes: role == transport.Prefill}
	b.ctx, b.cancel = context.WithCancel(context.Background())
	return b, nil
}

type backend struct {
	window.Host
	network  Network
	settings settings
	writes   bool

	ctx       context.Context // ends at Close, and every socket and goroutine with it
	cancel    func()
	running   sync.WaitGroup
	workers   []*worker
	endpoints [][]*endpoint // by rank and worker
}

// maxEndpoints bounds what one passive worker accepts: a rank has its shared worker and a pool.
const maxEndpoints = 64

func (b *backend) Serve(_ context.Context, ranks int) ([]byte, error) {
	port, accept, err := b.network.Listen(b.ctx)
	if err != nil {
		return nil, err
	}
	for range ranks {
		b.workers = append(b.workers, &worker{})
	}
	b.running.Go(func() {
		for range ranks * maxEndpoints {
			conn, err := accept()
			if err != nil {
				return
			}
			b.running.Go(func() { b.adopt(conn) })
		}
	})
	return json.Marshal(port)
}

// adopt hands a connection to the worker of the rank that its first byte names.
func (b *backend) adopt(conn *net.TCPConn) {
	context.AfterFunc(b.ctx, func() { _ = conn.Close() })
	var rank [1]byte
	if _, err := io.ReadFull(conn, rank[:]); err != nil || int(rank[0]) >= len(b.workers) {
		_ = conn.Close()
		return
	}
	// A failure closes the socket, which is how the initiator learns of it.
	_, _ = b.startEndpoint(conn, b.workers[rank[0]])
}

func (b *backend) Connect(ctx context.Context, address []byte, ranks, workers int) error {
	var port uint16
	if json.Unmarshal(address, &port) != nil {
		return errors.New("the peer's address is malformed")
	}
	b.endpoints = make([][]*endpoint, ranks)
	for rank := range ranks {
		for range workers {
			conn, err := b.network.Dial(ctx, port)
			if err != nil {
				return fmt.Errorf("opening a data connection: %w", err)
			}
			context.AfterFunc(b.ctx, func() { _ = conn.Close() })
			if _, err := conn.Write([]byte{byte(rank)}); err != nil {
				return err
			}
			w := &worker{}
			e, err := b.startEndpoint(conn, w)
			if err != nil {
				return err
			}
			b.workers, b.endpoints[rank] = append(b.workers, w), append(b.endpoints[rank], e)
		}
	}
	return nil
}

func (b *backend) startEndpoint(conn *net.TCPConn, w *worker) (*endpoint, error) {
	e, err := newEndpoint(conn, w, b.Host, b.settings)
	if err != nil {
		_ = conn.Close()
		return nil, err
	}
	b.running.Go(func() { e.fail(e.receiveLoop()) })
	b.running.Go(func() { e.fail(e.sendLoop(b.ctx)) })
	return e, nil
}

func (b *backend) Post(batch transport.Batch) {
	b.endpoints[batch.Rank][batch.Worker].post(batch, b.writes)
}

func (b *backend) Notify(rank int) { b.endpoints[rank][0].enqueue(message{kind: notification}) }

func (b *backend) Busy() time.Duration {
	var busiest time.Duration
	for _, w := range b.workers {
		busiest = max(busiest, w.busyTime())
	}
	return busiest
}

func (b *backend) Close() {
	b.cancel()
	b.running.Wait()
	b.Free()
}
