package builtin

import (
	"errors"
	"io"
	"sync"
	"syscall"
	"time"
)

// A worker stands for the one thread of a UCX worker: its endpoints take turns to copy, send and receive.
type worker struct {
	mu   sync.Mutex
	busy time.Duration
}

func (w *worker) do(work func()) {
	w.mu.Lock()
	start := time.Now()
	work()
	w.busy += time.Since(start)
	w.mu.Unlock()
}

func (w *worker) busyTime() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.busy
}

// A socket makes its system calls under its worker's lock, and waits for the kernel without that lock.
type socket struct {
	raw    syscall.RawConn
	worker *worker
}

// send writes all of data.
func (s socket) send(data []byte) error {
	for len(data) > 0 {
		sent, err := s.call(s.raw.Write, syscall.Write, data)
		if err != nil {
			return err
		}
		data = data[sent:]
	}
	return nil
}

// receive reads at least one byte.
func (s socket) receive(into []byte) (int, error) {
	received, err := s.call(s.raw.Read, syscall.Read, into)
	if err == nil && received == 0 {
		err = io.ErrUnexpectedEOF
	}
	return received, err
}

func (s socket) call(whenReady func(func(uintptr) bool) error, operation func(int, []byte) (int, error), data []byte) (int, error) {
	var (
		count int
		err   error
	)
	waitErr := whenReady(func(fd uintptr) bool {
		// The socket does not block, so no signal interrupts the call.
		s.worker.do(func() { count, err = operation(int(fd), data) })
		return !errors.Is(err, syscall.EAGAIN)
	})
	if waitErr != nil {
		return 0, waitErr
	}
	return count, err
}
