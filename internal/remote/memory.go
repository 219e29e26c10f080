package remote

import (
	"cmp"
	"strconv"

	"github.com/kvtune/kvtune/internal/unit"
)

// freeMemory reads the words of /proc/meminfo, or those of a cgroup's limit, usage and memory.stat, in either version.
// It gives at least a byte where it gives anything.
func freeMemory(words []string) (free unit.Bytes, known bool) {
	if len(words) < 2 {
		return 0, false
	}
	number := func(word string) unit.Bytes {
		n, _ := strconv.ParseInt(word, 10, 64) // "max" is no limit
		return unit.Bytes(n)
	}
	named := map[string]unit.Bytes{}
	for i, word := range words[1:] {
		named[words[i]] = number(word)
	}
	if available, isHost := named["MemAvailable:"]; isHost {
		return max(available*unit.KiB, 1), true
	}
	// An engine's cgroup is often full of page cache from its model's files, which the kernel drops when it must. Only
	// mapped files count as in use.
	stat := func(name string) unit.Bytes { return cmp.Or(named["total_"+name], named[name]) }
	cache := stat("inactive_file") + max(stat("active_file")-stat("mapped_file")-stat("file_mapped"), 0)
	limit, used := number(words[0]), number(words[1])
	return max(limit-max(used-cache, 0), 1), limit > 0 && limit < 1024*unit.TiB // version 1 has a huge number for none
}
