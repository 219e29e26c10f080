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
	// failing lists the symptoms of any fault that stops transfers. breakage adds those of a fault that can also crash a
	// worker.
	failing  = []finding.ID{finding.UnreadError, finding.TransfersFailing, finding.PeerLost, finding.NoKVTransfer, finding.KVTimeouts}
	breakage = with(failing, finding.WorkerCrashed)
	noCUDA   = with(breakage, finding.RegistrationFailed)
	slowness = []finding.ID{finding.TransfersQueue, finding.SlowTransfers, finding.KVTimeouts}
)

func with(symptoms []finding.ID, more ...finding.ID) []finding.ID {
	return slices.Concat(symptoms, more)
}

// causeRules are in order of importance, which decides among findings of the same priority and severity.
var causeRules = []rule{
	{finding.InvalidValue, startupProblem, breakage, (*Facts).checkValues},
	{finding.InvalidValue, startupProblem, breakage, (*Facts).checkNIXLSettings},
	{finding.SegmentTXOverRX, startupProblem, with(breakage, finding.SegmentMismatch), (*Facts).checkTXOverRX},
	{finding.SegmentMismatch, transferProblem, breakage, (*Facts).checkSegmentPairs},
	{finding.TLSLacksCUDA, startupProblem, with(noCUDA, finding.UCXLacksCUDA), (*Facts).checkTLSForCUDA},
	{finding.UCXLacksCUDA, startupProblem, noCUDA, (*Facts).checkCUDASupport},
	{finding.UCXVersion, startupProblem, noCUDA, (*Facts).checkUCXVersion},
	{finding.RegistrationFailed, startupProblem, breakage, (*Facts).checkRegistration},
	{finding.TLSLacksTCP, transferProblem, breakage, (*Facts).checkTLSForTCP},
	{finding.EngineMismatch, transferProblem, breakage, (*Facts).checkEnginesMatch},
	{finding.SideChannelHost, transferProblem, breakage, (*Facts).checkSideChannel},
	{finding.BootstrapUnreachable, transferProblem, failing, (*Facts).checkBootstrap},
	{finding.RDMAUnreachable, transferProblem, breakage, (*Facts).checkRDMAReach},
	{finding.MTUBlackHole, transferProblem, failing, (*Facts).checkStalledSockets},
	{finding.MooncakeTCP, transferProblem, with(failing, finding.TransfersQueue, finding.BackendNotUCX), (*Facts).checkMooncake},
	{finding.Regression, speedProblem, nil, (*Facts).checkRegression},
	{finding.TTFTOverCap, speedProblem, nil, (*Facts).checkTTFT},
	{finding.HostKVBuffer, speedProblem, with(slowness, finding.OutOfMemory), (*Facts).checkHostBuffer},
	{finding.DecodeBound, speedProblem, []finding.ID{finding.KVTimeouts}, (*Facts).checkDecodeCapacity},
	{finding.RouterPolicy, speedProblem, []finding.ID{finding.PrefillBound, finding.KVTimeouts}, (*Facts).checkRouting},
	{finding.PrefillBound, speedProblem, []finding.ID{finding.TransfersQueue, finding.KVTimeouts}, (*Facts).checkPrefillCapacity},
	{finding.BackendNotUCX, speedProblem, slowness, (*Facts).checkBackend},
	{finding.RDMAUnavailable, pathProblem, with(slowness, finding.TransfersFailing, finding.TLSLacksTCP), (*Facts).checkRDMA},
	{finding.TLSExcludesFastPath, pathProblem, with(slowness, finding.SameNodeTCP, finding.RDMAPresent), (*Facts).checkFastPaths},
	{finding.LinkTooSlow, speedProblem, slowness, (*Facts).checkLinkSpeed},
	{finding.WrongDevice, pathProblem, breakage, (*Facts).checkDevices},
	{finding.PortsBlocked, transferProblem, breakage, (*Facts).checkPorts},
	{finding.SameNodeTCP, pathProblem, slowness, (*Facts).checkSameNode},
	{finding.EnvNotApplied, speedProblem, with(slowness, finding.SmallSegments), (*Facts).checkEnvApplied},
	{finding.SmallSegments, speedProblem, slowness, (*Facts).checkSegmentSize},
	{finding.SegmentsTooLarge, speedProblem, with(breakage, finding.OutOfMemory), (*Facts).checkLargeSegments},
	{finding.MultipathDrops, speedProblem, with(slowness, finding.WindowTooSmall), (*Facts).checkMultipathDrops},
	{finding.MultipathFallback, speedProblem, with(slowness, finding.SingleFlowCeiling), (*Facts).checkMultipathFallback},
	{finding.PacketLoss, speedProblem, slowness, (*Facts).checkRetransmissions},
	{finding.CPUStarved, speedProblem, slowness, (*Facts).checkThreads},
	{finding.SocketBuffersPinned, speedProblem, []finding.ID{finding.WindowTooSmall}, (*Facts).checkSocketBuffers},
	{finding.WindowTooSmall, speedProblem, slowness, (*Facts).checkWindows},
	{finding.FragmentedTransfers, speedProblem, slowness, (*Facts).checkFragments},
	{finding.SingleFlowCeiling, speedProblem, slowness, (*Facts).checkFlowCeiling},
	{finding.WorkersDiffer, speedProblem, nil, (*Facts).checkSiblings},
	{finding.ProxyLimit, speedProblem, nil, (*Facts).checkProxy},
	{finding.UnknownVariable, speedProblem, nil, (*Facts).checkNames},
	{finding.TunedEnvActive, speedProblem, nil, (*Facts).checkTunedEnv},
	{finding.MultipathActive, speedProblem, nil, (*Facts).checkMultipathActive},
	{finding.OneNICUsed, pathProblem, nil, (*Facts).checkNICs},
	{finding.InertVariable, speedProblem, nil, (*Facts).checkInert},
}

