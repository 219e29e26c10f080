package tune

import (
	"fmt"
	"math/bits"
	"slices"
	"strconv"

	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// proposals are the knobs worth a trial, and what was left out of each family and why.
type proposals struct {
	*harness
	link *probe.Link

	start   []knob
	first   []knob // what may lift the limit that the probe found
	second  []knob // segment sizes, and what seldom pays
	last    []knob // of the second stage
	extras  []knob
	skipped map[string][]result.Skip
}

func (p *proposals) skip(family string, skip result.Skip) {
	p.skipped[family] = append(p.skipped[family], skip)
}

// refuses reports whether a host would refuse a trial of s, and if so records that for the named setting.
func (p *proposals) refuses(family, name string, s settings) bool {
	err := p.refusal(s)
	if err != nil {
		p.skip(family, result.Skip{Setting: name, Cause: result.Refused, Detail: err.Error()})
	}
	return err != nil
}

// runnable leaves out the knobs whose trials a host would refuse, which are not worth a place in a round.
func (p *proposals) runnable(knobs ...knob) []knob {
	return slices.DeleteFunc(knobs, func(k knob) bool { return p.refuses(k.family, k.Name, p.untuned().with(p.start...).with(k)) })
}

func propose(r *harness, link *probe.Link, maxPinned unit.Bytes) *proposals {
	p := &proposals{harness: r, link: link, skipped: map[string][]result.Skip{}}
	sizes := p.segments()
	p.buffers()
	p.threads()
	if r.transport != trial.Builtin && len(link.Paths) > 1 {
		// A transfer that uses one socket takes the device that UCX prefers, which need not be the fastest.
		p.first = append(p.first, deviceKnob(link.FastestPath()))
	}
	p.directCopy(maxPinned)
	p.concurrency()
	// The two nearest sizes come before what seldom pays, and the finer ones after it.
	nearest := min(2, len(sizes))
	p.second = slices.Concat(sizes[:nearest], p.second, sizes[nearest:], p.last)
	p.blockSize()
	return p
}

// segments starts from the pasted size, and gives the others to try. They end one step after a segment
// holds the largest descriptor whole, since larger ones send the very same fragments.
func (p *proposals) segments() []knob {
	var sizes []knob
	for _, kib := range []unit.Bytes{1024, 256, 2048, 64, 4096, 512, 128} {
		if size := kib * unit.KiB; size == ucxenv.ForumSegment || size <= 256*unit.KiB || size/4 <= largest(p.Transfer.Fresh) {
			sizes = append(sizes, segmentKnob(size))
		}
	}
	sizes = p.runnable(sizes...)
	start := min(1, len(sizes))
	p.start = slices.Clone(sizes[:start])
	return sizes[start:]
}

// blockSize proposes larger blocks where they would make an aged server's descriptors fewer.
func (p *proposals) blockSize() {
	if p.Workload == nil || p.Engine.Traits().BlockSizeFlag == "" {
		return
	}
	w := *p.Workload
	w.BlockSize = advisedBlockSize
	transfer, err := w.Transfer()
	if err == nil && 2*transfer.Aged.Count() <= p.Transfer.Aged.Count() {
		name := fmt.Sprintf("%s %d", p.Engine.Traits().BlockSizeFlag, w.BlockSize)
		p.extras = p.runnable(knob{Knob: race.Knob{Name: name, Slot: familyBlocks, MeasureOnly: true}, family: familyBlocks, transfer: &transfer})
	}
}

// advisedBlockSize is in tokens. The usual attention kernels of both engines take it.
const advisedBlockSize = 64

func (p *proposals) directCopy(maxPinned unit.Bytes) {
	if p.Memory == Host && p.Transfer.Op == profiles.Write {
		p.second = append(p.second, variableKnob(familyDirect, ucxenv.PutEnable, "n"))
	} else {
		p.skip(familyDirect, result.Skip{Setting: ucxenv.PutEnable, Cause: result.NeedsHostWrite})
	}
	if p.transport == trial.Builtin {
		p.skip(familyDirect, result.Skip{Setting: "put_zcopy", Cause: result.NeedsUCX})
		return
	}
	p.second = append(p.second, variableKnob(familyDirect, ucxenv.RndvScheme, "put_zcopy"))
	switch {
	case p.Memory == Host:
	case !p.gpu:
		p.skip(familyDirect, result.Skip{Setting: pipelineName, Cause: result.NeedsOwnMemory})
	case !p.surveys.Prefill.AtLeast(1, 22) || !p.surveys.Decode.AtLeast(1, 22):
		p.skip(familyDirect, result.Skip{Setting: pipelineName, Cause: result.NeedsRelease, Detail: "UCX 1.22 on both hosts"})
	default:
		p.pipeline(maxPinned)
	}
}

const pipelineName = "pipeline"

func pipelineKnob(scheme string) knob {
	return knob{
		Knob:   race.Knob{Name: pipelineName + " " + scheme, Slot: ucxenv.RndvScheme, Cost: 1},
		family: familyDirect, env: ucxenv.Both(ucxenv.Set{ucxenv.RMAPipeline: "y", ucxenv.RndvScheme: scheme}),
	}
}

func (p *proposals) pipeline(maxPinned unit.Bytes) {
	ppln, zcopy := pipelineKnob("put_ppln"), pipelineKnob("put_zcopy")
	zcopy.Excludes = familySegments // large segments switch it off
	if pinned := pinnedInProduction(p.Job, ppln.env); pinned > maxPinned {
		p.skip(familyDirect, result.Skip{Setting: pipelineName, Cause: result.PinsTooMuch, Size: pinned})
		ppln.MeasureOnly, zcopy.MeasureOnly = true, true
	}
	if !p.refuses(familyDirect, pipelineName, p.untuned().with(ppln)) {
		p.second = append(p.second, ppln, zcopy)
	}
}

// pinnedInProduction is what one rank pins if every client's transfer is under way on an aged server.
func pinnedInProduction(job Job, env ucxenv.Pair) unit.Bytes {
	return trial.Pinned(env, job.Transfer.Aged, max(job.Concurrency, job.Transfer.Inflight))
}

func (p *proposals) concurrency() {
	if p.transport == trial.Builtin {
		p.skip(familyConcurrency, result.Skip{Setting: ucxenv.MaxIOV, Cause: result.NeedsUCX})
		p.skip(familyConcurrency, result.Skip{Setting: ucxenv.MaxRMARails, Cause: result.NeedsUCX})
		return
	}
	const iovs, nixlRails = "16", 2 // the first as in the configs that people paste
	p.second = append(p.second, variableKnob(familyConcurrency, ucxenv.MaxIOV, iovs))
	switch paths := len(p.link.Paths); {
	case paths <= 1:
		p.skip(familyConcurrency, result.Skip{Setting: ucxenv.MaxRMARails, Cause: result.NeedsSecondLink})
	case !stripes(p.harness):
		p.skip(familyConcurrency, result.Skip{Setting: ucxenv.MaxRMARails, Cause: result.UsesOneLink})
	case paths > nixlRails:
		p.first = append(p.first, variableKnob(familyConcurrency, ucxenv.MaxRMARails, strconv.Itoa(paths)))
	}
}

// stripes reports whether UCX spreads this transfer over several devices.
func stripes(r *harness) bool {
	return r.transport != trial.Builtin && r.Memory == Host && r.Transfer.Op == profiles.Write
}

// buffers proposes fixed socket buffers only where the window is the limit, since fixing them turns autotuning off.
func (p *proposals) buffers() {
	link := p.link
	if link.SingleFlowLimit != probe.LimitWindow {
		return
	}
	// The kernel doubles what is asked for, and spends about half of that on bookkeeping.
	window := link.SingleFlow.BytesIn(link.RTT.Std())
	const mostUseful = 64 * unit.MiB
	allowed := min(link.Prefill.MaxSendBuffer, link.Prefill.MaxRecvBuffer, link.Decode.MaxSendBuffer, link.Decode.MaxRecvBuffer, mostUseful)
	if allowed <= window {
		p.skip(familyBuffers, result.Skip{Setting: "larger buffers", Cause: result.KernelClamps, Size: allowed})
		return
	}
	size := ucxenv.FormatSize(1 << (bits.Len64(uint64(allowed)) - 1))
	p.first = append(p.first, knob{
		Knob: race.Knob{Name: "buffers " + size, Slot: familyBuffers}, family: familyBuffers,
		env: ucxenv.Both(ucxenv.Set{ucxenv.SendBuffer: size, ucxenv.RecvBuffer: size}),
	})
}
