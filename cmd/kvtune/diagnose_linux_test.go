package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

// startUCXWorkers has the C reference read from prefill for as long as the test runs, and gives both pids.
func startUCXWorkers(t *testing.T, pair testlab.Pair, program string, env ...string) (prefill, decode int) {
	var pids []int
	for i, args := range [][]string{{"target", "7611"}, {"initiator", pair.Prefill.Address.String(), "7611", "get", "8", "1048576", "2", "30"}} {
		cmd := pair.Both()[i].Command(t.Context(), program, args...)
		cmd.Env = append([]string{"UCX_TLS=tcp", "UCX_NET_DEVICES=eth0"}, env...)
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // it is killed when the test ends
		awaitProgram(t, cmd, program)
		pids = append(pids, cmd.Process.Pid)
	}
	return pids[0], pids[1]
}

// awaitProgram waits until the commands that lead to the test host have given way to the program.
func awaitProgram(t *testing.T, cmd *exec.Cmd, program string) {
	require.Eventually(t, func() bool {
		running, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", cmd.Process.Pid))
		return filepath.Base(running) == filepath.Base(program)
	}, 20*time.Second, 5*time.Millisecond)
}

// diagnoseUntil looks at a process until it has got as far as ready says.
func diagnoseUntil(t *testing.T, pid int, ready func(*diagnose.Diagnosis) bool) (saved *diagnose.Diagnosis, output string) {
	path := filepath.Join(t.TempDir(), "diagnosis.json")
	for deadline := time.Now().Add(20 * time.Second); ; {
		// Each test host has mounts of its own, as a container does.
		printed, _ := exec.Command(testenv.Program(t, "nsenter"), "--mount", "--target", strconv.Itoa(pid), "kvtune",
			"diagnose", "--pid", strconv.Itoa(pid), "--role", "prefill", "--interval", "400ms", "--save", path).CombinedOutput()
		text, err := os.ReadFile(path)
		require.NoError(t, err, "%s", printed)
		saved, err = result.Decode[diagnose.Diagnosis](string(text))
		require.NoError(t, err)
		if ready(saved) {
			return saved, string(printed) + string(text)
		}
		require.True(t, time.Now().Before(deadline), "%s", printed)
	}
}

func diagnosed(id finding.ID) func(*diagnose.Diagnosis) bool {
	return func(d *diagnose.Diagnosis) bool {
		return slices.ContainsFunc(d.Findings, func(f finding.Finding) bool { return f.ID == id })
	}
}

func sendsKV(d *diagnose.Diagnosis) bool {
	p := d.Facts.Workers.Prefill.Processes[0]
	return len(p.Sockets) > 0 && p.Sockets[0].Sent > 0.1 && len(p.Threads) > 0
}

func TestDiagnoseARunningUCXWorker(t *testing.T) {
	testlab.Parallel(t)
	ucx := testenv.NewestUCX(t)
	prefill, _ := startUCXWorkers(t, testlab.Shaped(t, 0.5), ucx.Reference(),
		"UCX_TCP_TX_SEGSIZE=1m", "UCX_MAX_RNDV_LANES=2", "HF_TOKEN=opensesame")
	d, output := diagnoseUntil(t, prefill, sendsKV)

	assert.True(t, diagnosed(finding.SmallSegments)(d))
	assert.Contains(t, output, "UCX_TCP_TX_SEG_SIZE is the nearest name")
	assert.False(t, diagnosed(finding.TLSLacksCUDA)(d), "this worker has no GPU memory")
	assert.NotContains(t, output, "opensesame")
	worker := d.Facts.Workers.Prefill.Processes[0]
	assert.Contains(t, worker.Library, filepath.Join(ucx.Dir, "lib", "libucp"))
	assert.Equal(t, "eth0", worker.Sockets[0].Device)
	assert.Less(t, float64(worker.Sockets[0].Sent), 1.0, "the link is capped at 0.5 Gbit/s")
	require.NotNil(t, d.Facts.Library)
	assert.Equal(t, map[string]bool{"UCX_TLS": true, "UCX_NET_DEVICES": true, "UCX_MAX_RNDV_LANES": true, "UCX_TCP_TX_SEGSIZE": false}, d.Facts.Library.Reads)
}

func TestDiagnoseAUCXWorkerThatHangs(t *testing.T) {
	testlab.Parallel(t)
	program := testenv.NewestUCX(t).Reference()
	t.Run("black hole", func(t *testing.T) {
		prefill, _ := startUCXWorkers(t, testlab.BlackHole(t, 1500), program)
		_, output := diagnoseUntil(t, prefill, diagnosed(finding.MTUBlackHole))
		assert.Contains(t, output, "packets of 9000 bytes")
	})
	t.Run("firewall", func(t *testing.T) {
		_, decode := startUCXWorkers(t, testlab.Firewall(t, "7611"), program)
		_, output := diagnoseUntil(t, decode, diagnosed(finding.PortsBlocked))
		assert.Contains(t, output, "to 10.77.0.1:")
	})
}

func TestDiagnoseDoesNotLoadAnotherUsersLibrary(t *testing.T) {
	testlab.Parallel(t)
	host := testlab.New(t).Host("worker")
	// Any file of that name will do, since it must not be loaded: here it is the running program itself.
	dir, err := os.MkdirTemp("", "kvtune-")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, os.RemoveAll(dir)) })
	require.NoError(t, os.Chmod(dir, 0o755))
	sleep, err := os.ReadFile(testenv.Program(t, "sleep"))
	require.NoError(t, err)
	program := filepath.Join(dir, "libucp.so.0")
	require.NoError(t, os.WriteFile(program, sleep, 0o755))
	cmd := host.UnprivilegedCommand(t.Context(), program, "30")
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() }) // it is killed when the test ends
	awaitProgram(t, cmd, program)

	d, _ := diagnoseUntil(t, cmd.Process.Pid, func(d *diagnose.Diagnosis) bool { return d.Facts.Workers.Prefill.Processes[0].Library == program })
	assert.Nil(t, d.Facts.Library)
	assert.Contains(t, fmt.Sprint(d.Unchecked), "does not load a library")
}
