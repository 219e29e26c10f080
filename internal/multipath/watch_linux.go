package multipath

import (
	"errors"
	"fmt"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/confine"
	"github.com/kvtune/kvtune/internal/netstat"
	"github.com/kvtune/kvtune/internal/unit"
)

// Watch starts counting. The function that it gives says what this process's connections have done since, while they are open.
func Watch() func() (Traffic, error) {
	before, beforeErr := ownCounters()
	return func() (Traffic, error) {
		after, afterErr := ownCounters()
		moved, err := busiestConnection()
		if err := errors.Join(beforeErr, afterErr, err); err != nil {
			return Traffic{}, fmt.Errorf("counting multipath's flows and drops: %w", err)
		}
		return Traffic{Carrying(moved), len(moved), after.Since(before)}, nil
	}
}

func ownCounters() (Counters, error) {
	text, err := os.ReadFile("/proc/self/net/netstat")
	return CountersIn(string(text)), err
}

// busiestConnection gives the bytes of each of its flows. The kernel lists a flow as a TCP socket, under the inode of its connection.
func busiestConnection() ([]unit.Bytes, error) {
	own := map[uint64]bool{}
	confine.EachFile(func(file int) {
		var stat unix.Stat_t
		if unix.Fstat(file, &stat) == nil && stat.Mode&unix.S_IFMT == unix.S_IFSOCK {
			own[stat.Ino] = true
		}
	})
	moved, totals, busiest := map[uint32][]unit.Bytes{}, map[uint32]unit.Bytes{}, uint32(0)
	sockets, err := netstat.TCPSockets(&netlink.Handle{})
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // a list that may miss a flow is no reason to fail a trial
		return nil, err
	}
	for _, socket := range sockets {
		if inode := socket.InetDiagMsg.INode; own[uint64(inode)] && socket.TCPInfo != nil && socket.InetDiagMsg.State != netlink.TCP_SYN_SENT {
			bytes := unit.Bytes(socket.TCPInfo.Bytes_acked + socket.TCPInfo.Bytes_received)
			moved[inode], totals[inode] = append(moved[inode], bytes), totals[inode]+bytes
			if totals[inode] > totals[busiest] {
				busiest = inode
			}
		}
	}
	return moved[busiest], nil
}
