package profiles

import (
	"fmt"
	"slices"
	"strings"

	"github.com/kvtune/kvtune/internal/finding"
)

// measureInstead is the advice wherever a model cannot be sized with confidence.
const measureInstead = "give the decode worker's log with --from-log, which takes the size that the engine measured"

// Notes says, in whole sentences, why the model's sizes at that precision may differ from an engine's.
// Whatever prints a size prints these with it.
func (m Model) Notes(dtype KVDType) []string {
	var notes []string
	if len(m.UnknownKeys) > 0 {
		notes = append(notes, fmt.Sprintf("The size of %s may be wrong. Its config has keys that kvtune does not understand and that may "+
			"change the cache: %.1000s. To be sure, %s.", m.Name, finding.Printable(strings.Join(m.UnknownKeys, ", ")), measureInstead))
	}
	if m.compression() > 0 {
		notes = append(notes, fmt.Sprintf("The size of %s is an estimate, not checked against an engine. "+
			"It leaves out the compressors' state and the padding of blocks.", m.Name))
	}
	if slices.ContainsFunc(m.Layers, func(kind LayerKind) bool { return kind.Index.Dim > 0 && !kind.Index.FP8 }) {
		notes = append(notes, fmt.Sprintf("The size of %s is an estimate, not checked against an engine. "+
			"It assumes that the index keys of its sparse attention are sent with the KV, in 16 bits.", m.Name))
	}
	if m.QuantizedKV && dtype == KV16 {
		notes = append(notes, fmt.Sprintf("The checkpoint of %s asks for a quantised KV cache, but this size is for %s. "+
			"If the engine's log shows an fp8 cache, give --kv-dtype %s.", m.Name, KV16, KV8))
	}
	return notes
}
