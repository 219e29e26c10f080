//go:build !noucx

package main

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/textfile"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

var (
	hostRead  = shape{tune.Host, profiles.Read, 2 * unit.MiB, 64}
	hostWrite = shape{tune.Host, profiles.Write, 2 * unit.MiB, 64}
	cudaRead  = shape{tune.CUDA, profiles.Read, 2 * unit.MiB, 64}
)

func hasFinding(r *result.Result, id finding.ID) bool {
	return slices.ContainsFunc(r.Findings, func(f finding.Finding) bool { return f.ID == id })
}

func outcomeOf(r *result.Result, family string) string {
	return r.Families[slices.IndexFunc(r.Families, func(f result.Family) bool { return f.Name == family })].Outcome
}

// assertLeadsWith checks that the verdict's first time is that of one request's KV at rate.
func assertLeadsWith(t *testing.T, r *result.Result, rate unit.Rate) {
	said := regexp.MustCompile(`crosses in (?:an estimated )?([\d.]+) (m?s)`).FindStringSubmatch(r.Verdict)
	require.NotNil(t, said, r.Verdict)
	took, err := time.ParseDuration(said[1] + said[2])
	require.NoError(t, err)
	assert.InEpsilon(t, rate.TimeFor(r.Transfer.Bytes).Seconds(), took.Seconds(), 0.006, r.Verdict)
}

// assertFiguresAgree holds the times in the verdict against those in kv, and both against the rows that they come from.
func assertFiguresAgree(t *testing.T, r *result.Result) {
	defaults, pick := r.Candidate(result.Defaults), r.Candidate(result.Pick)
	assert.Len(t, pick.Fresh.Samples, len(defaults.Fresh.Samples))
	assert.InEpsilon(t, float64(defaults.Slowest()), float64(unit.RateOf(r.Transfer.Bytes, r.KV.Default.Std())), 1e-6)
	assertLeadsWith(t, r, r.Assured().Slowest())
	assert.InEpsilon(t, float64(r.Assured().Slowest()), float64(unit.RateOf(r.Transfer.Bytes, r.KV.Tuned.Std())), 1e-6)
	assert.Equal(t, r.Inconclusive, hasFinding(r, finding.TuneInconclusive))
}

func (b *testbed) connects(env ucxenv.Pair) error {
	_, err := b.reference(shape{tune.Host, profiles.Read, 2 * unit.MiB, 2}, env, 10*time.Millisecond)
	return err
}

func TestEveryUCXReleaseMovesEveryKindOfTransfer(t *testing.T) {
	testlab.Parallel(t)
	hosts := testlab.Open(t)
	for _, version := range testenv.UCXVersions {
		t.Run(version, func(t *testing.T) {
			b := &testbed{Pair: hosts, tb: t, ucx: testenv.FindUCX(t, version)}
			b.withGPU().serve()
			for memory, basis := range map[string]unit.Basis{"host": unit.UCXHost, "cuda": unit.UCXGPU} {
				for _, workload := range []string{"--engine vllm --prefill-tp 2 --decode-tp 2", "--engine sglang --decode-tp 2"} {
					r := b.run(exitDone, "bench --rounds 1 --duration 20ms --memory "+memory+" "+workload)
					assert.Equal(t, basis, r.Basis, r.Setup.Fallback)
					assert.Equal(t, version, r.Setup.Prefill.Version)
					assert.Equal(t, memory == "cuda", r.Setup.Decode.GPU == "cudasim")
					assert.Positive(t, r.Rate)
				}
			}
		})
	}
}

