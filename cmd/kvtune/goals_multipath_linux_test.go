//go:build !noucx

package main

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// BenchmarkMultipath tunes for small descriptors under a cap on each flow, runs the lines that come of it,
// and holds their env against 1m/1m on plain TCP through NIXL's Python API.
func BenchmarkMultipath(b *testing.B) {
	const flowCap unit.Rate = 1
	library := realNIXLWithPython(b)
	for _, network := range []struct {
		name  string
		hosts func(testing.TB) testlab.Pair
	}{
		{"clean", func(tb testing.TB) testlab.Pair { return testlab.FlowCap(tb, flowCap) }},
		{"delay", func(tb testing.TB) testlab.Pair { return testlab.DistantFlowCap(tb, flowCap, 2*time.Millisecond) }},
		{"loss", func(tb testing.TB) testlab.Pair {
			hosts := testlab.FlowCap(tb, flowCap)
			hosts.Decode.Lose(1)
			return hosts
		}},
	} {
		for _, engine := range []profiles.Engine{profiles.VLLM, profiles.SGLang} {
			b.Run(network.name+"-"+string(engine), func(b *testing.B) {
				small, large := nixlCase{engine, 2048, 32 * unit.KiB, time.Second / 2}, nixlCase{engine, 36, 2 * unit.MiB, time.Second / 2}
				bed := newMultipathBed(b, network.hosts(b)).withGPU().withNIXL(library).serve("--multipath")
				r := bed.run(exitDone, "tune --multipath"+small.flags())
				require.NotNil(b, r.Multipath, "%+v", r.MultipathTrial)
				bed.deployMultipath(r.Multipath.Setup)
				advised := &result.Candidate{Env: r.Multipath.Env, Threads: r.Transfer.Threads}
				if n := r.Multipath.NIXL; n != nil {
					advised.Threads.NumThreads = n.NumThreads
				}
				b.Log(advised.Env.Decode, advised.Threads, r.Multipath.Kernel.Setup)
				for name, c := range map[string]nixlCase{"small": small, "large": large} {
					by := func(candidate *result.Candidate) func() unit.Rate {
						return func() unit.Rate { rate, _ := bed.byPython(c, candidate); return rate }
					}
					m := contenders[string]{"advised": by(advised), "1m": by(r.Candidate(result.Pasted))}.race(*goalRounds)
					half := len(m["1m"]) / 2
					b.ReportMetric(float64(unit.Quantile(m["advised"], median)), name+"-Gbit/s")
					b.ReportMetric(float64(unit.Quantile(m["advised"], median)/unit.Quantile(m["1m"], median)), fmt.Sprint(name, "/1m"))
					b.ReportMetric(float64(slices.Min(m["advised"])/unit.Quantile(m["1m"], median)), name+"-slowest/1m")
					b.ReportMetric(float64(unit.Quantile(m["1m"][:half], median)/unit.Quantile(m["1m"][half:], median)), name+"-control")
				}
			})
		}
	}
}
