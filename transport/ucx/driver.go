//go:build linux && !noucx

package ucx

import (
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/kvtune/kvtune/transport"
)

// A driver is one thread that posts on some workers and progresses them.
type driver struct {
	*backend
	workers []*worker
	busy    atomic.Int64 // nanoseconds
	stopped atomic.Bool

	mu       sync.Mutex
	inbox    []job
	hasInbox atomic.Bool
	wake     chan struct{}

	arguments                                   [7]uintptr
	descriptorParams, flushParams, notifyParams requestParams
}

type job struct {
	worker *worker
	batch  transport.Batch
	notify bool
}

type request struct {
	handle uintptr
	done   func(error)
}

// notification stands for the request id that an engine sends. UCX may read it after the call returns.
var notification [48]byte

func newDriver(b *backend) *driver {
	return &driver{
		backend:          b,
		wake:             make(chan struct{}, 1),
		descriptorParams: requestParams{mask: requestFieldMemory | requestMultiSend, memory: b.memory},
		notifyParams:     requestParams{mask: requestFieldFlags, flags: activeMessageEager},
	}
}

func (d *driver) submit(j job) {
	d.mu.Lock()
	d.inbox = append(d.inbox, j)
	d.hasInbox.Store(true)
	d.mu.Unlock()
	d.wakeUp()
}

func (d *driver) stop() {
	d.stopped.Store(true)
	d.wakeUp()
}

func (d *driver) wakeUp() {
	select {
	case d.wake <- struct{}{}:
	default:
	}
}

// serve spins until stop, as NIXL's progress thread does.
func (d *driver) serve() {
	for !d.stopped.Load() {
		for _, w := range d.workers {
			d.progress(w)
		}
	}
}

// initiate spins while a request is under way, and sleeps otherwise, until stop.
func (d *driver) initiate() {
	for !d.stopped.Load() {
		if d.hasInbox.Load() {
			d.startJobs()
		}
		idle := true
		for _, w := range d.workers {
			if len(w.requests) > 0 {
				idle = false
				d.progress(w)
				d.reap(w)
			}
		}
		if idle {
			<-d.wake
		}
	}
}

// call passes arguments in the driver's own array. SyscallN would allocate one for each call,
// and a thread that spins would then keep the garbage collector busy. Pointers must be to the heap.
func (d *driver) call(function uintptr, arguments ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(function, d.arguments[:copy(d.arguments[:], arguments)]...)
	return result
}

func (d *driver) progress(w *worker) {
	start := time.Now()
	if events := d.call(d.lib.progress, w.handle); uint32(events) > 0 {
		d.busy.Add(int64(time.Since(start)))
	}
}

func (d *driver) startJobs() {
	d.mu.Lock()
	jobs := d.inbox
	d.inbox = nil
	d.hasInbox.Store(false)
	d.mu.Unlock()
	start := time.Now()
	for _, j := range jobs {
		r := request{done: j.batch.Done}
		if j.notify {
			// If this fails, the endpoint has, and the next batch says so.
			r = request{handle: d.sendNotification(j.worker), done: func(error) {}}
		} else {
			r.handle = d.postBatch(j.worker, j.batch.Spans)
		}
		if s, failed := failureOf(r.handle); failed || r.handle == 0 {
			r.done(d.lib.check("posting a transfer", s))
		} else {
			j.worker.requests = append(j.worker.requests, r)
		}
	}
	d.busy.Add(int64(time.Since(start)))
}

// postBatch posts every descriptor back to back, with no progress in between, and returns the flush's request.
func (d *driver) postBatch(w *worker, spans []transport.Span) uintptr {
	operation := d.lib.get
	if d.writes {
		operation = d.lib.put
	}
	for _, span := range spans {
		offset := uintptr(span.Offset)
		handle := d.call(operation, w.endpoint, d.Base+offset, uintptr(span.Size),
			d.remoteBase+offset, w.remoteKey, uintptr(unsafe.Pointer(&d.descriptorParams)))
		if _, failed := failureOf(handle); failed {
			return handle
		}
		if handle != 0 {
			d.call(d.lib.freeRequest, handle)
		}
	}
	handle := d.call(d.lib.flush, w.endpoint, uintptr(unsafe.Pointer(&d.flushParams)))
	return handle
}

func (d *driver) sendNotification(w *worker) uintptr {
	handle := d.call(d.lib.sendMessage, w.endpoint, notificationID, 0, 0,
		uintptr(unsafe.Pointer(&notification)), uintptr(len(notification)), uintptr(unsafe.Pointer(&d.notifyParams)))
	return handle
}

// reap ends the requests that have completed. One endpoint completes them in order.
func (d *driver) reap(w *worker) {
	for len(w.requests) > 0 {
		r := w.requests[0]
		result := d.call(d.lib.checkRequest, r.handle)
		if status(result) == statusInProgress {
			return
		}
		d.call(d.lib.freeRequest, r.handle)
		w.requests = w.requests[1:]
		r.done(d.lib.check("the transfer failed", status(result)))
	}
}
