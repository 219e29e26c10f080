// Package result is the document that probe, bench and tune print as JSON and save, and that other commands read.
package result

import (
	"cmp"
	"fmt"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/internal/worker"
	"github.com/kvtune/kvtune/probe"
	"github.com/kvtune/kvtune/profiles"
	"github.com/kvtune/kvtune/ucxenv"
)

// Schema is the version of every JSON document that kvtune writes.
const Schema = 1

// A Header starts every JSON document.
type Header struct {
	Schema  int    `json:"schema"`
	Command string `json:"command"`
}

// HeaderOf is the header for the output of a command.
func HeaderOf(command string) Header { return Header{Schema: Schema, Command: command} }

// A Result is one run between two hosts. A probe fills only the link and the findings.
// Its sentences (Verdict, Notes, Next and those within its parts) are written last, by report.Describe.
type Result struct {
	Header
	Version  string             `json:"kvtune_version"`
	Time     time.Time          `json:"time"`
	Verdict  string             `json:"verdict,omitempty"`
	Loopback bool               `json:"loopback"` // both ends were one host, so no network was measured
	Link     *probe.Link        `json:"link,omitempty"`
	Engine   profiles.Engine    `json:"engine,omitempty"`
	Stated   []worker.Stated    `json:"workload_from,omitempty"`
	Workload *profiles.Workload `json:"workload,omitempty"` // absent for a bare shape
	Transfer profiles.Transfer  `json:"transfer,omitzero"`
	Setup    Setup              `json:"setup,omitzero"`
	Running  *Running           `json:"running,omitempty"`

	Basis    unit.Basis `json:"basis,omitempty"`
	Rate     unit.Rate  `json:"gbps,omitzero"`      // with Env alone, on a fresh server
	AgedRate unit.Rate  `json:"aged_gbps,omitzero"` // the same on an aged server, where that differs

	// Recommended is the rates with Env and NIXL together.
	Recommended *Rates `json:"recommended,omitempty"`

	// Inconclusive is set where the runs were too few or too noisy to decide on some setting. A finding names it.
	Inconclusive bool `json:"inconclusive,omitempty"`

	Env       ucxenv.Pair `json:"env,omitzero"`
	Reasons   []Reason    `json:"reasons,omitempty"` // why each variable of Env is there
	NIXL      *NIXL       `json:"nixl,omitempty"`
	BlockSize *BlockSize  `json:"block_size,omitempty"`
	// MemoryCost is the host memory that Env adds to each worker process.
	MemoryCost unit.Bytes `json:"memory_cost_bytes,omitzero"`

	Multipath      *Multipath      `json:"multipath,omitempty"`
	MultipathTrial *MultipathTrial `json:"multipath_trial,omitempty"`

	Candidates []Candidate `json:"candidates,omitempty"`
	Families   []Family    `json:"families,omitempty"`
	KV         *KV         `json:"kv,omitempty"`
	Search     *Search     `json:"search,omitempty"`
	Replay     Replay      `json:"replay,omitzero"`
	Notes      []string    `json:"notes,omitempty"`
	Next       Next        `json:"next,omitzero"`

	Fleet

	Findings  []finding.Finding   `json:"findings"`
	Unchecked []finding.Unchecked `json:"unchecked,omitempty"`
}

// Measured reports whether the run got the rate that it was for. One on a blocked link has only findings.
func (r *Result) Measured() bool {
	return r.Rate > 0 || r.Tuned() || (r.Command == "probe" && r.Link != nil && r.Link.MultiFlow > 0)
}

// TunedEngine is the engine whose transfer was replayed, or "" if the result does not show it.
func (r *Result) TunedEngine() profiles.Engine {
	switch {
	case r.Workload != nil:
		return r.Workload.Engine
	case r.Engine != "" || r.NIXL == nil:
		return r.Engine
	case r.NIXL.InEnv:
		return profiles.SGLang
	case r.NIXL.Role == unit.Prefill:
		return profiles.VLLMPush
	}
	return profiles.VLLM
}

// Doubt says why the result is no ground to lower or remove a setting, or is "".
func (r *Result) Doubt() string {
	switch {
	case r.Inconclusive:
		return "inconclusive"
	case r.Loopback:
		return "from loopback"
	case r.Basis == unit.Modelled:
		return "an estimate"
	}
	return ""
}

// Tuned reports whether the result holds an env to deploy. It is empty where nothing was shown to beat UCX's defaults.
func (r *Result) Tuned() bool { return r.Candidate(Pick) != nil }

// Assured is the candidate whose figures a report leads with: the one env of a bench, or that which is marked so.
// It is nil for a result without a rate.
func (r *Result) Assured() *Candidate {
	if len(r.Candidates) == 0 {
		return nil
	}
	return cmp.Or(r.Candidate(Assured), r.Candidate(Pick), &r.Candidates[0])
}

