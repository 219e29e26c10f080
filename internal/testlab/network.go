package testlab

import (
	"fmt"
	"net/netip"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// EthernetMTU is the MTU of every device, unless a scenario says otherwise.
const EthernetMTU unit.Bytes = 1500

// queueTime is how much a shaper holds back before it drops.
const queueTime = 10 * time.Millisecond

// Cable joins two hosts by device ethN, on which they are 10.77.N.1 and 10.77.N.2 (fd77:N::1 and fd77:N::2).
func (l *Lab) Cable(a, b *Host, n int) {
	l.tb.Helper()
	a.Run("ip link add eth%d type veth peer name eth%[1]d netns %s", n, b.namespace)
	a.configure(n, 1, EthernetMTU)
	b.configure(n, 2, EthernetMTU)
	a.AwaitRunning(ethernet(n))
	b.AwaitRunning(ethernet(n))
}

// Bridge adds count hosts, from 10.77.0.1 up, whose eth0 goes to one switch. The switch has a port portN for hosts[N].
func (l *Lab) Bridge(count int, mtu unit.Bytes) (hosts []*Host, bridge *Host) {
	l.tb.Helper()
	bridge = l.Host("switch")
	bridge.Run("ip link add switch up type bridge")
	for i := range count {
		host := l.Host(fmt.Sprint("host", i))
		host.Run("ip link add eth0 type veth peer name port%d netns %s", i, bridge.namespace)
		bridge.Run("ip link set port%d master switch mtu %d up", i, mtu)
		host.configure(0, i+1, mtu)
		host.AwaitRunning("eth0")
		bridge.AwaitRunning(fmt.Sprint("port", i))
		hosts = append(hosts, host)
	}
	return hosts, bridge
}

// Cluster gives count hosts on one switch. Those at the indexes in caps are capped in both directions.
func (l *Lab) Cluster(count int, caps map[int]unit.Rate) []*Host {
	l.tb.Helper()
	hosts, bridge := l.Bridge(count, EthernetMTU)
	for i, rate := range caps {
		hosts[i].Cap("eth0", rate)
		bridge.Cap(fmt.Sprint("port", i), rate)
	}
	return hosts
}

func ethernet(n int) string { return fmt.Sprint("eth", n) }

func (h *Host) configure(network, number int, mtu unit.Bytes) {
	h.lab.tb.Helper()
	device := ethernet(network)
	v4 := netip.MustParsePrefix(fmt.Sprintf("10.77.%d.%d/24", network, number))
	v6 := netip.MustParsePrefix(fmt.Sprintf("fd77:%d::%d/64", network, number))
	// BBR without the fq qdisc makes veth rates swing by a factor of three, so the routes ask for cubic.
	h.feed(fmt.Sprintf(`link set %[1]s mtu %[2]d up
		address add %[3]s dev %[1]s
		address add %[4]s dev %[1]s nodad noprefixroute
		route replace %[5]s dev %[1]s congctl cubic
		route replace %[6]s dev %[1]s congctl cubic
		`, device, mtu, v4, v6, v4.Masked(), v6.Masked()), "ip", "-batch", "-")
	if network == 0 {
		h.Address, h.Address6 = v4.Addr(), v6.Addr()
	}
}

func bits(rate unit.Rate) string { return fmt.Sprintf("%.0fbit", rate.BytesPerSecond()*8) }

// Cap limits all that the host sends on a device.
func (h *Host) Cap(device string, rate unit.Rate) {
	h.lab.tb.Helper()
	h.CapAfterBurst(device, rate, 512*unit.KiB)
}

// CapAfterBurst is Cap with an allowance that goes at full speed, and that idle time earns back.
func (h *Host) CapAfterBurst(device string, rate unit.Rate, burst unit.Bytes) {
	h.lab.tb.Helper()
	limit := 512*unit.KiB + rate.BytesIn(queueTime)
	h.Run("tc qdisc add dev %s root tbf rate %s burst %d limit %d", device, bits(rate), burst, limit)
}

// CapFlows limits each TCP flow that the host sends on eth0. Flows share 64 buckets, so two can collide.
func (h *Host) CapFlows(rate unit.Rate) {
	h.lab.tb.Helper()
	const buckets, firstClass = 64, 1<<16 | 1
	lines := []string{"qdisc add dev eth0 root handle 1: htb"}
	for bucket := range buckets {
		const class = "class add dev eth0 parent 1: classid 1:%x htb rate %s burst 256k cburst 256k quantum 60000"
		lines = append(lines, fmt.Sprintf(class, bucket+1, bits(rate)))
	}
	h.feed(strings.Join(lines, "\n")+"\n", "tc", "-batch", "-")
	const classify = "meta l4proto tcp meta priority set jhash tcp sport . tcp dport mod %d offset %d"
	h.Filter("inet", "postrouting", fmt.Sprintf(classify, buckets, firstClass))
}

// AcceptOnly drops all that comes to the host unasked, except on the given TCP and UDP ports, such as "7611,40000-40031".
func (h *Host) AcceptOnly(ports string) {
	h.lab.tb.Helper()
	const rules = "policy drop; iif lo accept; ct state established accept; meta l4proto ipv6-icmp accept; th dport { %s } accept"
	h.Filter("inet", "input", fmt.Sprintf(rules, ports))
}

// DropUDP drops every datagram that comes to the host.
func (h *Host) DropUDP() {
	h.lab.tb.Helper()
	h.Filter("inet", "input", "meta l4proto udp drop")
}

// Lose drops, at random, this many in a thousand of the packets that come to the host.
func (h *Host) Lose(permille int) {
	h.lab.tb.Helper()
	h.Filter("inet", "input", fmt.Sprintf("meta l4proto != ipv6-icmp numgen random mod 1000 < %d drop", permille))
}

// AddDecoy gives the host a docker0 with the address 10.77.9.1, which leads nowhere.
func (h *Host) AddDecoy() {
	h.lab.tb.Helper()
	h.Run("ip link add docker0 mtu 9000 up type veth peer name stub")
	h.Run("ip link set stub up")
	h.Run("ip address add 10.77.9.1/24 dev docker0")
	h.AwaitRunning("docker0")
}
