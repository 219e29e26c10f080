package probe

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/unit"
)

func writeTree(t *testing.T, root string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		path := filepath.Join(root, name)
		require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o755))
		require.NoError(t, os.WriteFile(path, []byte(content+"\n"), 0o644))
	}
}

func hostWith(t *testing.T, files map[string]string) (*survey, procfs.FS) {
	t.Helper()
	s := &survey{root: t.TempDir()}
	writeTree(t, s.root, map[string]string{"proc/7/comm": "kvtune", "sys/class/net/.keep": "", "sys/bus/.keep": ""})
	writeTree(t, s.root, files)
	require.NoError(t, os.Symlink("7", s.path("proc/self")))
	proc, err := s.proc()
	require.NoError(t, err)
	return s, proc
}

func TestSysctlsThatAContainerHidesAreUnchecked(t *testing.T) {
	s, proc := hostWith(t, map[string]string{
		"proc/sys/net/ipv4/tcp_wmem":               "4096\t16384\t4194304",
		"proc/sys/net/ipv4/tcp_rmem":               "4096\t131072\t6291456",
		"proc/sys/net/ipv4/tcp_window_scaling":     "1",
		"proc/sys/net/ipv4/tcp_moderate_rcvbuf":    "0",
		"proc/sys/net/ipv4/tcp_mtu_probing":        "1",
		"proc/sys/net/ipv4/tcp_congestion_control": "bbr",
	})
	s.readSysctls(proc)
	assert.Equal(t, TCPSettings{
		Congestion: "bbr", AutoSendBuffer: 4 * unit.MiB, AutoRecvBuffer: 6 * unit.MiB,
		Disabled: []string{"net.ipv4.tcp_moderate_rcvbuf"}, MTUProbing: true, Multipath: multipath.Absent,
	}, s.host.TCP)
	require.Len(t, s.unchecked, 1)
	assert.Equal(t, "sysctl net.core.wmem_max net.core.rmem_max", s.unchecked[0].Command)
}

func TestTightestCPUQuotaBinds(t *testing.T) {
	for name, c := range map[string]struct {
		files   map[string]string
		quota   float64
		periods periods
	}{
		"version 2, set by a parent": {map[string]string{
			"proc/7/cgroup":                    "0::/pod/worker",
			"sys/fs/cgroup/cgroup.procs":       "",
			"sys/fs/cgroup/pod/cpu.max":        "50000 100000",
			"sys/fs/cgroup/pod/cpu.stat":       "usage_usec 9\nnr_periods 40\nnr_throttled 30",
			"sys/fs/cgroup/pod/worker/cpu.max": "200000 100000",
		}, 0.5, periods{40, 30}},
		"version 1, mounted at the container's own group": {map[string]string{
			"proc/7/cgroup":                       "4:cpu,cpuacct:/docker/abc\n0::/",
			"sys/fs/cgroup/cpu/cgroup.procs":      "",
			"sys/fs/cgroup/cpu/cpu.cfs_quota_us":  "150000",
			"sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
			"sys/fs/cgroup/cpu/cpu.stat":          "nr_periods 5\nnr_throttled 1",
		}, 1.5, periods{5, 1}},
		"no quota": {map[string]string{"proc/7/cgroup": "0::/", "sys/fs/cgroup/cgroup.procs": "", "sys/fs/cgroup/cpu.max": "max 100000"}, 0, periods{}},
	} {
		s, proc := hostWith(t, c.files)
		s.readCgroup(proc)
		assert.Empty(t, s.unchecked, name)
		assert.InDelta(t, c.quota, s.host.CPU.Quota, 1e-9, name)
		assert.Equal(t, c.periods, s.cgroup.periods(), name)
	}
	s, proc := hostWith(t, map[string]string{"proc/7/cgroup": "0::/"})
	s.readCgroup(proc)
	assert.Len(t, s.unchecked, 1, "a cgroup that is not mounted is unknown, not unlimited")
}

func TestRDMAAndGPUs(t *testing.T) {
	s, _ := hostWith(t, map[string]string{
		"sys/class/infiniband/mlx5_0/ports/1/state":                       "4: ACTIVE",
		"sys/class/infiniband/mlx5_0/device/infiniband_verbs/uverbs0/dev": "231:192",
		"dev/infiniband/uverbs0":                                          "",
		"sys/class/infiniband/mlx5_1/ports/1/state":                       "1: DOWN",
		"sys/class/infiniband/mlx5_1/device/infiniband_verbs/uverbs1/dev": "231:193",
		"proc/driver/nvidia/gpus/0000:01:00.0/information":                "Model: \t\t NVIDIA L40S\nIRQ: \t\t 42",
		"sys/bus/pci/drivers/amdgpu/0000:05:00.0/product_name":            "AMD Instinct MI300X",
		"sys/bus/pci/drivers/amdgpu/bind":                                 "",
	})
	s.readRDMA()
	s.readGPUs()
	assert.Equal(t, []RDMADevice{{Name: "mlx5_0:1", Active: true}, {Name: "mlx5_1:1", NoAccess: true}}, s.host.RDMA)
	assert.Equal(t, []string{"NVIDIA L40S", "AMD Instinct MI300X"}, s.host.GPUs)
	assert.Empty(t, s.unchecked)

	require.NoError(t, os.RemoveAll(s.path("sys")))
	s.readRDMA()
	assert.Len(t, s.unchecked, 1, "without sysfs, RDMA is unknown, not absent")
}

func TestOnlyDropCountersThatRoseAreKept(t *testing.T) {
	netstat := func(values string) map[string]string {
		return map[string]string{"proc/7/net/netstat": "TcpExt: DelayedACKs TCPBacklogDrop TCPRcvQDrop TCPOFODrop\nTcpExt: " + values}
	}
	s, _ := hostWith(t, netstat("10 5 7 9"))
	s.counters, _ = s.readCounters() // this host has no softnet_stat
	writeTree(t, s.root, netstat("99 8 7 0"))
	assert.Equal(t, map[string]uint64{"TCPBacklogDrop": 3}, s.drops())
}

func TestCPUShares(t *testing.T) {
	before := ticks{0: {User: 1, Idle: 1}, 1: {Idle: 2}}
	busy, interrupts, known := ticks{0: {User: 1.1, SoftIRQ: 0.9, Idle: 1}, 1: {Idle: 3}}.since(before)
	assert.True(t, known)
	assert.InDeltaSlice(t, []float64{0.5, 0.9}, []float64{busy, interrupts}, 1e-9)
	_, _, known = before.since(before)
	assert.False(t, known)
}