func TestTuneRaisesSegmentsOnAnOpenLink(t *testing.T) {
	b := newTestbed(t, testlab.Open(t)).withGPU().serve()
	base := filepath.Join(t.TempDir(), "worker.env")
	require.NoError(t, os.WriteFile(base, []byte("\xef\xbb\xbfHF_TOKEN=hf_secret\r\nUCX_TCP_MAX_POLL=-1\r\n"), 0o600))
	r, memory := b.runMeasured(exitDone, "tune --budget 20s --base-env "+base+cudaRead.flags())

	assert.Equal(t, unit.UCXGPU, r.Basis)
	assert.EqualValues(t, 1500, r.Link.PathMTU)
	segments, err := r.Env.Prefill.Segments()
	require.NoError(t, err)
	assert.Greater(t, segments.TX, ucxenv.DefaultTXSegment)
	assert.NoError(t, r.Env.Check())
	assert.NotContains(t, r.Env.Decode, ucxenv.NetDevices, "no device is wrong")
	assert.NotContains(t, r.Env.Decode, ucxenv.TLS)
	for _, mark := range []result.Mark{result.Defaults, result.Pasted, result.Base, result.Pick} {
		assert.True(t, r.Candidate(mark).Fresh.Known(), mark)
	}
	assert.Contains(t, outcomeOf(r, "your env"), "TCP_MAX_POLL=-1")
	assert.Contains(t, outcomeOf(r, "direct copy"), "pipeline put_ppln", "the pipelined path is raced")
	assert.Less(t, memory, unit.GiB)
	assertFiguresAgree(t, r)
	saved, err := result.Encode(r)
	require.NoError(t, err)
	assert.NotContains(t, string(saved), "hf_secret")
}

func TestThePipelineIsRuledOutForAnAgedServer(t *testing.T) {
	testlab.Parallel(t)
	base := filepath.Join(t.TempDir(), "worker.env")
	require.NoError(t, os.WriteFile(base, []byte("UCX_RMA_PPLN_ENABLE=y\n"), 0o600))
	r := newTestbed(t, testlab.Open(t)).withGPU().serve().run(exitDone, "tune --budget 1s --base-env "+base)
	assert.Contains(t, outcomeOf(r, "your env"), "not tried, as the trial would take")
	// 17,500 descriptors pin 512 KiB each, for 16 clients, in pools of 64 MiB.
	assert.Contains(t, outcomeOf(r, "direct copy"), "could pin 136.75 GiB")
	assert.Contains(t, outcomeOf(r, "direct copy"), "pipeline: not tried")
	assert.NotContains(t, r.Env.Decode, ucxenv.RMAPipeline)
}

func TestTuneClaimsNoGainWhereTheLinkIsTheLimit(t *testing.T) {
	testenv.Long(t)
	r := newTestbed(t, testlab.Shaped(t, 0.4)).serve().run(exitDone, "tune --budget 30s --op read --descriptors 512 --descriptor-size 256k")
	assert.Equal(t, unit.Modelled, r.Basis)
	assert.Empty(t, r.Env.Prefill)
	assert.Nil(t, r.NIXL)
	assert.Contains(t, r.Verdict, "No UCX setting was shown to beat the defaults")
}

func TestTuneAsksForConnectionsWhereEachFlowIsCapped(t *testing.T) {
	testenv.Long(t)
	b := newTestbed(t, testlab.FlowCap(t, 0.2)).serve()
	r := b.run(exitDone, "tune --budget 25s --engine sglang --memory host --op write --descriptors 512 --descriptor-size 128k")
	require.NotNil(t, r.NIXL)
	assert.Greater(t, r.NIXL.Rate, r.NIXL.RateWithout)
	assert.True(t, r.NIXL.UpperBound)
	assert.Equal(t, "SGLang 0.5.12 or later", r.NIXL.Needs)
	assert.Contains(t, r.Verdict, "With the NIXL setting too it may take as little as")
	assertLeadsWith(t, r, r.NIXL.RateWithout)
	assert.Contains(t, r.Env.Prefill["SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS"], `"split_batch_size"`)
	assert.NotContains(t, r.Env.Decode, "SGLANG_DISAGGREGATION_NIXL_BACKEND_PARAMS")
}

