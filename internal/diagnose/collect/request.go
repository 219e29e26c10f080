package collect

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

// A Request is all that a user gives for one diagnosis. What they state takes the place of what a saved diagnosis holds.
type Request struct {
	Sources
	LinkRate, FlowRate unit.Rate // zero if not stated
	HostMemory         *bool     // nil if not stated
	Workload           WorkloadStatement
	// Probe measures the link. It is nil if no host was named.
	Probe func() (*probe.Link, error)
}

// Facts reads the sources, probes the link, and adds what the user stated. It fails if that leaves nothing to judge.
func (r Request) Facts(ctx context.Context) (*diagnose.Facts, error) {
	// The workers are watched before the probe, whose traffic would disturb them.
	facts, err := Facts(ctx, r.Sources)
	if err != nil {
		return nil, err
	}
	if r.Workload.Given || facts.Workload == nil {
		if facts.Workload, err = r.Workload.describe(facts); err != nil {
			return nil, err
		}
	}
	if r.Probe != nil {
		if facts.Link, err = r.Probe(); err != nil {
			return nil, err
		}
	}
	facts.LinkRate, facts.FlowRate = cmp.Or(r.LinkRate, facts.LinkRate), cmp.Or(r.FlowRate, facts.FlowRate)
	if r.HostMemory != nil {
		facts.HostMemory = *r.HostMemory
	}
	if facts.Empty() {
		return nil, finding.WithHint(errors.New("nothing to diagnose: the files hold no message of vLLM, SGLang, NIXL, UCX or Mooncake that kvtune reads"),
			"pass a worker's whole log, from its start; UCX_LOG_LEVEL=info with UCX_LOG_FILE=stderr makes it say more")
	}
	return facts, nil
}

// SettingFiles lists the files that the workers' settings came from, with those found in a folder or named by another file.
func SettingFiles(facts *diagnose.Facts) (paths []string) {
	configs := facts.Configs()
	for _, w := range slices.Concat(configs.Prefill, configs.Decode, facts.Routers) {
		paths = append(paths, w.Source)
		for _, setting := range slices.AppendSeq(slices.Collect(maps.Values(w.Variables)), maps.Values(w.Options)) {
			paths = append(paths, setting.File)
		}
	}
	slices.Sort(paths)
	return slices.Compact(paths)
}
