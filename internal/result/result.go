// Package result is the document that probe, bench and tune print as JSON and save, and that other commands read.
package result

import (
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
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
type Result struct {
	Header
	Version  string             `json:"kvtune_version"`
	Time     time.Time          `json:"time"`
	Verdict  string             `json:"verdict,omitempty"`
	Loopback bool               `json:"loopback"` // both ends were one host, so no network was measured
	Link     *probe.Link        `json:"link,omitempty"`
	Workload *profiles.Workload `json:"workload,omitempty"` // absent for a bare shape
	Transfer profiles.Transfer  `json:"transfer,omitzero"`
	Setup    Setup              `json:"setup,omitzero"`

	Basis    unit.Basis `json:"basis,omitempty"`
	Rate     unit.Rate  `json:"gbps,omitzero"`      // with Env alone, on a fresh server
	AgedRate unit.Rate  `json:"aged_gbps,omitzero"` // the same on an aged server, where that differs

	// Inconclusive is set where another setting looked faster than the pick, but the runs were too few or too noisy to tell.
	Inconclusive bool `json:"inconclusive,omitempty"`

	Env     ucxenv.Pair `json:"env,omitzero"`
	Reasons []Reason    `json:"reasons,omitempty"` // why each variable of Env is there
	NIXL    *NIXL       `json:"nixl,omitempty"`
	// MemoryCost is the host memory that Env adds to each worker process.
	MemoryCost unit.Bytes `json:"memory_cost_bytes,omitzero"`

	Candidates []Candidate `json:"candidates,omitempty"`
	Families   []Family    `json:"families,omitempty"`
	KV         *KV         `json:"kv,omitempty"`
	Notes      []string    `json:"notes,omitempty"`

	Fleet

	Findings  []finding.Finding   `json:"findings"`
	Unchecked []finding.Unchecked `json:"unchecked,omitempty"`
}

// Tuned reports whether the result holds an env to deploy. An empty one means that UCX's defaults are best.
func (r *Result) Tuned() bool { return r.Candidate(Pick) != nil }

// Candidate finds the candidate that has the given mark, or nil.
func (r *Result) Candidate(mark Mark) *Candidate {
	for i := range r.Candidates {
		if r.Candidates[i].Has(mark) {
			return &r.Candidates[i]
		}
	}
	return nil
}

// Setup is what the trials ran on.
type Setup struct {
	Transport string `json:"transport"`          // "ucx" or "builtin"
	Fallback  string `json:"fallback,omitempty"` // why real UCX or GPU memory was not used
	Memory    string `json:"memory"`             // where the workers keep KV: "cuda" or "host"
	Prefill   End    `json:"prefill"`
	Decode    End    `json:"decode"`
}

// An End is what one host ran its trials with.
type End struct {
	Library  string     `json:"ucx_library,omitempty"`
	Version  string     `json:"ucx_version,omitempty"`
	Untested bool       `json:"ucx_untested,omitempty"` // newer than any version that kvtune was tested with
	GPU      string     `json:"gpu,omitempty"`
	Held     ucxenv.Set `json:"held_env,omitempty"` // set for the trials only, and no part of the advice
}

// A Reason explains emitted variables.
type Reason struct {
	Names []string  `json:"names"`
	Role  unit.Role `json:"role,omitempty"` // absent where it holds for both
	Why   string    `json:"why"`
}

// NIXL is a thread setting that pays beyond the env.
type NIXL struct {
	profiles.Threads
	Rate        unit.Rate `json:"gbps"`
	AgedRate    unit.Rate `json:"aged_gbps,omitzero"`
	RateWithout unit.Rate `json:"gbps_without"`
	Role        unit.Role `json:"role"`    // the end that posts
	Setting     string    `json:"setting"` // in the form that the engine takes
	InEnv       bool      `json:"in_env"`  // the setting is a variable, and Env holds it
	Needs       string    `json:"needs"`   // the engine version, or "release not verified"
}

// KV is the time of one whole transfer alone, on the slower of a fresh and an aged server. TTFT cannot be less.
type KV struct {
	Default unit.Duration `json:"default_ms,omitzero"`
	Tuned   unit.Duration `json:"tuned_ms"`
	Cap     unit.Duration `json:"max_ttft_ms,omitzero"`
	Line    string        `json:"line"` // the same as a sentence
}
