//go:build linux && !noucx

package ucx

import (
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"sync"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/native"
)

type backend struct {
	*native.Window
	writes bool

	lib             *library
	context, memory uintptr
	remoteBase      uintptr
	workers         [][]*worker // by pair
	drivers         []*driver
	running         sync.WaitGroup
}

// A worker is a UCX worker and, on the initiator, its endpoint to the peer.
type worker struct {
	handle, endpoint, remoteKey uintptr
	driver                      *driver
	requests                    []request // under way, oldest first; only the driver touches them
}

// metadata is what NIXL's agents exchange.
type metadata struct {
	Workers [][]byte `json:"workers"`
	Key     []byte   `json:"key"`
	Base    uintptr  `json:"base"`
}

const notificationID = 0

// ignore serves as both callbacks. An endpoint's error also fails its requests, and a notification needs no action.
var ignore = sync.OnceValue(func() uintptr { return purego.NewCallback(func() uintptr { return uintptr(statusOK) }) })

func (b *backend) Serve(_ context.Context, layout transport.Layout) ([]byte, error) {
	defer b.Enter()()
	if err := b.createWorkers(layout); err != nil {
		return nil, err
	}
	var (
		data   *byte
		length uintptr
	)
	if err := b.lib.check("ucp_rkey_pack", b.lib.packKey(b.context, b.memory, &data, &length)); err != nil {
		return nil, err
	}
	published := metadata{Key: slices.Clone(unsafe.Slice(data, length)), Base: b.Base}
	b.lib.releaseKey(data)
	for _, w := range slices.Concat(b.workers...) {
		handler := handlerParams{mask: handlerFieldsIDAndCallback, id: notificationID, callback: ignore()}
		if err := b.lib.check("ucp_worker_set_am_recv_handler", b.lib.setHandler(w.handle, &handler)); err != nil {
			return nil, err
		}
		if err := b.lib.check("ucp_worker_get_address", b.lib.workerAddress(w.handle, &data, &length)); err != nil {
			return nil, err
		}
		published.Workers = append(published.Workers, slices.Clone(unsafe.Slice(data, length)))
		b.lib.releaseAddr(w.handle, data)
	}
	b.startDrivers(layout, (*driver).serve)
	return json.Marshal(published)
}

func (b *backend) Connect(_ context.Context, address []byte, layout transport.Layout) error {
	var peer metadata
	err := json.Unmarshal(address, &peer)
	isEmpty := func(data []byte) bool { return len(data) == 0 }
	if err != nil || len(peer.Workers) != layout.Pairs || isEmpty(peer.Key) || slices.ContainsFunc(peer.Workers, isEmpty) {
		return errors.New("the peer's UCX address is malformed")
	}
	b.remoteBase = peer.Base
	defer b.Enter()()
	if err := b.createWorkers(layout); err != nil {
		return err
	}
	for pair, ofPair := range b.workers {
		for _, w := range ofPair {
			params := endpointParams{
				mask: endpointFieldsAddressAndErrors, address: &peer.Workers[pair][0],
				errorMode: errorModePeer, errorHandler: ignore(),
			}
			if err := b.lib.check("ucp_ep_create", b.lib.createEP(w.handle, &params, &w.endpoint)); err != nil {
				return err
			}
			if err := b.lib.check("ucp_ep_rkey_unpack", b.lib.unpackKey(w.endpoint, &peer.Key[0], &w.remoteKey)); err != nil {
				return err
			}
		}
	}
	b.startDrivers(layout, (*driver).initiate)
	return nil
}

func (b *backend) createWorkers(layout transport.Layout) error {
	b.workers = make([][]*worker, layout.Pairs)
	for pair := range layout.Pairs {
		for range layout.Workers {
			w, params := &worker{}, workerParams{mask: workerFieldThreadMode, threadMode: threadModeMulti}
			if err := b.lib.check("ucp_worker_create", b.lib.createWorker(b.context, &params, &w.handle)); err != nil {
				return err
			}
			b.workers[pair] = append(b.workers[pair], w)
		}
	}
	return nil
}

// startDrivers gives the workers as many threads as NIXL would, up to half the cores. Beyond that, workers share threads:
// these threads spin, and with more of them than cores a trial would measure the scheduler.
func (b *backend) startDrivers(layout transport.Layout, loop func(*driver)) {
	for range min(layout.Threads(), max(1, runtime.GOMAXPROCS(0)/2)) {
		b.drivers = append(b.drivers, newDriver(b))
	}
	for pair, ofPair := range b.workers {
		for i, w := range ofPair {
			w.driver = b.drivers[layout.Thread(pair, i)%len(b.drivers)]
			w.driver.workers = append(w.driver.workers, w)
		}
	}
	for _, d := range b.drivers {
		b.running.Go(func() {
			defer b.Enter()()
			loop(d)
		})
	}
}

func (b *backend) Post(batch transport.Batch) {
	w := b.workers[batch.Pair][batch.Worker]
	w.driver.submit(job{worker: w, batch: batch})
}

func (b *backend) Notify(pair int) {
	w := b.workers[pair][0]
	w.driver.submit(job{worker: w, notify: true})
}

func (b *backend) Busy() []transport.Duration {
	busy := make([]transport.Duration, len(b.drivers))
	for i, d := range b.drivers {
		busy[i] = transport.Duration(d.busy.Load())
	}
	return busy
}

func (b *backend) Close() {
	b.detach()
	b.Free()
}

// detach ends all that UCX has, and leaves the window.
func (b *backend) detach() {
	for _, d := range b.drivers {
		d.stop()
	}
	b.running.Wait()
	defer b.Enter()()
	for _, w := range slices.Concat(b.workers...) {
		if w.remoteKey != 0 {
			b.lib.destroyKey(w.remoteKey)
		}
		b.lib.destroyWorker(w.handle)
	}
	if b.memory != 0 {
		b.lib.unmapMemory(b.context, b.memory)
	}
	if b.context != 0 {
		b.lib.cleanup(b.context)
	}
}
