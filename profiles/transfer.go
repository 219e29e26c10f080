package profiles

import "github.com/kvtune/kvtune/internal/unit"

// Bytes is a size.
type Bytes = unit.Bytes

// An Op says who starts a transfer. Either way the data flows from prefill to decode.
type Op string

// The two operations of NIXL.
const (
	Read  Op = "read"  // decode fetches
	Write Op = "write" // prefill pushes
)

// Initiator is the end that posts.
func (o Op) Initiator() unit.Role {
	if o == Write {
		return unit.Prefill
	}
	return unit.Decode
}

// A Group is Count descriptors of one Size. Each descriptor is one UCX get or put.
type Group struct {
	Count int   `json:"count"`
	Size  Bytes `json:"size"`
}

// A List is the descriptors that one rank posts at once, after NIXL has merged adjacent ones.
type List []Group

// Count is the number of descriptors.
func (l List) Count() int {
	count := 0
	for _, group := range l {
		count += group.Count
	}
	return count
}

// Bytes is the size of all descriptors together.
func (l List) Bytes() Bytes {
	var size Bytes
	for _, group := range l {
		size += Bytes(group.Count) * group.Size
	}
	return size
}

// Threads is how NIXL spreads a list over endpoints. A list of at least SplitBatchSize descriptors is cut
// into chunks for a pool of NumThreads workers; a shorter one goes out on the one shared worker.
type Threads struct {
	NumThreads     int `json:"num_threads"`
	SplitBatchSize int `json:"split_batch_size"`
}

// A Transfer is what crosses the link for one request.
type Transfer struct {
	Op              Op    `json:"op"`
	Bytes           Bytes `json:"bytes"`            // all ranks
	Descriptors     int   `json:"descriptors"`      // all ranks, on a server that has just started
	AgedDescriptors int   `json:"aged_descriptors"` // all ranks, once the KV cache is so fragmented that no two blocks are adjacent
	// ExposedBytes is the part that moves only after prefill has ended, and so adds to TTFT.
	ExposedBytes Bytes `json:"exposed_bytes"`

	Ranks int  `json:"ranks"` // pairs of ranks that send at the same time, each on its own sockets
	Posts int  `json:"posts"` // lists that each rank pair posts in turn; above 1 where prefill is chunked
	Fresh List `json:"fresh"` // the largest such list on a server that has just started
	Aged  List `json:"aged"`  // the same list once the KV cache is fragmented; equal to Fresh where that changes nothing

	Inflight int     `json:"inflight"` // transfers under way at once
	Threads  Threads `json:"threads"`  // the engine's own setting at the end that posts
}
