package agent

import (
	"net"
	"net/netip"
	"slices"
	"strings"
)

// deviceWith names the device that has an address, or "".
func deviceWith(address netip.Addr) string {
	for _, a := range Addresses() {
		if a.Addr == address.WithZone("") || (address.IsLoopback() && a.Addr.IsLoopback()) {
			return a.Device
		}
	}
	return ""
}

// An Address is one address of this host.
type Address struct {
	Device string
	Addr   netip.Addr
}

// Addresses lists the addresses of the devices that are up.
func Addresses() []Address {
	var all []Address
	devices, _ := net.Interfaces() // callers have a fallback for none
	for _, device := range devices {
		addresses, _ := device.Addrs()
		for _, address := range addresses {
			if prefix, err := netip.ParsePrefix(address.String()); err == nil && device.Flags&net.FlagUp != 0 {
				all = append(all, Address{Device: device.Name, Addr: prefix.Addr()})
			}
		}
	}
	return all
}

// LikelyAddresses orders this host's addresses by how likely another node is to reach them.
func LikelyAddresses() []netip.Addr {
	rank := func(a Address) int {
		local := slices.ContainsFunc([]string{"docker", "br-", "virbr", "veth", "cni", "kube-", "nodelocal", "lo"},
			func(prefix string) bool { return strings.HasPrefix(a.Device, prefix) })
		switch {
		case local || !a.Addr.IsGlobalUnicast():
			return 2
		case a.Addr.Is6():
			return 1
		}
		return 0
	}
	all := Addresses()
	slices.SortStableFunc(all, func(a, b Address) int { return rank(a) - rank(b) })
	var addresses []netip.Addr
	for _, a := range all {
		if a.Addr.IsGlobalUnicast() && (rank(a) < 2 || addresses == nil) {
			addresses = append(addresses, a.Addr)
		}
	}
	if addresses == nil {
		return []netip.Addr{netip.MustParseAddr("127.0.0.1")}
	}
	return addresses
}
