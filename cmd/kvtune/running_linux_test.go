//go:build !noucx

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
)

// withStandIns is an env that has the stand-ins for kubectl and dstack first on PATH, with their data in dir.
func withStandIns(tb testing.TB, dir string) []string {
	standIns, err := filepath.Abs("testdata/running")
	require.NoError(tb, err)
	return append(os.Environ(), "PATH="+standIns+":"+os.Getenv("PATH"), "LAB="+dir)
}

// container has pids of its own, as dstack's do, and runs its first argument beside a real sshd.
const container = `eval "$1" >"$LAB/replica-$2.log" 2>&1 &
until grep -q Running "$LAB/replica-$2.log"; do sleep 0.05; done
exec "$3" -D -e -f "$LAB/sshd_config"`

func TestDstackReplicas(t *testing.T) {
	testlab.Parallel(t)
	pair, engine := testlab.Open(t), engineFolder(t)
	l := newSSHHome(t, pair)
	l.env = withStandIns(t, l.home)
	run, err := os.ReadFile("testdata/running/run.json")
	require.NoError(t, err)
	l.write("run.json", string(run))
	l.write("ssh_config", "Include "+l.home+"/attached/*\n"+fmt.Sprintf(sshConfig, l.home))
	require.NoError(t, os.Mkdir(l.home+"/attached", 0o700))
	serve := "UCX_TCP_RX_SEG_SIZE=256k UCX_TLS=tcp LD_LIBRARY_PATH=" + engine + "/lib " + engine + "/bin/vllm serve Qwen/Qwen3-0.6B"
	for i, command := range []string{serve, "ENGINESIM_PREFILL=10.77.0.1 ENGINESIM_PACE_MS=100 " + serve} {
		l.startOn([]*testlab.Host{pair.Prefill, pair.Decode}[i], "Server listening", testenv.Program(t, "unshare"), "--pid", "--fork", "--kill-child", "--mount-proc",
			"sh", "-c", container, "sh", command, fmt.Sprint(i+1), testenv.Program(t, "sshd"))
	}
	attached := func() []string { found, _ := filepath.Glob(l.home + "/attached/*"); return found }

	stdout, stderr, code := l.kvtune("diagnose --dstack pd --interval 1s --save " + l.home + "/before.json")
	require.Equal(t, exitDone, code, stdout+stderr)
	assert.Contains(t, stderr, "prefill: pd/replica-1; decode: pd/replica-2\n")
	d, text := loadDiagnosis(t, l.home+"/before.json")
	assert.NotContains(t, text, "opensesame")
	assert.Positive(t, d.Rate)
	assert.Len(t, d.Facts.Routers, 1)
	for role, restarts := range map[unit.Role]int{unit.Prefill: 1, unit.Decode: 0} {
		side := d.Facts.Workers.Of(role)
		assert.Equal(t, []int{1, 1, 1, restarts}, []int{len(side.Logs), len(side.Metrics), len(side.Processes), side.Instances[0].Restarts}, role)
	}
	assert.Empty(t, attached())

	_, stderr, code = l.kvtune("probe --dstack pd")
	assert.Equal(t, exitFailed, code)
	assert.Contains(t, stderr, "pd/replica-2 is serving requests")
	r := l.result("bench --dstack pd --yes --rounds 1 --duration 50ms --memory host --input-tokens 100")
	assert.Equal(t, engine+"/lib", filepath.Dir(r.Setup.Prefill.Library))
	assert.Equal(t, "256k", r.Env.Decode["UCX_TCP_RX_SEG_SIZE"])
	assert.Equal(t, []string{"Qwen3-0.6B", "0.19.0"}, []string{r.Workload.Model.Name, r.Workload.EngineVersion})
	assert.Equal(t, 256*unit.KiB, r.Running.SmallestRX)

	client := l.startOn(l.Decode, "trial 2 of", "kvtune", l.args("bench --dstack pd --yes --rounds 1000 --duration 50ms"+sshShape)...)
	require.Len(t, attached(), 2)
	require.NoError(t, client.Process.Signal(syscall.SIGKILL))
	assert.Eventually(t, func() bool { return len(attached())+len(l.leftovers()) == 0 }, 20*time.Second, 50*time.Millisecond)

	_, stderr, _ = l.kvtune("tune --dstack other")
	assert.Contains(t, stderr, "error: dstack run get other: Run other not found\nhint: ")
	require.NoError(t, os.Remove(l.home+"/replica-2.log"))
	_, stderr, _ = l.kvtune("tune --dstack pd")
	assert.Contains(t, stderr, "error: pd/replica-2: dstack attach: Can't connect to the remote host\nhint: ")
	assert.Empty(t, attached())
}

