//go:build !noucx

package main

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/yamldoc"
	"github.com/kvtune/kvtune/ucxenv"
)

const fleetShape = " --descriptors 32 --descriptor-size 1MiB"

// A jobLog merges stdout and stderr, as an orchestrator does.
type jobLog struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *jobLog) Write(data []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(data)
}

func (l *jobLog) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// A testJob is a multi-node task: hosts on one switch, each with dstack's variables and real UCX.
type testJob struct {
	tb    testing.TB
	hosts []*testlab.Host
	dir   string
	ranks []*exec.Cmd
	logs  []jobLog
}

// newTestJob caps every host at usual, if that is not zero, and those in others as it says.
func newTestJob(tb testing.TB, count int, usual unit.Rate, others map[int]unit.Rate) *testJob {
	caps := map[int]unit.Rate{}
	for rank := range count {
		if rate, differs := others[rank]; differs {
			caps[rank] = rate
		} else if usual > 0 {
			caps[rank] = usual
		}
	}
	return &testJob{tb: tb, hosts: testlab.New(tb).Cluster(count, caps), dir: tb.TempDir(), ranks: make([]*exec.Cmd, count), logs: make([]jobLog, count)}
}

func (j *testJob) addresses() []string {
	var addresses []string
	for _, host := range j.hosts {
		addresses = append(addresses, host.Address.String())
	}
	return addresses
}

func (j *testJob) dstackEnv(rank int) []string {
	return []string{
		"DSTACK_NODES_IPS=" + strings.Join(j.addresses(), "\n"), fmt.Sprint("DSTACK_NODE_RANK=", rank), "DSTACK_RUN_ID=0b7c1e52-test",
	}
}

