package process

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/kvtune/kvtune/internal/redact"
)

// A Thread wanted a CPU for most of the window. The figures are shares of the window.
type Thread struct {
	Name    string  `json:"name"`
	Running float64 `json:"running"`
	Waiting float64 `json:"waiting,omitzero"` // runnable, with no CPU free
}

type threadTimes struct {
	name             string
	running, waiting time.Duration
}

func (t Table) threadTimes(pid int) map[int]threadTimes {
	threads, _ := t.fs.AllThreads(pid) // none, once the process has ended
	times := map[int]threadTimes{}
	for _, thread := range threads {
		stat, err := thread.Stat()
		if err != nil || stat.State == "Z" {
			continue
		}
		schedstat, _ := thread.Schedstat() // a kernel without it shows no waiting
		times[thread.PID] = threadTimes{
			name:    stat.Comm,
			running: time.Duration(stat.CPUTime() * float64(time.Second)),
			waiting: time.Duration(schedstat.WaitingNanoseconds),
		}
	}
	return times
}

const busyShare = 0.5

func busyThreads(before, after map[int]threadTimes, window time.Duration, r *redact.Redactor) []Thread {
	var busy []Thread
	for id, now := range after {
		then := before[id]
		thread := Thread{
			Running: min(float64(now.running-then.running)/float64(window), 1),
			Waiting: min(float64(now.waiting-then.waiting)/float64(window), 1),
		}
		if thread.Running+thread.Waiting >= busyShare {
			thread.Name = r.Text(now.name)
			busy = append(busy, thread)
		}
	}
	slices.SortFunc(busy, func(a, b Thread) int { return cmp.Compare(b.Running, a.Running) })
	return busy
}

// cgroupFile reads a file of the process's CPU cgroup, version 2 or 1, or gives "".
func (t Table) cgroupFile(pid int, name string) string {
	proc, err := t.fs.Proc(pid)
	if err != nil {
		return ""
	}
	groups, _ := proc.Cgroups() // without them, the roots below are still right in a container
	var dirs []string
	for _, group := range groups {
		if len(group.Controllers) == 0 {
			dirs = append(dirs, group.Path)
		} else if slices.Contains(group.Controllers, "cpu") {
			dirs = append([]string{"cpu" + group.Path}, dirs...)
		}
	}
	// In a container, the mount's root is the container's own group. Seen from another namespace, a path starts with "..".
	for _, dir := range append(dirs, "cpu", "") {
		if strings.Contains(dir, "..") {
			continue
		}
		if data, err := os.ReadFile(t.path(pid, "root/sys/fs/cgroup", dir, name)); err == nil {
			return string(data)
		}
	}
	return ""
}

func (t Table) allowedCPUs(pid int) float64 {
	cpus := 0.0
	if proc, err := t.fs.Proc(pid); err == nil {
		status, _ := proc.NewStatus() // zero stands for unknown
		cpus = float64(len(status.CpusAllowedList))
	}
	limit := cmp.Or(t.cgroupFile(pid, "cpu.max"), t.cgroupFile(pid, "cpu.cfs_quota_us")+" "+t.cgroupFile(pid, "cpu.cfs_period_us"))
	var quota, period float64
	if _, err := fmt.Sscan(limit, &quota, &period); err == nil && quota > 0 && period > 0 {
		return min(cmp.Or(cpus, quota/period), quota/period)
	}
	return cpus
}

type cgroupPeriods struct{ all, throttled float64 }

func (t Table) cgroupPeriods(pid int) cgroupPeriods {
	counts := map[string]float64{}
	for line := range strings.Lines(t.cgroupFile(pid, "cpu.stat")) {
		name, count, _ := strings.Cut(strings.TrimSpace(line), " ")
		counts[name], _ = strconv.ParseFloat(count, 64) // the kernel writes only numbers
	}
	return cgroupPeriods{counts["nr_periods"], counts["nr_throttled"]}
}

func (p cgroupPeriods) throttledSince(before cgroupPeriods) float64 {
	if p.all <= before.all {
		return 0
	}
	return (p.throttled - before.throttled) / (p.all - before.all)
}
