package ucx

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// systemLibrary is the name under which the dynamic loader finds an installed UCX.
const systemLibrary = "libucp.so.0"

// FindLibrary names the libucp that an engine on this host would load: the one in the NIXL wheel of
// its Python, else the system's. Whether that exists shows when it is opened.
func FindLibrary(ctx context.Context) string {
	for _, dir := range sitePackages(ctx) {
		if library := wheelLibrary(dir); library != "" {
			return library
		}
	}
	return systemLibrary
}

// sitePackages asks the Python on PATH, and adds the environments that engine images keep off it.
func sitePackages(ctx context.Context) []string {
	const pythonWait = 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, pythonWait)
	defer cancel()
	python := exec.CommandContext(ctx, "python3", "-c", "import sys; print('\\n'.join(sys.path))")
	python.WaitDelay = time.Second
	out, _ := python.Output() // no Python means no wheel
	dirs := slices.DeleteFunc(strings.Split(string(out), "\n"), func(dir string) bool { return !filepath.IsAbs(dir) })
	for _, prefix := range []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX"), "/opt/*", "/opt/*/venv"} {
		if prefix != "" {
			found, _ := filepath.Glob(filepath.Join(prefix, "lib", "python3*", "site-packages"))
			dirs = append(dirs, found...)
		}
	}
	return dirs
}

var torchCUDA = regexp.MustCompile(`(?m)^cuda\b[^=\n]*=\s*['"](\d+)\.`)

// wheelLibrary picks among the wheels as the nixl package does: by torch's CUDA version, else the newest.
func wheelLibrary(sitePackages string) string {
	folders := []string{"nixl_cu13.libs", "nixl_cu12.libs", "nixl*.libs"}
	version, _ := os.ReadFile(filepath.Join(sitePackages, "torch", "version.py"))
	if match := torchCUDA.FindSubmatch(version); match != nil {
		folders = slices.Insert(folders, 0, "nixl_cu"+string(match[1])+".libs")
	}
	for _, folder := range folders {
		if found, _ := filepath.Glob(filepath.Join(sitePackages, folder, "libucp*.so*")); len(found) > 0 {
			return found[0]
		}
	}
	return ""
}
