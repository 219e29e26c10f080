package deploy

import (
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

func withMultipath(flows int, buffer unit.Bytes) Request {
	r := request(ucxenv.Both(ucxenv.Set{ucxenv.SendBuffer: "1m"}), Together)
	r.Multipath = &multipath.Deployment{
		Setup: multipath.Setup{Flows: flows, Listener: unit.Prefill, ReceiveBuffer: buffer},
		Ports: multipath.Ports(unit.PortRange{}), Toward: netip.MustParseAddr("10.77.0.2"),
	}
	return r
}

var (
	usualMultipath = withMultipath(9, 16*unit.MiB)
	takeAllBack    = request(ucxenv.Both(nil), Together)
)

// workerPod has further keys for the pod and for its container.
func workerPod(role, pod, container string) string {
	return fmt.Sprintf(`apiVersion: apps/v1
kind: Deployment
metadata: {name: %s}
spec:
  template:
    spec:
%s      containers:
        - name: modelserver
          image: vllm/vllm-openai:v0.19.0
%s          args: [serve, m]
`, role, pod, container)
}

func podOf(t require.TestingT, text string) *yamldoc.Node {
	file, err := yamldoc.Parse("pod", text)
	require.NoError(t, err)
	return file.Documents[0].Get("spec", "template", "spec")
}

func TestAPodsSetUpIsChangedAndTakenBackByteForByte(t *testing.T) {
	keys := func(t *rapid.T, indent string, choices ...[]string) (text string) {
		for _, forms := range choices {
			if form := rapid.SampledFrom(append(forms, "")).Draw(t, "key"); form != "" {
				text += indent + strings.ReplaceAll(form, "\n", "\n"+indent) + "\n"
			}
		}
		return text
	}
	folder := t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		pod := keys(t, "      ",
			[]string{"volumes: []", "volumes:", "volumes:\n- name: shm\n  emptyDir: {}", "volumes: [{name: shm}]"},
			[]string{"initContainers: []", "initContainers:\n  - {name: routing-proxy, image: proxy}"},
			[]string{"securityContext: {}", "securityContext:\n  runAsUser: 1", "securityContext:\n  sysctls: []", "securityContext: {sysctls: [{name: a, value: b}]}"})
		container := keys(t, "          ",
			[]string{"volumeMounts: []", "volumeMounts:\n  - {name: shm, mountPath: /dev/shm}"},
			[]string{"env:\n  - {name: LD_PRELOAD, value: /lib/tcmalloc.so}"})
		original := workerPod("prefill", pod, container) + "---\n" + workerPod("decode", "", "")
		if rapid.Bool().Draw(t, "CRLF") {
			original = strings.ReplaceAll(original, "\n", "\r\n")
		}
		path := save(t, folder, "pd.yaml", original)
		inject(t, withMultipath(5, rapid.SampledFrom([]unit.Bytes{0, unit.MiB}).Draw(t, "buffer")), path)
		assert.Contains(t, inject(t, usualMultipath, path), "NET_ADMIN alone")

		edited := podOf(t, load(t, path))
		setUp := named(edited.Get("initContainers"), setUpName)
		assert.Equal(t, "{drop: [ALL], add: [NET_ADMIN]}", setUp.Get("securityContext", "capabilities").Flow())
		assert.Contains(t, setUp.Get("command").Items()[2].Text(), "-ge 8 ]")
		assert.Equal(t, "4096 16777216", named(edited.Get("securityContext", "sysctls"), bufferSysctl).Get("value").Text())
		assert.Equal(t, strings.Contains(container, "tcmalloc"), envOf(t, path).Prefill["LD_PRELOAD"] == podLibrary+":/lib/tcmalloc.so")

		assert.Contains(t, inject(t, takeAllBack, path), "takes multipath out")
		assert.Equal(t, original, load(t, path))
	})
}

func TestEveryLayoutTakesMultipathOrSaysWhyNot(t *testing.T) {
	taken := 0
	for name, text := range fixtures(t) {
		path := save(t, t.TempDir(), name, text)
		if _, err := Inject([]string{path}, usualMultipath); err != nil {
			assert.NotEmpty(t, finding.Hint(err), "%s: %v", name, err)
			assert.NotErrorIs(t, err, yamldoc.ErrUnproven, name)
			continue
		}
		inject(t, usualMultipath, path)
		assert.Contains(t, load(t, path), setUpName, name)
		inject(t, takeAllBack, path)
		assert.Equal(t, text, load(t, path), name)
		taken++
	}
	assert.Greater(t, taken, 3)
}

func TestWhatAPodCannotTakeIsSaid(t *testing.T) {
	plan := func(pod, container string) (*Plan, error) {
		return Inject([]string{save(t, t.TempDir(), "p.yaml", workerPod("prefill", pod, container))}, usualMultipath)
	}
	p, err := plan("      hostNetwork: true\n", "")
	require.NoError(t, err)
	assert.Nil(t, podOf(t, p.Changes[0].after).Get("securityContext"), "the API server refuses network sysctls there")
	assert.Contains(t, strings.Join(p.Warnings, "\n"), "unless the second value of its node's net.ipv4.tcp_rmem is at least 16777216")

	p, err = plan("      securityContext: {sysctls: [{name: net.ipv4.tcp_rmem, value: 4096 87380 6291456}]}\n", "")
	require.NoError(t, err)
	assert.Len(t, podOf(t, p.Changes[0].after).Get("securityContext", "sysctls").Items(), 1)
	assert.Contains(t, strings.Join(p.Unapplied, "\n"), "set that in its own entry")

	_, err = plan("", "          env: [{name: LD_PRELOAD, valueFrom: {configMapKeyRef: {name: a, key: b}}}]\n")
	assert.ErrorContains(t, err, "known only at run time")

	damaged := withMultipath(99, 0)
	_, err = Inject([]string{save(t, t.TempDir(), "p.yaml", workerPod("prefill", "", ""))}, damaged)
	assert.ErrorContains(t, err, "flows")
}

