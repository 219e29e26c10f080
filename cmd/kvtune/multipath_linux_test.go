//go:build !noucx

package main

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

var largeReads = shape{tune.Host, profiles.Read, unit.MiB, 8}

const multipathBench = "bench --multipath --rounds 1 --duration 100ms --env UCX_TCP_TX_SEG_SIZE=1m --env UCX_TCP_RX_SEG_SIZE=1m"

func newMultipathBed(tb testing.TB, hosts testlab.Pair) *testbed {
	testenv.MultipathLibrary(tb)
	return newTestbed(tb, hosts)
}

func (b *testbed) multipathState() []string {
	return []string{b.Prefill.MultipathState(), b.Decode.MultipathState()}
}

// deployMultipath runs a result's lines as a deployment does.
func (b *testbed) deployMultipath(setup unit.PerRole[[]string]) {
	require.NoError(b.tb, b.Prefill.Script(strings.Join(setup.Prefill, "\n")))
	require.NoError(b.tb, b.Decode.Script(strings.Join(setup.Decode, "\n")))
}

func TestTuneRecommendsMultipathUnderAFlowCapAndItsLinesWork(t *testing.T) {
	testenv.Long(t)
	b := newMultipathBed(t, testlab.FlowCap(t, 0.2)).serve("--multipath")
	before := b.multipathState()
	r := b.run(exitDone, "tune --multipath --budget 25s"+largeReads.flags())
	require.NotNil(t, r.Multipath, "%+v", r.MultipathTrial)
	assert.Equal(t, before, b.multipathState())
	assert.Equal(t, result.MultipathRecommended, r.MultipathTrial.Outcome)
	assert.GreaterOrEqual(t, r.MultipathTrial.Flows, 5)
	assert.NotContains(t, r.Env.Decode, multipath.PreloadVariable)
	assert.Equal(t, testenv.MultipathLibrary(t), r.Multipath.Env.Decode[multipath.PreloadVariable])

	b.deployMultipath(r.Multipath.Setup)
	with, err := b.reference(largeReads, r.Multipath.Env, time.Second)
	require.NoError(t, err)
	assert.Greater(t, with, unit.Rate(3*0.2), "no single flow gets past the cap")
	// During a rollout each meets a peer that has no set-up.
	for _, mixed := range []ucxenv.Pair{
		{Prefill: r.Multipath.Env.Prefill, Decode: r.Multipath.Env.Decode.Without(multipath.PreloadVariable)},
		{Prefill: r.Multipath.Env.Prefill.Without(multipath.PreloadVariable), Decode: r.Multipath.Env.Decode},
	} {
		rate, err := b.reference(largeReads, mixed, 100*time.Millisecond)
		require.NoError(t, err)
		assert.Positive(t, rate)
	}
}

func TestMultipathIsNotRecommendedWhereTheLinkOrTheCPUIsTheLimit(t *testing.T) {
	testenv.Long(t)
	for name, hosts := range map[string]func(testing.TB) testlab.Pair{"open": testlab.Open, "shaped": func(tb testing.TB) testlab.Pair { return testlab.Shaped(tb, 2) }} {
		t.Run(name, func(t *testing.T) {
			path := filepath.Join(t.TempDir(), "kv.json")
			r := newMultipathBed(t, hosts(t)).serve("--multipath").run(exitDone, "tune --multipath --budget 6s --out "+path+largeReads.flags())
			assert.Nil(t, r.Multipath)
			output, _ := exec.Command("kvtune", "inject", "testdata/running/pd.yaml", "--multipath", "--from", path).CombinedOutput()
			assert.Regexp(t, "does not recommend multipath\nhint: Multipath TCP is not recommended", string(output))
		})
	}
}

func TestAProbeSaysWhetherTheKernelsCanDoMultipath(t *testing.T) {
	testlab.Parallel(t)
	b := newMultipathBed(t, testlab.FlowCap(t, 0.2)).serve("--multipath")
	r := b.run(exitDone, "probe --multipath")
	assert.Equal(t, multipath.Traffic{Flows: r.MultipathTrial.Flows, Opened: multipath.MaxFlows, Counters: r.MultipathTrial.Counters}, r.MultipathTrial.Traffic)
	assert.Greater(t, r.MultipathTrial.Flows, 1)
	assert.Equal(t, multipath.Enabled, r.Link.Prefill.TCP.Multipath)

	b.Prefill.Sysctl("net.mptcp.enabled", "0")
	r = b.run(exitDone, "probe")
	assert.Equal(t, multipath.Disabled, r.Link.Prefill.TCP.Multipath)
	assert.Nil(t, r.MultipathTrial)
}

