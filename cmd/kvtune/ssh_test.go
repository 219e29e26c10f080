package main

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
)

// An sshLab is two hosts, with a real sshd on the prefill one.
type sshLab struct {
	testlab.Pair
	t    *testing.T
	home string   // of the login, with the keys and both configs
	env  []string // of the programs that it starts; nil for the test's own
}

const sshdConfig = `HostKey %[1]s/key
AuthorizedKeysFile %[1]s/key.pub
PidFile none
StrictModes no
PasswordAuthentication no
KbdInteractiveAuthentication no
PermitUserRC no
SetEnv HOME=%[1]s TMPDIR=%[1]s/tmp PATH=%[1]s/bin:/usr/bin:/bin
`

// The first host has what people keep for logging in by hand. The second is reached as dstack reaches a container.
const sshConfig = `Host gpu-1
  HostName 10.77.0.1
  RequestTTY force
  RemoteCommand exit 9
Host tunnelled
  HostName 127.0.0.1
  ProxyJump 10.77.0.1
Host *
  IdentityFile %[1]s/key
  IdentityAgent none
  UserKnownHostsFile %[1]s/known_hosts
  StrictHostKeyChecking accept-new
  BatchMode yes
`

func newSSHLab(t *testing.T, pair testlab.Pair) *sshLab {
	l := newSSHHome(t, pair)
	l.startOn(l.Prefill, "Server listening", testenv.Program(t, "sshd"), "-D", "-e", "-f", l.home+"/sshd_config")
	return l
}

