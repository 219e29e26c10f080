//go:build linux && !noucx

package ucx

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/transport"
)

// Trials never close a backend, since they exit; a program that embeds the package does.
func TestBackendsMoveASpanAndClose(t *testing.T) {
	library := testenv.NewestUCX(t).Library()
	t.Setenv("UCX_TLS", "tcp")
	t.Setenv("UCX_NET_DEVICES", "lo")
	t.Setenv("UCX_MEM_MMAP_HOOK_MODE", "none")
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
