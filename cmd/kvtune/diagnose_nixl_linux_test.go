//go:build !noucx

package main

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

func TestDiagnoseARealNIXLAgent(t *testing.T) {
	testenv.RealNIXL(t)
	python := os.Getenv("KVTUNE_NIXL_PYTHON")
	if python == "" {
		t.Skip("needs real NIXL, and KVTUNE_NIXL_PYTHON: a Python that imports it and numpy")
	}
	start := func(t *testing.T, host *testlab.Host, role, socket, ports string) *exec.Cmd {
		cmd := host.Command(t.Context(), python, projectRoot+"/testdata/native/nixlref.py", role, socket, "vllm", "host", "{}", "30", "8x1048576")
		cmd.Env = []string{"UCX_TLS=tcp", "UCX_NET_DEVICES=eth0", "UCX_TCP_PORT_RANGE=" + ports, "OPENBLAS_NUM_THREADS=1"}
		require.NoError(t, cmd.Start())
		t.Cleanup(func() { _ = cmd.Wait() }) // it is killed when the test ends
		require.Eventually(t, func() bool {
			maps, _ := os.ReadFile(fmt.Sprintf("/proc/%d/maps", cmd.Process.Pid))
			return bytes.Contains(maps, []byte("/libucp"))
		}, 20*time.Second, 20*time.Millisecond)
		return cmd
	}
	t.Run("too few ports for its five workers", func(t *testing.T) {
		prefill := start(t, testlab.Open(t).Prefill, "prefill", filepath.Join(t.TempDir(), "s"), "40000-40003")
		d, _ := diagnoseUntil(t, prefill.Process.Pid, diagnosed(finding.PortsBlocked))
		assert.Contains(t, d.Verdict, "has too few ports")
	})
	t.Run("just enough, and under load", func(t *testing.T) {
		pair, socket := testlab.Shaped(t, 0.5), filepath.Join(t.TempDir(), "s")
		prefill := start(t, pair.Prefill, "prefill", socket, "40000-40004")
		require.Eventually(t, func() bool { _, err := os.Stat(socket); return err == nil }, 20*time.Second, 20*time.Millisecond)
		idle, _ := diagnoseUntil(t, prefill.Process.Pid, func(*diagnose.Diagnosis) bool { return true })
		assert.False(t, diagnosed(finding.PortsBlocked)(idle), "an idle agent spins too")

		start(t, pair.Decode, "decode", socket, "40000-40004")
		d, _ := diagnoseUntil(t, prefill.Process.Pid, sendsKV)
		assert.True(t, diagnosed(finding.SmallSegments)(d))
		assert.False(t, diagnosed(finding.SameNodeTCP)(d))
		assert.False(t, finding.HasError(d.Findings), d.Verdict)
	})
}
