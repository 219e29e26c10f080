package diagnose

import (
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

// soundLink is fast, CPU-bound, and has an MTU of 1450 throughout.
func soundLink() *probe.Link {
	host := func(address string) probe.Host {
		return probe.Host{
			Route:   probe.Route{Device: "eth0", MTU: 1450},
			Devices: []probe.Device{{Name: "eth0", Address: netip.MustParseAddr(address), MTU: 1500, Speed: 10}},
			TCP:     probe.TCPSettings{AutoSendBuffer: 4 * unit.MiB, AutoRecvBuffer: 6 * unit.MiB},
			CPU:     probe.CPU{Cores: 32, Busy: new(0.1)},
		}
	}
	direction := probe.Direction{MTU: 1450, Loss: probe.Loss{Sent: 1e6}}
	return &probe.Link{
		PathMTU: 1450, RTT: unit.Duration(100 * time.Microsecond), FromPrefill: direction, FromDecode: direction,
		SingleFlow: 16.7, SingleFlowLimit: probe.LimitCPU, MultiFlow: 121, MultiFlowLimit: probe.LimitCPU,
		Flows: []probe.FlowSample{
			{Flows: 1, Rate: 16.7, Limit: probe.LimitCPU, Sender: probe.Effort{Cores: 1, Behind: 1}},
			{Flows: 8, Rate: 121, Limit: probe.LimitCPU, Sender: probe.Effort{Cores: 8, Behind: 1}},
		},
		Paths:   []probe.Path{{PrefillDevice: "eth0", DecodeDevice: "eth0", Rate: 16.7}},
		Prefill: host("10.0.0.1"), Decode: host("10.0.0.2"),
	}
}

func withJumboHosts(l *probe.Link) { l.Prefill.Route.MTU, l.Decode.Route.MTU = 9000, 9000 }

func withBlackHole(l *probe.Link) {
	withJumboHosts(l)
	l.FromDecode.Vanished = 9000
}

func withWrongDevice(why probe.Obstacle, speed unit.Rate) func(*probe.Link) {
	return func(l *probe.Link) {
		l.Decode.Devices = append(l.Decode.Devices, probe.Device{Name: "docker0", MTU: 1500, Speed: speed, Wrong: true, Why: why})
	}
}

func withOverlayAt(rate unit.Rate) func(*probe.Link) {
	return func(l *probe.Link) {
		l.Prefill.Devices = append(l.Prefill.Devices, probe.Device{Name: "vxlan0", MTU: 1450, Overlay: true})
		l.Paths = append(l.Paths, probe.Path{PrefillDevice: "vxlan0", DecodeDevice: "vxlan0", Rate: rate})
	}
}

func withOneFlowHeldBy(limit probe.Limit, single, multi unit.Rate) func(*probe.Link) {
	return func(l *probe.Link) {
		l.SingleFlowLimit, l.SingleFlow, l.MultiFlow, l.RTT = limit, single, multi, unit.Duration(20*time.Millisecond)
	}
}

func withRDMA(prefill, decode probe.RDMADevice) func(*probe.Link) {
	return func(l *probe.Link) {
		l.Prefill.RDMA, l.Decode.RDMA = []probe.RDMADevice{prefill}, []probe.RDMADevice{decode}
	}
}

var activeRDMAPort = probe.RDMADevice{Name: "mlx5_0:1", Active: true}

func TestLinkRulesFire(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*probe.Link)
		id       finding.ID
		severity finding.Severity
		says     string
		commands []string
	}{
		"random ports filtered": {
			func(l *probe.Link) { l.FromDecode.Port, l.FromDecode.Blocked = 41234, "no answer in 2s" },
			finding.PortsBlocked, finding.Error, "decode to port 41234 of prefill: no answer", nil,
		},
		"the given ports filtered": {
			func(l *probe.Link) {
				l.Ports, l.FromPrefill.Blocked = unit.PortRange{Low: 5000, High: 5009}, "connection refused"
			},
			finding.PortsBlocked, finding.Error, "5000-5009", nil,
		},
		"a forwarded control port": {
			func(l *probe.Link) { l.Loopback, l.FromDecode.Blocked = true, "connection refused" },
			finding.PortsBlocked, finding.Error, "tunnel", nil,
		},
		"a service address": {
			func(l *probe.Link) {
				l.Decode.Route.Peer, l.Prefill.Route.Source = netip.MustParseAddr("10.96.0.9"), l.Prefill.Devices[0].Address
				l.FromDecode.Blocked = "no answer in 2s"
			},
			finding.PortsBlocked, finding.Error, "sees prefill as 10.96.0.9", nil,
		},
		"black hole": {
			withBlackHole, finding.MTUBlackHole, finding.Error, "packets of 9000 bytes, and the largest that arrives is 1450",
			[]string{"ip link set dev eth0 mtu 1450  # on prefill", "ip link set dev eth0 mtu 1450  # on decode"},
		},
		"black hole that the sender probes past": {
			func(l *probe.Link) { withBlackHole(l); l.Decode.TCP.MTUProbing = true },
			finding.MTUBlackHole, finding.Warning, "stalls", nil,
		},
		"black hole that only the receiver would probe past": {
			func(l *probe.Link) { withBlackHole(l); l.Prefill.TCP.MTUProbing = true },
			finding.MTUBlackHole, finding.Error, "hangs", nil,
		},
		"one jumbo host, with a device name that a shell would run": {
			func(l *probe.Link) { l.Decode.Route = probe.Route{Device: "a;$(b)", MTU: 9000} },
			finding.MTUMismatch, finding.Warning, "MTU of 9000", []string{"ip link set dev 'a;$(b)' mtu 1450  # on decode"},
		},
		"decoy that ranks as high": {
			withWrongDevice(probe.SharedAddress, 10), finding.WrongDevice, finding.Error, "dial its own host",
			[]string{"export UCX_NET_DEVICES=eth0  # on decode"},
		},
		"decoy that ranks lower": {withWrongDevice(probe.SharedAddress, 0), finding.WrongDevice, finding.Warning, "docker0", nil},
		"device with no path, beside RDMA": {
			func(l *probe.Link) {
				withWrongDevice(probe.NoPath, 10)(l)
				l.Decode.RDMA = []probe.RDMADevice{activeRDMAPort}
			},
			finding.WrongDevice, finding.Warning, "no subnet", []string{"export UCX_NET_DEVICES=eth0,mlx5_0:1  # on decode"},
		},
		"slow overlay": {withOverlayAt(3), finding.WrongDevice, finding.Warning, "vxlan0", []string{"export UCX_NET_DEVICES=eth0  # on prefill"}},
		"route over a bridge": {
			func(l *probe.Link) { l.Prefill.Devices[0].Kind = "bridge" },
			finding.WrongDevice, finding.Error, "bridge", []string{"export UCX_NET_DEVICES=eth0  # on prefill", "export UCX_TCP_BRIDGE_ENABLE=y  # on prefill"},
		},
		"loss": {
			func(l *probe.Link) { l.FromPrefill.Loss = probe.Loss{Sent: 20000, Lost: 200} },
			finding.PacketLoss, finding.Warning, "1.00%", nil,
		},
		"flow cap": {withOneFlowHeldBy(probe.LimitFlow, 4.97, 39.5), finding.SingleFlowCeiling, finding.Warning, "4.97 Gbit/s", nil},
		"window": {
			withOneFlowHeldBy(probe.LimitWindow, 1.2, 10), finding.WindowTooSmall, finding.Warning, "23.84 MiB in flight", []string{
				"sysctl -w net.ipv4.tcp_wmem='4096 16384 134217728'  # on prefill",
				"sysctl -w net.ipv4.tcp_rmem='4096 131072 134217728'  # on decode",
			},
		},
		"CPU quota": {
			func(l *probe.Link) { l.Decode.CPU.Quota, l.Flows[0].Receiver.Throttled = 0.5, 0.9 },
			finding.CPUStarved, finding.Warning, "decode has a CPU quota of 0.5 cores", nil,
		},
		"crowded host": {
			func(l *probe.Link) { l.Prefill.CPU.Busy, l.Flows[0].Sender.Cores = new(1.0), 0.1 },
			finding.CPUStarved, finding.Note, "100% busy", nil,
		},
		"RDMA": {withRDMA(activeRDMAPort, activeRDMAPort), finding.RDMAPresent, finding.Note, "beside the point", nil},
		"RDMA outside the container": {
			withRDMA(activeRDMAPort, probe.RDMADevice{Name: "mlx5_1:1", Active: true, NoAccess: true}),
			finding.RDMAPresent, finding.Note, "cannot be opened", nil,
		},
	} {
		t.Run(name, func(t *testing.T) {
			link := soundLink()
			c.change(link)
			findings := JudgeLink(link)
			require.Len(t, findings, 1)
			f := findings[0]
			assert.Equal(t, c.id, f.ID)
			assert.Equal(t, c.severity, f.Severity)
			assert.NotEmpty(t, f.Fix)
			require.NotEmpty(t, f.Evidence)
			assert.Contains(t, fmt.Sprint(f.Summary, f.Evidence), c.says)
			if c.commands != nil {
				assert.Equal(t, c.commands, f.Commands)
			}
			if link.Loopback = true; !slices.Contains([]finding.ID{finding.CPUStarved, finding.RDMAPresent, finding.PortsBlocked}, c.id) {
				assert.Empty(t, JudgeLink(link), "loopback is no network")
			}
		})
	}
}