// symptomRules give findings that are shown on their own only where no cause was found.
var symptomRules = []rule{
	{finding.OutOfMemory, startupProblem, breakage, (*Facts).checkOutOfMemory},
	{finding.OutOfMemory, startupProblem, breakage, (*Facts).checkOOMKills},
	{finding.PeerLost, transferProblem, failing, (*Facts).checkPeerLost},
	{finding.WorkerCrashed, startupProblem, failing, (*Facts).checkExits},
	{finding.WorkerCrashed, startupProblem, failing, (*Facts).checkCrashes},
	{finding.UnreadError, transferProblem, failing, (*Facts).checkUnreadErrors},
	{finding.TransfersFailing, transferProblem, []finding.ID{finding.NoKVTransfer, finding.KVTimeouts}, (*Facts).checkFailures},
	{finding.NoKVTransfer, transferProblem, []finding.ID{finding.KVTimeouts}, (*Facts).checkHandOff},
	{finding.TransfersQueue, speedProblem, []finding.ID{finding.KVTimeouts}, (*Facts).checkQueue},
	{finding.SlowTransfers, speedProblem, []finding.ID{finding.KVTimeouts}, (*Facts).checkSlowness},
	{finding.KVTimeouts, speedProblem, nil, (*Facts).checkTimeouts},
}

// speedAdvice are the findings about making UCX faster, which distract while the trouble lies elsewhere.
var speedAdvice = []finding.ID{
	finding.SmallSegments, finding.SocketBuffersPinned, finding.InertVariable, finding.TLSExcludesFastPath, finding.OneNICUsed,
}

// ucxOnly are the findings that mean nothing where KV does not move through UCX.
var ucxOnly = with(speedAdvice,
	finding.InvalidValue, finding.UnknownVariable, finding.SegmentTXOverRX, finding.SegmentMismatch, finding.SegmentsTooLarge,
	finding.TLSLacksCUDA, finding.TLSLacksTCP, finding.UCXLacksCUDA, finding.EnvNotApplied, finding.TunedEnvActive, finding.UCXVersion)

// linkRulesForWorkers are linkRules, with a finding lowered to a note where the workers are already set up to avoid its
// fault.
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
	configs, flow := f.effectiveConfigs(), f.flowLimit().rate
	pinsPorts := len(configs) > 0 && !slices.ContainsFunc(configs, func(s *worker.Worker) bool { return s.Variables[ucxenv.PortRange].Value == "" })
	switch achieved := f.achieved().rate; {
	case id == finding.WrongDevice && f.pinsDevices() && !f.pinsWrongDevice():
		return "The workers' " + ucxenv.NetDevices + " already avoids that."
	case id == finding.PortsBlocked && pinsPorts && f.Link.Ports.IsZero():
		return "The workers have a " + ucxenv.PortRange + ", which this probe did not try."
	case (id == finding.WrongDevice || id == finding.PortsBlocked) && f.kvMoves():
		return "The workers' transfers get through all the same."
	case id == finding.SingleFlowCeiling && achieved > 0 && (achieved < nearLimit*flow || achieved > 1.2*flow):
		return "That is not what limits the workers' transfers now."
	}
	return ""
}

func (f *Facts) pinsWrongDevice() bool {
	for _, role := range unit.Roles() {
		for _, config := range f.effectiveConfigs(role) {
			for _, name := range pinnedDevices(config) {
				if device := f.Link.Host(role).Device(name); device != nil && device.Wrong {
					return true
				}
			}
		}
	}
	return false
}
