package fleet

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

func TestRanksOnOneHostAreNotTunedOnWhereThereIsANetwork(t *testing.T) {
	l := &leader{members: []*member{{}, {}, {}}, observed: observed{roles: rolesOf(1, 2)}}
	apart := result.Ranks{Prefill: 0, Decode: 2}
	l.probes = []probed{
		{Ranks: result.Ranks{Prefill: 0, Decode: 1}, link: &probe.Link{Loopback: true, SingleFlow: 40}},
		{Ranks: apart, link: &probe.Link{SingleFlow: 10}},
	}
	pair, _ := l.tuningPair(nil)
	assert.Equal(t, apart, pair)
}

func TestAFanInIsTooLongForASenderToRepeatItAlone(t *testing.T) {
	outOfTime := &leader{observed: observed{tuned: &result.Result{Link: &probe.Link{}}}}
	assert.GreaterOrEqual(t, outOfTime.fanInStep(), unit.Duration(time.Second))
}
