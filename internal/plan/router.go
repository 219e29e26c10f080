package plan

// A Policy is how a router picks a prefill worker, in the spelling of the SGLang router.
type Policy string

// The policies that kvtune recommends.
const (
	RoundRobin Policy = "round_robin"
	CacheAware Policy = "cache_aware"
)

// Prefixes says what the prompts of a workload share.
type Prefixes struct {
	Tokens int // at the start of a prompt
	Groups int // distinct prefixes; zero is read as one, which is what a benchmark preset sends
}

// RouterAdvice is a policy and its reason.
type RouterAdvice struct {
	Policy Policy       `json:"policy"`
	Reason RouterReason `json:"-"`
}

// A RouterReason is the fact that decides the policy.
type RouterReason int

// The reasons. Only the last one makes CacheAware pay.
const (
	NoSharedPrefix RouterReason = iota + 1
	OnePrefillWorker
	OnePrefix
	FewPrefixes
	ManyPrefixes
)

// groupsPerWorker is how many distinct prefixes a prefill worker needs before their load evens out among workers.
const groupsPerWorker = 4

// Router advises on routing. prefillWorkers is zero where unknown.
func Router(shared Prefixes, prefillWorkers int) RouterAdvice {
	switch {
	case shared.Tokens == 0:
		return RouterAdvice{RoundRobin, NoSharedPrefix}
	case prefillWorkers == 1:
		return RouterAdvice{RoundRobin, OnePrefillWorker}
	case shared.Groups <= 1:
		return RouterAdvice{RoundRobin, OnePrefix}
	case shared.Groups < groupsPerWorker*max(prefillWorkers, 2):
		return RouterAdvice{RoundRobin, FewPrefixes}
	}
	return RouterAdvice{CacheAware, ManyPrefixes}
}
