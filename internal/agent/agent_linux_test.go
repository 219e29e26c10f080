package agent

import (
	"context"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestMain(m *testing.M) {
	trial.RunIfChild()
	os.Exit(m.Run())
}

var testConfig = Config{Key: Key("the right key"), Version: "test", Local: trial.Local{MaxMemory: trial.DefaultMaxMemory}}

func startAgent(t *testing.T, config Config, maxRun time.Duration) string {
	server, err := Listen(t.Context(), "127.0.0.1:0", ServerConfig{Config: config, MaxRun: maxRun})
	require.NoError(t, err)
	var serving sync.WaitGroup
	serving.Go(func() { server.Serve(t.Context()) })
	t.Cleanup(serving.Wait)
	return server.Address().String()
}

func dialAgent(t *testing.T, address string) *Client {
	client, err := Dial(t.Context(), address, unit.Decode, testConfig)
	require.NoError(t, err)
	return client
}

func trialOf(duration time.Duration) trial.Request {
	return trial.Request{Transport: trial.Builtin, Deadline: unit.Duration(time.Minute), Plan: transport.Plan{
		Op: profiles.Read, Pairs: 1,
		Steps: []transport.Step{{List: profiles.List{{Count: 2, Size: 4096}}, Inflight: 1, Duration: unit.Duration(duration)}},
	}}
}

func TestAWrongTokenIsNamedAndCostsTheAgentNothing(t *testing.T) {
	address := startAgent(t, testConfig, time.Minute)
	_, err := Dial(t.Context(), address, unit.Decode, Config{Key: Key("another key")})
	require.ErrorIs(t, err, ErrWrongToken)
	assert.Contains(t, finding.Hint(err), "KVTUNE_TOKEN")
	dialAgent(t, address).Close()
}

func TestAProofIsBoundToItsTLSSession(t *testing.T) {
	address := startAgent(t, testConfig, time.Minute)
	// A proxy that ends TLS and passes the bytes on, as a load balancer would.
	config, err := agentTLS()
	require.NoError(t, err)
	proxy, err := tls.Listen("tcp", "127.0.0.1:0", config)
	require.NoError(t, err)
	defer func() { _ = proxy.Close() }()
	go func() {
		near, _ := proxy.Accept()
		defer func() { _ = near.Close() }()
		if far, err := tls.Dial("tcp", address, clientTLS()); err == nil {
			go func() { _, _ = io.Copy(far, near); _ = far.Close() }()
			_, _ = io.Copy(near, far)
		}
	}()
	_, err = Dial(t.Context(), proxy.Addr().String(), unit.Decode, testConfig)
	assert.ErrorIs(t, err, ErrWrongToken)
}

func TestOneRunGoesAtATime(t *testing.T) {
	address := startAgent(t, testConfig, time.Minute)
	first := dialAgent(t, address)
	_, err := Dial(t.Context(), address, unit.Decode, testConfig)
	require.ErrorIs(t, err, ErrBusy)
	_, err = first.Trial(trialOf(time.Millisecond))
	require.NoError(t, err, "the first run is not disturbed")
	first.Close()
	dialAgent(t, address).Close()
}

func TestAnotherProtocolVersionIsNamed(t *testing.T) {
	conn, err := tls.Dial("tcp", startAgent(t, testConfig, time.Minute), clientTLS())
	require.NoError(t, err)
	require.NoError(t, testConfig.Key.authenticateAgent(t.Context(), conn))
	_, err = exchangeHello(wire.NewConn(t.Context(), conn), hello{Protocol: 99, Version: "v9"})
	assert.EqualError(t, err, "the agent (kvtune test) speaks protocol 5, and this kvtune (v9) speaks 99")
}

func TestTheAgentEndsARunByItsOwnDeadline(t *testing.T) {
	testlab.Shared(t)
	address := startAgent(t, testConfig, 2*time.Second)
	client := dialAgent(t, address)
	_, err := client.Trial(trialOf(30 * time.Second))
	require.ErrorContains(t, err, "lost the agent")
	assert.Contains(t, finding.Hint(err), "after 2s (--max-run)")
	dialAgent(t, address).Close()
	assert.Empty(t, testenv.Children(t, os.Getpid()))
}

func TestTheAgentKeepsItsOwnLimits(t *testing.T) {
	frugal := testConfig
	frugal.Local.MaxMemory, frugal.Ports = 200*unit.MiB, unit.PortRange{Low: 40000, High: 40031}
	address := startAgent(t, frugal, time.Minute)
	elsewhere := testConfig
	elsewhere.Ports = unit.PortRange{Low: 50000, High: 50031}
	_, err := Dial(t.Context(), address, unit.Decode, elsewhere)
	require.ErrorContains(t, err, "no port in common")

	client := dialAgent(t, address)
	defer client.Close()
	assert.Equal(t, frugal.Ports, client.Ports())
	request := trialOf(time.Millisecond)
	request.Env = ucxenv.Both(ucxenv.SegmentsOf(8 * unit.MiB))
	_, err = client.Trial(request)
	assert.ErrorContains(t, err, "on prefill, the trial would take 320 MiB")
}

func TestIdleAndGarbageConnectionsDoNotBlockAClient(t *testing.T) {
	address := startAgent(t, testConfig, time.Minute)
	random := rand.NewChaCha8([32]byte{1})
	// More than the agent keeps waiting, so that the oldest have to give way.
	for i := range 600 {
		conn, err := net.Dial("tcp", address)
		require.NoError(t, err)
		t.Cleanup(func() { _ = conn.Close() })
		if i%3 == 0 {
			_, _ = io.CopyN(conn, random, int64(i+1))
		}
	}
	client := dialAgent(t, address)
	defer client.Close()
	_, err := client.Trial(trialOf(time.Millisecond))
	assert.NoError(t, err)
}

func TestAHundredRunsLeakNothing(t *testing.T) {
	if testing.Short() {
		t.Skip("starts 200 processes")
	}
	testlab.Shared(t)
	address := startAgent(t, testConfig, time.Minute)
	run := func(i int) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		client, err := Dial(ctx, address, unit.Decode, testConfig)
		require.NoError(t, err)
		defer client.Close()
		if i%4 == 1 {
			time.AfterFunc(time.Duration(i)*time.Millisecond, cancel)
			_, err = client.Trial(trialOf(30 * time.Second))
			require.ErrorIs(t, err, context.Canceled)
			return
		}
		_, err = client.Trial(trialOf(time.Millisecond))
		require.NoError(t, err)
	}
	usage := func() (descriptors, goroutines int, heap uint64) {
		var stats runtime.MemStats
		entries, _ := os.ReadDir("/proc/self/fd")
		goroutines = runtime.NumGoroutine()
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return len(entries), goroutines, stats.HeapAlloc
	}
	run(0)
	descriptors, goroutines, heap := usage()
	for i := range 100 {
		run(i)
	}
	assert.Empty(t, testenv.Children(t, os.Getpid()))
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		const checkers, heapSlack = 2, 256 << 10
		descriptorsNow, goroutinesNow, heapNow := usage()
		assert.LessOrEqual(t, descriptorsNow, descriptors)
		assert.LessOrEqual(t, goroutinesNow, goroutines+checkers)
		assert.Less(t, heapNow, heap+heapSlack)
	}, 2*time.Second, 100*time.Millisecond)
}

func TestWithPort(t *testing.T) {
	for host, want := range map[string]string{
		"node-1": "node-1:7611", "10.0.0.5:9": "10.0.0.5:9", "fd00::1": "[fd00::1]:7611", "[fd00::1]": "[fd00::1]:7611", ":0": ":0",
	} {
		got, err := WithPort(host)
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
	for _, host := range []string{"http://node", "node:port", "node:70000"} {
		_, err := WithPort(host)
		assert.Error(t, err, host)
	}
}
