package probe

import (
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/unit"
)

func TestSearchIsExactDespiteChanceLoss(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		high := Bytes(rapid.IntRange(int(smallestPacket), int(maxPacket)).Draw(t, "high"))
		mtu := Bytes(rapid.IntRange(int(smallestPacket), int(high)).Draw(t, "mtu"))
		width := rapid.SampledFrom([]int{1, tcpSearchWidth}).Draw(t, "width")
		lost := rapid.SliceOfN(rapid.IntRange(0, 40), 0, confirmations-1).Draw(t, "lost")
		sent, rounds := 0, 0
		found, err := largestPassing(smallestPacket, high, width, func(sizes []Bytes) (passed Bytes, _ error) {
			rounds++
			for _, size := range sizes {
				if size <= mtu && !slices.Contains(lost, sent) {
					passed = size
				}
				sent++
			}
			return passed, nil
		})
		require.NoError(t, err)
		require.Equal(t, mtu, found)
		if len(lost) == 0 && width > 1 {
			require.LessOrEqual(t, rounds, 6)
		}
	})
}

func recorded(span time.Duration, received func(time.Duration) Bytes) (h history) {
	start := time.Now()
	for at := time.Duration(0); at <= span; at += sampleEvery {
		h = append(h, snapshot{at: start.Add(at), received: received(at)})
	}
	return h
}

func TestLoadRunsOnPastABurst(t *testing.T) {
	const window, burstEnds = 400 * time.Millisecond, 300 * time.Millisecond
	received := func(at time.Duration) Bytes { return Rate(9).BytesIn(min(at, burstEnds)) + Rate(1).BytesIn(at) }
	l := load{Window: Duration(window), Least: Duration(500 * time.Millisecond), Most: Duration(time.Second)}
	assert.False(t, recorded(l.Least.Std(), received).complete(l))
	h := recorded(burstEnds+window, received)
	assert.True(t, h.complete(l))
	assert.InEpsilon(t, 1, float64(h.settled(window).rate()), 0.001)
}

func TestDataHeldBehindALossBarelyMovesTheRate(t *testing.T) {
	const window = 400 * time.Millisecond
	h := recorded(window, func(at time.Duration) Bytes { return Rate(2).BytesIn(min(at, window-2*sampleEvery)) })
	assert.InEpsilon(t, 2, float64(h.rate()), 0.015, "the two ends alone would be 5% low")
}

func TestLimitsAreToldApart(t *testing.T) {
	const idle = Duration(10 * time.Millisecond)
	for name, c := range map[string]struct {
		one        FlowSample
		eight      Rate
		loss       Loss
		want, many Limit
	}{
		"link":                     {FlowSample{RTT: 2 * idle}, 1, Loss{}, LimitLink, LimitLink},
		"flow cap":                 {FlowSample{RTT: 2 * idle}, 8, Loss{}, LimitFlow, LimitFlow},
		"flow cap, then the link":  {FlowSample{RTT: 2 * idle}, 2, Loss{}, LimitFlow, LimitLink},
		"send buffer":              {FlowSample{RTT: idle, Sender: Effort{BufferFull: 0.9}}, 2, Loss{}, LimitWindow, LimitLink},
		"a window that is a queue": {FlowSample{RTT: 5 * idle, Receiver: Effort{BufferFull: 1}}, 1, Loss{}, LimitLink, LimitLink},
		"a slow reader":            {FlowSample{RTT: idle, Receiver: Effort{BufferFull: 1, Behind: 0.9}}, 2, Loss{}, LimitCPU, LimitLink},
		"one core":                 {FlowSample{Sender: Effort{Cores: 0.95}}, 2, Loss{}, LimitCPU, LimitLink},
		"one core of interrupts":   {FlowSample{Receiver: Effort{Cores: 0.4, Interrupts: 0.95}}, 2, Loss{}, LimitCPU, LimitLink},
		"half a core, host full":   {FlowSample{Sender: Effort{Cores: 0.5, HostBusy: 1}}, 2, Loss{}, LimitCPU, LimitLink},
		"flow cap, host full":      {FlowSample{Sender: Effort{Cores: 0.05, HostBusy: 1}}, 2, Loss{}, LimitFlow, LimitLink},
		"loss":                     {FlowSample{RTT: idle}, 8, Loss{Sent: 1000, Lost: 10}, LimitLoss, LimitLoss},
		"loss on a full link":      {FlowSample{RTT: 2 * idle}, 1, Loss{Sent: 1000, Lost: 10}, LimitLink, LimitLink},
	} {
		link := Link{RTT: idle, FromPrefill: Direction{Loss: c.loss}, Prefill: Host{CPU: CPU{Cores: 16}}, Decode: Host{CPU: CPU{Cores: 16}}}
		c.one.Flows, c.one.Rate, c.one.Retransmits.Sent = 1, 1, 1000
		samples := []FlowSample{c.one, {Flows: 8, Rate: c.eight, RTT: 2 * idle, Retransmits: Loss{Sent: 1000}}}
		nameLimits(samples, &link, unit.Prefill)
		assert.Equal(t, []Limit{c.want, c.many}, []Limit{samples[0].Limit, samples[1].Limit}, name)
	}
}

