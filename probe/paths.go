package probe

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
)

// otherPathWait bounds the trial of a second network, which is on the same subnet and so answers quickly or never.
const otherPathWait = 1200 * time.Millisecond

// A pairing is a device of the driver and one of the responder that may reach each other.
type pairing struct {
	own, peer *Device
	detour    bool // the route from own's address leaves by another device, so the pair is no path of its own
	target    target
	outcome   outcome
}

type outcome int

const (
	untried outcome = iota
	silent
	reached
)

// findPaths lists the working pairs of devices, and marks the devices that lead nowhere.
func (d *driver) findPaths(ctx context.Context, reachable bool) error {
	d.link.Paths = []Path{{PrefillDevice: d.link.Prefill.Route.Device, DecodeDevice: d.link.Decode.Route.Device}}
	if d.link.Loopback {
		return nil
	}
	own, peer := d.link.Host(d.session.Role), d.link.Host(d.session.Role.Other())
	pairings := pairDevices(own, peer, func(from Device, to netip.Addr) bool {
		route, err := findRoute(from.Address, to)
		return err != nil || route.Device == from.Name
	})
	if reachable && len(pairings) > 0 {
		d.progressf("trying the other devices")
		if err := d.tryPairings(ctx, pairings[:min(len(pairings), maxPairings)]); err != nil {
			return err
		}
	}
	markWrong(own, peer, pairings)
	markWrong(peer, own, pairings)
	d.keepPaths(pairings)
	d.noteUntried(pairings)
	return nil
}

// maxPairings keeps the connections of all trials together within the responder's limit.
const maxPairings = maxPaths

// pairDevices matches devices on one subnet. Nothing else is ever dialled, whatever addresses the peer claims.
func pairDevices(own, peer *Host, leavesBy func(from Device, to netip.Addr) bool) []pairing {
	var pairings, detours []pairing
	for i := range own.Devices {
		for j := range peer.Devices {
			a, b := &own.Devices[i], &peer.Devices[j]
			isControl := a.Name == own.Route.Device && b.Name == peer.Route.Device
			clash := peer.holds(a.Address) || own.holds(b.Address)
			switch {
			case isControl || clash || !b.Address.IsGlobalUnicast() || !a.Subnet.Contains(b.Address):
			case leavesBy(*a, b.Address):
				pairings = append(pairings, pairing{own: a, peer: b})
			default:
				detours = append(detours, pairing{own: a, peer: b, detour: true})
			}
		}
	}
	// UCX offers such a device too, and only a trial shows whether its address works. One trial for each is enough.
	covered := func(host *Host, d *Device) bool {
		return d.Name == host.Route.Device || slices.ContainsFunc(pairings, func(p pairing) bool { return p.own == d || p.peer == d })
	}
	for _, p := range detours {
		if !covered(own, p.own) || !covered(peer, p.peer) {
			pairings = append(pairings, p)
		}
	}
	return pairings
}

func (h *Host) holds(address netip.Addr) bool {
	return slices.ContainsFunc(h.Devices, func(d Device) bool { return d.Address == address })
}

func (d *driver) tryPairings(ctx context.Context, pairings []pairing) error {
	var addresses []netip.Addr
	for _, p := range pairings {
		if !slices.Contains(addresses, p.peer.Address) {
			addresses = append(addresses, p.peer.Address)
		}
	}
	ports, err := call[[]uint16](ctx, d, request{Listen: addresses}, func() {})
	if err != nil {
		return err
	}
	if len(ports) != len(addresses) {
		return fmt.Errorf("the peer named %d ports for %d addresses", len(ports), len(addresses))
	}
	ctx, cancel := context.WithTimeout(ctx, otherPathWait+8*d.link.RTT.Std())
	defer cancel()
	var trials sync.WaitGroup
	for i := range pairings {
		p := &pairings[i]
		p.target = target{network: d.control.network, port: ports[slices.Index(addresses, p.peer.Address)]}
		p.target.network.Local, p.target.network.Peer = p.own.Address, p.peer.Address
		if p.target.port != 0 {
			trials.Go(func() { p.outcome = d.tryPath(ctx, p.target) })
		}
	}
	trials.Wait()
	return nil
}

// tryPath sends full-size packets both ways, since a path with a black hole is no path.
func (d *driver) tryPath(ctx context.Context, t target) outcome {
	for _, sender := range unit.Roles() {
		switch passed, _, err := d.segments(t, sender).try(ctx, []Bytes{maxPacket, maxPacket, maxPacket}); {
		case errors.Is(err, errNoSegmentSize):
			return untried
		case passed == 0:
			return silent
		}
	}
	return reached
}

func markWrong(host, other *Host, pairings []pairing) {
	for i := range host.Devices {
		device := &host.Devices[i]
		var outcomes []outcome
		for _, p := range pairings {
			if p.own == device || p.peer == device {
				outcomes = append(outcomes, p.outcome)
			}
		}
		switch {
		case device.Name == host.Route.Device:
			device.Why = ""
		case other.holds(device.Address):
			device.Why = SharedAddress
		case len(outcomes) == 0:
			device.Why = NoPath
		case slices.Contains(outcomes, reached) || slices.Contains(outcomes, untried):
			device.Why = ""
		default:
			device.Why = NoAnswer
		}
		device.Wrong = device.Why != ""
	}
}

// keepPaths adds the pairs that work and share no device, so that their rates can add up.
func (d *driver) keepPaths(pairings []pairing) {
	for _, p := range pairings {
		var names unit.PerRole[string]
		*names.Of(d.session.Role), *names.Of(d.session.Role.Other()) = p.own.Name, p.peer.Name
		taken := slices.ContainsFunc(d.link.Paths, func(path Path) bool {
			return path.PrefillDevice == names.Prefill || path.DecodeDevice == names.Decode
		})
		if p.outcome == reached && !p.detour && !taken {
			d.link.Paths = append(d.link.Paths, Path{PrefillDevice: names.Prefill, DecodeDevice: names.Decode})
			d.others = append(d.others, p.target)
		}
	}
}

func (d *driver) noteUntried(pairings []pairing) {
	untriedPairs := 0
	for _, p := range pairings {
		if p.outcome == untried {
			untriedPairs++
		}
	}
	if untriedPairs > 0 {
		d.markUnchecked(fmt.Sprintf("%d more of the pairs of devices that share a subnet", untriedPairs),
			fmt.Sprintf("that takes an open data port and a system that tells TCP's segment size, and at most %d pairs are tried", maxPairings))
	}
	for _, role := range unit.Roles() {
		host := d.link.Host(role)
		if device := host.Device(host.Route.Device); device != nil && device.Address != host.Route.Source {
			d.markUnchecked(fmt.Sprintf("the path to %s, which UCX would use on %s of %s", device.Address, device.Name, role),
				fmt.Sprintf("the probe ran over %s", host.Route.Source))
		}
	}
}
