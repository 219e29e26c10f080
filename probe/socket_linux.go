package probe

import (
	"cmp"
	"errors"
	"math"
	"net"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/dataport"
)

const (
	tcpInfoTimestamps = 1 // TCPI_OPT_TIMESTAMPS
	timestampOption   = Bytes(12)
)

func onDescriptor(socket syscall.RawConn, f func(fd int) error) error {
	var err error
	closed := socket.Control(func(fd uintptr) { err = f(int(fd)) })
	return cmp.Or(closed, err)
}

func onSocket(conn *net.TCPConn, f func(fd int) error) error {
	socket, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return onDescriptor(socket, f)
}

func readSocket(conn *net.TCPConn) (socketState, error) {
	var info *unix.TCPInfo
	err := onSocket(conn, func(fd int) (err error) {
		info, err = unix.GetsockoptTCPInfo(fd, unix.IPPROTO_TCP, unix.TCP_INFO)
		return err
	})
	if err != nil {
		return socketState{}, err
	}
	state := socketState{
		mss:      Bytes(info.Snd_mss),
		rtt:      time.Duration(info.Rtt) * time.Microsecond,
		peerFull: time.Duration(info.Rwnd_limited) * time.Microsecond,
		unsent:   Bytes(info.Notsent_bytes),
		// What the peer reports as duplicates was late, not lost.
		retransmits: Loss{Sent: int64(info.Data_segs_out), Lost: max(int64(info.Total_retrans)-int64(info.Dsack_dups), 0)},
	}
	if info.Options&tcpInfoTimestamps != 0 {
		state.options = timestampOption
	}
	return state, nil
}

// backlogged reports whether unread data fills a good part of the receive buffer.
func backlogged(conn *net.TCPConn) bool {
	var unread, buffer int
	err := onSocket(conn, func(fd int) (err error) {
		if unread, err = unix.IoctlGetInt(fd, unix.SIOCINQ); err == nil {
			buffer, err = unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF)
		}
		return err
	})
	return err == nil && unread > buffer/4
}

// writable reports whether the send buffer has room enough to wake a writer.
func writable(conn *net.TCPConn) bool {
	poll := []unix.PollFd{{Events: unix.POLLOUT}}
	err := onSocket(conn, func(fd int) error {
		poll[0].Fd = int32(fd)
		_, err := unix.Poll(poll, 0)
		return err
	})
	return err == nil && poll[0].Revents&unix.POLLOUT != 0
}

// congestionControl asks the socket, since a route can override the sysctl.
func congestionControl(conn *net.TCPConn) string {
	var name string
	_ = onSocket(conn, func(fd int) (err error) { // the sysctl stands in where this fails
		name, err = unix.GetsockoptString(fd, unix.IPPROTO_TCP, unix.TCP_CONGESTION)
		return err
	})
	return name
}

// sendPaced sends packet over and over until the connection ends. MSG_EOR keeps each a packet of its own.
func sendPaced(conn *net.TCPConn, packet []byte, pace Rate) error {
	socket, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	err = onDescriptor(socket, func(fd int) error {
		return unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MAX_PACING_RATE, int(min(pace.BytesPerSecond(), math.MaxInt32)))
	})
	for err == nil {
		closed := socket.Write(func(fd uintptr) bool {
			_, err = unix.SendmsgN(int(fd), packet, nil, nil, unix.MSG_EOR|unix.MSG_NOSIGNAL)
			return !errors.Is(err, unix.EAGAIN)
		})
		err = cmp.Or(closed, err)
	}
	return err
}

// neverFragment sets the don't-fragment bit, and ignores what the kernel believes of the path's MTU.
func neverFragment(network, _ string, socket syscall.RawConn) error {
	return onDescriptor(socket, func(fd int) error {
		if strings.HasSuffix(network, "6") {
			return cmp.Or(
				unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_PROBE),
				unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_DONTFRAG, 1))
		}
		return unix.SetsockoptInt(fd, unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_PROBE)
	})
}

// clampSegments holds both ends of a connection to segments of the given size.
func clampSegments(mss Bytes) dataport.SocketOptions {
	return func(_, _ string, socket syscall.RawConn) error {
		return onDescriptor(socket, func(fd int) error {
			return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_MAXSEG, int(mss))
		})
	}
}
