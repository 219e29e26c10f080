package netstat

import (
	"math"
	"net"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/vishvananda/netlink"
)

func TestAnInterruptedDumpIsRepeatedButNotForEver(t *testing.T) {
	interrupted := func(times int) func() ([]int, error) {
		calls := 0
		return func() ([]int, error) {
			if calls++; calls <= times {
				return []int{calls}, netlink.ErrDumpInterrupted
			}
			return []int{calls}, nil
		}
	}
	items, err := Dump(interrupted(3))
	require.NoError(t, err)
	assert.Equal(t, []int{4}, items)

	items, err = Dump(interrupted(math.MaxInt))
	assert.ErrorIs(t, err, netlink.ErrDumpInterrupted)
	assert.Equal(t, []int{10}, items)
}

func TestAListenerIsAmongTheTCPSockets(t *testing.T) {
	listener, err := net.ListenTCP("tcp4", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer func() { _ = listener.Close() }()
	port := listener.Addr().(*net.TCPAddr).AddrPort().Port()

	sockets, err := TCPSockets(&netlink.Handle{})
	require.NoError(t, err)
	assert.True(t, slices.ContainsFunc(sockets, func(s *netlink.InetDiagTCPInfoResp) bool { return s.InetDiagMsg.ID.SourcePort == port }))
}
