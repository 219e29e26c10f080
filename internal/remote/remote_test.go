package remote

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
)

// The tests against a real sshd are in cmd/kvtune, since they copy the real program.

func TestLikelyHosts(t *testing.T) {
	invited := []string{"10.77.0.1:4000", "10.77.1.1:4000", "[fd77::1]:4000"}
	for sshAddress, want := range map[string][]string{
		"10.77.1.1":        {"10.77.1.1", "10.77.0.1", "fd77::1"},
		"::ffff:10.77.1.1": {"10.77.1.1", "10.77.0.1", "fd77::1"},
		"127.0.0.1":        {"10.77.0.1", "10.77.1.1", "fd77::1", "127.0.0.1"},
		"fe80::1%eth0":     {"10.77.0.1", "10.77.1.1", "fd77::1"},
		"UNKNOWN":          {"10.77.0.1", "10.77.1.1", "fd77::1"},
	} {
		address, _ := netip.ParseAddr(sshAddress)
		assert.Equal(t, want, likelyHosts(address, invited), sshAddress)
	}
}

func TestPlatforms(t *testing.T) {
	assert.Equal(t, "linux/arm64", platformOf("Linux", "aarch64").String())
	assert.Equal(t, "darwin/arm64", platformOf("Darwin", "arm64").String())
	assert.Equal(t, "unknown/unknown", platformOf("", "").String())

	self, err := readBinary("")
	require.NoError(t, err)
	assert.Equal(t, platform{runtime.GOOS, runtime.GOARCH}, self.platform)

	_, err = readBinary(os.Args[0])
	assert.ErrorContains(t, err, "is not a kvtune binary", "a Go program, but another")
}

func TestAttachedAgentOutlivesHeartbeatsButNotSilence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stdin, client := io.Pipe()
		defer func() { _ = client.Close() }()
		networkGone := make(chan struct{})
		go func() {
			_, _ = io.WriteString(client, `{"token":"secret"}`+"\n")
			keepAttached(client, networkGone)
		}()
		ctx, handover, err := Attach(t.Context(), stdin)
		require.NoError(t, err)
		assert.Equal(t, "secret", handover.Token)

		time.Sleep(time.Hour)
		require.NoError(t, ctx.Err())
		close(networkGone)
		time.Sleep(longestSilence + heartbeat)
		assert.Error(t, ctx.Err())
	})
}

func TestAttachEndsWithStdin(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, _, _ := Attach(t.Context(), strings.NewReader(`{"token":"secret"}`))
		synctest.Wait()
		assert.Error(t, ctx.Err())
		for _, text := range []string{"", "\n", "secret\n", "{}\n"} {
			_, _, err := Attach(t.Context(), strings.NewReader(text))
			assert.EqualError(t, err, "no token came on stdin")
		}
	})
}

// startWith stands a shell script in for ssh, and gives how Start fails.
func startWith(t *testing.T, ssh string) error {
	dir := t.TempDir()
	t.Setenv("TMPDIR", dir)
	_, err := Start(t.Context(), Options{Command: []string{"sh", "-c", ssh, "ssh"}, Destination: "there"})
	require.Error(t, err)
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	assert.Empty(t, left)
	return err
}

func TestOddLogins(t *testing.T) {
	assert.EqualError(t, startWith(t, `echo 'Please login as the user "ubuntu"'`), `ssh there: Please login as the user "ubuntu"`)
	assert.EqualError(t, startWith(t, "exit 7"), "ssh there: the connection ended (exit status 7)")
	assert.ErrorContains(t, startWith(t, "head -c 2000000 /dev/zero & cat >/dev/null; kill $!"), "prints without end")
}

func TestHostWithoutTheLoader(t *testing.T) {
	// This head keeps the size, and makes the copy a program whose interpreter is missing.
	const head = "#!/bin/sh\n{ echo '#!/no/ld-linux.so'; /usr/bin/head -c $2 | /usr/bin/tail -c +19; }\n"
	bin := t.TempDir()
	require.NoError(t, os.WriteFile(filepath.Join(bin, "head"), []byte(head), 0o700))
	err := startWith(t, "PATH="+bin+":$PATH exec sh")
	assert.Contains(t, finding.Hint(err), "static build", err)
}

func TestVariablesAreTheAgentsAlone(t *testing.T) {
	dir := t.TempDir()
	const program = "#!/bin/sh\necho \"$0 $PATH $dir\"\n"
	s, err := openSession(t.Context(), []string{"sh", "-c", "exec sh"}, "there")
	require.NoError(t, err)
	s.send([]byte(script(Options{Env: []string{"PATH=/no/tools", "dir=it's", "TMPDIR=" + dir}})))
	_, err = s.await("kvtune:host")
	require.NoError(t, err)
	s.send(fmt.Appendf(nil, "%d\n%s", len(program), program))
	printed, err := s.await(dir)
	s.close()
	require.NoError(t, err)
	assert.Regexp(t, `^/kvtune-ssh\.\w+/kvtune /no/tools it's\n$`, printed)
	left, _ := filepath.Glob(filepath.Join(dir, "*"))
	assert.Empty(t, left)
}

func TestCancelledSSHMayRestoreTheTerminal(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	s, err := openSession(ctx, []string{"sh", "-c", "echo password:; exec cat"}, "there")
	require.NoError(t, err)
	defer s.close()
	_, err = s.await("password:")
	require.NoError(t, err)
	cancel()
	<-s.ended
	assert.Equal(t, "signal: terminated", s.cmd.ProcessState.String())
}
