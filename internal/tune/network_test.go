package tune

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestDevicesAreNamedOnlyWhereOneIsWrongAndNeverHideRDMA(t *testing.T) {
	rdma := []probe.RDMADevice{{Name: "mlx5_0:1", Active: true}, {Name: "mlx5_1:1"}}
	r := &result.Result{Env: ucxenv.Both(nil), Link: &probe.Link{
		Prefill: probe.Host{Devices: []probe.Device{{Name: "eth0"}, {Name: "docker0", Wrong: true}}, RDMA: rdma},
		Decode:  probe.Host{Devices: []probe.Device{{Name: "ens5"}}, RDMA: rdma},
	}}
	addNetworkEnv(r, unit.PerRole[string]{Prefill: "eth0", Decode: "ens5"}, profiles.Threads{})
	assert.Equal(t, ucxenv.Pair{Prefill: ucxenv.Set{ucxenv.NetDevices: "eth0,mlx5_0:1"}, Decode: ucxenv.Set{}}, r.Env)
}

func TestSocketBuffersAreTriedOnlyForASmallWindowAndBelowTheClamp(t *testing.T) {
	propose := func(limit probe.Limit, clamp unit.Bytes) []knob {
		host := probe.Host{MaxSendBuffer: clamp, MaxRecvBuffer: 64 * unit.MiB}
		link := &probe.Link{SingleFlowLimit: limit, SingleFlow: 1, RTT: unit.Duration(20 * time.Millisecond), Prefill: host, Decode: host}
		p := proposals{link: link, skipped: map[string][]result.Skip{}}
		p.buffers()
		return p.first
	}
	assert.Equal(t, []string{"buffers 16m"}, namesOf(propose(probe.LimitWindow, 25_000_000)))
	assert.Empty(t, propose(probe.LimitWindow, 208*unit.KiB))
	assert.Empty(t, propose(probe.LimitLink, 25_000_000))
}

func TestPortsMustHoldEveryWorker(t *testing.T) {
	transfer := profiles.Transfer{Ranks: 4, Threads: profiles.Threads{NumThreads: 4}}
	assert.NoError(t, CheckPorts(unit.PortRange{Low: 40000, High: 40019}, transfer, false))
	assert.ErrorContains(t, CheckPorts(unit.PortRange{Low: 40000, High: 40018}, transfer, false), "listen on 20")
	assert.ErrorContains(t, CheckPorts(unit.PortRange{Low: 40000, High: 40026}, transfer, true), "listens on 28")
}

func TestGPUCopiesCostTimeOnlyWhenTheSenderHasNoneToSpare(t *testing.T) {
	// Ten descriptors of 2 MiB are 2,570 fragments at the default segment, and so 25.7 ms of copies.
	m := transport.Measurement{Slice: profiles.List{{Count: 1, Size: 2 * unit.MiB}}, Bytes: 20 * unit.MiB, SenderBusy: unit.Duration(20 * time.Millisecond)}
	request := trial.Request{Plan: transport.Plan{Pairs: 1}}
	m.Elapsed = m.SenderBusy
	assert.InDelta(t, 45.7/20, gpuSlowdown(m, request), 1e-9)
	m.SenderThreads = 2
	assert.InDelta(t, (20+25.7/2)/20, gpuSlowdown(m, request), 1e-9, "threads share the copies")
	m.Elapsed = unit.Duration(80 * time.Millisecond)
	assert.InDelta(t, 1, gpuSlowdown(m, request), 1e-9)
}

func TestOptionsThatATrialCannotMeasureAreNamed(t *testing.T) {
	env := ucxenv.SegmentsOf(unit.MiB).With(ucxenv.Set{ucxenv.PutEnable: "n", ucxenv.RMAPipeline: "y", ucxenv.MaxIOV: "16", ucxenv.UseMutex: "y"})
	on := func(memory Memory, c choice) []string {
		return (&harness{Job: Job{Memory: memory, Transfer: profiles.Transfer{Op: profiles.Write}}, choice: c}).unmeasurable(ucxenv.Both(env))
	}
	assert.Equal(t, []string{ucxenv.RMAPipeline, ucxenv.MaxIOV, ucxenv.UseMutex}, on(Host, choice{transport: trial.Builtin}))
	assert.Equal(t, []string{ucxenv.RMAPipeline, ucxenv.PutEnable, ucxenv.UseMutex}, on(CUDA, choice{transport: trial.UCX}))
	assert.Empty(t, on(CUDA, choice{transport: trial.NIXL, gpu: true}))
}

func TestOnlyUCXVariablesOfAUsersEnvGoFurther(t *testing.T) {
	kept, left := Replayable(ucxenv.Set{"HF_TOKEN": "secret", ucxenv.TLS: "all", ucxenv.NetDevices: "mlx5_0:1", ucxenv.MaxIOV: "16"})
	assert.Equal(t, ucxenv.Set{ucxenv.MaxIOV: "16"}, kept)
	assert.Equal(t, []string{ucxenv.NetDevices, ucxenv.TLS}, left)
}
