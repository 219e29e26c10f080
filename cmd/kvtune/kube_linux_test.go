//go:build !noucx

package main

import (
	"bufio"
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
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
	"github.com/kvtune/kvtune/internal/testkube"
	"github.com/kvtune/kvtune/internal/unit"
)

// engineFolder holds a stand-in vLLM with real UCX, a model, and stand-ins for NIXL, CUDA and nvidia-smi.
func engineFolder(tb testing.TB) string {
	dir, ucx := tb.TempDir(), testenv.NewestUCX(tb)
	const assemble = `cp -a testdata/running/image/. "$1"; cd "$1"; chmod -R a+rX .; mkdir lib; cp -a "$2"/lib/libuc* "$2/lib/ucx" lib; cp -a "$2/cudasim" "$2/nixlsim" .; cp "$3" bin/vllm`
	output, err := exec.Command("sh", "-ec", assemble, "sh", dir, ucx.Dir, ucx.StandInEngine()).CombinedOutput()
	require.NoError(tb, err, "%s", output)
	return dir
}

// A namespace is one with the restricted Pod Security level, as a user at a laptop has it: the current one of a kubeconfig.
type namespace struct {
	cluster *testkube.Cluster
	t       *testing.T
	dir     string
}

func newNamespace(t *testing.T, cluster *testkube.Cluster, name string) *namespace {
	n := &namespace{cluster: cluster, t: t, dir: t.TempDir()}
	cluster.Shell(t, `cp "$KUBECONFIG" '`+n.dir+`/kubeconfig'`, "")
	n.sh(`kubectl create namespace ` + name + `; kubectl label namespace ` + name + ` pod-security.kubernetes.io/enforce=restricted
		kubectl config set-context --current --namespace ` + name + `; mkdir deploy`)
	t.Cleanup(func() {
		_ = cluster.Command(context.Background(), "kubectl", "delete", "namespace", name, "--wait=false").Run()
	})
	return n
}

func (n *namespace) command(script string) *exec.Cmd {
	cmd := n.cluster.Command(n.t.Context(), "bash", "-ec", `export KUBECONFIG=$PWD/kubeconfig; `+script)
	cmd.Dir = n.dir
	return cmd
}

// try runs a script, and gives all that it printed with its line breaks as spaces.
func (n *namespace) try(script string) (printed string, code int) {
	cmd := n.command(script)
	output, _ := cmd.CombinedOutput()
	return strings.Join(strings.Fields(string(output)), " "), cmd.ProcessState.ExitCode()
}

func (n *namespace) sh(script string) string {
	n.t.Helper()
	printed, code := n.try(script)
	require.Zero(n.t, code, "%s\n%s", script, printed)
	return printed
}

// fails checks that a command ends with one line of error and one of hint, and gives the hint.
func (n *namespace) fails(script, wantError, wantHint string) string {
	n.t.Helper()
	cmd := n.command(script)
	output, _ := cmd.CombinedOutput()
	require.Equal(n.t, exitFailed, cmd.ProcessState.ExitCode(), "%s", output)
	match := regexp.MustCompile(`(?m)^error: (.*)\nhint: (.*)\n\z`).FindStringSubmatch(string(output))
	require.NotNil(n.t, match, "%s", output)
	assert.Regexp(n.t, wantError, match[1])
	assert.Regexp(n.t, wantHint, match[2])
	return match[2]
}

// rollOut returns once the old pods are gone.
const rollOut = `kubectl apply -f deploy; kubectl rollout status deployment --timeout 90s
	while kubectl get pods | grep -Eq 'Terminating|Completed'; do sleep 0.3; done`

// write saves the workers' manifest, with each of some texts replaced by the next.
func (n *namespace) write(edits ...string) {
	manifest, err := os.ReadFile("testdata/running/pd.yaml")
	require.NoError(n.t, err)
	require.NoError(n.t, os.WriteFile(filepath.Join(n.dir, "deploy/pd.yaml"), []byte(strings.NewReplacer(edits...).Replace(string(manifest))), 0o600))
}

func (n *namespace) deploy(edits ...string) {
	n.write(edits...)
	n.sh(rollOut)
}

var (
	onePrefill = []string{"replicas: 2", "replicas: 1"}
	idle       = append([]string{"ENGINESIM_PACE_MS", "UNUSED"}, onePrefill...)
)

