//go:build linux && !noucx

package nixl

import (
	"runtime"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/transport"
)

const (
	// stepPause is what vLLM sleeps between two steps that have nothing to compute.
	stepPause = time.Millisecond
	// yieldEvery keeps Go's monitor thread asleep. That thread treats a goroutine which has not yielded for 10 ms as
	// stuck, and then wakes thousands of times a second, which costs a tenth of the rate where cores are few.
	yieldEvery = 4 * time.Millisecond
	// drainPause is long for the same reason. Fetching notifications takes no part in a transfer.
	drainPause = 250 * time.Millisecond
)

// A request is a transfer under way.
type request struct {
	handle uintptr
	done   func(error)
}

func (r *rank) submit(batch transport.Batch) {
	r.mu.Lock()
	r.queued = append(r.queued, batch)
	r.mu.Unlock()
	select {
	case r.wake <- struct{}{}:
	default:
	}
}

// step is the engine's thread at the end that posts. It posts, pauses and polls until the backend is closed.
func (r *rank) step() {
	runtime.LockOSThread() // never unlocked: NIXL keeps state for each thread that calls it
	defer r.Enter()()
	var live []request
	for yielded := time.Now(); ; {
		if time.Since(yielded) > yieldEvery {
			runtime.Gosched()
			yielded = time.Now()
		}
		if len(live) == 0 {
			select {
			case <-r.wake:
			case <-r.closed:
			}
		}
		select {
		case <-r.closed:
			for _, req := range live {
				r.release(req)
			}
			return
		default:
		}
		r.mu.Lock()
		batches := r.queued
		r.queued = nil
		r.mu.Unlock()
		for _, batch := range batches {
			if handle, err := r.post(batch); err != nil {
				batch.Done(err)
			} else {
				live = append(live, request{handle, batch.Done})
			}
		}
		if len(live) > 0 {
			// Go's own sleep would hand the thread back and forth, which costs a turn on a busy core.
			_ = unix.Nanosleep(new(unix.NsecToTimespec(int64(stepPause))), nil) // a shorter pause does no harm
			live = slices.DeleteFunc(live, r.poll)
		}
	}
}

func (r *rank) hold(since time.Time) { r.held.Add(int64(time.Since(since))) }

func (r *rank) post(batch transport.Batch) (handle uintptr, err error) {
	// Spans are descriptors as they are after NIXL's merging. In falling order it merges them no further.
	indices := make([]int32, len(batch.Spans))
	for i := range indices {
		indices[i] = int32(batch.First + len(indices) - 1 - i)
	}
	p, op := r.pairs[batch.Pair], int32(opRead)
	if r.options.Role == transport.Prefill {
		op = opWrite
	}
	defer r.hold(time.Now())
	made := r.lib.makeRequest(r.agent, op, p.local, indices, len(indices), p.remote, indices, len(indices), &handle, r.notifying)
	if err := made.check("making a request"); err != nil {
		return 0, err
	}
	return handle, r.lib.postRequest(r.agent, handle, r.notifying).check("posting a transfer")
}

// poll reports whether the request has ended, and if so says how.
func (r *rank) poll(req request) bool {
	start := time.Now()
	s := r.lib.requestStatus(r.agent, req.handle)
	if s == statusInProgress {
		r.hold(start)
		return false
	}
	r.release(req)
	r.hold(start)
	req.done(s.check("a transfer"))
	return true
}

func (r *rank) release(req request) {
	r.lib.releaseRequest(r.agent, req.handle)
	r.lib.destroyRequest(req.handle)
}

// drain is the engine's thread at the passive end. It takes the notifications, which would pile up, until the backend is closed.
func (r *rank) drain() {
	var inbox uintptr
	r.lib.createInbox(&inbox) // without one the calls below fail, and nothing else does
	defer r.lib.destroyInbox(inbox)
	for {
		select {
		case <-r.closed:
			return
		case <-time.After(drainPause):
			r.lib.fetchInbox(r.agent, inbox, 0)
			r.lib.clearInbox(inbox)
		}
	}
}
