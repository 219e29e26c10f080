package report

import (
	"fmt"
	"strconv"
	"time"

	"github.com/kvtune/kvtune/internal/finding"
	"github.com/kvtune/kvtune/internal/plan"
	"github.com/kvtune/kvtune/internal/result"
	"github.com/kvtune/kvtune/internal/unit"
	"github.com/kvtune/kvtune/profiles"
)

// describeTime has three significant digits at most, and the unit that people would say.
func describeTime(d unit.Duration) string {
	value, name := d.Milliseconds(), " ms"
	if d.Std() >= time.Second {
		value, name = d.Std().Seconds(), " s"
	}
	rounded, _ := strconv.ParseFloat(strconv.FormatFloat(value, 'g', 3, 64), 64) // it was a number a moment ago
	return strconv.FormatFloat(rounded, 'f', -1, 64) + name
}

// describeKV says what one request's KV takes, and what that leaves of the TTFT cap.
func describeKV(t profiles.Transfer, kv result.KV) string {
	if kv.Tuned == 0 {
		return fmt.Sprintf("One request moves %s of KV, at a rate that was not measured.", t.Bytes)
	}
	text := fmt.Sprintf("One request's KV (%s) crosses in %s", t.Bytes, describeTime(kv.Tuned))
	if kv.Default > 0 && kv.Default != kv.Tuned {
		text += fmt.Sprintf(", against %s with UCX's defaults", describeTime(kv.Default))
	}
	return joinSentences(text+".", describeCap(t, kv))
}

// describeCap follows a sentence that gives the time of one request's KV. It is "" without a cap.
func describeCap(t profiles.Transfer, kv result.KV) string {
	switch {
	case kv.Cap <= 0:
		return ""
	case kv.MissesCap():
		return fmt.Sprintf("That misses the TTFT cap of %s.", describeTime(kv.Cap))
	case t.ExposedBytes < t.Bytes:
		lastChunk := unit.Duration(float64(kv.Tuned) * float64(t.ExposedBytes) / float64(t.Bytes))
		return fmt.Sprintf("All but its last chunk can overlap prefill, which leaves at most %s of the %s TTFT cap for queueing and prefill.",
			describeTime(kv.Cap-lastChunk), describeTime(kv.Cap))
	}
	return fmt.Sprintf("That leaves %s of the %s TTFT cap for queueing and prefill.", describeTime(kv.Cap-kv.Tuned), describeTime(kv.Cap))
}

// capFinding is for a KV transfer that alone takes longer than the TTFT cap.
func capFinding(t profiles.Transfer, kv result.KV) finding.Finding {
	return finding.Finding{
		ID: finding.TTFTOverCap, Severity: finding.Warning,
		Summary: fmt.Sprintf("The TTFT cap needs %s even if prefill took no time, and KV moves at %s.",
			plan.NeededRate(t.Bytes, kv.Cap), unit.RateOf(t.Bytes, kv.Tuned.Std())),
		Evidence: []finding.Evidence{{Text: fmt.Sprintf("%s in %s, against a cap of %s", t.Bytes, describeTime(kv.Tuned), describeTime(kv.Cap))}},
		Fix:      "Send less KV (an fp8 cache, shorter prompts), use a faster link, or raise the cap.",
	}
}