func TestEachKindOfTransportRunsOverMultipathWithinItsPorts(t *testing.T) {
	testlab.Parallel(t)
	check := func(t *testing.T, flags string) {
		hosts := testlab.Firewall(t, "7611,40000-40015")
		for _, host := range hosts.Both() {
			host.CapFlows(0.5)
		}
		b := newMultipathBed(t, hosts).withGPU().serve(strings.Fields("--multipath --ports 40000-40015 " + strings.Replace(flags, "--transport builtin", "", 1))...)
		for _, engine := range []string{"vllm", "sglang"} {
			r := b.run(exitDone, multipathBench+" --descriptors 8 --descriptor-size 1m --num-threads 2 --engine "+engine+" "+flags)
			assert.Equal(t, multipath.MaxFlows, r.MultipathTrial.Opened, engine)
			assert.Greater(t, r.MultipathTrial.Flows, 1)
			assert.False(t, hasFinding(r, finding.MultipathFallback))
		}
	}
	t.Run("builtin", func(t *testing.T) { check(t, "--transport builtin") })
	t.Run("ucx", func(t *testing.T) { check(t, "") })
	testenv.EachNIXL(t, func(t *testing.T, library string) { check(t, "--nixl-lib "+library) })
}

func TestWhatStopsMultipathOnThePathIsNamed(t *testing.T) {
	testlab.Parallel(t)
	for outcome, obstacle := range map[result.MultipathOutcome]struct {
		place func(*testlab.Host)
		says  string
	}{
		result.MultipathBlocked:  {func(h *testlab.Host) { h.Filter("inet", "input", "tcp dport 7612-7643 drop") }, "ports 7612-7643 of prefill"},
		result.MultipathStripped: {func(h *testlab.Host) { h.Filter("inet", "input", "reset tcp option 30") }, "TCP option 30"},
		result.MultipathMeasured: {func(h *testlab.Host) { h.Filter("inet", "input", "tcp dport 7615-7643 drop") }, "ports 7612-7643 of prefill"},
	} {
		t.Run(string(outcome), func(t *testing.T) {
			b := newMultipathBed(t, testlab.Open(t)).serve("--multipath")
			obstacle.place(b.Prefill)
			r := b.run(exitDone, multipathBench+largeReads.flags())
			assert.Equal(t, outcome, r.MultipathTrial.Outcome)
			require.True(t, hasFinding(r, finding.MultipathFallback))
			assert.Contains(t, fmt.Sprint(r.Findings), obstacle.says)
		})
	}
}

func TestWhatAHostLacksForMultipathIsNamedAndNothingChanges(t *testing.T) {
	testlab.Parallel(t)
	b := newMultipathBed(t, testlab.Open(t)).serve()
	before := b.multipathState()
	refused := func(line, want string) {
		t.Helper()
		cmd := b.client(line)
		output, _ := cmd.CombinedOutput()
		assert.Equal(t, exitFailed, cmd.ProcessState.ExitCode())
		assert.Regexp(t, "(?m)^error: .*"+want, string(output))
		assert.Equal(t, before, b.multipathState())
	}
	for _, command := range []string{"probe", "bench", "tune"} {
		refused(command+" --multipath", "was started without --multipath\nhint: start it as kvtune serve --multipath")
	}
	refused("tune --multipath --multipath-lib /no/libmptcpwrap.so.0", "the multipath library: stat /no/")

	refused("tune --multipath-lib "+testenv.MultipathLibrary(t), "goes with --multipath")

	hide := "mount -t tmpfs none " + filepath.Dir(testenv.MultipathLibrary(t)) + `; exec "$@"`
	b.launcher = []string{testenv.Program(t, "unshare"), "--mount", "sh", "-c", hide, "sh"}
	refused("tune --multipath", "needs libmptcpwrap.so.0.*\nhint: install libmptcpwrap0")
	b.launcher = []string{testenv.Program(t, "unshare"), "--mount", "sh", "-c", `mount -t tmpfs none /proc/sys/net/mptcp; exec "$@"`, "sh"}
	refused("tune --multipath", "which this kernel lacks")
	b.launcher = []string{testenv.Program(t, "setpriv"), "--bounding-set=-net_admin", "--inh-caps=-all"}
	refused("tune --multipath", "needs CAP_NET_ADMIN")
	b.launcher = nil
	b.Decode.Sysctl("net.mptcp.enabled", "0")
	refused("tune --multipath", "switched off on this host\nhint: sysctl -w net.mptcp.enabled=1")
	b.Decode.Sysctl("net.mptcp.enabled", "1")

	require.NoError(t, b.agent.Process.Kill())
	_ = b.agent.Wait()
	b.serve("--multipath")
	refused("tune --multipath --ports 40000-40009", "too narrow for --multipath")
	refused(multipathBench+" --multipath-lib "+b.ucx.StandInNIXL(), "could not be preloaded")
}

