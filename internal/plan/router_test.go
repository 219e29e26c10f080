package plan

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestRouter(t *testing.T) {
	for _, c := range []struct {
		shared  Prefixes
		workers int
		policy  Policy
		reason  RouterReason
	}{
		{Prefixes{}, 2, RoundRobin, NoSharedPrefix},
		{Prefixes{Tokens: 500}, 2, RoundRobin, OnePrefix},
		{Prefixes{500, 3}, 2, RoundRobin, FewPrefixes},
		{Prefixes{500, 64}, 1, RoundRobin, OnePrefillWorker},
		{Prefixes{500, 64}, 4, CacheAware, ManyPrefixes},
		{Prefixes{500, 64}, 0, CacheAware, ManyPrefixes},
	} {
		advice := Router(c.shared, c.workers)
		assert.Equal(t, c.policy, advice.Policy)
		assert.Equal(t, c.reason, advice.Reason)
	}
}