func (n *namespace) diagnosis(command string, wantCode int) (*diagnose.Diagnosis, string) {
	n.t.Helper()
	printed, code := n.try(command + " --interval 2s --save diagnosis.json")
	require.Equal(n.t, wantCode, code, printed)
	d, text := loadDiagnosis(n.t, filepath.Join(n.dir, "diagnosis.json"))
	assert.NotContains(n.t, printed+text, "opensesame")
	return d, printed
}

func (n *namespace) result(path string) *result.Result {
	r, err := result.Load(filepath.Join(n.dir, path))
	require.NoError(n.t, err)
	return r
}

// leftovers lists each file in the pods' one writable folder, and each of their processes but the worker, zombies too.
func (n *namespace) leftovers() string {
	return n.sh(`for pod in $(kubectl get pods --no-headers | awk '$3 == "Running" { print $1 }'); do kubectl exec $pod -c modelserver -- sh -c '
		for p in /proc/[0-9]*; do case $p in /proc/1 | /proc/$$) ;; *) echo $p; cat $p/comm;; esac; done; ls -A /dev/shm | grep -v ^ucx_ || true'; done`)
}

// start runs a script until it has printed ready, and gives the rest of what it prints.
func (n *namespace) start(script, ready string) (cmd *exec.Cmd, rest func() string) {
	cmd = n.command(script)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	output, err := cmd.StdoutPipe()
	require.NoError(n.t, err)
	cmd.Stderr = cmd.Stdout
	require.NoError(n.t, cmd.Start())
	lines, printed := bufio.NewScanner(output), ""
	for lines.Scan() && !strings.Contains(lines.Text(), ready) {
		printed += lines.Text() + "\n"
	}
	require.Contains(n.t, lines.Text(), ready, printed)
	all := make(chan string, 1)
	go func() {
		for printed = ""; lines.Scan(); {
			printed += lines.Text() + "\n"
		}
		_ = cmd.Wait()
		all <- printed
	}()
	return cmd, func() string { return <-all }
}

func TestOnKubernetes(t *testing.T) {
	testenv.Long(t)
	cluster := testkube.Start(t)
	cluster.Image(t, "pd", engineFolder(t))
	// This one judges rates, and so runs alone.
	t.Run("four-commands", func(t *testing.T) { testFourCommands(t, newNamespace(t, cluster, "four-commands")) })
	// kubectl and the nodes fill the cores, so more at once only starves the workers.
	places := make(chan struct{}, runtime.GOMAXPROCS(0))
	for _, test := range []struct {
		namespace string
		run       func(*testing.T, *namespace)
	}{
		{"missing", testMissingWorkers},
		{"crashing", testCrashLoop},
		{"guards", testGuards},
		{"cut-off", testCutOff},
		{"forbidden", testForbidden},
		{"sealed", testEphemeralContainer},
		{"fleet", testFleetJob},
		{"multipath", testMultipathPods},
	} {
		t.Run(test.namespace, func(t *testing.T) {
			t.Parallel()
			places <- struct{}{}
			defer func() { <-places }()
			test.run(t, newNamespace(t, cluster, test.namespace))
		})
	}
}

