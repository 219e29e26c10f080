package tune

import (
	"time"

	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/transport"
)

// A leadIn keeps a shaper's burst allowance out of a trial's rate. A burst is worth more to a setting
// whose measurement ends sooner, so it would also pass for a gain.
type leadIn struct {
	longest time.Duration
	// What the link sustains in all, and for each connection. Zero where no such cap is known.
	linkCap, flowCap unit.Rate
}

// longestLeadIn is enough to spend what a shaper saves up while a trial's processes start.
const longestLeadIn = 250 * time.Millisecond

// unprobedLeadIn runs in full, as nothing says when the burst is over.
var unprobedLeadIn = leadIn{longest: longestLeadIn}

// probedLeadIn takes no time from the search unless the network is the limit.
func probedLeadIn(link *probe.Link, striped bool) leadIn {
	paths := unit.Rate(1)
	if striped {
		paths = unit.Rate(max(1, len(link.Paths)))
	}
	var l leadIn
	if link.MultiFlowLimit == probe.LimitLink || link.SingleFlowLimit == probe.LimitLink {
		l.longest, l.linkCap = longestLeadIn, paths*max(link.MultiFlow, link.SingleFlow)
	}
	if link.SingleFlowLimit == probe.LimitFlow {
		l.longest, l.flowCap = longestLeadIn, paths*link.SingleFlow
	}
	return l
}

func (l leadIn) addTo(steps []transport.Step, pairs int) {
	for i := range steps {
		step := &steps[i]
		step.LeadIn, step.Sustained = unit.Duration(l.longest), l.linkCap
		if flows := l.flowCap * unit.Rate(pairs*max(1, step.PoolWorkers())); flows > 0 && (l.linkCap == 0 || flows < l.linkCap) {
			step.Sustained = flows
		}
		if i > 0 && step.Sustained == 0 {
			const afterShortPause = 8 // only a word with the peer lies between two steps
			step.LeadIn /= afterShortPause
		}
	}
}
