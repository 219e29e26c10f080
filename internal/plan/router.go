package plan

import "fmt"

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

// RouterAdvice is a policy, a place for the router, and the reasons for both.
type RouterAdvice struct {
	Policy    Policy `json:"policy"`
	Why       string `json:"why"`
	Placement string `json:"placement"`
}

// groupsPerWorker is how many distinct prefixes a prefill worker needs before their load evens out among workers.
const groupsPerWorker = 4

// Router advises on routing. prefillWorkers is zero where unknown.
func Router(shared Prefixes, prefillWorkers int) RouterAdvice {
	advice := RouterAdvice{
		Policy: RoundRobin,
		Placement: "Run the router on the CPU-only node where the fleet has one, so that tokenising and proxying take no " +
			"cores from the KV transfer, which is CPU work over TCP. Connect workers over gRPC where the engine and router allow it.",
	}
	switch {
	case shared.Tokens == 0:
		advice.Why = "requests share no prefix, so cache_aware has nothing to reuse and can only unbalance the workers"
	case prefillWorkers == 1:
		advice.Why = "there is one prefill worker, which sees every prefix under any policy"
	case shared.Groups <= 1:
		advice.Why = "with one shared prefix, every worker soon has it cached, and cache_aware would pile all requests on the first"
	case shared.Groups < groupsPerWorker*max(prefillWorkers, 2):
		advice.Why = fmt.Sprintf("%d shared prefixes are too few for cache_aware to spread evenly, and every worker soon has them all cached",
			shared.Groups)
	default:
		advice.Policy = CacheAware
		advice.Why = fmt.Sprintf("%d distinct prefixes of %d tokens spread evenly over the workers, and each is then computed and kept on only one",
			shared.Groups, shared.Tokens)
	}
	return advice
}
