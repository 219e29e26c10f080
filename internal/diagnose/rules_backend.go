package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/logs"
	"github.com/kvtune/kvtune/internal/diagnose/process"
	"github.com/kvtune/kvtune/internal/diagnose/traffic"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/worker"
)

// A backendSeen is a way of moving KV other than UCX.
type backendSeen struct {
	name engine.Backend
	at   finding.Evidence
}

// otherBackends is empty unless KV is known to move without UCX.
func (f *Facts) otherBackends() []backendSeen {
	var seen []backendSeen
	usesUCX := f.logged(engine.UCXBackend, logs.Lanes)
	// Only NIXL reports a post time.
	usesNIXL := slices.ContainsFunc(f.transfers(), func(t traffic.Transfers) bool { return t.Post > 0 })
	for _, config := range f.configs() {
		if backend := config.Backend(); backend.IgnoresUCX() {
			seen = append(seen, backendSeen{backend, config.QuoteBackend()})
		} else if backend != "" {
			usesNIXL = true
		}
	}
	for _, event := range f.events(engine.OtherBackend, engine.UsesMooncake, logs.MooncakeTCP, logs.MooncakeRDMA, logs.MooncakeQueueFull, logs.MooncakeBadAddress) {
		// Mooncake also serves as a cache beside a transfer over UCX.
		if !usesUCX && (!usesNIXL || event.Kind == engine.OtherBackend) {
			seen = append(seen, backendSeen{cmp.Or(engine.Backend(event.Value(0)), engine.Mooncake), event.At})
		}
	}
	return seen
}

// backendUnknown reports whether the engine is SGLang and nothing shows that it uses NIXL. Its default is Mooncake.
func (f *Facts) backendUnknown() bool {
	usesNIXL := func(config *worker.Worker) bool {
		return config.Backend() == engine.NIXL || config.Origin == worker.Log && len(config.Variables) > 0
	}
	return f.runs(engine.SGLang) && !f.logged(engine.UCXBackend, logs.Lanes) && !slices.ContainsFunc(f.configs(), usesNIXL) &&
		!slices.ContainsFunc(f.processes(), func(p process.Snapshot) bool { return p.Library != "" })
}

func (f *Facts) howToSwitch() string {
	var ways []string
	for _, e := range engine.All() {
		if f.runs(e.Name) {
			return e.ToNIXL
		} else if e.ToNIXL != "" {
			ways = append(ways, "in "+e.Title+", "+e.ToNIXL)
		}
	}
	return strings.Join(ways, "; ")
}

func (f *Facts) checkBackend() findingList {
	var found findingList
	var ignored []finding.Evidence
	for _, config := range f.configs() {
		for _, name := range config.Names() {
			if strings.HasPrefix(name, "UCX_") && !buildVariable.MatchString(name) {
				ignored = append(ignored, config.Quote(name))
			}
		}
	}
	_, waits := f.waitsForKV()
	served := slices.ContainsFunc(f.logs(), func(log logs.Summary) bool { return log.LastServed > 0 })
	for _, backend := range f.otherBackends() {
		slowMooncake := backend.name == engine.Mooncake && !f.mooncakeHasRDMA()
		other := found.add(warningIf(waits || len(ignored) > 0 || (slowMooncake && !f.kvMoves() && !served)), append(quoted(backend.at), ignored...),
			"KV moves through %s, which ignores every UCX_* variable.", backend.name)
		other.verdict = fmt.Sprintf("These workers use %s and not UCX", backend.name)
		other.Fix = "Tune that backend by its own means, or move to NIXL's UCX backend, which kvtune can measure."
		switch {
		case backend.name == engine.Mooncake:
			other.Fix = "Move to NIXL, which kvtune can measure: " + f.howToSwitch() + "."
			if slowMooncake {
				other.Fix += " Or, over TCP, have Mooncake reuse its connections (from 0.3.10), copy larger slices (from 0.3.12) " +
					"and open more lanes (from 0.3.13), and in SGLang use --page-size 64."
				other.Commands = []string{connectionPool, "export MC_TCP_SLICE_SIZE=1048576  # plain bytes", "export MC_TCP_LANES_PER_PEER=16"}
				other.Gain = "uncertain: with the pool and the page size, 96 became 119 tokens/s in one published run, which was within its noise"
			}
		case strings.HasPrefix(string(backend.name), "P2pNccl"):
			other.Fix += " If decode waits for ever, set VLLM_DISABLE_REQUEST_ID_RANDOMIZATION=1 on both roles: this connector finds KV by the request's id."
		}
	}
	return found
}

