package process

import (
	"bufio"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/ucxenv"
)

func fixtureTable(t *testing.T, files map[string]string) Table {
	root := t.TempDir()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(root, name)), 0o755))
		require.NoError(t, os.WriteFile(filepath.Join(root, name), []byte(content), 0o600))
	}
	table, err := Open(root)
	require.NoError(t, err)
	return table
}

func mapped(paths ...string) (maps string) {
	for _, path := range paths {
		maps += "7f00-7f10 r-xp 00000000 08:01 12   " + path + "\n"
	}
	return maps
}

const wheelUCX = "/site packages/nixl_cu12.libs/libucp-0a1b2c3d.so.0.0.0"

func TestFindAndDescribe(t *testing.T) {
	table := fixtureTable(t, map[string]string{
		"5/maps":    mapped("/usr/lib/libc.so.6", "/opt/libucp_extra.so"),
		"10/maps":   mapped("/usr/lib/libucp.so.0", wheelUCX, "/usr/lib/libcuda.so.1"),
		"10/status": "Cpus_allowed_list:\t0-15\n",
		"10/cgroup": "0::/\n", "10/root/sys/fs/cgroup/cpu.max": "250000 100000\n",
		"10/root/sys/class/infiniband/mlx5_0/ports/1/state": "4: ACTIVE\n",
		"10/root/sys/class/infiniband/mlx5_1/ports/1/state": "1: DOWN\n",
		"9/maps": mapped("/usr/lib/libucp.so.0.0.0 (deleted)"),
	})
	pids, err := table.Find()
	require.NoError(t, err)
	assert.Equal(t, []int{9, 10}, pids)

	s, err := table.describe(10, new(redact.Redactor))
	require.NoError(t, err)
	assert.Equal(t, wheelUCX, s.Library)
	assert.Equal(t, []bool{true, false, false}, []bool{s.CUDADriver, s.CUDAModule, s.Config.Complete})
	assert.Equal(t, 2.5, s.CPUs)
	assert.Equal(t, []string{"mlx5_0:1"}, s.RDMA)

	_, err = table.describe(11, new(redact.Redactor))
	assert.EqualError(t, err, "there is no process 11")
	_, err = fixtureTable(t, map[string]string{"5/maps": ""}).Find()
	assert.EqualError(t, err, "no process here has loaded UCX")
}

// watchPerl runs a script that prints the pid to look at and then waits for its input to end.
// Perl sets a title as the engines do, by writing over its arguments and environment.
func watchPerl(t *testing.T, script string, args ...string) Snapshot {
	cmd := exec.Command(testenv.Program(t, "perl"), append([]string{"-e", `$| = 1; ` + script + `; <STDIN>; wait`, "--"}, args...)...)
	cmd.Env = []string{ucxenv.TXSegSize + "=256k", "HF_TOKEN=opensesame"}
	input, err := cmd.StdinPipe()
	require.NoError(t, err)
	output, err := cmd.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	defer func() {
		assert.NoError(t, input.Close())
		assert.NoError(t, cmd.Wait())
	}()
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	pid, err := strconv.Atoi(strings.TrimSpace(line))
	require.NoError(t, err)
	table, err := Open("/proc")
	require.NoError(t, err)
	snapshots, err := table.Watch(t.Context(), []int{pid}, 10*time.Millisecond, new(redact.Redactor))
	require.NoError(t, err)
	return snapshots[0]
}

func TestARenamedWorkerHasItsParentsSettings(t *testing.T) {
	s := watchPerl(t, `if (!fork) { $0 = "sglang::scheduler"; print "$$\n" }`, "--disaggregation-mode", "prefill")
	assert.True(t, s.Config.Complete)
	assert.Contains(t, s.Config.Source, "ancestor of")
	assert.Equal(t, []string{ucxenv.TXSegSize}, s.Config.Names())
	assert.Equal(t, ucxenv.Prefill, s.Config.Role())
}

func TestAnOverwrittenEnvironIsUnknownAndNotTheDefaults(t *testing.T) {
	s := watchPerl(t, `$0 = "VLLM::EngineCore"; print "$$\n"`)
	assert.False(t, s.Config.Unset(ucxenv.TXSegSize))
	assert.Contains(t, s.Unchecked[0].What, "the environment of")
}

func TestSocketFiguresAreDifferences(t *testing.T) {
	before := map[flow]socketCounters{{inode: 1}: {acked: 1e9, sent: 1e9}, {inode: 2}: {connecting: true}, {inode: 3}: {acked: 5}, {inode: 4}: {}}
	after := map[flow]socketCounters{
		{inode: 1}: {acked: 2e9, sent: 2e9, resent: 2e7, windowLimited: time.Second}, {inode: 2}: {connecting: true},
		{inode: 3}: {acked: 500, backingOff: true}, {inode: 4}: {}, {inode: 5}: {connecting: true},
	}
	assert.Equal(t, []Socket{{Sent: 4, Resent: 0.02, WindowLimited: 0.5}, {Unanswered: true}}, activeSockets(before, after, 2*time.Second))
}

func TestTheFlowsOfAConnectionAreOneSocket(t *testing.T) {
	nth := func(inode, n uint32) flow { return flow{inode, [2]uint32{n}} }
	before := map[flow]socketCounters{nth(1, 4): {connecting: true}, nth(2, 2): {connecting: true}}
	after := map[flow]socketCounters{
		nth(1, 1): {acked: 5e8}, nth(1, 2): {acked: 25e7}, nth(1, 3): {}, nth(1, 4): {connecting: true},
		nth(2, 1): {received: 25e7}, nth(2, 2): {connecting: true},
	}
	assert.Equal(t, []Socket{{Sent: 3, Flows: 2, Opened: 3}, {Received: 1}}, activeSockets(before, after, 2*time.Second))
}
