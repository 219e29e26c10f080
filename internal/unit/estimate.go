package unit

import (
	"fmt"
	"math"
	"slices"
)

// An Estimate summarises repeated measurements of one rate.
type Estimate struct {
	Median  Rate   `json:"median_gbps"`
	Low     Rate   `json:"low_gbps"`     // first quartile
	High    Rate   `json:"high_gbps"`    // third quartile
	Samples []Rate `json:"samples_gbps"` // in the order taken, so that drift stays visible
}

// EstimateOf summarises samples. With none, the estimate is not Known.
func EstimateOf(samples []Rate) Estimate {
	return Estimate{
		Median:  Quantile(samples, 0.5),
		Low:     Quantile(samples, 0.25),
		High:    Quantile(samples, 0.75),
		Samples: slices.Clone(samples),
	}
}

// Known reports whether anything was measured.
func (e Estimate) Known() bool { return len(e.Samples) > 0 }

// String gives the median, with the quartiles where there are several samples.
func (e Estimate) String() string {
	switch len(e.Samples) {
	case 0:
		return "not measured"
	case 1:
		return e.Median.Number()
	}
	return fmt.Sprintf("%s (%s-%s)", e.Median.Number(), e.Low.Number(), e.High.Number())
}

// Quantile interpolates the q-quantile of values, which it leaves in their order. It is zero for none.
func Quantile[T ~float64 | ~int64](values []T, q float64) T {
	if len(values) == 0 {
		return 0
	}
	sorted := slices.Sorted(slices.Values(values))
	index, fraction := math.Modf(q * float64(len(sorted)-1))
	below := sorted[int(index)]
	above := sorted[min(int(index)+1, len(sorted)-1)]
	return below + T(fraction*float64(above-below))
}
