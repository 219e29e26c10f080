package multipath

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/netstat"
	"github.com/kvtune/kvtune/internal/unit"
)

// KernelSupport reads whether the kernel whose /proc is under root can do MPTCP.
func KernelSupport(root string) Support {
	enabled, err := os.ReadFile(filepath.Join(root, enabledPath))
	if _, hidden := os.Stat(filepath.Join(root, receiveBufferPath)); errors.Is(err, fs.ErrNotExist) && hidden == nil {
		return Absent
	}
	return map[string]Support{"1": Enabled, "0": Disabled}[strings.TrimSpace(string(enabled))]
}

// Counters are the kernel's, for all MPTCP connections of a network namespace.
type Counters struct {
	// Fallbacks are connections that asked for MPTCP and went on as plain TCP.
	Fallbacks uint64 `json:"fallbacks,omitzero"`
	// Drops are packets that a flow delivered and MPTCP threw away. The flow has acknowledged them, so each waits for a timeout.
	Drops uint64 `json:"drops,omitzero"`
}

// CountersIn reads the text of /proc/net/netstat. A kernel has only some of these names.
func CountersIn(text string) Counters {
	all := netstat.Counters(text, "MPTcpExt")
	sum := func(names ...string) (total uint64) {
		for _, name := range names {
			total += all[name]
		}
		return total
	}
	return Counters{
		Fallbacks: sum("MPCapableFallbackSYNACK", "MPCapableFallbackACK", "MPCapableSYNTXDrop", "MPCapableSYNTXDisabled", "MPCapableDataFallback", "DssFallback"),
		Drops:     sum("NoDSSInWindow", "RcvPruned", "OFOPruned", "BacklogDrop"),
	}
}

// Since is how far the counters have risen.
func (c Counters) Since(before Counters) Counters {
	return Counters{c.Fallbacks - min(c.Fallbacks, before.Fallbacks), c.Drops - min(c.Drops, before.Drops)}
}

// Traffic is what MPTCP did during a trial.
type Traffic struct {
	// The flows of the busiest connection: those that carried its data, and all that it had.
	Flows  int `json:"flows,omitzero"`
	Opened int `json:"opened_flows,omitzero"`
	Counters
}

// With joins what the two ends saw.
func (t Traffic) With(other Traffic) Traffic {
	return Traffic{max(t.Flows, other.Flows), max(t.Opened, other.Opened), Counters{t.Fallbacks + other.Fallbacks, t.Drops + other.Drops}}
}

// Carrying counts the flows of one connection that moved a real share of its bytes, and not only acknowledgements.
func Carrying(moved []unit.Bytes) int {
	const smallestShare = 20 // of the busiest flow's bytes
	if len(moved) == 0 {
		return 0
	}
	least := max(1, slices.Max(moved)/smallestShare)
	return len(slices.DeleteFunc(slices.Clone(moved), func(b unit.Bytes) bool { return b < least }))
}
