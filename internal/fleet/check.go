package fleet

import (
	"fmt"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/agent"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/unit"
)

const (
	// mostSamples gives a pair's rate a spread, and is what it takes to call an env harmful.
	mostSamples = 3
	// An env is harmful if its best sample is below this share of the defaults' worst.
	harmfulShare = 0.8
	// A failure counts once it has been repeated.
	failuresToBelieve = 2
)

// A sampler gives the rates of one trial.
type sampler func() (fresh, aged unit.Rate, err error)

func checkWith(client *agent.Client, job tune.Job, o checkOrder) (*checked, error) {
	until := time.Now().Add(o.Time.Std())
	trials, err := tune.NewSampler(client, job, o.Step.Std())
	if err != nil {
		return nil, err
	}
	var defaults sampler
	if o.Defaults != nil {
		defaults = func() (unit.Rate, unit.Rate, error) { return trials.Trial(*o.Defaults, job.Transfer.Threads) }
	}
	c, err := check(func() (unit.Rate, unit.Rate, error) { return trials.Trial(o.Env, o.Threads) }, defaults, until)
	if err != nil {
		return nil, err
	}
	c.Pair.Basis = trials.Basis()
	if client.Lost() {
		c.Harm = "" // the node has failed, and not the env
	}
	return c, nil
}

// check samples an env on one pair, and holds it against UCX's defaults unless those are nil.
// An error means that the pair does not work even under the defaults.
func check(env, defaults sampler, until time.Time) (*checked, error) {
	var fresh, aged, untuned []unit.Rate
	seemsSlower := func() bool {
		return defaults != nil && len(fresh) > 0 && slices.Max(fresh) < harmfulShare*slices.Min(untuned)
	}
	c, failures, stumbles := &checked{}, 0, 0
	// A pair that has never worked gets no second try under the defaults, since each can hang until its deadline.
	isBroken := func() bool {
		stumbles++
		return len(fresh) == 0 || stumbles == failuresToBelieve
	}
	for cost := time.Duration(0); len(fresh) < mostSamples; {
		if len(fresh) > 0 && !seemsSlower() && time.Now().Add(cost).After(until) {
			break
		}
		if defaults != nil && (len(untuned) == 0 || seemsSlower()) {
			rate, _, err := defaults()
			if err != nil {
				if isBroken() {
					return nil, err
				}
				continue
			}
			untuned = append(untuned, rate)
		}
		start := time.Now()
		freshRate, agedRate, err := env()
		cost = time.Since(start)
		if err == nil {
			fresh, aged = append(fresh, freshRate), append(aged, agedRate)
		} else if defaults == nil {
			if isBroken() {
				return nil, err
			}
		} else if failures++; failures == failuresToBelieve {
			c.Pair.Failure, c.Harm = err.Error(), "fails where UCX's defaults work: "+err.Error()
			return c, nil
		}
	}
	p := &c.Pair
	p.Fresh, p.AgedRate = unit.EstimateOf(fresh), unit.Quantile(aged, 0.5)
	p.Rate, p.DefaultRate = p.Fresh.Median, unit.Quantile(untuned, 0.5)
	if defaults == nil {
		p.DefaultRate = p.Rate
	}
	if seemsSlower() {
		c.Harm = fmt.Sprintf("gives %s where UCX's defaults give %s", p.Rate, p.DefaultRate)
	}
	return c, nil
}
