//go:build !noucx

package main

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

func loadDiagnosis(t *testing.T, path string) (*diagnose.Diagnosis, string) {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	saved, err := result.Decode[diagnose.Diagnosis](string(text))
	require.NoError(t, err)
	return saved, string(text)
}

func TestDiagnoseProbesTheLinkToAnAgent(t *testing.T) {
	testlab.Parallel(t)
	const token = "opensesame-opensesame"
	bed := newTestbed(t, testlab.Shaped(t, 0.5))
	bed.env = []string{tokenVariable + "=" + token}
	path := filepath.Join(t.TempDir(), "diagnosis.json")
	// 1.147 GB cannot cross this link in a second.
	cmd := bed.serve().client("diagnose --model Llama-3.2-3B --input-tokens 10000 --max-ttft 1s --save " + path)
	printed, _ := cmd.CombinedOutput()
	require.Equal(t, 3, cmd.ProcessState.ExitCode(), "%s", printed)

	d, text := loadDiagnosis(t, path)
	assert.True(t, diagnosed(finding.LinkTooSlow)(d), "%s", printed)
	require.NotNil(t, d.Facts.Link)
	assert.False(t, d.Facts.Link.Loopback)
	assert.NotContains(t, string(printed)+text, token)
}

// The search runs in a pid namespace, so it sees only the test's processes, and they end with the shell.
const searchScript = `
kvtune diagnose --pid auto; echo "without a worker: $?"
UCX_TLS=tcp UCX_NET_DEVICES=lo UCX_TCP_TX_SEGSIZE=1m "$1" target 7611 >/dev/null 2>&1 &
for i in $(seq 400); do grep -q libucp /proc/$!/maps && break; sleep 0.05; done
kvtune diagnose --pid auto --role prefill --interval 200ms --save "$2"
`

func TestDiagnoseFindsTheWorkerItself(t *testing.T) {
	testlab.Parallel(t)
	ucx, path := testenv.NewestUCX(t), filepath.Join(t.TempDir(), "diagnosis.json")
	printed, err := testlab.New(t).Host("worker").Command(t.Context(), testenv.Program(t, "unshare"), "--pid", "--fork", "--kill-child", "--mount-proc",
		"sh", "-c", searchScript, "sh", ucx.Reference(), path).CombinedOutput()
	require.NoError(t, err, "%s", printed)
	assert.Contains(t, string(printed), "no process here has loaded UCX")
	assert.Contains(t, string(printed), "without a worker: 1")

	d, _ := loadDiagnosis(t, path)
	require.Len(t, d.Facts.Workers.Prefill.Processes, 1)
	assert.Contains(t, d.Facts.Workers.Prefill.Processes[0].Library, ucx.Dir)
	assert.True(t, diagnosed(finding.UnknownVariable)(d), "%s", printed)
}
