package jobfile

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"crypto/sha256"
	"encoding/base64"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.yaml.in/yaml/v4"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
)

// awkward is a flag's value that no shell or orchestrator may touch.
const awkward = `a b'$$ ${{ x }} $(id) #`

// TestMain makes this program stand in for kvtune: started with "fleet", it prints its arguments.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "fleet" {
		fmt.Println(strings.Join(os.Args[2:], "|"))
		return
	}
	os.Exit(m.Run())
}

func testSpec(t *testing.T) Spec {
	if runtime.GOOS != "linux" {
		testenv.Missing(t, "Linux")
	}
	program, err := os.ReadFile("/proc/self/exe")
	require.NoError(t, err)
	return Spec{Name: "job", Image: "engine", Binary: Binary{Program: program}, Flags: []string{"--model", awkward}, Duration: time.Hour}
}

// runScript lays out the shipped files, and runs a job's commands as rank 0.
func runScript(t *testing.T, script string, shipped []File) (string, error) {
	dir := t.TempDir()
	require.NoError(t, os.Mkdir(filepath.Join(dir, ShippedDir), 0o700))
	for _, file := range shipped {
		require.NoError(t, os.WriteFile(filepath.Join(dir, file.Name), file.Data, 0o600))
	}
	words := []string{"sh", "-c", script}
	if os.Geteuid() == 0 { // as in a container that drops all capabilities
		words = append([]string{testenv.Program(t, "setpriv"), "--bounding-set=-all", "--inh-caps=-all"}, words...)
	}
	cmd := exec.CommandContext(t.Context(), words[0], words[1:]...)
	cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + dir, "DSTACK_NODE_RANK=0"}
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func documents(t *testing.T, file File) []*yamldoc.Node {
	assert.NotRegexp(t, `\$\$|\$\{\{|\$\(`, string(file.Data), "the orchestrator would expand this")
	parsed, err := yamldoc.Parse(file.Name, string(file.Data))
	require.NoError(t, err)
	return parsed.Documents
}

func dstackScript(t *testing.T, job *Job) string {
	return strings.Join(documents(t, job.Files[0])[0].Get("commands").Texts(), " && ")
}

func TestATaskUnpacksItsPartsAndRefusesChangedOnes(t *testing.T) {
	job, err := Dstack(testSpec(t))
	require.NoError(t, err)
	parts := job.Files[1:]
	require.Greater(t, len(parts), 1)
	for _, part := range parts {
		const tarRecord = 10 * unit.KiB
		assert.Less(t, unit.Bytes(len(part.Data))+2*tarRecord, 2*unit.MiB)
	}
	output, err := runScript(t, dstackScript(t, job), parts)
	require.NoError(t, err, output)
	assert.Contains(t, output, "--prefill|0|--decode|1|--model|"+awkward+"|--token-file|kvtune-files/token\n")

	other := testSpec(t)
	other.Binary.Program = append(other.Binary.Program, 0)
	otherJob, err := Dstack(other)
	require.NoError(t, err)
	output, err = runScript(t, dstackScript(t, job), otherJob.Files[1:])
	require.Error(t, err)
	assert.NotContains(t, output, "--prefill")
}

func TestATaskDownloadsAProgramOrAnArchive(t *testing.T) {
	spec := testSpec(t)
	program := spec.Binary.Program
	var archive bytes.Buffer
	zipper := gzip.NewWriter(&archive)
	packer := tar.NewWriter(zipper)
	require.NoError(t, packer.WriteHeader(&tar.Header{Name: "kvtune-1.0/kvtune", Mode: 0o755, Uid: 1234, Size: int64(len(program))}))
	_, err := packer.Write(program)
	require.NoError(t, err)
	require.NoError(t, packer.Close())
	require.NoError(t, zipper.Close())
	served := map[string][]byte{"/kvtune": program, "/kvtune.tar.gz": archive.Bytes()}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = w.Write(served[r.URL.Path]) }))
	defer server.Close()

	for path, content := range served {
		for digest, matches := range map[[sha256.Size]byte]bool{sha256.Sum256(content): true, {}: false} {
			spec.Binary = Binary{URL: server.URL + path + "?a=1&b=$2", SHA256: fmt.Sprintf("%X", digest)}
			job, err := Dstack(spec)
			require.NoError(t, err)
			require.Len(t, job.Files, 2, "the task and its token")
			output, err := runScript(t, dstackScript(t, job), nil)
			assert.Equal(t, matches, err == nil && strings.Contains(output, awkward), "%s: %s", path, output)
		}
	}
}

func TestAJobUnpacksItsConfigMaps(t *testing.T) {
	job, err := Kubernetes(testSpec(t))
	require.NoError(t, err)
	pod := documents(t, job.Files[0])[1].Get("spec", "template", "spec")
	sources := pod.Get("volumes").Items()[1].Get("projected", "sources").Items()
	var mounted []File
	for i, text := range strings.Split(string(job.Files[1].Data), "---\n") {
		var configMap struct {
			Metadata   struct{ Name string }
			BinaryData map[string]string `yaml:"binaryData"`
		}
		require.NoError(t, yaml.Unmarshal([]byte(text), &configMap))
		assert.Equal(t, configMap.Metadata.Name, sources[i].Get("configMap", "name").Text())
		for key, encoded := range configMap.BinaryData {
			data, err := base64.StdEncoding.DecodeString(encoded)
			require.NoError(t, err)
			assert.Less(t, unit.Bytes(len(data)), unit.MiB)
			mounted = append(mounted, File{Name: ShippedDir + "/" + key, Data: data})
		}
	}
	output, err := runScript(t, pod.Get("containers").Items()[0].Get("command").Texts()[2], mounted)
	require.NoError(t, err, output)
	assert.Contains(t, output, awkward+"|--hosts|job-0.job,job-1.job\n")
}

func TestEachJobHasATokenOfItsOwn(t *testing.T) {
	spec, seen := Spec{Name: "job", Image: "engine", Binary: Binary{URL: "https://files.example/kvtune"}}, map[string]bool{}
	for range 2 {
		task, err := Dstack(spec)
		require.NoError(t, err)
		job, err := Kubernetes(spec)
		require.NoError(t, err)
		objects := documents(t, job.Files[0])
		secret, env := objects[2], objects[1].Get("spec", "template", "spec", "containers").Items()[0].Get("env").Items()[0]
		assert.Equal(t, secret.Get("metadata", "name").Text(), env.Get("valueFrom", "secretKeyRef", "name").Text())
		assert.True(t, task.Files[1].Secret && job.Files[0].Secret)
		for _, token := range []string{string(task.Files[1].Data), secret.Get("stringData", "token").Text()} {
			assert.Greater(t, len(token), 20)
			assert.False(t, seen[token])
			seen[token] = true
		}
	}
}
