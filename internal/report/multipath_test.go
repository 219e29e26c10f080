package report

import (
	"net/netip"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

func TestAWorkerWhoseSetUpFailsHasNoPreloadAndTheSegmentsOfItsPeers(t *testing.T) {
	for _, plain := range []ucxenv.Set{nil, ucxenv.SegmentsOf(256 * unit.KiB), ucxenv.SegmentsOf(4 * unit.MiB)} {
		r := &result.Result{Env: ucxenv.Both(plain), Multipath: &result.Multipath{
			Env:    ucxenv.Both(ucxenv.SegmentsOf(unit.MiB).With(ucxenv.Set{multipath.PreloadVariable: "/lib/x.so"})),
			Kernel: multipath.Deployment{Setup: multipath.Setup{Flows: 9, Listener: unit.Prefill}, Toward: netip.MustParseAddr("192.0.2.1")},
		}}
		// With no PATH, the first line fails and nothing is changed.
		shell := exec.Command("/bin/sh", "-c", multipathScript(r, unit.Prefill)+`echo "$UCX_TCP_TX_SEG_SIZE/$UCX_TCP_RX_SEG_SIZE/$LD_PRELOAD"`)
		shell.Env = []string{"PATH=/none"}
		output, err := shell.CombinedOutput()
		require.NoError(t, err)
		assert.Regexp(t, "starts on plain TCP\n1m/1m/\n$", string(output))
	}
}