func TestMultipathIsPutBackHoweverARunEnds(t *testing.T) {
	testlab.Exclusive(t) // a whole bench must fit within freedWithin
	hosts := testlab.FlowCap(t, 0.2)
	hosts.Prefill.Run("ip mptcp endpoint add %s id 254 backup", hosts.Prefill.Address6)
	hosts.Decode.Run("ip mptcp limits set subflows 3 add_addr_accepted 1")
	b := newMultipathBed(t, hosts).serve("--multipath")
	before, long := b.multipathState(), stage{"bench --multipath --duration 20s", "trial 1", true}
	restored := func() bool { return assert.ObjectsAreEqual(before, b.multipathState()) }

	client, _, wait := b.reach(long)
	assert.Equal(t, 7, strings.Count(b.Prefill.MultipathState(), "signal"), "the user's endpoint takes one of the eight places")
	require.NoError(t, client.Process.Signal(syscall.SIGINT))
	wait()
	assert.Eventually(t, restored, freedWithin, 50*time.Millisecond)

	_, _, wait = b.reach(long)
	require.NoError(t, b.agent.Process.Kill())
	wait()
	assert.Equal(t, before[1], b.Decode.MultipathState(), "the end that lost its peer")
	assert.NotEqual(t, before[0], b.Prefill.MultipathState())
	b.serve("--multipath")
	assert.True(t, restored(), "the next start clears what was left")

	client, _, wait = b.reach(long)
	require.NoError(t, client.Process.Kill())
	wait()
	require.Eventually(t, func() bool { return b.client(multipathBench+largeReads.flags()).Run() == nil }, freedWithin, time.Millisecond)
	assert.Eventually(t, restored, freedWithin, 50*time.Millisecond)
}

// As in a container that has NET_ADMIN alone, where a trial can neither become another user nor change a sysctl.
func TestAMultipathTrialAdmitsOnlyItsPeerAndKeepsNoCapability(t *testing.T) {
	testlab.Parallel(t)
	lab := testlab.New(t)
	hosts, _ := lab.Bridge(3, testlab.EthernetMTU)
	b := newMultipathBed(t, testlab.Pair{Lab: lab, Prefill: hosts[0], Decode: hosts[1]})
	b.launcher = []string{
		testenv.Program(t, "unshare"), "--mount", "sh", "-c", `mount --bind -o ro /proc/sys /proc/sys; exec "$@"`, "sh",
		testenv.Program(t, "setpriv"), "--bounding-set=-all,+net_admin", "--inh-caps=-all",
	}
	b.serve("--multipath", "--ports", "40000-40015")
	_, trials, wait := b.reach(stage{strings.Replace(multipathBench, "100ms", "5s", 1) + largeReads.flags(), "trial 1", true})
	// The extra ports are the first eight, and UCX takes one of the others.
	var port uint16
	require.Eventually(t, func() bool {
		_, listening, _ := strings.Cut(b.Prefill.Run("ss -Hltn sport gt :40007"), "10.77.0.1:")
		_, err := fmt.Sscan(listening, &port)
		return err == nil
	}, freedWithin, 20*time.Millisecond)
	var (
		knocking           sync.WaitGroup
		byStranger, byPeer atomic.Int64
	)
	ctx, stop := context.WithTimeout(t.Context(), time.Second)
	defer stop()
	knocking.Go(func() { knock(ctx, hosts[2], b.Prefill, port, &byStranger) })
	knocking.Go(func() { knock(ctx, b.Decode, b.Prefill, port, &byPeer) })
	knocking.Wait()
	assert.Positive(t, byPeer.Load(), "the port was open")
	assert.Zero(t, byStranger.Load())
	for _, trial := range trials {
		status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", trial.PID))
		require.NoError(t, err)
		assert.Contains(t, string(status), "CapPrm:\t0000000000000000")
	}
	stderr, code := wait()
	assert.Equal(t, exitDone, code, stderr)
}

