package testlab

import (
	"errors"
	"flag"
	"os"
	"path"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// lockedPath is fixed, so that no TMPDIR of a test moves it.
const lockedPath = "/tmp/kvtune-test.lock"

// A turn is a test's hold on the machine's lock. It covers the subtests too.
type turn struct {
	file      *os.File
	exclusive bool
}

// byTest keeps a value for a test and its subtests, until the test ends.
type byTest[T any] struct{ values sync.Map }

func (b *byTest[T]) set(tb testing.TB, value T) {
	b.values.Store(tb.Name(), value)
	tb.Cleanup(func() { b.values.Delete(tb.Name()) })
}

func (b *byTest[T]) get(tb testing.TB) (value T, found bool) {
	for name := tb.Name(); name != path.Dir(name); name = path.Dir(name) {
		if stored, ok := b.values.Load(name); ok {
			return stored.(T), true
		}
	}
	return value, false
}

var turns byTest[turn]

// Exclusive waits until no other test on this machine has a turn, in this process or another, and keeps them out until
// the test ends. Every test that judges a rate needs it, since packages are tested in parallel.
func Exclusive(tb testing.TB) {
	tb.Helper()
	require.True(tb, takeTurn(tb, true).exclusive, "this test already shares the machine")
}

// Shared is for a test that loads the machine and judges no rate. It keeps out only the tests that are Exclusive.
func Shared(tb testing.TB) {
	tb.Helper()
	takeTurn(tb, false)
}

// Parallel is t.Parallel and Shared. A test that began as Exclusive may call it once it has judged its rates.
// A subtest stays within the turn of its parent.
func Parallel(t *testing.T) {
	t.Helper()
	if own, had := turns.values.LoadAndDelete(t.Name()); had {
		require.NoError(t, own.(turn).file.Close())
	}
	t.Parallel()
	Shared(t)
}

// WidenParallel is for TestMain. It raises the default of -parallel above the count of cores, since tests on hosts mostly wait.
func WidenParallel() {
	const atOnce = 6
	if err := flag.Set("test.parallel", strconv.Itoa(max(atOnce, runtime.GOMAXPROCS(0)))); err != nil {
		panic(err)
	}
}

// takeTurn gives the turn that the test has, or waits for a new one.
func takeTurn(tb testing.TB, exclusive bool) turn {
	tb.Helper()
	if held, ok := turns.get(tb); ok {
		return held
	}
	file, err := os.OpenFile(lockedPath, os.O_RDONLY|os.O_CREATE, 0o644)
	if errors.Is(err, os.ErrPermission) { // Linux refuses O_CREAT on another user's file in /tmp
		file, err = os.Open(lockedPath)
	}
	require.NoError(tb, err, "opening the test lock")
	tb.Cleanup(func() { _ = file.Close() })
	how := syscall.LOCK_SH
	if exclusive {
		how = syscall.LOCK_EX
	}
	for err = syscall.EINTR; errors.Is(err, syscall.EINTR); {
		err = syscall.Flock(int(file.Fd()), how)
	}
	require.NoError(tb, err, "taking the test lock")
	taken := turn{file, exclusive}
	turns.set(tb, taken)
	return taken
}
