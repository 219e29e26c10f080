package collect

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/kvtune/kvtune/internal/diagnose"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/tune"
	"github.com/kvtune/kvtune/internal/worker"
)

// A WorkloadStatement is what the user says of the requests. The workers' own settings fill in what it leaves out.
type WorkloadStatement struct {
	Given bool // the user said anything at all
	// Fill takes what the workers say, where the user has not said otherwise.
	Fill func(worker.Workload) error
	// Resolve gives the two together.
	Resolve func() (ResolvedWorkload, error)
}

// A ResolvedWorkload has defaults for the parts that neither the user nor the workers gave, and says which they did give.
// If resolving fails, the job has only its TTFT cap and its concurrency.
type ResolvedWorkload struct {
	tune.Job
	HasModel, HasPromptLength, HasShape, HasConcurrency, HasSharedPrefix bool
}

// describe keeps only what the user or the workers gave, since a diagnosis must not rest on a default workload.
// The workload is nil if they gave nothing.
func (s WorkloadStatement) describe(facts *diagnose.Facts) (*diagnose.Workload, error) {
	read, unreadable := worker.WorkloadOf(facts.Configs())
	if unreadable == nil {
		read.Warnings = nil // they are about replaying the workload, which a diagnosis does not do
		unreadable = s.Fill(read)
	}
	w, err := s.Resolve()
	needsModel := !w.HasModel && !w.HasShape
	if needsModel {
		unreadable = cmp.Or(unreadable, read.ModelError)
	}
	// The user's own mistake stops the run. What is wrong with the workers' settings only leaves the size of the KV unknown.
	if err != nil && s.Given && (unreadable == nil || !needsModel) {
		return nil, err
	}
	described := &diagnose.Workload{MaxTTFT: w.MaxTTFT}
	switch whyUnsized := cmp.Or(unreadable, err); {
	case whyUnsized != nil:
		described.Unsized = finding.Printable(whyUnsized.Error())
	case w.HasShape || (w.HasModel && w.HasPromptLength):
		described.Bytes = w.Transfer.Bytes
	case w.HasModel:
		described.Bytes, described.Assumed = w.Transfer.Bytes, strconv.Itoa(w.Workload.InputTokens)+" input tokens"
	case w.HasPromptLength:
		described.Bytes, described.Assumed = w.Transfer.Bytes, "the model "+w.Workload.Model.Name
	case !s.Given:
		return nil, nil
	}
	if described.Bytes > 0 && w.Workload != nil {
		described.Notes = w.Workload.Notes()
		described.Stated = slices.DeleteFunc(w.Stated, func(s worker.Stated) bool { return s.From == worker.FromDefault })
	}
	if w.HasConcurrency {
		described.Concurrency = w.Concurrency
	}
	if w.HasSharedPrefix && w.Workload != nil {
		described.SharedPrefix = &w.Workload.SharedPrefixTokens
	}
	return described, nil
}
