package process

import (
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/netstat"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	netlinkTimeout = 5 * time.Second
	// After this many timeouts in a row, a packet is not merely lost.
	stalledBackoff = 2
)

// sockets gives the process's TCP flows, and every listener in its network namespace.
func (t Table) sockets(pid int) (map[flow]socketCounters, error) {
	inodes, err := t.socketInodes(pid)
	if err != nil {
		return nil, err
	}
	handle, err := t.netlinkOf(pid)
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	devices := deviceNames(handle)
	found := map[flow]socketCounters{}
	all, err := netstat.TCPSockets(handle)
	if err != nil {
		return nil, fmt.Errorf("the kernel does not list them: %w", err)
	}
	for _, socket := range all {
		if message := socket.InetDiagMsg; socket.TCPInfo != nil && (inodes[message.INode] || message.State == netlink.TCP_LISTEN) {
			found[flow{message.INode, message.ID.Cookie}] = countersOf(message, socket.TCPInfo, devices)
		}
	}
	return found, nil
}

func (t Table) socketInodes(pid int) (map[uint32]bool, error) {
	proc, err := t.fs.Proc(pid)
	if err != nil {
		return nil, err
	}
	targets, err := proc.FileDescriptorTargets()
	inodes := map[uint32]bool{}
	for _, target := range targets {
		var inode uint32
		if _, err := fmt.Sscanf(target, "socket:[%d]", &inode); err == nil {
			inodes[inode] = true
		}
	}
	return inodes, err
}

// netlinkOf opens netlink in the process's network namespace. Only another namespace than ours needs root.
func (t Table) netlinkOf(pid int) (*netlink.Handle, error) {
	theirs, err := netns.GetFromPath(t.path(pid, "ns/net"))
	if err != nil {
		return nil, fmt.Errorf("opening its network namespace: %w", err)
	}
	defer func() { _ = theirs.Close() }()
	target := theirs
	if ours, err := netns.Get(); err == nil {
		if ours.Equal(theirs) {
			target = netns.None()
		}
		_ = ours.Close()
	}
	handle, err := netlink.NewHandleAt(target, unix.NETLINK_INET_DIAG, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, fmt.Errorf("entering its network namespace: %w", err)
	}
	_ = handle.SetSocketTimeout(netlinkTimeout) // the default only waits longer
	return handle, nil
}

// deviceNames is best effort: a socket without its device's name still has its rates.
func deviceNames(handle *netlink.Handle) map[netip.Addr]string {
	links, _ := handle.LinkList()
	byIndex := map[int]string{}
	for _, link := range links {
		byIndex[link.Attrs().Index] = link.Attrs().Name
	}
	addresses, _ := handle.AddrList(nil, netlink.FAMILY_ALL)
	names := map[netip.Addr]string{}
	for _, address := range addresses {
		names[addrOf(address.IP)] = byIndex[address.LinkIndex]
	}
	return names
}

func addrOf(ip net.IP) netip.Addr {
	address, _ := netip.AddrFromSlice(ip)
	return address.Unmap()
}

func countersOf(socket *netlink.Socket, info *netlink.TCPInfo, devices map[netip.Addr]string) socketCounters {
	local := addrOf(socket.ID.Source)
	return socketCounters{
		Socket: Socket{
			Local:  netip.AddrPortFrom(local, socket.ID.SourcePort),
			Remote: netip.AddrPortFrom(addrOf(socket.ID.Destination), socket.ID.DestinationPort),
			Device: devices[local],
			RTT:    unit.Duration(time.Duration(min(info.Min_rtt, info.Rtt)) * time.Microsecond),
			MTU:    unit.Bytes(info.Pmtu),
		},
		acked:         unit.Bytes(info.Bytes_acked),
		received:      unit.Bytes(info.Bytes_received),
		sent:          unit.Bytes(info.Bytes_sent),
		resent:        unit.Bytes(info.Bytes_retrans),
		windowLimited: time.Duration(info.Rwnd_limited) * time.Microsecond,
		bufferLimited: time.Duration(info.Sndbuf_limited) * time.Microsecond,
		listening:     socket.State == netlink.TCP_LISTEN,
		connecting:    socket.State == netlink.TCP_SYN_SENT,
		backingOff: socket.State == netlink.TCP_ESTABLISHED && info.Backoff >= stalledBackoff && info.Unacked > 0 &&
			socket.WQueue >= info.Snd_mss,
	}
}
