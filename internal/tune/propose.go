package tune

import (
	"fmt"
	"math/bits"
	"strconv"

	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

const slotThreads = "threads"

// ladder doubles from UCX's default RX size. It ends one step after a segment holds the largest
// descriptor whole, since larger ones send the very same fragments.
func ladder(t profiles.Transfer) []unit.Bytes {
	const largestSegment = 4 * unit.MiB
	var sizes []unit.Bytes
	for size := ucxenv.DefaultRXSegment; size <= largestSegment; size *= 2 {
		sizes = append(sizes, size)
		if size >= roomySegment && size/2 > largest(t.Fresh) {
			break
		}
	}
	return sizes
}

// proposals are the knobs worth a trial, and what was left out of each family and why.
type proposals struct {
	knobs   []knob
	skipped map[string][]string
}

func (p *proposals) add(knobs ...knob) { p.knobs = append(p.knobs, knobs...) }

func (p *proposals) skip(family, format string, args ...any) {
	p.skipped[family] = append(p.skipped[family], fmt.Sprintf(format, args...))
}

func propose(r *rig, link *probe.Link, maxPinned unit.Bytes) proposals {
	p := proposals{skipped: map[string][]string{}}
	p.directCopy(r, maxPinned)
	p.concurrency(r, link)
	p.buffers(link)
	if r.transport == trial.UCX && len(link.Paths) > 1 {
		// A transfer that uses one socket takes the device that UCX prefers, which need not be the fastest.
		p.add(deviceKnob(fastestPath(link)))
	}
	return p
}

func (p *proposals) directCopy(r *rig, maxPinned unit.Bytes) {
	if r.Memory == Host && r.Transfer.Op == profiles.Write {
		p.add(variableKnob(familyDirect, ucxenv.PutEnable, "n"))
	} else {
		p.skip(familyDirect, "%s applies only to writes from host memory", ucxenv.PutEnable)
	}
	if r.transport == trial.Builtin {
		p.skip(familyDirect, "put_zcopy was not measured, as the builtin transport has no rendezvous")
		return
	}
	p.add(variableKnob(familyDirect, ucxenv.RndvScheme, "put_zcopy"))
	switch {
	case r.Memory == Host:
	case !r.gpu:
		p.skip(familyDirect, "the pipelined path can be measured only on a GPU")
	case !r.surveys.Prefill.AtLeast(1, 22) || !r.surveys.Decode.AtLeast(1, 22):
		p.skip(familyDirect, "the pipelined path needs UCX 1.22 on both hosts")
	default:
		p.pipeline(r, maxPinned)
	}
}

func pipelineKnob(scheme string) knob {
	return knob{
		family: familyDirect, slot: ucxenv.RndvScheme, label: "pipeline " + scheme,
		env:             ucxenv.Both(ucxenv.Set{ucxenv.RMAPipeline: "y", ucxenv.RndvScheme: scheme}),
		defaultSegments: scheme == "put_zcopy",
	}
}

func (p *proposals) pipeline(r *rig, maxPinned unit.Bytes) {
	ppln, zcopy := pipelineKnob("put_ppln"), pipelineKnob("put_zcopy")
	if pinned := pinnedInProduction(r.Job, ppln.env); pinned > maxPinned {
		p.skip(familyDirect, "the pipelined path is ruled out: with %d requests on an aged server it would pin %s for each rank, and --max-pinned is %s",
			r.Concurrency, pinned, maxPinned)
		ppln.onlyShown, zcopy.onlyShown = true, true
	}
	if err := r.refusal(recipe{ppln}.settings(r.Transfer)); err != nil {
		p.skip(familyDirect, "the pipelined path was not raced: %v", err)
		return
	}
	p.add(ppln, zcopy)
}

// pinnedInProduction is what one rank pins if every client's transfer is under way on an aged server.
func pinnedInProduction(job Job, env ucxenv.Pair) unit.Bytes {
	return trial.Pinned(env, job.Transfer.Aged, max(job.Concurrency, job.Transfer.Inflight))
}

func (p *proposals) concurrency(r *rig, link *probe.Link) {
	if r.transport == trial.UCX {
		const iovs = "16" // as in the recipes that people paste
		p.add(variableKnob(familyConcurrency, ucxenv.MaxIOV, iovs))
	} else {
		p.skip(familyConcurrency, "rails and %s were not measured, as the builtin transport has neither", ucxenv.MaxIOV)
	}
	const nixlRails = 2
	switch paths := len(link.Paths); {
	case r.transport == trial.Builtin:
	case paths <= 1:
		p.skip(familyConcurrency, "rails need a second link between the hosts")
	case !stripes(r):
		p.skip(familyConcurrency, "rails spread only writes from host memory, so this transfer uses one of the %d links", paths)
	case paths > nixlRails:
		p.add(variableKnob(familyConcurrency, ucxenv.MaxRMARails, strconv.Itoa(paths)))
	}
	for _, count := range []int{4, 8} {
		// Each thread gets a chunk of even the shortest list.
		split := min(max(1, r.Transfer.Fresh.Count()/count), r.Transfer.Threads.SplitBatchSize)
		threads := profiles.Threads{NumThreads: count, SplitBatchSize: split}
		k := knob{family: familyConcurrency, slot: slotThreads, label: fmt.Sprintf("%d threads", count), threads: &threads}
		ports := r.client.Ports()
		switch {
		case threads == r.Transfer.Threads:
		case !ports.IsZero() && portsNeeded(r.Transfer, threads) > ports.Count():
			p.skip(familyConcurrency, "%s would need more ports than %s", k.label, ports)
		default:
			p.add(k)
		}
	}
}

// stripes reports whether UCX spreads this transfer over several devices.
func stripes(r *rig) bool {
	return r.transport == trial.UCX && r.Memory == Host && r.Transfer.Op == profiles.Write
}

// buffers proposes fixed socket buffers only where the window is the limit, since fixing them turns autotuning off.
func (p *proposals) buffers(link *probe.Link) {
	if link.SingleFlowLimit != probe.LimitWindow {
		return
	}
	// The kernel doubles what is asked for, and spends about half of that on bookkeeping.
	window := link.SingleFlow.BytesIn(link.RTT.Std())
	const mostUseful = 64 * unit.MiB
	allowed := min(link.Prefill.MaxSendBuffer, link.Prefill.MaxRecvBuffer, link.Decode.MaxSendBuffer, link.Decode.MaxRecvBuffer, mostUseful)
	if allowed <= window {
		p.skip(familyBuffers, "the kernel would clamp them to %s (net.core.wmem_max and rmem_max), no more than the window has now", allowed)
		return
	}
	size := ucxenv.FormatSize(1 << (bits.Len64(uint64(allowed)) - 1))
	p.add(knob{
		family: familyBuffers, slot: familyBuffers, label: "buffers " + size,
		env: ucxenv.Both(ucxenv.Set{ucxenv.SendBuffer: size, ucxenv.RecvBuffer: size}),
	})
}
