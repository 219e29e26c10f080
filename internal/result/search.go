package result

import (
	"github.com/kvtune/kvtune/internal/unit"
)

// A Search is what a tune concluded beside its rates. Each comparison rests on the rounds that both sides ran together.
type Search struct {
	// AgainstBase says how the assured candidate did against the user's present env. It is absent without one.
	AgainstBase BaseOutcome `json:"against_base,omitempty"`
	// PastedBeatsEnv is set where 1m segments alone are faster than what is recommended without its NIXL setting.
	PastedBeatsEnv bool `json:"pasted_beats_env,omitempty"`
	// Undecided are the settings that the runs were too few or too noisy to decide on.
	Undecided []Effect `json:"undecided,omitempty"`
	// Limit is absent unless the network holds the rate down.
	Limit *NetworkLimit `json:"limit,omitempty"`
	// Replaced is set where a fleet gave up the search's choice, because it harmed another pair of nodes.
	Replaced bool `json:"replaced,omitempty"`
}

// A BaseOutcome is how the recommendation did against the user's present env.
type BaseOutcome string

// The outcomes.
const (
	BeatsBase       BaseOutcome = "faster"
	TiesBase        BaseOutcome = "no-gain"
	BaseFailed      BaseOutcome = "base-failed"
	BasePinsTooMuch BaseOutcome = "base-pins-too-much" // it is faster, but past --max-pinned
)

// A NetworkLimit is the rate of the network, where the transfer has come close to it.
type NetworkLimit struct {
	Of   LimitScope `json:"of"`
	Rate unit.Rate  `json:"gbps"`
}

// A LimitScope is what a NetworkLimit holds for.
type LimitScope string

// The scopes.
const (
	AllLinks LimitScope = "all-links"
	OneLink  LimitScope = "link"
	EachFlow LimitScope = "flow"
)

// A Family is a kind of setting, and what came of trying it.
type Family struct {
	Name    string   `json:"name"`
	Helped  bool     `json:"helped"`
	Effects []Effect `json:"effects,omitempty"`
	Skipped []Skip   `json:"skipped,omitempty"`
	Outcome string   `json:"outcome"` // the same in words
}

// BlockSizeFamily names the one family whose candidates replay another transfer than the result's.
const BlockSizeFamily = "block size"

// An Effect is what one setting did to the rate.
type Effect struct {
	Setting string        `json:"setting"`
	Verdict EffectVerdict `json:"verdict"`
	// Ratio is the rate with the setting over the rate without it, or with Against in its place.
	// It is the geometric mean for a fresh and an aged server, unless OnlyAged.
	Ratio    float64 `json:"ratio,omitzero"`
	Against  string  `json:"against,omitempty"`
	OnlyAged bool    `json:"only_aged,omitempty"`
	Rounds   int     `json:"rounds,omitzero"`
	// UpperBound is set where the ratio comes from an imitation of NIXL's threads.
	UpperBound bool   `json:"upper_bound,omitempty"`
	BesideNIXL bool   `json:"beside_nixl,omitempty"` // both sides had the NIXL setting
	Instead    string `json:"instead,omitempty"`     // what was recommended in its place
	Harm       Harm   `json:"harm,omitempty"`        // why it was left out whatever its rate
}

// An EffectVerdict is what the runs showed of a setting.
type EffectVerdict string

// The verdicts on a setting that is recommended.
const (
	Confirmed   EffectVerdict = "confirmed"
	Unconfirmed EffectVerdict = "unconfirmed" // ahead, but within the noise
	KnownSafe   EffectVerdict = "known-safe"  // there was no time to measure it
	Kept        EffectVerdict = "kept"        // from the user's env, which nothing else matched
	Required    EffectVerdict = "required"    // the trials without it failed
)

