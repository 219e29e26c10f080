package fleet

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/ucxenv"
)

// checkMultipath sees that the flows open on one link of every node. If they do not, multipath is no advice for the fleet.
func (l *leader) checkMultipath() {
	advice := l.tuned.Multipath
	if advice == nil {
		return
	}
	rounds, covering := schedule(l.living())
	for _, r := range rounds[:covering] {
		r = l.livingPairs(r)
		l.Progress("multipath on " + describeRound(r))
		for i, failure := range inParallel(r, func(pair result.Ranks) string {
			answer, err := l.members[pair.Decode].ask(order{Multipath: &multipathOrder{pair.Prefill, advice.Kernel.Setup}}, nil)
			switch tried := answer.Multipath; {
			case err != nil:
				return err.Error()
			case tried.Opened < tried.Wanted:
				return fmt.Sprintf("only %d of its %d flows opened, and kvtune probe --multipath says why", tried.Opened, tried.Wanted)
			default:
				return tried.Failure
			}
		}) {
			if failure != "" && l.isAlive(r[i]) {
				l.tuned.Multipath = nil
				l.tuned.MultipathTrial.Outcome, l.tuned.MultipathTrial.Failure = result.MultipathFailed, fmt.Sprintf("on %s, %s", r[i], failure)
				return
			}
		}
	}
	if len(rounds) > 1 {
		l.unchecked = append(l.unchecked, finding.Unchecked{
			What: "the rate of multipath on other pairs than " + l.tunedOn.String(), Why: "on one link of each node, only its flows were counted",
		})
	}
}

// shareDevices gives the multipath env the devices that hold for the whole fleet, in place of the tuned pair's.
func shareDevices(r *result.Result) {
	r.Multipath.Env = r.Multipath.Env.Without(ucxenv.NetDevices, ucxenv.BridgeEnable)
	for _, role := range unit.Roles() {
		for _, name := range []string{ucxenv.NetDevices, ucxenv.BridgeEnable} {
			if value, set := r.Env.Of(role)[name]; set {
				r.Multipath.Env.Of(role)[name] = value
			}
		}
	}
}
