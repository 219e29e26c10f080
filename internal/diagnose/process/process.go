// Package process looks at running workers through procfs and netlink.
// It only reads: it sends no signal, attaches to nothing and connects to none of their ports.
package process

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// A Snapshot is one process, watched for a short while.
type Snapshot struct {
	PID    int           `json:"pid"`
	Source string        `json:"source"`
	Config worker.Worker `json:"sheet"`
	// Instance names the pod or replica that it runs in, where that is known.
	Instance string `json:"instance,omitempty"`

	NIXL       string   `json:"nixl_library,omitempty"`
	Library    string   `json:"ucx_library,omitempty"`
	CUDADriver bool     `json:"cuda_driver"`          // libcuda is loaded
	CUDAModule bool     `json:"ucx_cuda_module"`      // so is UCX's module for it
	RDMA       []string `json:"rdma_ports,omitempty"` // the active ones

	Window    unit.Duration `json:"window_ms"`
	CPUs      float64       `json:"cpus,omitzero"`      // that its affinity and its cgroup allow
	Throttled float64       `json:"throttled,omitzero"` // the share of periods in which its cgroup ran out of CPU
	Threads   []Thread      `json:"busy_threads,omitempty"`
	Sockets   []Socket      `json:"sockets,omitempty"` // those that carried data or are stuck, the fastest first
	// OutOfPorts says that all of its UCX_TCP_PORT_RANGE is listened on, and that it has no connection there.
	// An agent that has finished starting has at least the one to itself.
	OutOfPorts bool `json:"out_of_ports,omitempty"`

	// Multipath is set if it asks for Multipath TCP. The counters are those of its network namespace:
	// all fallbacks so far, and the drops within the window.
	Multipath *multipath.Counters `json:"multipath,omitempty"`

	Unchecked []finding.Unchecked `json:"unchecked,omitempty"`

	// Environ is its whole environment, secrets too, and so never leaves this process.
	Environ []envfile.Entry `json:"-"`
}

// A Table is the process table under a /proc.
type Table struct {
	root string
	fs   procfs.FS
	// Instance names the pod or replica that the table is of, in a diagnosis of several.
	Instance string
}

// Open takes the mount point of procfs.
func Open(root string) (Table, error) {
	table, err := procfs.NewFS(root)
	if err != nil {
		return Table{}, fmt.Errorf("looking at a process needs Linux and its %s: %w", root, err)
	}
	return Table{root: root, fs: table}, nil
}

func (t Table) path(pid int, parts ...string) string {
	return filepath.Join(t.root, strconv.Itoa(pid), filepath.Join(parts...))
}

func (t Table) sourcef(format string, args ...any) string {
	return strings.TrimSpace(t.Instance + " " + fmt.Sprintf(format, args...))
}

// A wheel's copy of the library has a hash in its name.
var libucp = regexp.MustCompile(`/libucp(?:-[\w-]+)?\.so[.\d]*(?: \(deleted\))?$`)

// Find lists the processes that have loaded UCX.
func (t Table) Find() ([]int, error) {
	all, err := t.fs.AllProcs()
	if err != nil {
		return nil, err
	}
	var pids []int
	hidden := 0
	for _, proc := range all {
		snapshot := Snapshot{PID: proc.PID}
		if errors.Is(t.readLibraries(&snapshot), fs.ErrPermission) {
			hidden++
		}
		if snapshot.Library != "" {
			pids = append(pids, proc.PID)
		}
	}
	if slices.Sort(pids); len(pids) > 0 {
		return pids, nil
	}
	err = errors.New("no process here has loaded UCX")
	if hidden > 0 {
		err = fmt.Errorf("%w, though %d of other users could not be read", err, hidden)
	}
	return nil, finding.WithHint(err, "run kvtune in the worker's container, as the worker's user, once the model has loaded")
}

// maxMaps is far above the few megabytes that an engine's memory map takes.
const maxMaps = 256 * unit.MiB

