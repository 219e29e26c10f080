//go:build !linux

package trial

import "os"

func selfPath() string {
	path, _ := os.Executable() // starting the child then fails, with a message
	return path
}

// HideMemory has nothing to do outside Linux.
func HideMemory() error { return nil }
