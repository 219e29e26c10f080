//go:build !noucx

package main

import (
	"bufio"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

// freedWithin is the promise: whatever happens to one end, the other is free again by then.
const freedWithin = 5 * time.Second

// A stage is a command, and the progress line at which it is stopped.
type stage struct {
	line, step string
	inTrial    bool
}

var stages = []stage{
	{"tune", "loading UCX", false},
	{"probe", "trying the data ports", false},
	{"probe", "flow", false},
	{"bench --duration 20s", "trial 1", true},
	{"bench --duration 20s --transport builtin", "trial 1", true},
}

// reach starts a client and returns once it is at the stage. wait gives the rest of its stderr, and its exit code.
func (b *testbed) reach(s stage) (client *exec.Cmd, trials []procfs.Proc, wait func() (string, int)) {
	client = b.client(s.line)
	pipe, err := client.StderrPipe()
	require.NoError(b.tb, err)
	require.NoError(b.tb, client.Start())
	stderr := bufio.NewReader(pipe)
	for line := ""; !strings.Contains(line, s.step); {
		line, err = stderr.ReadString('\n')
		require.NoError(b.tb, err)
	}
	if s.inTrial {
		require.Eventually(b.tb, func() bool {
			trials = append(testenv.Children(b.tb, client.Process.Pid), testenv.Children(b.tb, b.agent.Process.Pid)...)
			return len(trials) == 2
		}, time.Minute, 100*time.Millisecond)
	}
	return client, trials, func() (string, int) {
		rest, _ := io.ReadAll(stderr)
		_ = client.Wait()
		return string(rest), client.ProcessState.ExitCode()
	}
}

func assertGone(t *testing.T, processes []procfs.Proc) {
	for _, p := range processes {
		assert.Eventually(t, func() bool {
			stat, err := p.Stat()
			return err != nil || stat.State == "Z" // an orphan waits for init, which a container may lack
		}, freedWithin, 20*time.Millisecond)
	}
}

const quickBench = "bench --rounds 1 --duration 1ms --transport builtin --op read --descriptors 1 --descriptor-size 4k"

func TestEndingTheClientAtAnyStageFreesTheAgent(t *testing.T) {
	testlab.Exclusive(t) // a whole bench must fit within freedWithin
	b := newTestbed(t, testlab.Open(t)).serve()
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		for _, s := range stages {
			client, trials, wait := b.reach(s)
			require.NoError(t, client.Process.Signal(signal))
			if stderr, code := wait(); signal == syscall.SIGINT {
				assert.Equal(t, exitFailed, code)
				assert.True(t, strings.HasSuffix(stderr, "error: interrupted\n"), stderr)
			}
			assertGone(t, trials)
			require.Eventually(t, func() bool { return b.client(quickBench).Run() == nil }, freedWithin, time.Millisecond, "%v", s)
		}
	}
}

func TestLosingTheAgentAtAnyStageGivesOneClearLine(t *testing.T) {
	testlab.Parallel(t)
	testlab.KeepInShort(t)
	hosts := testlab.Open(t)
	for _, s := range stages {
		b := newTestbed(t, hosts).serve()
		_, trials, wait := b.reach(s)
		require.NoError(t, b.agent.Process.Kill())
		stderr, code := wait()
		assert.Equal(t, exitFailed, code)
		assert.Regexp(t, `(^|\n)error: lost the agent at 10.77.0.1:7611: .*\nhint: .*\n$`, stderr)
		assertGone(t, trials)
	}
}

func TestAPeerThatVanishesWithoutAWordIsNoticedAtBothEnds(t *testing.T) {
	testlab.Parallel(t)
	b := newTestbed(t, testlab.Open(t)).serve()
	_, trials, wait := b.reach(stages[3])
	b.Decode.Run("ip link set eth0 down")
	stderr, _ := wait()
	assert.Contains(t, stderr, "the peer has been silent for 4s")
	assertGone(t, trials)
}
