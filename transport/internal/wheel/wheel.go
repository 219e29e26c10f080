// Package wheel finds the NIXL wheel that an engine on this host would import.
package wheel

import (
	"cmp"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
)

// Find gives the first file that matches pattern in the wheel, or "". In pattern, NAME stands for the wheel's package.
// A package without the file was built from source, and uses the system's libraries.
func Find(ctx context.Context, pattern string) string {
	var firstMajor string // stands in where an environment has no torch
	for _, path := range importPaths(ctx) {
		major := cmp.Or(cudaMajor(path), firstMajor)
		firstMajor = cmp.Or(firstMajor, major)
		for _, name := range packages(major) {
			if found := first(path, strings.ReplaceAll(pattern, "NAME", name)); found != "" || first(path, name) != "" {
				return found
			}
		}
	}
	return ""
}

// An importPath is the folders in which one Python looks for packages.
type importPath []string

func first(path importPath, pattern string) string {
	for _, dir := range path {
		if found, _ := filepath.Glob(filepath.Join(dir, pattern)); len(found) > 0 {
			return found[0]
		}
	}
	return ""
}

// importPaths asks the Python on PATH, and adds the environments that engine images keep off it.
func importPaths(ctx context.Context) []importPath {
	const pythonWait = 3 * time.Second
	ctx, cancel := context.WithTimeout(ctx, pythonWait)
	defer cancel()
	python := exec.CommandContext(ctx, "python3", "-c", "import sys; print('\\n'.join(sys.path))")
	python.WaitDelay = time.Second
	out, _ := python.Output() // no Python means no wheel
	paths := []importPath{slices.DeleteFunc(strings.Split(string(out), "\n"), func(dir string) bool { return !filepath.IsAbs(dir) })}
	for _, prefix := range []string{os.Getenv("VIRTUAL_ENV"), os.Getenv("CONDA_PREFIX"), "/opt/*", "/opt/*/venv"} {
		if prefix != "" {
			found, _ := filepath.Glob(filepath.Join(prefix, "lib", "python3*", "site-packages"))
			for _, dir := range found {
				if !slices.Contains(paths[0], dir) {
					paths = append(paths, importPath{dir})
				}
			}
		}
	}
	return paths
}

var torchCUDA = regexp.MustCompile(`(?m)^cuda\b[^=\n]*=\s*['"](\d+)\.`)

// cudaMajor is that of the Python's torch, or "".
func cudaMajor(path importPath) string {
	version, _ := os.ReadFile(first(path, "torch/version.py")) // without it, none is known
	if match := torchCUDA.FindSubmatch(version); match != nil {
		return string(match[1])
	}
	return ""
}

// packages lists the wheels that the nixl package would take: only that of torch's CUDA major, and without torch
// the newest. Up to NIXL 0.7.0 there was one wheel, named nixl, for CUDA 12.
func packages(major string) []string {
	switch major {
	case "":
		return []string{"nixl_cu13", "nixl_cu12", "nixl"}
	case "12":
		return []string{"nixl_cu12", "nixl"}
	}
	return []string{"nixl_cu" + major}
}
