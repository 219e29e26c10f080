package tune

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/trial"
	"github.com/kvtune/kvtune/internal/unit"
)

func (t *tuning) aloneSettings(r recipe) settings {
	s := r.settings(t.Transfer)
	s.inflight = 1
	return s
}

// timeAlone measures one transfer with no other in flight. If every try fails, that is no reason to lose the search.
func (t *tuning) timeAlone(r recipe) (*entrant, error) {
	t.Progress("timing one transfer under the pick")
	e := &entrant{}
	for try := 0; try < aloneTrials-1 && (len(e.samples) == 0 || t.affords(1, t.hard)); try++ {
		readings, err := t.trial(t.aloneSettings(r))
		if err == nil {
			e.samples = append(e.samples, readings)
		} else if _, failed := errors.AsType[*trial.Failure](err); !failed {
			return nil, err
		}
	}
	return e, nil
}

// medians gives the rate for each shape, the fresh one first.
func (t *tuning) medians(e *entrant) []unit.Rate {
	rates := make([]unit.Rate, len(t.shapes()))
	for shape := range rates {
		rates[shape] = unit.Quantile(e.rates(shape), 0.5)
	}
	return rates
}

// kv holds one transfer alone against the TTFT cap, on the slower of a fresh and an aged server.
func (t *tuning) kv(untuned sample, alone *entrant, pick, emitted recipe) *result.KV {
	rates, untunedRates := t.medians(alone), t.medians(&entrant{samples: []sample{untuned}})
	if len(emitted) == 0 {
		untunedRates = rates
	}
	kv := plan.KV(t.Transfer, slices.Min(untunedRates), slices.Min(rates), t.MaxTTFT)
	conditions := "basis " + string(t.basis())
	if len(emitted) < len(pick) {
		conditions += ", without the NIXL setting"
	}
	if t.out.Loopback {
		conditions += ", no network"
	}
	kv.Line += fmt.Sprintf(" This is one transfer alone (%s)", conditions)
	if fresh := rates[0]; fresh > slices.Min(rates) {
		kv.Line += fmt.Sprintf(" on a fully aged server; on a fresh one it takes %s", plan.TransferTime(t.Transfer, fresh))
	}
	kv.Line += "."
	return &kv
}
