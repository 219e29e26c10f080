package result

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// Fleet is what a run on many nodes adds to a Result. The Result's link, candidates and rate are those of
// the pair that was tuned on, and its env is for every node.
type Fleet struct {
	Nodes       []Node   `json:"nodes,omitempty"` // by rank
	TunedOn     *Ranks   `json:"tuned_on,omitempty"`
	Pairs       []Pair   `json:"pairs,omitempty"`        // one for each pair measured
	FailedPairs []Pair   `json:"failed_pairs,omitempty"` // tried, and with a Failure in place of a rate
	FanIn       *FanIn   `json:"fan_in,omitempty"`
	Coverage    Coverage `json:"coverage,omitzero"`
}

// IsFleet reports whether the result is that of a run on many nodes.
func (f *Fleet) IsFleet() bool { return len(f.Nodes) > 0 }

// NodesOf lists the nodes of a role: the rows, or the columns, of the pair matrix.
func (f *Fleet) NodesOf(role unit.Role) []Node {
	return slices.DeleteFunc(slices.Clone(f.Nodes), func(n Node) bool { return n.Role != role })
}

// Pair finds a pair that was measured or that failed. It is nil for one that was not tried.
func (f *Fleet) Pair(prefill, decode int) *Pair {
	for _, pairs := range [][]Pair{f.Pairs, f.FailedPairs} {
		if i := slices.IndexFunc(pairs, func(p Pair) bool { return p.Ranks == Ranks{prefill, decode} }); i >= 0 {
			return &pairs[i]
		}
	}
	return nil
}

// SlowestPair is the measured pair with the lowest rate on its slower server, or nil if none was measured.
func (f *Fleet) SlowestPair() *Pair {
	if len(f.Pairs) == 0 {
		return nil
	}
	return new(slices.MinFunc(f.Pairs, func(a, b Pair) int { return cmp.Compare(a.Slowest(), b.Slowest()) }))
}

// A Node is one member of the job.
type Node struct {
	Rank int       `json:"rank"`
	Host string    `json:"host"`           // as the job lists it
	Name string    `json:"name,omitempty"` // as it calls itself
	Role unit.Role `json:"role,omitempty"` // absent for a node that was left out, such as a router
	Dead string    `json:"dead,omitempty"` // how it was lost, or that it never started
	Slow bool      `json:"slow,omitempty"`
	NIXL string    `json:"nixl_library,omitempty"`
	UCX  string    `json:"ucx_version,omitempty"`
	GPU  string    `json:"gpu,omitempty"`
	// Env is what this node needs besides the env of its role. Need is the reason, and Why the same in words.
	Env  ucxenv.Set `json:"env,omitempty"`
	Need *Need      `json:"need,omitempty"`
	Why  string     `json:"why,omitempty"`
}

func (n Node) String() string { return fmt.Sprintf("rank %d (%s)", n.Rank, n.Host) }

// Ranks name a pair of nodes.
type Ranks struct {
	Prefill int `json:"prefill"`
	Decode  int `json:"decode"`
}

// Of is the rank at one end.
func (r Ranks) Of(role unit.Role) int {
	if role == unit.Prefill {
		return r.Prefill
	}
	return r.Decode
}

func (r Ranks) String() string { return fmt.Sprintf("rank %d to rank %d", r.Prefill, r.Decode) }

// A Pair is the tuned env, measured between two nodes.
type Pair struct {
	Ranks
	Rate        unit.Rate     `json:"gbps,omitzero"` // the median of Fresh
	Fresh       unit.Estimate `json:"fresh,omitzero"`
	AgedRate    unit.Rate     `json:"aged_gbps,omitzero"`
	DefaultRate unit.Rate     `json:"default_gbps,omitzero"` // under UCX's defaults
	Basis       unit.Basis    `json:"basis,omitempty"`
	Slow        bool          `json:"slow,omitempty"` // well below the other pairs
	Failure     string        `json:"failure,omitempty"`
}

// Slowest is the lower of the fresh and the aged rate.
func (p Pair) Slowest() unit.Rate { return Slower(p.Rate, p.AgedRate) }

// FanIn is many prefill nodes sending to one decode node at once.
type FanIn struct {
	Decode  int        `json:"decode"`
	Rate    unit.Rate  `json:"gbps"` // of all senders together
	Basis   unit.Basis `json:"basis"`
	Senders []Sender   `json:"senders"`
}

// A Sender is one prefill node's part in a FanIn.
type Sender struct {
	Prefill int       `json:"prefill"`
	Rate    unit.Rate `json:"gbps"`
}

// Coverage says how much of a fleet was measured.
type Coverage struct {
	Pairs   int  `json:"pairs"`   // that the fleet has
	Tried   int  `json:"tried"`   // measured or failed
	Rounds  int  `json:"rounds"`  // of disjoint pairs
	Sampled bool `json:"sampled"` // the budget did not allow every pair
}
