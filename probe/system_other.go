//go:build !linux

package probe

import (
	"net"
	"net/netip"
	"syscall"

	"github.com/kvtune/kvtune/internal/dataport"
)

func readSocket(*net.TCPConn) (socketState, error)        { return socketState{}, errNeedsLinux }
func backlogged(*net.TCPConn) bool                        { return false }
func writable(*net.TCPConn) bool                          { return false }
func congestionControl(*net.TCPConn) string               { return "" }
func sendPaced(*net.TCPConn, []byte, Rate) error          { return errNeedsLinux }
func neverFragment(string, string, syscall.RawConn) error { return errNeedsLinux }
func clampSegments(Bytes) dataport.SocketOptions          { return nil }
func findRoute(netip.Addr, netip.Addr) (Route, error)     { return Route{}, errNeedsLinux }
func deviceDrops(string) map[string]uint64                { return nil }

func (s *survey) describeDevices([]Device) {
	s.markUnchecked("device speeds, offloads and queues", errNeedsLinux)
}

func listAddresses(interfaces []net.Interface) (map[int][]netip.Prefix, error) {
	byIndex := map[int][]netip.Prefix{}
	for _, each := range interfaces {
		addresses, err := each.Addrs()
		if err != nil {
			return byIndex, err
		}
		for _, address := range addresses {
			if network, ok := address.(*net.IPNet); ok {
				byIndex[each.Index] = append(byIndex[each.Index], prefixOf(network))
			}
		}
	}
	return byIndex, nil
}
