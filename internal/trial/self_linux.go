package trial

import "golang.org/x/sys/unix"

// selfPath stays valid when the binary is replaced or removed while the agent runs.
func selfPath() string { return "/proc/self/exe" }

// hideMemory keeps other processes of the same user, a trial among them, out of this one's memory and environment.
func hideMemory() error { return unix.Prctl(unix.PR_SET_DUMPABLE, 0, 0, 0, 0) }
