// Package collect gathers the facts for a diagnosis from the files, URLs and processes that a user names.
package collect

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/kvtune/kvtune/internal/deploy"
	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/diagnose/stream"
	"github.com/kvtune/kvtune/internal/envfile"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/live"
	"github.com/kvtune/kvtune/internal/redact"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// Stdin is the file name that stands for standard input.
const Stdin = "-"

// How long a URL and a process are watched, unless Sources.Interval says otherwise.
const (
	ScrapeInterval = 10 * time.Second
	processWindow  = 2 * time.Second
)

// maxWorkers bounds the workers of one role, since some rules compare each with every other.
const maxWorkers = 1024

// Sources is where the evidence lies.
type Sources struct {
	Saved              []string // results and diagnoses
	Before             string   // a diagnosis to compare with
	Live               live.Target
	Configs            []string
	Env, Logs, Metrics unit.PerRole[[]string]
	// Interval is the time between the scrapes in one role's metrics files. Without it, each file is another worker.
	Interval time.Duration

	PIDs     []int
	FindPIDs bool
	Role     unit.Role // of a process whose command line does not show it
	Library  string    // a libucp to ask about the variables

	Stdin    io.Reader
	Secrets  []string     // known beforehand
	Progress func(string) // told of each step that takes a while
	Announce func(string) // told which running workers were taken
}

type collector struct {
	Sources
	facts    diagnose.Facts
	redactor redact.Redactor
	emptyLog error // of the first log that was empty
}

// Facts reads every source. One that cannot be read, or is not what it was given as, is an error.
// An empty log is an error only if there is no other evidence.
func Facts(ctx context.Context, sources Sources) (*diagnose.Facts, error) {
	c := &collector{Sources: sources}
	for _, secret := range sources.Secrets {
		c.redactor.Learn(secret)
	}
	// Settings come before logs, so that their secrets are known wherever a log repeats them.
	for _, step := range []func(context.Context) error{c.saved, c.before, c.env, c.configs, c.running, c.processes, c.metrics, c.logs, c.library} {
		if err := step(ctx); err != nil {
			return nil, err
		}
	}
	for _, role := range unit.Roles() {
		if side := c.facts.Workers.Of(role); max(len(side.Configs), len(side.Metrics), len(side.Logs)) > maxWorkers {
			return nil, finding.WithHint(fmt.Errorf("the evidence is of more than the limit of %d %s workers", maxWorkers, role), "diagnose one deployment at a time")
		}
	}
	return &c.facts, nil
}

