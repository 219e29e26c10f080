package engine

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/unit"
)

// A Transfer is how an engine moves one request's KV through NIXL.
type Transfer struct {
	Initiator unit.Role // the end that posts
	// Threads is what it asks of NIXL at that end unless told otherwise, and PassiveThreads at the other.
	Threads, PassiveThreads int
	// StrictSync has NIXL take one lock for all calls, and not one for reading and one for writing.
	StrictSync bool
	// HoldsEngine means that it posts and polls on the thread that runs decode.
	HoldsEngine bool

	BlockSize     int // in tokens, unless BlockSizeFlag says otherwise
	BlockSizeFlag string
	// ChunkSize is the tokens that it computes, and then sends, at a time. It is zero if it sends once prefill has ended.
	ChunkSize int
	// PrefixCache means that decode caches a shared prefix by default, so that it is not sent again.
	PrefixCache bool
	// EqualPages means that it gives all kinds of layer pages of one size, by putting more tokens in some blocks.
	EqualPages bool
	// ByToken means that it keeps a token's heads together, and a layer's whole convolution state.
	ByToken      bool
	Staging      Staging
	DataParallel DataParallel
	// Caveat says what in this description has not been checked, or is "".
	Caveat string
	// layouts are in order of release.
	layouts []layoutFrom

	// setting gives the engine's syntax for NIXL's thread pool. It is nil if the engine has none.
	setting func(threads, split int) Setting
}

// A Staging is how KV is gathered in a buffer before it is sent.
type Staging int

// The kinds of staging.
const (
	InPlace   Staging = iota // not at all
	ByBlock                  // one descriptor for each block, with all its layers
	ByRequest                // one descriptor for each pair of ranks
)

// DataParallel says which ranks attend to a request under data-parallel attention.
type DataParallel int

// The ways of counting.
const (
	BesideTP  DataParallel = iota // its TP size is that of one group, and the worker has that times its DP size
	WithinTP                      // its TP size is the whole worker's, which its DP size divides
	EveryRank                     // each of its TP ranks is a group
)

// SplitBatchSize is NIXL's default, which no engine changes.
const SplitBatchSize = 1024

// A Layout is how an engine lays K and V out in memory, which decides what NIXL can merge.
type Layout int

// The layouts.
const (
	Packed      Layout = iota // one region a layer, with K and V of a block side by side
	Separate                  // one region for K and one for V
	Interleaved               // K and V of a block side by side, but listed apart, so that no entries are adjacent
)

type layoutFrom struct {
	release
	Layout
}

// Layout is that of the given release, or of the newest for "".
func (t Transfer) Layout(version string) (layout Layout, err error) {
	r, err := parseRelease(version)
	for _, l := range t.layouts {
		if version == "" || r.atLeast(l.release) {
			layout = l.Layout
		}
	}
	return layout, err
}

// A Setting is the size of NIXL's thread pool, in the form that an engine takes. It goes on the workers that post
// transfers.
type Setting struct {
	// Variable is the environment variable that holds Value. It is empty for vLLM, where Value is the
	// kv_connector_extra_config object of --kv-transfer-config.
	Variable string `json:"variable,omitempty"`
	Value    string `json:"value"` // JSON
	Needs    string `json:"needs"` // such as "vLLM 0.34.0 or later"
	// from is the first release that takes it, going by the date of the pull request. An older one ignores it without a word.
	from release
}

// Setting gives the engine's form of a thread pool. It leaves out a split size that is NIXL's default, and is empty if the
// engine has no such setting.
func (e *Engine) Setting(threads, split int) Setting {
	if e.setting == nil {
		return Setting{}
	}
	s := e.setting(threads, split)
	s.Needs = fmt.Sprintf("%s %s or later", Of(e.Server).Title, s.from)
	return s
}

// IgnoredBy reports whether a version of the engine is known to be too old for the setting.
func (s Setting) IgnoredBy(version string) bool {
	r, err := parseRelease(version)
	return version != "" && err == nil && !r.atLeast(s.from)
}
