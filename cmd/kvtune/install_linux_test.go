package main

import (
	"debug/elf"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
)

// shellIn runs a line of docs/install.md in dir, and gives its stdout.
func shellIn(t *testing.T, dir, line string, env ...string) string {
	t.Helper()
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), "sh", "-ec", line)
	cmd.Dir, cmd.Env, cmd.Stderr = dir, append(os.Environ(), env...), &stderr
	output, err := cmd.Output()
	require.NoError(t, err, "%s\n%s", line, &stderr)
	return string(output)
}

// assertInstalledTunes runs the main job in an empty folder, with nothing of the checkout in the environment.
func assertInstalledTunes(t *testing.T, program string, loadsUCX bool) {
	dir, env := t.TempDir(), []string{"K=" + program, "UCX=" + testenv.NewestUCX(t).Library()}
	b, err := result.Decode[build](shellIn(t, dir, `"$K" version --json`, env...))
	require.NoError(t, err)
	assert.Equal(t, loadsUCX, b.LoadsUCX)

	shellIn(t, dir, `env -i "$K" tune --ucx-lib "$UCX" --budget 5s --out kv.json --html kv.html || [ $? = 3 ]`, env...)
	r, err := result.Load(filepath.Join(dir, "kv.json"))
	require.NoError(t, err)
	assert.True(t, r.Tuned())
	assert.Equal(t, loadsUCX, r.Setup.Transport == "ucx", r.Setup.Fallback)
	assert.Equal(t, b.Version, r.Version)
	assert.FileExists(t, filepath.Join(dir, "kv.html"))
}

func TestInstallFromAnArchive(t *testing.T) {
	testenv.Long(t)
	testlab.Parallel(t)
	dist, target := filepath.Join(t.TempDir(), "my dist"), "linux-"+runtime.GOARCH
	shellIn(t, "../..", `scripts/release --version v9.8.7 --out "$DIST" `+target+" "+target+"-static", "DIST="+dist)
	assert.Equal(t, 2, strings.Count(shellIn(t, dist, "LC_ALL=C sha256sum -c SHA256SUMS"), ": OK"))

	for name, static := range map[string]bool{"kvtune-v9.8.7-" + target: false, "kvtune-v9.8.7-" + target + "-static": true} {
		shellIn(t, dist, "tar -xzf "+name+".tar.gz")
		assert.Contains(t, shellIn(t, dist, name+"/kvtune --version"), "kvtune v9.8.7 (")
		assert.Contains(t, shellIn(t, dist, "cat "+name+"/THIRD-PARTY-LICENSES"), "github.com/spf13/cobra")
		program := filepath.Join(dist, name, "kvtune")
		file, err := elf.Open(program)
		require.NoError(t, err)
		assert.Equal(t, static, file.Section(".interp") == nil)
		require.NoError(t, file.Close())
		assertInstalledTunes(t, program, !static)
	}

	// A build that cannot load UCX itself, as on a Mac, copies one from its archive that can.
	archive, other := "kvtune-v9.8.7-"+target+"-static", map[string]string{"amd64": "arm64", "arm64": "amd64"}[runtime.GOARCH]
	assert.Contains(t, shellIn(t, dist, "go version -m "+archive+"/kvtune-linux-"+other), "GOARCH="+other)
	r, err := result.Decode[result.Result](shellIn(t, dist, `install -D -t bin `+archive+`/kvtune*; bin/kvtune `+sshBench+
		` --json --transport ucx --prefill-on ssh:p --decode-on ssh:d --ssh-command "sh -c 'exec sh'" --ucx-lib "$UCX"`, "UCX="+testenv.NewestUCX(t).Library()))
	require.NoError(t, err)
	assert.Equal(t, unit.UCXHost, r.Basis, r.Setup.Fallback)
}

// TestInstallFromAClone sees only what is committed, which is the point: a file that git lacks fails it.
func TestInstallFromAClone(t *testing.T) {
	testenv.Long(t)
	testlab.Parallel(t)
	checkout, err := filepath.Abs("../..")
	require.NoError(t, err)
	if _, err := os.Stat(filepath.Join(checkout, ".git")); err != nil {
		t.Skip("this is not a git checkout")
	}
	dir := t.TempDir()
	shellIn(t, dir, `git clone -q "$URL" kvtune; cd kvtune; go install ./cmd/kvtune; cd ..; rm -rf kvtune`,
		"URL=file://"+checkout, "GOBIN="+dir+"/bin")
	assertInstalledTunes(t, dir+"/bin/kvtune", true)
}