func TestFullHostIsNotTakenForAFaultOfTheNetwork(t *testing.T) {
	const ms = Duration(time.Millisecond)
	dry, waiting := Effort{Cores: 0.25, Behind: 0.24, BufferFull: 0.76, HostBusy: 1}, Effort{Cores: 0.08, HostBusy: 1}
	for name, c := range map[string]struct {
		sender    Effort
		idle, rtt Duration
		eight     Rate
		want      Limit
	}{
		"late acknowledgements":     {dry, ms / 30, ms, 2, LimitCPU},
		"the same, with no queue":   {dry, ms / 30, ms / 6, 2, LimitCPU},
		"a cap on each flow":        {waiting, ms / 30, 3 * ms, 8, LimitFlow},
		"a small window, far away":  {dry, 20 * ms, 21 * ms, 8, LimitWindow},
		"a full link, a long queue": {dry, ms / 30, 30 * ms, 1, LimitLink},
	} {
		samples := []FlowSample{{Flows: 1, Rate: 1, RTT: c.rtt, Sender: c.sender, Retransmits: Loss{Sent: 1000}}, {Flows: 8, Rate: c.eight}}
		nameLimits(samples, &Link{RTT: c.idle}, Prefill)
		assert.Equal(t, c.want, samples[0].Limit, name)
	}
}

func TestHeavyLossIsNotTakenForAFullLink(t *testing.T) {
	const idle = Duration(50 * time.Microsecond)
	sample := func(flows int, rate Rate, rtt Duration) FlowSample {
		return FlowSample{Flows: flows, Rate: rate, RTT: rtt, Retransmits: Loss{Sent: 100, Lost: 15}}
	}
	for name, samples := range map[string][]FlowSample{
		"less than a packet waits":  {sample(1, 0.001, 20*idle), sample(8, 0.01, 17*idle)},
		"more flows leave no queue": {sample(4, 0.1, 100*idle), sample(8, 0.09, idle)},
	} {
		nameLimits(samples, &Link{RTT: idle, PathMTU: 1500, FromPrefill: Direction{Loss: Loss{Sent: 300, Lost: 40}}}, Prefill)
		assert.Equal(t, []Limit{LimitLoss, LimitLoss}, []Limit{samples[0].Limit, samples[1].Limit}, name)
	}
}

func TestOnlyAddressesOnAnOwnSubnetArePaired(t *testing.T) {
	host := func(addresses ...string) *Host {
		h := &Host{Route: Route{Device: addresses[0]}}
		for _, text := range addresses {
			prefix := netip.MustParsePrefix(text)
			h.Devices = append(h.Devices, Device{Name: text, Address: prefix.Addr(), Subnet: prefix.Masked()})
		}
		return h
	}
	own := host("10.0.0.1/24", "10.0.1.1/24", "10.0.2.1/24", "172.17.0.1/16")
	peer := host("10.0.0.2/24", "10.0.1.2/24", "10.0.2.2/24", "172.17.0.1/16", "192.0.2.7/0", "127.0.0.1/8", "169.254.1.1/16")
	pairings := pairDevices(own, peer, func(from Device, _ netip.Addr) bool { return from.Name != "10.0.2.1/24" })
	require.Len(t, pairings, 2)
	assert.Equal(t, pairing{own: &own.Devices[1], peer: &peer.Devices[1]}, pairings[0])
	assert.Equal(t, pairing{own: &own.Devices[2], peer: &peer.Devices[2], detour: true}, pairings[1])

	own, peer = host("10.0.0.1/24", "10.0.0.3/24", "10.0.0.5/24"), host("10.0.0.2/24", "10.0.0.4/24", "10.0.0.6/24")
	pairings = pairDevices(own, peer, func(from Device, _ netip.Addr) bool { return from.Name == own.Route.Device })
	assert.Len(t, pairings, 4, "one trial for each further device")
}