func TestTuneSteersUCXOffADecoyDevice(t *testing.T) {
	testlab.Parallel(t)
	b := newTestbed(t, testlab.Decoy(t)).serve()
	r := b.run(exitDone, "tune --budget 2s"+hostRead.flags())
	assert.True(t, hasFinding(r, finding.WrongDevice))
	assert.Equal(t, unit.UCXHost, r.Basis)
	assert.Error(t, b.connects(r.Env.Without(ucxenv.NetDevices)))
	assert.NoError(t, b.connects(r.Env))
}

func TestTuneEnablesABridgeThatCarriesTheRoute(t *testing.T) {
	testlab.Parallel(t)
	b := newTestbed(t, testlab.Open(t))
	for _, line := range []string{
		"link add br0 up type bridge", "addr flush dev eth0", "link set eth0 master br0", "addr add 10.77.0.1/24 dev br0",
	} {
		b.Prefill.Run("ip %s", line)
	}
	require.Eventually(t, func() bool { return strings.Contains(b.Prefill.Run("ip link show br0"), "state UP") }, time.Minute, 50*time.Millisecond)
	r := b.serve().run(exitDone, "tune --budget 2s"+hostRead.flags())
	assert.Equal(t, unit.UCXHost, r.Basis)
	assert.Error(t, b.connects(r.Env.Without(ucxenv.BridgeEnable)))
	assert.NoError(t, b.connects(r.Env))
}

func TestTuneWorksThroughAFirewallOnlyWithPorts(t *testing.T) {
	testlab.Parallel(t)
	b := newTestbed(t, testlab.Firewall(t, "7611,"+referencePort+",40000-40009")).serve()
	blocked := b.run(exitVerdict, "tune"+hostRead.flags())
	assert.True(t, hasFinding(blocked, finding.PortsBlocked))
	assert.False(t, blocked.Tuned())

	// There are more trials than ports, so none may be left in TIME_WAIT.
	r := b.run(exitDone, "tune --budget 10s --ports 40000-40009"+hostRead.flags())
	assert.Equal(t, unit.UCXHost, r.Basis)
	for _, c := range r.Candidates {
		assert.Empty(t, c.Failure, c.Label)
	}
	assert.Equal(t, "40000-40009", r.Env.Decode[ucxenv.PortRange])
	assert.NoError(t, b.connects(r.Env))
}

func TestOnlyTheDirectionThatTheTransferUsesMustBeOpen(t *testing.T) {
	testlab.Parallel(t)
	for _, c := range []struct {
		closed         unit.Role
		works, blocked shape
	}{{unit.Decode, hostRead, hostWrite}, {unit.Prefill, hostWrite, hostRead}} {
		t.Run(string(c.closed), func(t *testing.T) {
			t.Parallel()
			b := newTestbed(t, testlab.Open(t))
			map[unit.Role]*testlab.Host{unit.Prefill: b.Prefill, unit.Decode: b.Decode}[c.closed].AcceptOnly("7611")
			saved := filepath.Join(t.TempDir(), "kv.json")
			r := b.serve().run(exitDone, "tune --budget 2s --out "+saved+c.works.flags())
			assert.Equal(t, unit.UCXHost, r.Basis)
			assert.True(t, r.Tuned() && hasFinding(r, finding.PortsBlocked))
			assert.False(t, b.run(exitVerdict, "tune"+c.blocked.flags()).Tuned())

			plan := func(s shape) string {
				output, _ := b.command(b.Decode, "plan", "--gpu", "h100", "--gpus", "2", "--from", saved, "--op", string(s.op)).CombinedOutput()
				return string(output)
			}
			assert.NotContains(t, plan(c.works), "ports-blocked")
			assert.Contains(t, plan(c.blocked), "error (ports-blocked)")
		})
	}
}

func TestBehindANATTheFixIsNotToOpenPorts(t *testing.T) {
	testlab.Parallel(t)
	b := newTestbed(t, testlab.BehindNAT(t)).serve()
	blocked := b.run(exitVerdict, "tune"+hostWrite.flags()).Findings[0]
	assert.Contains(t, blocked.Summary, "A NAT or proxy hides decode from prefill")
	assert.NotContains(t, blocked.Fix, "--ports")
	assert.Equal(t, unit.UCXHost, b.run(exitDone, "tune --budget 2s"+hostRead.flags()).Basis, "decode starts a read, and can reach prefill")
}