const connectionPool = "export MC_TCP_ENABLE_CONNECTION_POOL=1"

// mooncakeHasRDMA reports whether Mooncake found or was given an RDMA device, and nothing shows that it uses TCP.
func (f *Facts) mooncakeHasRDMA() bool {
	forced := slices.ContainsFunc(f.configs(), func(s *worker.Worker) bool {
		_, set := s.Variables["MC_FORCE_TCP"]
		return set || s.Option(engine.TransferBackend) == "mooncake_tcp"
	})
	return !forced && !f.logged(logs.MooncakeTCP) && (f.logged(logs.MooncakeRDMA) || f.option(engine.IBDevice) != nil || f.option(engine.RDMAResource) != nil)
}

// mooncakeFaults are the ways in which Mooncake's TCP transport is known to fail.
var mooncakeFaults = []struct {
	sign                  engine.Event
	verdict, summary, fix string
	commands              []string
}{
	{
		logs.MooncakeNoPorts, "Mooncake's TCP transport has run out of ports",
		"Mooncake opens a connection for each piece of KV, and each holds a local port for a minute after it closes. " +
			"With none left, transfers fail and each side calls the other dead.",
		"Have Mooncake reuse its connections on both roles. That needs 0.3.10 or later, and 0.3.13 bounds their number.", []string{connectionPool},
	},
	{
		logs.MooncakeQueueFull, "The lanes of Mooncake's TCP transport overflow",
		"From 0.3.13, Mooncake queues about 2,048 pieces of KV for each peer, and fails a batch that has more or that waits over a second.",
		"Raise the limits on both roles, and make the pieces fewer with larger pages.",
		[]string{
			"export MC_TCP_MAX_QUEUED_TRANSFERS_PER_PEER=65535", "export MC_TCP_MAX_PENDING_ADMISSIONS_PER_PEER=65535",
			"export MC_TCP_ADMISSION_TIMEOUT_MS=30000", "export MC_TCP_LANES_PER_PEER=16",
		},
	},
	{
		logs.MooncakeBadAddress, "This Mooncake cannot send GPU memory over TCP",
		"Mooncake fell back to TCP and handed GPU memory straight to a socket, as a release from before August 2025 or a build without CUDA does.",
		"Install a newer Mooncake that was built with CUDA.", nil,
	},
}

func (f *Facts) checkMooncake() findingList {
	var found findingList
	for _, fault := range mooncakeFaults {
		if events := f.events(fault.sign); len(events) > 0 {
			d := found.add(errorIf(!f.recovered(events)), quoteEvents(events...), "%s", fault.summary)
			d.verdict, d.Fix, d.Commands = fault.verdict, fault.fix+" Or move to NIXL: "+f.howToSwitch()+".", fault.commands
		}
	}
	if events := f.events(logs.MooncakeLoopback); len(events) > 0 && len(found) == 0 && len(f.otherBackends()) > 0 {
		d := found.add(warningIf(f.logged(engine.TransferFailed, engine.WaitTimedOut)), quoteEvents(events...),
			"Mooncake advertises a loopback address, which works only while prefill and decode share a host.")
		d.verdict = "Mooncake cannot be reached from another host"
		d.Fix = "Set SGLANG_HOST_IP or VLLM_HOST_IP to the worker's own routable address. Or move to NIXL: " + f.howToSwitch() + "."
	}
	return found
}