// read hands a file, or standard input, to use under the name that evidence gives it.
func (c *collector) read(path string, use func(name string, content io.Reader) error) error {
	if path == Stdin {
		return use("stdin", c.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	if info, err := file.Stat(); err == nil && info.IsDir() {
		return fmt.Errorf("%s is a folder; name the files in it", path)
	}
	return use(finding.Printable(path), file)
}

func (c *collector) env(context.Context) error {
	for _, role := range unit.Roles() {
		for _, path := range *c.Env.Of(role) {
			err := c.read(path, func(name string, content io.Reader) error {
				data, err := io.ReadAll(io.LimitReader(content, int64(envfile.MaxSize)+1))
				if err != nil {
					return err
				}
				if unit.Bytes(len(data)) > envfile.MaxSize {
					return fmt.Errorf("%s is larger than the limit of %s for an env file", name, envfile.MaxSize)
				}
				workers, routers, err := worker.Read(name, data, role, &c.redactor)
				c.add(role, workers...)
				c.facts.Routers = append(c.facts.Routers, routers...)
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *collector) add(role unit.Role, workers ...worker.Worker) {
	side := c.facts.Workers.Of(role)
	side.Configs = append(side.Configs, workers...)
}

func (c *collector) logs(ctx context.Context) error {
	for _, role := range unit.Roles() {
		side := c.facts.Workers.Of(role)
		for _, path := range *c.Logs.Of(role) {
			err := c.read(path, func(name string, content io.Reader) error {
				summary, err := logs.Read(ctx, name, content, &c.redactor)
				if err == nil {
					side.Logs = append(side.Logs, *summary)
				}
				if errors.Is(err, stream.ErrEmpty) {
					c.emptyLog = cmp.Or(c.emptyLog, err)
					c.facts.Unchecked = append(c.facts.Unchecked, finding.Unchecked{
						What: name, Why: "it is empty", Command: "kubectl logs --previous POD  # if the container has restarted; docker logs needs 2>&1",
					})
					return nil
				}
				return err
			})
			if err != nil {
				return err
			}
		}
	}
	if c.facts.Empty() {
		return c.emptyLog
	}
	return nil
}

func (c *collector) processes(ctx context.Context) error {
	if len(c.PIDs) == 0 && !c.FindPIDs {
		return nil
	}
	table, err := process.Open("/proc")
	if err != nil {
		return err
	}
	pids := slices.Clone(c.PIDs)
	if c.FindPIDs {
		found, err := table.Find()
		if err != nil {
			return err
		}
		pids = append(pids, found...)
	}
	slices.Sort(pids)
	// With metrics files, --interval is the time between those, which may be days. It must not become the time to watch.
	window := cmp.Or(c.Interval, processWindow)
	if slices.ContainsFunc(slices.Concat(c.Metrics.Prefill, c.Metrics.Decode), func(path string) bool { return !IsURL(path) }) {
		window = min(window, processWindow)
	}
	c.Progress(fmt.Sprintf("watching the workers for %s", window))
	snapshots, err := table.Watch(ctx, slices.Compact(pids), window, &c.redactor)
	for _, snapshot := range snapshots {
		side := c.facts.Workers.Of(cmp.Or(snapshot.Config.Role(), c.Role))
		side.Processes = append(side.Processes, snapshot)
	}
	if c.Library == "" {
		c.askLoadedLibrary(ctx, table, snapshots)
	}
	return err
}

func (c *collector) askLoadedLibrary(ctx context.Context, table process.Table, snapshots []process.Snapshot) {
	withUCX := slices.IndexFunc(snapshots, func(s process.Snapshot) bool { return s.Library != "" })
	if withUCX < 0 {
		return
	}
	why := "kvtune does not load a library that another user's or another container's process names"
	if path, ok := table.LoadableLibrary(&snapshots[withUCX]); ok {
		err := c.ask(ctx, path)
		if err == nil {
			return
		}
		why = c.redactor.Text(err.Error())
	}
	c.facts.Unchecked = append(c.facts.Unchecked, finding.Unchecked{
		What: "the variables' names against the worker's own UCX", Why: why, Command: "kvtune diagnose --pid auto  # in the worker's container, as its user",
	})
}

func (c *collector) library(ctx context.Context) error {
	if c.Library == "" {
		return nil
	}
	if err := c.ask(ctx, c.Library); err != nil {
		return fmt.Errorf("asking %s for its options: %w", c.Library, err)
	}
	return nil
}

func (c *collector) ask(ctx context.Context, library string) error {
	options, _, err := trial.OptionNames(ctx, library)
	if err != nil {
		return err
	}
	c.facts.Library = &diagnose.Library{Path: library, Reads: map[string]bool{}}
	for _, name := range c.facts.VariableNames() {
		c.facts.Library.Reads[name] = slices.Contains(options, name)
	}
	return nil
}

func (c *collector) configs(context.Context) error {
	if len(c.Configs) == 0 {
		return nil
	}
	found, err := deploy.Describe(c.Configs, c.Stdin, &c.redactor)
	if err != nil {
		return err
	}
	for _, role := range unit.Roles() {
		c.add(role, *found.Workers.Of(role)...)
	}
	c.facts.Routers, c.facts.Unchecked = append(c.facts.Routers, found.Routers...), append(c.facts.Unchecked, found.Unchecked...)
	return nil
}
