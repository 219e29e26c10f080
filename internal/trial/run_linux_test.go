package trial

import (
	"context"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestMain(m *testing.M) {
	RunIfChild()
	os.Exit(m.Run())
}

func loopbackEnd(role unit.Role, library string) End {
	address := netip.MustParseAddr("127.0.0.1")
	return End{
		Local: Local{Libraries: Libraries{UCX: library}, MaxMemory: DefaultMaxMemory}, Role: role, Device: "lo",
		Network: dataport.Network{Local: address, Peer: address},
	}
}

// runBoth runs a trial on loopback, and gives the error that both ends agree on.
func runBoth(ctx context.Context, t *testing.T, library string, r Request) error {
	testlab.Shared(t)
	a, b := net.Pipe()
	var (
		running sync.WaitGroup
		errs    unit.PerRole[error]
	)
	for role, stream := range map[unit.Role]net.Conn{unit.Prefill: a, unit.Decode: b} {
		running.Go(func() { _, *errs.Of(role) = loopbackEnd(role, library).Run(ctx, wire.NewConn(t.Context(), stream), r) })
	}
	running.Wait()
	assert.Equal(t, errs.Prefill == nil, errs.Decode == nil)
	assert.Empty(t, testenv.Children(t, os.Getpid()), "no process is left")
	return errs.Decode
}

func longRequest(kind Transport) Request {
	r := smallRequest(kind)
	r.Plan.Steps[0].Duration = unit.Duration(30 * time.Second)
	return r
}

// whenConnected calls act with both trial processes, once they are moving data.
func whenConnected(t *testing.T, act func([]procfs.Proc)) {
	var acting sync.WaitGroup
	t.Cleanup(acting.Wait)
	acting.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(10 * time.Millisecond) {
			children := testenv.Children(t, os.Getpid())
			if len(children) == 2 && sockets(children[0]) >= 4 && sockets(children[1]) >= 4 {
				act(children)
				return
			}
		}
	})
}

func sockets(p procfs.Proc) int {
	targets, _ := p.FileDescriptorTargets()
	return strings.Count(strings.Join(targets, " "), "socket:")
}

func TestACrashIsAResult(t *testing.T) {
	whenConnected(t, func(children []procfs.Proc) { _ = syscall.Kill(children[0].PID, syscall.SIGKILL) })
	var failure *Failure
	require.ErrorAs(t, runBoth(t.Context(), t, "", longRequest(Builtin)), &failure)
	assert.Equal(t, "the trial process crashed: signal: killed", failure.Reason, "and not the reset that the other end saw")
}

func TestAHangIsAResult(t *testing.T) {
	r := longRequest(Builtin)
	r.Deadline = unit.Duration(time.Second)
	assert.ErrorContains(t, runBoth(t.Context(), t, "", r), "the trial hung: no end after 1s")
}

func TestATrialHoldsNoSecretAndNoRoot(t *testing.T) {
	testenv.Root(t)
	t.Setenv("KVTUNE_TOKEN", "secret")
	t.Setenv("UCX_TCP_TX_SEG_SIZE", "2k")
	t.Setenv("CUDA_VISIBLE_DEVICES", "3")
	ctx, cancel := context.WithCancel(t.Context())
	whenConnected(t, func(children []procfs.Proc) {
		defer cancel()
		for _, child := range children {
			env, err := child.Environ()
			assert.NoError(t, err)
			assert.Subset(t, env, []string{"CUDA_VISIBLE_DEVICES=3", "UCX_TLS=tcp", "UCX_NET_DEVICES=lo"})
			assert.NotRegexp(t, "secret|SEG_SIZE|HOME=", strings.Join(env, " "))
			status, err := child.NewStatus()
			assert.NoError(t, err)
			assert.NotContains(t, status.UIDs, uint64(0))
		}
	})
	assert.ErrorIs(t, runBoth(ctx, t, testenv.NewestUCX(t).Library(), longRequest(UCX)), context.Canceled)
}

func TestATrialListensOnlyOnNamedDevices(t *testing.T) {
	r := smallRequest(Builtin)
	r.Env.Prefill = ucxenv.Set{ucxenv.NetDevices: "all"}
	assert.EqualError(t, runBoth(t.Context(), t, "", r), `on prefill, there is no network device "all"`)
}

func TestSurveySaysWhatIsMissing(t *testing.T) {
	assert.Contains(t, loopbackEnd(unit.Decode, "/no/libucp.so").Survey(t.Context(), SurveyRequest{Transport: UCX}).Unusable, "/no/libucp.so")

	u := testenv.NewestUCX(t)
	t.Setenv("LD_LIBRARY_PATH", u.StandInDir())
	end := loopbackEnd(unit.Decode, u.Library())
	assert.Equal(t, "cudasim", end.Survey(t.Context(), SurveyRequest{Transport: UCX, GPU: true}).GPU)

	end.GPUIndex = 5
	survey := end.Survey(t.Context(), SurveyRequest{Transport: UCX, GPU: true})
	assert.Contains(t, survey.NoGPU, "opening GPU 5: invalid device ordinal")
	assert.Equal(t, "1.22.0", survey.Version, "host memory still works")
}

func TestOptionNamesComeFromTheLibrary(t *testing.T) {
	for version, hasPipeline := range map[string]bool{"1.18.1": false, "1.22.0": true} {
		names, info, err := OptionNames(t.Context(), testenv.FindUCX(t, version).Library())
		require.NoError(t, err)
		assert.Equal(t, version, info.Version)
		assert.Subset(t, names, []string{ucxenv.TXSegSize, ucxenv.TLS})
		assert.Equal(t, hasPipeline, slices.Contains(names, ucxenv.RMAPipeline))
	}
}