func (t Table) readLibraries(s *Snapshot) error {
	// Read as text, since procfs's parser gives up on a whole map for one line that it does not know.
	maps, err := textfile.ReadBytes(t.path(s.PID, "maps"), maxMaps)
	for line := range strings.Lines(string(maps)) {
		start := strings.IndexByte(line, '/')
		if start < 0 {
			continue
		}
		switch path := strings.TrimSpace(line[start:]); {
		case strings.Contains(path, "/libuct_cuda"):
			s.CUDAModule = true
		case multipath.IsLibrary(path):
			s.Multipath = &multipath.Counters{}
		case strings.Contains(path, "/libcuda.so"):
			s.CUDADriver = true
		case strings.HasSuffix(path, "/libnixl.so"), strings.HasSuffix(path, "/libnixl_capi.so"):
			s.NIXL = finding.Printable(path)
		case strings.Contains(path, "/libucp") && libucp.MatchString(path):
			// NCCL's plugin or MPI may bring a system UCX as well. NIXL's own carries the KV.
			if s.Library == "" || strings.Contains(path, "nixl") {
				s.Library = path
			}
		}
	}
	return err
}

// Watch reads the processes twice, window apart.
func (t Table) Watch(ctx context.Context, pids []int, window time.Duration, r *redact.Redactor) ([]Snapshot, error) {
	snapshots := make([]Snapshot, len(pids))
	before := make([]counters, len(pids))
	for i, pid := range pids {
		var err error
		if snapshots[i], err = t.describe(pid, r); err != nil {
			return nil, err
		}
		before[i] = t.count(pid)
	}
	select {
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(window):
	}
	for i, pid := range pids {
		snapshots[i].compare(before[i], t.count(pid), r)
	}
	return snapshots, nil
}

type counters struct {
	at         time.Time
	threads    map[int]threadTimes
	periods    cgroupPeriods
	sockets    map[flow]socketCounters
	socketsErr error
	multipath  multipath.Counters
}

func (t Table) count(pid int) counters {
	c := counters{threads: t.threadTimes(pid), periods: t.cgroupPeriods(pid)}
	c.sockets, c.socketsErr = t.sockets(pid)
	netstat, _ := os.ReadFile(t.path(pid, "net/netstat")) // every kernel with Multipath TCP has it
	c.multipath = multipath.CountersIn(string(netstat))
	c.at = time.Now()
	return c
}

func (s *Snapshot) compare(before, after counters, r *redact.Redactor) {
	window := after.at.Sub(before.at)
	s.Window = unit.Duration(window)
	if len(after.threads) == 0 {
		s.skip("threads and sockets", "the process ended while it was watched", "")
		return
	}
	s.Threads = busyThreads(before.threads, after.threads, window, r)
	s.Throttled = after.periods.throttledSince(before.periods)
	if err := cmp.Or(before.socketsErr, after.socketsErr); err != nil {
		s.skip("sockets", err.Error(), fmt.Sprintf("sudo kvtune diagnose --pid %d", s.PID))
		return
	}
	s.Sockets = activeSockets(before.sockets, after.sockets, window)
	if s.Multipath != nil || slices.ContainsFunc(s.Sockets, func(socket Socket) bool { return socket.Opened > 1 }) {
		s.Multipath = &multipath.Counters{Fallbacks: after.multipath.Fallbacks, Drops: after.multipath.Since(before.multipath).Drops}
	}
	value, _ := s.Config.Value(ucxenv.PortRange)
	if ports, err := unit.ParsePortRange(value); err == nil {
		s.OutOfPorts = outOfPorts(before.sockets, ports) && outOfPorts(after.sockets, ports)
	}
}

func (s *Snapshot) skip(what, why, command string) {
	s.Unchecked = append(s.Unchecked, finding.Unchecked{What: fmt.Sprintf("the %s of %s", what, s.Source), Why: why, Command: command})
}

