package trial

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

func smallRequest(kind Transport) Request {
	return Request{Transport: kind, Deadline: unit.Duration(time.Minute), Plan: transport.Plan{Op: profiles.Read, Pairs: 2, Steps: []transport.Step{{
		List: profiles.List{{Count: 6, Size: 100_001}}, Threads: profiles.Threads{NumThreads: 2, SplitBatchSize: 1},
		Inflight: 2, Duration: unit.Duration(20 * time.Millisecond),
	}}}}
}

func TestAPeerSetsOnlyListedOptionsWithinLimits(t *testing.T) {
	for _, env := range []ucxenv.Set{
		{"LD_PRELOAD": "x.so"}, {"PATH": "/"}, {"UCX_MODULE_DIR": "/tmp"}, {"UCX_LOG_FILE": "out"}, {"UCX_GDB_COMMAND": "sh"},
		{ucxenv.TLS: "all"}, {ucxenv.PortRange: "22"}, {"ucx_tcp_max_iov": "8"},
		{ucxenv.RXSegSize: "1g"}, {ucxenv.TXSegSize: "16"}, {ucxenv.MaxRMARails: "999"}, {ucxenv.SendBuffer: "1t"},
		{ucxenv.NetDevices: "../eth0"}, {ucxenv.PutEnable: "n\nLD_PRELOAD=x"}, {FragmentSize: "host:1g"},
	} {
		r := smallRequest(UCX)
		r.Env.Decode = env
		assert.Error(t, r.Validate(unit.Prefill, DefaultMaxMemory), "%v", env)
	}
	pasted := ucxenv.SegmentsOf(4 * unit.MiB).With(ucxenv.Set{
		ucxenv.MaxIOV: "16", "UCX_TCP_MAX_POLL": "-1", ucxenv.SendBuffer: "64m", FragmentSize: "host:4M,cuda:8M",
		"UCX_MAX_RNDV_LANES": "4", "UCX_RNDV_THRESH": "0", "UCX_TCP_MAX_BW": "auto", ucxenv.RndvScheme: "get_zcopy",
	})
	assert.NoError(t, CheckEnv(pasted), "the recipes that people paste can be measured")
}

func TestMemoryIsCountedBeforeATrial(t *testing.T) {
	pipeline := ucxenv.Both(ucxenv.Set{ucxenv.RMAPipeline: "y"})
	aged := profiles.List{{Count: 1024, Size: 32 * unit.KiB}}
	assert.Equal(t, 512*unit.MiB, Pinned(pipeline, aged, 1))
	assert.Equal(t, 64*unit.MiB, Pinned(pipeline.With(ucxenv.Both(ucxenv.Set{FragmentSize: "host:64K"})), aged, 1))
	assert.Equal(t, 128*unit.MiB, Pinned(pipeline, profiles.List{{Count: 17, Size: 2 * unit.MiB}}, 2), "136 fragments, in pools of 128")
	assert.Zero(t, Pinned(ucxenv.Pair{}, aged, 1))

	r := smallRequest(UCX)
	r.GPU, r.Env, r.Plan.Steps[0].List = true, pipeline, aged
	assert.ErrorContains(t, r.Validate(unit.Decode, DefaultMaxMemory), "--max-memory or a worker beside it leaves 2 GiB")
	r.Env = ucxenv.Pair{}
	assert.NoError(t, r.Validate(unit.Decode, DefaultMaxMemory))
}
