// Package confine sandboxes a trial process: it takes no connections from other hosts than its peer, and has no access to
// the user's files, other programs or other processes. None of this needs root.
package confine

import (
	"os"
	"strconv"
)

// A Gap describes a protection that this host cannot give, in words that fit into a sentence.
type Gap string

// EachFile visits every descriptor that this process has open.
func EachFile(visit func(file int)) {
	entries, _ := os.ReadDir("/dev/fd") // every system that runs trials has it
	for _, entry := range entries {
		if file, err := strconv.Atoi(entry.Name()); err == nil {
			visit(file)
		}
	}
}