func testFourCommands(t *testing.T, n *namespace) {
	n.deploy("  replicas:", "  minReadySeconds: 2\n  replicas:")
	watch, watched := n.start(`exec kubectl get pods --watch -o jsonpath='seen {.status.containerStatuses[*].restartCount}/{.status.containerStatuses[*].state.terminated.exitCode}{"\n"}'`, "seen")
	objects := n.sh("kubectl get all -o jsonpath='{.items[*].metadata.resourceVersion}'")

	before, printed := n.diagnosis("kvtune diagnose --kube", exitDone)
	n.sh("cp diagnosis.json before.json")
	assert.Regexp(t, `^prefill: pod/prefill-\S+, pod/prefill-\S+; decode: pod/decode-`, printed)
	assert.True(t, diagnosed(finding.SmallSegments)(before), printed)
	assert.Positive(t, before.Rate)
	prefill := before.Facts.Workers.Prefill
	assert.Equal(t, []int{2, 2, 2, 2}, []int{len(prefill.Configs), len(prefill.Logs), len(prefill.Metrics), len(prefill.Processes)})
	require.Len(t, before.Unchecked, 1, "only the link")

	n.fails("kvtune tune --kube", "pod/decode-.* is serving requests", "--yes")
	n.sh("kvtune tune --kube --yes --budget 15s --out kv.json")
	tuned := n.result("kv.json")
	assert.False(t, tuned.Loopback)
	assert.Equal(t, unit.NIXLGPU, tuned.Basis, tuned.Setup.Fallback)
	assert.Equal(t, "/opt/pd/nixlsim/libnixl_capi.so", tuned.Setup.Prefill.NIXL)
	assert.Equal(t, "in-house", tuned.Workload.Model.Name, "its config is only in the pods")
	assert.Equal(t, 1500, tuned.Workload.InputTokens, "as the metrics have it")
	assert.Equal(t, result.Running{Name: "namespace four-commands", Ends: tuned.Running.Ends, Workers: 3, SmallestRX: 64 * unit.KiB, LargestTX: 8 * unit.KiB}, *tuned.Running)
	segments, err := tuned.Env.Prefill.Segments()
	require.NoError(t, err)
	require.Greater(t, segments.TX, 64*unit.KiB)
	assert.Empty(t, n.leftovers())
	assert.Equal(t, objects, n.sh("kubectl get all -o jsonpath='{.items[*].metadata.resourceVersion}'"))

	// Each update gives the log of the decode worker that it ends, which must have read from old and new prefill workers.
	update := func(inject string) string {
		_, log := n.start("exec kubectl logs --follow deployment/decode", "read from")
		said := n.sh(inject)
		n.sh(`kubectl rollout pause deployment/decode; kubectl apply -f deploy
			kubectl rollout status deployment/prefill --timeout 90s; kubectl rollout resume deployment/decode; ` + rollOut)
		peers := map[string]bool{}
		for _, line := range regexp.MustCompile(`read from \S+`).FindAllString(log(), -1) {
			peers[line] = true
		}
		assert.Len(t, peers, 4)
		return said
	}
	assert.Contains(t, update("kvtune inject deploy/ --from kv.json --write"), "the TX segment stays at 64k")
	const fourth = "kvtune diagnose --kube --from kv.json --before before.json"
	_, printed = n.diagnosis(fourth, exitDone)
	assert.Contains(t, printed, "kvtune inject FILES --from kv.json --stage tx --write")

	// A result from after the first step shows that it is live. So short a search may pick another env, and so lends only that.
	n.sh("kvtune tune --kube --yes --budget 1s --out again.json")
	again := n.result("again.json")
	assert.NotNil(t, again.Candidate(result.Base), "the present env is raced")
	tuned.Running, tuned.Time = again.Running, again.Time
	require.NoError(t, result.Save(filepath.Join(n.dir, "kv.json"), tuned))
	assert.Contains(t, update("kvtune inject deploy/ --from kv.json --write"), "the first step counts as live, since all 3 workers")
	after, printed := n.diagnosis(fourth, exitDone)
	assert.True(t, diagnosed(finding.TunedEnvActive)(after), printed)
	assert.Empty(t, after.Comparison.Incomparable)
	assert.Regexp(t, `before after tune predicted KV rate [\d.]+ Gbit/s [\d.]+ Gbit/s [\d.]+ Gbit/s transfer time`, printed)
	t.Logf("%s before, and %s after", after.Comparison.Before.Rate, after.Comparison.After.Rate)

	require.NoError(t, watch.Process.Kill())
	for line := range strings.Lines(watched()) {
		assert.Regexp(t, `^seen 0?/0?\n$`, line, "restarts/exit code")
	}
	_, code := n.try("kvtune diagnose --from diagnosis.json --min-gbps 900")
	assert.Equal(t, exitVerdict, code)
}