// The verdicts on a setting that is left out.
const (
	NotTried       EffectVerdict = "not-tried"
	Failed         EffectVerdict = "failed"
	Slowed         EffectVerdict = "slower"
	Faster         EffectVerdict = "faster"
	ProbablyFaster EffectVerdict = "probably-faster"
	NoGain         EffectVerdict = "no-gain"
	NoGainShown    EffectVerdict = "no-gain-shown" // close to no change, but a gain was not ruled out
	TooNoisy       EffectVerdict = "too-noisy"
)

// A Harm is what a setting made clearly worse than it is today.
type Harm string

// The harms.
const (
	DelaysSmall Harm = "delays-small-transfer"
	HoldsEngine Harm = "holds-engine"
	SlowsAll    Harm = "slower"
	SlowsFresh  Harm = "slower-fresh"
	SlowsAged   Harm = "slower-aged"
)

// A Skip is a setting that the search left out before any trial.
type Skip struct {
	Setting string    `json:"setting"`
	Cause   SkipCause `json:"cause"`
	// Detail is the host's error for Refused, and the release for NeedsRelease.
	Detail string `json:"detail,omitempty"`
	// Size is what the setting would pin, or what the kernel would cut it to.
	Size unit.Bytes `json:"size_bytes,omitzero"`
}

// A SkipCause says why a setting was not tried.
type SkipCause string

// The causes.
const (
	Refused         SkipCause = "refused"
	NeedsRelease    SkipCause = "needs-release"
	NeedsNIXL       SkipCause = "needs-nixl"
	NeedsUCX        SkipCause = "needs-ucx"
	NeedsOwnMemory  SkipCause = "needs-own-memory"
	NeedsHostWrite  SkipCause = "needs-host-write"
	NeedsSecondLink SkipCause = "needs-second-link"
	UsesOneLink     SkipCause = "uses-one-link"
	NeedsMorePorts  SkipCause = "needs-more-ports"
	EngineLacksIt   SkipCause = "engine-lacks-it"
	PinsTooMuch     SkipCause = "pins-too-much"
	KernelClamps    SkipCause = "kernel-clamps"
)

// A Reason explains emitted variables. They are there for their Effect on the rate, or for a Need of the network.
type Reason struct {
	Names  []string  `json:"names"`
	Role   unit.Role `json:"role,omitempty"` // absent where it holds for both
	Effect *Effect   `json:"effect,omitempty"`
	Need   *Need     `json:"need,omitempty"`
	Why    string    `json:"why"` // the same in words
}

// A Need is why UCX must be told which devices or ports to use.
type Need struct {
	Kind    NeedKind `json:"kind"`
	Devices []string `json:"devices,omitempty"` // those to avoid, or the bridge
	// For a port range: how many ports one replica listens on, and how many there are.
	PortsUsed    int `json:"ports_used,omitzero"`
	PortsAllowed int `json:"ports_allowed,omitzero"`
}

// A NeedKind is a kind of Need.
type NeedKind string

// The kinds.
const (
	AvoidDevices  NeedKind = "avoid-devices"
	UseBridge     NeedKind = "use-bridge"
	FastestDevice NeedKind = "fastest-device"
	KeepToPorts   NeedKind = "keep-to-ports"
)

// A Replay says where the trials departed from the real transfer.
type Replay struct {
	// CopyCost is added for each fragment where host memory stands in for GPU memory.
	CopyCost unit.Duration `json:"copy_cost_ms,omitzero"`
	// Share is how much of the transfer each trial repeated. It is absent where that was all of it.
	Share          float64 `json:"share,omitzero"`
	CutDescriptors bool    `json:"cut_descriptors,omitempty"`
	// SharedConnections is set where the transfers in flight together used more capped connections than one alone may.
	SharedConnections bool `json:"shared_connections,omitempty"`
	// Unmeasured are variables of the env that had no part in the figure.
	Unmeasured []string `json:"unmeasured,omitempty"`
	// ImitatedThreads is set where a bench ran a pool of threads that is not NIXL's own.
	ImitatedThreads bool `json:"imitated_threads,omitempty"`
	// Overran is how long the run took, where the fewest trials that give an answer did not fit its budget.
	Overran unit.Duration `json:"overran_ms,omitzero"`
}
