package probe_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

// faults leaves out notes, which describe the machine that the tests run on.
func faults(link *probe.Link) (ids []finding.ID) {
	for _, f := range diagnose.JudgeLink(link) {
		if f.Severity != finding.Note {
			ids = append(ids, f.ID)
		}
	}
	return ids
}

// assertGoodput compares with the payload that full Ethernet frames carry at the shaper's rate. A stall of the
// machine can only lower a rate, so there is room below; BenchmarkAgainstIperf3 shows the precision.
func assertGoodput(t *testing.T, shaped, measured unit.Rate) {
	t.Helper()
	goodput := shaped * 1448 / 1514
	assert.Less(t, measured, goodput*1.05)
	assert.Greater(t, measured, goodput*0.75)
}

func TestOpenLinkHasNoFault(t *testing.T) {
	link := run{unprivileged: true}.on(t, testlab.Open(t))
	assert.Empty(t, faults(link))
	assert.False(t, link.Loopback)
	assert.EqualValues(t, 1500, link.PathMTU)
	assert.Positive(t, link.RTT)
	assert.Positive(t, link.MultiFlow)
	assert.Equal(t, []probe.Path{{PrefillDevice: "eth0", DecodeDevice: "eth0", Rate: link.SingleFlow}}, link.Paths)
	require.Len(t, link.Prefill.Devices, 1)
	device := link.Prefill.Devices[0]
	assert.Equal(t, "10.77.0.1 veth noqueue 10.0 Gbit/s", fmt.Sprint(device.Address, " ", device.Kind, " ", device.Qdisc, " ", device.Speed))
	assert.True(t, device.Offloads["tso"])
	assert.Equal(t, "cubic", link.Decode.TCP.Congestion, "the route's choice, not the sysctl's")
}

func TestEachDirectionHasItsOwnRate(t *testing.T) {
	pair := testlab.Open(t)
	pair.Prefill.CapAfterBurst("eth0", 0.3, 8*unit.MiB)
	pair.Decode.Cap("eth0", 0.15)
	link := run{full: true, prefillDrives: true}.on(t, pair)
	assert.Empty(t, faults(link))
	assertGoodput(t, 0.3, link.SingleFlow)
	assertGoodput(t, 0.3, link.MultiFlow)
	assert.Equal(t, probe.LimitLink, link.SingleFlowLimit)
	require.NotEmpty(t, link.ReverseFlows)
	assertGoodput(t, 0.15, link.ReverseFlows[0].Rate)
	assert.Greater(t, link.Flows[0].RTT, link.RTT, "the shaper's queue")
}

func TestBurstThatOutlastsTheFirstFlow(t *testing.T) {
	lab := testlab.New(t)
	hosts, bridge := lab.Bridge(2, testlab.EthernetMTU)
	bridge.Cap("port1", 0.6)
	hosts[0].CapAfterBurst("eth0", 0.2, 70*unit.MiB) // lasts 1.5 s
	link := run{full: true}.on(t, testlab.Pair{Lab: lab, Prefill: hosts[0], Decode: hosts[1]})
	assertGoodput(t, 0.2, link.SingleFlow)
	assertGoodput(t, 0.2, link.MultiFlow)
	assert.Greater(t, link.Burst, link.SingleFlow)
}

func TestFlowCap(t *testing.T) {
	link := run{}.on(t, testlab.FlowCap(t, 0.1))
	assert.Equal(t, []finding.ID{finding.SingleFlowCeiling}, faults(link))
	assertGoodput(t, 0.1, link.SingleFlow)
	assert.Greater(t, link.MultiFlow, 4*link.SingleFlow)
}

func TestSmallWindow(t *testing.T) {
	for name, shrink := range map[string]func(testlab.Pair){
		"at the sender":   func(p testlab.Pair) { p.Prefill.Sysctl("net.ipv4.tcp_wmem", "4096 16384 65536") },
		"at the receiver": func(p testlab.Pair) { p.Decode.Sysctl("net.ipv4.tcp_rmem", "4096 131072 131072") },
	} {
		t.Run(name, func(t *testing.T) {
			pair := testlab.Distant(t, 20*time.Millisecond)
			shrink(pair)
			link := run{}.on(t, pair)
			assert.Equal(t, []finding.ID{finding.WindowTooSmall}, faults(link))
			assert.GreaterOrEqual(t, link.RTT.Std(), 20*time.Millisecond)
		})
	}
}

func TestLoss(t *testing.T) {
	link := run{}.on(t, testlab.Lossy(t, 10))
	assert.Equal(t, []finding.ID{finding.PacketLoss}, faults(link))
	assert.InDelta(t, 0.01, link.FromPrefill.Loss.Share(), 0.007)
	assert.EqualValues(t, 1500, link.PathMTU, "loss is not a narrow path")
}

