//go:build !noucx

package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// A nixlCase is a bare transfer of stand-in CUDA memory through real NIXL.
type nixlCase struct {
	engine profiles.Engine
	count  int
	size   unit.Bytes
	time   time.Duration // of one measurement
}

func (c nixlCase) flags() string {
	return fmt.Sprintf(" --engine %s --descriptors %d --descriptor-size %d", c.engine, c.count, int64(c.size))
}

// byPython measures a candidate with testdata/native/nixlref.py.
func (b *testbed) byPython(c nixlCase, candidate *result.Candidate) (rate unit.Rate, heldMilliseconds float64) {
	ctx, cancel := context.WithTimeout(b.tb.Context(), time.Minute)
	defer cancel()
	params, err := json.Marshal(candidate.Threads)
	require.NoError(b.tb, err)
	socket := filepath.Join(b.tb.TempDir(), "s")
	hosts := unit.PerRole[*testlab.Host]{Prefill: b.Prefill, Decode: b.Decode}
	end := func(role unit.Role) *exec.Cmd {
		cmd := (*hosts.Of(role)).Command(ctx, os.Getenv("KVTUNE_NIXL_PYTHON"), projectRoot+"/testdata/native/nixlref.py",
			string(role), socket, string(c.engine), "cuda", string(params), fmt.Sprint(c.time.Seconds()), fmt.Sprintf("%dx%d", c.count, int64(c.size)))
		cmd.Env = append(b.ucx.StandInCUDA(), "UCX_TLS=tcp,cuda_copy", "UCX_MEM_MMAP_HOOK_MODE=none", "OPENBLAS_NUM_THREADS=1")
		for name, value := range candidate.Env.Of(role) {
			cmd.Env = append(cmd.Env, name+"="+value)
		}
		return cmd
	}
	initiator := c.engine.Op().Initiator()
	target := end(initiator.Other())
	require.NoError(b.tb, target.Start())
	output, err := end(initiator).CombinedOutput()
	require.NoError(b.tb, errors.Join(err, target.Wait()), "%s", output)
	_, figures, _ := strings.Cut(string(output), "result ")
	_, err = fmt.Sscan(figures, &rate, &heldMilliseconds)
	require.NoError(b.tb, err, "%s", output)
	return rate, heldMilliseconds
}

func realNIXLWithPython(b *testing.B) string {
	if os.Getenv("KVTUNE_NIXL_PYTHON") == "" {
		b.Skip("needs KVTUNE_NIXL_PYTHON: a Python that imports numpy and NIXL")
	}
	return testenv.RealNIXL(b)
}

// BenchmarkNIXL tunes through real NIXL, and holds what kvtune recommends and prints against NIXL's Python API.
func BenchmarkNIXL(b *testing.B) {
	library := realNIXLWithPython(b)
	run := func(network string, hosts func(testing.TB) testlab.Pair, c nixlCase) {
		b.Run(fmt.Sprintf("%s-%s-%dx%dk", network, c.engine, c.count, int64(c.size/unit.KiB)), func(b *testing.B) {
			bed, start := newTestbed(b, hosts(b)).withGPU().withNIXL(library).serve(), time.Now()
			r := bed.run(exitDone, "tune"+c.flags())
			b.ReportMetric(time.Since(start).Seconds(), "tune-s")
			advised := cmp.Or(r.Candidate(result.Recommended), r.Candidate(result.Pick))
			bench := fmt.Sprintf("bench --rounds 1 --duration %s --num-threads %d --split-batch-size %d%s",
				c.time, advised.Threads.NumThreads, advised.Threads.SplitBatchSize, c.flags())
			for name, value := range advised.Env.Decode {
				bench += " --env " + name + "=" + value
			}
			field, held := contenders[string]{"bench": func() unit.Rate { return bed.run(exitDone, bench).Rate }}, map[string][]float64{}
			printed := map[string]*result.Candidate{"advised": advised, "control": advised, "1m": r.Candidate(result.Pasted), "defaults": r.Candidate(result.Defaults)}
			for name, candidate := range printed {
				field[name] = func() unit.Rate {
					rate, ms := bed.byPython(c, candidate)
					held[name] = append(held[name], ms)
					return rate
				}
			}
			m := field.race(*goalRounds)
			b.Logf("%s: %s, holding %.0f ms, against %.0f ms under the defaults", advised.Label,
				unit.Quantile(m["advised"], median), unit.Quantile(held["advised"], median), unit.Quantile(held["defaults"], median))
			for _, other := range []string{"1m", "defaults", "control"} {
				reportRatio(b, "advised/"+other, m["advised"], m[other])
			}
			reportRatio(b, "bench/python", m["bench"], append(m["advised"], m["control"]...))
			for _, name := range []string{"advised", "1m", "defaults"} {
				b.ReportMetric(float64(printed[name].Fresh.Median/unit.Quantile(m[name], median)), "tune/python-"+name)
			}
		})
	}
	for _, engine := range []profiles.Engine{profiles.VLLM, profiles.SGLang} {
		run("open", testlab.Open, nixlCase{engine, 2048, 32 * unit.KiB, time.Second / 2})
		run("open", testlab.Open, nixlCase{engine, 36, 2 * unit.MiB, time.Second / 2})
		run("flowcap", func(tb testing.TB) testlab.Pair { return testlab.FlowCap(tb, 0.5) }, nixlCase{engine, 56, 512 * unit.KiB, 2 * time.Second})
	}
}

// BenchmarkNIXLTuneTime times a tune of the default workload, on an open link and across 20 ms of round trip.
func BenchmarkNIXLTuneTime(b *testing.B) {
	library := testenv.RealNIXL(b)
	for name, hosts := range map[string]func(testing.TB) testlab.Pair{
		"open": testlab.Open, "20ms": func(tb testing.TB) testlab.Pair { return testlab.Distant(tb, 20*time.Millisecond) },
	} {
		b.Run(name, func(b *testing.B) {
			bed, start := newTestbed(b, hosts(b)).withGPU().withNIXL(library).serve(), time.Now()
			r, peak := bed.runMeasured(exitDone, "tune")
			b.ReportMetric(time.Since(start).Seconds(), "tune-s")
			b.ReportMetric(float64(peak/unit.MiB), "peak-MiB")
			b.Log(r.Verdict, outcomeOf(r, "send concurrency"))
		})
	}
}
