package diagnose

import (
	"slices"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/ucxenv"
)

// What the causes explain.
var (
	breakage = []finding.ID{finding.TransfersFailing, finding.KVTimeouts}
	slowness = []finding.ID{finding.TransfersQueue, finding.SlowTransfers, finding.KVTimeouts}
)

func with(symptoms []finding.ID, more ...finding.ID) []finding.ID {
	return slices.Concat(symptoms, more)
}

// causeRules are in order of importance, which decides among findings of one severity.
var causeRules = []rule{
	{finding.InvalidValue, nil, (*Facts).checkValues},
	{finding.SegmentTXOverRX, with(breakage, finding.SegmentMismatch), (*Facts).checkTXOverRX},
	{finding.SegmentMismatch, breakage, (*Facts).checkSegmentPairs},
	{finding.TLSLacksCUDA, with(breakage, finding.UCXLacksCUDA), (*Facts).checkTLSForCUDA},
	{finding.UCXLacksCUDA, breakage, (*Facts).checkCUDASupport},
	{finding.TLSLacksTCP, breakage, (*Facts).checkTLSForTCP},
	{finding.EngineMismatch, breakage, (*Facts).checkEnginesMatch},
	{finding.SideChannelHost, breakage, (*Facts).checkSideChannel},
	{finding.RDMAUnreachable, breakage, (*Facts).checkRDMAReach},
	{finding.MTUBlackHole, breakage, (*Facts).checkStalledSockets},
	{finding.HostKVBuffer, with(slowness, finding.OutOfMemory), (*Facts).checkHostBuffer},
	{finding.DecodeBound, []finding.ID{finding.KVTimeouts}, (*Facts).checkDecodeCapacity},
	{finding.RouterPolicy, []finding.ID{finding.PrefillBound, finding.KVTimeouts}, (*Facts).checkRouting},
	{finding.PrefillBound, []finding.ID{finding.TransfersQueue, finding.KVTimeouts}, (*Facts).checkPrefillCapacity},
	{finding.BackendNotUCX, slowness, (*Facts).checkBackend},
	{finding.RDMAUnavailable, with(slowness, finding.TransfersFailing, finding.TLSLacksTCP), (*Facts).checkRDMA},
	{finding.TLSExcludesFastPath, with(slowness, finding.SameNodeTCP, finding.RDMAPresent), (*Facts).checkFastPaths},
	{finding.LinkTooSlow, slowness, (*Facts).checkLinkSpeed},
	{finding.WrongDevice, breakage, (*Facts).checkDevices},
	{finding.PortsBlocked, breakage, (*Facts).checkPorts},
	{finding.EnvNotApplied, with(slowness, finding.SmallSegments), (*Facts).checkEnvApplied},
	{finding.SmallSegments, slowness, (*Facts).checkSegmentSize},
	{finding.SameNodeTCP, slowness, (*Facts).checkSameNode},
	{finding.SegmentsTooLarge, with(breakage, finding.OutOfMemory), (*Facts).checkLargeSegments},
	{finding.PacketLoss, slowness, (*Facts).checkRetransmissions},
	{finding.CPUStarved, slowness, (*Facts).checkThreads},
	{finding.SocketBuffersPinned, []finding.ID{finding.WindowTooSmall}, (*Facts).checkSocketBuffers},
	{finding.WindowTooSmall, slowness, (*Facts).checkWindows},
	{finding.FragmentedTransfers, slowness, (*Facts).checkFragments},
	{finding.SingleFlowCeiling, slowness, (*Facts).checkFlowCeiling},
	{finding.ProxyLimit, nil, (*Facts).checkProxy},
	{finding.UnknownVariable, nil, (*Facts).checkNames},
	{finding.TunedEnvActive, nil, (*Facts).checkTunedEnv},
	{finding.OneNICUsed, nil, (*Facts).checkNICs},
	{finding.InertVariable, nil, (*Facts).checkInert},
	{finding.UCXVersion, nil, (*Facts).checkUCXVersion},
}

// symptomRules stand alone only where no cause was found.
var symptomRules = []rule{
	{finding.OutOfMemory, nil, (*Facts).checkOutOfMemory},
	{finding.TransfersFailing, []finding.ID{finding.KVTimeouts}, (*Facts).checkFailures},
	{finding.TransfersQueue, []finding.ID{finding.KVTimeouts}, (*Facts).checkQueue},
	{finding.SlowTransfers, []finding.ID{finding.KVTimeouts}, (*Facts).checkSlowness},
	{finding.KVTimeouts, nil, (*Facts).checkTimeouts},
}

// speedAdvice is about making UCX faster, which is a distraction while the trouble lies elsewhere.
var speedAdvice = []finding.ID{
	finding.SmallSegments, finding.SocketBuffersPinned, finding.InertVariable, finding.TLSExcludesFastPath, finding.OneNICUsed,
}

// ucxOnly means nothing where UCX moves no KV.
var ucxOnly = with(speedAdvice,
	finding.InvalidValue, finding.UnknownVariable, finding.SegmentTXOverRX, finding.SegmentMismatch, finding.SegmentsTooLarge,
	finding.TLSLacksCUDA, finding.TLSLacksTCP, finding.UCXLacksCUDA, finding.EnvNotApplied, finding.TunedEnvActive, finding.UCXVersion)

// linkRulesForWorkers are linkRules, less what they say about faults that the workers are already set up to avoid.
func linkRulesForWorkers() []rule {
	rules := slices.Clone(linkRules)
	for i, r := range linkRules {
		rules[i].check = func(f *Facts) []finding.Finding {
			found := r.check(f)
			for j := range found {
				if why := f.whyProbeFaultIsHarmless(r.id); why != "" {
					found[j].Severity, found[j].Summary = finding.Note, found[j].Summary+" "+why
				}
			}
			return found
		}
	}
	return rules
}

func (f *Facts) whyProbeFaultIsHarmless(id finding.ID) string {
	sheets, flow := f.inForce(), f.flowLimit().rate
	pinsPorts := len(sheets) > 0 && !slices.ContainsFunc(sheets, func(s *worker.Worker) bool { return s.Variables[ucxenv.PortRange].Value == "" })
	switch achieved := f.achieved().rate; {
	case id == finding.WrongDevice && f.pinsDevices() && !f.pinsWrongDevice():
		return "The workers' " + ucxenv.NetDevices + " already avoids that."
	case id == finding.PortsBlocked && pinsPorts && f.Link.Ports.IsZero():
		return "The workers have a " + ucxenv.PortRange + ", which this probe did not try."
	case (id == finding.WrongDevice || id == finding.PortsBlocked) && f.works():
		return "The workers' transfers get through all the same."
	case id == finding.SingleFlowCeiling && achieved > 0 && (achieved < nearLimit*flow || achieved > 1.2*flow):
		return "That is not what limits the workers' transfers now."
	}
	return ""
}

func (f *Facts) pinsWrongDevice() bool {
	for _, role := range unit.Roles() {
		for _, sheet := range f.inForce(role) {
			for _, name := range pinnedDevices(sheet) {
				if device := f.Link.Host(role).Device(name); device != nil && device.Wrong {
					return true
				}
			}
		}
	}
	return false
}
