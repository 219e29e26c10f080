package fleet

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/kvtune/kvtune/internal/result"
)

func rolesOf(prefills, decodes int) (roles Roles) {
	for rank := range prefills + decodes {
		if rank < prefills {
			roles.Prefill = append(roles.Prefill, rank)
		} else {
			roles.Decode = append(roles.Decode, rank)
		}
	}
	return roles
}

func TestScheduleHasEveryPairOnceInTheFewestRounds(t *testing.T) {
	for prefills := 1; prefills <= 16; prefills++ {
		for decodes := 1; decodes <= 16; decodes++ {
			rounds, covering := schedule(rolesOf(prefills, decodes))
			require.Len(t, rounds, max(prefills, decodes))
			pairs, touched, total := map[result.Ranks]bool{}, map[int]bool{}, 0
			for i, r := range rounds {
				busy := map[int]bool{}
				for _, pair := range r {
					require.True(t, pair.Prefill < prefills && pair.Decode >= prefills, "%v has the roles wrong", pair)
					pairs[pair], busy[pair.Prefill], busy[pair.Decode], touched[pair.Prefill], touched[pair.Decode] = true, true, true, true, true
				}
				total += len(r)
				require.Len(t, busy, 2*len(r), "a node is in two pairs of one round")
				require.Equal(t, i+1 >= covering, len(touched) == prefills+decodes)
			}
			require.Len(t, pairs, prefills*decodes)
			require.Equal(t, len(pairs), total)
		}
	}
}
