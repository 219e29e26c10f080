package collect

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/textfile"
)

// saved starts from a saved diagnosis, if there is one, and lays results over it.
func (c *collector) saved(context.Context) error {
	var results []*result.Result
	var names []string
	resumed := false
	for _, path := range c.Saved {
		text, err := textfile.Read(path, result.MaxFileSize)
		if err != nil {
			return err
		}
		if header, err := result.Decode[result.Header](text); err != nil || header.Command != diagnose.Command {
			r, err := result.Decode[result.Result](text)
			if err == nil && r.Link == nil && !r.Tuned() {
				err = finding.WithHint(fmt.Errorf("this output of kvtune %s holds neither a link nor a tuned env", r.Command),
					"save one with: kvtune tune HOST --out FILE")
			}
			if err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
			results, names = append(results, r), append(names, finding.Printable(path))
			continue
		}
		if resumed {
			return fmt.Errorf("%s is a second saved diagnosis, and only one can be judged at a time", path)
		}
		facts, err := savedFacts(text)
		if err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		c.facts, resumed = *facts, true
	}
	for i, r := range results {
		c.addResult(names[i], r)
	}
	return nil
}

func savedFacts(text string) (*diagnose.Facts, error) {
	saved, err := result.Decode[diagnose.Diagnosis](text)
	switch {
	case err != nil:
		return nil, err
	case saved.Command != diagnose.Command:
		return nil, finding.WithHint(fmt.Errorf("this is the output of kvtune %s, and no diagnosis", saved.Command), "a result goes with --from")
	case saved.Facts == nil:
		return nil, finding.WithHint(errors.New("this diagnosis holds no facts to judge again"), "write it with --save FILE, not --json")
	}
	return saved.Facts, nil
}

func (c *collector) before(context.Context) error {
	if c.Before == "" {
		return nil
	}
	text, err := textfile.Read(c.Before, result.MaxFileSize)
	if err != nil {
		return err
	}
	facts, err := savedFacts(text)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Before, err)
	}
	c.facts.Before = new(facts.Figures())
	c.facts.Before.Source = finding.Printable(c.Before)
	return nil
}

func (c *collector) addResult(name string, r *result.Result) {
	if r.Link != nil {
		c.facts.Link = r.Link
	}
	if !r.Tuned() {
		return
	}
	c.facts.Tuned = &diagnose.Tuned{Source: name, Env: r.Env, Basis: r.Basis, Rate: r.Rate, NIXL: r.NIXL}
	rates := cmp.Or(r.Recommended, &result.Rates{Rate: r.Rate, AgedRate: r.AgedRate})
	c.facts.Tuned.Slowest = result.Slower(rates.Rate, rates.AgedRate)
	if defaults := r.Candidate(result.Defaults); defaults != nil {
		c.facts.Tuned.Default = defaults.Fresh.Median
	}
	if m := r.Multipath; m != nil {
		with := *c.facts.Tuned
		// The preloaded library is left out of the comparison, since its path differs between the tuned hosts and a deployment.
		with.Env, with.NIXL, with.Rate, with.Slowest = m.Env.Without(multipath.PreloadVariable), m.NIXL, m.Rate, result.Slower(m.Rate, m.AgedRate)
		with.OnMultipath, c.facts.Tuned.Multipath = true, &with
	}
}