// standInPod is the JSON of a running pod, whose container has the given status.
func standInPod(name, image, status string) string {
	return fmt.Sprintf(`{"kind":"Pod","metadata":{"name":%q,"namespace":"llm","ownerReferences":[{"name":%q}]},
		"spec":{"nodeName":"n","containers":[{"name":"main","image":%q,"args":["vllm","serve","Qwen/Qwen3-8B","--kv-transfer-config","{\"kv_connector\":\"NixlConnector\"}"]}]},
		"status":{"phase":"Running","containerStatuses":[{"name":"main","ready":true,"state":{"running":{}}%s}]}}`, name, strings.Split(name, "-")[0], image, status)
}

// diagnoseStandInPods runs on a host where one stand-in engine answers for every pod.
func diagnoseStandInPods(tb testing.TB, pods []string, log, interval string) (*diagnose.Diagnosis, string) {
	dir := tb.TempDir()
	for name, content := range map[string]string{
		"pods.json": `{"items":[` + strings.Join(pods, ",") + `]}`, "worker.log": log,
		"previous.log": "EngineCore encountered a fatal error: opensesame-in-env \x1b]0;title\a$(touch " + dir + "/ran)\n",
	} {
		require.NoError(tb, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	const script = `HF_TOKEN=opensesame-in-env UCX_TLS=tcp "$1" >"$LAB/engine.log" & until grep -q Running "$LAB/engine.log"; do sleep 0.05; done
		kvtune diagnose --kube --interval "$2" --save "$LAB/diagnosis.json"`
	cmd := testlab.New(tb).Host("pods").Command(tb.Context(), testenv.Program(tb, "unshare"), "--pid", "--fork", "--kill-child", "--mount-proc",
		"sh", "-c", script, "sh", testenv.NewestUCX(tb).StandInEngine(), interval)
	cmd.Env = withStandIns(tb, dir)
	printed, err := cmd.CombinedOutput()
	require.NoError(tb, err, "%s", printed)
	assert.NoFileExists(tb, dir+"/ran")
	saved, err := os.ReadFile(dir + "/diagnosis.json")
	require.NoError(tb, err)
	assert.NotContains(tb, string(printed)+string(saved), "opensesame", "a secret that no spec shows")
	d, err := result.Decode[diagnose.Diagnosis](string(saved))
	require.NoError(tb, err)
	return d, string(printed)
}

const idleLine = "Avg prompt throughput: 0.0 tokens/s, Running: 0 reqs, Waiting: 0 reqs, GPU KV cache usage: 0.0%\n"

func TestWhatAClusterSaysStaysText(t *testing.T) {
	testlab.Parallel(t)
	testlab.KeepInShort(t)
	const restarted = `,"restartCount":1,"lastState":{"terminated":{"exitCode":1,"reason":"Error\u001b[2J","finishedAt":"2020-01-01T00:00:00Z"}}`
	odd := strings.Replace(standInPod("decode-2", "IMAGE", restarted), "IMAGE", `vllm\u001b[31m\n$(reboot)`, 1)
	d, printed := diagnoseStandInPods(t, []string{standInPod("prefill-0", "vllm", ""), standInPod("decode-0", "vllm", ""), standInPod("decode-1", "vllm", ""), odd}, idleLine, "200ms")
	assert.NotRegexp(t, "[\x1b\a]", printed)
	assert.True(t, diagnosed(finding.WorkersDiffer)(d), printed)
	assert.Contains(t, printed, "image differs for pod/decode-2")
	assert.Contains(t, printed, "note: worker-crashed", "it was long ago")
	assert.Contains(t, printed, "pod/decode-2 previous log:1: EngineCore encountered a fatal error")
}

// BenchmarkDiagnose64Pods has this host play all pods as well, each with 10 MB of log, which is what a kubelet keeps.
func BenchmarkDiagnose64Pods(b *testing.B) {
	var pods []string
	for i := range 64 {
		pods = append(pods, standInPod(fmt.Sprintf("%s-%d", unit.Roles()[i%2], i), "vllm", ""))
	}
	for b.Loop() {
		d, printed := diagnoseStandInPods(b, pods, idleLine+strings.Repeat(`INFO: 10.0.0.7:51234 - "POST /v1/completions HTTP/1.1" 200 OK`+"\n", 160_000), "10s")
		for _, role := range unit.Roles() {
			side := d.Facts.Workers.Of(role)
			require.Equal(b, []int{32, 32, 32}, []int{len(side.Logs), len(side.Metrics), len(side.Processes)}, printed)
		}
		b.ReportMetric(float64(strings.Count(printed, "\n")), "lines")
	}
}
