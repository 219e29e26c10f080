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
	// failing is how any fault shows once transfers are tried, and breakage is that of a fault that can also end a worker.
	failing  = []finding.ID{finding.UnreadError, finding.TransfersFailing, finding.PeerLost, finding.NoKVTransfer, finding.KVTimeouts}
	breakage = with(failing, finding.WorkerCrashed)
	noCUDA   = with(breakage, finding.RegistrationFailed)
	slowness = []finding.ID{finding.TransfersQueue, finding.SlowTransfers, finding.KVTimeouts}
)

func with(symptoms []finding.ID, more ...finding.ID) []finding.ID {
	return slices.Concat(symptoms, more)
}

// causeRules are in order of importance, which decides among findings of one question and one severity.
var causeRules = []rule{
	{finding.InvalidValue, starts, breakage, (*Facts).checkValues},
	{finding.InvalidValue, starts, breakage, (*Facts).checkNIXLSettings},
	{finding.SegmentTXOverRX, starts, with(breakage, finding.SegmentMismatch), (*Facts).checkTXOverRX},
	{finding.SegmentMismatch, moves, breakage, (*Facts).checkSegmentPairs},
	{finding.TLSLacksCUDA, starts, with(noCUDA, finding.UCXLacksCUDA), (*Facts).checkTLSForCUDA},
	{finding.UCXLacksCUDA, starts, noCUDA, (*Facts).checkCUDASupport},
	{finding.UCXVersion, starts, noCUDA, (*Facts).checkUCXVersion},
	{finding.RegistrationFailed, starts, breakage, (*Facts).checkRegistration},
	{finding.TLSLacksTCP, moves, breakage, (*Facts).checkTLSForTCP},
	{finding.EngineMismatch, moves, breakage, (*Facts).checkEnginesMatch},
	{finding.SideChannelHost, moves, breakage, (*Facts).checkSideChannel},
	{finding.BootstrapUnreachable, moves, failing, (*Facts).checkBootstrap},
	{finding.RDMAUnreachable, moves, breakage, (*Facts).checkRDMAReach},
	{finding.MTUBlackHole, moves, failing, (*Facts).checkStalledSockets},
	{finding.MooncakeTCP, moves, with(failing, finding.TransfersQueue, finding.BackendNotUCX), (*Facts).checkMooncake},
	{finding.Regression, speed, nil, (*Facts).checkRegression},
	{finding.TTFTOverCap, speed, nil, (*Facts).checkTTFT},
	{finding.HostKVBuffer, speed, with(slowness, finding.OutOfMemory), (*Facts).checkHostBuffer},
	{finding.DecodeBound, speed, []finding.ID{finding.KVTimeouts}, (*Facts).checkDecodeCapacity},
	{finding.RouterPolicy, speed, []finding.ID{finding.PrefillBound, finding.KVTimeouts}, (*Facts).checkRouting},
	{finding.PrefillBound, speed, []finding.ID{finding.TransfersQueue, finding.KVTimeouts}, (*Facts).checkPrefillCapacity},
	{finding.BackendNotUCX, speed, slowness, (*Facts).checkBackend},
	{finding.RDMAUnavailable, path, with(slowness, finding.TransfersFailing, finding.TLSLacksTCP), (*Facts).checkRDMA},
	{finding.TLSExcludesFastPath, path, with(slowness, finding.SameNodeTCP, finding.RDMAPresent), (*Facts).checkFastPaths},
	{finding.LinkTooSlow, speed, slowness, (*Facts).checkLinkSpeed},
	{finding.WrongDevice, path, breakage, (*Facts).checkDevices},
	{finding.PortsBlocked, moves, breakage, (*Facts).checkPorts},
	{finding.SameNodeTCP, path, slowness, (*Facts).checkSameNode},
	{finding.EnvNotApplied, speed, with(slowness, finding.SmallSegments), (*Facts).checkEnvApplied},
	{finding.SmallSegments, speed, slowness, (*Facts).checkSegmentSize},
	{finding.SegmentsTooLarge, speed, with(breakage, finding.OutOfMemory), (*Facts).checkLargeSegments},
	{finding.MultipathDrops, speed, with(slowness, finding.WindowTooSmall), (*Facts).checkMultipathDrops},
	{finding.MultipathFallback, speed, with(slowness, finding.SingleFlowCeiling), (*Facts).checkMultipathFallback},
	{finding.PacketLoss, speed, slowness, (*Facts).checkRetransmissions},
	{finding.CPUStarved, speed, slowness, (*Facts).checkThreads},
	{finding.SocketBuffersPinned, speed, []finding.ID{finding.WindowTooSmall}, (*Facts).checkSocketBuffers},
	{finding.WindowTooSmall, speed, slowness, (*Facts).checkWindows},
	{finding.FragmentedTransfers, speed, slowness, (*Facts).checkFragments},
	{finding.SingleFlowCeiling, speed, slowness, (*Facts).checkFlowCeiling},
	{finding.WorkersDiffer, speed, nil, (*Facts).checkSiblings},
	{finding.ProxyLimit, speed, nil, (*Facts).checkProxy},
	{finding.UnknownVariable, speed, nil, (*Facts).checkNames},
	{finding.TunedEnvActive, speed, nil, (*Facts).checkTunedEnv},
	{finding.MultipathActive, speed, nil, (*Facts).checkMultipathActive},
	{finding.OneNICUsed, path, nil, (*Facts).checkNICs},
	{finding.InertVariable, speed, nil, (*Facts).checkInert},
}

// symptomRules stand alone only where no cause was found.
var symptomRules = []rule{
	{finding.OutOfMemory, starts, breakage, (*Facts).checkOutOfMemory},
	{finding.OutOfMemory, starts, breakage, (*Facts).checkOOMKills},
	{finding.PeerLost, moves, failing, (*Facts).checkPeerLost},
	{finding.WorkerCrashed, starts, failing, (*Facts).checkExits},
	{finding.WorkerCrashed, starts, failing, (*Facts).checkCrashes},
	{finding.UnreadError, moves, failing, (*Facts).checkUnreadErrors},
	{finding.TransfersFailing, moves, []finding.ID{finding.NoKVTransfer, finding.KVTimeouts}, (*Facts).checkFailures},
	{finding.NoKVTransfer, moves, []finding.ID{finding.KVTimeouts}, (*Facts).checkHandOff},
	{finding.TransfersQueue, speed, []finding.ID{finding.KVTimeouts}, (*Facts).checkQueue},
	{finding.SlowTransfers, speed, []finding.ID{finding.KVTimeouts}, (*Facts).checkSlowness},
	{finding.KVTimeouts, speed, nil, (*Facts).checkTimeouts},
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
		rules[i].check = func(f *Facts) findingList {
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
