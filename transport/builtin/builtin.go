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
	workers   []worker
	endpoints [][]*endpoint // by pair and worker
}

// maxEndpoints bounds what one passive worker accepts: a rank has its shared worker and a pool.
const maxEndpoints = 64

func (b *backend) Serve(_ context.Context, layout transport.Layout) ([]byte, error) {
	port, accept, err := b.network.Listen(b.ctx)
	if err != nil {
		return nil, err
	}
	b.workers = make([]worker, layout.Threads())
	b.running.Go(func() {
		for range layout.Pairs * maxEndpoints {
			conn, err := accept()
			if err != nil {
				return
			}
			b.running.Go(func() { b.adopt(conn, layout) })
		}
	})
	return json.Marshal(port)
}

// adopt hands a connection to the worker of the pair that its first byte names.
func (b *backend) adopt(conn *net.TCPConn, layout transport.Layout) {
	context.AfterFunc(b.ctx, func() { _ = conn.Close() })
	var pair [1]byte
	if _, err := io.ReadFull(conn, pair[:]); err != nil || int(pair[0]) >= layout.Pairs {
		_ = conn.Close()
		return
	}
	// A failure closes the socket, which is how the initiator learns of it.
	_, _ = b.startEndpoint(conn, &b.workers[layout.Thread(int(pair[0]), 0)])
}

func (b *backend) Connect(ctx context.Context, address []byte, layout transport.Layout) error {
	var port uint16
	if json.Unmarshal(address, &port) != nil {
		return errors.New("the peer's address is malformed")
	}
	b.workers, b.endpoints = make([]worker, layout.Threads()), make([][]*endpoint, layout.Pairs)
	for pair := range layout.Pairs {
		for i := range layout.Workers {
			conn, err := b.network.Dial(ctx, port)
			if err != nil {
				return fmt.Errorf("opening a data connection: %w", err)
			}
			context.AfterFunc(b.ctx, func() { _ = conn.Close() })
			if _, err := conn.Write([]byte{byte(pair)}); err != nil {
				return err
			}
			e, err := b.startEndpoint(conn, &b.workers[layout.Thread(pair, i)])
			if err != nil {
				return err
			}
			b.endpoints[pair] = append(b.endpoints[pair], e)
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
	b.endpoints[batch.Pair][batch.Worker].post(batch, b.writes)
}

func (b *backend) Notify(pair int) { b.endpoints[pair][0].enqueue(message{kind: notification}) }

func (b *backend) Busy() []transport.Duration {
	busy := make([]transport.Duration, len(b.workers))
	for i := range b.workers {
		busy[i] = transport.Duration(b.workers[i].busyTime())
	}
	return busy
}

func (b *backend) Close() {
	b.cancel()
	b.running.Wait()
	b.Free()
}
