package testlab

import (
	"errors"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
)

// lockedPath is fixed, so that no TMPDIR of a test moves it.
const lockedPath = "/tmp/kvtune-test.lock"

var lockHolder atomic.Pointer[string]

// Exclusive waits until no other test on this machine holds it, in this process or another, and holds it until the
// test ends. Every test that loads the network or judges a rate calls it, since packages are tested in parallel.
// A test and its subtests may call it again.
func Exclusive(tb testing.TB) {
	tb.Helper()
	name := tb.Name() + "/"
	if holder := lockHolder.Load(); holder != nil && strings.HasPrefix(name, *holder) {
		return
	}
	file, err := os.OpenFile(lockedPath, os.O_RDONLY|os.O_CREATE, 0o644)
	if errors.Is(err, os.ErrPermission) { // Linux refuses O_CREAT on another user's file in /tmp
		file, err = os.Open(lockedPath)
	}
	if err != nil {
		tb.Fatalf("opening the test lock: %v", err)
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(file.Fd()), syscall.LOCK_EX)
	}
	if err != nil {
		_ = file.Close()
		tb.Fatalf("taking the test lock: %v", err)
	}
	lockHolder.Store(&name)
	tb.Cleanup(func() {
		lockHolder.Store(nil)
		_ = file.Close()
	})
}
