package transport

import "github.com/kvtune/kvtune/profiles"

// A ring lays copies of a slice one after another in the window. Transfers take its descriptors in turn, so that they move
// through the whole window and not through one part that a CPU cache could hold.
type ring struct {
	chunks  []profiles.List
	spans   []Span // a whole number of slices
	next    int
	reached Bytes // everything below has been part of a descriptor that was taken
}

func newRing(chunks []profiles.List) *ring {
	r, slice := &ring{chunks: chunks}, joined(chunks)
	// Going round the window twice uses all of it, also where a slice is more than half as long.
	const mostRepeats = 256
	repeats := max(1, min(int(2*WindowSize/slice.Bytes()), maxPosted/slice.Count(), mostRepeats))
	var offset Bytes
	for range repeats {
		for _, group := range slice {
			for range group.Count {
				if offset+group.Size > WindowSize {
					offset = 0
				}
				r.spans = append(r.spans, Span{Offset: offset, Size: group.Size})
				offset += group.Size
			}
		}
	}
	return r
}

// take gives the descriptors of the next chunk, and the index of the first.
func (r *ring) take(count int) (first int, spans []Span) {
	first, r.next = r.next, (r.next+count)%len(r.spans)
	spans = r.spans[first : first+count]
	for _, span := range spans {
		r.reached = max(r.reached, span.Offset+span.Size)
	}
	return first, spans
}
