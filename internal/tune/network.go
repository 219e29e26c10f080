package tune

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/race"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// judgeLink gives a link's findings for transfers that initiator starts, to which a block of the other direction is no error.
func judgeLink(link *probe.Link, initiator unit.Role) []finding.Finding {
	findings := diagnose.JudgeLink(link)
	for i := range findings {
		if f := &findings[i]; f.ID == finding.PortsBlocked && link.From(initiator).Blocked == "" {
			f.Severity = finding.Warning
			f.Summary = fmt.Sprintf("Connections from %s to the data ports of %s fail. This transfer does not need them, since %[2]s starts it.",
				initiator.Other(), initiator)
			f.Fix = fmt.Sprintf("Nothing is needed for KV, unless you change to an engine or connector in which %s starts the transfer. Then: %s", initiator.Other(), f.Fix)
		}
	}
	finding.Sort(findings)
	return findings
}

// workingDevices names, for each host, the devices over which it reached the other.
func workingDevices(link *probe.Link, fallback unit.PerRole[string]) unit.PerRole[string] {
	if len(link.Paths) == 0 {
		return fallback
	}
	var devices unit.PerRole[string]
	for _, role := range unit.Roles() {
		var names []string
		for _, path := range link.Paths {
			names = append(names, path.Device(role))
		}
		*devices.Of(role) = strings.Join(names, ",")
	}
	return devices
}

func fastestPath(link *probe.Link) probe.Path {
	return slices.MaxFunc(link.Paths, func(a, b probe.Path) int { return cmp.Compare(a.Rate, b.Rate) })
}

func deviceKnob(path probe.Path) knob {
	return knob{
		Knob: race.Knob{Name: "only " + path.PrefillDevice, Slot: ucxenv.NetDevices}, family: familyDevices,
		env: ucxenv.Pair{
			Prefill: ucxenv.Set{ucxenv.NetDevices: path.PrefillDevice}, Decode: ucxenv.Set{ucxenv.NetDevices: path.DecodeDevice},
		},
	}
}

// portsNeeded is what one replica's workers listen on: a port for each UCX worker of each rank.
func portsNeeded(t profiles.Transfer, threads profiles.Threads) int {
	return t.Ranks * (max(threads.NumThreads, t.Threads.NumThreads) + 1) // the other role may keep the engine's own number
}

// addNetworkEnv adds to a result's env what it takes for UCX to connect at all, and the reasons.
func addNetworkEnv(r *result.Result, working unit.PerRole[string], threads profiles.Threads) {
	for _, role := range unit.Roles() {
		host, env := r.Link.Host(role), r.Env.Of(role)
		var wrong []string
		for _, device := range host.Devices {
			if device.Wrong {
				wrong = append(wrong, device.Name)
			}
		}
		if len(wrong) > 0 && !r.Loopback {
			env[ucxenv.NetDevices] = cmp.Or(env[ucxenv.NetDevices], *working.Of(role))
			r.Reasons = append(r.Reasons, result.Reason{
				Names: []string{ucxenv.NetDevices}, Role: role,
				Why: fmt.Sprintf("keeps UCX on %s off %s, with no known path to %s", role, strings.Join(wrong, ", "), role.Other()),
			})
			settle(r, finding.WrongDevice)
		}
		if route := host.Device(host.Route.Device); route != nil && route.Bridge() && !r.Loopback {
			// The devices are named too, or this would bring in every other bridge.
			env[ucxenv.BridgeEnable], env[ucxenv.NetDevices] = "y", cmp.Or(env[ucxenv.NetDevices], *working.Of(role))
			r.Reasons = append(r.Reasons, result.Reason{
				Names: []string{ucxenv.BridgeEnable, ucxenv.NetDevices}, Role: role,
				Why: fmt.Sprintf("the route of %s is over the bridge %s, which UCX leaves out by default", role, route.Name),
			})
			settle(r, finding.WrongDevice)
		}
		// Naming any device hides all the others.
		for _, rdma := range host.RDMA {
			if env[ucxenv.NetDevices] != "" && rdma.Active {
				env[ucxenv.NetDevices] += "," + rdma.Name
			}
		}
	}
	if ports := r.Link.Ports; !ports.IsZero() {
		needed := portsNeeded(r.Transfer, threads)
		r.Env = r.Env.With(ucxenv.Both(ucxenv.Set{ucxenv.PortRange: ports.String()}))
		r.Reasons = append(r.Reasons, result.Reason{
			Names: []string{ucxenv.PortRange},
			Why: fmt.Sprintf("keeps UCX within --ports; a replica listens on %d of the %d ports, so a host has room for %d",
				needed, ports.Count(), ports.Count()/needed),
		})
	}
}

// settle lowers a finding that the emitted env cures, so that it does not fail the run.
func settle(r *result.Result, id finding.ID) {
	for i := range r.Findings {
		if f := &r.Findings[i]; f.ID == id && f.Severity == finding.Error {
			f.Severity, f.Fix, f.Commands = finding.Warning, "The tuned env cures this.", nil
		}
	}
	finding.Sort(r.Findings)
}

// CheckPorts refuses a range in which the engine's own workers could not all listen.
func CheckPorts(ports unit.PortRange, t profiles.Transfer) error {
	if needed := portsNeeded(t, t.Threads); !ports.IsZero() && ports.Count() < needed {
		return finding.WithHint(fmt.Errorf("--ports %s is too narrow: one replica's workers listen on %d ports", ports, needed),
			"open and name a wider range: each rank takes one port, and one more for each NIXL thread")
	}
	return nil
}
