//go:build !noucx

package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/report"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// A testbed is two hosts with real UCX, an agent on prefill, and the real command line on decode.
type testbed struct {
	testlab.Pair
	tb       testing.TB
	ucx      testenv.UCX
	env      []string // of both ends
	launcher []string // a program that starts kvtune, with its arguments
	agent    *exec.Cmd
}

func newTestbed(tb testing.TB, hosts testlab.Pair) *testbed {
	return &testbed{Pair: hosts, tb: tb, ucx: testenv.NewestUCX(tb)}
}

// withGPU gives both hosts the stand-in CUDA driver.
func (b *testbed) withGPU() *testbed {
	b.env = append(b.env, b.ucx.StandInCUDA()...)
	return b
}

func (b *testbed) command(host *testlab.Host, args ...string) *exec.Cmd {
	words := slices.Concat(b.launcher, []string{"kvtune"}, args)
	cmd := host.Command(b.tb.Context(), words[0], words[1:]...)
	cmd.Env = slices.Concat([]string{"PATH=" + os.Getenv("PATH"), ucxVariable + "=" + b.ucx.Library()}, b.env)
	return cmd
}

// serve starts the agent, and takes the token from what it prints.
func (b *testbed) serve(args ...string) *testbed {
	b.agent = b.command(b.Prefill, append([]string{"serve", "--json"}, args...)...)
	stdout, err := b.agent.StdoutPipe()
	require.NoError(b.tb, err)
	require.NoError(b.tb, b.agent.Start())
	agent := b.agent
	b.tb.Cleanup(func() { _ = agent.Wait() })
	var invitation report.Invitation
	require.NoError(b.tb, json.NewDecoder(stdout).Decode(&invitation))
	if invitation.Token != "" {
		b.env = append(b.env, tokenVariable+"="+invitation.Token)
	}
	return b
}

// client prepares "kvtune COMMAND PREFILL ARGS" on decode, from a line of words.
func (b *testbed) client(line string) *exec.Cmd {
	return b.command(b.Decode, slices.Insert(strings.Fields(line), 1, b.Prefill.Address.String())...)
}

// run runs a client to its end, checks the exit code, and gives its result.
func (b *testbed) run(exitCode int, line string) *result.Result {
	r, _ := b.runMeasured(exitCode, line)
	return r
}

// runMeasured also gives the peak memory of the client or any of its trial processes.
func (b *testbed) runMeasured(exitCode int, line string) (*result.Result, unit.Bytes) {
	b.tb.Helper()
	var stdout, stderr bytes.Buffer
	cmd := b.client(line + " --json")
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	_ = cmd.Run()
	require.Equal(b.tb, exitCode, cmd.ProcessState.ExitCode(), "%s\n%s%s", line, &stderr, &stdout)
	r, err := result.Decode[result.Result](stdout.String())
	require.NoError(b.tb, err)
	return r, peakMemory(cmd)
}

func peakMemory(ended *exec.Cmd) unit.Bytes {
	return unit.Bytes(ended.ProcessState.SysUsage().(*syscall.Rusage).Maxrss) * unit.KiB
}

// A shape is a bare transfer, for kvtune and for the C reference alike.
type shape struct {
	memory tune.Memory
	op     profiles.Op
	size   unit.Bytes
	count  int
}

func (s shape) flags() string {
	return " --memory " + string(s.memory) + " --op " + string(s.op) +
		" --descriptors " + strconv.Itoa(s.count) + " --descriptor-size " + ucxenv.FormatSize(s.size)
}

func (s shape) String() string {
	return string(s.memory) + "-" + string(s.op) + "-" + ucxenv.FormatSize(s.size)
}

// referencePort is where the two ends of the C reference meet.
const referencePort = "18515"

// reference measures an env with the C program. It gets only the env, as a worker would.
func (b *testbed) reference(s shape, env ucxenv.Pair, duration time.Duration) (unit.Rate, error) {
	ctx, cancel := context.WithTimeout(b.tb.Context(), 20*time.Second)
	defer cancel()
	hosts := unit.PerRole[*testlab.Host]{Prefill: b.Prefill, Decode: b.Decode}
	end := func(role unit.Role, args ...string) *exec.Cmd {
		cmd := (*hosts.Of(role)).Command(ctx, b.ucx.Reference(), args...)
		cmd.Env = []string{"UCX_TLS=tcp"}
		if s.memory == tune.CUDA {
			cmd.Env = append(b.ucx.StandInCUDA(), "UCX_TLS=tcp,cuda_copy", "UCXREF_MEMORY=cuda")
		}
		for name, value := range env.Of(role) {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		return cmd
	}
	initiator, call := unit.Decode, "get"
	if s.op == profiles.Write {
		initiator, call = unit.Prefill, "put"
	}
	target := end(initiator.Other(), "target", referencePort)
	require.NoError(b.tb, target.Start())
	output, err := end(initiator, "initiator", (*hosts.Of(initiator.Other())).Address.String(), referencePort, call,
		strconv.Itoa(s.count), strconv.Itoa(int(s.size)), "2", strconv.FormatFloat(duration.Seconds(), 'f', -1, 64)).Output()
	if err != nil {
		cancel()
	}
	if err := errors.Join(err, target.Wait()); err != nil {
		return 0, err
	}
	words := strings.Fields(string(output))
	megabytes, err := strconv.Atoi(words[len(words)-1])
	return unit.RateOf(unit.Bytes(megabytes)*1e6, time.Second), err
}
