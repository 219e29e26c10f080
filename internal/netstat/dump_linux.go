package netstat

import (
	"errors"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Dump repeats a netlink listing that a change interrupted, which is common on busy hosts.
// If every attempt is interrupted, it gives the last one's items together with netlink.ErrDumpInterrupted.
func Dump[T any](list func() ([]T, error)) (items []T, err error) {
	const attempts = 10
	for range attempts {
		if items, err = list(); !errors.Is(err, netlink.ErrDumpInterrupted) {
			break
		}
	}
	return items, err
}

// TCPSockets lists the IPv4 and IPv6 sockets of the handle's network namespace. The error is that of IPv4 alone, since IPv6 may be switched off.
func TCPSockets(handle *netlink.Handle) ([]*netlink.InetDiagTCPInfoResp, error) {
	list := func(family uint8) ([]*netlink.InetDiagTCPInfoResp, error) {
		return Dump(func() ([]*netlink.InetDiagTCPInfoResp, error) { return handle.SocketDiagTCPInfo(family) })
	}
	v4, err := list(unix.AF_INET)
	v6, _ := list(unix.AF_INET6)
	return append(v4, v6...), err
}
