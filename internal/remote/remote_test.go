package remote

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/wire"
)

// The tests against a real sshd and a real cluster are in cmd/kvtune. Here the test program is what gets copied.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == Command {
		ServeRequests(context.Background(), "test")
		return
	}
	m.Run()
}

func TestLikelyHosts(t *testing.T) {
	invited := AgentAddresses{Hosts: []string{"10.77.0.1", "10.77.1.1", "fd77::1"}}
	for sshAddress, want := range map[string][]string{
		"10.77.1.1":        {"10.77.1.1", "10.77.0.1", "fd77::1"},
		"::ffff:10.77.1.1": {"10.77.1.1", "10.77.0.1", "fd77::1"},
		"127.0.0.1":        {"10.77.0.1", "10.77.1.1", "fd77::1", "127.0.0.1"},
		"fe80::1%eth0":     {"10.77.0.1", "10.77.1.1", "fd77::1"},
		"UNKNOWN":          {"10.77.0.1", "10.77.1.1", "fd77::1"},
	} {
		address, _ := netip.ParseAddr(sshAddress)
		assert.Equal(t, want, invited.startingWith(address).Hosts, sshAddress)
	}
	invited.Pinned = []string{"fd77::1"}
	assert.Equal(t, []string{"fd77::1", "10.77.1.1", "10.77.0.1"}, invited.startingWith(netip.MustParseAddr("10.77.1.1")).Hosts, "the worker's own device comes first")
}

func TestPlatforms(t *testing.T) {
	assert.Equal(t, "linux/arm64", platformOf("Linux", "aarch64").String())
	assert.Equal(t, "darwin/arm64", platformOf("Darwin", "arm64").String())
	assert.Equal(t, "unknown/unknown", platformOf("", "").String())

	_, err := new(Builds).forHost(platform{runtime.GOOS, runtime.GOARCH}, true)
	require.NoError(t, err)
	_, err = new(Builds).forHost(platform{"linux", "riscv64"}, true)
	assert.Regexp(t, `GOARCH=riscv64 go build -o \S+/kvtune-linux-riscv64 `, finding.Hint(err))
	assert.ErrorContains(t, (&Builds{Named: os.Args[0]}).check(), "is not a kvtune binary", "a Go program, but another")
}

func TestFreeMemory(t *testing.T) {
	for words, want := range map[string]unit.Bytes{
		"MemTotal: 900 kB MemFree: 10 kB MemAvailable: 600 kB":                                     600 * unit.KiB,
		"1000 990 anon 300 file 690 file_mapped 100 inactive_file 400 active_file 290":             600,
		"1000 990 anon 100 shmem 800 file_mapped 800 inactive_file 50 active_file 40":              60,
		"1000 900 inactive_file 1 total_inactive_file 200 total_active_file 9 total_mapped_file 9": 300,
		"1000 1200":               1,
		"9223372036854771712 990": 0,
		"max 990 anon 990":        0,
		"anon 300 file 690":       0, // the root has no limit
		"":                        0,
		"MemTotal: 900 kB Other":  0,
	} {
		free, known := freeMemory(strings.Fields(words))
		if assert.Equal(t, want > 0, known, words) && known {
			assert.Equal(t, want, free, words)
		}
	}
}

func TestAnEndOutlivesIdlenessButNotSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		here, there := net.Pipe()
		relayed, far := net.Pipe()
		go func() { _, _ = io.Copy(there, relayed) }()
		var networkGone atomic.Bool
		go func() {
			for frame := make([]byte, 4); ; {
				if _, err := there.Read(frame); err != nil {
					return
				} else if !networkGone.Load() {
					_, _ = relayed.Write(frame)
				}
			}
		}()
		client, end := limits.NewConn(t.Context(), here), limits.NewConn(t.Context(), far)
		defer client.Close()
		time.Sleep(10 * time.Minute)
		synctest.Wait()
		require.NoError(t, end.Context().Err())
		networkGone.Store(true)
		time.Sleep(limits.Silence + time.Second)
		assert.ErrorIs(t, context.Cause(end.Context()), wire.ErrSilent)
	})
}

