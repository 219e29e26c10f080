//go:build !noucx

package main

import (
	"context"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

// knock connects from a host to a port, over and over, and counts the connections that open.
func knock(ctx context.Context, from, to *testlab.Host, port uint16, opened *atomic.Int64) {
	_ = from.Do(func() error {
		for ; ctx.Err() == nil; time.Sleep(5 * time.Millisecond) {
			if conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(to.Address, port).String(), 20*time.Millisecond); err == nil {
				opened.Add(1)
				_ = conn.Close()
			}
		}
		return nil
	})
}

func TestAThirdHostCannotConnectToATrial(t *testing.T) {
	testlab.Parallel(t)
	check := func(t *testing.T, library string) {
		lab := testlab.New(t)
		hosts, _ := lab.Bridge(3, testlab.EthernetMTU)
		b := newTestbed(t, testlab.Pair{Lab: lab, Prefill: hosts[0], Decode: hosts[1]}).withGPU()
		if library != "" {
			b.withNIXL(library)
		}
		b.launcher = []string{testenv.Program(t, "setpriv"), "--bounding-set=-all", "--inh-caps=-all"}
		b.serve()

		var (
			knocking           sync.WaitGroup
			byStranger, byPeer atomic.Int64
		)
		ctx, stop := context.WithCancel(t.Context())
		defer knocking.Wait()
		defer stop()
		for port := uint16(40000); port <= 40004; port++ {
			knocking.Go(func() { knock(ctx, hosts[2], b.Prefill, port, &byStranger) })
			knocking.Go(func() { knock(ctx, hosts[2], b.Decode, port, &byStranger) })
			knocking.Go(func() { knock(ctx, b.Decode, b.Prefill, port, &byPeer) })
		}
		r := b.run(exitDone, "bench --rounds 4 --duration 50ms --ports 40000-40004"+smallReads.flags())
		assert.Equal(t, "cudasim", r.Setup.Prefill.GPU, r.Setup.Fallback)
		assert.Empty(t, append(r.Setup.Prefill.Unconfined, r.Setup.Decode.Unconfined...))
		assert.Positive(t, byPeer.Load(), "the port was open")
		assert.Zero(t, byStranger.Load())
	}
	t.Run("ucx", func(t *testing.T) { check(t, "") })
	testenv.EachNIXL(t, check)
}
