//go:build !noucx

package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

var smallReads = shape{tune.CUDA, profiles.Read, 32 * unit.KiB, 2048}

func (b *testbed) withNIXL(library string) *testbed {
	b.env = append(b.env, nixlVariable+"="+library)
	return b
}

func TestNIXLMovesEveryKindOfTransfer(t *testing.T) {
	testlab.Parallel(t)
	testenv.EachNIXL(t, func(t *testing.T, library string) {
		b := newTestbed(t, testlab.Open(t)).withGPU().withNIXL(library).serve()
		for memory, basis := range map[string]unit.Basis{"host": unit.NIXLHost, "cuda": unit.NIXLGPU} {
			for _, workload := range []string{
				"--engine vllm --prefill-tp 2 --decode-tp 2", "--engine vllm-push --prefill-tp 2 --num-threads 0",
				"--engine sglang --decode-tp 2", "--model gpt-oss-20b --split-batch-size 2 --ports 40000-40009",
			} {
				r, peak := b.runMeasured(exitDone, "bench --rounds 1 --duration 20ms --memory "+memory+" "+workload)
				assert.Equal(t, basis, r.Basis, r.Setup.Fallback)
				assert.Equal(t, library, r.Setup.Prefill.NIXL)
				assert.Equal(t, memory == "cuda", r.Setup.Decode.GPU == "cudasim")
				assert.Positive(t, r.Rate)
				assert.Positive(t, r.Candidates[0].Held)
				assert.Less(t, peak, unit.GiB)
			}
		}
		output, _ := b.client("bench --ports 40000-40003").CombinedOutput()
		assert.Contains(t, string(output), "NIXL's workers listen on 5 ports, and --ports 40000-40003 has 4")
	})
}

func TestAutoTakesNIXLThenUCXAndSaysWhy(t *testing.T) {
	testlab.Parallel(t)
	const bench = "bench --rounds 1 --duration 20ms --memory host"
	hosts, standIn := testlab.Open(t), testenv.NewestUCX(t).StandInNIXL()
	b := newTestbed(t, hosts).serve("--nixl-lib", standIn)

	r := b.run(exitDone, bench+" --nixl-lib "+standIn)
	assert.Equal(t, result.Setup{Transport: "nixl"}, result.Setup{Transport: r.Setup.Transport, Fallback: r.Setup.Fallback})

	r = b.run(exitDone, bench)
	assert.Equal(t, unit.UCXHost, r.Basis)
	assert.Equal(t, "no working NIXL on decode: a UCX library was named, and no NIXL", r.Setup.Fallback)

	r = b.run(exitDone, bench+" --nixl-lib "+b.ucx.Library())
	assert.Equal(t, unit.UCXHost, r.Basis)
	assert.Regexp(t, "^no working NIXL on decode: .* lacks the function nixl_capi_", r.Setup.Fallback)

	assert.Equal(t, unit.UCXHost, b.run(exitDone, bench+" --transport ucx --nixl-lib "+standIn).Basis)
	assert.Equal(t, unit.Modelled, b.run(exitDone, bench+" --memory cuda --gpu-index 99 --nixl-lib "+standIn).Basis)
	for flags, want := range map[string]string{
		"--transport nixl --nixl-lib " + b.ucx.Library(): "error: real NIXL does not work on decode",
		"--nixl-lib /no/libnixl_capi.so":                 "error: the NIXL library: stat /no/libnixl_capi.so",
	} {
		output, _ := b.client(bench + " " + flags).CombinedOutput()
		assert.Contains(t, string(output), want)
	}
}

func TestTuneRunsThroughNIXL(t *testing.T) {
	testenv.EachNIXL(t, func(t *testing.T, library string) {
		if library == testenv.NewestUCX(t).StandInNIXL() { // to name a real NIXL is to ask for all its tests
			testenv.Long(t)
		}
		r := newTestbed(t, testlab.Open(t)).withGPU().withNIXL(library).serve().run(exitDone, "tune --budget 25s"+smallReads.flags())
		assert.Equal(t, unit.NIXLGPU, r.Basis)
		assert.Contains(t, r.Env.Prefill, ucxenv.TXSegSize)
		assert.Regexp(t, `USE_MT_MUTEX=y: .*\d\.\d+x.*; 0 threads: .*\d\.\d+x`, outcomeOf(r, "send concurrency"))
		assertFiguresAgree(t, r)
	})
}

func TestRealNIXLIsFasterWithoutItsPoolWhereCoresAreFew(t *testing.T) {
	b := newTestbed(t, testlab.Open(t)).withGPU().withNIXL(testenv.RealNIXL(t))
	b.launcher = []string{testenv.Program(t, "taskset"), "-c", "0,1"}
	r := b.serve().run(exitDone, "tune --engine-version 0.28"+smallReads.flags())
	require.NotNil(t, r.NIXL, r.Verdict)
	assert.JSONEq(t, `{"num_threads":0}`, r.NIXL.Setting)
	assert.Zero(t, r.NIXL.SplitBatchSize)
	assert.False(t, r.NIXL.UpperBound)
	assert.Equal(t, r.NIXL.Rates, *r.Recommended)
	assertLeadsWith(t, r, r.Recommended.Rate)
}

func TestASettingThatDelaysSmallTransfersShows(t *testing.T) {
	testlab.Parallel(t)
	testenv.EachNIXL(t, func(t *testing.T, library string) {
		b := newTestbed(t, testlab.Open(t)).withNIXL(library).serve()
		r := b.run(exitDone, "bench --rounds 3 --duration 20ms --env UCX_TCP_NODELAY=n"+hostRead.flags())
		assert.Greater(t, r.Candidates[0].Small.Std(), 20*time.Millisecond, "Nagle's algorithm waits for a delayed acknowledgement")
	})
}

func TestSSHTakesNIXLThere(t *testing.T) {
	testlab.Parallel(t)
	testenv.EachNIXL(t, func(t *testing.T, library string) {
		l, standIn := newSSHLab(t, testlab.Open(t)), testenv.NewestUCX(t).StandInNIXL()
		line := sshBench + " --ssh gpu-1 --transport auto --nixl-lib " + library
		assert.Equal(t, library, l.result(line).Setup.Prefill.NIXL)
		assert.Equal(t, standIn, l.result(line+" --nixl-lib "+standIn, "--ssh-nixl-lib", standIn).Setup.Prefill.NIXL)
	})
}

func TestFleetRunsThroughNIXL(t *testing.T) {
	testlab.Parallel(t)
	testenv.EachNIXL(t, func(t *testing.T, library string) {
		j := newTestJob(t, 3, 0.8, nil)
		for rank := range 3 {
			j.fleet(rank, "--prefill 0,1 --budget 5s --memory host"+fleetShape, nixlVariable+"="+library)
		}
		r := j.finish(exitDone)
		require.Len(t, r.Pairs, 2)
		assert.Equal(t, []unit.Basis{unit.NIXLHost, unit.NIXLHost, unit.NIXLHost}, []unit.Basis{r.Basis, r.Pairs[1].Basis, r.FanIn.Basis})
		assert.Equal(t, library, r.Nodes[2].NIXL)
	})
}
