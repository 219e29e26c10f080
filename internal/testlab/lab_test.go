package testlab

import (
	"net"
	"net/netip"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/unit"
)

func connects(t *testing.T, from, to *Host, address netip.Addr, port uint16, wait time.Duration) bool {
	t.Helper()
	target := netip.AddrPortFrom(address, port).String()
	var listener net.Listener
	require.NoError(t, to.Do(func() (err error) {
		listener, err = net.Listen("tcp", target)
		return err
	}))
	defer func() { _ = listener.Close() }()
	return nil == from.Do(func() error {
		conn, err := net.DialTimeout("tcp", target, wait)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}

func TestHostsReachEachOtherOverBothFamilies(t *testing.T) {
	Parallel(t)
	hosts := New(t).Cluster(3, map[int]unit.Rate{2: 0.5})
	assert.True(t, connects(t, hosts[0], hosts[2], hosts[2].Address, 7611, 5*time.Second))
	assert.True(t, connects(t, hosts[1], hosts[0], hosts[0].Address6, 7611, 5*time.Second))
	assert.Contains(t, hosts[2].Run("tc qdisc show dev eth0"), "500Mbit")
}

func TestFirewallPassesOnlyItsPorts(t *testing.T) {
	Parallel(t)
	p := Firewall(t, "7611")
	assert.True(t, connects(t, p.Decode, p.Prefill, p.Prefill.Address, 7611, 5*time.Second))
	assert.False(t, connects(t, p.Decode, p.Prefill, p.Prefill.Address, 7612, 100*time.Millisecond))
}

func TestHostsAreRemoved(t *testing.T) {
	Parallel(t)
	var namespace string
	t.Run("lab", func(t *testing.T) {
		namespace = "/run/netns/" + New(t).Host("a").namespace
		assert.FileExists(t, namespace)
	})
	assert.NoFileExists(t, namespace)
}

// tryLock takes the machine's lock as another process would, and lets it go again.
func tryLock(t *testing.T, how int) error {
	other, err := os.Open(lockedPath)
	require.NoError(t, err)
	defer func() { _ = other.Close() }()
	return syscall.Flock(int(other.Fd()), how)
}

func TestExclusiveKeepsOthersOutAndLetsSubtestsIn(t *testing.T) {
	Exclusive(t)
	t.Run("again", func(t *testing.T) { Exclusive(t) })
	t.Run("shared", func(t *testing.T) { Shared(t) })
	assert.ErrorIs(t, tryLock(t, syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
	assert.ErrorIs(t, tryLock(t, syscall.LOCK_SH|syscall.LOCK_NB), syscall.EWOULDBLOCK)

	Parallel(t)
	assert.NoError(t, tryLock(t, syscall.LOCK_SH|syscall.LOCK_NB), "from here on it shares the machine")
	assert.ErrorIs(t, tryLock(t, syscall.LOCK_EX|syscall.LOCK_NB), syscall.EWOULDBLOCK)
}