func TestLinkRulesPassNearMisses(t *testing.T) {
	for name, change := range map[string]func(*probe.Link){
		"a sound link":                     func(*probe.Link) {},
		"nothing measured":                 func(l *probe.Link) { *l = probe.Link{} },
		"open ports in a range":            func(l *probe.Link) { l.Ports, l.FromDecode.Port = unit.PortRange{Low: 5000, High: 5009}, 5000 },
		"jumbo throughout":                 func(l *probe.Link) { withJumboHosts(l); l.PathMTU = 9000 },
		"an MTU that was not measured":     func(l *probe.Link) { withJumboHosts(l); l.PathMTU = 0 },
		"an overlay that keeps up":         withOverlayAt(12),
		"three stray losses":               func(l *probe.Link) { l.FromPrefill.Loss = probe.Loss{Sent: 1000, Lost: 3} },
		"one loss in ten thousand":         func(l *probe.Link) { l.FromPrefill.Loss = probe.Loss{Sent: 100000, Lost: 10} },
		"flows that overflow a queue":      func(l *probe.Link) { l.Flows[1].Retransmits = probe.Loss{Sent: 10000, Lost: 300} },
		"a flow cap close to the link":     withOneFlowHeldBy(probe.LimitFlow, 8, 10),
		"a window that nearly fills it":    withOneFlowHeldBy(probe.LimitWindow, 8, 10),
		"a quota that only many flows hit": func(l *probe.Link) { l.Prefill.CPU.Quota, l.Flows[1].Sender.Throttled = 4, 1 },
		"a busy host that spares a core":   func(l *probe.Link) { l.Prefill.CPU.Busy = new(1.0) },
		"RDMA that is down at one end":     withRDMA(activeRDMAPort, probe.RDMADevice{Name: "mlx5_0:1"}),
	} {
		t.Run(name, func(t *testing.T) {
			link := soundLink()
			change(link)
			assert.Empty(t, JudgeLink(link))
		})
	}
}