func TestFlowsThatOverflowAQueueAreNoLoss(t *testing.T) {
	lab := testlab.New(t)
	hosts, bridge := lab.Bridge(2, testlab.EthernetMTU)
	bridge.Run("tc qdisc add dev port1 root tbf rate 300mbit burst 256k limit 256k")
	link := run{}.on(t, testlab.Pair{Lab: lab, Prefill: hosts[0], Decode: hosts[1]})
	require.Positive(t, link.Flows[len(link.Flows)-1].Retransmits.Lost)
	assert.Empty(t, faults(link))
}

func TestBlackHoleIsMeasuredToTheByte(t *testing.T) {
	testlab.Parallel(t)
	testlab.KeepInShort(t)
	for name, c := range map[string]struct {
		run                     run
		fromPrefill, fromDecode unit.Bytes
		by                      string
	}{
		"both ways":          {run{}, 1400, 1400, "udp"},
		"one byte short":     {run{prefillDrives: true}, 8999, 9000, "udp"},
		"IPv6":               {run{ipv6: true}, 9000, 1337, "udp"},
		"UDP filtered":       {run{unprivileged: true}, 577, 4001, "tcp"},
		"IPv6, UDP filtered": {run{ipv6: true}, 1493, 9000, "tcp"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pair := testlab.UnevenBlackHole(t, c.fromPrefill, c.fromDecode)
			if c.by == "tcp" {
				pair.Prefill.DropUDP()
			}
			link := c.run.on(t, pair)
			assert.Equal(t, []finding.ID{finding.MTUBlackHole}, faults(link))
			assert.True(t, link.Impassable())
			assert.Equal(t, min(c.fromPrefill, c.fromDecode), link.PathMTU)
			assert.Equal(t, c.fromPrefill, link.FromPrefill.MTU)
			assert.Equal(t, c.fromDecode, link.FromDecode.MTU)
			assert.Equal(t, c.by, link.FromPrefill.MTUBy)
			assert.Zero(t, link.SingleFlow)
		})
	}
}

func TestNarrowPathThatTCPSurvives(t *testing.T) {
	testlab.Parallel(t)
	for name, c := range map[string]struct {
		build func(*testing.T) testlab.Pair
		want  []finding.ID
	}{
		"a router sends ICMP, and UDP is filtered": {func(t *testing.T) testlab.Pair {
			pair := testlab.Routed(t, 1450)
			pair.Prefill.DropUDP()
			return pair
		}, []finding.ID{finding.MTUMismatch}},
		"one host is smaller": {func(t *testing.T) testlab.Pair {
			pair := testlab.Open(t)
			pair.Decode.Run("ip link set eth0 mtu 1450")
			return pair
		}, []finding.ID{finding.MTUMismatch}},
		"both routes fit the path": {func(t *testing.T) testlab.Pair {
			pair := testlab.BlackHole(t, 1450)
			for _, host := range pair.Both() {
				host.Run("ip route replace 10.77.0.0/24 dev eth0 mtu 1450 congctl cubic")
			}
			return pair
		}, nil},
		"the senders probe for the MTU": {func(t *testing.T) testlab.Pair {
			pair := testlab.BlackHole(t, 1450)
			for _, host := range pair.Both() {
				host.Sysctl("net.ipv4.tcp_mtu_probing", "1")
			}
			return pair
		}, []finding.ID{finding.MTUBlackHole}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pair := c.build(t)
			pair.Prefill.Cap("eth0", 0.1)
			link := run{}.on(t, pair)
			assert.Equal(t, c.want, faults(link))
			assert.EqualValues(t, 1450, link.PathMTU)
			assert.False(t, link.Impassable())
			assert.Positive(t, link.SingleFlow)
		})
	}
}

func TestFirewall(t *testing.T) {
	testlab.Parallel(t)
	pair := testlab.Firewall(t, "7611,41000")
	pair.Prefill.Cap("eth0", 0.1)
	link := run{}.on(t, pair)
	assert.Equal(t, []finding.ID{finding.PortsBlocked}, faults(link))
	assert.True(t, link.Impassable())
	assert.Zero(t, link.PathMTU)

	link = run{ports: unit.PortRange{Low: 41000, High: 41000}}.on(t, pair)
	assert.Empty(t, faults(link), "one open port is enough for a probe")
	assert.Positive(t, link.MultiFlow)
}

func TestFirewallOnTheDriverAlone(t *testing.T) {
	testlab.Parallel(t)
	pair := testlab.Shaped(t, 0.1)
	pair.Decode.Filter("inet", "input", "tcp flags == syn reject with tcp reset")
	link := run{}.on(t, pair)
	assert.Equal(t, []finding.ID{finding.PortsBlocked}, faults(link))
	assert.Equal(t, "connection refused", link.FromPrefill.Blocked)
	assert.Empty(t, link.FromDecode.Blocked)
	assert.Positive(t, link.SingleFlow)
}

