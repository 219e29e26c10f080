package transport

import (
	"math"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

const (
	// A descriptor is cut only if it is larger than this, and never to less. It is still many segments
	// long, so each fragment on the wire is what it would have been.
	shortestCut = 8 * unit.MiB
	// longestSpan leaves room in the window for a second descriptor.
	longestSpan = WindowSize / 2
	// maxPosted bounds the descriptors in flight, for each of which UCX holds a request.
	maxPosted = 1 << 16
)

// pooled reports whether NIXL hands the list to its thread pool.
func (s Step) pooled() bool {
	return s.Threads.NumThreads > 0 && s.List.Count() >= s.Threads.SplitBatchSize
}

// chunkLength is the number of descriptors that NIXL posts on one endpoint in one go.
func (s Step) chunkLength() int {
	if !s.pooled() {
		return s.List.Count()
	}
	return max(s.List.Count()/s.Threads.NumThreads, s.Threads.SplitBatchSize)
}

// PoolWorkers is how many of NIXL's pool workers carry the list, for each pair. At zero, the shared worker carries it.
func (s Step) PoolWorkers() int {
	if !s.pooled() {
		return 0
	}
	return min(s.Threads.NumThreads, len(s.chunks())*s.Inflight)
}

// chunks cuts the list into consecutive pieces, as NIXL does. What is left over is a chunk of its own.
func (s Step) chunks() []profiles.List {
	var chunks []profiles.List
	length, room := s.chunkLength(), 0
	for _, group := range s.List {
		for left := group.Count; left > 0; {
			if room == 0 {
				chunks, room = append(chunks, nil), length
			}
			taken := min(left, room)
			last := &chunks[len(chunks)-1]
			*last = append(*last, profiles.Group{Count: taken, Size: group.Size})
			left, room = left-taken, room-taken
		}
	}
	return chunks
}

// largestShare is the most of the list that may be replayed at once.
func (s Step) largestShare(pairs int) float64 {
	return min(1, maxPosted/float64(s.List.Count()*s.Inflight*pairs))
}

// slice is about the given share of each chunk. It keeps the number of chunks and the descriptor sizes.
func (s Step) slice(share float64) []profiles.List {
	chunks := s.chunks()
	for _, chunk := range chunks {
		for i, group := range chunk {
			chunk[i] = shrink(group, share)
		}
	}
	return chunks
}

// SmallestSlice is the least that one pair replays at once, however slow the link.
func (s Step) SmallestSlice() Bytes { return joined(s.slice(0)).Bytes() }

func shrink(group profiles.Group, share float64) profiles.Group {
	pieces := group.Size.CeilDiv(longestSpan)
	size := group.Size / Bytes(pieces)
	wanted := float64(group.Count) * float64(pieces) * share
	if wanted < 1 && size > shortestCut {
		size = max(shortestCut, Bytes(float64(size)*wanted))
	}
	return profiles.Group{Count: max(1, int(math.Round(wanted))), Size: size}
}

// joined is all chunks as one list.
func joined(chunks []profiles.List) profiles.List {
	var list profiles.List
	for _, chunk := range chunks {
		for _, group := range chunk {
			if last := len(list) - 1; last >= 0 && list[last].Size == group.Size {
				list[last].Count += group.Count
			} else {
				list = append(list, group)
			}
		}
	}
	return list
}
