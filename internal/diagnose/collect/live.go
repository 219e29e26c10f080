package collect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sync/semaphore"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/diagnose/stream"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/live"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/remote"
	"github.com/kvtune/kvtune/internal/unit"
)

// Watching a worker keeps one kubectl or ssh process running on this host. Copying kvtune to the workers and reading
// their logs also load this host's link, so fewer of those run at once.
const watchedAtOnce, copiesAtOnce, logsAtOnce = 64, 16, 8

// A workerEvidence is what is collected of one running worker.
type workerEvidence struct {
	*live.Replica
	view      remote.Inspection
	logs      []logs.Summary
	reachErr  error // why kvtune could not run in it
	logErr    error // why its log was not read
	scrapeErr error // why its metrics were not read
}

func (c *collector) running(ctx context.Context) error {
	if !c.Live.Given() {
		return nil
	}
	d, err := live.Find(ctx, c.Live, &c.redactor)
	if err != nil {
		return err
	}
	defer d.Close()
	var all []*workerEvidence
	for _, r := range slices.Concat(d.Workers.Prefill, d.Workers.Decode) {
		all = append(all, &workerEvidence{Replica: r})
	}
	if len(all) == 0 {
		return d.Missing(unit.Prefill)
	} else if len(all) > maxWorkers {
		return finding.WithHint(fmt.Errorf("%s has more than the limit of %d workers", d.Name, maxWorkers), "take some of them with --selector")
	}
	c.Announce(d.Describe())
	c.gather(ctx, d, all)
	if err := ctx.Err(); err != nil {
		return err
	}
	for _, g := range all {
		// A host has no spec or log to fall back on, so it is an error to find no process there.
		if g.IsHost() && len(g.view.Processes) == 0 {
			return fmt.Errorf("%s: %w", g.Name, cmp.Or(g.reachErr, errors.New(g.view.NoProcesses)))
		}
		c.addWorkerEvidence(g)
	}
	for _, role := range unit.Roles() {
		c.skip(string(role), d.Missing(role))
	}
	c.facts.Target, c.facts.Listed, c.facts.Whole = finding.Printable(c.Live.Flags()), d.IsListed(), d.IsWhole()
	c.facts.Routers, c.facts.Unchecked = append(c.facts.Routers, d.Routers...), append(c.facts.Unchecked, d.Unchecked...)
	return nil
}

func (c *collector) gather(ctx context.Context, d *live.Deployment, all []*workerEvidence) {
	var logging, watching errgroup.Group
	logging.SetLimit(logsAtOnce)
	watching.SetLimit(watchedAtOnce)
	copies := semaphore.NewWeighted(copiesAtOnce)
	c.Progress("reaching the workers")
	for _, g := range all {
		if g.Running {
			g.reachErr = d.Attach(ctx, g.Replica)
		}
		if g.IsHost() { // ssh may ask for a password
			copies = semaphore.NewWeighted(1)
		}
	}
	window := cmp.Or(c.Interval, ScrapeInterval)
	c.Progress(fmt.Sprintf("watching each worker for %s", window))
	for _, g := range all {
		if g.Running {
			watching.Go(func() error { g.watch(ctx, d, copies, window, &c.redactor); return nil })
		}
	}
	_ = watching.Wait()
	// The logs come last, since only a running process shows the secrets that they may repeat.
	for _, g := range all {
		for _, secret := range g.view.Secrets {
			c.redactor.Learn(secret)
		}
	}
	c.Progress("reading the logs")
	for _, g := range all {
		logging.Go(func() error { g.readLogs(ctx, c.redactor.Clone()); return nil })
	}
	_ = logging.Wait()
}

func (g *workerEvidence) watch(ctx context.Context, d *live.Deployment, copies *semaphore.Weighted, window time.Duration, r *redact.Redactor) {
	if g.reachErr == nil && copies.Acquire(ctx, 1) == nil {
		end, err := d.Visit(ctx, g.Replica)
		copies.Release(1)
		if err == nil {
			g.view, err = end.Inspect(ctx, g.Look(window))
			end.Stop()
			err = g.Explain(ctx, err)
		}
		g.reachErr = err
	}
	switch pages := g.Pages(); {
	case g.reachErr != nil && len(pages) > 0:
		g.view.Metrics, g.scrapeErr = metrics.Watch(ctx, g.Name+" metrics", pages, window, r)
	case g.reachErr != nil:
		g.scrapeErr = g.reachErr
	case g.view.NoMetrics != "" && !g.IsHost():
		g.scrapeErr = errors.New(g.view.NoMetrics)
	}
}

func (g *workerEvidence) readLogs(ctx context.Context, r *redact.Redactor) {
	read := func(name string, previous bool) (summary *logs.Summary) {
		kept, err := g.ReadLog(ctx, previous, func(content io.Reader) (err error) {
			summary, err = logs.Read(ctx, g.Name+" "+name, content, r)
			return err
		})
		if kept && (errors.Is(err, stream.ErrEmpty) || (err == nil && summary.Empty())) {
			err = errors.New("none of its lines is a message that kvtune reads")
		}
		if g.logErr = cmp.Or(g.logErr, err); err != nil {
			return nil
		}
		return summary
	}
	if g.Running || g.LastExit != nil {
		// Between restarts, this is the log of the container that exited.
		if now := read("log", false); now != nil {
			g.logs = append(g.logs, *now)
		}
	}
	if !g.Running || g.LastExit == nil {
		return
	}
	// The previous container's log is evidence only while the worker keeps failing. Once it has recovered, only the line
	// of the crash is kept, so that old errors do not hide how it does now.
	if before := read("previous log", true); before != nil && g.Failing() {
		g.logs = append(g.logs, *before)
	} else if before != nil {
		if i := slices.IndexFunc(before.Events, func(e logs.Event) bool { return e.Kind == engine.Crash }); i >= 0 {
			g.LastExit.FatalLine = &before.Events[i].At
		}
	}
}

func (c *collector) addWorkerEvidence(g *workerEvidence) {
	side := c.facts.Workers.Of(g.Role)
	side.Logs, side.Metrics, side.Processes = append(side.Logs, g.logs...), append(side.Metrics, g.view.Metrics...), append(side.Processes, g.view.Processes...)
	if g.IsHost() {
		return
	}
	g.Spec.Served = g.view.Model
	for i := range g.view.Processes {
		side.Processes[len(side.Processes)-1-i].Config.Served = g.view.Model
	}
	instance := g.Instance
	instance.Image, instance.Node, instance.State = c.redactor.Text(g.Image), finding.Printable(g.Node), finding.Printable(g.State)
	side.Configs, side.Instances = append(side.Configs, g.Spec), append(side.Instances, instance)
	if !g.Running {
		c.skip(g.Name, fmt.Errorf("it is %s", g.Condition()))
	} else if g.view.NoProcesses != "" {
		g.reachErr = errors.New(g.view.NoProcesses)
	}
	c.skip("the real env and the processes of "+g.Name, g.reachErr)
	c.skip("the metrics of "+g.Name, g.scrapeErr)
	c.skip("the log of "+g.Name, g.logErr)
}

// skip lists something as not checked, unless why is nil.
func (c *collector) skip(what string, why error) {
	if why != nil {
		c.facts.Unchecked = append(c.facts.Unchecked, finding.Unchecked{What: what, Why: c.redactor.Text(why.Error()), Command: finding.Printable(finding.Hint(why))})
	}
}
