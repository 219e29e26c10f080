//go:build !noucx

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// BenchmarkInject edits files that end near the size limit, and one that starts there and has to be refused.
func BenchmarkInject(b *testing.B) {
	const object = "---\nkind: Deployment\nmetadata:\n  name: %s-%d\nspec:\n  template:\n    spec:\n      containers:\n" +
		"      - name: modelserver\n        image: engine\n        args: [vllm, serve, model]\n        env:\n%s"
	const variable = "        - name: VARIABLE\n          value: text\n"
	for _, c := range []struct {
		name      string
		variables int
		share     float64 // of the limit
		exitCode  int
	}{{"small-workers", 4, 0.73, exitDone}, {"large-workers", 100, 0.97, exitDone}, {"refused", 6, 0.999, exitFailed}} {
		b.Run(c.name, func(b *testing.B) {
			var text strings.Builder
			for i := 0; float64(text.Len()) < c.share*float64(yamldoc.MaxSize); i++ {
				fmt.Fprintf(&text, object, unit.Roles()[i%2], i, strings.Repeat(variable, c.variables))
			}
			path, env := filepath.Join(b.TempDir(), "all.yaml"), filepath.Join(b.TempDir(), "wanted.env")
			require.NoError(b, os.WriteFile(path, []byte(text.String()), 0o600))
			require.NoError(b, os.WriteFile(env, []byte("UCX_TCP_TX_SEG_SIZE=1m\nUCX_TCP_RX_SEG_SIZE=1m\n"), 0o600))
			var peak unit.Bytes
			for b.Loop() {
				cmd := exec.Command("kvtune", "inject", path, "--prefill-env", env, "--decode-env", env)
				output, _ := cmd.CombinedOutput()
				require.Equal(b, c.exitCode, cmd.ProcessState.ExitCode(), "%.300s", output)
				peak = max(peak, peakMemory(cmd))
			}
			b.ReportMetric(float64(peak/unit.MiB), "peak-MiB")
		})
	}
}
