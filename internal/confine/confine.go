// Package confine takes from a trial process what it does not need: strangers' connections, the user's files,
// other programs and processes. None of it needs root.
package confine

import (
	"os"
	"strconv"
)

// A Gap is a protection that this host cannot give, as a clause.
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
