// Package ucx is the transport backend that drives the real libucp, loaded at run time, with the calls
// that NIXL's UCX backend makes. Buffers are host memory, or CUDA memory where there is a driver.
//
// UCX reads its options from the environment of the process, and a bad pair of options crashes it,
// so run each replay in a process of its own. Whoever reaches a worker's port can read and write that
// process's memory.
package ucx

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/kvtune/kvtune/transport"
)

// Options choose the library and the memory.
type Options struct {
	Library  string // a path, or a name for the dynamic loader; see FindLibrary
	GPU      bool   // keep the window in CUDA memory
	GPUIndex int
	Role     transport.Role
}

// Info describes what was loaded.
type Info struct {
	Library string `json:"library"` // the file that the loader chose
	Version string `json:"version"`
	GPU     string `json:"gpu,omitempty"` // the name that the CUDA driver gives the device
}

// The minor versions of UCX 1 that kvtune is tested with.
const oldestMinor, newestMinor = 18, 22

// AtLeast reports whether the version is major.minor or later.
func (i Info) AtLeast(major, minor int) bool {
	parts := append(strings.Split(i.Version, "."), "")
	haveMajor, _ := strconv.Atoi(parts[0])
	haveMinor, _ := strconv.Atoi(parts[1])
	return haveMajor > major || (haveMajor == major && haveMinor >= minor)
}

// Untested reports whether the version is newer than any that kvtune is tested with.
func (i Info) Untested() bool { return i.AtLeast(1, newestMinor+1) }

func (i Info) supported() error {
	if !i.AtLeast(1, oldestMinor) {
		return fmt.Errorf("%s is UCX %s, and kvtune needs 1.%d or later", i.Library, i.Version, oldestMinor)
	}
	return nil
}
