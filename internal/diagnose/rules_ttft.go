package diagnose

import (
	"fmt"
	"strings"

	"github.com/kvtune/kvtune/internal/diagnose/metrics"
	"github.com/kvtune/kvtune/internal/engine"
	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/unit"
)

// A ttft is the mean time to the first token, and the parts of it that the evidence shows.
type ttft struct {
	mean  unit.Duration
	at    []finding.Evidence
	parts []ttftPart
}

type ttftPart struct {
	name string
	time unit.Duration
	// fault is the finding that explains a high TTFT if this part is most of it.
	fault finding.ID
}

// longest gives the largest of one mean among a role's workers, or nil.
func (f *Facts) longest(role unit.Role, of func(metrics.Reading) *metrics.Mean) (longest *metrics.Mean) {
	for _, reading := range f.Workers.Of(role).Metrics {
		if mean := of(reading); mean != nil && (longest == nil || mean.Time > longest.Time) {
			longest = mean
		}
	}
	return longest
}

func (f *Facts) ttft() (ttft, bool) {
	var t ttft
	whole, queue := func(r metrics.Reading) *metrics.Mean { return r.TTFT }, func(r metrics.Reading) *metrics.Mean { return r.QueueTime }
	onDecode, onPrefill := f.longest(unit.Decode, whole), f.longest(unit.Prefill, whole)
	// SGLang's decode has the request from the start. vLLM's gets it once prefill has answered, so the two clocks add up.
	spansBoth := onDecode != nil && f.runs(engine.SGLang)
	if onDecode != nil {
		t.mean, t.at = onDecode.Time, quoted(onDecode.At)
	}
	if onPrefill != nil && !spansBoth {
		t.mean, t.at = t.mean+onPrefill.Time, append(t.at, onPrefill.At)
	}
	if len(t.at) == 0 {
		return t, false
	}
	part := func(name string, mean *metrics.Mean, fault finding.ID) {
		if mean != nil && mean.Time > 0 {
			t.parts, t.at = append(t.parts, ttftPart{name, mean.Time, fault}), appendNew(t.at, mean.At)
		}
	}
	if onPrefill != nil || spansBoth {
		compute := f.longest(unit.Prefill, func(r metrics.Reading) *metrics.Mean { return r.PrefillTime })
		if waits := f.longest(unit.Prefill, queue); waits != nil || compute != nil {
			part("in prefill's queue", waits, finding.PrefillBound)
			part("in prefill", compute, finding.PrefillBound)
		} else {
			part("in prefill and its queue", onPrefill, finding.PrefillBound)
		}
	}
	if onDecode == nil {
		return t, true
	}
	median, timed := f.medianTransfers()
	if timed {
		part("in the transfer", &metrics.Mean{At: median.At, Time: median.Time}, finding.SlowTransfers)
	}
	if waits := f.longest(unit.Decode, queue); waits != nil {
		// A request may count as queued while its KV is under way.
		part("in decode's queue", &metrics.Mean{At: waits.At, Time: waits.Time - median.Time}, finding.DecodeBound)
	}
	return t, true
}

func (t ttft) division() string {
	var texts []string
	rest := t.mean
	for _, part := range t.parts {
		amount := part.time.String()
		if part.fault == finding.DecodeBound {
			amount += " more" // than the transfer, which that queue's time includes
		}
		texts, rest = append(texts, amount+" "+part.name), rest-part.time
	}
	if rest > 0 {
		texts = append(texts, fmt.Sprintf("%s not accounted for", rest))
	}
	return strings.Join(texts, ", ")
}

func (f *Facts) checkTTFT() findingList {
	t, known := f.ttft()
	if !known || f.Workload == nil || f.Workload.MaxTTFT == 0 || t.mean <= f.Workload.MaxTTFT {
		return nil
	}
	var found findingList
	d := found.add(finding.Warning, t.at, "The mean TTFT is %s against a cap of %s.", t.mean, f.Workload.MaxTTFT)
	if len(t.parts) > 0 {
		d.Summary += " That is " + t.division() + "."
	}
	if f.runs(engine.VLLM) && f.longest(unit.Prefill, func(r metrics.Reading) *metrics.Mean { return r.TTFT }) == nil {
		d.Summary += " The time on prefill comes on top, since decode's clock starts after it."
	}
	for _, part := range t.parts {
		if 2*part.time > t.mean {
			d.equivalentTo, d.verdict = part.fault, "TTFT is over its cap, and most of it is spent "+part.name
		} else if part.fault == finding.SlowTransfers && d.verdict == "" {
			d.verdict = "TTFT is over its cap, and the transfer is the smaller part of it"
		}
	}
	return found.fixedBy("Work on the largest part: a queue or long compute needs capacity, which kvtune plan works out, and a long transfer needs kvtune tune. "+
		"With the whole metrics pages of both roles, more of the time can be accounted for.",
		f.underLoadCommand("kvtune diagnose --prefill-metrics http://PREFILL_HOST:8000/metrics --decode-metrics http://DECODE_HOST:8000/metrics ...  # under load"))
}
