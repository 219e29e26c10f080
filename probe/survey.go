package probe

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/kvtune/kvtune/internal/dataport"
	"github.com/kvtune/kvtune/internal/multipath"
)

// A survey reads the facts of this host. What one source lacks does not stop the others.
type survey struct {
	root      string // where proc, sys and dev are
	host      Host
	unchecked []Unchecked
	cgroup    cgroup
	counters  map[string]uint64 // the drop counters at the start
}

func surveyHost(ctx context.Context, network dataport.Network) *survey {
	s := &survey{root: "/"}
	s.host.Name, _ = os.Hostname() // only a label
	s.host.CPU.Cores = runtime.NumCPU()
	s.readDevices(network)
	if proc, err := s.proc(); err != nil {
		s.markUnchecked("TCP settings, CPU limits, drop counters, RDMA devices and GPUs", err)
	} else {
		s.readSysctls(proc)
		s.readCgroup(proc)
		s.readRDMA()
		s.readGPUs()
		s.readCPULoad(ctx)
		if s.counters, err = s.readCounters(); err != nil {
			s.markUnchecked("drop counters", err)
		}
	}
	return s
}

func (s *survey) proc() (procfs.FS, error) { return procfs.NewFS(s.path("proc")) }

func (s *survey) path(elements ...string) string {
	return filepath.Join(append([]string{s.root}, elements...)...)
}

func (s *survey) markUnchecked(what string, err error) {
	s.unchecked = append(s.unchecked, Unchecked{What: what, Why: err.Error()})
}

func readLine(elements ...string) (string, error) {
	data, err := os.ReadFile(filepath.Join(elements...))
	return strings.TrimSpace(string(data)), err
}

func (s *survey) readSysctls(proc procfs.FS) {
	var unread []string
	last := func(name string) (int, bool) {
		values, err := proc.SysctlInts(name)
		if err != nil || len(values) == 0 {
			unread = append(unread, name)
			return 0, false
		}
		return values[len(values)-1], true
	}
	size := func(name string) Bytes {
		value, _ := last(name)
		return Bytes(value)
	}
	tcp := &s.host.TCP
	s.host.MaxSendBuffer, s.host.MaxRecvBuffer = size("net.core.wmem_max"), size("net.core.rmem_max")
	tcp.AutoSendBuffer, tcp.AutoRecvBuffer = size("net.ipv4.tcp_wmem"), size("net.ipv4.tcp_rmem")
	for _, name := range []string{"net.ipv4.tcp_window_scaling", "net.ipv4.tcp_moderate_rcvbuf"} {
		if value, ok := last(name); ok && value == 0 {
			tcp.Disabled = append(tcp.Disabled, name)
		}
	}
	probing, _ := last("net.ipv4.tcp_mtu_probing")
	tcp.MTUProbing, tcp.Multipath = probing > 0, multipath.KernelSupport(s.root)
	const congestion = "net.ipv4.tcp_congestion_control"
	if names, err := proc.SysctlStrings(congestion); err == nil && len(names) > 0 {
		tcp.Congestion = names[0]
	} else {
		unread = append(unread, congestion)
	}
	if len(unread) > 0 {
		s.unchecked = append(s.unchecked, Unchecked{
			What: strings.Join(unread, ", "), Why: "not readable here; a container may hide what its node shows",
			Command: "sysctl " + strings.Join(unread, " "),
		})
	}
}

// list names the entries of a directory that exists only where its driver is loaded.
func (s *survey) list(what string, elements ...string) []string {
	entries, err := os.ReadDir(s.path(elements...))
	if errors.Is(err, fs.ErrNotExist) {
		_, err = os.Stat(s.path(elements[0]))
	}
	if err != nil {
		s.markUnchecked(what, err)
	}
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names[:min(len(names), maxDevices)]
}

func (s *survey) readRDMA() {
	const class = "sys/class"
	for _, adapter := range s.list("RDMA devices", class, "infiniband") {
		dir := filepath.Join(class, "infiniband", adapter)
		noAccess := true
		for _, file := range s.list("the device file of "+adapter, dir, "device/infiniband_verbs") {
			if _, err := os.Stat(s.path("dev/infiniband", file)); err == nil {
				noAccess = false
			}
		}
		for _, port := range s.list("the ports of "+adapter, dir, "ports") {
			name := adapter + ":" + port
			state, err := readLine(s.path(dir, "ports", port, "state"))
			if err != nil {
				s.markUnchecked("the state of "+name, err)
			}
			s.host.RDMA = append(s.host.RDMA, RDMADevice{Name: name, Active: strings.HasSuffix(state, ": ACTIVE"), NoAccess: noAccess})
		}
	}
}

// readGPUs takes NVIDIA's from its driver, and AMD's from the name that amdgpu gives data-centre cards.
func (s *survey) readGPUs() {
	for _, slot := range s.list("NVIDIA GPUs", "proc", "driver/nvidia/gpus") {
		information, err := readLine(s.path("proc/driver/nvidia/gpus", slot, "information"))
		if err != nil {
			s.markUnchecked("the GPU at "+slot, err)
		}
		for line := range strings.Lines(information) {
			if model, ok := strings.CutPrefix(line, "Model:"); ok {
				s.host.GPUs = append(s.host.GPUs, strings.TrimSpace(model))
			}
		}
	}
	for _, slot := range s.list("AMD GPUs", "sys/bus", "pci/drivers/amdgpu") {
		if name, err := readLine(s.path("sys/bus/pci/drivers/amdgpu", slot, "product_name")); err == nil && name != "" {
			s.host.GPUs = append(s.host.GPUs, name)
		} else if strings.Count(slot, ":") == 2 {
			s.host.GPUs = append(s.host.GPUs, fmt.Sprintf("AMD GPU at %s", slot))
		}
	}
}
