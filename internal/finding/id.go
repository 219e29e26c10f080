package finding

// An ID names a kind of finding. Scripts rely on these, so none is ever renamed.
type ID string

// The findings. `kvtune explain` describes each.
const (
	SmallSegments        ID = "small-segments"
	SegmentTXOverRX      ID = "segment-tx-over-rx"
	SegmentMismatch      ID = "segment-mismatch"
	SocketBuffersPinned  ID = "socket-buffers-pinned"
	TLSLacksCUDA         ID = "tls-lacks-cuda"
	UCXLacksCUDA         ID = "ucx-lacks-cuda"
	TLSExcludesFastPath  ID = "tls-excludes-fast-path"
	RDMAUnavailable      ID = "rdma-unavailable"
	WrongDevice          ID = "wrong-device"
	SameNodeTCP          ID = "same-node-tcp"
	UnknownVariable      ID = "unknown-variable"
	InvalidValue         ID = "invalid-value"
	InertVariable        ID = "inert-variable"
	SingleFlowCeiling    ID = "single-flow-ceiling"
	LinkTooSlow          ID = "link-too-slow"
	MTUBlackHole         ID = "mtu-black-hole"
	MTUMismatch          ID = "mtu-mismatch"
	PacketLoss           ID = "packet-loss"
	PortsBlocked         ID = "ports-blocked"
	CPUStarved           ID = "cpu-starved"
	FragmentedTransfers  ID = "fragmented-transfers"
	SideChannelHost      ID = "side-channel-host"
	EngineMismatch       ID = "engine-mismatch"
	HostKVBuffer         ID = "host-kv-buffer"
	BackendNotUCX        ID = "backend-not-ucx"
	DecodeBound          ID = "decode-bound"
	PrefillBound         ID = "prefill-bound"
	RouterPolicy         ID = "router-policy"
	WindowTooSmall       ID = "window-too-small"
	RDMAPresent          ID = "rdma-present"
	SegmentsTooLarge     ID = "segments-too-large"
	TLSLacksTCP          ID = "tls-lacks-tcp"
	RDMAUnreachable      ID = "rdma-unreachable"
	OneNICUsed           ID = "one-nic-used"
	UCXVersion           ID = "ucx-version"
	EnvNotApplied        ID = "env-not-applied"
	TunedEnvActive       ID = "tuned-env-active"
	ProxyLimit           ID = "proxy-limit"
	OutOfMemory          ID = "out-of-memory"
	TransfersFailing     ID = "transfers-failing"
	TransfersQueue       ID = "transfers-queue"
	SlowTransfers        ID = "slow-transfers"
	TuneInconclusive     ID = "tune-inconclusive"
	KVTimeouts           ID = "kv-timeouts"
	WorkerCrashed        ID = "worker-crashed"
	UnreadError          ID = "unread-error"
	RegistrationFailed   ID = "registration-failed"
	NoKVTransfer         ID = "no-kv-transfer"
	PeerLost             ID = "peer-lost"
	BootstrapUnreachable ID = "bootstrap-unreachable"
	MooncakeTCP          ID = "mooncake-tcp"
	TTFTOverCap          ID = "ttft-over-cap"
	WorkersDiffer        ID = "workers-differ"
	Regression           ID = "regression"
	MultipathActive      ID = "multipath-active"
	MultipathFallback    ID = "multipath-fallback"
	MultipathDrops       ID = "multipath-drops"
)

// The findings that only kvtune fleet gives.
const (
	NodeDead       ID = "node-dead"
	PairFailed     ID = "pair-failed"
	SlowNode       ID = "slow-node"
	SlowLink       ID = "slow-link"
	NodesDiffer    ID = "nodes-differ"
	PickNotGeneral ID = "pick-not-general"
)

// The findings that only kvtune plan gives.
const (
	DoesNotFit      ID = "does-not-fit"
	ColocatedBetter ID = "colocated-better"
)
