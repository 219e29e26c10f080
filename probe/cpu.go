package probe

import (
	"context"
	"errors"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/prometheus/procfs"
)

// loadWindow is ten of the ticks in which the kernel counts CPU time.
const loadWindow = 100 * time.Millisecond

func processCPUTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only on bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// ticks is the time so far of each core, by its number.
type ticks map[int64]procfs.CPUStat

func (s *survey) ticks() ticks {
	proc, err := s.proc()
	if err != nil {
		return nil
	}
	stat, _ := proc.Stat() // no cores means unknown
	return stat.CPU
}

// since gives the share of all CPU time that was in use, and the largest share that one core spent on interrupts.
func (t ticks) since(before ticks) (busy, interrupts float64, known bool) {
	var allUsed, all float64
	for core, now := range t {
		then := before[core]
		serving := max((now.IRQ+now.SoftIRQ)-(then.IRQ+then.SoftIRQ), 0)
		used := serving + max((now.User+now.Nice+now.System+now.Steal)-(then.User+then.Nice+then.System+then.Steal), 0)
		// The kernel's iowait can run backwards.
		if total := used + max(now.Idle+now.Iowait-then.Idle-then.Iowait, 0); total > 0 && len(before) > 0 {
			allUsed, all, interrupts = allUsed+used, all+total, max(interrupts, serving/total)
		}
	}
	if all == 0 {
		return 0, 0, false
	}
	return hundredths(allUsed / all), hundredths(interrupts), true
}

func (s *survey) readCPULoad(ctx context.Context) {
	before := s.ticks()
	select {
	case <-ctx.Done():
	case <-time.After(loadWindow):
	}
	if busy, _, known := s.ticks().since(before); known {
		s.host.CPU.Busy = &busy
	} else {
		s.markUnchecked("CPU load", errors.New("/proc/stat does not count it"))
	}
}

// A cgroup is the directory of the group whose CPU quota binds this process, or "" if none does.
type cgroup string

func (s *survey) readCgroup(proc procfs.FS) {
	mount, group, err := s.findCgroup(proc)
	if err != nil {
		s.markUnchecked("CPU quota and throttling", err)
		return
	}
	// Any ancestor may set the quota. In a container the group's own directory is often the mount itself.
	for ; ; group = path.Dir(group) {
		dir := cgroup(path.Join(mount, group))
		if quota := dir.quota(); quota > 0 && (s.cgroup == "" || quota < s.host.CPU.Quota) {
			s.cgroup, s.host.CPU.Quota = dir, quota
		}
		if group == "/" {
			return
		}
	}
}

func (s *survey) findCgroup(proc procfs.FS) (mount, group string, err error) {
	self, err := proc.Self()
	if err != nil {
		return "", "", err
	}
	groups, err := self.Cgroups()
	if err != nil {
		return "", "", err
	}
	mount, group = s.path("sys/fs/cgroup"), "/"
	for _, g := range groups {
		if slices.Contains(g.Controllers, "cpu") { // version 1
			mount, group = s.path("sys/fs/cgroup/cpu"), g.Path
			break
		}
		if g.HierarchyID == 0 {
			group = g.Path
		}
	}
	if _, err := os.Stat(path.Join(mount, "cgroup.procs")); err != nil {
		return "", "", errors.New("no cgroup is mounted at /sys/fs/cgroup")
	}
	return mount, path.Join("/", group), nil
}

// quota is in cores, and not above 0 where there is none.
func (c cgroup) quota() float64 {
	line, err := readLine(string(c), "cpu.max")
	allowed, period, _ := strings.Cut(line, " ")
	if err != nil {
		allowed, _ = readLine(string(c), "cpu.cfs_quota_us")
		period, _ = readLine(string(c), "cpu.cfs_period_us")
	}
	microseconds, _ := strconv.ParseInt(allowed, 10, 64) // "max" and a missing file read as 0
	perPeriod, _ := strconv.ParseInt(period, 10, 64)
	if perPeriod <= 0 {
		return 0
	}
	return float64(microseconds) / float64(perPeriod)
}

// periods counts a cgroup's scheduling periods, and those in which its quota ran out.
type periods struct{ all, throttled int64 }

func (c cgroup) periods() (p periods) {
	if c == "" {
		return p
	}
	stat, _ := readLine(string(c), "cpu.stat") // it stands beside the quota that was read
	for line := range strings.Lines(stat) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), " ")
		switch count, _ := strconv.ParseInt(value, 10, 64); name {
		case "nr_periods":
			p.all = count
		case "nr_throttled":
			p.throttled = count
		}
	}
	return p
}

func (p periods) throttledSince(before periods) float64 {
	return hundredths(float64(p.throttled-before.throttled) / float64(max(p.all-before.all, 1)))
}
