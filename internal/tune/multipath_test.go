package tune

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

func TestMultipathsBuffersAreWhatTheHostsAllow(t *testing.T) {
	writable, readOnly := multipath.Offer{ReceiveBuffer: multipath.MaxReceiveBuffer}, multipath.Offer{ReceiveBuffer: 128 * unit.KiB}
	limited := func(limit unit.Bytes) *probe.Link {
		return &probe.Link{Decode: probe.Host{MaxSendBuffer: limit, MaxRecvBuffer: limit}}
	}
	assert.Equal(t, buffers{send: unit.MiB, receive: 64 * unit.MiB}, (&offers{Prefill: writable, Decode: writable}).buffersFor(unit.MiB, limited(4*unit.MiB)))
	assert.Equal(t, buffers{send: 208 * unit.KiB, receive: 64 * unit.MiB}, (&offers{Prefill: writable, Decode: writable}).buffersFor(unit.MiB, limited(212992)))
	assert.Equal(t, buffers{unit.MiB, 4 * unit.MiB, true}, (&offers{Prefill: writable, Decode: readOnly}).buffersFor(2*unit.MiB, limited(4*unit.MiB)))
	preset := multipath.Offer{ReceiveBuffer: 16 * unit.MiB}
	assert.Equal(t, buffers{send: unit.MiB, receive: 16 * unit.MiB}, (&offers{Prefill: writable, Decode: preset}).buffersFor(unit.MiB, nil))
	assert.Equal(t, 4*unit.MiB, sendBufferFor(&probe.Link{MultiFlow: 10, RTT: unit.Duration(2 * time.Millisecond)}))
}

func TestOneSlowTransferOnEitherServerRulesMultipathOut(t *testing.T) {
	run := func(flows int, rate unit.Rate, fresh, aged time.Duration) sample {
		return sample{traffic: multipath.Traffic{Flows: flows}, shapes: []reading{{rate: rate, slowest: unit.Duration(fresh)}, {rate: rate, slowest: unit.Duration(aged)}}}
	}
	plain, usual := []sample{run(0, 1, 9*time.Second, 4*time.Second)}, run(9, 7, time.Second, 2*time.Second)
	assert.Equal(t, result.MultipathRecommended, judgeLongRun([]sample{usual, usual}, plain, true).Outcome)
	assert.Equal(t, result.MultipathNoGain, judgeLongRun([]sample{usual, usual}, plain, false).Outcome)
	late := judgeLongRun([]sample{usual, run(8, 7, 6*time.Second, 5*time.Second), usual}, plain, true)
	assert.Equal(t, result.MultipathSlowerTail, late.Outcome)
	assert.Equal(t, []time.Duration{5 * time.Second, 4 * time.Second}, []time.Duration{late.Slowest.Std(), late.PlainSlowest.Std()})
	assert.Equal(t, 8, late.Flows)
}
