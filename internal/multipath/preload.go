package multipath

import (
	"errors"
	"path/filepath"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
)

const (
	// PreloadVariable makes a program load a library before its own.
	PreloadVariable = "LD_PRELOAD"
	// LibraryName is the library that turns a program's TCP sockets into MPTCP ones. Under it, a kernel without MPTCP opens none at all.
	LibraryName = "libmptcpwrap.so.0"
	// Packages are what Debian and Ubuntu call the packages that a set-up needs.
	Packages = "iproute2 libmptcpwrap0"
)

// LibraryPatterns are where distributions and mptcpd's own build put the library.
func LibraryPatterns() []string {
	return []string{"/usr/lib/*/mptcpize/" + LibraryName, "/usr/lib*/mptcpize/" + LibraryName, "/usr/local/lib/mptcpize/" + LibraryName}
}

// IsLibrary reports whether a path, or a list of them, names the library.
func IsLibrary(paths string) bool { return strings.Contains(paths, "libmptcpwrap") }

func findLibrary() (string, error) {
	for _, pattern := range LibraryPatterns() {
		if paths, _ := filepath.Glob(pattern); len(paths) > 0 { // the patterns are well-formed
			return paths[0], nil
		}
	}
	return "", finding.WithHint(errors.New("--multipath needs "+LibraryName+", and this host has none"),
		"install libmptcpwrap0 (Debian, Ubuntu) or mptcpd (Fedora, RHEL), or name the library with --multipath-lib")
}
