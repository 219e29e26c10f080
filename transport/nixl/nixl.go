// Package nixl is the transport backend that drives real NIXL, through its C interface, loaded at run time.
// It makes the calls that the engines make: an agent with a progress thread for each rank, prepared descriptor
// lists, requests by index with a notification, and a poll each millisecond. Buffers are host or CUDA memory.
//
// The warnings of package ucx hold here too: run each replay in a process of its own, and whoever reaches a
// worker's port can read and write that process's memory.
package nixl

import (
	"context"
	"os"
	"path/filepath"

	"github.com/kvtune/kvtune/transport"
	"github.com/kvtune/kvtune/transport/internal/wheel"
	"github.com/kvtune/kvtune/transport/ucx"
)

// Options choose the library and the memory.
type Options struct {
	// Library is a path of libnixl_capi.so, or a name for the dynamic loader; see FindLibrary.
	// A NIXL that was installed from source also needs that file's folder in LD_LIBRARY_PATH.
	Library  string
	GPU      bool // keep the window in CUDA memory
	GPUIndex int
	Role     transport.Role
}

// Info describes what was loaded.
type Info struct {
	Library string   // the file that the loader chose
	UCX     ucx.Info // that NIXL's plugin brought in
}

// PluginDir is the variable with which NIXL is told to look for its plugins elsewhere than beside itself.
const PluginDir = "NIXL_PLUGIN_DIR"

const libraryName = "libnixl_capi.so"

// FindLibrary names the NIXL that an engine on this host would load: the one in the wheel of its Python,
// else the system's. Whether that exists shows when it is opened.
func FindLibrary(ctx context.Context) string {
	if library := wheel.Find(ctx, ".NAME.mesonpy.libs/"+libraryName); library != "" {
		return library
	}
	// NIXL's own default prefix, and those of the Dynamo and llm-d images.
	folders := []string{"/opt/nvidia/nvda_nixl/lib*", "/usr/local/nixl/lib*", "/opt/nixl/lib*"}
	if plugins := os.Getenv(PluginDir); filepath.IsAbs(plugins) {
		folders = append([]string{filepath.Join(plugins, "..")}, folders...)
	}
	for _, folder := range folders {
		for _, below := range []string{"", "*-linux-gnu"} {
			if found, _ := filepath.Glob(filepath.Join(folder, below, libraryName)); len(found) > 0 {
				return found[0]
			}
		}
	}
	return libraryName
}
