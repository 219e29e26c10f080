package main

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/kvtune/kvtune/internal/diagnose/collect"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
)

// evidenceFlags name what diagnose reads.
type evidenceFlags struct {
	sources collect.Sources
	fileFlags
	pids []string
}

func (f *evidenceFlags) register(flags *pflag.FlagSet) {
	files := func(list *[]string, name, usage string) { f.add(flags, list, name, usage) }
	for _, role := range unit.Roles() {
		files(f.sources.Env.Of(role), string(role)+"-env", fmt.Sprintf("a %s worker's env, launch script or command line", role))
		files(f.sources.Logs.Of(role), string(role)+"-log", "its log, plain or gzip; - is standard input")
		files(f.sources.Metrics.Of(role), string(role)+"-metrics", "a scrape of its metrics, or a URL to scrape twice")
	}
	flags.DurationVar(&f.sources.Interval, "interval", 0, fmt.Sprintf(
		"time between a role's metrics files, which are otherwise different workers; or how long to watch running workers, a URL (%s) or a --pid", collect.ScrapeInterval))
	files(&f.sources.Configs, "config", "a deployment file or folder, read as inject reads it; - is standard input")
	flags.StringSliceVar(&f.pids, "pid", nil, "a running worker's `pid`, or auto for every process that has loaded UCX")
	files(&f.sources.Saved, "from", "a result of probe or tune, or a saved diagnosis to judge again")
	flags.StringVar(&f.sources.Before, "before", "", "compare with the diagnosis that --save wrote to this `file`")
	flags.StringVar(&f.sources.Library, "ucx-lib", "", "`path` of the workers' libucp, to check names against (default "+ucxVariable+", then the one that --pid finds)")
}

func (f *evidenceFlags) given() bool { return len(f.named)+len(f.pids) > 0 || f.sources.Live.Given() }

// files are those that the resolved flags name. Standard input may be a file too.
func (f *evidenceFlags) files() (paths []string) {
	for _, file := range f.named {
		paths = append(paths, *file.list...)
	}
	if slices.Contains(paths, collect.Stdin) {
		paths = append(paths, os.Stdin.Name())
	}
	return paths
}

// The limits of --interval.
const shortestInterval, longestInterval = 100 * time.Millisecond, 30 * 24 * time.Hour

// resolve gives the sources, and the host if the arguments name one.
func (f *evidenceFlags) resolve(args []string) (collect.Sources, string, error) {
	hosts := f.assign(args)
	s := &f.sources
	all := slices.Concat(s.Configs, s.Env.Prefill, s.Env.Decode, s.Logs.Prefill, s.Logs.Decode, s.Metrics.Prefill, s.Metrics.Decode)
	watches := len(f.pids) > 0 || s.Live.Given() || slices.ContainsFunc(slices.Concat(s.Metrics.Prefill, s.Metrics.Decode), collect.IsURL)
	err := f.resolvePIDs()
	switch stdin := slices.Index(all, collect.Stdin); {
	case err != nil:
	case slices.ContainsFunc(slices.Concat(hosts, s.Env.Prefill, s.Env.Decode, s.Logs.Prefill, s.Logs.Decode, s.Configs, s.Saved), collect.IsURL):
		err = usagef("only --prefill-metrics and --decode-metrics take a URL")
	case len(hosts) > 1:
		err = usagef("%q is not a file, and there can be only one HOST", hosts[1])
	case len(hosts) == 1 && isFile(hosts[0]):
		err = usageError{finding.WithHint(fmt.Errorf("%s is a file, not a host", hosts[0]), "say what it is, as in --decode-log %s", hosts[0])}
	case stdin >= 0 && slices.Contains(all[stdin+1:], collect.Stdin):
		err = usagef("standard input can be read only once")
	case s.Interval != 0 && (s.Interval < shortestInterval || s.Interval > longestInterval):
		err = usagef("--interval must be from %s to %s", shortestInterval, longestInterval)
	case s.Interval != 0 && !watches && len(s.Metrics.Prefill) < 2 && len(s.Metrics.Decode) < 2:
		err = usagef("--interval needs two metrics files of one role, a metrics URL or a --pid, or running workers")
	}
	s.Library = cmp.Or(s.Library, os.Getenv(ucxVariable))
	if err == nil && s.Library != "" {
		s.Library, err = filepath.Abs(s.Library)
		if !isFile(s.Library) {
			err = fmt.Errorf("the UCX library %s is not a file", s.Library)
		}
	}
	return *s, optionalHost(hosts), err
}

func (f *evidenceFlags) resolvePIDs() error {
	for _, text := range f.pids {
		pid, err := strconv.Atoi(text)
		switch {
		case strings.EqualFold(text, "auto"):
			f.sources.FindPIDs = true
		case err != nil || pid < 1:
			return usagef("--pid takes a process id or auto, not %q", text)
		default:
			f.sources.PIDs = append(f.sources.PIDs, pid)
		}
	}
	return nil
}

func workloadStatement(load *workloadFlags) collect.WorkloadStatement {
	// A flag also counts as given once a worker's settings have filled it in.
	given := func(names ...string) bool { return load.firstGiven(names) != "" }
	return collect.WorkloadStatement{
		Given: load.given(),
		Fill:  func(read worker.Workload) error { return load.fill(load.set, read) },
		Resolve: func() (collect.ResolvedWorkload, error) {
			job, err := load.resolve()
			job.MaxTTFT, job.Concurrency = cmp.Or(job.MaxTTFT, load.values.MaxTTFT), cmp.Or(job.Concurrency, load.values.Concurrency)
			return collect.ResolvedWorkload{
				Job: job, HasShape: given(shapeFlagNames...), HasModel: given("preset", "model"), HasPromptLength: given("preset", "input-tokens"),
				HasConcurrency: given("preset", "concurrency"), HasSharedPrefix: given("preset", "shared-prefix-tokens"),
			}, err
		},
	}
}