func testMissingWorkers(t *testing.T, n *namespace) {
	n.fails("kvtune diagnose --kube", "has no prefill or decode worker", "--namespace")
	n.fails("kvtune tune --kube --context nowhere", "context.*nowhere", "kubectl --context=nowhere get pods")
	n.fails("kvtune probe --prefill-on pod:p0 --decode-on pod:d0", "there is no pod p0", "get pods")
	n.deploy("replicas: 2", "replicas: 0")
	n.fails("kvtune tune --kube", "namespace missing has no prefill worker, and 1 for decode", "--prefill-on pod:NAME")
	_, printed := n.diagnosis("kvtune diagnose --kube", exitDone)
	assert.Contains(t, printed, "prefill: namespace missing has no prefill worker")

	n.deploy(append([]string{"node2", "node1"}, idle...)...)
	n.fails("kvtune probe --kube", "all ready workers are on the node node1", "--prefill-on and --decode-on")
	n.deploy(append([]string{"metadata: {name: ", "metadata: {name: b-", "instance: chat", "instance: code", "matchLabels: {", "matchLabels: {app.kubernetes.io/instance: code, "}, idle...)...)
	printed, code := n.try("kvtune bench --kube")
	assert.Equal(t, exitFailed, code)
	assert.Contains(t, printed, "--selector app.kubernetes.io/instance=chat: decode (decode), prefill (prefill) --selector app.kubernetes.io/instance=code: b-decode")
	assert.Regexp(t, `^prefill runs in pod/b-prefill-\S+, on node1 decode runs in pod/b-decode`, n.sh("kvtune bench --kube -l app.kubernetes.io/instance=code --rounds 1 --duration 50ms"))
}

// The update that inject never writes ends in a crash loop.
func testCrashLoop(t *testing.T, n *namespace) {
	n.deploy(onePrefill...)
	n.diagnosis("kvtune diagnose --kube", exitDone)
	n.sh(`cp diagnosis.json before.json; kubectl set env deployment/prefill UCX_TCP_TX_SEG_SIZE=1m UCX_TCP_RX_SEG_SIZE=1m
		kubectl wait pod -l llm-d.ai/role=decode --for=jsonpath='{.status.containerStatuses[0].state.waiting.reason}'=CrashLoopBackOff --timeout 90s`)
	n.fails("kvtune tune --kube", `no decode worker is ready: pod/decode-\S+ is not running`, "kvtune diagnose --kube says why")
	d, printed := n.diagnosis("kvtune diagnose --kube --before before.json", exitVerdict)
	assert.Equal(t, finding.SegmentMismatch, d.Findings[0].ID, printed)
	assert.Regexp(t, `The decode worker pod/decode-\S+ exited`, printed)
	assert.True(t, diagnosed(finding.Regression)(d), printed)
}

func testGuards(t *testing.T, n *namespace) {
	const bench = "kvtune bench --kube --rounds 1 --duration 50ms"
	n.deploy(append([]string{"name: HF_TOKEN\n              value: opensesame-opensesame", "{name: GPU_FREE_MIB, value: '900'}"}, idle...)...)
	n.fails(bench, `a GPU of pod/prefill-\S+ has 900 MiB free`, "--memory host")
	n.sh(bench + " --memory host") // idle workers need no --yes
	n.sh("kvtune probe --kube --min-gbps 0.01")

	n.deploy(append([]string{"limits: {memory: 2Gi}", "limits: {memory: 400Mi}"}, idle...)...)
	n.fails(bench+" --yes", `pod/prefill-\S+ has 3\d\d\S* MiB of memory free, and this run needs`, "raise its memory limit")
	n.deploy(append([]string{"limits: {memory: 2Gi}", "limits: {memory: 100Mi}"}, idle...)...)
	_, printed := n.diagnosis("kvtune diagnose --kube", exitDone)
	assert.Regexp(t, `only \S+ MiB of memory is free there`, printed)
	assert.Empty(t, n.leftovers())

	n.sh(`kubectl set resources deployment/decode --requests memory=12Mi --limits memory=12Mi
		until kubectl get pods -o json | grep -q OOMKilled || ((SECONDS > 60)); do sleep 0.3; done`)
	d, printed := n.diagnosis("kvtune diagnose --kube", exitVerdict)
	assert.Equal(t, finding.OutOfMemory, d.Findings[0].ID, printed)
}

func testCutOff(t *testing.T, n *namespace) {
	n.deploy(idle...)
	const long = "exec kvtune bench --kube --rounds 1000 --duration 100ms"
	for _, stop := range []struct {
		signal syscall.Signal
		sign   int // -1 reaches kubectl too
	}{{syscall.SIGINT, -1}, {syscall.SIGKILL, 1}, {syscall.SIGKILL, -1}} {
		cmd, rest := n.start(long, "trial 2 of")
		require.Contains(t, n.leftovers(), "kvtune")
		require.NoError(t, syscall.Kill(stop.sign*cmd.Process.Pid, stop.signal))
		rest()
		assert.Eventually(t, func() bool { return n.leftovers() == "" }, 15*time.Second, 200*time.Millisecond, "%v", stop)
	}
	for _, role := range unit.Roles() {
		_, rest := n.start(long, "trial 2 of")
		n.sh("kubectl delete pod -l llm-d.ai/role=" + string(role))
		assert.Regexp(t, `(?m)^error: pod/`+string(role)+`-\S+: it was deleted while kvtune ran\nhint: run this again.*\n\z`, rest())
		n.sh(rollOut)
		assert.Empty(t, n.leftovers())
	}
}