// newSSHHome starts no sshd.
func newSSHHome(t *testing.T, pair testlab.Pair) *sshLab {
	l := &sshLab{Pair: pair, t: t, home: t.TempDir()}
	for _, dir := range []string{l.home + "/tmp", l.home + "/bin", "/run/sshd"} {
		require.NoError(t, os.MkdirAll(dir, 0o755))
	}
	require.NoError(t, exec.Command(testenv.Program(t, "ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", l.home+"/key").Run())
	l.write("sshd_config", fmt.Sprintf(sshdConfig, l.home))
	l.write("ssh_config", fmt.Sprintf(sshConfig, l.home))
	l.write(".bashrc", "printf 'a login script that ends no line'\n")
	return l
}

func (l *sshLab) write(name, content string) {
	require.NoError(l.t, os.WriteFile(filepath.Join(l.home, name), []byte(content), 0o700))
}

// startOn runs a program until the test ends, and returns once it has printed ready.
func (l *sshLab) startOn(host *testlab.Host, ready, program string, args ...string) *exec.Cmd {
	cmd := host.Command(l.t.Context(), program, args...)
	cmd.Env = l.env
	output, err := cmd.StdoutPipe()
	require.NoError(l.t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(l.t, cmd.Start())
	l.t.Cleanup(func() { _ = cmd.Wait() })
	var printed []string
	for lines := bufio.NewScanner(output); lines.Scan(); printed = append(printed, lines.Text()) {
		if strings.Contains(lines.Text(), ready) {
			return cmd
		}
	}
	require.FailNow(l.t, program+" ended early", "%s", strings.Join(printed, "\n"))
	return nil
}

func (l *sshLab) args(line string) []string {
	return append(strings.Fields(line), "--ssh-command", testenv.Program(l.t, "ssh")+" -F "+l.home+"/ssh_config")
}

// kvtune runs a command on the decode host, and checks that it leaves nothing on the other.
func (l *sshLab) kvtune(line string, more ...string) (stdout, stderr string, code int) {
	cmd := l.Decode.Command(l.t.Context(), "kvtune", append(l.args(line), more...)...)
	var out, errs bytes.Buffer
	cmd.Env, cmd.Stdout, cmd.Stderr = l.env, &out, &errs
	_ = cmd.Run()
	assert.Empty(l.t, l.leftovers(), "after kvtune %s", line)
	return out.String(), errs.String(), cmd.ProcessState.ExitCode()
}

func (l *sshLab) result(line string, more ...string) *result.Result {
	stdout, stderr, code := l.kvtune(line+" --json", more...)
	require.Contains(l.t, []int{exitDone, exitVerdict}, code, stderr)
	r, err := result.Decode[result.Result](stdout)
	require.NoError(l.t, err)
	return r
}

// leftovers lists the copied binaries, and the /proc folders of the processes that run one.
func (l *sshLab) leftovers() []string {
	found, _ := filepath.Glob(l.home + "/tmp/*")
	programs, _ := filepath.Glob("/proc/[0-9]*/exe")
	for _, program := range programs {
		if path, _ := os.Readlink(program); strings.HasPrefix(path, l.home) {
			found = append(found, filepath.Dir(program))
		}
	}
	return found
}

const (
	sshShape = " --memory host --descriptors 8 --descriptor-size 64KiB"
	sshBench = "bench --rounds 1 --duration 50ms" + sshShape
)

func TestSSHProbeKeepsToThePortsOfAFirewall(t *testing.T) {
	testlab.Parallel(t)
	l := newSSHLab(t, testlab.Firewall(t, "22,7611,40000-40031"))
	r := l.result("probe --ssh gpu-1 --ports 40000-40031")
	assert.False(t, r.Loopback)
	assert.Equal(t, l.Prefill.Address, r.Link.Prefill.Route.Source)
	assert.Positive(t, r.Link.MultiFlow)
	assert.Empty(t, r.Link.FromPrefill.Blocked+r.Link.FromDecode.Blocked)

	_, stderr, code := l.kvtune("probe --ssh gpu-1 --min-gbps 1")
	assert.Equal(t, exitVerdict, code)
	assert.Contains(t, stderr, "no rate was measured")

	_, stderr, code = l.kvtune("probe 10.77.0.1:7612 --ssh gpu-1")
	assert.Equal(t, exitFailed, code)
	assert.Contains(t, stderr, "cannot reach its port 7612")
}

func TestSSHTunesThroughAJumpHost(t *testing.T) {
	testlab.Parallel(t)
	l := newSSHLab(t, testlab.Decoy(t))
	r := l.result("tune --ssh tunnelled --transport builtin --budget 5s" + sshShape)
	assert.True(t, r.Tuned())
	assert.Equal(t, l.Prefill.Address, r.Link.Prefill.Route.Source)
}

func TestAThirdHostOnlyControlsBothEnds(t *testing.T) {
	testlab.Parallel(t)
	testlab.KeepInShort(t)
	lab := testlab.New(t)
	hosts, _ := lab.Bridge(3, 1500)
	l := newSSHLab(t, testlab.Pair{Prefill: hosts[0], Decode: hosts[2]})
	l.startOn(hosts[1], "Server listening", testenv.Program(t, "sshd"), "-D", "-e", "-f", l.home+"/sshd_config")
	hosts[2].Filter("inet", "input", "tcp sport != 22 drop; meta l4proto udp drop")
	r := l.result("probe --prefill-on ssh:gpu-1 --decode-on ssh://" + hosts[1].Address.String())
	assert.Equal(t, hosts[0].Address, r.Link.Prefill.Route.Source)
	assert.Equal(t, hosts[1].Address, r.Link.Decode.Route.Source)
	assert.Positive(t, r.Link.MultiFlow)
}

func TestSSHNamesTheLibraryThere(t *testing.T) {
	testlab.Parallel(t)
	here, there := testenv.NewestUCX(t), testenv.FindUCX(t, testenv.UCXVersions[1])
	l := newSSHLab(t, testlab.Open(t))
	line := sshBench + " --ssh gpu-1 --transport ucx --ucx-lib " + here.Library()
	assert.Equal(t, testenv.UCXVersions[2], l.result(line).Setup.Prefill.Version)
	assert.Equal(t, testenv.UCXVersions[1], l.result(line, "--ssh-ucx-lib", there.Library()).Setup.Prefill.Version)
	assert.Equal(t, testenv.UCXVersions[1], l.result(line, "--ssh-env", ucxVariable+"="+there.Library()).Setup.Prefill.Version)

	const awkward = `/no/it's "$HOME" $(echo x); libucp.so`
	_, stderr, code := l.kvtune(line, "--ssh-ucx-lib", awkward)
	assert.Equal(t, exitFailed, code)
	assert.Contains(t, stderr, "error: ssh gpu-1: the UCX library: stat "+awkward+": no such file")
}

func TestSSHTakesTheGivenAddressAndAFreePort(t *testing.T) {
	testlab.Parallel(t)
	l := newSSHLab(t, testlab.TwoNIC(t, 1))
	l.startOn(l.Prefill, "Listening", "kvtune", "serve")
	r := l.result("probe 10.77.1.1 --ssh gpu-1")
	assert.Equal(t, "eth1", r.Link.Prefill.Route.Device)
	r = l.result("probe --decode-on ssh:gpu-1")
	assert.Equal(t, l.Prefill.Address, r.Link.Decode.Route.Source, "this host is the other end")
}

func TestSSHFailuresNameTheCause(t *testing.T) {
	testlab.Parallel(t)
	l := newSSHLab(t, testlab.Open(t))
	fails := func(line string, want ...string) {
		t.Helper()
		_, stderr, code := l.kvtune(line)
		assert.Equal(t, exitFailed, code)
		for _, text := range want {
			assert.Contains(t, stderr, text)
		}
	}
	fails("probe --ssh ssh://10.77.0.1:23", "Connection refused", "hint: check that plain ssh logs in")
	fails("probe --ssh nobody-of-this-name@gpu-1", "Permission denied")

	l.write("bin/head", "#!/bin/sh\necho 'head: No space left on device' >&2; exit 1\n")
	fails("probe --ssh gpu-1", "No space left on device")

	l.write("bin/uname", "#!/bin/sh\necho Linux ppc64le\n")
	fails("probe --ssh gpu-1", "that host is linux/ppc64le, and this kvtune is built for linux/"+runtime.GOARCH, "--ssh-binary")
}

func TestSSHLeavesNothingWhenTheClientDies(t *testing.T) {
	testlab.Parallel(t)
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			l := newSSHLab(t, testlab.Open(t))
			line := "bench --ssh gpu-1 --transport builtin --rounds 1000 --duration 50ms" + sshShape
			client := l.startOn(l.Decode, " s] ", "kvtune", l.args(line)...)

			agents := 0
			for _, leftover := range l.leftovers() {
				if _, err := strconv.Atoi(filepath.Base(leftover)); err == nil {
					agents++
					for _, file := range []string{"cmdline", "environ"} {
						content, _ := os.ReadFile(filepath.Join(leftover, file)) // a trial process may have ended
						assert.NotContains(t, strings.ToLower(string(content)), "token")
					}
				}
			}
			require.Positive(t, agents)
			require.NoError(t, client.Process.Signal(signal))
			assert.Eventually(t, func() bool { return len(l.leftovers()) == 0 }, 20*time.Second, 50*time.Millisecond)
		})
	}
}
