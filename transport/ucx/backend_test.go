//go:build linux && !noucx

package ucx

import (
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/replaytest"
)

// Trials never close a backend, since they exit; a program that embeds the package does.
func TestBackendsMoveASpanAndClose(t *testing.T) {
	library := testenv.NewestUCX(t).Library()
	replaytest.OnLoopback(t)
	open := func(role transport.Role) transport.Backend {
		b, info, err := Open(Options{Library: library, Role: role})
		require.NoError(t, err)
		assert.Equal(t, library, info.Library)
		t.Cleanup(b.Close)
		return b
	}
	single := transport.Layout{Pairs: 1, Workers: 1, Ranks: 1}
	prefill, decode := open(transport.Prefill), open(transport.Decode)
	require.NoError(t, prefill.Store(4096, []byte("kv cache")))
	address, err := prefill.Serve(t.Context(), single)
	require.NoError(t, err)
	require.ErrorContains(t, decode.Connect(t.Context(), address, transport.Layout{Pairs: 2}), "malformed")
	require.NoError(t, decode.Connect(t.Context(), address, single))

	done := make(chan error, 1)
	decode.Post(transport.Batch{Spans: []transport.Span{{Offset: 4096, Size: 8}}, Done: func(err error) { done <- err }})
	select {
	case err := <-done:
		require.NoError(t, err)
	case <-time.After(time.Minute):
		t.Fatal("the read hung")
	}
	got := make([]byte, 8)
	require.NoError(t, decode.Load(4096, got))
	assert.Equal(t, "kv cache", string(got))
}

// Workers share one thread on a host with two cores, so this claims more cores than there may be.
func TestEachWorkerCanHaveAThreadOfItsOwn(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(16))
	replaytest.OnLoopback(t)
	for _, op := range []profiles.Op{profiles.Read, profiles.Write} {
		t.Run(string(op), func(t *testing.T) {
			ends := map[transport.Role]transport.Backend{}
			for _, role := range []transport.Role{transport.Prefill, transport.Decode} {
				b, _, err := Open(Options{Library: testenv.NewestUCX(t).Library(), Role: role})
				require.NoError(t, err)
				t.Cleanup(b.Close)
				ends[role] = b
			}
			plan := transport.Plan{Op: op, Pairs: 2, Steps: []transport.Step{{
				List: profiles.List{{Count: 6, Size: 20_000}}, Threads: profiles.Threads{NumThreads: 3, SplitBatchSize: 2},
				Inflight: 2, Duration: transport.Duration(50 * time.Millisecond),
			}}}
			replaytest.Both(t, ends[transport.Prefill], ends[transport.Decode], plan)
			for role, threads := range map[transport.Role]int{plan.Initiator(): 8, plan.Initiator().Other(): 2} {
				require.Len(t, ends[role].Busy(), threads)
				assert.NotContains(t, ends[role].Busy(), transport.Duration(0), "every thread of %s has worked", role)
			}
		})
	}
}