func TestAFleetIsGivenMultipathOnlyIfItWorksOnEveryNode(t *testing.T) {
	testenv.Long(t)
	testenv.MultipathLibrary(t)
	j := newTestJob(t, 3, 0, nil)
	for _, host := range j.hosts {
		host.CapFlows(0.2)
	}
	for rank := range j.hosts {
		j.fleet(rank, "--prefill 0,1 --multipath --budget 40s"+largeReads.flags())
	}
	j.awaitLog(0, "tuning on rank")
	// The search has one of the two prefill nodes, and only the other is walled off.
	other := j.hosts[0]
	if strings.Contains(j.logs[0].String(), "tuning on rank 0") {
		other = j.hosts[1]
	}
	other.Filter("inet", "input", "tcp dport 7612-7643 drop")
	r := j.finish(exitDone)
	assert.Nil(t, r.Multipath)
	assert.Contains(t, r.MultipathTrial.Failure, "only 1 of its 9 flows opened")
	assert.Len(t, r.Pairs, 2)
}

func TestMultipathReachesAnAgentThatSSHStarts(t *testing.T) {
	testlab.Parallel(t)
	library, l := testenv.MultipathLibrary(t), newSSHLab(t, testlab.Open(t))
	before := l.Prefill.MultipathState()
	r := l.result(sshBench + " --ssh gpu-1 --multipath --multipath-lib " + library)
	assert.Equal(t, multipath.MaxFlows, r.MultipathTrial.Opened)
	assert.Equal(t, before, l.Prefill.MultipathState())
}

func TestAJobThatTriesMultipathHasTheRightsAndThePorts(t *testing.T) {
	for target, files := range map[string][]string{"dstack": {projectRoot + "/docs/examples/service.dstack.yml", "fleet.dstack.yml"}, "k8s": {"testdata/running/pd.yaml", "job.yaml"}} {
		dir := filepath.Join(t.TempDir(), "job")
		line := []string{"fleet", "init", target, files[0], "--multipath", "--model", "Qwen3-8B", "--binary-url", "https://example.com/kvtune", "--out", dir}
		output, _ := exec.Command("kvtune", append(line, "--ports", "40000-40009")...).CombinedOutput()
		assert.Contains(t, string(output), "is too narrow")
		output, err := exec.Command("kvtune", line...).CombinedOutput()
		require.NoError(t, err, "%s", output)
		job, err := os.ReadFile(filepath.Join(dir, files[1]))
		require.NoError(t, err)
		assert.Contains(t, string(job), "--multipath=true")
		assert.Equal(t, 1, strings.Count(string(job), "privileged: true"), "%s", job)
	}
}

