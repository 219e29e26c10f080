package diagnose

import (
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// A socket that carries bulkRate is taken to carry KV.
	bulkRate unit.Rate = 0.1
	// Congestion control alone retransmits less than lossyShare of the bytes.
	lossyShare = 0.01
	// Waiting for a window, a CPU or a quota for heldShare of the time costs about a third of the rate.
	heldShare = 0.3
	// On a shorter path, a full window means a busy receiver and not a small buffer.
	longPath = unit.Duration(time.Millisecond)
)

func (f *Facts) checkStalledSockets() findingList {
	var found findingList
	for _, p := range f.processes() {
		for _, socket := range filtered(p.Sockets, func(s process.Socket) bool { return s.Stalled }) {
			found.add(finding.Warning, quoted(quoteSocket(p, socket)),
				"A connection opened, and its packets of %d bytes now go unanswered, as when the path drops what exceeds its MTU. "+
					"A peer that has lost its network looks the same.", socket.MTU)
		}
	}
	return found.fixedBy("Find the largest packet that passes, and lower the workers' MTU to it.", f.probeCommand())
}

func (f *Facts) checkRetransmissions() findingList {
	var found findingList
	for _, p := range f.processes() {
		for _, socket := range filtered(p.Sockets, func(s process.Socket) bool { return s.Resent >= lossyShare && s.Sent > 0 && !s.Stalled }) {
			at := quoteSocket(p, socket)
			at.Text += fmt.Sprintf(", and %.1f%% of it is sent again", 100*socket.Resent)
			// A link that is full drops packets to say so.
			found.add(warningIf(!f.fillsLink()), quoted(at), "The worker's connections lose packets, and TCP slows down for each loss.")
		}
	}
	return found.fixedBy("Look for drops on both devices and on the switches between them.", "ip -s link", f.probeCommand())
}

func heldByWindow(s process.Socket) bool { return s.WindowLimited+s.BufferLimited >= heldShare }

func (f *Facts) checkWindows() findingList {
	var found findingList
	for _, p := range f.processes() {
		for _, socket := range filtered(p.Sockets, func(s process.Socket) bool { return heldByWindow(s) && !staysOnHost(s) && s.Opened < 2 }) {
			at := quoteSocket(p, socket)
			at.Text += fmt.Sprintf(", held back by the peer's window %.0f%% and by the send buffer %.0f%% of the time, at an RTT of %s",
				100*socket.WindowLimited, 100*socket.BufferLimited, socket.RTT)
			found.add(warningIf(socket.RTT >= longPath), quoted(at),
				"The sender often waits for room in a socket buffer. Either the buffers are too small for the path, or the receiver reads too slowly.")
		}
	}
	return found.fixedBy("On a long path, raise the last figure of these on both hosts:", "sysctl net.ipv4.tcp_rmem net.ipv4.tcp_wmem")
}

func (f *Facts) checkThreads() findingList {
	var found findingList
	for _, p := range f.processes() {
		waiting := filtered(p.Threads, func(t process.Thread) bool { return t.Waiting >= heldShare })
		if len(waiting) > 0 {
			found.add(finding.Warning, quoted(finding.Evidence{Source: p.Source, Text: fmt.Sprintf(
				"%d busy threads on %.3g CPUs; %q waits for a CPU %.0f%% of the time", len(p.Threads), p.CPUs, waiting[0].Name, 100*waiting[0].Waiting)}),
				"The worker's threads wait for a CPU, and over TCP the CPU is what moves KV.")
		}
		if p.Throttled >= heldShare {
			found.add(finding.Warning, quoted(finding.Evidence{Source: p.Source, Text: fmt.Sprintf(
				"its cgroup, limited to %.3g CPUs, ran out in %.0f%% of the periods", p.CPUs, 100*p.Throttled)}),
				"The worker's container keeps hitting its CPU limit, and over TCP the CPU is what moves KV.")
		}
	}
	return found.fixedBy("Give the worker a core for each busy thread: NIXL's progress thread spins on one for each rank, even when idle.")
}
