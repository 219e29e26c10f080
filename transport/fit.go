package transport

import (
	"math"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

const (
	// Under an Agent, one slice should last sliceShare of a step. NIXL's threads compete for locks and cores, and that
	// scheduling would decide the rate of a slice much shorter than 50 ms, or than 150 ms where the pool's threads take
	// part.
	sliceShare, shortestPooled = 0.6, 150 * time.Millisecond
	// shortestFitted is the least that a descriptor is cut to for an Agent. Only a slow link needs that.
	shortestFitted = 2 * unit.MiB
)

// fitted replaces each list by a slice of it that suits the step's time. NIXL splits a list by its length, and takes the
// threshold for that only at start-up. So the threshold is scaled down too, to one value at which every slice splits as
// its whole list would.
func (p Plan) fitted() Plan {
	p.Steps = slices.Clone(p.Steps)
	shares, split := make([]float64, len(p.Steps)), 1
	for i, s := range p.Steps {
		lasts := time.Duration(sliceShare * float64(s.Duration))
		if s.pooled() {
			lasts = max(lasts, min(shortestPooled, 2*s.Duration.Std()))
		}
		shares[i] = min(s.largestShare(p.Pairs), float64(s.Expected.BytesIn(lasts))/float64(s.List.Bytes())/float64(p.Pairs))
		switch {
		case !s.pooled():
			split = max(split, scaled(s.List.Count(), shares[i])+len(s.List))
		case s.chunkLength() == s.Threads.SplitBatchSize:
			split = max(split, scaled(s.chunkLength(), shares[i]))
		}
		if s.pooled() {
			split = max(split, len(s.List)) // so that each size of descriptor has room
		}
	}
	for i, s := range p.Steps {
		threshold, count := min(split, s.Threads.SplitBatchSize), scaled(s.List.Count(), shares[i])
		if s.pooled() {
			length := threshold
			if s.chunkLength() > s.Threads.SplitBatchSize {
				length = max(threshold, scaled(s.chunkLength(), shares[i]))
			}
			count = s.List.Count() * length / s.chunkLength()
		}
		p.Steps[i].List, p.Steps[i].Threads.SplitBatchSize = resized(s.List, count, shares[i]), threshold
	}
	return p
}

func scaled(count int, share float64) int { return max(1, int(math.Round(float64(count)*share))) }

// resized has count descriptors, or one of each size if that is more, in the proportions of list.
// Where that is well above the given share of the bytes, large descriptors are cut short.
func resized(list profiles.List, count int, share float64) profiles.List {
	slice, kept := slices.Clone(list), float64(count)/float64(list.Count())
	for i, group := range list {
		slice[i] = profiles.Group{Count: max(1, int(float64(group.Count)*kept)), Size: min(group.Size, longestSpan)}
		if fitting := float64(group.Size) * share / kept; fitting < float64(group.Size)/2 {
			slice[i].Size = min(slice[i].Size, max(shortestFitted, Bytes(fitting)))
		}
	}
	for range list {
		most := &slice[slices.Index(slice, slices.MaxFunc(slice, func(a, b profiles.Group) int { return a.Count - b.Count }))]
		most.Count = max(1, most.Count+count-slice.Count())
	}
	return slice
}
