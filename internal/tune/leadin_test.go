package tune

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
)

func TestTheLeadInEndsAtWhatTheLinkSustainsForEachShape(t *testing.T) {
	// Only the aged list is long enough to be split.
	job := Job{Transfer: profiles.Transfer{
		Op: profiles.Write, Ranks: 2, Inflight: 2, Fresh: profiles.List{{Count: 8, Size: unit.MiB}}, Aged: profiles.List{{Count: 4096, Size: unit.KiB}},
	}}
	threads := settings{threads: profiles.Threads{NumThreads: 4, SplitBatchSize: 1024}, transfer: job.Transfer}
	for name, c := range map[string]struct {
		single, multi probe.Limit
		striped       bool
		want          [2]unit.Rate
	}{
		"open":                 {probe.LimitCPU, probe.LimitCPU, false, [2]unit.Rate{0, 0}},
		"link cap":             {probe.LimitCPU, probe.LimitLink, false, [2]unit.Rate{5, 5}},
		"link cap, both paths": {probe.LimitCPU, probe.LimitLink, true, [2]unit.Rate{10, 10}},
		"flow cap":             {probe.LimitFlow, probe.LimitFlow, false, [2]unit.Rate{2, 8}},
		"both caps":            {probe.LimitFlow, probe.LimitLink, false, [2]unit.Rate{2, 5}},
	} {
		link := &probe.Link{SingleFlow: 1, SingleFlowLimit: c.single, MultiFlow: 5, MultiFlowLimit: c.multi, Paths: make([]probe.Path, 2)}
		plan := job.plan(threads, time.Second)
		probedLeadIn(link, c.striped).addTo(plan.Steps, plan.Pairs)
		for shape, want := range c.want {
			assert.Equal(t, want, plan.Steps[shape].Sustained, name)
			assert.Equal(t, want > 0, plan.Steps[shape].LeadIn > 0, name)
		}
	}
}
