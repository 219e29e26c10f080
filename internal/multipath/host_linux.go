package multipath

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"os"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// Prepare finds what this host can do, or says what it lacks. library is the one that the user named, or "". It changes
// nothing, except that it undoes what a killed run has left behind.
func Prepare(library string) (offer Offer, err error) {
	if err := checkKernel(); err != nil {
		return offer, err
	}
	if offer.Preload = library; library == "" {
		if offer.Preload, err = findLibrary(); err != nil {
			return offer, err
		}
	}
	offer.Flows, err = roomForFlows()
	if errors.Is(err, syscall.EPERM) {
		return offer, finding.WithHint(errors.New("--multipath needs CAP_NET_ADMIN, to set up the kernel's path manager for each trial"),
			"run it as root, or in a privileged container; kvtune fleet init --multipath writes such a job for dstack or Kubernetes")
	} else if err != nil {
		return offer, err
	}
	buffers, err := readReceiveBuffers()
	if offer.ReceiveBuffer = unit.Bytes(buffers.initial); unix.Faccessat(unix.AT_FDCWD, receiveBufferPath, unix.W_OK, unix.AT_EACCESS) == nil {
		offer.ReceiveBuffer = MaxReceiveBuffer
	}
	return offer, err
}

func checkKernel() error {
	manager, _ := os.ReadFile("/proc/sys/net/mptcp/pm_type") // older kernels have only their own
	switch support := KernelSupport("/"); {
	case support == Disabled:
		return finding.WithHint(errors.New("--multipath needs Multipath TCP, which is switched off on this host"), "sysctl -w net.mptcp.enabled=1")
	case support != Enabled:
		return finding.WithHint(errors.New("--multipath needs Multipath TCP, which this kernel lacks"), "it takes Linux 5.12 or later, built with CONFIG_MPTCP")
	case strings.TrimSpace(string(manager)) == "1":
		return finding.WithHint(errors.New("--multipath needs the kernel's own path manager, and this host leaves MPTCP's paths to a program"),
			"sysctl -w net.mptcp.pm_type=0, if nothing here relies on that program")
	}
	return nil
}

// roomForFlows gives how many flows this host has endpoints left for. It also checks the right to make changes, by setting
// the limits to their present values.
func roomForFlows() (flows int, err error) {
	j, err := openJournal()
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, j.close()) }()
	present, err := j.limits()
	if err == nil {
		err = j.setLimits(present)
	}
	all, listErr := j.endpoints()
	others := slices.DeleteFunc(all, func(e endpoint) bool { return e.Port() != 0 })
	return MaxFlows - len(others), errors.Join(err, listErr)
}

// Apply makes this host one end of a set-up, until undo is called. It only adds and raises, and after an error nothing is changed.
func (s Setup) Apply(role unit.Role, local netip.Addr, allowed unit.PortRange) (undo func() error, err error) {
	j, err := openJournal()
	if err != nil {
		return nil, err
	}
	if err = j.raiseReceiveBuffer(int64(s.ReceiveBuffer)); err == nil {
		err = j.raiseLimits(role != s.Listener)
	}
	if err == nil {
		err = j.announce(local.WithZone(""), Ports(allowed), s.ExtraPorts(role))
	}
	if err != nil {
		return nil, fmt.Errorf("setting up multipath: %w", errors.Join(err, j.close()))
	}
	return j.close, nil
}

func (j *journal) raiseLimits(opensFlows bool) error {
	was, err := j.limits()
	set := limits{max(was.subflows, maxExtraFlows), was.accepted}
	if opensFlows {
		set.accepted = max(was.accepted, maxExtraFlows)
	}
	if err != nil || set == was {
		return err
	}
	return j.change(fmt.Sprintf(limitsNote, was.subflows, was.accepted, set.subflows, set.accepted), func() error { return j.setLimits(set) })
}

// announce adds endpoints on local until it has count of them. Those that a deployment on this host has already added
// count too.
func (j *journal) announce(local netip.Addr, ports unit.PortRange, count int) error {
	present, err := j.endpoints()
	if err != nil {
		return err
	}
	// The kernel numbers new endpoints from after the highest id, so ending on the last one starts it from 1 again.
	var ids []uint8
	count -= len(slices.DeleteFunc(slices.Clone(present), func(e endpoint) bool { return e.Addr() != local || e.Port() == 0 }))
	for id := uint8(math.MaxUint8); len(ids) < count && id > 0; id-- {
		if !slices.ContainsFunc(present, func(e endpoint) bool { return e.id == id }) {
			ids = slices.Insert(ids, 0, id)
		}
	}
	for _, id := range ids {
		taken, err := dataport.Bind(local, ports, func(address netip.AddrPort) (uint16, error) {
			return address.Port(), j.change(fmt.Sprintf(endpointNote, id, address.Port()), func() error { return j.add(endpoint{id, address}) })
		})
		if errors.Is(err, syscall.ERANGE) {
			return errors.New("this host has as many MPTCP endpoints as its kernel allows")
		} else if err != nil {
			return err
		}
		ports.Low = min(taken, ports.High-1) + 1
	}
	return nil
}

// receiveBuffers are the first two values of net.ipv4.tcp_rmem.
type receiveBuffers struct{ least, initial int64 }

func readReceiveBuffers() (b receiveBuffers, err error) {
	text, err := os.ReadFile(receiveBufferPath)
	if err == nil {
		_, err = fmt.Sscan(string(text), &b.least, &b.initial)
	}
	return b, err
}

func (b receiveBuffers) setInitial(size int64) error {
	return os.WriteFile(receiveBufferPath, fmt.Appendln(nil, b.least, size), 0)
}

func (j *journal) raiseReceiveBuffer(size int64) error {
	buffers, err := readReceiveBuffers()
	if err != nil || buffers.initial >= size {
		return err
	}
	return j.change(fmt.Sprintf(bufferNote, buffers.initial, size), func() error { return buffers.setInitial(size) })
}
