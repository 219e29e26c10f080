package collect

import (
	"context"
	"errors"
	"fmt"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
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
		if err := c.resume(text); err != nil {
			return fmt.Errorf("%s: %w", path, err)
		}
		resumed = true
	}
	for i, r := range results {
		c.addResult(names[i], r)
	}
	return nil
}

func (c *collector) resume(text string) error {
	saved, err := result.Decode[diagnose.Diagnosis](text)
	if err != nil {
		return err
	}
	if saved.Facts == nil {
		return finding.WithHint(errors.New("this diagnosis holds no facts to judge again"), "write it with --save FILE, not --json")
	}
	c.facts = *saved.Facts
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
	if defaults := r.Candidate(result.Defaults); defaults != nil {
		c.facts.Tuned.Default = defaults.Fresh.Median
	}
}