func TestDiagnoseSeesWhetherMultipathIsInUse(t *testing.T) {
	testlab.Parallel(t)
	b, library := newMultipathBed(t, testlab.FlowCap(t, 0.3)), testenv.MultipathLibrary(t)
	d := multipath.Deployment{Setup: multipath.Setup{Flows: 5, Listener: unit.Prefill, ReceiveBuffer: 16 * unit.MiB}, Ports: multipath.Ports(unit.PortRange{}), Toward: b.Decode.Address}
	b.deployMultipath(unit.PerRole[[]string]{Prefill: d.Lines(unit.Prefill), Decode: d.Lines(unit.Decode)})
	port := 8200
	watchDecode := func(prefillPreload, decodePreload string) *diagnose.Diagnosis {
		ctx, stop := context.WithCancel(t.Context())
		defer stop()
		port++
		start := func(host *testlab.Host, env ...string) *exec.Cmd {
			cmd := host.Command(ctx, b.ucx.StandInEngine(), "serve", "m", "--port", fmt.Sprint(port))
			cmd.Env = append([]string{"UCX_TLS=tcp", "UCX_NET_DEVICES=eth0", "UCX_TCP_SNDBUF=1m", "UCX_TCP_TX_SEG_SIZE=1m", "UCX_TCP_RX_SEG_SIZE=1m"}, env...)
			require.NoError(t, cmd.Start())
			t.Cleanup(func() { _ = cmd.Wait() })
			return cmd
		}
		start(b.Prefill, "LD_PRELOAD="+prefillPreload)
		decode := start(b.Decode, "LD_PRELOAD="+decodePreload, "ENGINESIM_PREFILL="+b.Prefill.Address.String(), "ENGINESIM_PACE_MS=1")
		var d *diagnose.Diagnosis
		require.Eventually(t, func() bool {
			path := filepath.Join(t.TempDir(), "diagnosis.json")
			if b.command(b.Decode, "diagnose", "--pid", fmt.Sprint(decode.Process.Pid), "--role", "decode", "--interval", "500ms", "--save", path).Run() != nil {
				return false
			}
			d, _ = loadDiagnosis(t, path)
			sockets := d.Facts.Workers.Decode.Processes[0].Sockets
			return len(sockets) > 0 && sockets[0].Rate() > 0.2
		}, 30*time.Second, time.Millisecond)
		return d
	}
	active := watchDecode(library, library)
	assert.True(t, diagnosed(finding.MultipathActive)(active))
	assert.False(t, diagnosed(finding.MultipathFallback)(active) || diagnosed(finding.SocketBuffersPinned)(active))
	assert.Equal(t, 5, active.Facts.Workers.Decode.Processes[0].Sockets[0].Opened)

	assert.Contains(t, fmt.Sprint(watchDecode("", library).Findings), "asks for Multipath TCP and has one flow")
	assert.Contains(t, fmt.Sprint(watchDecode(library, "/absent/"+multipath.LibraryName).Findings), "as it does when its set-up fails")
}

func testMultipathPods(t *testing.T, n *namespace) {
	saved := result.Result{
		Header: result.HeaderOf("tune"), Basis: unit.UCXHost, Candidates: []result.Candidate{{Marks: []result.Mark{result.Pick}}},
		Multipath: &result.Multipath{Env: ucxenv.Both(ucxenv.Set{ucxenv.SendBuffer: "1m"}), Kernel: multipath.Deployment{
			Setup: multipath.Setup{Flows: 9, Listener: unit.Prefill, ReceiveBuffer: 16 * unit.MiB},
			Ports: multipath.Ports(unit.PortRange{}), Toward: netip.MustParseAddr("10.89.2.200"),
		}},
	}
	text, err := json.Marshal(saved)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(filepath.Join(n.dir, "kv.json"), text, 0o600))
	n.sh("kubectl label namespace multipath pod-security.kubernetes.io/enforce=privileged --overwrite")
	n.write(onePrefill...)
	const reads = "; kubectl logs --follow deployment/decode -c modelserver | grep -qm1 'read from'"

	// The workers' own image has neither package.
	n.sh("kvtune inject deploy --from kv.json --multipath --write; " + rollOut + reads)
	assert.Contains(t, n.sh("kubectl logs deployment/prefill -c kvtune-multipath"), "starts on plain TCP")
	d, printed := n.diagnosis("kvtune diagnose --kube", exitDone)
	assert.True(t, diagnosed(finding.MultipathFallback)(d), printed)

	n.sh("kvtune inject deploy --from kv.json --multipath --multipath-image multipath:lab --write; " + rollOut + reads)
	assert.Empty(t, n.sh("kubectl logs deployment/prefill -c kvtune-multipath"))
	d, printed = n.diagnosis("kvtune diagnose --kube", exitDone)
	assert.True(t, diagnosed(finding.MultipathActive)(d), printed)
	assert.Equal(t, multipath.MaxFlows, d.Facts.Workers.Decode.Processes[0].Sockets[0].Opened, printed)
}
