// Package testenv finds what tests need from the machine. A test that lacks something is skipped with the
// reason, or fails where KVTUNE_TEST_REQUIRE is set, so that CI cannot pass by skipping.
package testenv

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
)

// UCXVersions are the releases that .ci/install-tools sets up, oldest first.
var UCXVersions = []string{"1.18.1", "1.20.1", "1.22.0"}

// Missing ends a test that cannot run here.
func Missing(tb testing.TB, what string) {
	tb.Helper()
	if os.Getenv("KVTUNE_TEST_REQUIRE") != "" {
		tb.Fatalf("needs %s", what)
	}
	tb.Skipf("needs %s", what)
}

// Long skips a test that needs the machine to itself for a whole search, a cluster or a release build,
// unless KVTUNE_TEST_LONG is set, as it is by .ci/run.
func Long(tb testing.TB) {
	tb.Helper()
	if os.Getenv("KVTUNE_TEST_LONG") == "" || testing.Short() {
		tb.Skip("takes long; run it with KVTUNE_TEST_LONG=1 go test -timeout 30m, and without -short")
	}
}

// Root ends the test unless it runs as root.
func Root(tb testing.TB) {
	tb.Helper()
	if os.Geteuid() != 0 {
		Missing(tb, "root")
	}
}

// toolsDir is where .ci/install-tools puts what the system's packages lack.
func toolsDir() string {
	if dir := os.Getenv("KVTUNE_TEST_TOOLS"); dir != "" {
		return dir
	}
	cache, _ := os.UserCacheDir() // without one, every lookup fails and says what is missing
	return filepath.Join(cache, "kvtune-test")
}

// Program gives the path of a program from the test tools or PATH.
func Program(tb testing.TB, name string) string {
	tb.Helper()
	for _, candidate := range []string{filepath.Join(toolsDir(), "bin", name), name, "/usr/sbin/" + name} {
		if path, err := exec.LookPath(candidate); err == nil {
			return path
		}
	}
	Missing(tb, name+" (.ci/install-tools installs it)")
	return ""
}

// A UCX is an installed release of the real library.
type UCX struct{ Dir string }

// FindUCX gives one of UCXVersions.
func FindUCX(tb testing.TB, version string) UCX {
	tb.Helper()
	u := UCX{Dir: filepath.Join(toolsDir(), "ucx-"+version)}
	if _, err := os.Stat(u.Reference()); err != nil {
		Missing(tb, "UCX "+version+" (.ci/install-tools installs it)")
	}
	return u
}

// NewestUCX gives the last of UCXVersions.
func NewestUCX(tb testing.TB) UCX {
	tb.Helper()
	return FindUCX(tb, UCXVersions[len(UCXVersions)-1])
}

// Library is the path of libucp.
func (u UCX) Library() string { return filepath.Join(u.Dir, "lib", "libucp.so.0") }

// Info is the path of ucx_info.
func (u UCX) Info() string { return filepath.Join(u.Dir, "bin", "ucx_info") }

// Reference is the path of the C program that posts transfers without any of kvtune's code.
func (u UCX) Reference() string { return filepath.Join(u.Dir, "ucxref") }

// StandInEngine is the path of a program that moves KV through this UCX, and has vLLM's metrics.
func (u UCX) StandInEngine() string { return filepath.Join(u.Dir, "enginesim") }

// StandInNIXL is the path of a library that has NIXL's C interface, and moves bytes through this UCX.
func (u UCX) StandInNIXL() string { return filepath.Join(u.Dir, "nixlsim", "libnixl_capi.so") }

// RealNIXL gives the library in KVTUNE_NIXL_LIB. No package registry has NIXL, so without it the test is skipped even in CI.
func RealNIXL(tb testing.TB) string {
	tb.Helper()
	library := os.Getenv("KVTUNE_NIXL_LIB")
	if library == "" {
		tb.Skip("needs real NIXL, named by KVTUNE_NIXL_LIB")
	}
	return library
}

// EachNIXL runs a test on the stand-in, and on real NIXL if there is one.
func EachNIXL(t *testing.T, test func(t *testing.T, library string)) {
	t.Run("stand-in", func(t *testing.T) { test(t, NewestUCX(t).StandInNIXL()) })
	t.Run("real", func(t *testing.T) { test(t, RealNIXL(t)) })
}

// StandInDir holds the stand-in CUDA driver.
func (u UCX) StandInDir() string { return filepath.Join(u.Dir, "cudasim") }

// StandInCUDA is the env under which a process finds the stand-in CUDA driver.
func (u UCX) StandInCUDA() []string {
	return []string{"LD_LIBRARY_PATH=" + u.StandInDir(), "CUDASIM_COPY_US=10"}
}

// MultipathLibrary gives the path of libmptcpwrap, on a kernel that has Multipath TCP.
func MultipathLibrary(tb testing.TB) string {
	tb.Helper()
	paths, _ := filepath.Glob("/usr/lib/*/mptcpize/libmptcpwrap.so.0") // the pattern is well-formed
	if _, err := os.Stat("/proc/sys/net/mptcp"); err != nil || len(paths) == 0 {
		Missing(tb, "a kernel with Multipath TCP, and libmptcpwrap0")
	}
	return paths[0]
}

// PythonWithZeroMQ gives the system's Python, which its packages are for.
func PythonWithZeroMQ(tb testing.TB) string {
	tb.Helper()
	const python = "/usr/bin/python3"
	if exec.Command(python, "-c", "import zmq").Run() != nil {
		Missing(tb, "python3-zmq")
	}
	return python
}
