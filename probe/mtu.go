package probe

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// segmentWait lets the kernel retransmit a lost segment once, which takes it some 200 ms.
	segmentWait = 450 * time.Millisecond
	// A segment that vanishes costs the whole wait, so many sizes are tried at once.
	tcpSearchWidth = 20
	// fullSizeTrials must all stall for a black hole, so that chance loss does not look like one.
	fullSizeTrials = 6
)

var (
	errNeedsLinux    = errors.New("it needs Linux")
	errNoSegmentSize = errors.New("the system does not tell TCP's segment size")
	errStartsSmall   = errors.New("UDP does not get through, and with net.ipv4.tcp_mtu_probing on, TCP may start below the path's MTU")
)

// measureMTU fills in both directions. UDP gives the size cheaply, but only TCP shows whether a transfer
// would hang: ICMP, a smaller MSS from the peer or a router that clamps it each save TCP from a narrow path.
func (d *driver) measureMTU(ctx context.Context, udpPort uint16) {
	ceiling := min(cmp.Or(d.link.Prefill.Route.MTU, maxPacket), cmp.Or(d.link.Decode.Route.MTU, maxPacket), maxPacket)
	byUDP, _ := d.udpMTUs(ctx, udpPort, ceiling) // TCP stands in where UDP is filtered
	var (
		directions sync.WaitGroup
		errs       unit.PerRole[error]
	)
	for _, sender := range unit.Roles() {
		directions.Go(func() {
			direction := d.link.From(sender)
			*errs.Of(sender) = d.segments(d.control, sender).measure(ctx, *byUDP.Of(sender), direction)
			if direction.MTUBy == "tcp" && direction.Vanished == 0 && direction.MTU < ceiling && d.link.Host(sender).TCP.MTUProbing {
				direction.MTU, direction.MTUBy, *errs.Of(sender) = 0, "", errStartsSmall
			}
		})
	}
	directions.Wait()
	if err := cmp.Or(errs.Prefill, errs.Decode); err != nil {
		d.markUnchecked("path MTU", err.Error())
		// A black hole in one direction still stands, and needs its size.
		d.link.PathMTU = max(d.link.FromPrefill.holeMTU(), d.link.FromDecode.holeMTU())
		return
	}
	d.link.PathMTU = min(d.link.FromPrefill.MTU, d.link.FromDecode.MTU)
}

func (d Direction) holeMTU() Bytes {
	if d.Vanished == 0 {
		return 0
	}
	return d.MTU
}

// A segmentTrial sends single TCP segments of chosen sizes in one direction.
type segmentTrial struct {
	target   target
	outbound bool
	wait     time.Duration
}

func (d *driver) segments(t target, sender Role) segmentTrial {
	return segmentTrial{target: t, outbound: sender == d.session.Role, wait: segmentWait + 4*d.link.RTT.Std()}
}

func (s segmentTrial) measure(ctx context.Context, byUDP Bytes, direction *Direction) error {
	full, passed, err := s.fullSize(ctx)
	if err != nil {
		return err
	}
	mtu, by := byUDP, "udp"
	switch {
	case passed && byUDP < full:
		mtu, by = full, "tcp"
	case !passed && (byUDP == 0 || byUDP >= full):
		by = "tcp"
		mtu, err = largestPassing(smallestPacket, full, tcpSearchWidth, func(sizes []Bytes) (Bytes, error) {
			largest, _, err := s.try(ctx, sizes)
			return largest, err
		})
	}
	if err != nil {
		return err
	}
	direction.MTU, direction.MTUBy = mtu, by
	if mtu < full {
		direction.Vanished = full
	}
	return nil
}

// fullSize gives the size of the packets that TCP settles on, and whether they arrive.
func (s segmentTrial) fullSize(ctx context.Context) (size Bytes, passed bool, err error) {
	largest, stalled, err := s.try(ctx, slices.Repeat([]Bytes{maxPacket}, fullSizeTrials))
	return cmp.Or(largest, stalled), largest > 0, err
}

// try sends one packet of each size at once, and gives the largest that arrived and the largest that did not.
func (s segmentTrial) try(ctx context.Context, sizes []Bytes) (passed, stalled Bytes, err error) {
	var (
		trials errgroup.Group
		mu     sync.Mutex
	)
	for _, size := range sizes {
		trials.Go(func() error {
			return s.target.use(ctx, connectWait, func(conn *net.TCPConn) error {
				sent, arrived, err := s.send(conn, size)
				mu.Lock()
				defer mu.Unlock()
				if arrived {
					passed = max(passed, sent)
				} else {
					stalled = max(stalled, sent)
				}
				return err
			})
		})
	}
	err = trials.Wait()
	if passed+stalled > 0 {
		err = ctx.Err() // a trial that broke is only a size not tried, which the search makes up for
	}
	return passed, stalled, err
}

// send moves one packet of the given size, or TCP's full size if that is less, and says which it was.
func (s segmentTrial) send(conn *net.TCPConn, size Bytes) (sent Bytes, arrived bool, err error) {
	mss, headers, err := s.segmentSize(conn)
	if err != nil {
		return 0, false, err
	}
	length := min(size-headers, mss)
	if s.outbound {
		if _, err := ask(conn, dataRequest{opPush, uint32(length)}); err != nil {
			return 0, false, err
		}
	}
	switch err := s.move(conn, length); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return length + headers, false, nil
	case err != nil:
		return 0, false, err
	}
	// On an ICMP notice the kernel splits the segment, and its MSS shows what really crossed.
	if mss, _, err = s.segmentSize(conn); err != nil {
		return 0, false, err
	}
	return min(length, mss) + headers, true, nil
}

func (s segmentTrial) move(conn *net.TCPConn, length Bytes) error {
	if err := conn.SetDeadline(time.Now().Add(s.wait)); err != nil {
		return err
	}
	var err error
	if s.outbound {
		if _, err = conn.Write(payload()[:length]); err == nil {
			_, err = readAck(conn)
		}
	} else if err = binary.Write(conn, binary.BigEndian, dataRequest{opPull, uint32(length)}); err == nil {
		_, err = io.CopyN(io.Discard, conn, int64(length))
	}
	return cmp.Or(err, conn.SetDeadline(time.Now().Add(connectWait)))
}

// segmentSize gives the sender's MSS, and the headers that make an IP packet of it.
func (s segmentTrial) segmentSize(conn *net.TCPConn) (mss, headers Bytes, err error) {
	state, err := readSocket(conn)
	if errors.Is(err, errNeedsLinux) {
		return 0, 0, errNoSegmentSize
	}
	if mss = state.mss; err == nil && !s.outbound {
		mss, err = ask(conn, dataRequest{Op: opPing})
	}
	if err == nil && mss == 0 {
		err = errNoSegmentSize
	}
	headers = ipHeader(s.target.network.Peer) + tcpHeader + state.options
	return min(mss, maxPacket-headers), headers, err
}
