package probe

import (
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"

	"github.com/kvtune/kvtune/internal/netstat"
)

var (
	overlayKinds = []string{"vxlan", "geneve", "gre", "gretap", "ip6gre", "ip6gretap", "ipip", "ip6tnl", "sit", "wireguard", "tuntap", "vti", "xfrm"}
	offloadNames = map[string]string{
		"tso": "tx-tcp-segmentation", "gso": "tx-generic-segmentation", "gro": "rx-gro", "sg": "tx-scatter-gather", "rx": "rx-checksum",
	}
	// Drivers name their counters freely. AWS counts what its shapers hold back as allowance_exceeded.
	nicDropCounter = regexp.MustCompile(`drop|discard|missed|crc|no_buf|out_of_buffer|allowance_exceeded`)
)

// listAddresses takes one dump for all interfaces, where the standard library would take one for each.
func listAddresses([]net.Interface) (map[int][]netip.Prefix, error) {
	addresses, err := netstat.Dump(func() ([]netlink.Addr, error) { return netlink.AddrList(nil, netlink.FAMILY_ALL) })
	byIndex := map[int][]netip.Prefix{}
	for _, address := range addresses {
		if address.IPNet != nil {
			byIndex[address.LinkIndex] = append(byIndex[address.LinkIndex], prefixOf(address.IPNet))
		}
	}
	return byIndex, err
}

func findRoute(from, to netip.Addr) (Route, error) {
	options := netlink.RouteGetOptions{SrcAddr: from.AsSlice(), Oif: to.Zone()}
	routes, err := netlink.RouteGetWithOptions(to.AsSlice(), &options)
	if err != nil {
		return Route{}, err
	}
	if len(routes) == 0 {
		return Route{}, errors.New("the kernel names none")
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return Route{}, err
	}
	gateway, _ := netip.AddrFromSlice(routes[0].Gw)
	route := Route{Device: link.Attrs().Name, Gateway: gateway.Unmap(), MTU: Bytes(routes[0].MTU)}
	// The answer above includes what ICMP has taught the kernel; the table has what was configured.
	options.FIBMatch = true
	if configured, err := netlink.RouteGetWithOptions(to.AsSlice(), &options); err == nil && len(configured) > 0 {
		route.MTU = Bytes(configured[0].MTU)
	}
	return route, nil
}

func (s *survey) describeDevices(devices []Device) {
	links, err := netstat.Dump(netlink.LinkList)
	if err != nil {
		s.markUnchecked("the kinds of devices", err)
	}
	qdiscs, err := netstat.Dump(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(nil) })
	if err != nil {
		s.markUnchecked("queueing disciplines", err)
	}
	for i := range devices {
		describeLink(&devices[i], links, qdiscs)
	}
	tool, err := ethtool.NewEthtool()
	if err != nil {
		s.markUnchecked("link speeds and offloads", err)
		return
	}
	defer tool.Close()
	var noSpeed, noOffloads []string
	for i := range devices {
		d := &devices[i]
		if d.Address.IsLoopback() || (d.Bridge() && d.Name != s.host.Route.Device) {
			continue
		}
		if d.Speed = linkSpeed(tool, d.Name); d.Speed == 0 {
			noSpeed = append(noSpeed, d.Name)
		}
		if d.Offloads = offloads(tool, d.Name); d.Offloads == nil {
			noOffloads = append(noOffloads, d.Name)
		}
	}
	s.markUnreported("link speed", noSpeed)
	s.markUnreported("offloads", noOffloads)
}

func (s *survey) markUnreported(what string, devices []string) {
	if len(devices) > 0 {
		s.markUnchecked(fmt.Sprintf("the %s of %s", what, strings.Join(devices, ", ")), errors.New("the driver does not say"))
	}
}

func describeLink(d *Device, links []netlink.Link, qdiscs []netlink.Qdisc) {
	i := slices.IndexFunc(links, func(l netlink.Link) bool { return l.Attrs().Name == d.Name })
	if i < 0 {
		return
	}
	index := links[i].Attrs().Index
	d.Kind = links[i].Type()
	d.Overlay = slices.Contains(overlayKinds, d.Kind)
	if bond, ok := links[i].(*netlink.Bond); ok {
		d.BondMode = bond.Mode.String()
		for _, member := range links {
			if member.Attrs().MasterIndex == index {
				d.Members = append(d.Members, member.Attrs().Name)
			}
		}
	}
	for _, q := range qdiscs {
		if q.Attrs().LinkIndex == index && q.Attrs().Parent == netlink.HANDLE_ROOT {
			d.Qdisc = q.Type()
		}
	}
}

func linkSpeed(tool *ethtool.Ethtool, device string) Rate {
	megabits, err := tool.CmdGet(&ethtool.EthtoolCmd{}, device)
	if err != nil || megabits == math.MaxUint32 || megabits == math.MaxUint16 { // both mean unknown
		return 0
	}
	return Rate(megabits) / 1000
}

func offloads(tool *ethtool.Ethtool, device string) map[string]bool {
	features, err := tool.Features(device)
	if err != nil || len(features) == 0 {
		return nil
	}
	states := map[string]bool{}
	for short, name := range offloadNames {
		states[short] = features[name]
	}
	return states
}

// deviceDrops gives whichever counters the device, its queue and its driver keep.
func deviceDrops(device string) map[string]uint64 {
	link, err := netlink.LinkByName(device)
	if err != nil {
		return nil
	}
	counters := map[string]uint64{}
	if stats := link.Attrs().Statistics; stats != nil {
		counters[device+" rx_dropped"], counters[device+" tx_dropped"] = stats.RxDropped, stats.TxDropped
		counters[device+" rx_errors"], counters[device+" tx_errors"] = stats.RxErrors, stats.TxErrors
	}
	qdiscs, _ := netstat.Dump(func() ([]netlink.Qdisc, error) { return netlink.QdiscList(link) })
	for _, q := range qdiscs {
		if a := q.Attrs(); a.Parent == netlink.HANDLE_ROOT && a.Statistics != nil && a.Statistics.Queue != nil {
			counters[device+" qdisc drops"] = uint64(a.Statistics.Queue.Drops)
		}
	}
	stats, _ := ethtool.Stats(device) // many virtual devices have none
	for name, count := range stats {
		if nicDropCounter.MatchString(name) {
			counters[device+" "+name] = count
		}
	}
	return counters
}