func TestAnOverlayWithMultipathBuildsAndKeepsItsBasesLists(t *testing.T) {
	root := t.TempDir()
	for _, folder := range []string{"base", "overlay"} {
		require.NoError(t, os.Mkdir(filepath.Join(root, folder), 0o755))
	}
	save(t, root, "base/kustomization.yaml", "resources: [p.yaml]\n")
	save(t, root, "base/p.yaml", workerPod("prefill", "      volumes: [{name: shm}]\n      initContainers: [{name: proxy}]\n", "          env: [{name: LD_PRELOAD, value: /a.so}]\n"))
	save(t, root, "overlay/kustomization.yaml", "resources: [../base]\npatches: [{path: p.yaml}]\n")
	save(t, root, "overlay/p.yaml", strings.Replace(workerPod("prefill", "", ""), "          image: vllm/vllm-openai:v0.19.0\n", "", 1))
	inject(t, usualMultipath, filepath.Join(root, "overlay"))
	built, err := exec.Command(testenv.Program(t, "kustomize"), "build", filepath.Join(root, "overlay")).CombinedOutput()
	require.NoError(t, err, "%s", built)
	pod := podOf(t, string(built))
	assert.Equal(t, "vllm/vllm-openai:v0.19.0", named(pod.Get("initContainers"), setUpName).Get("image").Text())
	assert.Equal(t, podLibrary+":/a.so", named(pod.Get("containers").Items()[0].Get("env"), "LD_PRELOAD").Get("value").Text())
	assert.Equal(t, []int{2, 2}, []int{len(pod.Get("initContainers").Items()), len(pod.Get("volumes").Items())})
}

const multipathService = `type: service
image: vllm/vllm-openai
env: [LD_PRELOAD=]
groups:
  - name: prefill
    commands:
      - |
        sleep 0 &
        sh server.sh vllm serve m prefill
  - name: decode
    privileged: true
    commands: [sh server.sh vllm serve m decode]
`

func TestADstackWorkerGetsThePreloadOnlyAfterItsWholeSetUp(t *testing.T) {
	testlab.Parallel(t)
	library, pair := testenv.MultipathLibrary(t), testlab.Open(t)
	path := save(t, t.TempDir(), "service.dstack.yml", multipathService)
	assert.Contains(t, inject(t, usualMultipath, path), "privileged")
	assert.Equal(t, 2, strings.Count(load(t, path), "privileged: true"))
	preloads := func() (prefill, decode string) {
		var seen unit.PerRole[ucxenv.Set]
		require.NoError(t, pair.Prefill.Do(func() error { seen = wholeEnvAsDstack(t, load(t, path)); return nil }))
		assert.Equal(t, "1m", seen.Prefill[ucxenv.SendBuffer])
		return strings.TrimSpace(seen.Prefill["LD_PRELOAD"]), strings.TrimSpace(seen.Decode["LD_PRELOAD"])
	}
	pair.Prefill.Run("ip mptcp endpoint add 10.77.0.1 id 1 backup")
	pair.Prefill.Run("ip route del 10.77.0.0/24")
	prefill, decode := preloads()
	assert.Equal(t, []string{"", library}, []string{prefill, decode}, "prefill has no address to announce")

	pair.Prefill.Run("ip mptcp endpoint flush")
	pair.Prefill.Run("ip route add 10.77.0.0/24 dev eth0")
	prefill, _ = preloads()
	assert.Equal(t, library, prefill)
	assert.Equal(t, 8, strings.Count(pair.Prefill.MultipathState(), "signal"))

	pair.Prefill.Sysctl("net.mptcp.enabled", "0")
	prefill, decode = preloads()
	assert.Empty(t, prefill+decode, "under the library, this kernel would open no socket")

	inject(t, takeAllBack, path)
	assert.Equal(t, multipathService, load(t, path))
	_, err := Inject([]string{save(t, t.TempDir(), "s.dstack.yml", strings.Replace(multipathService, "true", "false", 1))}, usualMultipath)
	assert.ErrorContains(t, err, "needs privileged: true")
}

func TestASetUpIsWholeWhateverTheFileOrTheResultHad(t *testing.T) {
	const own = "          env: [{name: UCX_TCP_RCVBUF, value: 4m}, {name: UCX_TCP_SNDBUF, value: 16m}, {name: LD_PRELOAD, value: /a.so}]\n"
	original := workerPod("prefill", "", own)
	path, r := save(t, t.TempDir(), "p.yaml", original), usualMultipath
	r.Uncertainty, r.MultipathImage = "modelled", "mine"
	inject(t, r, path)
	assert.Equal(t, ucxenv.Set{ucxenv.RecvBuffer: "auto", ucxenv.SendBuffer: "1m", "LD_PRELOAD": podLibrary + ":/a.so"}, envOf(t, path).Prefill)
	inject(t, withMultipath(5, 0), path)
	assert.Equal(t, "mine", named(podOf(t, load(t, path)).Get("initContainers"), setUpName).Get("image").Text())
	inject(t, takeAllBack, path)
	assert.Equal(t, original, load(t, path))

	r.Rollout = StageRX
	_, err := Inject([]string{path}, r)
	assert.ErrorContains(t, err, "half set up")
}
