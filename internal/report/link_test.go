package report

import (
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

func probeText(link *probe.Link) string {
	var out strings.Builder
	Probe(NewPrinter(&out), &result.Result{Link: link, Unchecked: link.Unchecked})
	return out.String()
}

func TestProbeReport(t *testing.T) {
	address := netip.MustParseAddr("10.0.0.1")
	sample := func(flows int, rate unit.Rate, limit probe.Limit) probe.FlowSample {
		return probe.FlowSample{
			Flows: flows, Rate: rate, Limit: limit, RTT: unit.Duration(2 * time.Millisecond), Retransmits: probe.Loss{Sent: 1000, Lost: 1},
			Sender: probe.Effort{Cores: 0.25}, Receiver: probe.Effort{Cores: 0.5},
		}
	}
	assert.Equal(t, `Link: prefill alpha (10.0.0.1, bond0) to decode beta
  path MTU    1450 bytes (1450 from prefill, 9000 from decode)
  round trip  0.100 ms idle, 2.00 ms under load
  one flow    4.97 Gbit/s, limited by a cap on each flow
  many flows  24.0 Gbit/s with 8, limited by the link
  paths       bond0 to eth0: 4.97 Gbit/s; eth2 to eth1: not measured; all at once: 9.90 Gbit/s

From prefill to decode
  flows  Gbit/s  round trip  resent  cores out/in  limited by
  1      4.97    2.00 ms     0.10%   0.25/0.50     a cap on each flow
  8      24.0    2.00 ms     0.10%   0.25/0.50     the link
  lost on the path: 0 of 20000 segments

Host of prefill: alpha
  bond0       10.0.0.1, bond, 802.3ad over eth0 and eth1, MTU 9000, rated 25.0 Gbit/s, offloads off:
              gro, the route to the peer
  CPU         8 cores, a quota of 1.5
  RDMA        mlx5_0:1 (down)
  GPUs        2 x NVIDIA L40S
  drops       TCPBacklogDrop +3

Host of decode: beta
  RDMA        none seen
  GPUs        none seen

No fault found in what was checked.

Not checked
  - CPU load on decode: hidden
`, probeText(&probe.Link{
		PathMTU: 1450, RTT: unit.Duration(100 * time.Microsecond),
		FromPrefill: probe.Direction{MTU: 1450, Loss: probe.Loss{Sent: 20000}}, FromDecode: probe.Direction{MTU: 9000},
		SingleFlow: 4.97, SingleFlowLimit: probe.LimitFlow, MultiFlow: 24, MultiFlowLimit: probe.LimitLink,
		Flows: []probe.FlowSample{sample(1, 4.97, probe.LimitFlow), sample(8, 24, probe.LimitLink)},
		Paths: []probe.Path{{PrefillDevice: "bond0", DecodeDevice: "eth0", Rate: 4.97}, {PrefillDevice: "eth2", DecodeDevice: "eth1"}}, AllPaths: 9.9,
		Prefill: probe.Host{
			Name: "alpha", Route: probe.Route{Device: "bond0", Source: address},
			Devices: []probe.Device{{
				Name: "bond0", Address: address, MTU: 9000, Kind: "bond", BondMode: "802.3ad", Members: []string{"eth0", "eth1"},
				Speed: 25, Offloads: map[string]bool{"tso": true, "gro": false},
			}},
			CPU: probe.CPU{Cores: 8, Quota: 1.5}, RDMA: []probe.RDMADevice{{Name: "mlx5_0:1"}},
			GPUs: []string{"NVIDIA L40S", "NVIDIA L40S"}, Drops: map[string]uint64{"TCPBacklogDrop": 3},
		},
		Decode:    probe.Host{Name: "beta"},
		Unchecked: []probe.Unchecked{{What: "CPU load on decode", Why: "hidden"}},
	}))
}

func TestProbeReportOfLoopbackClaimsNothing(t *testing.T) {
	text := probeText(&probe.Link{Loopback: true, Prefill: probe.Host{Name: "a\x1b[2J"}})
	assert.Contains(t, text, "no network was measured")
	assert.Contains(t, text, "one flow    not measured")
	assert.NotContains(t, text, "No fault")
	assert.NotContains(t, text, "\x1b")
}