func TestALongPathGetsThreadsTried(t *testing.T) {
	testenv.Long(t)
	r := newTestbed(t, testlab.Distant(t, 20*time.Millisecond)).serve().run(exitDone, "tune --budget 30s"+hostRead.flags())
	assert.Regexp(t, `8 threads, split 8: [^;]*\d\.\d+x`, outcomeOf(r, "send concurrency"))
}

func TestTuneAdvisesLargerPages(t *testing.T) {
	testenv.Long(t)
	r := newTestbed(t, testlab.Open(t)).withGPU().serve().run(exitDone, "tune --budget 25s --engine sglang")
	require.NotNil(t, r.BlockSize, outcomeOf(r, "block size"))
	assert.Equal(t, result.BlockSize{Tokens: 64, Flag: "--page-size", Ratio: r.BlockSize.Ratio}, *r.BlockSize)
	assert.Greater(t, r.BlockSize.Ratio, 1.0)
}

func TestTuneStopsAtABlackHole(t *testing.T) {
	testlab.Parallel(t)
	r := newTestbed(t, testlab.BlackHole(t, 1377)).serve().run(exitVerdict, "tune")
	assert.EqualValues(t, 1377, r.Link.PathMTU)
	assert.True(t, hasFinding(r, finding.MTUBlackHole))
	assert.False(t, r.Tuned())
}

func TestOnlyAHostWriteUsesBothLinks(t *testing.T) {
	testenv.Long(t)
	const oneLink = 0.3
	b := newTestbed(t, testlab.TwoNIC(t, oneLink)).serve()
	write, read := b.run(exitDone, "tune --budget 2s"+hostWrite.flags()), b.run(exitDone, "tune --budget 2s"+hostRead.flags())
	assert.Len(t, write.Link.Paths, 2)
	assert.Greater(t, write.Rate, unit.Rate(1.2*oneLink), "more than one link can carry")
	assert.Less(t, read.Rate, unit.Rate(1.2*oneLink))
	assert.Contains(t, outcomeOf(read, "send concurrency"), "uses one of the links")
}

func TestAutoFallsBackAndSaysWhy(t *testing.T) {
	testlab.Parallel(t)
	b := newTestbed(t, testlab.Open(t))
	b.serve("--ucx-lib", filepath.Join(b.ucx.Dir, "lib", "libucs.so.0"))
	r := b.run(exitDone, "bench --rounds 1 --duration 20ms --role prefill"+hostWrite.flags())
	assert.Equal(t, unit.Modelled, r.Basis)
	assert.Regexp(t, "; no working UCX on decode: .* lacks the function ucp_", r.Setup.Fallback)

	output, _ := b.client("bench --transport ucx").CombinedOutput()
	assert.Contains(t, string(output), "error: real UCX does not work on prefill")
}

func TestABlockedTuneLeavesAGoodResult(t *testing.T) {
	testlab.Parallel(t)
	b, dir := newTestbed(t, testlab.Firewall(t, "7611")).serve(), t.TempDir()
	good, err := os.ReadFile(projectRoot + "/testdata/schema1/tune.json")
	require.NoError(t, err)
	for _, name := range []string{"kv.json", "kv.html"} {
		require.NoError(t, os.WriteFile(dir+"/"+name, good, 0o644))
	}
	b.run(exitVerdict, "tune --out "+dir+"/kv.json --html "+dir+"/kv.html")
	for _, name := range []string{"kv.json", "kv.html"} {
		assert.NoError(t, textfile.CheckUnchanged(dir+"/"+name, good), name)
	}
	b.run(exitVerdict, "tune --out "+dir+"/new.json")
	assert.FileExists(t, dir+"/new.json")
}
