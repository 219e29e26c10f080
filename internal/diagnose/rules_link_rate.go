package diagnose

import (
	"cmp"
	"fmt"
	"maps"
	"math/bits"
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/shell"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

const (
	// flowHeadroom is how many times one flow's rate many must reach for the difference to be worth acting on.
	flowHeadroom = 1.5
	// A quota that runs out in this share of its periods stalls transfers.
	throttledShare = 0.25
	// A flow counts as crowded out by other work if its host was this busy and it got under this share of a core.
	crowdedBusy, crowdedCores = 0.95, 0.25
	// largestAdvisedBuffer is well within the gigabyte that a TCP window can reach.
	largestAdvisedBuffer = 512 * unit.MiB
)

func packetLoss(link *probe.Link) []finding.Finding {
	f := finding.Finding{
		Severity: finding.Warning,
		Summary:  "The path loses packets even when it is far from full. Each loss slows a flow, and one at the end of a transfer can stall it for 200 ms.",
		Fix: "Look for a bad cable or optic, a policer, or other traffic that fills a switch: compare the error and drop " +
			"counters of the NICs and switch ports before and after a probe. No UCX variable cures this.",
	}
	for _, role := range unit.Roles() {
		if loss := link.From(role).Loss; loss.Significant() {
			f.Evidence = append(f.Evidence,
				probed("from %s, %d of %d slowly sent segments were lost (%.2f%%)", role, loss.Lost, loss.Sent, 100*loss.Share()))
		}
	}
	if len(f.Evidence) == 0 {
		return nil
	}
	for _, role := range unit.Roles() {
		host := link.Host(role)
		if names := slices.Sorted(maps.Keys(host.Drops)); len(names) > 0 {
			most := slices.MaxFunc(names, func(a, b string) int { return cmp.Compare(host.Drops[a], host.Drops[b]) })
			f.Evidence = append(f.Evidence, probed("on %s, %s rose by %d during the probe", role, most, host.Drops[most]))
		}
		if host.Route.Device != "" {
			f.Commands = append(f.Commands, commandOn(role, "ip -s -s link show dev %s", shell.Quote(host.Route.Device)))
		}
	}
	return []finding.Finding{f}
}

func manyFlowsGain(link *probe.Link) bool {
	return link.SingleFlow > 0 && link.MultiFlow >= link.SingleFlow*flowHeadroom
}

func oneAgainstMany(link *probe.Link) finding.Evidence {
	return probed("one flow gave %s, and many together %s", link.SingleFlow, link.MultiFlow)
}

func probedFlowCeiling(link *probe.Link) []finding.Finding {
	if link.SingleFlowLimit != probe.LimitFlow || !manyFlowsGain(link) {
		return nil
	}
	return []finding.Finding{{
		Severity: finding.Warning,
		Summary: fmt.Sprintf("The network caps each flow at %s, well below what the link carries. "+
			"UCX opens one socket for each endpoint and device, so that is the most that one endpoint moves.", link.SingleFlow),
		Evidence: []finding.Evidence{oneAgainstMany(link), probed("the single flow was not held back by CPU, window or loss")},
		Fix: "Spread a transfer over more endpoints with NIXL's num_threads and split_batch_size, which `kvtune tune` measures; " +
			"UCX's rails add no sockets on one device. On AWS, a cluster placement group or ENA Express raises the cap. " + multipathAdvice(link),
		Gain: fmt.Sprintf("up to %.1f times, as measured with plain TCP", float64(link.MultiFlow/link.SingleFlow)),
	}}
}

func windowTooSmall(link *probe.Link) []finding.Finding {
	if link.SingleFlowLimit != probe.LimitWindow || !manyFlowsGain(link) {
		return nil
	}
	product := link.MultiFlow.BytesIn(link.RTT.Std())
	// The kernel keeps up to half of a buffer for its own use, and a window must outlast a retransmission.
	buffer := min(unit.Bytes(1)<<bits.Len64(uint64(max(4*product, unit.MiB))), largestAdvisedBuffer)
	f := finding.Finding{
		Severity: finding.Warning,
		Summary: fmt.Sprintf("One flow cannot fill the link: at a round trip of %s that takes %s in flight, "+
			"more than the socket buffers allow.", link.RTT, product),
		Evidence: []finding.Evidence{oneAgainstMany(link)},
		Fix: "Let the kernel grow the buffers further. Leave UCX_TCP_SNDBUF and UCX_TCP_RCVBUF unset: they turn that growth off, " +
			"and are cut to net.core.wmem_max and rmem_max.",
		Gain: fmt.Sprintf("up to %s for one flow (an estimate)", link.MultiFlow),
	}
	raise := func(role unit.Role, sysctl string, now, initial unit.Bytes) {
		if now > 0 {
			f.Evidence = append(f.Evidence, probed("%s on %s ends at %s", sysctl, role, now))
		}
		if now < buffer {
			f.Commands = append(f.Commands, commandOn(role, "sysctl -w %s='4096 %d %d'", sysctl, initial, buffer))
		}
		for _, name := range link.Host(role).TCP.Disabled {
			f.Evidence = append(f.Evidence, probed("%s is off on %s", name, role))
			f.Commands = append(f.Commands, commandOn(role, "sysctl -w %s", shell.Quote(name+"=1")))
		}
	}
	raise(unit.Prefill, "net.ipv4.tcp_wmem", link.Prefill.TCP.AutoSendBuffer, 16*unit.KiB)
	raise(unit.Decode, "net.ipv4.tcp_rmem", link.Decode.TCP.AutoRecvBuffer, 128*unit.KiB)
	return []finding.Finding{f}
}

// probedCPUStarved looks at one flow only: many flows on a fast link use up any CPU, and that is no fault.
func probedCPUStarved(link *probe.Link) []finding.Finding {
	if len(link.Flows) == 0 || link.Flows[0].Flows != 1 {
		return nil
	}
	one := link.Flows[0]
	efforts := unit.PerRole[probe.Effort]{Prefill: one.Sender, Decode: one.Receiver}
	f := finding.Finding{
		Severity: finding.Note,
		Summary:  fmt.Sprintf("One flow ran at %s for lack of CPU time. A transfer over TCP needs about a core at each end.", one.Rate),
		Fix:      "Raise or remove the container's CPU limit, or free a core of other work, such as threads that spin.",
	}
	for _, role := range unit.Roles() {
		cpu, effort := link.Host(role).CPU, efforts.Of(role)
		switch {
		case effort.Throttled >= throttledShare:
			f.Severity = finding.Warning
			f.Evidence = append(f.Evidence,
				probed("%s has a CPU quota of %.3g cores, which ran out in %.0f%% of its periods", role, cpu.Quota, 100*effort.Throttled))
		case one.Limit == probe.LimitCPU && cpu.Busy != nil && *cpu.Busy >= crowdedBusy && effort.Behind >= 0.5 && effort.Cores < crowdedCores:
			f.Evidence = append(f.Evidence,
				probed("%s was %.0f%% busy before the probe, which then got %.2f of a core", role, 100**cpu.Busy, effort.Cores))
		}
	}
	return ifEvidence(f)
}