func (t Table) describe(pid int, r *redact.Redactor) (Snapshot, error) {
	s := Snapshot{PID: pid, Instance: t.Instance, Source: t.sourcef("pid %d", pid)}
	switch err := t.readLibraries(&s); {
	case errors.Is(err, fs.ErrNotExist):
		return s, finding.WithHint(fmt.Errorf("there is no process %d", pid), "a container has pids of its own; --pid auto finds the workers")
	case errors.Is(err, fs.ErrPermission):
		return s, finding.WithHint(fmt.Errorf("process %d may not be read by this user", pid), "run kvtune as the worker's user, or as root")
	case err != nil:
		return s, fmt.Errorf("reading process %d: %w", pid, err)
	}
	t.readSettings(&s, r)
	s.Library, s.CPUs = finding.Printable(s.Library), t.allowedCPUs(pid)
	if s.Library == "" {
		s.skip("UCX library", "it has loaded none, so it moves no KV through UCX itself; engines do that in child processes", "kvtune diagnose --pid auto")
	}
	ports, _ := filepath.Glob(t.path(pid, "root/sys/class/infiniband/*/ports/*/state")) // the pattern is well formed
	for _, port := range ports {
		if state, err := os.ReadFile(port); err == nil && strings.Contains(string(state), ": ACTIVE") {
			parts := strings.Split(port, "/")
			s.RDMA = append(s.RDMA, r.Text(parts[len(parts)-4]+":"+parts[len(parts)-2]))
		}
	}
	return s, nil
}

// ancestors is how many levels up the engine's first process can be: server, engine core, worker.
const ancestors = 4

// readSettings takes the env and the command line from the nearest of the process and its ancestors that still has them.
func (t Table) readSettings(s *Snapshot, r *redact.Redactor) {
	s.Config = worker.Worker{Source: s.Source, Origin: worker.Process}
	program, _ := os.Readlink(t.path(s.PID, "exe")) // if unknown, no ancestor counts as the same program
	haveEnv := false
	for pid, depth := s.PID, 0; pid > 0 && depth <= ancestors; pid, depth = t.parent(pid), depth+1 {
		exe, _ := os.Readlink(t.path(pid, "exe"))
		// A shell's environ lacks what it exported later or set for the one command.
		sameProgram := pid == s.PID || (program != "" && exe == program)
		environ, err := textfile.ReadBytes(t.path(pid, "environ"), envfile.MaxSize)
		if !haveEnv && err == nil && !worker.Overwritten(environ) {
			entries, _ := envfile.Parse("environ", environ) // an empty one is the only error left
			for i := range entries {
				entries[i].Line = 0
			}
			s.Config.SetEnv(worker.Variables("", entries), r)
			haveEnv, s.Config.Complete, s.Environ = true, sameProgram, entries
			if pid != s.PID {
				s.Config.Source = t.sourcef("pid %d (ancestor of %d)", pid, s.PID)
			}
		}
		if !sameProgram {
			break
		}
		if words, err := textfile.ReadBytes(t.path(pid, "cmdline"), envfile.MaxSize); err == nil && len(s.Config.Options) == 0 {
			s.Config.ReadText(strings.ReplaceAll(string(words), "\x00", " "), 0, r)
		}
	}
	if !s.Config.Complete {
		s.skip("environment", "the process has overwritten it with its title, and no ancestor of the same program has it whole",
			logs.MoreFromUCX+"  # restart the worker with this, then pass its log")
	}
}

func (t Table) parent(pid int) int {
	proc, err := t.fs.Proc(pid)
	if err != nil {
		return 0
	}
	stat, _ := proc.Stat() // a process that has ended has no parent
	return stat.PPID
}

// IsOwn reports whether a process is this user's.
func (t Table) IsOwn(pid int) bool {
	proc, err := t.fs.Proc(pid)
	if err != nil {
		return false
	}
	status, err := proc.NewStatus()
	return err == nil && !slices.ContainsFunc(status.UIDs[:], func(uid uint64) bool { return uid != uint64(os.Geteuid()) })
}

// InThisContainer reports whether a process has the mounts of this one.
func (t Table) InThisContainer(pid int) bool {
	theirs, theirsErr := os.Readlink(t.path(pid, "ns/mnt"))
	ours, oursErr := os.Readlink(t.path(os.Getpid(), "ns/mnt"))
	return errors.Join(theirsErr, oursErr) == nil && theirs == ours
}

// LoadableLibrary gives the path of the process's libucp if loading it runs nothing that this user would not
// run anyway: the process is this user's own, and sees the same files. The root of a container is not trusted by the root of its host.
func (t Table) LoadableLibrary(s *Snapshot) (string, bool) {
	here, hereErr := os.Stat(s.Library)
	there, thereErr := os.Stat(t.path(s.PID, "root", s.Library))
	return s.Library, errors.Join(hereErr, thereErr) == nil && os.SameFile(here, there) && t.IsOwn(s.PID) && t.InThisContainer(s.PID)
}
