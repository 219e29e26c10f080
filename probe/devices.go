package probe

import (
	"cmp"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/kvtune/kvtune/internal/dataport"
)

// An adapter is a network interface with all its addresses.
type adapter struct {
	net.Interface
	addresses []netip.Prefix
}

func (a adapter) holds(address netip.Addr) bool {
	return slices.ContainsFunc(a.addresses, func(p netip.Prefix) bool { return p.Addr() == address.WithZone("") })
}

func (s *survey) readDevices(network dataport.Network) {
	adapters, err := listAdapters()
	if err != nil {
		s.markUnchecked("network devices", err)
	}
	route, err := findRoute(network.Local, network.Peer)
	if err != nil {
		s.markUnchecked("the route to the peer", err)
	}
	route.Source, route.Peer = network.Local, network.Peer
	oneHost := onOneHost(network)
	for _, a := range adapters {
		isLoopback := a.Flags&net.FlagLoopback != 0
		if route.Device == "" && ((oneHost && isLoopback) || (!oneHost && a.holds(network.Local))) {
			route.Device = a.Name
		}
		device, usable := a.device()
		if a.Name == route.Device {
			route.MTU = cmp.Or(route.MTU, device.MTU)
			device.Address = cmp.Or(device.Address, network.Local)
		}
		// UCX connects loopback to loopback only.
		if a.Name == route.Device || (usable && !oneHost && !isLoopback) {
			s.host.Devices = append(s.host.Devices, device)
		}
	}
	s.host.Route = route
	s.describeDevices(s.host.Devices)
	s.host.Devices = slices.DeleteFunc(s.host.Devices, func(d Device) bool { return d.Bridge() && d.Name != route.Device })
	if i := slices.IndexFunc(s.host.Devices, func(d Device) bool { return d.Name == route.Device }); i > 0 {
		first := s.host.Devices[i]
		s.host.Devices = slices.Insert(slices.Delete(s.host.Devices, i, i+1), 0, first)
	}
	if extra := len(s.host.Devices) - maxDevices; extra > 0 {
		s.host.Devices = s.host.Devices[:maxDevices]
		s.markUnchecked(fmt.Sprintf("%d more devices", extra), fmt.Errorf("the limit is %d", maxDevices))
	}
}

// device applies UCX's rule: an interface counts if it is up and running and has an address that is
// not link-local, and UCX listens on its first such IPv4 address, or else its first IPv6 one.
func (a adapter) device() (device Device, usable bool) {
	device = Device{Name: a.Name, MTU: Bytes(a.MTU)}
	for _, p := range a.addresses {
		if !p.Addr().IsLinkLocalUnicast() && (!device.Address.IsValid() || (p.Addr().Is4() && device.Address.Is6())) {
			device.Address, device.Subnet = p.Addr(), p.Masked()
		}
	}
	const active = net.FlagUp | net.FlagRunning
	return device, device.Address.IsValid() && a.Flags&active == active
}

func listAdapters() ([]adapter, error) {
	interfaces, err := net.Interfaces()
	if err != nil {
		return nil, err
	}
	addresses, err := listAddresses(interfaces)
	adapters := make([]adapter, len(interfaces))
	for i, each := range interfaces {
		adapters[i] = adapter{Interface: each, addresses: addresses[each.Index]}
	}
	return adapters, err
}

func prefixOf(network *net.IPNet) netip.Prefix {
	address, _ := netip.AddrFromSlice(network.IP)
	ones, _ := network.Mask.Size()
	return netip.PrefixFrom(address.Unmap(), ones)
}
