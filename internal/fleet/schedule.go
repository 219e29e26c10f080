package fleet

import "github.com/kvtune/kvtune/internal/result"

// A round is pairs that share no node, and so can be measured at the same time.
type round []result.Ranks

// schedule has every pair once, in as few rounds as the larger role has nodes. The first rounds, as many as
// covering says, touch every node, so that a run that stops early has still seen them all.
func schedule(roles Roles) (rounds []round, covering int) {
	few, many := len(roles.Prefill), len(roles.Decode)
	pair := func(i, j int) result.Ranks { return result.Ranks{Prefill: roles.Prefill[i], Decode: roles.Decode[j]} }
	if few > many {
		few, many = many, few
		pair = func(i, j int) result.Ranks { return result.Ranks{Prefill: roles.Prefill[j], Decode: roles.Decode[i]} }
	}
	if few == 0 {
		return nil, 0
	}
	for start := range few {
		for shift := start; shift < many; shift += few {
			r := make(round, few)
			for i := range r {
				r[i] = pair(i, (i+shift)%many)
			}
			rounds = append(rounds, r)
		}
	}
	return rounds, (many + few - 1) / few
}