func testForbidden(t *testing.T, n *namespace) {
	n.deploy()
	n.sh(`cp kubeconfig admin; kubectl create serviceaccount viewer; kubectl create role viewer --verb get,list --resource pods,pods/log
		kubectl create rolebinding viewer --role viewer --serviceaccount forbidden:viewer
		kubectl config set-credentials viewer --token "$(kubectl create token viewer)"; kubectl config set-context --current --user viewer`)
	n.fails("kvtune tune --kube", `pod/prefill-\S+: RBAC forbids it: you need the verb create on pods/exec`, "auth can-i create pods --subresource=exec")
	n.fails("kvtune diagnose --kube --namespace default", "you need the verb list on pods", "--namespace=default auth can-i list pods")
	d, printed := n.diagnosis("kvtune diagnose --kube", exitDone)
	assert.Regexp(t, `the real env and the processes of pod/prefill-\S+, pod/prefill-\S+, pod/decode-\S+ RBAC forbids it: you need the verb create on pods/exec`, printed)
	assert.Contains(t, printed, "you need the verb get on pods/proxy")
	assert.True(t, diagnosed(finding.SmallSegments)(d), "the specs show it")

	n.sh(`kubectl --kubeconfig admin create role scraper --verb get --resource pods/proxy
		kubectl --kubeconfig admin create rolebinding scraper --role scraper --serviceaccount forbidden:viewer`)
	d, _ = n.diagnosis("kvtune diagnose --kube", exitDone)
	assert.Positive(t, d.Rate, "the metrics come through the API server")
}

func testEphemeralContainer(t *testing.T, n *namespace) {
	n.deploy(append([]string{
		"            - {name: shm, mountPath: /dev/shm}\n", "", "        runAsUser: 1000\n", "",
		"            readOnlyRoot", "            runAsUser: 1000\n            readOnlyRoot",
	}, idle...)...)
	const bench = "kvtune bench --kube --rounds 1 --duration 50ms --memory host --out kv.json"
	for _, role := range unit.Roles() {
		n.sh(n.fails(bench, "^pod/"+string(role)+`-\S+: no folder in its container can hold a program`, "kubectl .* debug pod/"))
		n.sh("kubectl wait pod -l llm-d.ai/role=" + string(role) + " --for=jsonpath='{.status.ephemeralContainerStatuses[0].state.running}'")
	}
	n.sh(bench)
	assert.Equal(t, unit.NIXLHost, n.result("kv.json").Basis)

	n.sh(`kubectl run prefill-bare --image bare:lab --overrides '{"spec":{"nodeName":"node1","securityContext":{"runAsNonRoot":true,"runAsUser":1000,"seccompProfile":{"type":"RuntimeDefault"}},
		"containers":[{"name":"c","image":"bare:lab","securityContext":{"allowPrivilegeEscalation":false,"capabilities":{"drop":["ALL"]}}}]}}'
		kubectl wait pod/prefill-bare --for condition=Ready`)
	n.fails("kvtune probe --kube --prefill-on pod:prefill-bare", "its image has no shell", "debug pod/prefill-bare --target=c --image=IMAGE")
}

func testFleetJob(t *testing.T, n *namespace) {
	n.write(idle...)
	n.sh(`sed -i '/nodeSelector/d' deploy/pd.yaml; kubectl apply -f deploy --dry-run=client -o json >list.json; kubectl config set-context --current --namespace default`)
	output, err := n.command("kvtune fleet init k8s list.json --budget 10s --memory host --transport builtin").CombinedOutput()
	require.NoError(t, err, "%s", output)
	steps := regexp.MustCompile(`(?m)^\s*(?:kubectl|kvtune) .*`).FindAllString(string(output), -1)
	require.NotEmpty(t, steps, "%s", output)
	assert.Contains(t, steps[0], "-n fleet ")
	n.sh("trap 'cat fleet.log' ERR\n" + strings.Join(steps, "\n"))
	assert.True(t, n.result("fleet.log").Tuned())
}
