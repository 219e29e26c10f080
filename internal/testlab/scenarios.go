package testlab

import (
	"fmt"
	"net/netip"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// A Pair is a prefill host at 10.77.0.1 and a decode host at 10.77.0.2, both on eth0.
type Pair struct {
	Lab             *Lab
	Prefill, Decode *Host
}

// Both lists the two hosts.
func (p Pair) Both() []*Host { return []*Host{p.Prefill, p.Decode} }

func (p Pair) each(change func(*Host)) Pair {
	for _, host := range p.Both() {
		change(host)
	}
	return p
}

// Open has nothing in the way, so the CPU is the limit.
func Open(tb testing.TB) Pair {
	tb.Helper()
	lab := New(tb)
	p := Pair{Lab: lab, Prefill: lab.Host("prefill"), Decode: lab.Host("decode")}
	lab.Cable(p.Prefill, p.Decode, 0)
	return p
}

// Shaped caps the whole link.
func Shaped(tb testing.TB, rate unit.Rate) Pair {
	tb.Helper()
	return Open(tb).each(func(h *Host) { h.Cap("eth0", rate) })
}

// FlowCap caps each flow, as public clouds do.
func FlowCap(tb testing.TB, rate unit.Rate) Pair {
	tb.Helper()
	return Open(tb).each(func(h *Host) { h.CapFlows(rate) })
}

// TwoNIC has a second link, eth1 on 10.77.1.0/24, and caps each.
func TwoNIC(tb testing.TB, rate unit.Rate) Pair {
	tb.Helper()
	p := Shaped(tb, rate)
	p.Lab.Cable(p.Prefill, p.Decode, 1)
	return p.each(func(h *Host) { h.Cap("eth1", rate) })
}

// BlackHole gives both hosts an MTU of 9000, and a switch between them that silently drops packets above mtu.
func BlackHole(tb testing.TB, mtu unit.Bytes) Pair {
	tb.Helper()
	return UnevenBlackHole(tb, mtu, mtu)
}

// UnevenBlackHole is BlackHole with a limit for each direction.
func UnevenBlackHole(tb testing.TB, fromPrefill, fromDecode unit.Bytes) Pair {
	tb.Helper()
	const ipv6Header = 40 // which its length field leaves out
	lab := New(tb)
	hosts, bridge := lab.Bridge(2, 9000)
	for i, mtu := range []unit.Bytes{fromPrefill, fromDecode} {
		const rules = "iifname port%d ip length > %d drop; iifname port%[1]d ip6 length > %[3]d drop"
		bridge.Filter("bridge", "forward", fmt.Sprintf(rules, i, mtu, mtu-ipv6Header))
		// With offload the switch would see super-packets, not the segments that a wire carries.
		hosts[i].Run("ip link set eth0 gso_max_segs 1")
	}
	return Pair{Lab: lab, Prefill: hosts[0], Decode: hosts[1]}
}

// Routed gives both hosts an MTU of 9000, and a router between them that forwards at most mtu and says so by ICMP.
// Decode is at 10.77.1.2 here.
func Routed(tb testing.TB, mtu unit.Bytes) Pair {
	tb.Helper()
	p, _ := routed(tb, mtu)
	return p
}

func routed(tb testing.TB, mtu unit.Bytes) (Pair, *Host) {
	tb.Helper()
	lab := New(tb)
	p := Pair{Lab: lab, Prefill: lab.Host("prefill"), Decode: lab.Host("decode")}
	router := lab.Host("router")
	router.Sysctl("net.ipv4.ip_forward", "1")
	lab.Cable(p.Prefill, router, 0)
	lab.Cable(router, p.Decode, 1)
	for n, host := range p.Both() {
		host.Run("ip link set eth%d mtu 9000", n)
		router.Run("ip link set eth%d mtu 9000", n)
		host.Run("ip route add default via 10.77.%d.%d", n, 2-n)
		router.Run("ip route replace 10.77.%d.0/24 dev eth%[1]d mtu lock %d", n, mtu)
	}
	p.Decode.Address = netip.MustParseAddr("10.77.1.2")
	return p, router
}

// BehindNAT is Routed, with a router that hides decode's address and lets nothing reach it unasked.
func BehindNAT(tb testing.TB) Pair {
	tb.Helper()
	p, router := routed(tb, 9000)
	router.feed(`table ip nat {
		chain out { type nat hook postrouting priority 100; oifname eth0 masquerade; }
		chain in { type filter hook forward priority 0; iifname eth0 ct state new drop; }
	}`, "nft", "-f", "-")
	return p
}

// Distant has the given round-trip time. It carries some hundreds of Mbit/s, through the test's own process.
func Distant(tb testing.TB, roundTrip time.Duration) Pair {
	tb.Helper()
	return distant(tb, roundTrip, false)
}

// DistantFlowCap is FlowCap with a round-trip time. Its packets are left unsegmented, so that it carries several Gbit/s.
func DistantFlowCap(tb testing.TB, rate unit.Rate, roundTrip time.Duration) Pair {
	tb.Helper()
	return distant(tb, roundTrip, true).each(func(h *Host) { h.CapFlows(rate) })
}

func distant(tb testing.TB, roundTrip time.Duration, unsegmented bool) Pair {
	tb.Helper()
	lab := New(tb)
	p := Pair{Lab: lab, Prefill: lab.Host("prefill"), Decode: lab.Host("decode")}
	prefill, decode := p.Prefill.openTunnel("eth0", unsegmented), p.Decode.openTunnel("eth0", unsegmented)
	p.Prefill.configure(0, 1, 9000)
	p.Decode.configure(0, 2, 9000)
	p.each(func(h *Host) { h.Run("ip link set eth0 txqueuelen 10000") }) // so that a late relay drops nothing
	go relay(prefill, decode, roundTrip/2)
	go relay(decode, prefill, roundTrip/2)
	return p
}

// relay delays packets, which kernels without netem cannot. It ends when from is closed.
func relay(from, to *os.File, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	inFlight := make(chan packet, 1<<14)
	defer close(inFlight)
	go func() {
		for p := range inFlight {
			time.Sleep(time.Until(p.due))
			_, _ = to.Write(p.data) // a wire may drop
		}
	}()
	buffer := make([]byte, 1<<17)
	for {
		length, err := from.Read(buffer)
		if err != nil {
			return
		}
		inFlight <- packet{slices.Clone(buffer[:length]), time.Now().Add(delay)}
	}
}

// Decoy gives both hosts a docker0 with one and the same address.
func Decoy(tb testing.TB) Pair {
	tb.Helper()
	return Open(tb).each((*Host).AddDecoy)
}

// Firewall makes both hosts accept only the given ports, such as "7611,40000-40031".
func Firewall(tb testing.TB, ports string) Pair {
	tb.Helper()
	return Open(tb).each(func(h *Host) { h.AcceptOnly(ports) })
}

// Lossy makes decode drop this many in a thousand of the packets that come to it.
func Lossy(tb testing.TB, permille int) Pair {
	tb.Helper()
	p := Open(tb)
	p.Decode.Lose(permille)
	return p
}
