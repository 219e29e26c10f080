package main

import (
	"bufio"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testlab"
)

// serveOnce starts an agent on loopback, and gives the line that it says to paste, and all that it prints once it has ended.
func serveOnce(t *testing.T, args ...string) (line string, rest func() string) {
	agent := exec.CommandContext(t.Context(), "kvtune", append([]string{"serve", "--once", "--listen", "127.0.0.1:0"}, args...)...)
	pipe, err := agent.StdoutPipe()
	require.NoError(t, err)
	agent.Stderr = agent.Stdout
	require.NoError(t, agent.Start())
	output, printed := bufio.NewReader(pipe), ""
	for !strings.Contains(line, "kvtune tune") {
		line, err = output.ReadString('\n')
		require.NoError(t, err)
		printed += line
	}
	return strings.Replace(strings.TrimSpace(line), "kvtune tune", "kvtune bench --transport builtin --rounds 1 --duration 1ms", 1), func() string {
		tail, _ := io.ReadAll(output)
		assert.NoError(t, agent.Wait())
		return printed + string(tail)
	}
}

func paste(t *testing.T, line string) string {
	output, _ := exec.CommandContext(t.Context(), "sh", "-c", line).CombinedOutput()
	return string(output)
}

func TestThePrintedLineCanBePasted(t *testing.T) {
	testlab.Parallel(t)
	line, rest := serveOnce(t)
	assert.Regexp(t, "^error: .*different tokens\nhint: .*\n$", paste(t, strings.Replace(line, "TOKEN=", "TOKEN=X", 1)))
	assert.Contains(t, paste(t, line), "With UCX's defaults one request's KV")
	assert.Regexp(t, `read\s+and\s+write\s+the\s+memory`, rest())
	assert.Regexp(t, "^error: .*connection refused\nhint: start kvtune serve", paste(t, line), "--once has ended the agent")
}

func TestAGivenTokenIsNeverPrinted(t *testing.T) {
	testlab.Parallel(t)
	const token = "a-long-lived-cluster-secret"
	file := filepath.Join(t.TempDir(), "token")
	require.NoError(t, os.WriteFile(file, []byte("\xef\xbb\xbf"+token+"\r\n\r\n"), 0o600))
	line, rest := serveOnce(t, "--token-file", file)
	assert.Contains(t, paste(t, "KVTUNE_TOKEN="+token+" "+line), "With UCX's defaults one request's KV")
	assert.NotContains(t, rest(), token)
}
