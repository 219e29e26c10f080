package diagnose

import (
	"fmt"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/probe"
)

// linkRules judge what a probe saw, the most serious first. A rule that shares its id with a rule for workers has that
// rule's priority.
var linkRules = []rule{
	{id: finding.PortsBlocked, check: onLink(portsBlocked)},
	{id: finding.MTUBlackHole, check: onNetwork(mtuBlackHole)},
	{id: finding.WrongDevice, check: onNetwork(probedWrongDevices)},
	{id: finding.PacketLoss, check: onNetwork(packetLoss)},
	{id: finding.WindowTooSmall, check: onNetwork(windowTooSmall)},
	{id: finding.SingleFlowCeiling, check: onNetwork(probedFlowCeiling)},
	{id: finding.MTUMismatch, priority: speedProblem, check: onNetwork(mtuMismatch)},
	{id: finding.CPUStarved, check: onLink(probedCPUStarved)},
	{id: finding.RDMAPresent, priority: pathProblem, check: onLink(rdmaPresent)},
}

type linkCheck func(*probe.Link) []finding.Finding

func onLink(check linkCheck) func(*Facts) findingList {
	return func(facts *Facts) (found findingList) {
		if facts.Link == nil {
			return nil
		}
		for _, f := range check(facts.Link) {
			found = append(found, draft{Finding: f})
		}
		return found
	}
}

// onNetwork is for faults that a probe over loopback cannot show.
func onNetwork(check linkCheck) func(*Facts) findingList {
	return onLink(func(link *probe.Link) []finding.Finding {
		if link.Loopback {
			return nil
		}
		return check(link)
	})
}

func probed(format string, args ...any) finding.Evidence {
	return finding.Evidence{Source: "probe", Text: fmt.Sprintf(format, args...)}
}

// commandOn is a line to paste on one host.
func commandOn(role unit.Role, format string, args ...any) string {
	return fmt.Sprintf(format, args...) + "  # on " + string(role)
}

// ifEvidence gives f only if something shows it.
func ifEvidence(f finding.Finding) []finding.Finding {
	if len(f.Evidence) == 0 {
		return nil
	}
	return []finding.Finding{f}
}