func TestDevicesAreSortedOut(t *testing.T) {
	testlab.KeepInShort(t)
	pair := testlab.TwoNIC(t, 0.2)
	pair.Lab.Cable(pair.Prefill, pair.Decode, 2)
	pair.Decode.Filter("inet", "input", "iifname eth2 meta length > 1000 drop")
	for _, host := range pair.Both() {
		host.AddDecoy()
	}
	pair.Prefill.Run("ip link add lonely up type veth peer name linklocal")
	pair.Prefill.Run("ip link set linklocal up")
	pair.Prefill.Run("ip address add 10.77.8.1/24 dev lonely")
	pair.Prefill.Run("ip address add 169.254.7.7/16 dev linklocal")
	pair.Prefill.Run("ip link add br0 up type bridge")
	pair.Prefill.Run("ip link set stub master br0")
	pair.Prefill.Run("ip address add 10.77.7.1/24 dev br0")
	for _, name := range []string{"lonely", "linklocal", "br0"} {
		pair.Prefill.AwaitRunning(name)
	}

	link := run{}.on(t, pair)
	assert.Equal(t, []finding.ID{finding.WrongDevice}, faults(link))
	obstacles := map[string]probe.Obstacle{}
	for _, d := range link.Prefill.Devices {
		obstacles[d.Name] = d.Why
		assert.Equal(t, d.Why != "", d.Wrong)
	}
	assert.Equal(t, map[string]probe.Obstacle{
		"eth0": "", "eth1": "", "eth2": probe.NoAnswer, "docker0": probe.SharedAddress, "lonely": probe.NoPath,
	}, obstacles)
	assert.True(t, link.Decode.Device("docker0").Wrong)
	require.Len(t, link.Paths, 2)
	assert.Equal(t, "eth1", link.Paths[1].DecodeDevice)
	if !testing.Short() {
		assertGoodput(t, 0.2, link.Paths[1].Rate)
		assertGoodput(t, 0.4, link.AllPaths)
	}

	t.Run("as UCX lists them", func(t *testing.T) {
		listing := pair.Prefill.Command(t.Context(), testenv.NewestUCX(t).Info(), "-d", "-t", "tcp")
		output, err := listing.Output()
		require.NoError(t, err)
		for _, name := range []string{"eth0", "eth1", "eth2", "docker0", "stub", "lonely", "linklocal", "br0"} {
			assert.Equal(t, bytes.Contains(output, []byte("Device: "+name+"\n")), link.Prefill.Device(name) != nil, name)
		}
	})
}

func TestSecondDeviceOnTheSameSubnetIsTried(t *testing.T) {
	testlab.Parallel(t)
	pair := testlab.Shaped(t, 0.1)
	pair.Decode.Run("ip link add eth1 up type veth peer name stub")
	pair.Decode.Run("ip link set stub up")
	pair.Decode.Run("ip address add 10.77.0.4/24 dev eth1 metric 200")
	pair.Decode.AwaitRunning("eth1")
	link := run{}.on(t, pair)
	assert.Empty(t, link.Decode.Device("eth1").Why, "its address works, over eth0")
	assert.Len(t, link.Paths, 1)

	pair.Prefill.Filter("inet", "input", "ip saddr 10.77.0.4 drop") // as a cloud's source check does
	assert.Equal(t, probe.NoAnswer, run{}.on(t, pair).Decode.Device("eth1").Why)
}

// BenchmarkAgainstIperf3 gives the rate of one flow over that of iperf3, and the time of a full probe.
func BenchmarkAgainstIperf3(b *testing.B) {
	for name, build := range map[string]func(testing.TB) testlab.Pair{
		"open":    testlab.Open,
		"shaped":  func(tb testing.TB) testlab.Pair { return testlab.Shaped(tb, 2) },
		"flowcap": func(tb testing.TB) testlab.Pair { return testlab.FlowCap(tb, 0.5) },
	} {
		b.Run(name, func(b *testing.B) {
			pair := build(b)
			var ratios []float64
			for b.Loop() {
				link := run{full: true}.on(b, pair)
				b.StopTimer()
				ratios = append(ratios, float64(link.SingleFlow/iperf3(b, pair)))
				b.StartTimer()
			}
			b.ReportMetric(unit.Quantile(ratios, 0.5), "median-ratio")
			b.ReportMetric(unit.Quantile(ratios, 0), "lowest-ratio")
		})
	}
}

func iperf3(b *testing.B, pair testlab.Pair) unit.Rate {
	program := testenv.Program(b, "iperf3")
	server := pair.Decode.Command(b.Context(), program, "--server", "--one-off")
	require.NoError(b, server.Start())
	require.Eventually(b, func() bool { return pair.Decode.Run("ss -Hltn") != "" }, 5*time.Second, 20*time.Millisecond)
	output, err := pair.Prefill.Command(b.Context(), program, "--client", pair.Decode.Address.String(), "--time", "2", "--json").Output()
	require.NoError(b, err)
	require.NoError(b, server.Wait())
	var report struct {
		End struct {
			Received struct {
				BitsPerSecond float64 `json:"bits_per_second"`
			} `json:"sum_received"`
		}
	}
	require.NoError(b, json.Unmarshal(output, &report))
	return unit.Rate(report.End.Received.BitsPerSecond / 1e9)
}
