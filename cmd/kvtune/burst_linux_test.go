//go:build !noucx

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/testenv"
	"github.com/kvtune/kvtune/internal/testlab"
	"github.com/kvtune/kvtune/internal/unit"
)

func TestAShapersBurstIsNotCounted(t *testing.T) {
	testenv.Long(t)
	const limit unit.Rate = 0.4
	// The warm-up of so small a transfer leaves the allowance whole. Counted, that would lift the rate by 40% or more.
	const workload = " --op read --descriptors 4 --descriptor-size 256k"
	for command, flags := range map[string]string{"tune": " --budget 15s", "bench": " --duration 100ms --rounds 7"} {
		t.Run(command, func(t *testing.T) {
			hosts := testlab.Open(t)
			hosts.Prefill.CapAfterBurst("eth0", limit, 8*unit.MiB)
			r := newTestbed(t, hosts).serve().run(exitDone, command+flags+workload)
			var rates []unit.Rate
			for _, c := range r.Candidates {
				rates = append(rates, c.Fresh.Samples...)
			}
			assert.Positive(t, r.Rate)
			assert.Less(t, unit.Quantile(rates, 0.5), 1.2*limit, "%v", rates)
		})
	}
}
