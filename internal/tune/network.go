package tune

import (
	"cmp"
	"fmt"
	"maps"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/multipath"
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
	return unit.PerRole[string]{
		Prefill: cmp.Or(link.GoodDevices(unit.Prefill), fallback.Prefill), Decode: cmp.Or(link.GoodDevices(unit.Decode), fallback.Decode),
	}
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
		advised := r.Link.DeviceEnv(role, cmp.Or(env[ucxenv.NetDevices], *working.Of(role)))
		if env[ucxenv.NetDevices]+advised[ucxenv.BridgeEnable] != "" || (len(wrong) > 0 && !r.Loopback) {
			maps.Copy(env, advised)
		}
		if len(wrong) > 0 && !r.Loopback {
			r.Reasons = append(r.Reasons, result.Reason{
				Names: []string{ucxenv.NetDevices}, Role: role,
				Need: &result.Need{Kind: result.AvoidDevices, Devices: wrong},
			})
			markCured(r, finding.WrongDevice)
		}
		if advised[ucxenv.BridgeEnable] != "" {
			r.Reasons = append(r.Reasons, result.Reason{
				Names: []string{ucxenv.BridgeEnable, ucxenv.NetDevices}, Role: role,
				Need: &result.Need{Kind: result.UseBridge, Devices: []string{host.Route.Device}},
			})
			markCured(r, finding.WrongDevice)
		}
	}
	if ports := r.Link.Ports; !ports.IsZero() {
		r.Env = r.Env.With(ucxenv.Both(ucxenv.Set{ucxenv.PortRange: ports.String()}))
		r.Reasons = append(r.Reasons, result.Reason{
			Names: []string{ucxenv.PortRange},
			Need:  &result.Need{Kind: result.KeepToPorts, PortsUsed: portsNeeded(r.Transfer, threads), PortsAllowed: ports.Count()},
		})
	}
}

// markCured lowers a finding that the emitted env cures, so that it does not fail the run.
func markCured(r *result.Result, id finding.ID) {
	for i := range r.Findings {
		if f := &r.Findings[i]; f.ID == id && f.Severity == finding.Error {
			f.Severity, f.Fix, f.Commands = finding.Warning, "The tuned env cures this.", nil
		}
	}
	finding.Sort(r.Findings)
}

// CheckPorts refuses a range in which the engine's own workers could not all listen, beside multipath's extra ports if it is to be tried.
func CheckPorts(ports unit.PortRange, t profiles.Transfer, withMultipath bool) error {
	const extra = multipath.MaxFlows - 1
	switch needed := portsNeeded(t, t.Threads); {
	case ports.IsZero():
	case ports.Count() < needed:
		return finding.WithHint(fmt.Errorf("--ports %s is too narrow: one replica's workers listen on %d ports", ports, needed),
			"open and name a wider range: each rank takes one port, and one more for each NIXL thread")
	case withMultipath && ports.Count() < needed+extra:
		return finding.WithHint(fmt.Errorf("--ports %s is too narrow for --multipath: with its extra ports, one replica listens on %d", ports, needed+extra),
			"open and name a wider range")
	}
	return nil
}

// AdaptToLink says what a link needs, to use an env that was tuned on another link. The result has the link's findings,
// and in Env and Reasons the devices that must be named. The devices are those on which to run trials of the env.
func AdaptToLink(link *probe.Link, initiator unit.Role, pick ucxenv.Pair) (needs *result.Result, devices unit.PerRole[string]) {
	needs = &result.Result{Link: link, Loopback: link.Loopback, Env: ucxenv.Both(nil), Findings: judgeLink(link, initiator)}
	if link.Stops(initiator) {
		return needs, devices
	}
	devices = workingDevices(link, devices)
	if pick.Prefill[ucxenv.NetDevices] != "" && len(link.Paths) > 1 {
		path := link.FastestPath()
		devices = unit.PerRole[string]{Prefill: path.PrefillDevice, Decode: path.DecodeDevice}
		needs.Env = deviceKnob(path).env
	}
	// The ports are the same for every link, and the pick's result names them already.
	portless := *link
	portless.Ports, needs.Link = unit.PortRange{}, &portless
	addNetworkEnv(needs, devices, profiles.Threads{})
	return needs, devices
}
