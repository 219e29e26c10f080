// Package testkube starts a real two-node Kubernetes for a test, out of namespaces and with no route out.
// A test that lacks root, cgroup v1 or what .ci/install-tools sets up is skipped.
package testkube

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

// A Cluster has the nodes node1 and node2, and the images that the kubelab script lists.
type Cluster struct{ script string }

// Start holds testlab.Exclusive, and removes the cluster when the test ends.
func Start(tb testing.TB) *Cluster {
	tb.Helper()
	testenv.Root(tb)
	if _, err := os.Stat("/sys/fs/cgroup/pids"); err != nil {
		testenv.Missing(tb, "cgroup v1")
	}
	testenv.Program(tb, "kubelet")
	testlab.Exclusive(tb)
	_, source, _, _ := runtime.Caller(0)
	c := &Cluster{script: filepath.Join(filepath.Dir(source), "kubelab")}
	tb.Cleanup(func() { run(tb, exec.Command(c.script, "down")) })
	run(tb, exec.Command(c.script, "up"))
	return c
}

func run(tb testing.TB, cmd *exec.Cmd) string {
	tb.Helper()
	var stderr strings.Builder
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	require.NoError(tb, err, "%s\n%s%s", cmd, output, &stderr)
	return string(output)
}

// Image loads NAME:lab, which is worker:lab with a folder at /opt/NAME.
func (c *Cluster) Image(tb testing.TB, name, folder string) {
	tb.Helper()
	run(tb, exec.Command(c.script, "image", name, folder))
}

// Command prepares a program to run where kubectl works. Its process is the program itself, so signals reach it.
func (c *Cluster) Command(ctx context.Context, program string, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, c.script, append([]string{"run", program}, args...)...)
}

// Shell runs a script where kubectl works, with the given stdin, and gives its output. A failure ends the test.
func (c *Cluster) Shell(tb testing.TB, script, stdin string) string {
	tb.Helper()
	cmd := c.Command(tb.Context(), "bash", "-ec", script)
	cmd.Stdin = strings.NewReader(stdin)
	return run(tb, cmd)
}
