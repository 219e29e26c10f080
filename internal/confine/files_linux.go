package confine

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"syscall"

	"github.com/landlock-lsm/go-landlock/landlock"
	ll "github.com/landlock-lsm/go-landlock/landlock/syscall"
	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
)

// What UCX, NIXL and the CUDA driver open besides their libraries, as patterns. Other processes' folders in /proc are not among it.
var (
	readable = []string{
		"/lib*", "/usr/lib*", "/usr/local/cuda*", "/usr/local/nvidia", "/sys",
		"/etc/ld.so.*", "/etc/localtime", "/etc/machine-id", "/etc/ucx", "/etc/nixl.cfg", "/etc/libibverbs.d",
		"/proc/sys", "/proc/driver", "/proc/cpuinfo", "/proc/meminfo", "/proc/stat", "/proc/devices", "/proc/modules", "/proc/filesystems",
	}
	// The CUDA driver names its threads through /proc/self, and does not start if it cannot.
	writable = []string{"/proc/self", "/dev/null", "/dev/zero", "/dev/urandom", "/dev/nvidia*", "/dev/dxg", "/dev/gdrdrv", "/dev/infiniband"}
)

const self = "/proc/self/exe"

// FileGap is "" where ExecWithoutUserFiles can work.
func FileGap() Gap {
	if _, err := ll.LandlockGetABIVersion(); err != nil {
		return Gap(fmt.Sprintf("the kernel gives no Landlock (%v), so a trial can open its user's files", err))
	}
	return ""
}

// Libraries lists the files whose code this process has loaded.
func Libraries() []string {
	var files []string
	if process, err := procfs.Self(); err == nil {
		regions, _ := process.ProcMaps() // without them, a confined start fails and is reported
		for _, region := range regions {
			if region.Perms.Execute && filepath.IsAbs(region.Pathname) && !slices.Contains(files, region.Pathname) {
				files = append(files, region.Pathname)
			}
		}
	}
	return files
}

// ExecWithoutUserFiles replaces this process by a new run of the same program, which can open only the given libraries and
// the system's files. The exec is needed because most kernels apply Landlock only to the calling thread, which would leave
// a driver's threads unconfined.
func ExecWithoutUserFiles(libraries []string, argv ...string) error {
	rules := []landlock.Rule{landlock.ROFiles(self)}
	for _, library := range libraries {
		folder := filepath.Dir(library)
		rules = append(rules, landlock.ROFiles(library, filepath.Join(folder, "../etc/ucx/ucx.conf")).IgnoreIfMissing(),
			landlock.PathAccess(ll.AccessFSReadDir, folder).IgnoreIfMissing()) // UCX and NIXL list their modules
	}
	rules = slices.Concat(rules, matching(readable, landlock.RODirs, landlock.ROFiles), matching(writable, landlock.RWDirs, landlock.RWFiles))
	// Later versions also judge a device's ioctls, which a GPU needs in any case.
	ruleset, flags, err := landlock.V3.BestEffort().NewRulesetFD(rules...)
	if err != nil {
		return err
	}
	// Keep this folder open: the rule is tied to its inode, which the kernel could otherwise replace at any time.
	if _, err := unix.Open("/proc/self", unix.O_PATH, 0); err != nil {
		return err
	}
	runtime.LockOSThread()
	if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
		return err
	}
	if err := dropNetAdmin(); err != nil {
		return fmt.Errorf("giving up CAP_NET_ADMIN: %w", err)
	}
	if err := ll.LandlockRestrictSelf(ruleset, flags); err != nil {
		return fmt.Errorf("entering Landlock: %w", err)
	}
	return syscall.Exec(self, argv, os.Environ())
}

func matching(patterns []string, folders, files func(...string) landlock.FSRule) []landlock.Rule {
	var rules []landlock.Rule
	for _, pattern := range patterns {
		paths, _ := filepath.Glob(pattern) // the patterns are well-formed
		for _, path := range paths {
			if info, err := os.Stat(path); err == nil && info.IsDir() {
				rules = append(rules, folders(path))
			} else if err == nil {
				rules = append(rules, files(path))
			}
		}
	}
	return rules
}
