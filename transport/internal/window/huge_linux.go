package window

import "golang.org/x/sys/unix"

// preferHugePages shortens each trial: filling the window takes 64 page faults in place of 32,768.
func preferHugePages(memory []byte) { _ = unix.Madvise(memory, unix.MADV_HUGEPAGE) }
