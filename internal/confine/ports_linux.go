package confine

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net/netip"

	seccomp "github.com/elastic/go-seccomp-bpf"
	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"
)

// sinkBacklog is a backlog that no library asks for. The seccomp filter lets such a listen through, so that guard's own
// call is not suspended.
const sinkBacklog = 0

// AdmitOnly makes every port that this process opens from now on accept only the given addresses. Libraries open those
// ports, so seccomp suspends each call of listen until its socket is guarded. On a kernel that cannot do that, the caller
// must call sweep once the ports are open. Elsewhere sweep does nothing.
func AdmitOnly(addresses []netip.Addr) (sweep func(), gaps []Gap) {
	if err := canSteer(addresses); err != nil {
		return func() {}, []Gap{Gap(fmt.Sprintf("the kernel takes no SO_REUSEPORT filter (%v), so anyone can connect to a trial's ports", err))}
	}
	calls, err := install(unix.SECCOMP_FILTER_FLAG_NEW_LISTENER|unix.SECCOMP_FILTER_FLAG_TSYNC_ESRCH, seccomp.SyscallGroup{
		Action: seccomp.ActionUserNotify, NamesWithCondtions: []seccomp.NameWithConditions{
			{Name: "listen", Conditions: seccomp.ArgumentConditions{{Argument: 1, Operation: seccomp.NotEqual, Value: sinkBacklog}}},
		},
	})
	if err != nil {
		return func() { guardOpenPorts(addresses) },
			[]Gap{Gap(fmt.Sprintf("the kernel gives no seccomp notification (%v), so a trial's ports are open to all while it starts", err))}
	}
	go beforeEachCall(calls, func(socket int) error {
		if isSet(socket, unix.SO_REUSEPORT) {
			return nil // it is guarded, and a signal made the caller start over
		}
		return guard(socket, addresses)
	})
	return func() {}, nil
}

func isSet(socket, option int) bool {
	value, err := unix.GetsockoptInt(socket, unix.SOL_SOCKET, option)
	return err == nil && value != 0
}

func guardOpenPorts(addresses []netip.Addr) {
	EachFile(func(file int) {
		isTCPPort := isSet(file, unix.SO_ACCEPTCONN) && isSet(file, unix.SO_PROTOCOL) // a local socket's protocol is 0
		if isTCPPort && !isSet(file, unix.SO_REUSEPORT) && guard(file, addresses) != nil {
			_ = unix.Shutdown(file, unix.SHUT_RDWR) // the trial then fails, and says so
		}
	})
}

// guard binds a second socket, the sink, to the same port with SO_REUSEPORT, and steers all other addresses to it. The
// sink never answers. A plain socket filter would be simpler, but recent kernels allow one on TCP only with CAP_NET_ADMIN.
func guard(socket int, addresses []netip.Addr) error {
	address, err := unix.Getsockname(socket)
	if err != nil {
		return err
	}
	family, level, leastHops, port := unix.AF_INET, unix.IPPROTO_IP, unix.IP_MINTTL, 0
	switch a := address.(type) {
	case *unix.SockaddrInet4:
		port = a.Port
	case *unix.SockaddrInet6:
		family, level, leastHops, port = unix.AF_INET6, unix.IPPROTO_IPV6, unix.IPV6_MINHOPCOUNT, a.Port
	}
	if port == 0 {
		return errors.New("the socket is bound to no port")
	}
	sink, err := sharedSocket(family)
	if err != nil {
		return err
	}
	// The sockets of a port are numbered in the order in which they began to listen.
	index := uint32(1)
	if isSet(socket, unix.SO_ACCEPTCONN) {
		index = 0
	}
	return errors.Join(
		unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1),
		// A minimum TTL of 255 makes the sink drop ordinary packets. Whoever gets past that has a connection that nothing
		// reads.
		unix.SetsockoptInt(sink, level, leastHops, math.MaxUint8),
		unix.Bind(sink, address), unix.Listen(sink, sinkBacklog), steer(sink, addresses, index))
}

func sharedSocket(family int) (int, error) {
	socket, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0, err
	}
	return socket, unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_REUSEPORT, 1)
}

func canSteer(addresses []netip.Addr) error {
	socket, err := sharedSocket(unix.AF_INET)
	if err != nil {
		return err
	}
	return errors.Join(steer(socket, addresses, 0), unix.Close(socket))
}

// steer sends new connections from the addresses to the socket with the given index among a port's two, and all others to
// the other socket.
func steer(socket int, addresses []netip.Addr, index uint32) error {
	// The program starts at the payload, and finds the IP header at SKF_NET_OFF.
	const ipHeader uint32 = math.MaxUint32 - 0x100000 + 1
	const word = 4
	var program []bpf.Instruction
	for _, address := range addresses {
		version, source, bytes := uint32(4), ipHeader+12, address.Unmap().AsSlice()
		if len(bytes) > word {
			version, source = 6, ipHeader+8
		}
		toNext := func(done int) uint8 { return uint8(2*(len(bytes)-done)/word + 1) }
		program = append(program,
			bpf.LoadAbsolute{Off: ipHeader, Size: 1}, bpf.ALUOpConstant{Op: bpf.ALUOpShiftRight, Val: 4},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: version, SkipTrue: toNext(0)})
		for at := 0; at < len(bytes); at += word {
			program = append(program, bpf.LoadAbsolute{Off: source + uint32(at), Size: word},
				bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: binary.BigEndian.Uint32(bytes[at:]), SkipTrue: toNext(at + word)})
		}
		program = append(program, bpf.RetConstant{Val: index})
	}
	filter, err := assemble(append(program, bpf.RetConstant{Val: 1 - index}))
	if err != nil {
		return err
	}
	return unix.SetsockoptSockFprog(socket, unix.SOL_SOCKET, unix.SO_ATTACH_REUSEPORT_CBPF, filter)
}
