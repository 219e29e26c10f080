//go:build !noucx

package main

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// These benchmarks measure the goals in docs/benchmarks.md. Each runs once, and reports ratios.
// A "control" is one setting raced against itself: a ratio no further from 1 than that means nothing.

var goalRounds = flag.Int("rounds", 11, "interleaved rounds for each ratio of the goal benchmarks")

const referenceTime = 300 * time.Millisecond

// sweep is UCX's default and every size above it, with one step past the tuner's ladder at each end.
var sweep = []unit.Bytes{8 << 10, 32 << 10, 64 << 10, 128 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20, 8 << 20}

func segmentEnv(size unit.Bytes) ucxenv.Pair { return ucxenv.Both(ucxenv.SegmentsOf(size)) }

type contenders[Name comparable] map[Name]func() unit.Rate

// race gives each contender's rates over shuffled rounds.
func (c contenders[Name]) race(rounds int) map[Name][]unit.Rate {
	names, samples := slices.Collect(maps.Keys(c)), map[Name][]unit.Rate{}
	for range rounds {
		for _, i := range rand.Perm(len(names)) {
			samples[names[i]] = append(samples[names[i]], c[names[i]]())
		}
	}
	return samples
}

// On a virtual machine whose cores share a cache only part of the time, one setting has two speeds.
// The median falls on either by chance, and the lower quartile more often on the slower.
const median, lowerQuartile = 0.5, 0.25

func reportRatio(b *testing.B, name string, over, under []unit.Rate) {
	at := func(q float64) float64 { return float64(unit.Quantile(over, q) / unit.Quantile(under, q)) }
	b.ReportMetric(at(median), name)
	b.ReportMetric(at(lowerQuartile), name+"-q1")
}

func (b *testbed) byReference(s shape, env ucxenv.Pair) func() unit.Rate {
	return func() unit.Rate {
		rate, err := b.reference(s, env, referenceTime)
		require.NoError(b.tb, err)
		return rate
	}
}

func (b *testbed) byBench(s shape, transport string, segment unit.Bytes) func() unit.Rate {
	line := fmt.Sprintf("bench --rounds 1 --duration %s --transport %s --num-threads 0 %s", referenceTime, transport, s.flags())
	for name, value := range ucxenv.SegmentsOf(segment) {
		line += " --env " + name + "=" + value
	}
	return func() unit.Rate { return b.run(exitDone, line).Rate }
}

// judge holds an env against the best of a sweep, all by the C reference. The sweep's winner is measured
// again beside it, since the largest of ten noisy figures is too large.
func (b *testbed) judge(bench *testing.B, s shape, env ucxenv.Pair) {
	steps := contenders[unit.Bytes]{}
	for _, size := range sweep {
		steps[size] = b.byReference(s, segmentEnv(size))
	}
	swept, best := steps.race(*goalRounds/4+1), sweep[0]
	for size, rates := range swept {
		if unit.Quantile(rates, lowerQuartile) > unit.Quantile(swept[best], lowerQuartile) {
			best = size
		}
	}
	m := contenders[string]{
		"pick": b.byReference(s, env), "control": b.byReference(s, env), "best": steps[best], "1m": steps[unit.MiB],
		"defaults": b.byReference(s, ucxenv.Pair{}),
	}.race(*goalRounds)
	bench.Logf("pick %v; the sweep's best is %s", env.Prefill, best)
	reportRatio(bench, "pick/best", m["pick"], m["best"])
	reportRatio(bench, "pick/1m", m["pick"], m["1m"])
	reportRatio(bench, "pick/defaults", m["pick"], m["defaults"])
	reportRatio(bench, "control", m["pick"], m["control"])
}

func BenchmarkBuiltinPick(b *testing.B) {
	bed := newTestbed(b, testlab.Open(b)).serve()
	bed.judge(b, hostRead, bed.run(exitDone, "tune --transport builtin"+hostRead.flags()).Env)
}

func BenchmarkTwoLinks(b *testing.B) {
	bed := newTestbed(b, testlab.TwoNIC(b, 1)).serve()
	for _, s := range []shape{hostWrite, hostRead} {
		r := bed.run(exitDone, "tune"+s.flags())
		b.ReportMetric(float64(r.Rate/r.Link.SingleFlow), string(s.op)+"/one-link")
	}
}

// BenchmarkTransports holds transport/ucx against the C reference, and transport/builtin against transport/ucx.
func BenchmarkTransports(b *testing.B) {
	compare := func(s shape, segment unit.Bytes) {
		b.Run(string(s.op)+"-"+ucxenv.FormatSize(segment), func(b *testing.B) {
			bed := newTestbed(b, testlab.Open(b)).serve()
			c := bed.byReference(s, segmentEnv(segment))
			m := contenders[string]{
				"c": c, "control": c, "ucx": bed.byBench(s, "ucx", segment), "builtin": bed.byBench(s, "builtin", segment),
			}.race(*goalRounds)
			reportRatio(b, "ucx/C", m["ucx"], m["c"])
			reportRatio(b, "builtin/ucx", m["builtin"], m["ucx"])
			reportRatio(b, "builtin/C", m["builtin"], m["c"])
			reportRatio(b, "control", m["c"], m["control"])
		})
	}
	for _, segment := range []unit.Bytes{8 << 10, 64 << 10, 128 << 10, 256 << 10, 512 << 10, 1 << 20, 2 << 20, 4 << 20} {
		compare(hostRead, segment)
	}
	compare(hostWrite, ucxenv.DefaultTXSegment) // zero-copy, so one size stands for all
}

// BenchmarkShaped counts the runs that emit anything, on a link where nothing can help.
func BenchmarkShaped(b *testing.B) {
	const runs = 20
	bed := newTestbed(b, testlab.Shaped(b, 2)).serve()
	workloads, claims := []string{hostRead.flags(), hostWrite.flags(), cudaRead.flags(), ""}, 0
	for i := range runs {
		if r := bed.run(exitDone, "tune"+workloads[i%len(workloads)]); len(r.Env.Prefill) > 0 || r.NIXL != nil {
			claims++
			b.Log(workloads[i%len(workloads)], r.Verdict, r.Candidate(result.Pick).Label)
		}
	}
	b.ReportMetric(float64(claims), "claims-in-20")
}

func BenchmarkDefaultTune(b *testing.B) {
	hosts := testlab.Open(b)
	measure := func(line string) (time.Duration, unit.Bytes) {
		bed, start := newTestbed(b, hosts).serve(), time.Now()
		_, client := bed.runMeasured(exitDone, line)
		took := time.Since(start)
		require.NoError(b, bed.agent.Process.Signal(os.Interrupt))
		require.NoError(b, bed.agent.Wait())
		return took, max(client, peakMemory(bed.agent))
	}
	took, peak := measure("tune")
	_, tenfold := measure("tune --input-tokens 100000 --concurrency 160")
	b.ReportMetric(took.Seconds(), "tune-s")
	b.ReportMetric(float64(peak/unit.MiB), "peak-MiB")
	b.ReportMetric(float64(tenfold)/float64(peak), "tenfold-memory")
}