// startIn has a script stand in for ssh, and checks that no file is there even while kvtune runs.
func startIn(t *testing.T, script string, env ...string) (*End, error) {
	if runtime.GOOS != "linux" {
		t.Skip("a far end runs Linux")
	}
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	e, err := Start(t.Context(), Shell{Command: []string{"sh", "-c", script}, Env: env}, new(Builds))
	if err == nil {
		t.Cleanup(e.Stop)
	}
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	assert.Empty(t, left)
	return e, err
}

// toolsOnly gives a folder with those programs alone.
func toolsOnly(t *testing.T, names string) string {
	dir := t.TempDir()
	for name := range strings.FieldsSeq(names) {
		path, err := exec.LookPath(name)
		require.NoError(t, err)
		require.NoError(t, os.Symlink(path, filepath.Join(dir, name)))
	}
	return dir
}

const basicTools = "sh cat mktemp chmod rm uname wc"

func TestOddLogins(t *testing.T) {
	for script, want := range map[string]string{
		`echo 'Please login as the user "ubuntu"'`: `Please login as the user "ubuntu"`,
		"exit 7": "the connection ended (exit status 7)",
		"head -c 2000000 /dev/zero & cat >/dev/null; kill $!": "the login there prints without end",
	} {
		_, err := startIn(t, script)
		assert.EqualError(t, err, want)
	}
}

func TestHostWithoutTheLoader(t *testing.T) {
	// This head keeps the size, and makes the copy a program whose interpreter is missing.
	const head = "#!/bin/sh\n{ echo '#!/no/ld-linux.so'; /usr/bin/head -c $2 | /usr/bin/tail -c +19; }\n"
	bin := toolsOnly(t, basicTools)
	require.NoError(t, os.WriteFile(filepath.Join(bin, "head"), []byte(head), 0o700))
	_, err := startIn(t, "PATH="+bin+" exec sh")
	assert.Contains(t, finding.Hint(err), "static build", err)
}

func TestVariablesAreKvtunesAlone(t *testing.T) {
	for _, tools := range []string{basicTools + " head", basicTools + " head gzip timeout"} {
		e, err := startIn(t, "PATH="+toolsOnly(t, tools)+" exec sh", "PATH=/no/tools", "file=it's")
		require.NoError(t, err)
		assert.Greater(t, e.FreeMemory, OwnMemory)
		read := func(name string) string {
			content, err := os.ReadFile(fmt.Sprintf("/proc/%d/%s", e.command.cmd.Process.Pid, name))
			require.NoError(t, err)
			return string(content)
		}
		assert.Subset(t, strings.Split(read("environ"), "\x00"), []string{"PATH=/no/tools", "file=it's"})
		assert.Equal(t, "1000\n", read("oom_score_adj"))
		e.Stop()
		assert.True(t, e.command.cmd.ProcessState.Success(), "it ends with its stdin")
	}
}

func TestACopyThatIsKilledLeavesNoFile(t *testing.T) {
	bin := toolsOnly(t, basicTools)
	require.NoError(t, os.WriteFile(filepath.Join(bin, "head"), []byte("#!/bin/sh\n/usr/bin/head -c 1000; kill -KILL $PPID\n"), 0o700))
	_, err := startIn(t, "PATH="+bin+" exec sh")
	assert.EqualError(t, err, "the connection ended (signal: "+syscall.SIGKILL.String()+")")
}

func TestCancelledSSHMayRestoreTheTerminal(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	c, err := startCommand(ctx, []string{"sh", "-c", "echo kvtune:password; exec cat"})
	require.NoError(t, err)
	defer c.stop()
	_, err = c.await("kvtune:password", nil)
	require.NoError(t, err)
	cancel()
	<-c.ended
	assert.Equal(t, "signal: terminated", c.cmd.ProcessState.String())
}