// Candidate finds the candidate that has the given mark, or nil.
func (r *Result) Candidate(mark Mark) *Candidate {
	for i := range r.Candidates {
		if r.Candidates[i].Has(mark) {
			return &r.Candidates[i]
		}
	}
	return nil
}

// Next is what to do with a result: a sentence, a command, or the one and then the other.
type Next struct {
	Advice  string `json:"advice,omitempty"`
	Command string `json:"command,omitempty"`
}

// Setup is what the trials ran on.
type Setup struct {
	Transport string   `json:"transport"`          // "nixl", "ucx" or "builtin"
	Fallback  string   `json:"fallback,omitempty"` // why NIXL, UCX or GPU memory was not used
	Failed    []string `json:"failed,omitempty"`   // the transports that started and could not move data
	Memory    string   `json:"memory"`             // where the workers keep KV: "cuda" or "host"
	Prefill   End      `json:"prefill"`
	Decode    End      `json:"decode"`
}

// Running is the deployment in whose workers a run took place.
type Running struct {
	Name string               `json:"name"` // such as "namespace llm"
	Ends unit.PerRole[string] `json:"ends"`
	// These are of all its workers, and absent unless all were listed. An RX segment that could not be seen counts as UCX's default.
	Workers    int        `json:"workers,omitzero"`
	SmallestRX unit.Bytes `json:"smallest_rx_segment_bytes,omitzero"`
	LargestTX  unit.Bytes `json:"largest_tx_segment_bytes,omitzero"`
}

// An End is what one host ran its trials with.
type End struct {
	NIXL     string     `json:"nixl_library,omitempty"`
	Library  string     `json:"ucx_library,omitempty"`
	Version  string     `json:"ucx_version,omitempty"`
	Untested bool       `json:"ucx_untested,omitempty"` // newer than any version that kvtune was tested with
	GPU      string     `json:"gpu,omitempty"`
	Held     ucxenv.Set `json:"held_env,omitempty"` // set for the trials only, and no part of the advice
	// Unconfined is what this host could not keep from its trials, and why.
	Unconfined []string `json:"unconfined,omitempty"`
}

// Rates are those of a fresh server and, where that differs, of an aged one.
type Rates struct {
	Rate     unit.Rate `json:"gbps"`
	AgedRate unit.Rate `json:"aged_gbps,omitzero"`
}

// Slower is the lower of a fresh and an aged rate, of which the aged one is zero where age changes nothing.
func Slower(fresh, aged unit.Rate) unit.Rate { return min(fresh, cmp.Or(aged, fresh)) }

// NIXL is a thread setting that pays beyond the env.
type NIXL struct {
	NumThreads     int `json:"num_threads"`
	SplitBatchSize int `json:"split_batch_size,omitzero"` // absent where NIXL's default is to stay
	Rates
	RateWithout     unit.Rate `json:"gbps_without"`
	AgedRateWithout unit.Rate `json:"aged_gbps_without,omitzero"`
	// UpperBound is set where the rates are not from real NIXL, whose pool shares out the work less evenly.
	UpperBound bool      `json:"upper_bound,omitempty"`
	Role       unit.Role `json:"role"`    // the end that posts
	Setting    string    `json:"setting"` // in the form that the engine takes
	InEnv      bool      `json:"in_env"`  // the setting is a variable, and Env holds it
	Needs      string    `json:"needs"`   // such as "vLLM 0.34.0 or later"
	Effect     *Effect   `json:"effect,omitempty"`
}

// Gain says what the setting brings, on the server where that is the most.
func (n *NIXL) Gain() string {
	with, without, where := n.Rate, n.RateWithout, ""
	if n.AgedRateWithout > 0 && n.AgedRate/n.AgedRateWithout > with/without {
		with, without, where = n.AgedRate, n.AgedRateWithout, " with a fragmented KV cache"
	}
	if n.UpperBound {
		return fmt.Sprintf("at most %s%s, against %s without it (an upper bound, as real NIXL did not run)", with, where, without)
	}
	return fmt.Sprintf("%s%s, against %s without it", with, where, without)
}

// BlockSize is a larger vLLM block or SGLang page that pays, on top of all that is recommended.
type BlockSize struct {
	Tokens int    `json:"tokens"`
	Flag   string `json:"flag"` // of the engine; both roles need the same value
	// Ratio is the rate with it over the rate without, on an aged server, from the rounds in which both ran.
	Ratio float64 `json:"ratio"`
}

// KV is the time of one request's KV at the rate of the slower of a fresh and an aged server. TTFT cannot be less.
type KV struct {
	Default unit.Duration `json:"default_ms,omitzero"`
	Tuned   unit.Duration `json:"tuned_ms"`
	Cap     unit.Duration `json:"max_ttft_ms,omitzero"`
	Line    string        `json:"line"` // the same as a sentence
}

// MissesCap reports whether the KV alone takes all of the TTFT cap.
func (kv KV) MissesCap() bool { return kv.Cap > 0 && kv.Tuned >= kv.Cap }
