package trial

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"sync"

	"github.com/kvtune/kvtune/internal/confine"
	"github.com/kvtune/kvtune/internal/wire"
	"github.com/kvtune/kvtune/ucxenv"
)

// UCX does not check the memory addresses that a peer sends, so whoever reaches a trial's port can read and write its
// memory. This file keeps other hosts away from those ports, and confines the process in case that fails.

// maxAddresses of each end keep the filter within what the kernel lets a socket hold.
const maxAddresses = 32

// ownAddresses are those of the devices that the task uses.
func (t task) ownAddresses() []netip.Addr {
	all := []netip.Addr{t.Network.Local}
	for name := range strings.SplitSeq(t.Env[ucxenv.NetDevices], ",") {
		if device, err := net.InterfaceByName(name); err == nil {
			addresses, _ := device.Addrs() // UCX cannot use such a device either
			for _, address := range addresses {
				if prefix, err := netip.ParsePrefix(address.String()); err == nil {
					all = append(all, prefix.Addr())
				}
			}
		}
	}
	return slices.DeleteFunc(all[:min(len(all), maxAddresses)], func(a netip.Addr) bool { return !a.IsValid() })
}

// admitPeer makes the ports that are opened from now on accept only the peer and this host, since NIXL connects to itself.
func (t task) admitPeer(ctx context.Context, peer wire.Channel) (wire.Channel, []confine.Gap, error) {
	admitted := t.ownAddresses()
	if t.Plan != nil {
		if err := wire.Send(peer, admitted); err != nil {
			return nil, nil, err
		}
		theirs, err := wire.Receive[[]netip.Addr](ctx, peer)
		if err != nil {
			return nil, nil, err
		}
		// Behind a NAT, the peer comes from the address of its control connection, which it does not know.
		admitted = slices.Concat([]netip.Addr{t.Network.Peer}, theirs[:min(len(theirs), maxAddresses)], admitted)
	}
	sweep, gaps := confine.AdmitOnly(slices.DeleteFunc(admitted, func(a netip.Addr) bool { return !a.IsValid() }))
	return sweeping{peer, sweep}, gaps, nil
}

// sweeping guards any newly opened port before each message is sent, since that message may tell the peer about the port.
type sweeping struct {
	wire.Channel
	sweep func()
}

func (s sweeping) Send(message []byte) error {
	s.sweep()
	return s.Channel.Send(message)
}

// loaded maps a loadKey to the libraries that such a task loads, or to none where its files cannot be confined.
var loaded sync.Map

type loadKey struct {
	transport Transport
	library   string
	gpu       bool
}

func (t task) loadKey() loadKey { return loadKey{t.Transport, t.Library, t.GPU} }

// dryRun starts a worker that nobody may connect to, to learn which libraries it loads. It then starts it again with
// access to only those files, to check that it can be confined.
func dryRun(ctx context.Context, t task) (outcome, error) {
	t.Plan, t.Libraries = nil, nil
	o, err := runWithoutPeer(ctx, t)
	if err != nil {
		return o, err
	}
	gap := confine.FileGap()
	if gap == "" {
		t.Libraries = o.Libraries
		if _, err := runWithoutPeer(ctx, t); ctx.Err() != nil {
			return o, err
		} else if err != nil {
			gap = confine.Gap(fmt.Sprintf("its libraries do not start under Landlock (%v), so a trial can open its user's files", err))
		}
	}
	if gap != "" {
		t.Libraries, o.Gaps = nil, append(o.Gaps, gap)
	}
	loaded.Store(t.loadKey(), t.Libraries)
	return o, nil
}

// librariesOf gives the files that a task may open besides the system's. A survey has usually found them already.
func librariesOf(ctx context.Context, t task) ([]string, error) {
	if _, known := loaded.Load(t.loadKey()); !known && t.Transport != Builtin {
		if _, err := dryRun(ctx, t); err != nil {
			return nil, err
		}
	}
	found, _ := loaded.Load(t.loadKey())
	libraries, _ := found.([]string)
	return libraries, nil
}
