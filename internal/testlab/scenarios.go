package testlab

import (
	"fmt"
	"testing"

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
