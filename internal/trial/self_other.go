//go:build !linux

package trial

import "os"

func selfPath() string {
	path, _ := os.Executable() // starting the child then fails, with a message
	return path
}

// hideMemory has nothing to do outside Linux.
func hideMemory() error { return nil }