// start runs a shell line on one host, and has its kvtune fleet save the whole result, since the log holds only a part.
func (j *testJob) start(rank int, line string, env ...string) {
	ctx, cancel := context.WithTimeout(j.tb.Context(), 3*time.Minute)
	j.tb.Cleanup(cancel)
	cmd := j.hosts[rank].Command(ctx, "sh", "-c", strings.Replace(line, " fleet ", " fleet --out whole.json ", 1))
	cmd.Env = append([]string{"PATH=" + os.Getenv("PATH"), "TMPDIR=" + j.dir, ucxVariable + "=" + testenv.NewestUCX(j.tb).Library()}, env...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = j.dir, &j.logs[rank], &j.logs[rank]
	require.NoError(j.tb, cmd.Start())
	j.ranks[rank] = cmd
}

func (j *testJob) fleet(rank int, flags string, env ...string) {
	j.start(rank, "exec kvtune fleet "+flags, append(env, j.dstackEnv(rank)...)...)
}

// awaitLog returns once a rank has logged a text.
func (j *testJob) awaitLog(rank int, text string) {
	logged := func() bool { return strings.Contains(j.logs[rank].String(), text) }
	require.Eventually(j.tb, logged, 2*time.Minute, 10*time.Millisecond, "rank %d never logged %q:\n%s", rank, text, &j.logs[rank])
}

// killAt kills a rank once rank 0 has logged a text.
func (j *testJob) killAt(rank int, text string) {
	j.awaitLog(0, text)
	require.NoError(j.tb, j.ranks[rank].Process.Kill())
	_ = j.ranks[rank].Wait()
	j.ranks[rank] = nil
}

// finish checks that every other rank exits with 0, and that rank 0's log has the env of the result that it gives.
func (j *testJob) finish(exitCode int) *result.Result {
	for rank, cmd := range j.ranks {
		if cmd != nil {
			_ = cmd.Wait()
			require.Equal(j.tb, exitCode, cmd.ProcessState.ExitCode(), "rank %d:\n%s", rank, &j.logs[rank])
		}
		exitCode = exitDone
	}
	j.tb.Log(j.logs[0].String())
	require.NoError(j.tb, os.WriteFile(filepath.Join(j.dir, "job.log"), []byte(j.logs[0].String()), 0o600))
	logged, err := result.Load(filepath.Join(j.dir, "job.log"))
	require.NoError(j.tb, err)
	r, err := result.Load(filepath.Join(j.dir, "whole.json"))
	require.NoError(j.tb, err)
	assert.Equal(j.tb, r.Env, logged.Env)
	return r
}

// kvtune runs a command in the job's folder.
func (j *testJob) kvtune(line string) string {
	cmd := exec.CommandContext(j.tb.Context(), "kvtune", strings.Fields(line)...)
	cmd.Dir = j.dir
	output, err := cmd.CombinedOutput()
	require.NoError(j.tb, err, "%s", output)
	return string(output)
}

// slowGPU is the stand-in driver with copies so dear that large segments pay tenfold. A short search has one
// sample of each candidate, and on a busy machine that can hide a smaller gain.
func slowGPU(t *testing.T) []string {
	return append(testenv.NewestUCX(t).StandInCUDA(), "CUDASIM_COPY_US=200")
}

func TestFleetNamesTheSlowNodeAndOutlivesADeadOne(t *testing.T) {
	testenv.Long(t)
	const usual, slow = 0.8, 0.2
	j := newTestJob(t, 5, usual, map[int]unit.Rate{1: slow})
	for _, rank := range rand.Perm(5) {
		// The budget has room for three samples of each pair, so that one stall does not decide its rate.
		j.fleet(rank, "--prefill 1,2 --decode 3-4 --budget 20s --details --memory host"+fleetShape)
		time.Sleep(300 * time.Millisecond)
	}
	j.killAt(3, "round 1 of")
	r := j.finish(exitVerdict)

	assert.Equal(t, 2, r.TunedOn.Prefill, "a slow link shows no gain, so it must not be tuned on")
	assert.Equal(t, unit.UCXHost, r.Basis)
	assert.Empty(t, r.Nodes[0].Role)
	assert.NotEmpty(t, r.Nodes[3].Dead)
	assert.Equal(t, []bool{true, false, false}, []bool{r.Nodes[1].Slow, r.Nodes[2].Slow, r.Nodes[4].Slow})
	assert.InEpsilon(t, slow, float64(r.Pair(1, 4).Rate), 0.25)
	assert.Greater(t, r.Pair(2, 4).Rate, 2*r.Pair(1, 4).Rate)
	assert.True(t, hasFinding(r, finding.NodeDead) && hasFinding(r, finding.SlowNode))
	assert.False(t, hasFinding(r, finding.PairFailed) || hasFinding(r, finding.SlowLink), "the two nodes explain all")
	assert.Len(t, r.FanIn.Senders, 2)
	assert.Regexp(t, `rank 1 .* 0\.\d+ SLOW\n +rank 2 +dead`, j.logs[0].String())
	assert.Contains(t, j.logs[4].String(), "no real secret")
	assert.Contains(t, j.kvtune("plan --gpu H100 --gpus 4 --from job.log --json"), `"basis": "ucx-host"`)
}

func TestFleetOutlivesTheNodeThatItTunesOn(t *testing.T) {
	testenv.Long(t)
	j := newTestJob(t, 3, 0.8, map[int]unit.Rate{2: 0.3})
	for rank := range 3 {
		j.fleet(rank, "--budget 2s --transport builtin --json"+fleetShape)
	}
	j.killAt(1, "tuning on rank 0 to rank 1")
	r := j.finish(exitVerdict)
	assert.Equal(t, result.Ranks{Prefill: 0, Decode: 2}, *r.TunedOn)
	assert.Len(t, r.Pairs, 1)
}

func TestFleetGivesOneEnvThatIsSafeOnUnlikeNodes(t *testing.T) {
	testenv.Long(t)
	if devices, _ := filepath.Glob("/dev/nvidia[0-9]*"); len(devices) > 0 {
		t.Skip("needs a node without a GPU, and namespaces share this machine's")
	}
	j := newTestJob(t, 4, 0, map[int]unit.Rate{3: 0.5})
	j.hosts[1].AddDecoy()
	j.hosts[3].AddDecoy()
	const flags = "--budget 10s" + fleetShape
	gpu := slowGPU(t)
	j.fleet(0, flags)
	j.fleet(1, flags, gpu...)
	j.fleet(2, flags, gpu...)
	j.fleet(3, flags+" --max-memory 132200KiB", gpu...) // room for UCX's default segments, and no larger
	r := j.finish(exitDone)

	assert.Equal(t, []unit.Role{"", unit.Prefill, unit.Decode, unit.Decode},
		[]unit.Role{r.Nodes[0].Role, r.Nodes[1].Role, r.Nodes[2].Role, r.Nodes[3].Role}, "the node without a GPU is left out")
	assert.Equal(t, unit.UCXGPU, r.Basis)
	assert.True(t, hasFinding(r, finding.PickNotGeneral))
	assert.Len(t, r.Pairs, 2)
	assert.Equal(t, ucxenv.Pair{Prefill: ucxenv.Set{ucxenv.NetDevices: "eth0"}, Decode: ucxenv.Set{}}, r.Env)
	assert.Equal(t, []ucxenv.Set{nil, nil, {ucxenv.NetDevices: "eth0"}}, []ucxenv.Set{r.Nodes[1].Env, r.Nodes[2].Env, r.Nodes[3].Env})
	assert.Contains(t, j.kvtune("env --from job.log"), "rank 3 (10.77.0.4) also needs UCX_NET_DEVICES=eth0")
}

func TestFleetSamplesPairsAndFansInPastBlockedAndAbsentNodes(t *testing.T) {
	testenv.Long(t)
	const rate = 0.6
	j := newTestJob(t, 7, rate, nil)
	j.hosts[3].AcceptOnly("7000")
	for _, host := range j.hosts[:3] {
		host.AcceptOnly("7000,40000-40031")
	}
	start := func(rank int, wait time.Duration) {
		j.start(rank, fmt.Sprintf("exec kvtune fleet --hosts %s --rank %d --port 7000 --ports 40000-40031 --decode 5 --wait %s --budget 2s --op read --memory host%s",
			strings.Join(j.addresses(), ","), rank, wait, fleetShape), tokenVariable+"=a-token-for-this-test")
	}
	// The others listen before rank 0 starts, so that only the absent one misses its short wait.
	for _, rank := range []int{1, 2, 3, 5, 6} {
		start(rank, 2*time.Minute)
		j.awaitLog(rank, "waiting for rank 0")
	}
	start(0, 3*time.Second)
	r := j.finish(exitVerdict)

	assert.Contains(t, r.Nodes[4].Dead, "never joined")
	assert.NotEmpty(t, r.Pair(3, 5).Failure)
	assert.True(t, hasFinding(r, finding.PairFailed) && hasFinding(r, finding.PortsBlocked))
	assert.Equal(t, "40000-40031", r.Env.Decode[ucxenv.PortRange])
	assert.Equal(t, result.Coverage{Pairs: 6, Tried: 4, Rounds: 4, Sampled: true}, r.Coverage)
	assert.Contains(t, r.Verdict, "sample")
	require.Len(t, r.FanIn.Senders, 4)
	assert.Less(t, r.FanIn.Rate, unit.Rate(1.05*rate), "senders that did not overlap would add up to more than the link")
	assert.Greater(t, r.FanIn.Rate, unit.Rate(0.5*rate))
	assert.NotContains(t, j.logs[0].String(), "no real secret")
}

func TestFleetChecksEveryPairWhenRanksShareAHost(t *testing.T) {
	testlab.Parallel(t)
	testlab.KeepInShort(t)
	j := newTestJob(t, 2, 0, nil)
	a, b := j.hosts[0], j.hosts[1]
	j.hosts, j.ranks, j.logs = []*testlab.Host{a, b, a, b}, make([]*exec.Cmd, 4), make([]jobLog, 4)
	hosts := fmt.Sprintf("%s:7000,%s:7000,%[1]s:7001,%[2]s:7001", a.Address, b.Address)
	for rank := range 4 {
		j.start(rank, fmt.Sprintf("exec kvtune fleet --hosts %s --rank %d --budget 5s --memory host%s", hosts, rank, fleetShape),
			tokenVariable+"=a-token-for-this-test")
	}
	r := j.finish(exitDone)
	assert.Len(t, r.Pairs, 4)
	assert.False(t, r.Loopback, "a pair with a network is tuned on")
	assert.NotContains(t, r.Env.Decode, ucxenv.NetDevices)
}

func TestFanInDoesNotCountAShapersBurst(t *testing.T) {
	testenv.Long(t)
	const limit unit.Rate = 0.2
	j := newTestJob(t, 3, 0, nil)
	// Counted, the allowances would add more than half to the senders' rate.
	for _, sender := range j.hosts[:2] {
		sender.CapAfterBurst("eth0", limit, 24*unit.MiB)
	}
	for rank := range 3 {
		j.fleet(rank, "--prefill 0,1 --budget 3s --memory host --descriptors 4 --descriptor-size 256k")
	}
	fanIn := j.finish(exitDone).FanIn
	require.Len(t, fanIn.Senders, 2)
	assert.Less(t, fanIn.Rate, 1.2*2*limit)
}

func TestTheWrittenTaskRunsUnderSh(t *testing.T) {
	testenv.Long(t)
	j := newTestJob(t, 2, 0, nil)
	j.kvtune("fleet init dstack --image engine -o . --budget 6s" + fleetShape)
	file, err := yamldoc.Read(filepath.Join(j.dir, "fleet.dstack.yml"))
	require.NoError(t, err)
	line := strings.Join(file.Documents[0].Get("commands").Texts(), " && ")
	for rank := range 2 {
		j.start(rank, line, slices.Concat(j.dstackEnv(rank), slowGPU(t))...)
	}
	r := j.finish(exitDone)

	require.Len(t, r.Pairs, 1)
	assert.Greater(t, r.Pairs[0].Rate, 1.3*r.Pairs[0].DefaultRate)
	assert.Contains(t, j.kvtune("env --from job.log"), ucxenv.TXSegSize+"="+r.Env.Prefill[ucxenv.TXSegSize])
}

// BenchmarkFleet shows that the time for all pairs grows with the rounds: 16 nodes have 16 times the pairs of 4, in 4 times the rounds.
func BenchmarkFleet(b *testing.B) {
	for _, nodes := range []int{4, 8, 16} {
		b.Run(fmt.Sprint(nodes, "-nodes"), func(b *testing.B) {
			j := newTestJob(b, nodes, 0.1, nil)
			for rank := range nodes {
				j.fleet(rank, "--budget 60s --memory host --descriptors 32 --descriptor-size 64KiB")
			}
			at := func(texts ...string) time.Time {
				logged := func(text string) bool { return strings.Contains(j.logs[0].String(), text) }
				require.Eventually(b, func() bool { return slices.ContainsFunc(texts, logged) }, 2*time.Minute, 10*time.Millisecond)
				return time.Now()
			}
			first := at("round 1 of")
			last := at("second look", "senders at once")
			coverage := j.finish(exitDone).Coverage
			b.ReportMetric(float64(coverage.Tried), "pairs")
			b.ReportMetric(float64(coverage.Rounds), "rounds")
			b.ReportMetric(last.Sub(first).Seconds()/float64(coverage.Rounds), "s/round")
		})
	}
}
